"""A pass on a GPU. Rows stay there, encoded, while there is room; the others are copied anew."""

import threading
from dataclasses import dataclass
from typing import Any

from daskmix.core.tile import Tile
from daskmix.data.block import Block
from daskmix.data.source import Partition
from daskmix.engine.batches import IN_FLIGHT, tile_bytes
from daskmix.engine.cache import Cache
from daskmix.engine.progress import report_rows
from daskmix.engine.reduction import tree_sum
from daskmix.engine.tiling import Job, Queries, spans, sweep

_turns = threading.Semaphore(IN_FLIGHT)


@dataclass(frozen=True)
class DeviceWork:
    """What the tasks of a pass share, when its partitions are batches."""

    job: Job
    cache: Cache

    def one(self, batch: Partition, *needs: Any) -> Any:
        from daskmix.kernels.cuda.memory import has_room

        job, cache = self.job, self.cache
        with _turns:
            held = cache.get(batch.start)
            rows: Any = batch.load(*needs) if held is None else held
            if isinstance(job, Queries) and isinstance(rows, Block):
                rows = job.encode(rows, batch.start)
            if cache.budget and rows is not held and has_room():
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
