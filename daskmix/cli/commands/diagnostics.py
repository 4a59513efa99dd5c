"""``daskmix goodness-of-fit``, ``daskmix stability`` and ``daskmix profile``"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import daskmix as dm
from daskmix.cli import options

if TYPE_CHECKING:
    from daskmix.data.files.location import Location

_sample_size = click.option(
    "--sample-size",
    type=click.IntRange(10),
    help="Rows in the uniform sample. By default, it suits the model.",
)
_seed = options.seed(default=0, help="The seed of the sample and the resamples.")


_diagnostic_options = options.combine(
    *(options.model, options.data, options.weights, options.inputs),
    *(options.as_json, options.cluster, options.reading),
)


def _run(
    diagnose: Callable[..., Any],
    model: str,
    data: "Location",
    inputs: options.Inputs,
    as_json: bool,
    **arguments: object,
) -> None:
    findings = diagnose(model, data, **arguments, **inputs)
    click.echo(options.to_json(findings.to_dict()) if as_json else str(findings))


@click.command()
@click.option(
    "--bootstrap",
    "n_bootstrap",
    type=click.IntRange(0),
    default=199,
    help="Refits behind the p-values. With 0, only distances.",
)
@click.option(
    "--likelihood-ratio/--no-likelihood-ratio",
    default=True,
    help="Test K components against K + 1.",
)
@_sample_size
@_seed
@_diagnostic_options
def goodness_of_fit(**arguments: Any) -> None:
    """Test whether a saved MODEL describes DATA, and has enough components."""
    _run(dm.goodness_of_fit, **arguments)


@click.command()
@click.option(
    "--resamples", "n_resamples", type=click.IntRange(2), default=50, help="How many refits."
)
@click.option("--search/--no-search", default=True, help="Start each refit afresh, or from MODEL.")
@click.option("--eps", type=float, help="DBSCAN's radius, on standardised features.")
@click.option("--min-samples", type=click.IntRange(1), help="DBSCAN's least neighbourhood.")
@_sample_size
@_seed
@_diagnostic_options
def stability(**arguments: Any) -> None:
    """Show how far a saved MODEL moves across resamples of DATA."""
    _run(dm.stability, **arguments)


@click.command()
@options.names("--columns", help="By default, all that were not fitted.")
@_diagnostic_options
def profile(**arguments: Any) -> None:
    """Describe a saved MODEL's components or clusters by other columns of DATA."""
    _run(dm.profile, **arguments)
