"""``daskmix show``"""

import click

from daskmix.cli import options
from daskmix.cli.printing import print_model


@click.command()
@options.model
@options.as_json
def show(model: str, as_json: bool) -> None:
    """Print the summary of a saved MODEL."""
    from daskmix.model.fitted import FittedMixture

    print_model(FittedMixture.load(model), as_json)
