"""``daskmix drift``"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import daskmix as dm
from daskmix.cli import options

if TYPE_CHECKING:
    from daskmix.data.files.location import Location


def _parse_thresholds(given: tuple[str, ...]) -> dict[str, float]:
    try:
        pairs = [each.split("=") for text in given for each in text.split(",")]
        return {check.strip(): float(limit) for check, limit in pairs}
    except ValueError:
        raise click.BadParameter("write it like shares=0.02") from None


@click.command()
@options.model
@options.data
@click.option("--by", metavar="COLUMN", help="Compare each period: a column of dates or labels.")
@click.option("--freq", help="For dates: hour, day, week, month, quarter, year, or such as 6h.")
@click.option(
    "--reference",
    type=options.INPUT,
    metavar="DATA",
    help="Compare with these rows, read as DATA is.",
)
@click.option(
    "--threshold",
    "thresholds",
    multiple=True,
    callback=options.parsed_by(_parse_thresholds),
    metavar="CHECK=SIZE",
    help="The least change that matters; inf turns the alarm off. Defaults: shares=0.01, "
    "gate=0.02, parameters=0.05, fit=0.02, predictions=0.02, missing=0.05, levels=0.001.",
)
@options.probability("--alpha", default=0.02, help="The chance of any alarm on unchanged data.")
@click.option(
    "--refit",
    type=click.Choice(["drifted", "all", "none"]),
    default="drifted",
    help="The periods to fit again, in further passes.",
)
@options.weights
@click.option(
    "--weighting",
    type=click.Choice(["auto", "frequency", "sampling"]),
    default="auto",
    help="Whether a weight counts rows or is one row's importance. auto: whole numbers count.",
)
@options.seed(default=0)
@options.as_json
@options.inputs
@options.cluster
@options.reading
def drift(
    model: str,
    data: "Location",
    reference: str | None,
    inputs: options.Inputs,
    as_json: bool,
    **settings: Any,
) -> None:
    """Compare DATA with a saved MODEL. The exit status is 4 if it has drifted."""
    settings |= {"reference": reference and replace(data, path=reference), **inputs}
    found = dm.drift(model, data, **settings)
    click.echo(options.to_json(found.to_dict()) if as_json else found.summary())
    if found.drifted:
        raise SystemExit(options.DRIFT_FOUND)
