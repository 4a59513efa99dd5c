"""``daskmix predict``"""

from typing import TYPE_CHECKING

import click

from daskmix.cli import options

if TYPE_CHECKING:
    from daskmix.data.files.location import Location
    from daskmix.model.fitted import FittedMixture

_RESULTS = ("label", "label_name", "probability", "log_density", "uncertainty", "anomaly")
_NAMES = {"label_name": "label", "top_name": "top_label"}


@click.command()
@options.model
@options.data
@options.output(type=options.FILE_OR_STORE, help="A .zarr, .nc, .parquet or .csv to write.")
@options.names("--keep", help="Columns of DATA to carry along, such as identifiers.")
@options.names(
    "--results",
    help=f"What to write, among {', '.join(_RESULTS)}. [default: all that MODEL can give]",
)
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="K",
    help="Write the K most probable labels, names and probabilities. They replace probability, "
    "unless --results asks for it.",
)
@options.unseen
@options.device(default="cpu", help="Where to compute.")
@options.inputs
@options.cluster
@options.reading
def predict(
    model: str,
    data: "Location",
    output: str,
    keep: list[str] | None,
    results: list[str] | None,
    top: int | None,
    unseen: str,
    device: str,
    inputs: options.Inputs,
) -> None:
    """Apply a saved MODEL to every row of DATA, in one pass."""
    if results is not None and (not results or set(results) - set(_RESULTS)):
        raise click.BadParameter(f"choose among {', '.join(_RESULTS)}", param_hint="--results")

    from contextlib import closing
    from dataclasses import replace

    from daskmix.data.writing.results import Result, write_results
    from daskmix.engine.devices import place_for
    from daskmix.engine.rowwise import defer_rows
    from daskmix.model.fitted import FittedMixture

    fitted = FittedMixture.load(model).with_unseen(unseen)
    place = place_for(data, device, in_memory=False, required=True)
    computed = {name: _NAMES.get(name, name) for name in _chosen(fitted, results, top)}
    prediction = fitted.prediction(*computed.values(), top=top or 1)
    texts = tuple(map(str, fitted.grouping.labels))
    layouts = {
        name: Result(
            prediction.columns(own),
            "component" if name == "probability" else "rank",
            texts if name in _NAMES else (),
        )
        for name, own in computed.items()
    }
    with closing(fitted.open(data, None, inputs)) as source:
        found = defer_rows(replace(source, in_memory=False), fitted.encoding, prediction, place)
        write_results(data, source, found, layouts, output, keep=keep or ())


def _chosen(fitted: "FittedMixture", results: list[str] | None, top: int | None) -> list[str]:
    named = isinstance(fitted.grouping.labels[0], str)
    given = {"label_name": named, "probability": not top, "anomaly": fitted.threshold is not None}
    results = results or [name for name in _RESULTS if given.get(name, True)]
    if not top:
        return results
    return [
        *results,
        "top_label",
        *(["top_name"] if "label_name" in results else []),
        "top_probability",
    ]
