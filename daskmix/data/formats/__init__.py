"""One reader for each kind of input. Each gives a table, and is imported only when needed."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskmix.data.files.changes import stamps_behind, watch_table
from daskmix.data.files.location import Location
from daskmix.data.formats.grids.arrays import open_array
from daskmix.data.schema.columns import as_levels, is_a
from daskmix.data.schema.names import find_columns
from daskmix.data.schema.table import Grid, Hints, Table, Wanted


def located(X: Any) -> Location:
    return X if isinstance(X, Location) else Location(X)


def is_zarr(value: Any) -> bool:
    return is_a(value, "zarr", "Array", "Group") or is_a(value, "zarr.abc.store", "Store")


def open_table(X: Any, hints: Hints) -> Table:
    """Describe any supported input."""
    if type(X) is np.ndarray:  # as each column of a dict may be, so that asking further adds up
        return watch_table(open_array(X, hints), stamps_behind(X))
    table = _open_location(located(X), hints) if _is_located(X) else _open_object(X, hints)
    return table if table.order is None else replace(table, bind=partial(_with_orders, table))


def _is_located(X: Any) -> bool:
    return isinstance(X, Location | str | os.PathLike) or is_zarr(X)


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
        table = _open_object(location.path, hints)
    codes = find_columns(table, location.categorical)
    return replace(
        table,
        kinds={**table.kinds, **dict.fromkeys(codes, "categorical")},
        defaults=table.defaults and [name for name in table.defaults if name not in codes],
        numbered=table.numbered | {name for name in codes if table.kinds[name] == "numeric"},
    )


def _open_object(X: Any, hints: Hints) -> Table:
    stamps = stamps_behind(X)
    return watch_table(_describe_object(X, hints), stamps)


def _describe_object(X: Any, hints: Hints) -> Table:
    if is_a(X, "pandas", "DataFrame", "Series", "Index", "Categorical"):
        from daskmix.data.formats.tables.frames import open_frame

        return open_frame(X)
    if is_a(X, "xarray", "DataArray", "Dataset"):
        from daskmix.data.formats.grids.cubes import open_cube

        return open_cube(X, hints)
    if is_a(X, "dask.dataframe", "DataFrame", "Series"):
        from daskmix.data.formats.tables.dask_frames import open_dask_frame
        from daskmix.data.formats.tables.frames import orders_of

        return replace(open_dask_frame(X), order=orders_of(X))
    if is_a(X, "h5py", "Dataset"):
        from daskmix.data.formats.grids.hdf5 import open_dataset

        return open_dataset(X, hints)
    if is_a(X, "scipy.sparse", "sparray", "spmatrix"):  # some of them are mappings too
        return open_array(X, hints)
    if isinstance(X, Mapping):
        from daskmix.data.formats.tables.frames import open_mapping

        return open_mapping(X)
    if is_a(X, "polars", "LazyFrame") or is_a(X, "pyarrow.dataset", "Dataset", "Scanner"):
        from daskmix.data.formats.tables.arrow import open_query

        return open_query(X)
    if is_a(X, "deltalake", "DeltaTable"):
        from daskmix.data.formats.tables.arrow import open_query

        with Location(X).explained():
            return open_query(X.to_pyarrow_dataset())
    if hasattr(X, "__arrow_c_stream__") or hasattr(X, "__arrow_c_array__"):
        from daskmix.data.formats.tables.arrow import open_arrow

        return open_arrow(X, hints)
    return open_array(X, hints)
