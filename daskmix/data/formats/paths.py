"""The format of the files behind a path, and the reader for them."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from daskmix.core.errors import DataError
from daskmix.data.files.changes import guard_bind, guard_reads, stamps_of, watch_table
from daskmix.data.files.listing import Listing, list_files, table_root
from daskmix.data.files.location import COMPRESSIONS, File, Location
from daskmix.data.files.staging import Scratch, require_scratch
from daskmix.data.formats.grids.arrays import NpyReader, open_stored
from daskmix.data.schema.names import quote
from daskmix.data.schema.table import Hints, Table

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_SUFFIXES = {
    "zarr": (".zarr",),
    "parquet": (".parquet", ".pq", ".parq"),
    "csv": (".csv", ".tsv", ".tab", ".txt", ".dat"),
    "netcdf": (".nc", ".nc4", ".cdf", ".netcdf"),
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5"),
    "npy": (".npy",),
    "image": (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
}
_PARQUET_CODECS = ("snappy", "brotli", "br", "sz")
"""These and the usual compressions may follow .parquet, to say how its pages are compressed."""
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup", ".zmetadata")


class Contents(NamedTuple):
    format: str
    files: list[File]
    """In natural order. A Zarr store has none, and a Delta table those of all its versions."""
    delta: tuple[Listing, str] | None = None
    """What was listed of a Delta table, and its folder."""


def format_of(path: str) -> str | None:
    """The format that a file's name tells, if it tells one."""
    name = PurePosixPath(path.lower())
    if name.suffix[1:] in (*COMPRESSIONS, *_PARQUET_CODECS):
        packed, name = name.suffix[1:] in COMPRESSIONS, name.with_suffix("")
        if not (packed or name.suffix in _SUFFIXES["parquet"]):
            return None
    return next((each for each, suffixes in _SUFFIXES.items() if name.suffix in suffixes), None)


def resolve(location: Location) -> Contents:
    """The format at a location, and its files."""
    if location.format not in (None, *(known := (*_SUFFIXES, "delta"))):
        raise ValueError(f"format must be one of {quote(known)}, not {location.format!r}")
    with location.explained():
        system, paths = location.filesystem()
        if _is_zarr(system, paths[0], location):
            if len(paths) > 1:
                raise DataError("several Zarr stores were given; join them with xarray or Dask")
            return Contents("zarr", [])
        listing = list_files(system, paths, location)
        files = listing.files
        own = [location.format or format_of(file.name) for file in files]
        formats = set(own)
        maybe_table = formats & {"parquet", "delta"} or formats <= {None}
        if maybe_table and (root := table_root(listing, location)):
            return Contents("delta", files, (listing, root))
    if location.format == "delta":
        raise DataError(f"{location.shown} is no Delta table, since it has no _delta_log folder")
    if location.format is not None:
        return Contents(location.format, files)
    formats -= {None, "image"} if len(files) > 1 and "parquet" in formats else {None}
    if len(formats) != 1:
        found = f"mixes {quote(sorted(map(str, formats)))}" if formats else "is in no known format"
        raise DataError(
            f"{location.shown} {found}; give a Zarr store or files that end in one of "
            f"{', '.join(suffixes[0] for suffixes in _SUFFIXES.values())}, or say which it is "
            "with dm.open(path, format=...) or --format"
        )
    (name,) = formats
    pairs = list(zip(files, own, strict=True))
    if odd := [file for file, each in pairs if each != name and not file.path.endswith(".md")]:
        raise DataError(
            f"{odd[0].shown} is not a {name} file like the others; choose files with a pattern, "
            f"such as *{_SUFFIXES[str(name)][0]}"
        )
    return Contents(str(name), [file for file, each in pairs if each == name])


def _is_zarr(system: "AbstractFileSystem", path: str, location: Location) -> bool:
    if location.is_web:  # A server may answer for a folder with a page, which looks like a file.
        if (location.format or format_of(File(system, path, location).name)) not in ("zarr", None):
            return False
    elif system.isfile(path) and system.size(path):
        return False
    return any(system.isfile(f"{path.rstrip('/')}/{name}") for name in _ZARR_MARKERS)


def open_path(location: Location, hints: Hints) -> Table:
    name, files, delta = resolve(location)
    if name == "zarr":
        from daskmix.data.formats.grids.zarr_stores import open_zarr

        if files:
            raise DataError(f"{location.shown} is no Zarr store, or is packed; unpack it first")
        return open_zarr(location, hints)
    if delta:
        from daskmix.data.formats.tables.delta import open_delta

        return open_delta(*delta, location, hints)
    if name == "parquet":
        from daskmix.data.formats.tables.parquet import open_parquet

        return open_parquet(files, hints)
    stamps = stamps_of(files)
    if name == "csv":
        from daskmix.data.formats.text.reading import open_text

        with guard_reads(stamps):
            return guard_bind(open_text(files, location, hints), stamps)
    with guard_reads(stamps):
        path, scratch = _local_copy(files, name)
        table = _open_file(name, path, location, hints)
    return watch_table(table, stamps) if scratch is None else replace(table, holds=scratch)


def _local_copy(files: Sequence[File], name: str) -> tuple[str, Scratch | None]:
    """The path of a file that is read in place, and the scratch folder if it was downloaded."""
    file, *others = files
    if others:
        raise DataError(
            f"{file.location.shown} is {len(files)} {name} files, which are read one at a time; "
            "join them first, as with xarray.open_mfdataset or dask.array.concatenate"
        )
    if file.location.is_local and not file.compression:
        return file.path, None
    with file.explained(), file.open_unpacked() as stream:
        scratch = require_scratch(file.shown, file.system.size(file.path) or 0)
        with (scratch.path / "copy").open("wb") as copy:
            shutil.copyfileobj(stream, copy, 2**22)
    return copy.name, scratch


def _open_file(name: str, path: str, location: Location, hints: Hints) -> Table:
    if name == "image":
        from daskmix.data.formats.grids.images import open_image

        return open_image(path, location, hints)
    if name == "npy":
        reader = NpyReader(path)
        if not reader.dtype.names:
            return open_stored(reader, None, hints)
        from daskmix.data.formats.grids.cubes import open_cube, outline

        fields = {field: NpyReader(path, field) for field in reader.dtype.names}
        return open_cube(outline(fields), hints, lambda field: (fields[field], None, False))
    if name == "netcdf":
        from daskmix.data.formats.grids.netcdf import open_netcdf

        return open_netcdf(path, location, hints)
    from daskmix.data.formats.grids.hdf5 import open_hdf5

    return open_hdf5(path, location, hints)
