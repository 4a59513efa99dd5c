"""``daskmix convert``"""

from typing import Any

import click

import daskmix as dm
from daskmix.cli import guard
from daskmix.cli.options import names
from daskmix.cli.reading import reading_options


@click.command()
@click.argument("data", type=guard.INPUT)
@click.argument("out", type=guard.FILE_OR_STORE)
@click.option("--columns", callback=names, help="The columns or variables to write: a,b.")
@click.option("--feature-dims", callback=names, help="A cube's dimensions that hold features.")
@reading_options
def convert(data: Any, out: str, columns: list[str] | None, feature_dims: list[str] | None) -> None:
    """Write DATA as the Zarr store OUT, laid out for fitting."""
    click.echo(dm.convert(data, out, columns=columns, feature_dims=feature_dims))
