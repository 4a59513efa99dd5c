"""``daskmix goodness-of-fit``, ``daskmix stability`` and ``daskmix profile``"""

import functools
import json
from collections.abc import Callable
from typing import Any

import click

import daskmix as dm
from daskmix.cli import guard, options
from daskmix.cli.reading import reading_options, saved_model
from daskmix.cli.running import on_cluster

_sample_size = click.option(
    "--sample-size",
    type=click.IntRange(10),
    help="Rows in the uniform sample. By default, it suits the model.",
)
_seed = click.option(
    "--seed",
    "random_state",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Of the sample and the resamples.",
)


def _judging(judge: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command its loaded MODEL and its DATA, and print the findings that it returns."""

    @click.argument("model", type=guard.INPUT)
    @click.argument("data", type=guard.INPUT)
    @click.option(
        "--weights",
        "sample_weight",
        metavar="W",
        help="A column of frequencies, if not the fit's own.",
    )
    @options.inputs
    @options.as_json
    @on_cluster
    @reading_options
    @functools.wraps(judge)
    def command(model: str, as_json: bool, inputs: dict[str, Any], **arguments: Any) -> None:
        findings = judge(saved_model(model), **arguments, **inputs)
        click.echo(json.dumps(findings.to_dict()) if as_json else str(findings))

    return command


@click.command()
@click.option(
    "--bootstrap",
    "n_bootstrap",
    type=click.IntRange(0),
    default=199,
    show_default=True,
    help="Refits behind the p-values. With 0, only distances.",
)
@click.option(
    "--likelihood-ratio/--no-likelihood-ratio",
    default=True,
    show_default=True,
    help="Test K components against K + 1.",
)
@_sample_size
@_seed
@_judging
def goodness_of_fit(model: Any, data: Any, **arguments: Any) -> Any:
    """Test whether a saved MODEL describes DATA, and has enough components."""
    return dm.goodness_of_fit(model, data, **arguments)


@click.command()
@click.option(
    "--resamples",
    "n_resamples",
    type=click.IntRange(2),
    default=50,
    show_default=True,
    help="How many refits.",
)
@click.option(
    "--search/--no-search",
    default=True,
    show_default=True,
    help="Start each refit afresh, or from MODEL.",
)
@click.option("--eps", type=float, help="DBSCAN's radius, on standardised features.")
@click.option("--min-samples", type=click.IntRange(1), help="DBSCAN's least neighbourhood.")
@_sample_size
@_seed
@_judging
def stability(model: Any, data: Any, **arguments: Any) -> Any:
    """Show how far a saved MODEL moves across resamples of DATA."""
    return dm.stability(model, data, **arguments)


@click.command()
@click.option(
    "--columns", callback=options.names, metavar="A,B", help="By default, all that were not fitted."
)
@_judging
def profile(model: Any, data: Any, **arguments: Any) -> Any:
    """Describe a saved MODEL's components by other columns of DATA."""
    return dm.profile(model, data, **arguments)
