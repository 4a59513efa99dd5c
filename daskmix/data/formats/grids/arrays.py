"""Arrays without names: matrices, single features and images, in memory, in Dask or stored.

Dask arrays: making one from a reader, and telling whether one is costly to compute.
"""

import math
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from daskmix.core.errors import DataError
from daskmix.data.block import Coded
from daskmix.data.schema.boxes import on_grid
from daskmix.data.schema.columns import is_a, kind_of, on_device
from daskmix.data.schema.table import Chunks, Column, Grid, Hints, Table, Variable, Wanted, unnamed

_PRINTED_VECTOR = re.compile(r"(?s)(?=.*\d\.\d)\[(?:[-+\s\d.,e()\[\]]|nan|np\.float)*\]")
_VETTED_CELLS = 20


def refuse_unread_vectors(cells: Sequence[Any], name: str) -> None:
    """Raise if a column that is about to be passed over holds numbers of one shape in each cell."""
    cells = list(cells[:_VETTED_CELLS])
    if len(cells) < 2:
        return
    if all(isinstance(cell, str) and _PRINTED_VECTOR.fullmatch(cell) for cell in cells):
        widths = {len(re.findall(r"[^\s,\[\]]+", cell)) for cell in cells}
        if len(widths) == 1 and 2 * len(set(cells)) > len(cells):  # Labels of intervals repeat.
            raise DataError(
                f"column {name!r} holds vectors as text, as CSV files and Dask DataFrames make of "
                "them; give a Parquet file or an array, or name the other columns with features="
            )
    elif isinstance(cells[0], list | tuple | np.ndarray):
        shape: tuple[int, ...] = ()
        with suppress(ValueError, TypeError):
            shape = np.array([[*map(list, cell)] for cell in cells], float).shape[1:]
        if len(shape) > 1 and all(shape):
            raise DataError(
                f"column {name!r} holds arrays of shape {shape}; flatten each into one list, or "
                "name the other columns to use with features="
            )


def as_array(values: Any) -> Any:
    """A NumPy array from anything like one. Text among numbers does not turn them into text."""
    try:
        array = np.asanyarray(values)
    except ValueError as error:
        raise DataError(
            f"the rows are not all of one length; fill gaps with NaN ({error})"
        ) from None
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    return np.asarray(array) if isinstance(array, np.matrix) else array


def open_array(X: Any, hints: Hints) -> Table:
    """An array in memory, on a GPU or in Dask."""
    if is_a(X, "scipy.sparse", "sparray", "spmatrix"):
        raise DataError("sparse input is not supported; make it dense with X.toarray()")
    if is_a(X, "dask.array", "Array"):
        if math.isnan(X.size):
            X = X.copy().compute_chunk_sizes()
        return open_stored(X, X.chunks, hints, slow=is_long(X))
    if not on_device(X):
        given, X = X, as_array(X)
        if X.ndim == 0:
            raise DataError(
                f"cannot read rows from {type(given).__name__}; give an array, a table or a path"
            )
        if X.dtype.names:
            from daskmix.data.formats.tables.frames import open_mapping

            return open_mapping({name: X[name] for name in X.dtype.names})
    return open_stored(X, None, hints, in_memory=True)


def open_stored(
    data: Any, chunks: Any, hints: Hints, *, in_memory: bool = False, slow: bool = False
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
        return Grid(tuple(shape[axis] for axis in along), columns, in_memory, _reshaped)

    chosen = None if dims is None else across
    return Table(kinds, bind, False, names, feature_dims=chosen, ndim=len(shape))


def _feature_axes(ndim: int, dims: Sequence[Any] | None) -> list[int]:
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


def _reshaped(chunks: Chunks, values: Any, name: str, columns: Sequence[Any] | None) -> Any:
    return on_grid(chunks, values)


def is_long(array: Any) -> bool:
    """Whether a Dask array is computed in more steps than a read and a cast."""
    from dask.array.utils import meta_from_array

    return len(getattr(array.dask, "layers", ())) > 3 and not on_device(meta_from_array(array))


def as_dask(data: Any, chunks: Any) -> Any:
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


def _chunk_of(reader: Any, block_info: Any = None) -> Any:
    values = reader[tuple(slice(*ends) for ends in block_info[None]["array-location"])]
    return values.codes if isinstance(values, Coded) else values
