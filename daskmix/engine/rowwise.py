"""Results with one value for each row, in row order: eager for eager input, and lazy otherwise."""

import uuid
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from operator import getitem
from typing import Any, Protocol

import numpy as np

from daskmix.core.arrays import Array
from daskmix.core.tile import Tile
from daskmix.data.block import Block
from daskmix.data.source import Partition, Source
from daskmix.engine.threads import parallel_map, single_threaded_blas
from daskmix.engine.tiling import spans
from daskmix.kernels import kernels_for


class RowFunction(Protocol):
    """Maps a tile to a list of arrays, each with the rows along its last axis."""

    @property
    def width(self) -> int: ...

    @property
    def blanks(self) -> list[Any]:
        """For each result, the value of a skipped row: a NumPy scalar or vector."""

    def __call__(self, tile: Tile) -> list[Array]: ...


@dataclass(frozen=True)
class _Mapper:
    encode: Callable[[Block, int], Tile]
    function: RowFunction

    def allocate(self, rows: int) -> list[Any]:
        return [np.empty((rows, *blank.shape), blank.dtype) for blank in self.function.blanks]

    def fill(self, outputs: list[Any], block: Block, start: int, spread: bool) -> None:
        """Write the results of a block to arrays of its own length."""

        def fill_tile(rows: slice) -> None:
            tile = self.encode(block[rows], start + rows.start)
            if tile.kept is not None:
                for output, blank in zip(outputs, self.function.blanks, strict=True):
                    output[rows] = blank
            for output, values in zip(
                outputs, self.function(tile) if len(tile) else [], strict=False
            ):
                places = ... if tile.kept is None else tile.kept
                output[rows][places] = kernels_for(values).to_host(values).T

        pieces = spans(len(block), block.features.shape[1] + self.function.width + 1)
        if spread:
            parallel_map(fill_tile, pieces)
        else:
            for piece in pieces:
                fill_tile(piece)


def map_rows(
    source: Source, encode: Callable[[Block, int], Tile], function: RowFunction
) -> list[Any]:
    """The function's results as (rows, ...) NumPy arrays, or Dask arrays if the source is lazy."""
    mapper = _Mapper(encode, function)
    if not source.in_memory:
        return _lazy(source, mapper)
    outputs = mapper.allocate(source.rows)

    def fill(partition: Partition) -> None:
        views = [output[partition.start : partition.start + partition.rows] for output in outputs]
        mapper.fill(views, partition.load(), partition.start, spread=len(source.partitions) < 16)

    parallel_map(fill, source.partitions)
    return outputs


def _map_partition(mapper: _Mapper, partition: Partition, *needs: Any) -> list[Any]:
    outputs = mapper.allocate(partition.rows)
    with single_threaded_blas():
        mapper.fill(outputs, partition.load(*needs), partition.start, spread=False)
    return outputs


def _lazy(source: Source, mapper: _Mapper) -> list[Any]:
    import dask.array as da
    from dask.task_spec import DataNode, Task, TaskRef

    token = uuid.uuid4().hex  # a store's contents can change, so no key is ever used twice
    shared = f"model-{token}"
    graph: dict[Hashable, Any] = {**source.graph, shared: DataNode(shared, mapper)}
    for i, partition in enumerate(source.partitions):
        key, needs = (f"predict-{token}", i), map(TaskRef, partition.needs)
        graph[key] = Task(key, _map_partition, TaskRef(shared), DataNode(None, partition), *needs)
    rows, arrays = tuple(partition.rows for partition in source.partitions), []
    for place, blank in enumerate(mapper.function.blanks):
        name, own = f"result{place}-{token}", dict(graph)
        for i in range(len(rows)):
            chunk = (name, i, *[0] * blank.ndim)
            own[chunk] = Task(chunk, getitem, TaskRef((f"predict-{token}", i)), place)
        meta = np.empty((0,) * (1 + blank.ndim), blank.dtype)
        arrays.append(da.Array(own, name, (rows, *[(size,) for size in blank.shape]), meta=meta))
    return arrays
