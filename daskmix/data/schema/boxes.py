"""Cutting the grid of rows into boxes, and putting results for the boxes back on the grid."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from daskmix.core.arrays import Array, Integers
from daskmix.data.schema.table import Box, Chunks, Variable

PARTITION_BYTES = 4 * 2**20
_SLAB_BYTES = 8 * PARTITION_BYTES


def choose_chunks(shape: Sequence[int], variables: Sequence[Variable], target: int) -> Chunks:
    """Boxes of whole stored chunks that hold about ``target`` bytes, or one chunk if more.

    Boxes span the trailing axes whole, which keeps rows in C order, unless that makes them huge.
    """
    row_bytes = max(8, sum(_row_bytes(variable) for variable in variables))
    if 0 < 2 * row_bytes * math.prod(shape) <= min(target, _SLAB_BYTES):
        return tuple((size,) for size in shape)
    cuts = [_cuts(axis, size, variables) for axis, size in enumerate(shape)]
    least = [1 if edges is None else int(np.diff(edges).max()) for edges in cuts]
    chunks: list[tuple[int, ...]] = []
    for axis in reversed(range(len(shape))):
        across = row_bytes * math.prod(least[:axis]) * math.prod(map(max, chunks))
        if axis and across * shape[axis] <= _SLAB_BYTES:
            chunks.insert(0, (shape[axis],))
        else:
            chunks.insert(0, _lengths(shape[axis], cuts[axis], -(-target // across)))
    return tuple(chunks)


def _row_bytes(variable: Variable) -> int:
    dtype = getattr(variable.data, "dtype", None)
    return variable.width * (8 if dtype is None else max(dtype.itemsize, 4))


def _cuts(axis: int, size: int, variables: Sequence[Variable]) -> Integers | None:
    """Where the axis can be cut without splitting a stored chunk; None if anywhere."""
    edges, weights = [], []
    for variable in variables:
        if variable.chunks is not None and axis in variable.axes:
            step = variable.chunks[variable.axes.index(axis)]
            inner = np.arange(0, size, step) if isinstance(step, int) else np.cumsum((0, *step))
            edges.append(np.union1d(inner, [size]))
            weights.append(_row_bytes(variable) * int(np.diff(edges[-1]).max()))
    if not edges:
        return None
    # Follow the variable with the largest chunks, and the others as long as boxes stay small.
    order = np.argsort(weights)[::-1]
    cuts = edges[order[0]]
    row_bytes = sum(map(_row_bytes, variables))
    flat = all(set(variable.axes) <= {0, None} for variable in variables)
    limit = max(np.diff(cuts).max(), _SLAB_BYTES // row_bytes if flat else 0)
    for other in order[1:]:
        shared = np.intersect1d(cuts, edges[other])
        if np.diff(shared).max() <= limit:
            cuts = shared
    return cuts


def _lengths(size: int, cuts: Integers | None, length: int) -> tuple[int, ...]:
    """Pieces of about ``length`` that fill an axis, and end only at the cuts."""
    if cuts is None:
        return tuple(min(length, size - start) for start in range(0, size, length))
    lengths, start = [], 0
    for edge in cuts[1:].tolist():
        if edge - start >= 0.75 * length or edge == size:
            lengths.append(edge - start)
            start = edge
    return tuple(lengths)


def boxes(chunks: Chunks) -> Iterator[Box]:
    """The boxes in the order of their rows."""
    edges = (itertools.accumulate(lengths, initial=0) for lengths in chunks)
    return itertools.product(
        *([slice(*pair) for pair in itertools.pairwise(axis)] for axis in edges)
    )


def extent(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def on_grid(chunks: Chunks, values: Array) -> Array:
    """Reshape (rows, ...) values, which run box by box, to (*grid, ...)."""
    if len(chunks) == 1:
        return values
    shape, tail = tuple(map(sum, chunks)), values.shape[1:]
    sizes = tuple(math.prod(extent(box)) for box in boxes(chunks))
    if not hasattr(values, "dask"):
        if all(len(lengths) == 1 for lengths in chunks[1:]):
            return values.reshape(shape + tail)
        whole = np.empty_like(values, shape=shape + tail)
        for box, part in zip(boxes(chunks), np.split(values, np.cumsum(sizes)[:-1]), strict=True):
            whole[box] = part.reshape(extent(box) + tail)
        return whole

    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef
    from dask.tokenize import tokenize

    values = values.rechunk((sizes, *tail))
    name, rest = f"on-grid-{tokenize(values.name, chunks)}", (0,) * len(tail)
    layer: dict[Any, Task] = {}
    places = np.ndindex(*map(len, chunks))
    for number, (place, box) in enumerate(zip(places, boxes(chunks), strict=True)):
        key = (name, *place, *rest)
        flat = TaskRef((values.name, number, *rest))
        layer[key] = Task(key, np.reshape, flat, extent(box) + tail)
    graph = HighLevelGraph.from_collections(name, layer, dependencies=[values])
    return da.Array(graph, name, (*chunks, *((size,) for size in tail)), meta=values)
