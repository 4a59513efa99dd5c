"""Zarr arrays and groups."""

from typing import Any

import zarr

from daskmix.core.errors import DataError
from daskmix.data.formats.arrays import open_stored
from daskmix.data.formats.location import Location
from daskmix.data.formats.zarr_chunks import ChunkReader
from daskmix.data.table import Hints, Table


def open_zarr(location: Location, hints: Hints) -> Table:
    with location.explained():
        node: Any = location.path
        if not isinstance(node, zarr.Array | zarr.Group):
            node = zarr.open(location.urls[0] if location.is_path else node, mode="r")
    if not isinstance(node, zarr.Array):
        raise DataError(f"{location.shown} is a group; give the path of an array in it")
    reader = ChunkReader(node, location)
    reader.require_whole()
    return open_stored(reader, reader.chunks, hints)
