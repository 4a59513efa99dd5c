"""Zarr and NetCDF output: a variable for each result, on the input's grid."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import zarr

from daskmix.core.arrays import Array
from daskmix.core.errors import DataError
from daskmix.data.block import Coded
from daskmix.data.files.location import require
from daskmix.data.files.store_marks import mark
from daskmix.data.formats.tables.segments import from_arrow
from daskmix.data.scheduler import background_tasks
from daskmix.data.schema.boxes import extent
from daskmix.data.writing.pieces import OutputGrid, Piece, as_arrow, as_text
from daskmix.data.writing.whole_chunks import ChunkWriter, WholeChunks, checked_layout

if TYPE_CHECKING:
    import xarray as xr

_UNSAFE = re.compile(r'^(__|\W)|[/\\:*?"<>|\x00-\x1f]|[. ]$')
"""What a folder's or a NetCDF variable's name cannot hold."""
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_CALENDAR = "proleptic_gregorian"
_NETCDF_TYPES = {"b1": "i1", "f2": "f4"}

_Target = tuple[Array, Callable[[dict[str, Any]], object]]
"""A stored variable, and the function that sets its attributes."""


@contextmanager
def quiet_zarr() -> Iterator[None]:
    """Hide Zarr's notes on parts of the format that its specification does not cover yet."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Zarr (V3|format 3) specification")
        yield


def finish(group: Any, purpose: str, **facts: Any) -> None:
    """Mark a store as daskmix's own, and consolidate its metadata."""
    entries = [each.name for each in Path(group.store.root).iterdir() if each.is_dir()]
    group.update_attributes(mark(purpose, entries, **facts))
    zarr.consolidate_metadata(group.store)


def write_zarr(path: Path, grid: OutputGrid, pieces: Iterable[Piece]) -> None:
    with quiet_zarr():
        coordinates = _coordinates(grid).to_zarr(
            path, zarr_format=3, consolidated=False, write_empty_chunks=True, compute=False
        )
        coordinates.compute(scheduler="sync")
        group = zarr.open_group(path)
        finish(group, "results", variables=write_variables(group, grid, pieces))


def write_variables(group: zarr.Group, grid: OutputGrid, pieces: Iterable[Piece]) -> dict[str, str]:
    """Write an array for each name in the pieces, and return the names that they are stored as."""

    def create(name: str, dims: list[str], tail: tuple[int, ...], dtype: Any) -> _Target:
        array = group.create_array(
            name,
            shape=grid.shape + tail,
            chunks=(grid.stored or tuple(map(max, grid.chunks))) + tail,
            dtype=dtype,
            dimension_names=dims,
            **checked_layout(),
        )
        return WholeChunks(ChunkWriter(array, submit)), array.update_attributes

    with background_tasks() as submit:
        return _fill(grid, pieces, create)


def write_netcdf(path: Path, grid: OutputGrid, pieces: Iterable[Piece]) -> None:
    netcdf = require("netCDF4", "netcdf", "NetCDF files")
    _coordinates(grid).to_netcdf(path, engine="netcdf4", compute=False).compute(scheduler="sync")
    with netcdf.Dataset(path, "a") as file:

        def create(name: str, dims: list[str], tail: tuple[int, ...], dtype: Any) -> _Target:
            for dim, size in zip(dims, grid.shape + tail, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            stored = dtype if dtype is str else _NETCDF_TYPES.get(dtype.str[1:], dtype.str[1:])
            variable = file.createVariable(name, stored, dims, fill_value=False)
            return variable, variable.setncatts

        _fill(grid, pieces, create)


def unstack(dataset: "xr.Dataset") -> "xr.Dataset":
    """A dataset whose stacked indexes, which no format stores, are plain coordinates."""
    indexes = dataset.indexes
    return dataset.reset_index([d for d in dataset.dims if d in indexes and indexes[d].nlevels > 1])


def storable_name(name: str, taken: Iterable[str]) -> str:
    """The nearest name that a variable can have, apart from others on any file system."""
    name, used = _UNSAFE.sub("_", name), {"", "zarr.json", *map(str.casefold, taken)}
    while name.casefold() in used:
        name += "_"
    return name


def missing_integer(dtype: np.dtype | type) -> int:
    """The value that stands for a missing integer."""
    limits = np.iinfo(dtype)
    return limits.min or limits.max


def _coordinates(grid: OutputGrid) -> "xr.Dataset":
    import xarray as xr

    dataset = unstack(xr.Dataset(coords=grid.coords))
    for name, variable in list(dataset.variables.items()):
        kept = {k: v for k, v in variable.encoding.items() if k in ("units", "calendar", "dtype")}
        variable = variable.copy(deep=False)
        variable.encoding = kept if "units" in kept else {}
        variable.attrs.pop("bounds", None)
        if name not in dataset.xindexes and variable.size > 2**20 and variable.dtype != "O":
            variable = variable.chunk(
                dict.fromkeys(variable.dims[:1], 2**20 * len(variable) // variable.size + 1)
            )
        dataset.coords[name] = variable
    for name, labels in grid.columns.items():
        numbers = all(isinstance(label, int | np.integer) for label in labels)
        dataset.coords[grid.column_dims[name]] = np.array(labels, np.int64 if numbers else str)
    return dataset


def _fill(
    grid: OutputGrid, pieces: Iterable[Piece], create: Callable[..., _Target]
) -> dict[str, str]:
    """Write every piece, creating each variable when it is first seen."""
    variables: dict[str, _Target] = {}
    stored: dict[str, str] = {}
    dtypes: dict[str, np.dtype] = {}
    described: dict[str, dict[str, Any]] = {}
    clashing: set[str] = set()
    auxiliary = " ".join(str(name) for name in grid.coords if name not in grid.dims)
    shared = {"coordinates": auxiliary} if auxiliary else {}
    shared |= {key: value for key, value in grid.attrs.items() if key == "grid_mapping"}
    for box, values in pieces:
        for name, cells in values.items():
            if name in grid.coords:
                continue
            array, attributes = _encode(name, cells)
            if _clashes_with_marker(cells, array):
                clashing.add(name)
            tail = array.shape[1:]
            if name not in variables:
                stored[name] = storable_name(name, [*grid.dims, *stored.values()])
                dims = [*grid.dims, *[grid.column_dims.get(name, "component")] * len(tail)]
                dtype = str if array.dtype == "O" else array.dtype
                variables[name] = create(stored[name], dims, tail, dtype)
                described[name] = dict(shared)
            if array.dtype != dtypes.setdefault(name, array.dtype):
                raise DataError(
                    f"column {name!r} changes from {dtypes[name]} to {array.dtype} at row "
                    f"{box[0].start:,}; give it one type throughout"
                )
            variables[name][0][box] = array.reshape(extent(box) + tail)
            described[name] |= attributes
            if name in clashing and (marker := described[name].get("missing_value")):
                raise DataError(
                    f"column {name!r} holds both missing values and {marker}, which stands for "
                    "them in Zarr and NetCDF; make the column text, or write Parquet or CSV"
                )
    for name, (_, describe) in variables.items():
        if described[name]:
            describe(described[name])
    return stored


def _clashes_with_marker(cells: Array, encoded: np.ndarray) -> bool:
    """Whether an integer that is present would be read back as missing."""
    if encoded.dtype.kind not in "iu" or encoded.dtype.itemsize < 8:
        return False
    count = np.count_nonzero(encoded == missing_integer(encoded.dtype))
    return bool(count and count > as_arrow(cells).null_count)


def _encode(name: str, cells: Array) -> tuple[Array, dict[str, Any]]:
    """Values that both formats can store, and the CF attributes that restore them."""
    if type(cells) is np.ndarray and cells.dtype.kind in "biuf":
        return cells, {}
    if isinstance(cells, Coded) and cells.codes.ndim > 1:
        return np.array([*cells.levels, ""], object)[cells.codes], {}
    column, types = as_arrow(cells), pa.types
    if types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    if types.is_timestamp(column.type) or types.is_duration(column.type):
        unit = column.type.unit
        attributes = {"units": _UNITS[unit], "dtype": f"timedelta64[{unit}]"}
        if types.is_timestamp(column.type):
            attributes = {"units": f"{_UNITS[unit]} since 1970-01-01", "calendar": _CALENDAR}
        return column.cast(pa.int64()).fill_null(missing_integer(np.int64)).to_numpy(), attributes
    if types.is_integer(column.type) or types.is_boolean(column.type):
        column = column if column.type == pa.uint64() else column.cast(pa.int64())
        if not column.null_count:
            return from_arrow(column), {}
        marker = missing_integer(np.uint64 if column.type == pa.uint64() else np.int64)
        return column.fill_null(pa.scalar(marker, column.type)).to_numpy(), {
            "missing_value": marker
        }
    if types.is_decimal(column.type):
        column = column.cast(pa.float64())
    if types.is_floating(column.type):
        return from_arrow(column), {}
    if types.is_nested(column.type):
        raise DataError(f"column {name!r} holds {column.type}, which this format cannot store")
    return as_text(column).fill_null("").to_numpy(zero_copy_only=False), {}
