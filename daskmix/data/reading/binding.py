"""From the chosen columns of a table to a source that reads them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskmix.core.arrays import Array, Data, RowResults
from daskmix.core.errors import DataError, NoRows
from daskmix.data.block import Level
from daskmix.data.files.staging import stage
from daskmix.data.formats import as_location
from daskmix.data.formats.grids.origin_checks import stamps_within, watch_origins
from daskmix.data.formats.tables.dask_shuffles import (
    CAUSE,
    REMEDY,
    pin,
    shuffles_behind,
    unmatched_error,
)
from daskmix.data.reading.auxiliary_columns import precompute
from daskmix.data.reading.partitions import Auxiliary, partition, relocate
from daskmix.data.reading.rechunking import rechunk_by_rows
from daskmix.data.schema.table import Chunks, Column, Grid, OutputWrapper, Table, Variable, Wanted
from daskmix.data.source import Schema, Source


def bind_rows(table: Table, wanted: Mapping[str, Wanted]) -> Grid:
    """The grid of the wanted columns, which must have rows."""
    grid = table.bind(wanted)
    recoded = {
        name: replace(column, kind="categorical")
        for name, column in grid.columns.items()
        if wanted.get(name) == "categorical" != column.kind
    }
    if not math.prod(grid.shape):
        raise NoRows(
            f"the input has no rows: found 0 sample(s) (shape={(*grid.shape, len(wanted))}) while "
            "a minimum of 1 is required; check the path or the filter that produced it"
        )
    return replace(grid, columns={**grid.columns, **recoded}) if recoded else grid


def source_of(
    schema: Schema,
    X: Data,
    table: Table,
    grid: Grid,
    features: Sequence[Column],
    auxiliary: Auxiliary[Column],
    *,
    repeated: bool = False,
    reduced: bool = False,
) -> Source:
    """Make the source that reads the given columns.

    It is ``reduced`` if its rows are summed up, and ``repeated`` if a fit does that many times.
    Otherwise it is mapped to a result for each row.
    """
    reduced |= repeated
    auxiliary = auxiliary.map(partial(precompute, grid=grid))
    columns = [*features, *auxiliary.columns]
    copies = readable_variables(X, [column.variable for column in columns], pinned=reduced)
    variables = set(copies.values())
    resources = {table.holds, *(each.holds for each in (*copies, *variables))}
    holds = tuple(each for each in resources if each is not None)

    def use_copy(column: Column) -> Column:
        copy = copies[column.variable]
        return column if copy is column.variable else replace(column, variable=copy)

    partitions, graph, chunks = partition(
        grid, [*map(use_copy, features)], auxiliary.map(use_copy), holds
    )

    def close() -> None:
        for resource in holds:
            resource.close()

    stamps = [stamp for each in variables for stamp in (*each.stamps, *stamps_within(each.data))]
    stamps += () if grid.in_memory else table.stamps
    for rows in {each.data.origin.rows for each in copies if hasattr(each.data, "origin")}:
        stamps += rows.stamps
    distinct = tuple({id(each): each for each in stamps}.values())
    wrap_output = partial(_wrap_result, grid.require_order, grid.wrap_output, chunks)
    source = Source(schema, partitions, grid.in_memory, graph, wrap_output, close, chunks, distinct)
    if not reduced and graph:
        source = _for_results(source, grid, _by_row(list(copies.values())))
    if repeated and not grid.in_memory and any(each.slow for each in variables):
        return stage(source, 8 * source.rows * len(columns))
    return source


def _wrap_result(
    require_order: Callable[[], None],
    wrap_output: OutputWrapper | None,
    chunks: Chunks,
    values: Array,
    name: str,
    columns: Sequence[Level] | None,
) -> RowResults:
    require_order()
    return values if wrap_output is None else wrap_output(chunks, values, name, columns)


def _by_row(variables: Sequence[Variable]) -> list[Variable]:
    return [each for each in variables if any(axis is not None for axis in each.axes)]


def _for_results(source: Source, grid: Grid, variables: Sequence[Variable]) -> Source:
    """A source whose results stay with their rows, however often the input is computed."""
    origins: list[Any] = [getattr(each.data, "origin", None) for each in variables]
    shuffled = any(shuffles_behind(each.data) for each in variables)
    one_frame = origins and all(each and each.rows is origins[0].rows for each in origins)
    if (
        one_frame
        and (shuffled or grid.wrap_output)
        and len(source.partitions[0].needs) == len(origins)
    ):
        from daskmix.data.formats.tables.dask_frames import on_partitions

        wrap_output = partial(on_partitions, variables, partial(relocate, source.partitions[0]))
        return replace(source, wrap_output=wrap_output, maps_partitions=True)
    if shuffled:
        raise DataError(
            f"the input is an array made from {CAUSE}, so results could not be matched to its "
            f"rows. Give the frame itself, for results on its index; or {REMEDY}"
        )
    return source


def _one_evaluation(variables: Sequence[Variable], pinned: bool) -> dict[Variable, Variable]:
    """Make the rows of Dask variables match each other and, if ``pinned``, on every read."""
    copies = {variable: variable for variable in variables}
    if of_frames := [each for each in variables if hasattr(each.data, "origin")]:
        from daskmix.data.formats.tables.dask_frames import join_frames

        copies |= join_frames(of_frames)
    by_row = _by_row(list(copies.values()))
    orders = {shuffles_behind(each.data) for each in by_row}
    if len(orders) > 1:
        raise unmatched_error()
    kept = pin(by_row) if pinned and any(orders) else {}
    return {variable: kept.get(copy, copy) for variable, copy in copies.items()}


def readable_variables(
    X: Data, variables: Sequence[Variable], *, pinned: bool = True
) -> dict[Variable, Variable]:
    """For each variable, the one to read: checked for absent chunks, and use_copy if it must be."""
    if all(isinstance(each.data, np.ndarray) and each.chunks is None for each in variables):
        return {each: each for each in variables}
    location = as_location(X)
    watched = {each: watch_origins(each, location) for each in dict.fromkeys(variables)}
    copies = _one_evaluation(list(watched.values()), pinned)
    rechunked = rechunk_by_rows([each for each in copies.values() if each.chunks is not None])
    return {given: rechunked.get(copies[own], copies[own]) for given, own in watched.items()}
