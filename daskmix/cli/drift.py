"""``daskmix drift``"""

import json
from dataclasses import replace
from typing import Any

import click

import daskmix as dm
from daskmix.cli import guard, options
from daskmix.cli.reading import reading_options, saved_model
from daskmix.cli.running import on_cluster

_DRIFT_FOUND = 4


def _thresholds(_context: Any, _parameter: Any, given: tuple[str, ...]) -> dict[str, float]:
    try:
        pairs = [each.split("=") for text in given for each in text.split(",")]
        return {check.strip(): float(limit) for check, limit in pairs}
    except ValueError:
        raise click.BadParameter("write it like shares=0.02") from None


@click.command()
@click.argument("model", type=guard.INPUT)
@click.argument("data", type=guard.INPUT)
@click.option("--by", metavar="COLUMN", help="Compare each period: a column of dates or labels.")
@click.option("--freq", help="For dates: hour, day, week, month, quarter, year, or such as 6h.")
@click.option(
    "--reference",
    type=guard.INPUT,
    metavar="DATA",
    help="Compare with these rows, read as DATA is.",
)
@click.option(
    "--threshold",
    "thresholds",
    multiple=True,
    callback=_thresholds,
    metavar="CHECK=SIZE",
    help="The least change that matters; inf turns the alarm off. Defaults: shares=0.01, "
    "gate=0.02, parameters=0.05, fit=0.02, predictions=0.02, missing=0.05, levels=0.001.",
)
@click.option(
    "--alpha",
    callback=options.chance,
    default=0.02,
    show_default=True,
    help="The chance of any alarm on unchanged data.",
)
@click.option(
    "--refit",
    type=click.Choice(["drifted", "all", "none"]),
    default="drifted",
    show_default=True,
    help="The periods to fit again, in further passes.",
)
@click.option("--weights", metavar="COLUMN", help="Row weights. By default, those of the fit.")
@click.option(
    "--weighting",
    type=click.Choice(["auto", "frequency", "sampling"]),
    default="auto",
    show_default=True,
    help="Whether a weight counts rows or is one row's importance. auto: whole numbers count.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.as_json
@options.inputs
@on_cluster
@reading_options
def drift(
    model: str,
    data: Any,
    reference: str | None,
    weights: str | None,
    seed: int,
    as_json: bool,
    **settings: Any,
) -> None:
    """Compare DATA with a saved MODEL. The exit status is 4 if it has drifted."""
    known = reference and replace(data, path=reference)
    settings |= {"reference": known, "sample_weight": weights, "random_state": seed}
    settings |= settings.pop("inputs")
    found = dm.drift(saved_model(model), data, **settings)
    click.echo(json.dumps(found.to_dict()) if as_json else found.summary())
    if found.drifted:
        click.get_current_context().exit(_DRIFT_FOUND)
