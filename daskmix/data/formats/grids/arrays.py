"""Arrays without names: matrices, single features and images, in memory, in Dask or stored."""

import math
import secrets
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from daskmix.core.arrays import Array
from daskmix.core.errors import DataError
from daskmix.data.block import Coded
from daskmix.data.files.location import Location
from daskmix.data.schema.boxes import on_grid
from daskmix.data.schema.columns import kind_of, on_device
from daskmix.data.schema.table import (
    Box,
    Chunks,
    Column,
    Grid,
    Hints,
    Table,
    Variable,
    Wanted,
    unnamed,
)

if TYPE_CHECKING:
    import dask.array as da


class Reader(Protocol):
    """Stored values that are read a box at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, index: Box, /) -> Any: ...


StoredChunks = tuple[int | tuple[int, ...], ...] | None


def as_array(values: object) -> np.ndarray:
    """A NumPy array from anything like one. Text among numbers does not turn them into text."""
    try:
        array = np.asanyarray(values)
    except ValueError as error:
        raise DataError(
            f"the rows are not all of one length; fill the short ones with NaN ({error})"
        ) from None
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    return np.asarray(array) if isinstance(array, np.matrix) else array


def open_stored(
    data: Reader, chunks: StoredChunks, hints: Hints, *, in_memory: bool = False, slow: bool = False
) -> Table:
    """Anything with a shape and a dtype that slices like an array. The last axis holds features."""
    shape = tuple(data.shape)
    dims = None if hints.remembered and hints.ndim != len(shape) else hints.feature_dims
    across = _feature_axes(len(shape), dims)
    along = [axis for axis in range(len(shape)) if axis not in across]
    width = math.prod(shape[axis] for axis in across)
    if not width:
        raise DataError(
            f"the input has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    axes = tuple(along.index(axis) if axis in along else None for axis in range(len(shape)))
    variable = Variable(data, axes, chunks, width, slow)
    names = unnamed(width)
    if isinstance(data, np.ndarray) and data.dtype.kind == "O" and data.ndim == 2 and across == [1]:
        kinds = {name: kind_of(data[:, at]) for at, name in enumerate(names)}
    else:
        kinds = dict.fromkeys(names, kind_of(data))

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        columns = {name: Column(name, kinds[name], variable, int(name[1:])) for name in wanted}
        return Grid(tuple(shape[axis] for axis in along), columns, in_memory, _reshape)

    chosen = None if dims is None else across
    return Table(kinds, bind, False, names, feature_dims=chosen, ndim=len(shape))


def _feature_axes(ndim: int, dims: Sequence[str | int] | None) -> list[int]:
    if ndim == 0:
        raise DataError("the input is a single value; give an array with a row for each sample")
    if dims is None:
        return [ndim - 1] if ndim > 1 else []
    valid = {str(axis): axis % ndim for axis in range(-ndim, ndim)}
    axes = sorted({valid.get(str(dim), -1) for dim in dims})
    if len(axes) == ndim or -1 in axes:
        raise DataError(
            f"feature_dims={list(dims)} does not suit an array of {ndim} dimensions; give the "
            "numbers of the axes that hold features, and leave at least one for the rows"
        )
    return axes


def _reshape(chunks: Chunks, values: Array, name: str, columns: Sequence[Hashable] | None) -> Array:
    return on_grid(chunks, values)


def is_long(array: "da.Array") -> bool:
    """Whether a Dask array is computed in more steps than a read and a cast."""
    from dask.array.utils import meta_from_array

    return len(getattr(array.dask, "layers", ())) > 3 and not on_device(meta_from_array(array))


def as_dask(data: Any, chunks: StoredChunks) -> "da.Array":
    """An array or a reader as a Dask array, with nothing copied or hashed."""
    import dask.array as da

    if isinstance(data, da.Array):
        return data
    return da.map_blocks(
        partial(_chunk_of, data),
        name=f"read-{secrets.token_hex(8)}",
        chunks=da.core.normalize_chunks(chunks, data.shape),
        meta=np.empty((0,) * len(data.shape), data.dtype),
    )


def _chunk_of(reader: Reader, block_info: Any = None) -> np.ndarray:
    values = reader[tuple(slice(*ends) for ends in block_info[None]["array-location"])]
    return values.codes if isinstance(values, Coded) else values


class NpyReader:
    """Slices of a .npy file. Each is mapped anew, so that pages do not pile up in this process."""

    def __init__(self, path: str, field: str | None = None) -> None:
        self.path, self.field = path, field
        mapped = self._map("r")
        self.shape, self.dtype = mapped.shape, mapped.dtype

    def _map(self, mode: Literal["r", "r+"]) -> np.ndarray:
        with Location(self.path).explained():
            mapped = np.lib.format.open_memmap(self.path, mode)
        return mapped if self.field is None else mapped[self.field]

    def __getitem__(self, index: Box) -> np.ndarray:
        return np.array(self._map("r")[index])

    def __setitem__(self, index: Box, values: np.ndarray) -> None:
        self._map("r+")[index] = values
