"""A pass on a GPU, over batches of partitions that are copied to it as they are read.

Encoded rows stay on the GPU while it has memory to spare. The others are copied on every pass.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from daskmix.core.tile import Tile
from daskmix.data.block import Block, join_blocks
from daskmix.data.schema.columns import on_device
from daskmix.data.source import Partition, Source
from daskmix.engine.cache import Cache
from daskmix.engine.progress import report_rows
from daskmix.engine.reduction import tree_sum
from daskmix.engine.threads import parallel_map
from daskmix.engine.tiling import Job, Queries, spans, sweep

if TYPE_CHECKING:
    from daskmix.kernels.cuda.locking import PageLocks

IN_FLIGHT = 2
"""How many batches a process works on at once: one is copied while another is computed."""
TASK_BYTES = 2**27
"""The size of a batch that is a Dask task, whose chunks must all be in memory together."""
_COPY_BYTES = 2**24
_link = threading.Lock()
_turns = threading.Semaphore(IN_FLIGHT)


def tile_bytes() -> int:
    """The size of a tile. It follows the device's total memory, so that results repeat."""
    from daskmix.kernels.cuda.memory import capacity

    return capacity() // 32


@dataclass(frozen=True)
class _Batch:
    """Loads consecutive partitions as one block, whose features are on the GPU."""

    parts: Sequence[Partition]
    locks: "PageLocks | None"
    """The ``PageLocks`` of a source in memory that is read many times, or None."""

    def __call__(self, *needs: Any) -> Block:
        import cupy

        from daskmix.kernels.cuda.memory import Receiver

        values, parts = iter(needs), self.parts
        loads = [partial(part.load, *islice(values, len(part.needs))) for part in parts]
        leader = loads[0]()
        if len(parts) == 1 and on_device(leader.features):
            return replace(leader, features=cupy.asarray(leader.features))

        def copy(place: int) -> Block:
            block, first = loads[place]() if place else leader, parts[place].start - parts[0].start
            locked = self.locks is not None and self.locks.cover(block.features)
            parallel_map(
                lambda rows: receiver.send(first + rows.start, block.features[rows], locked),
                spans(len(block), max(block.features.shape[1], 1), _COPY_BYTES),
                None if len(parts) < 8 else 1,
            )
            return replace(block, features=None)

        receiver = Receiver(sum(part.rows for part in parts), leader.features)
        with _link:
            blocks = parallel_map(copy, range(len(parts)))
        others = blocks[0] if len(blocks) == 1 else join_blocks(blocks)
        return replace(others, features=receiver.finished())


def batch(parts: Sequence[Partition], locks: "PageLocks | None" = None) -> Partition:
    """Consecutive partitions, as one that loads onto the GPU."""
    needs = tuple(need for part in parts for need in part.needs)
    return Partition(parts[0].start, sum(part.rows for part in parts), _Batch(parts, locks), needs)


def batched(source: Source, nbytes: int, locks: "PageLocks | None" = None) -> list[Partition]:
    """The source's rows, in batches with about ``nbytes`` of numbers each."""
    schema = source.schema
    width = len(schema.features) + len(schema.covariates) + sum(map(schema.width_of, schema.inputs))
    groups: list[list[Partition]] = []
    for whole in source.partitions:
        pieces = spans(whole.rows, width, nbytes) if source.in_memory else []
        for part in [_piece(whole, rows) for rows in pieces] if len(pieces) > 1 else [whole]:
            if not groups or 8 * width * (part.start + part.rows - groups[-1][0].start) > nbytes:
                groups.append([])
            groups[-1].append(part)
    return [batch(group, locks) for group in groups]


def _piece(whole: Partition, rows: slice) -> Partition:
    return Partition(whole.start + rows.start, rows.stop - rows.start, lambda: whole.load()[rows])


@dataclass(frozen=True)
class DeviceWork:
    """What the tasks of a pass share, when its partitions are batches."""

    job: Job
    cache: Cache

    def one(self, batch: Partition, *needs: Any) -> Any:
        from daskmix.kernels.cuda.memory import has_memory

        job, cache = self.job, self.cache
        with _turns:
            cached = cache.get(batch.start)
            rows: Any = batch.load(*needs) if cached is None else cached
            if isinstance(job, Queries) and isinstance(rows, Block):
                rows = job.encode(rows, batch.start)
            if cache.budget and rows is not cached and has_memory():
                cache.put(batch.start, rows)
            if isinstance(job, Queries):
                pieces = spans(len(rows), len(rows.x) + job.width, tile_bytes()) if rows else []
                answer = tree_sum(job.ask(_part(rows, piece)) for piece in pieces)
            else:
                answer = sweep(job, rows, batch.start, False, tile_bytes())
        report_rows(cache.token, batch.rows)
        return answer


def _part(tile: Tile, rows: slice) -> Tile:
    """Some rows of a tile, which still know their numbers in the input."""
    if rows.stop - rows.start == len(tile):
        return tile
    part = tile.take(rows)
    if tile.kept is None:
        part.start += rows.start
    else:
        part.kept = tile.kept[rows]
    return part
