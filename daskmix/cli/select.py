"""``daskmix select``"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from daskmix.cli import guard, options
from daskmix.cli.fit import NOT_CONVERGED
from daskmix.cli.modelling import described, model_options
from daskmix.cli.reading import reading_options
from daskmix.cli.running import on_cluster
from daskmix.cli.show import fit_facts
from daskmix.core.atomic import replacing

_PICTURES = (".png", ".svg", ".pdf")
_SHOWN = 15


def _sizes(_context: Any, _parameter: Any, text: str) -> list[int]:
    """Read 1-9, 2,4,8 or both."""
    sizes: list[int] = []
    for piece in text.split(","):
        found = re.fullmatch(r"\s*([1-9]\d{0,5})(?:-(\d{1,6}))?\s*", piece)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise click.BadParameter(f"{piece!r} is neither a number from 1 nor a range like 1-9")
        sizes += span
    return sizes


@click.command()
@click.argument("data", type=guard.INPUT)
@click.option(
    "-k",
    "--components",
    "sizes",
    callback=_sizes,
    required=True,
    metavar="1-9",
    help="Numbers of components to try: a range, or a list such as 2,4,8.",
)
@click.option(
    "-o", "--output", type=guard.FILE, metavar="MODEL", help="Where to write the chosen model."
)
@click.option(
    "--criterion",
    type=click.Choice(["bic", "aic", "icl", "cv", "holdout"]),
    default="bic",
    show_default=True,
)
@click.option(
    "--folds",
    type=click.IntRange(2, 20),
    default=5,
    show_default=True,
    help="cv holds out each fold in turn, and holdout only the first.",
)
@click.option(
    "--table", type=guard.FILE, metavar="FILE", help="Write every candidate's row as CSV."
)
@click.option(
    "--plot", type=guard.FILE, metavar="FILE", help="Draw the criterion: .png, .svg or .pdf."
)
@model_options
@options.as_json
@on_cluster
@reading_options
def select(
    data: Any,
    sizes: list[int],
    output: str | None,
    criterion: str,
    folds: int,
    table: str | None,
    plot: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Choose the number of components and the covariance structure for DATA.

    Here --covariance takes a list, such as full,diag,VEV, or all for mclust's 14 structures.
    """
    draw = _drawing(plot) if plot else None
    types = options.names(None, None, arguments["covariance_type"])
    named: list[Any] = ["full"] if types == ["all"] else [*types] if types else [None]
    for name in named:  # each must suit the family
        model, columns = described(arguments | {"covariance_type": name})

    from daskmix.data.source import Roles
    from daskmix.selection.select import choose

    structures = "all" if types == ["all"] else types
    found = choose(model, data, Roles.from_keywords(columns), sizes, structures, criterion, folds)
    if output:
        found.best.save(output)
    if table:
        with replacing(table) as draft:
            found.table.to_csv(draft, index=False)
    if draw:
        draw(found)
    click.echo(json.dumps(_facts(found)) if as_json else _text(found))
    if model.tol and not found.best.report.converged:
        raise SystemExit(NOT_CONVERGED)


def _drawing(path: str) -> Callable[[Any], None]:
    """A wrong format, or no matplotlib, fails now and not after the sweep."""
    if Path(path).suffix.lower() not in _PICTURES:
        raise click.BadParameter(f"it must end in {', '.join(_PICTURES)}", param_hint="--plot")
    from matplotlib.figure import Figure

    def draw(found: Any) -> None:
        figure = Figure((8, 5), layout="constrained")
        found.plot(figure.subplots())
        with replacing(path) as draft:
            figure.savefig(draft, dpi=150)

    return draw


def _facts(found: Any) -> dict[str, Any]:
    table = found.table.astype(object)
    rows = table.where(table.notna(), None).to_dict("records")
    (chosen,) = (row for row in rows if row["chosen"])
    return (
        {"criterion": found.criterion}
        | {name: chosen[name] for name in (found.criterion, "covariance_type")}
        | fit_facts(found.best)
        | {"table": rows}
    )


def _text(found: Any) -> str:
    from daskmix.model.plain_text import printable
    from daskmix.selection.criteria import HELD_OUT

    held_out, ranking = found.criterion in HELD_OUT, found.ranking()
    shown = ranking.head(_SHOWN).drop(columns="chosen").dropna(axis=1, how="all")
    shown["status"] = shown["status"].map(printable)
    lines = [
        f"By {found.criterion} ({'higher' if held_out else 'lower'} is better), the chosen first:",
        shown.to_string(index=False, float_format=f"{{:.{6 if held_out else 2}f}}".format),
    ]
    if len(ranking) > _SHOWN:
        lines.append(f"... and {len(ranking) - _SHOWN} more; --table or --json gives them all")
    return "\n".join([*lines, "", found.best.summary()])
