"""``daskmix select``"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from daskmix.cli import options
from daskmix.cli.model_options import model_options, read_model_options
from daskmix.cli.printing import fit_facts

if TYPE_CHECKING:
    from daskmix.data.files.location import Location
    from daskmix.model.fitted import FittedMixture
    from daskmix.selection.select import Selection

_PICTURES = (".png", ".svg", ".pdf")
_SHOWN = 15


def _parse_sizes(text: str) -> list[int]:
    """Read 1-9, 2,4,8 or both."""
    sizes: list[int] = []
    for piece in text.split(","):
        found = re.fullmatch(r"\s*([1-9]\d{0,5})(?:-(\d{1,6}))?\s*", piece)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise click.BadParameter(f"{piece!r} is neither a number from 1 nor a range like 1-9")
        sizes += span
    return sizes


@click.command()
@options.data
@click.option(
    "-k",
    "--components",
    "sizes",
    callback=options.parsed_by(_parse_sizes),
    required=True,
    metavar="1-9",
    help="Numbers of components to try: a range, or a list such as 2,4,8.",
)
@options.output(required=False, metavar="MODEL", help="Where to write the chosen model.")
@click.option(
    "--criterion",
    type=click.Choice(["bic", "aic", "icl", "cv", "holdout", "stability"]),
    default="bic",
    help="stability chooses the largest number whose components recur in repeated fits.",
)
@click.option(
    "--folds",
    type=click.IntRange(2, 20),
    default=5,
    help="cv holds out each fold in turn, and holdout only the first.",
)
@click.option(
    "--table", type=options.FILE, metavar="FILE", help="Write every candidate's row as CSV."
)
@click.option(
    "--plot", type=options.FILE, metavar="FILE", help="Draw the criterion: .png, .svg or .pdf."
)
@model_options
@options.as_json
@options.cluster
@options.reading
def select(
    data: "Location",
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
    if plot:  # a wrong format, or no matplotlib, fails now and not after the sweep
        if Path(plot).suffix.lower() not in _PICTURES:
            raise click.BadParameter(f"it must end in {', '.join(_PICTURES)}", param_hint="--plot")
        from matplotlib.figure import Figure
    types = (
        options.split_names(text) if (text := arguments["covariance_type"]) is not None else None
    )
    named: list[str | None] = ["full"] if types == ["all"] else [*types] if types else [None]
    for name in named:  # each must suit the family
        model, columns = read_model_options(arguments | {"covariance_type": name})

    from daskmix.core.atomic import replacing
    from daskmix.data.source import Roles
    from daskmix.selection.select import choose

    structures = "all" if types == ["all"] else types
    found = choose(model, data, Roles.from_keywords(columns), sizes, structures, criterion, folds)
    if output:
        found.best.save(output)
    if table:
        with replacing(table) as draft:
            found.table.to_csv(draft, index=False)
    if plot:
        figure = Figure((8, 5), layout="constrained")
        found.plot(figure.subplots())
        with replacing(plot) as draft:
            figure.savefig(draft, dpi=150)
    click.echo(_as_json(found) if as_json else _as_table(found))
    if model.tol and not found.best.report.converged:
        raise SystemExit(options.NOT_CONVERGED)


def _as_json(found: "Selection[FittedMixture]") -> str:
    rows = found.table.to_dict("records")
    (chosen,) = (row for row in rows if row["chosen"])
    return options.to_json(
        {"criterion": found.criterion, "edge": found.edge}
        | {name: chosen[name] for name in (found.criterion, "covariance_type")}
        | fit_facts(found.best)
        | {"table": rows}
    )


def _as_table(found: "Selection[FittedMixture]") -> str:
    from daskmix.model.plain_text import printable
    from daskmix.selection.criteria import HIGHER_IS_BETTER

    higher, ranking = found.criterion in HIGHER_IS_BETTER, found.ranking()
    shown = ranking.head(_SHOWN).drop(columns="chosen").dropna(axis=1, how="all")
    shown["status"] = shown["status"].map(printable)
    lines = [
        f"By {found.criterion} ({'higher' if higher else 'lower'} is better), the chosen first:",
        shown.to_string(index=False, float_format=f"{{:.{6 if higher else 2}f}}".format),
    ]
    if len(ranking) > _SHOWN:
        lines.append(f"... and {len(ranking) - _SHOWN} more; --table or --json gives them all")
    lines += [f"Caution: {each}." for each in found.cautions]
    return "\n".join([*lines, "", found.best.summary()])
