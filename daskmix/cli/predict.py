"""``daskmix predict``"""

from typing import TYPE_CHECKING

import click

from daskmix.cli import options

if TYPE_CHECKING:
    from daskmix.data.files.location import Location

_RESULTS = ("label", "probability", "log_density", "uncertainty")


@click.command()
@options.model
@options.data
@options.output(type=options.FILE_OR_STORE, help="A .zarr, .nc, .parquet or .csv to write.")
@options.names("--keep", help="Columns of DATA to carry along, such as identifiers.")
@options.names("--results", default=",".join(_RESULTS), help="What to write.")
@options.device(default="cpu", help="Where to compute.")
@options.inputs
@options.cluster
@options.reading
def predict(
    model: str,
    data: "Location",
    output: str,
    keep: list[str] | None,
    results: list[str],
    device: str,
    inputs: options.Inputs,
) -> None:
    """Apply a saved MODEL to every row of DATA, in one pass."""
    if not results or set(results) - set(_RESULTS):
        raise click.BadParameter(f"choose among {', '.join(_RESULTS)}", param_hint="--results")
    results = list(dict.fromkeys(results))

    from contextlib import closing
    from dataclasses import replace

    from daskmix.data.writing.results import write_results
    from daskmix.engine.devices import place_for
    from daskmix.engine.rowwise import defer_rows
    from daskmix.model.fitted import FittedMixture

    fitted, place = (
        FittedMixture.load(model),
        place_for(data, device, in_memory=False, required=True),
    )
    with closing(fitted.open(data, None, inputs)) as source:
        prediction = fitted.prediction(*results)
        found = defer_rows(replace(source, in_memory=False), fitted.encoding, prediction, place)
        names = {
            name: fitted.grouping.labels if name == "probability" else None for name in results
        }
        write_results(data, source, found, names, output, keep=keep or ())
