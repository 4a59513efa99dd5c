"""One reader for each kind of input. Each gives a table, and is imported only when needed."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from daskmix.core.arrays import Data
from daskmix.core.errors import DataError
from daskmix.data.files.changes import stamps_behind, watch_table
from daskmix.data.files.location import Location
from daskmix.data.formats.grids.arrays import as_array, is_long, open_stored
from daskmix.data.schema.columns import as_levels, is_a, on_device
from daskmix.data.schema.names import find_columns
from daskmix.data.schema.table import Grid, Hints, Table, Wanted


def as_location(X: Data) -> Location:
    return X if isinstance(X, Location) else Location(X)


def is_zarr(value: object) -> bool:
    return is_a(value, "zarr", "Array", "Group") or is_a(value, "zarr.abc.store", "Store")


def open_table(X: Data, hints: Hints) -> Table:
    """Describe any supported input."""
    if type(X) is np.ndarray:  # as each column of a dict may be, so that asking further adds up
        return watch_table(_open_array(X, hints), stamps_behind(X))
    is_located = isinstance(X, Location | str | os.PathLike) or is_zarr(X)
    table = _open_location(as_location(X), hints) if is_located else _open_object(X, hints)
    return table if table.order is None else replace(table, bind=partial(_with_orders, table))


def _with_orders(table: Table, wanted: Mapping[str, Wanted]) -> Grid:
    grid, order = table.bind(wanted), table.order
    ordered = {
        name: replace(column, order=levels)
        for name, column in grid.columns.items()
        if table.kinds.get(name) == "categorical" and order and (levels := as_levels(order(name)))
    }
    return replace(grid, columns={**grid.columns, **ordered}) if ordered else grid


def _open_location(location: Location, hints: Hints) -> Table:
    if location.is_path:
        from daskmix.data.formats.paths import open_path

        table = open_path(location, hints)
    elif is_zarr(location.path):
        from daskmix.data.formats.grids.zarr_stores import open_zarr

        table = open_zarr(location, hints)
    else:
        table = _open_object(location.path, hints, location)
    codes = find_columns(table, location.categorical)
    return replace(
        table,
        kinds={**table.kinds, **dict.fromkeys(codes, "categorical")},
        defaults=table.defaults and [name for name in table.defaults if name not in codes],
        numbered=table.numbered | {name for name in codes if table.kinds[name] == "numeric"},
    )


def _open_object(X: Data, hints: Hints, location: Location | None = None) -> Table:
    stamps = stamps_behind(X)
    if is_a(X, "h5py", "Dataset") and X.file.mode != "r":
        stamps = ()  # The file changes when it is closed, or when results are written to it.
    return watch_table(_describe_object(X, hints, location), stamps)


def _describe_object(X: Data, hints: Hints, location: Location | None) -> Table:
    if is_a(X, "pandas", "DataFrame", "Series", "Index", "Categorical"):
        from daskmix.data.formats.tables.frames import open_frame

        return open_frame(X)
    if is_a(X, "xarray", "DataArray", "Dataset"):
        from daskmix.data.formats.grids.cubes import open_cube

        return open_cube(X, hints)
    if is_a(X, "xarray", "Variable"):
        from daskmix.data.formats.grids.variables import load_masked

        return _open_array(load_masked(X), hints)
    if is_a(X, "dask.dataframe", "DataFrame", "Series"):
        from daskmix.data.formats.tables.dask_frames import open_dask_frame

        return open_dask_frame(X, location or Location(X))
    if is_a(X, "h5py", "Dataset"):
        from daskmix.data.formats.grids.hdf5 import open_dataset

        return open_dataset(X, hints)
    if is_a(X, "scipy.sparse", "sparray", "spmatrix"):  # some of them are mappings too
        raise DataError("sparse input is not supported; make it dense with X.toarray()")
    if isinstance(X, Mapping):
        from daskmix.data.formats.tables.frames import open_mapping

        return open_mapping(X, open_table)
    if is_a(X, "deltalake", "DeltaTable"):
        with Location(X).explained():
            return _describe_object(X.to_pyarrow_dataset(), hints, location)
    if is_a(X, "polars", "LazyFrame") or is_a(X, "pyarrow.dataset", "Dataset", "Scanner"):
        from daskmix.data.formats.tables.arrow import open_query

        return open_query(X)
    if hasattr(X, "__arrow_c_stream__") or hasattr(X, "__arrow_c_array__"):
        from daskmix.data.formats.tables.arrow import open_arrow

        return open_arrow(X, hints)
    return _open_array(X, hints)


def _open_array(X: Data, hints: Hints) -> Table:
    """An array in memory, on a GPU or in Dask. A structured array is a dict of its fields."""
    if is_a(X, "dask.array", "Array"):
        if math.isnan(X.size):
            X = X.copy().compute_chunk_sizes()
        return open_stored(X, X.chunks, hints, slow=is_long(X))
    array = X if on_device(X) else as_array(X)
    if isinstance(array, np.ndarray) and array.ndim == 0:
        raise DataError(
            f"cannot read rows from {type(X).__name__}; give an array, a table or a path"
        )
    if isinstance(array, np.ndarray) and array.dtype.names:
        return _describe_object({name: array[name] for name in array.dtype.names}, hints, None)
    return open_stored(array, None, hints, in_memory=True)
