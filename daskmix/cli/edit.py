"""The commands that change a saved model without fitting it again."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from daskmix.cli import options
from daskmix.cli.show import print_model

if TYPE_CHECKING:
    from daskmix.data.files.location import Location
    from daskmix.model.fitted import FittedMixture

_output = options.output(
    type=options.REVISED_MODEL, help="Where to write the model. It may be MODEL."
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
@options.weights
@options.inputs
@options.device(default="cpu", help="Where to compute.")
@options.quiet
@options.as_json
@options.cluster
@options.reading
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
    from dataclasses import replace

    def change(fitted: "FittedMixture") -> "FittedMixture":
        used = fitted.with_arguments(device=device, progress=not quiet and "auto")
        used = used.with_unseen(unseen).with_threshold(data, rate, None, sample_weight, **inputs)
        return replace(fitted, threshold=used.threshold)

    _revise(model, output, as_json, change)


@click.command()
@options.model
@_output
@click.option("--n-clusters", type=click.IntRange(1), required=True, help="How many clusters.")
@options.as_json
def cut(model: str, output: str, n_clusters: int, as_json: bool) -> None:
    """Cut the merge tree of a saved MODEL at another number of clusters, which have no names."""
    from dataclasses import replace

    def change(fitted: "FittedMixture") -> "FittedMixture":
        if fitted.tree is None:
            raise click.ClickException(f"{model} has no clusters; make them with daskmix combine")
        return replace(fitted, tree=fitted.tree.cut(n_clusters))

    _revise(model, output, as_json, change)


def _revise(
    model: str, output: str, as_json: bool, change: Callable[["FittedMixture"], "FittedMixture"]
) -> None:
    from daskmix.core.atomic import destination, exclusive
    from daskmix.model.fitted import FittedMixture

    with exclusive(destination(output)):  # so that no update is lost between reading and writing
        fitted = change(FittedMixture.load(model))
        fitted.save(output)
    print_model(fitted, as_json)
