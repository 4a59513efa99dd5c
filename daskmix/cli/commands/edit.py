"""The commands that change a saved model without fitting it again."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import click

from daskmix.cli import options
from daskmix.cli.printing import print_model

if TYPE_CHECKING:
    from daskmix.data.files.location import Location
    from daskmix.model.fitted import FittedMixture

_Change: TypeAlias = Callable[["FittedMixture"], "FittedMixture"]
_output = options.output(
    type=options.REVISED_MODEL, help="Where to write the model. It may be MODEL."
)
_pass_options = options.combine(
    options.weights,
    options.inputs,
    options.device(default="cpu", help="Where to compute."),
    options.quiet,
    options.as_json,
    options.cluster,
    options.reading,
)


@click.command()
@options.model
@_output
@options.names("--names", "component_names", help="A name for each, in order.")
@click.option(
    "--name",
    "renamings",
    type=(str, str),
    multiple=True,
    metavar="OLD NEW",
    help="A new name for one, which is given by its name or number.",
)
@options.as_json
def rename(
    model: str,
    output: str,
    component_names: list[str] | None,
    renamings: tuple[tuple[str, str], ...],
    as_json: bool,
) -> None:
    """Name the components of a saved MODEL, or its clusters if it has any."""
    if (component_names is None) == (not renamings):
        raise click.UsageError("give either --names A,B,... or --name OLD NEW")
    names = dict(renamings) or component_names or None
    _revise(model, output, as_json, lambda fitted: fitted.with_names(names))


@click.command()
@options.model
@options.data
@_output
@options.probability("--rate", default=0.01, help="The share of ordinary rows to flag.")
@options.unseen
@_pass_options
def threshold(
    model: str,
    data: "Location",
    output: str,
    rate: float,
    unseen: str,
    sample_weight: str | None,
    inputs: options.Inputs,
    device: str,
    quiet: bool,
    as_json: bool,
) -> None:
    """Set the anomaly threshold of a saved MODEL on DATA, which was held out from its fit."""

    def change(fitted: "FittedMixture") -> "FittedMixture":
        return fitted.with_threshold(data, rate, None, sample_weight, unseen, **inputs)

    _revise(model, output, as_json, _in_a_pass(device, quiet, change))


@click.command()
@options.model
@options.data
@_output
@options.count_or_auto("--n-clusters", default="auto", help="How many clusters.")
@_pass_options
def combine(
    model: str,
    data: "Location",
    output: str,
    n_clusters: int | str,
    sample_weight: str | None,
    inputs: options.Inputs,
    device: str,
    quiet: bool,
    as_json: bool,
) -> None:
    """Join the components of a saved MODEL into clusters, in one pass over DATA."""
    from daskmix.clustering.training import combine_fit

    def change(fitted: "FittedMixture") -> "FittedMixture":
        return combine_fit(fitted, data, n_clusters, None, sample_weight, **inputs)

    _revise(model, output, as_json, _in_a_pass(device, quiet, change))


@click.command()
@options.model
@_output
@options.count_or_auto("--n-clusters", required=True, help="How many clusters.")
@options.as_json
def cut(model: str, output: str, n_clusters: int | str, as_json: bool) -> None:
    """Cut the merge tree of a saved MODEL at another number of clusters, which have no names."""
    from daskmix.clustering.training import with_n_clusters

    def change(fitted: "FittedMixture") -> "FittedMixture":
        if fitted.tree is None:
            raise click.ClickException(f"{model} has no clusters; make them with daskmix combine")
        return with_n_clusters(fitted, n_clusters).with_arguments(n_clusters=n_clusters)

    _revise(model, output, as_json, change)


def _in_a_pass(device: str, quiet: bool, change: _Change) -> _Change:
    """The change, made on this device and as quietly as asked. The model remembers neither."""

    def run(fitted: "FittedMixture") -> "FittedMixture":
        changed = change(fitted.with_arguments(device=device, progress=not quiet and "auto"))
        return changed.with_arguments(
            device=fitted.arguments.device, progress=fitted.arguments.progress
        )

    return run


def _revise(model: str, output: str, as_json: bool, change: _Change) -> None:
    from daskmix.core.atomic import destination, exclusive
    from daskmix.model.fitted import FittedMixture

    with exclusive(destination(output)):  # so that no update is lost between reading and writing
        fitted = change(FittedMixture.load(model))
        fitted.save(output)
    print_model(fitted, as_json)
