"""``daskmix errors``"""

import json
import math
from typing import TYPE_CHECKING, Any

import click

from daskmix.cli import guard, options
from daskmix.cli.reading import reading_options, saved_model
from daskmix.cli.running import on_cluster

if TYPE_CHECKING:
    from daskmix.uncertainty.standard_errors import Uncertainty


@click.command()
@click.argument("model", type=guard.INPUT)
@click.argument("data", type=guard.INPUT)
@click.option(
    "--kind",
    type=click.Choice(["observed", "outer_product", "sandwich"]),
    default="observed",
    show_default=True,
    help="The form of the information. The sandwich holds even if the family is wrong.",
)
@click.option(
    "--level",
    callback=options.chance,
    default=0.95,
    show_default=True,
    help="The chance that each interval holds its parameter.",
)
@click.option("--weights", metavar="W", help="Column of row frequencies, if not that of the fit.")
@click.option("--known-labels", metavar="L", help="Column of known labels, if not that of the fit.")
@options.inputs
@options.as_json
@on_cluster
@reading_options
def errors(
    model: str,
    data: Any,
    kind: str,
    level: float,
    weights: str | None,
    known_labels: str | None,
    inputs: dict[str, str | list[str]],
    as_json: bool,
) -> None:
    """Print standard errors and intervals for a MODEL that was fitted to DATA."""
    from daskmix.uncertainty.standard_errors import uncertainty_of

    uncertainty = uncertainty_of(
        saved_model(model), data, kind, None, weights, **{"known_labels": known_labels, **inputs}
    )
    click.echo(_as_json(uncertainty, level) if as_json else _as_table(uncertainty, level))


def _as_json(uncertainty: "Uncertainty", level: float) -> str:
    import numpy as np

    intervals, params = uncertainty.intervals(level), uncertainty.params
    tables = {
        "params": params,
        "standard_errors": uncertainty.standard_errors(),
        **{bound: intervals.sel(bound=bound) for bound in ("lower", "upper")},
    }
    facts = {
        "kind": uncertainty.kind,
        "level": level,
        "dimensions": {name: values.dims for name, values in params.items()},
        "coordinates": {dim: labels.values.tolist() for dim, labels in params.coords.items()},
        "reasons": uncertainty.reasons().splitlines(),
    }
    for key, table in tables.items():
        facts[key] = {
            name: np.where(np.isfinite(values), values, np.array(None)).tolist()
            for name, values in table.items()
        }
    return json.dumps(facts)


def _as_table(uncertainty: "Uncertainty", level: float) -> str:
    """Without the lower half of a symmetric matrix, or the zeros that the model imposes."""
    import numpy as np

    rows, notes = [["parameter", "estimate", "std. error", f"{100 * level:g}% from", "to"]], [""]
    for name, variable in uncertainty.params.items():
        values, own = variable.to_numpy(), uncertainty.found[str(name)]
        bounds, shown = own.bounds(values, level), (values != 0) | (own.errors != 0)
        if any(str(dim).endswith("other_feature") for dim in variable.dims):
            shown = np.triu(shown)
        for place in map(tuple, np.argwhere(shown)):
            value, error = values[place], own.errors[place]
            cells = [_beside(value, error), "", "", ""]
            if error > 0:
                cells[1:] = f"{error:.3g}", *(_beside(each, error) for each in bounds[place])
            rows.append([uncertainty.label(str(name), place), *cells])
            notes.append(own.reasons[place].partition(":")[0] or "fixed" * bool(error == 0))
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths), note]).rstrip()
        for row, note in zip(rows, notes, strict=True)
    )


def _beside(value: float, error: float) -> str:
    """A value, to the digits that its error makes worth showing."""
    ratio = abs(value) / error if error > 0 else 1.0
    return f"{value:.{math.ceil(min(3 + math.log10(max(ratio, 10)), 16))}g}"
