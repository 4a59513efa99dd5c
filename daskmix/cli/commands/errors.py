"""``daskmix errors``"""

import math
from typing import TYPE_CHECKING

import click

from daskmix.cli import options

if TYPE_CHECKING:
    from daskmix.data.files.location import Location
    from daskmix.uncertainty.standard_errors import Uncertainty


@click.command()
@options.model
@options.data
@options.error_options
def errors(
    model: str,
    data: "Location",
    kind: str,
    level: float,
    sample_weight: str | None,
    known_labels: str | None,
    inputs: options.Inputs,
    as_json: bool,
) -> None:
    """Print standard errors and intervals for a MODEL that was fitted to DATA."""
    from daskmix.model.fitted import FittedMixture
    from daskmix.uncertainty.standard_errors import uncertainty_of

    columns = {"known_labels": known_labels, **inputs}
    uncertainty = uncertainty_of(
        FittedMixture.load(model), data, kind, None, sample_weight, **columns
    )
    click.echo(_as_json(uncertainty, level) if as_json else _as_table(uncertainty, level))


def _as_json(uncertainty: "Uncertainty", level: float) -> str:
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
        "coordinates": {dim: labels.values for dim, labels in params.coords.items()},
        "reasons": uncertainty.reasons().splitlines(),
    }
    for key, table in tables.items():
        facts[key] = {name: variable.values for name, variable in table.items()}
    return options.to_json(facts)


def _as_table(uncertainty: "Uncertainty", level: float) -> str:
    """The table leaves out the lower half of a symmetric matrix, and zeros that are fixed."""
    import numpy as np

    rows, notes = [["parameter", "estimate", "std. error", f"{100 * level:g}% from", "to"]], [""]
    for name, variable in uncertainty.params.items():
        values, own = variable.to_numpy(), uncertainty.found[str(name)]
        bounds, shown = own.bounds(values, level), (values != 0) | (own.errors != 0)
        if any(str(dim).endswith("other_feature") for dim in variable.dims):
            shown = np.triu(shown)
        for place in map(tuple, np.argwhere(shown)):
            value, error = values[place], own.errors[place]
            cells = [_to_precision(value, error), "", "", ""]
            if error > 0:
                cells[1:] = f"{error:.3g}", *(_to_precision(each, error) for each in bounds[place])
            rows.append([uncertainty.label(str(name), place), *cells])
            notes.append(own.reasons[place].partition(":")[0] or ("fixed" if error == 0 else ""))
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths), note]).rstrip()
        for row, note in zip(rows, notes, strict=True)
    )


def _to_precision(value: float, error: float) -> str:
    """A value, to the digits that its error makes worth showing."""
    ratio = abs(value) / error if error > 0 else 1.0
    return f"{value:.{math.ceil(min(3 + math.log10(max(ratio, 10)), 16))}g}"
