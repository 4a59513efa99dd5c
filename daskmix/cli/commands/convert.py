"""``daskmix convert``"""

from typing import TYPE_CHECKING

import click

import daskmix as dm
from daskmix.cli import options

if TYPE_CHECKING:
    from daskmix.data.files.location import Location


@click.command()
@options.data
@click.argument("out", type=options.FILE_OR_STORE)
@options.names("--columns", help="The columns or variables to write.")
@options.names("--feature-dims", help="A cube's dimensions that hold features.")
@options.reading
def convert(data: "Location", out: str, **selection: list[str] | None) -> None:
    """Write DATA as the Zarr store OUT, laid out for fitting."""
    click.echo(dm.convert(data, out, **selection))
