"""Results with one value for each row, in row order: eager for eager input, and lazy otherwise."""

import uuid
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from operator import getitem
from types import ModuleType
from typing import Any, Protocol, cast

import numpy as np

from daskmix.core.arrays import Array
from daskmix.core.tile import Tile
from daskmix.data.block import Block
from daskmix.data.files.changes import require_unchanged
from daskmix.data.scheduler import Deferred
from daskmix.data.source import Partition, PartitionResult, Source
from daskmix.engine.clusters.fingerprint import Fingerprint, fingerprint_of
from daskmix.engine.devices import Place
from daskmix.engine.gpu import IN_FLIGHT, batch, batched, tile_bytes
from daskmix.engine.memory import require_memory
from daskmix.engine.threads import parallel_map, single_threaded_blas
from daskmix.engine.tiling import spans, tile_bytes_for
from daskmix.kernels import kernels_for

_WORTH_A_GPU = 2**18  # numbers


class RowFunction(Protocol):
    """Maps a tile to a list of arrays, each with the rows along its last axis.

    One that sets ``keeps_skipped_rows`` gives such rows their own features, and not a blank.
    """

    @property
    def width(self) -> int: ...

    @property
    def blanks(self) -> list[Any]:
        """For each result, the value of a skipped row: a NumPy scalar or vector."""

    def __call__(self, tile: Tile) -> list[Array]: ...


def _namespace(place: Place) -> ModuleType:
    """The array library that holds the results."""
    return import_module("cupy") if place is Place.RESIDENT else np


@dataclass(frozen=True)
class _Mapper:
    encode: Callable[[Block, int], Tile]
    function: RowFunction
    place: Place
    rows: int
    """The number of rows in the whole source."""
    fingerprint: Fingerprint | None

    @property
    def xp(self) -> ModuleType:
        return _namespace(self.place)

    def allocate(self, rows: int) -> list[Array]:
        return [self.xp.empty((rows, *blank.shape), blank.dtype) for blank in self.function.blanks]

    def fill(self, outputs: list[Array], block: Block, start: int, spread: bool) -> None:
        """Write the results of a block to arrays of its own length."""

        def fill_tile(rows: slice) -> None:
            tile = self.encode(block[rows], start + rows.start)
            if tile.kept is not None:
                for output, blank in zip(outputs, self.function.blanks, strict=True):
                    if getattr(self.function, "keeps_skipped_rows", False):
                        blank = block.features[rows]
                        blank = kernels_for(blank).to_host(blank) if self.xp is np else blank
                    output[rows] = self.xp.asarray(blank)
            for output, values in zip(
                outputs, self.function(tile) if len(tile) else [], strict=False
            ):
                places = ... if tile.kept is None else self.xp.asarray(tile.kept)
                copied = self.place is Place.COPIED
                output[rows][places] = kernels_for(values).to_host(values.T) if copied else values.T

        width = block.n_features + self.function.width + 1
        nbytes = tile_bytes_for(self.rows, width) if self.place is Place.HOST else tile_bytes()
        pieces = spans(len(block), width, nbytes)
        if spread:
            parallel_map(fill_tile, pieces)
        else:
            for piece in pieces:
                fill_tile(piece)


def map_rows(
    source: Source,
    encode: Callable[[Block, int], Tile],
    function: RowFunction,
    place: Place = Place.HOST,
) -> list[Any]:
    """The function's results as (rows, ...) arrays, or Dask arrays if the source is lazy.

    For a source that maps its own partitions, they are what its ``wrap_output`` takes instead.
    """
    if source.maps_partitions:
        mapper = _Mapper(encode, function, place, source.rows, None)
        return [
            PartitionResult(partial(_one_result, mapper, position), blank)
            for position, blank in enumerate(function.blanks)
        ]
    if not source.in_memory:
        return _as_arrays(defer_rows(source, encode, function, place), source, function, place)
    if place is Place.COPIED and source.rows * function.width < _WORTH_A_GPU:
        place = Place.HOST
    mapper, on_host = _Mapper(encode, function, place, source.rows, None), place is Place.HOST
    if not on_host:
        source = replace(source, partitions=batched(source, tile_bytes() // 2))
    if place is not Place.RESIDENT:
        nbytes = source.rows * sum(blank.nbytes for blank in function.blanks)
        require_memory(nbytes, "the result", "give a path or a Dask array, whose results are lazy")
    outputs = mapper.allocate(source.rows)

    def fill(partition: Partition) -> None:
        views = [output[partition.start : partition.start + partition.rows] for output in outputs]
        spread = on_host and len(source.partitions) < 16
        mapper.fill(views, partition.load(), partition.start, spread)

    parallel_map(fill, source.partitions, None if on_host else IN_FLIGHT)
    require_unchanged(source.stamps)
    return outputs


def _map_partition(mapper: _Mapper, partition: Partition, *needs: Any) -> list[Array]:
    if mapper.fingerprint is not None:
        mapper.fingerprint.check()
    outputs = mapper.allocate(partition.rows)
    with single_threaded_blas():
        mapper.fill(outputs, partition.load(*needs), partition.start, spread=False)
    return outputs


def _one_result(mapper: _Mapper, position: int, partition: Partition, *needs: Any) -> Any:
    own = partition if mapper.place is Place.HOST else batch([partition])
    return _map_partition(mapper, own, *needs)[position]


def defer_rows(
    source: Source, encode: Callable[[Block, int], Tile], function: RowFunction, place: Place
) -> Deferred:
    """The function's results, as a task for each of the source's partitions."""
    from dask.task_spec import DataNode, Task, TaskRef

    mapper = _Mapper(encode, function, place, source.rows, fingerprint_of(source))
    token = uuid.uuid4().hex  # a store's contents can change, so no key is ever used twice
    shared = f"model-{token}"
    keys = [(f"predict-{token}", i) for i in range(len(source.partitions))]
    graph: dict[Hashable, Any] = {**source.graph, shared: DataNode(shared, mapper)}
    for key, partition in zip(keys, source.partitions, strict=True):
        own = DataNode(None, partition if place is Place.HOST else batch([partition]))
        graph[key] = Task(key, _map_partition, TaskRef(shared), own, *map(TaskRef, partition.needs))
    return Deferred(graph, keys)


def _as_arrays(results: Deferred, source: Source, function: RowFunction, place: Place) -> list[Any]:
    import dask.array as da
    from dask.task_spec import Task, TaskRef

    rows, arrays = tuple(partition.rows for partition in source.partitions), []
    for position, blank in enumerate(function.blanks):
        name, own = f"result{position}-{uuid.uuid4().hex}", dict(results.graph)
        for i, key in enumerate(results.keys):
            chunk = (name, i, *[0] * blank.ndim)
            own[chunk] = Task(chunk, getitem, TaskRef(cast(Any, key)), position)
        meta = _namespace(place).empty((0,) * (1 + blank.ndim), blank.dtype)
        arrays.append(da.Array(own, name, (rows, *[(size,) for size in blank.shape]), meta=meta))
    return arrays
