"""How any command reads its model and its data."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from daskmix.cli.options import names

if TYPE_CHECKING:
    from daskmix.model.fitted import FittedMixture

_READING: dict[str, dict[str, Any]] = {
    "--format": {
        "type": click.Choice(["zarr", "parquet", "delta", "csv", "netcdf", "hdf5", "npy", "image"]),
        "help": "The format of DATA, where its name does not tell.",
    },
    "--group": {"help": "The group or array inside a Zarr, NetCDF or HDF5 file."},
    "--missing-chunks": {
        "type": click.Choice(["error", "fill"]),
        "help": "Whether a chunk absent from a Zarr store is an error, or holds the fill value.",
    },
    "--categorical": {"callback": names, "help": "Columns of numbers that are categories: a,b."},
    "--delimiter": {"help": "Text: the mark between cells."},
    "--decimal": {"help": "Text: the decimal mark."},
    "--thousands": {"help": "Text: the mark between groups of digits."},
    "--header/--no-header": {"help": "Text: whether a row names the columns."},
    "--skip-rows": {"type": click.IntRange(0), "help": "Text: lines above the table."},
    "--encoding": {"help": "Text: the character encoding, if not UTF-8."},
    "--na-values": {"callback": names, "help": "Text: further spellings of a gap: -999,n.d."},
    "--date-format": {"help": "Text: how dates are written, such as %d/%m/%Y."},
}


def saved_model(path: str) -> "FittedMixture":
    from daskmix.model.fitted import FittedMixture

    return FittedMixture.load(path)


def reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of ``dm.open`` to a command, and fold them into its ``data`` argument."""

    @functools.wraps(command)
    def folded(*arguments: Any, data: str, **options: Any) -> Any:
        from daskmix.data.files.location import Location

        keys = [flag.partition("/")[0][2:].replace("-", "_") for flag in _READING]
        given = {key: value for key in keys if (value := options.pop(key)) is not None}
        return command(*arguments, data=Location(data, **given), **options)

    for flag, settings in reversed(_READING.items()):
        folded = click.option(flag, default=None, **settings)(folded)  # type: ignore[assignment]
    return folded
