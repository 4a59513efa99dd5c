"""``daskmix report``"""

from typing import TYPE_CHECKING, Any

import click

import daskmix as dm
from daskmix.cli import options

if TYPE_CHECKING:
    from daskmix.data.files.location import Location


@click.command()
@options.model
@options.data
@options.output(metavar="FILE", help="The HTML file to write.")
@click.option("--title", help="The page's heading.")
@options.names(
    "--totals", help="Numeric columns of DATA, such as revenue, to share out among the groups."
)
@options.names(
    "--features",
    help="The features to draw. By default, the 8 in which the groups differ most.",
)
@options.names(
    "--against",
    help="Columns of DATA to draw the mixing weights against. By default, the covariates.",
)
@options.weights
@click.option(
    "--judge", is_flag=True, help="Add distances from the data and standard errors, in more passes."
)
@click.option("--tsne", is_flag=True, help="Add a t-SNE view of a sample.")
@click.option("--seed", "random_state", default=0, help="Chooses the sample.")
@options.inputs
@options.cluster
@options.reading
def report(
    model: str, data: "Location", output: str, inputs: options.Inputs, **choices: Any
) -> None:
    """Write one self-contained HTML page about a saved MODEL's groups in DATA, and its fit."""
    choices |= inputs
    dm.report(model, data, output, **choices)
    click.echo(output)
