"""``daskmix effects``"""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

import daskmix as dm
from daskmix.cli import options

if TYPE_CHECKING:
    from daskmix.data.files.location import Location


def _pairs(texts: tuple[str, ...]) -> dict[str, str]:
    if stray := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"give COVARIATE=VALUE, not {stray[0]!r}")
    return {name: value for name, _, value in (text.partition("=") for text in texts)}


_by_covariate = partial(click.option, multiple=True, callback=options.parsed_by(_pairs))


@click.command()
@options.model
@options.data
@_by_covariate(
    "--step",
    "steps",
    metavar="C=X",
    help="The step of a number, or in days of a time. [default: a round one, near its spread]",
)
@_by_covariate(
    "--reference",
    "references",
    metavar="C=LEVEL",
    help="The level that the others are compared with. [default: the first]",
)
@click.option("--plot", type=options.FILE, metavar="OUT", help="A .png, .svg or .pdf to draw.")
@options.error_options
def effects(
    model: str,
    data: "Location",
    steps: dict[str, str],
    plot: str | None,
    inputs: options.Inputs,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Print each covariate's average effect on the shares of a MODEL that was fitted to DATA."""
    if plot and (suffix := plot.rpartition(".")[2].lower()) not in ("png", "svg", "pdf"):
        raise click.BadParameter("name a .png, .svg or .pdf file", param_hint="--plot")
    if plot:
        from daskmix.core.atomic import replacing
        from daskmix.plot import canvas, mixing_weights

        canvas.require_matplotlib()
    numbers = {name: options.number_or_word(text) for name, text in steps.items()}
    found = dm.effects(model, data, **{"steps": numbers, **arguments, **inputs})
    click.echo(options.to_json(found.to_dict()) if as_json else str(found))
    if plot:
        from matplotlib.figure import Figure

        mixing_weights.draw_panels(figure := Figure(), found, [*found.curves["covariate"].unique()])
        with replacing(plot) as draft:
            figure.savefig(draft, format=suffix, dpi=150)
