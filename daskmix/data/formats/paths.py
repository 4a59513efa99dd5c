"""Finding the files behind a path, and the reader for them."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from daskmix.core.errors import DataError
from daskmix.data.formats.arrays import open_stored
from daskmix.data.location import File, Location
from daskmix.data.naming import shown, suggestion
from daskmix.data.scratch import require_scratch
from daskmix.data.table import Hints, Table

_SUFFIXES = {
    "zarr": (".zarr",),
    "parquet": (".parquet", ".pq", ".parq"),
    "csv": (".csv", ".tsv", ".tab", ".txt", ".dat"),
    "netcdf": (".nc", ".nc4", ".cdf", ".netcdf"),
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5"),
    "npy": (".npy",),
    "image": (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
}
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|lz4|zip)$")
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_PATTERN = re.compile(r"[*?\[]")


def format_of(path: str) -> str | None:
    suffix = PurePosixPath(_COMPRESSED.sub("", path.partition("?")[0].lower())).suffix
    return next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def resolve(location: Location) -> tuple[str, list[File]]:
    """The format at a location, and its files in natural order; none for a Zarr store."""
    if location.format not in (None, *_SUFFIXES):
        raise ValueError(f"format must be one of {shown(_SUFFIXES)}, not {location.format!r}")
    with location.explained():
        system, paths = location.filesystem()
        if not system.isfile(paths[0]) and any(
            system.isfile(f"{paths[0].rstrip('/')}/{name}") for name in _ZARR_MARKERS
        ):
            if len(paths) > 1:
                raise DataError("several Zarr stores were given; join them with xarray or Dask")
            return "zarr", []
        files = [file for path in paths for file in _files(system, path, location)]
    if location.format is not None:
        return location.format, files
    formats = {format_of(file.path) for file in files} - {None}
    if len(files) > 1 and "parquet" in formats:
        formats = formats - {"image"}
    if len(formats) != 1:
        found = f"mixes {shown(sorted(map(str, formats)))}" if formats else "is in no known format"
        raise DataError(
            f"{location.shown} {found}; give a Zarr store or files that end in one of "
            f"{', '.join(suffixes[0] for suffixes in _SUFFIXES.values())}, or say which it is "
            "with dm.open(path, format=...) or --format"
        )
    (name,) = formats
    if odd := [f for f in files if format_of(f.path) != name and not f.path.endswith(".md")]:
        raise DataError(
            f"{odd[0].shown} is not a {name} file like the others; choose files with a pattern, "
            f"such as *{_SUFFIXES[str(name)][0]}"
        )
    return str(name), [file for file in files if format_of(file.path) == name]


def _files(system: Any, path: str, location: Location) -> list[File]:
    if system.isfile(path):
        return [File(system, path, location)]
    root, found = path.rstrip("/"), []
    if system.isdir(path):
        found = system.find(path)
    elif pattern := _PATTERN.search(path):
        root = path[: pattern.start()].rpartition("/")[0]
        found = [name for match in system.glob(path) for name in system.find(match)]
    else:
        parent, _, name = root.rpartition("/")
        nearby = system.ls(parent, detail=False) if system.isdir(parent) else []
        near = suggestion(name, [each.rpartition("/")[2] for each in nearby])
        missing = File(system, path, location).shown
        raise DataError(f"{missing} does not exist; {near or 'check the path'}")
    files = []
    for name in sorted(set(found), key=_natural):
        parts = name.removeprefix(root).strip("/").split("/")
        if not any(part.startswith((".", "_")) and "=" not in part for part in parts):
            files.append(File(system, name, location, tuple(parts[:-1])))
    if not files:
        raise DataError(f"{location.shown} holds or matches no files; check the path")
    return files


def _natural(name: str) -> list[Any]:
    """An order in which part.2 comes before part.10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]


def open_path(location: Location, hints: Hints) -> Table:
    name, files = resolve(location)
    if name == "zarr":
        from daskmix.data.formats.zarr_stores import open_zarr

        if files:
            raise DataError(f"{location.shown} is no Zarr store, or is packed; unpack it first")
        return open_zarr(location, hints)
    if name == "parquet":
        from daskmix.data.formats.parquet import open_parquet

        return open_parquet(files)
    if name == "csv":
        from daskmix.data.formats.text.reading import open_text

        return open_text(files, location, hints)
    path, scratch = local_copy(files, name)
    return replace(_open_file(name, path, location, hints), holds=scratch)


def local_copy(files: Sequence[File], name: str) -> tuple[str, Any]:
    """The path of a file that is read in place, and the scratch folder if it was downloaded."""
    file, *others = files
    if others:
        raise DataError(
            f"{file.location.shown} is {len(files)} {name} files, which are read one at a time; "
            "join them first, as with xarray.open_mfdataset or dask.array.concatenate"
        )
    if file.location.is_local and not _COMPRESSED.search(file.path):
        return file.path, None
    with file.explained(), file.open_unpacked() as stream:
        scratch = require_scratch(file.shown, file.system.size(file.path) or 0)
        with (scratch.path / "copy").open("wb") as copy:
            shutil.copyfileobj(stream, copy, 2**22)
    return copy.name, scratch


def _open_file(name: str, path: str, location: Location, hints: Hints) -> Table:
    if name == "image":
        from daskmix.data.formats.images import read_image

        return open_stored(read_image(path, location), None, hints)
    if name == "npy":
        from daskmix.data.formats.npy import NpyReader

        reader = NpyReader(path)
        if not reader.dtype.names:
            return open_stored(reader, None, hints)
        from daskmix.data.formats.cubes import open_cube, outline

        fields = {field: NpyReader(path, field) for field in reader.dtype.names}
        return open_cube(outline(fields), hints, lambda field: (fields[field], None, False))
    from daskmix.data.formats import hdf

    return (hdf.open_netcdf if name == "netcdf" else hdf.open_hdf5)(path, location, hints)
