"""Computing output box by box, in order, a few boxes at a time."""

import math
import secrets
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from operator import call
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa
from dask.core import get
from dask.optimization import cull
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from daskmix.core.arrays import Array
from daskmix.data.block import Coded, Level
from daskmix.data.reading.partitions import Axes, column_at, dask_needs, piece_of, read_pieces
from daskmix.data.scheduler import Deferred, compute, current_client, prefetch, runs_on_threads
from daskmix.data.schema.boxes import boxes
from daskmix.data.schema.table import Box, Chunks, Column

WAVE_BYTES = 32 * 2**20
_PLAIN = ("=f8", "=i8")
Piece = tuple[Box, dict[str, Array]]
"""A box, and for each name the values of its rows."""
_Values = Generator[list[Array], None, None]


@dataclass(frozen=True)
class OutputGrid:
    """The grid that output lies on."""

    chunks: Chunks
    dims: Sequence[str]
    coords: Mapping[Hashable, Any] = field(default_factory=dict)
    columns: Mapping[str, Sequence[Level]] = field(default_factory=dict)
    """The column labels of each result that has several."""
    column_dims: Mapping[str, str] = field(default_factory=dict)
    """The dimension along which each such result has them."""
    stored: tuple[int, ...] | None = None
    """The shape of a stored chunk, if not that of the largest box."""
    attrs: Mapping[Hashable, Any] = field(default_factory=dict)
    """What a result inherits from a cube, such as its ``grid_mapping``."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.chunks))


def compute_pieces(
    chunks: Chunks,
    carried: Mapping[str, Column],
    results: Deferred | None = None,
    names: Mapping[str, Sequence[Level] | None] = MappingProxyType({}),
    *,
    in_waves: bool = False,
) -> Iterator[Piece]:
    """Columns of the input, and any results with their names and columns, for each box.

    With ``in_waves``, nearby boxes share their Dask tasks, and none runs while the caller writes.
    """
    every = list(boxes(chunks))
    variables = list(dict.fromkeys(column.variable for column in carried.values()))
    needs, inputs = dask_needs(variables, chunks)
    picks = [(variables.index(column.variable), column.position) for column in carried.values()]
    axes = [variable.axes for variable in variables]
    reads = [
        partial(_read_box, box, [piece_of(each, box) for each in variables], axes, picks)
        for box in every
    ]
    if inputs or results or in_waves:
        graph: dict[Any, Any] = {**inputs, **(results.graph if results else {})}
        name = f"piece-{secrets.token_hex(8)}"
        keys = [(name, at) for at in range(len(every))]
        for at, read in enumerate(reads):
            wanted: list[Any] = [*needs[at], *(results.keys[at : at + 1] if results else ())]
            graph[name, at] = Task((name, at), read, *map(TaskRef, wanted))
        if in_waves or inputs or not runs_on_threads():
            width = len(carried) + sum(len(labels or "1") for labels in names.values())
            found = _in_waves(graph, keys, 8 * max(width, 1) * math.prod(map(max, chunks)))
        else:
            found = _stream(lambda key: get(cull(graph, [key])[0], [key])[0], keys)
    else:
        found = _stream(call, reads)
    with closing(found):
        for box, values in zip(every, found, strict=True):
            yield box, dict(zip([*carried, *names], values, strict=True))


def _in_waves(graph: dict[Any, Any], keys: Sequence[Hashable], nbytes: int) -> _Values:
    """Compute a few keys at a time on Dask's scheduler. The largest result has ``nbytes``."""
    client = current_client()
    threads = sum(client.nthreads().values()) if client else CPU_COUNT
    count = max(1, min(threads, 16), WAVE_BYTES // nbytes)
    for first in range(0, len(keys), count):
        wave = keys[first : first + count]
        yield from compute(cull(graph, wave)[0], wave)


def _stream(function: Callable[[Any], list[Array]], items: Sequence[object]) -> _Values:
    """Compute on this process's threads, which go on while the caller writes."""
    for _, result in prefetch(function, items):
        yield result()


def _read_box(
    box: Box, parts: list[object], axes: list[Axes], picks: list[tuple[int, int]], *needed: Array
) -> list[Array]:
    """The carried columns of one box, followed by the results that Dask supplies."""
    supplied = iter(needed)
    values = read_pieces(parts, axes, box, supplied)
    return [column_at(values[at], position) for at, position in picks] + next(supplied, [])


def as_text(cells: Array) -> pa.Array:
    """Any column as Arrow text. Python objects may be of several types, or too large for any."""
    if type(cells) is np.ndarray and cells.dtype == "O":
        import pandas as pd

        cells = pa.array(pd.array(cells, "string"))
    column = as_arrow(cells)
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:  # Bytes that are not UTF-8 are escaped, as they are in levels.
        texts = [each and each.decode(errors="backslashreplace") for each in column.to_pylist()]
        return pa.array(texts, pa.string())


def as_arrow(cells: Array) -> pa.Array:
    """Any column as an Arrow array, in which NaN and masked cells are null."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if isinstance(cells, Coded):
        cells = pa.array(cells.levels).take(pa.array(cells.codes, mask=cells.codes < 0))
    elif type(cells) is np.ndarray and cells.dtype in _PLAIN and not np.isnan(cells).any():
        kind, data = pa.from_numpy_dtype(cells.dtype), pa.py_buffer(np.ascontiguousarray(cells))
        return pa.Array.from_buffers(kind, len(cells), [None, data])  # pa.array imports pandas
    elif not isinstance(cells, pa.Array):
        if cells.dtype.kind in "OT" and len(cells) and hasattr(cells[0], "calendar"):
            cells = cells.astype(str)
        elif cells.dtype.kind == "T":
            cells = cells.astype(object)
        cells = pa.array(cells.astype(cells.dtype.newbyteorder("="), copy=False), from_pandas=True)
    if pa.types.is_dictionary(cells.type):
        return cells.dictionary_decode()
    return cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells
