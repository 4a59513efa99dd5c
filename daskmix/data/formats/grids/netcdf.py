"""NetCDF files. xarray gives their layout and their times, and netCDF4 their numbers."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import xarray as xr
from xarray.backends import CachingFileManager, NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from daskmix.core.arrays import Array
from daskmix.core.errors import DataError
from daskmix.data.files.location import Location, require
from daskmix.data.formats.grids import cubes
from daskmix.data.formats.grids.cf_masking import mask_invalid
from daskmix.data.formats.grids.variables import (
    Explainer,
    Stored,
    open_variable,
    preferred_chunks,
    shown_box,
)
from daskmix.data.schema.table import Box, Hints, Table

if TYPE_CHECKING:
    import netCDF4

_TYPE_BYTES = (0, 1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8)
"""The size of each type of the classic formats, by its number."""


def open_netcdf(path: str, location: Location, hints: Hints) -> Table:
    file = NetcdfFile(path, location.group)
    with location.explained():
        require_whole(path, location)
        try:
            dataset = cubes.open_lazily(file.store())
        finally:
            file.close()
    if not dataset.variables:
        raise DataError(f"{location.shown} has no variables; try dm.open(path, group=...)")
    explained = Location(location.shown).explained

    def read(name: str) -> Stored:
        variable = dataset.variables[name]
        on_disk = np.dtype(variable.encoding.get("dtype", "O"))
        if variable.dtype.kind not in "iufmM" or on_disk.kind not in "iuf":
            return open_variable(dataset[name], explained)
        reader = _Reader(file, name, variable, explained)
        if name not in dataset.xindexes:
            return reader, preferred_chunks(variable), True
        values = reader[(slice(None),)]
        return values if np.ma.is_masked(values) else np.asarray(values), None, False

    return cubes.open_cube(dataset, hints, read, file)


class NetcdfFile:
    """A group of a file that opens when it is read. Closing it frees its lock and its cache."""

    def __init__(self, path: str, group: str | None = None) -> None:
        self.group = group
        opener = require("netCDF4", "netcdf", "NetCDF files").Dataset
        self.manager = CachingFileManager(opener, path, mode="r", lock=NETCDF4_PYTHON_LOCK)

    def store(self) -> NetCDF4DataStore:
        return NetCDF4DataStore(self.manager, self.group, "r", NETCDF4_PYTHON_LOCK)

    @contextmanager
    def open(self) -> Iterator["netCDF4.Dataset"]:
        # The C library is not thread-safe, and xarray may be using it too.
        with NETCDF4_PYTHON_LOCK, self.manager.acquire_context(needs_lock=False) as root:
            name = (self.group or "").strip("/")
            yield root[name] if name else root

    def close(self) -> None:
        self.manager.close()

    release = close


class _Reader:
    """Slices of a variable, as netCDF4 masks and unpacks them."""

    def __init__(self, file: NetcdfFile, name: str, variable: xr.Variable, explained: Explainer):
        self.file, self.name, self.shape, self.explained = file, name, variable.shape, explained
        self.times = variable if variable.dtype.kind in "mM" else None
        self.dtype = variable.dtype
        if self.times is None:
            self.dtype = self._read((slice(0, 0),) * variable.ndim).dtype.newbyteorder("=")
        self.masked = self.dtype.kind in "iu"

    def __getitem__(self, index: Box) -> Array:
        found = self._read(index)
        values = np.ma.getdata(found) if self.times is None else self.times[index].to_numpy()
        return mask_invalid(values.astype(self.dtype, copy=False), np.ma.getmaskarray(found))

    def _read(self, index: Box) -> Array:
        with self.explained(f"cannot read [{shown_box(index)}] of"), self.file.open() as group:
            variable = group.variables[self.name]
            variable.set_auto_maskandscale(True)  # xarray turns it off for each read of its own
            return np.ma.asarray(variable[index])


def require_whole(path: str, location: Location) -> None:
    """The library reads the missing end of a classic file as zeros."""
    with Path(path).open("rb") as file:
        magic = file.read(4)
        try:
            needed = _classic_size(file, magic[3]) if magic[:3] == b"CDF" else 0
        except (EOFError, IndexError):
            raise DataError(f"{location.shown} has a damaged header; copy it again") from None
    if (size := Path(path).stat().st_size) < needed:
        raise DataError(
            f"{location.shown} is shorter than its variables: it has {size:,} of {needed:,} "
            "bytes; copy it again"
        )


def _classic_size(file: BinaryIO, version: int) -> int:
    """Where the last value ends, by the header that follows the magic number."""
    wide = 8 if version == 5 else 4

    def number(size: int = wide) -> int:
        if len(data := file.read(size)) < size:
            raise EOFError
        return int.from_bytes(data, "big")

    def skip(item_bytes: int) -> None:
        file.seek(_round_up(number() * item_bytes), 1)

    def entries() -> Iterator[None]:
        number(4)  # the kind of list
        for _ in range(number()):
            skip(1)  # the name
            yield

    def skip_attributes() -> None:
        for _ in entries():
            skip(_TYPE_BYTES[number(4)])

    records = number()
    lengths = [number() for _ in entries()]
    skip_attributes()
    ends, in_records = [0], []
    for _ in entries():
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        size = _TYPE_BYTES[number(4)] * math.prod(filter(None, shape))
        number()  # the padded size, which overflows for large variables
        start = number(4 if version == 1 else 8)
        if 0 in shape:  # the record dimension
            in_records.append((start, size))
        else:
            ends.append(start + size)
    if 0 < records < 256**wide - 1:  # The greatest number means that the file's length decides.
        sizes = [size for _, size in in_records]
        stride = sum(map(_round_up, sizes) if len(sizes) > 1 else sizes)
        ends += [start + (records - 1) * stride + size for start, size in in_records]
    return max(ends)


def _round_up(size: int) -> int:
    return size + -size % 4
