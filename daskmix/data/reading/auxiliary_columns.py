"""Auxiliary columns that are given beside the input, and aligned with its rows."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Array, Columns
from daskmix.core.errors import DataError
from daskmix.data.block import Coded
from daskmix.data.files.location import Location
from daskmix.data.formats import open_table
from daskmix.data.formats.grids.arrays import as_array
from daskmix.data.formats.tables.dask_shuffles import shuffles_behind, unmatched_error
from daskmix.data.reading.partitions import column_at, piece_of, read_piece
from daskmix.data.scheduler import runs_on_threads, thread_count
from daskmix.data.schema.columns import as_coded, is_a, kind_of
from daskmix.data.schema.table import ANONYMOUS, Column, Grid, Hints, Table, Variable


def split_entries(given: Columns, table: Table | None = None) -> list[Columns]:
    """Split a ``covariates`` argument into names and arrays."""
    if given is None:
        return []
    if is_a(given, "pandas", "Index") and table and all(name in table.kinds for name in given):
        return list(given)
    if not isinstance(given, list | tuple):
        return [given]
    if all(isinstance(item, str) for item in given):
        # Names do not repeat, whereas the values of a categorical column do.
        return list(given) if len(set(given)) == len(given) else [given]
    arrays = [item for item in given if not isinstance(item, str)]
    if all(getattr(item, "ndim", 0) for item in arrays):
        return list(given)
    return [given]


def align_columns(given: Columns, role: str, grid: Grid) -> tuple[list[Column], frozenset[str]]:
    """The columns of an array, table or dict, and those whose categories are numbers."""
    if isinstance(given, Mapping) or is_a(given, "xarray", "Dataset"):
        columns, numbered = [], set()
        for name, values in given.items():
            found, numbers = align_columns(values, f"{role} {name!r}", grid)
            if len(found) != 1:
                raise DataError(f"{role} {name!r} has {len(found)} columns; give one to a name")
            columns.append(replace(found[0], name=str(name)))
            numbered |= {str(name)} if numbers else set()
        return columns, frozenset(numbered)
    if is_a(given, "xarray", "DataArray"):
        if aligned := grid.align and grid.align(role, given):
            return [aligned], frozenset()
        given = given.data if given.name is None or given.ndim != 1 else {given.name: given.data}
        return align_columns(given, role, grid)
    forms = "ndim", "__arrow_c_stream__", "__arrow_c_array__", "collect_schema", "to_batches"
    if not (
        any(hasattr(given, form) for form in forms) or isinstance(given, os.PathLike | Location)
    ):
        given = as_array(given)
    if getattr(given, "ndim", None) == 0:
        given = np.asarray(given)
        return [Column(ANONYMOUS, kind_of(given), Variable(given, ()))], frozenset()
    hints = Hints()
    if len(grid.shape) > 1 and (isinstance(given, np.ndarray) or hasattr(given, "rechunk")):
        given = _array_on_grid(given, grid.shape)
        hints = Hints(feature_dims=range(len(grid.shape), given.ndim))
    table = open_table(given, hints)
    own = table.bind({name: table.kinds[name] for name in every_column(table)})
    grid.require_order()
    own.require_order()
    if len(grid.shape) > 1 and own.shape == (math.prod(grid.shape),) and own.in_memory:
        columns = [_column_on_grid(column, table.named, grid) for column in own.columns.values()]
        return columns, table.numbered
    if own.shape != grid.shape:
        has, needs = (" x ".join(f"{n:,}" for n in each.shape) for each in (own, grid))
        raise DataError(f"{role} has {has} rows, but X has {needs}; give one value for each row")
    columns = [
        replace(column, name=name if table.named else ANONYMOUS, kind=table.kinds[name])
        for name, column in own.columns.items()
    ]
    return columns, table.numbered


def every_column(table: Table) -> list[str]:
    """The columns of input that holds nothing but covariates. A cube's coordinates are not."""
    return list((table.groups and table.defaults) or table.kinds)


def _array_on_grid(values: Array, shape: tuple[int, ...]) -> Array:
    """Give the grid's shape to an array that lists its rows in C order, or broadcasts to it."""
    if values.shape[: len(shape)] == shape:
        return values
    if values.shape[0] == math.prod(shape):
        return values.reshape(shape + values.shape[1:])
    if values.ndim == len(shape) and all(
        size in (1, full) for size, full in zip(values.shape, shape, strict=True)
    ):
        return np.broadcast_to(values, shape)
    return values


def _column_on_grid(column: Column, named: bool, grid: Grid) -> Column:
    """Give the grid's shape to a column in memory that lists its rows in C order."""
    box = (slice(0, math.prod(grid.shape)),)
    read = read_piece(piece_of(column.variable, box), column.variable.axes, box)
    cells = column_at(read, column.position)
    if isinstance(cells, Coded):
        cells = Coded(cells.codes.reshape(grid.shape), cells.levels)
    else:
        cells = cells.reshape(grid.shape)
    variable = Variable(cells, tuple(range(len(grid.shape))))
    return replace(column, name=column.name if named else ANONYMOUS, variable=variable, position=0)


def precompute(column: Column, grid: Grid) -> Column:
    """Compute a Dask column beside rows in memory, and code categories, once for all passes."""
    variable, data = column.variable, column.variable.data
    lazy = grid.in_memory and is_a(data, "dask.array", "Array")
    if not lazy and not (column.kind == "categorical" and isinstance(data, np.ndarray)):
        return column
    if lazy and shuffles_behind(data) and data.ndim:
        raise unmatched_error()
    if None in variable.axes:
        data = data[..., column.position]
    if lazy:
        data = data.compute(num_workers=thread_count()) if runs_on_threads() else data.compute()
    if column.kind == "categorical" and isinstance(data, np.ndarray):
        flat = as_coded(data.ravel())
        data = replace(flat, codes=flat.codes.reshape(data.shape))
    axes = tuple(axis for axis in variable.axes if axis is not None)
    return replace(column, variable=Variable(data, axes), position=0)
