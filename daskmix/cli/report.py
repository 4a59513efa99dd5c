"""``daskmix report``"""

from typing import Any

import click

import daskmix as dm
from daskmix.cli import guard, options
from daskmix.cli.reading import reading_options, saved_model
from daskmix.cli.running import on_cluster


@click.command()
@click.argument("model", type=guard.INPUT)
@click.argument("data", type=guard.INPUT)
@click.option(
    "-o", "--output", type=guard.FILE, required=True, metavar="FILE", help="The HTML file to write."
)
@click.option("--title", help="The page's heading.")
@click.option(
    "--features",
    callback=options.names,
    metavar="A,B",
    help="The features to draw. By default, the 8 in which the components differ most.",
)
@click.option(
    "--against",
    callback=options.names,
    metavar="A,B",
    help="Columns of DATA to draw the components' shares against. By default, the covariates.",
)
@click.option("--weights", "sample_weight", metavar="W", help="A column of row frequencies.")
@click.option(
    "--judge", is_flag=True, help="Add distances from the data and standard errors, in more passes."
)
@click.option("--tsne", is_flag=True, help="Add a t-SNE view of a sample.")
@click.option("--seed", "random_state", default=0, show_default=True, help="Chooses the sample.")
@options.inputs
@on_cluster
@reading_options
def report(model: str, data: Any, output: str, inputs: dict[str, Any], **choices: Any) -> None:
    """Write one self-contained HTML page about a saved MODEL and how it fits DATA."""
    dm.report(saved_model(model), data, output, **choices, **inputs)
    click.echo(output)
