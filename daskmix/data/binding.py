"""From the chosen columns of a table to a source that reads them."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from daskmix.core.errors import NoRows
from daskmix.data.companions import settled
from daskmix.data.formats import located
from daskmix.data.grain import along_the_grain
from daskmix.data.loading import Companions, partition
from daskmix.data.source import Schema, Source
from daskmix.data.staging import staged
from daskmix.data.table import Column, Grid, Table, Variable, Wanted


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
    X: Any,
    table: Table,
    grid: Grid,
    features: Sequence[Column],
    companions: Companions[Column],
    *,
    repeated: bool = False,
) -> Source:
    companions = companions.map(partial(settled, grid=grid))
    columns = [*features, *companions.columns]
    copies = prepared(X, [column.variable for column in columns])
    variables = set(copies.values())
    holds = tuple({table.holds, *(each.holds for each in (*copies, *variables))} - {None})

    def copied(column: Column) -> Column:
        return replace(column, variable=copies[column.variable])

    partitions, graph, chunks = partition(
        grid, [*map(copied, features)], companions.map(copied), holds
    )

    def close() -> None:
        for held in holds:
            held.close()

    source = Source(schema, partitions, grid.in_memory, graph, close=close, chunks=chunks)
    if grid.dress is not None:
        source = replace(source, dress=partial(grid.dress, chunks))
    if repeated and not grid.in_memory and any(each.slow for each in variables):
        return staged(source, 8 * source.rows * len(columns))
    return source


def prepared(X: Any, variables: Sequence[Variable]) -> dict[Variable, Variable]:
    """For each variable, the one to read: checked for absent chunks, and copied if it must be."""
    distinct = {variable: variable for variable in variables}
    stored = [variable for variable in distinct if variable.chunks is not None]
    if stored and "zarr" in sys.modules and located(X).missing_chunks == "error":
        from daskmix.data.formats.zarr_stores import require_whole_behind

        for variable in stored:
            require_whole_behind(variable.data)
    return distinct | along_the_grain(stored)
