"""Checks that the stored arrays which Dask or xarray reads are whole, and stay unchanged."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from daskmix.data.files.changes import Stamp, guard_reads, stamp
from daskmix.data.files.location import Location
from daskmix.data.formats.grids.arrays import Reader
from daskmix.data.formats.grids.origins import Origin, is_xarrays, leaves, map_origins, origin_of
from daskmix.data.schema.columns import is_a
from daskmix.data.schema.table import Box, Variable


def watch_origins(variable: Variable, location: Location) -> Variable:
    """A variable whose stored arrays are whole, and whose reads fail if those change."""
    data, watch = variable.data, partial(watch_origin, location)
    if hasattr(data, "variable"):
        return replace(variable, data=watch(Origin(data, *origin_of(data.variable._data)[1:])))
    if not is_a(data, "dask.array", "Array") or hasattr(data, "origin"):  # a frame's columns
        return variable
    inlined = [  # as with inline_array=True
        watch(origin_of(argument, ()))
        for layer in data.dask.layers.values()
        for argument, index in getattr(layer, "indices", ())
        if index is None and is_stored(argument)
    ]
    stamps = [each for leaf in inlined for each in stamps_within(leaf)[:1]]  # of the metadata
    if any(is_stored(leaf) or hasattr(leaf, "leaf") for leaf in leaves(data)):
        data = map_origins(data, watch)
    elif not stamps:
        return variable
    return replace(variable, data=data, stamps=(*variable.stamps, *stamps))


def is_stored(item: object) -> bool:
    """Whether something in a Dask graph is a Zarr array or one of xarray's readers."""
    return is_a(item, "zarr", "Array") or is_xarrays(item)


def watch_origin(location: Location, origin: Origin) -> Reader:
    """Check that a stored array is whole, and give a reader that fails if it changes."""
    if is_a(origin.array, "zarr", "Array"):
        from daskmix.data.formats.grids.zarr_stores import watch_array

        return watch_array(origin, location)
    if is_a(origin.array, "netCDF4", "Variable"):
        from daskmix.data.formats.grids.netcdf import require_whole

        if (path := Path(origin.array.group().filepath()).absolute()).is_file():
            require_whole(str(path), Location(path))
            return _InFile(origin.leaf, stamp(str(path)))
    return origin.leaf


class _InFile:
    def __init__(self, reader: Reader, stamp: Stamp) -> None:
        self.reader, self.stamps = reader, (stamp,)
        self.shape, self.dtype = reader.shape, reader.dtype
        self.masked = getattr(reader, "masked", False)

    def __getitem__(self, index: Box) -> np.ndarray:
        with guard_reads(self.stamps):
            return self.reader[index]


def stamps_within(data: Any) -> list[Stamp]:
    """Of all the files that a reader, or the readers behind a Dask array, check as they read."""
    readers = leaves(data) if is_a(data, "dask.array", "Array") else [data]
    return [each for reader in readers for each in getattr(reader, "stamps", ())]
