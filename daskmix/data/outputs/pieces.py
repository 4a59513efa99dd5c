"""Computing output box by box, in order, a few boxes at a time."""

import math
import secrets
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from dask._task_spec import convert_legacy_graph, cull
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from daskmix.data.block import Coded
from daskmix.data.boxes import boxes, extent
from daskmix.data.loading import column_at, dask_needs, piece_of, read_pieces
from daskmix.data.scheduler import compute, current_client
from daskmix.data.table import Box, Chunks, Column

WAVE_BYTES = 32 * 2**20
Piece = tuple[Box, dict[str, Any]]
"""A box, and for each name the values of its rows."""


@dataclass(frozen=True)
class Frame:
    """The grid that output lies on."""

    chunks: Chunks
    dims: Sequence[str]
    coords: Mapping[Hashable, Any] = field(default_factory=dict)
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The column labels of each result that has several."""
    stored: tuple[int, ...] | None = None
    """The shape of a stored chunk, if not that of the largest box."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.chunks))


def pieces(
    chunks: Chunks, carried: Mapping[str, Column], results: Mapping[str, Any]
) -> Iterator[Piece]:
    """Columns of the input, and (rows, ...) results in the order of the boxes, for each box."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    every = list(boxes(chunks))
    sizes = tuple(math.prod(extent(box)) for box in every)
    arrays = [da.asarray(each).rechunk((sizes, *each.shape[1:])) for each in results.values()]
    keys = [[(a.name, at, *(0,) * (a.ndim - 1)) for a in arrays] for at in range(len(every))]
    variables = list(dict.fromkeys(column.variable for column in carried.values()))
    needs, inputs = dask_needs(variables, chunks)
    graph: Any = dict(inputs)
    if arrays:
        graph |= dict(HighLevelGraph.merge(*(array.dask for array in arrays)))
    graph = convert_legacy_graph(graph)
    picks = [(variables.index(column.variable), column.position) for column in carried.values()]
    axes = [variable.axes for variable in variables]
    name = f"piece-{secrets.token_hex(8)}"
    for at, box in enumerate(every):
        read = _Read(box, [piece_of(variable, box) for variable in variables], axes, picks)
        wanted: list[Any] = [*needs[at], *keys[at]]
        graph[name, at] = Task((name, at), read, *map(TaskRef, wanted))

    client = current_client()
    threads = sum(client.nthreads().values()) if client else CPU_COUNT
    width = len(carried) + sum(math.prod(array.shape[1:]) for array in arrays)
    count = max(1, min(threads, 16), WAVE_BYTES // (8 * max(sizes) * max(width, 1)))
    for first in range(0, len(every), count):
        wave = [(name, at) for at in range(first, min(first + count, len(every)))]
        for box, values in zip(every[first:], compute(cull(graph, wave), wave), strict=False):
            yield box, dict(zip([*carried, *results], values, strict=True))


@dataclass(frozen=True)
class _Read:
    box: Box
    parts: Sequence[Any]
    axes: Sequence[Any]
    picks: Sequence[tuple[int, int]]

    def __call__(self, *needed: Any) -> list[Any]:
        supplied = iter(needed)
        values = read_pieces(self.parts, self.axes, self.box, supplied)
        return [*(column_at(values[at], position) for at, position in self.picks), *supplied]


def as_arrow(cells: Any) -> Any:
    """Any column as an Arrow array, in which NaN and masked cells are null."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if isinstance(cells, Coded):
        cells = pa.array(cells.levels).take(pa.array(cells.codes, mask=cells.codes < 0))
    elif not isinstance(cells, pa.Array):
        if cells.dtype.kind in "OT" and len(cells) and hasattr(cells[0], "calendar"):
            cells = cells.astype(str)
        elif cells.dtype.kind == "T":
            cells = cells.astype(object)
        cells = pa.array(cells.astype(cells.dtype.newbyteorder("="), copy=False), from_pandas=True)
    if pa.types.is_dictionary(cells.type):
        return cells.dictionary_decode()
    return cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells
