"""``daskmix predict``"""

from typing import Any

import click

from daskmix.cli import guard, options
from daskmix.cli.reading import reading_options, saved_model
from daskmix.cli.running import on_cluster

_RESULTS = ("label", "probability", "log_density", "uncertainty")


@click.command()
@click.argument("model", type=guard.INPUT)
@click.argument("data", type=guard.INPUT)
@click.option(
    "-o",
    "--output",
    type=guard.FILE_OR_STORE,
    required=True,
    metavar="OUT",
    help="A .zarr, .nc, .parquet or .csv to write.",
)
@click.option(
    "--keep",
    callback=options.names,
    metavar="A,B",
    help="Columns of DATA to carry along, such as identifiers.",
)
@click.option(
    "--results",
    callback=options.names,
    metavar="A,B",
    default=",".join(_RESULTS),
    show_default=True,
    help="What to write.",
)
@click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"]),
    default="cpu",
    show_default=True,
    help="Where to compute.",
)
@options.inputs
@on_cluster
@reading_options
def predict(
    model: str,
    data: Any,
    output: str,
    keep: list[str] | None,
    results: list[str],
    device: str,
    inputs: dict[str, str | list[str]],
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
    from daskmix.mixture.predictions import Prediction

    fitted, place = saved_model(model), place_for(data, device, in_memory=False, required=True)
    with closing(fitted.open(data, None, inputs)) as source:
        prediction = Prediction(fitted.model, tuple(results))
        found = defer_rows(replace(source, in_memory=False), fitted.encoding, prediction, place)
        names = {name: fitted.labels if name == "probability" else None for name in results}
        write_results(data, source, found, names, output, keep=keep or ())
