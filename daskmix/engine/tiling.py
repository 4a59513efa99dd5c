"""Cutting rows into tiles that stay in cache, and answering queries on them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from daskmix.core.queries import Query
from daskmix.core.tile import Tile
from daskmix.data.block import Block
from daskmix.data.scheduler import in_worker_process
from daskmix.engine.memory import keep_freed_memory
from daskmix.engine.reduction import Answers, tree_sum
from daskmix.engine.repeats import without_repeats
from daskmix.engine.threads import parallel_map, parallel_sum

TILE_BYTES = 2**21
"""Less work than this does not repay waking a thread."""
_CORES = os.cpu_count() or 1
LARGEST_TILE_BYTES = 2**20 * min(max(_CORES // 2, 3), 8)
"""Small tiles suit the cache. Large ones let more cores work, as Python holds the GIL between
kernels. This follows the machine and not the threads in use, which must not change a result."""
_TILES_A_PASS = min(max(2 * _CORES, 8), 32)
_FEWEST_ROWS = 1024  # fewer would not repay reading the parameters and adding the statistics
_PASSES_FOR_REPEATS = 4  # fewer would not repay looking for them
_WORTH_A_THREAD = 2**16  # numbers

if in_worker_process():  # it imports this module with its first task
    keep_freed_memory()


class Job(Protocol):
    """Maps a block, and the number of its first row, to an answer that adds up."""

    @property
    def width(self) -> int: ...

    def __call__(self, block: Block, start: int) -> Any: ...


def tile_bytes_for(rows: int, width: int) -> int:
    """The size of the tiles of a pass over all the rows."""
    return min(max(8 * rows * width // _TILES_A_PASS, TILE_BYTES), LARGEST_TILE_BYTES)


def spans(rows: int, width: int, nbytes: int = TILE_BYTES) -> list[slice]:
    """Nearly equal runs of rows, for work that holds ``width`` numbers a row in ``nbytes``."""
    count = max(round(rows / max(nbytes // (8 * width), _FEWEST_ROWS)), 1)
    # An odd number of cache lines keeps the features of a row in different sets of the cache.
    size = (-(-rows // count) + 7) // 16 * 16 + 8
    return [slice(first, min(first + size, rows)) for first in range(0, rows, size)]


def sweep(job: Job, block: Block, start: int, spread: bool, nbytes: int) -> Any:
    """The job's total over a block. To ``spread`` it over threads changes no bit of it."""
    pieces = spans(len(block), block.n_features + block.n_inputs + job.width, nbytes)

    def answer(rows: slice) -> Any:
        return job(block[rows], start + rows.start)

    return parallel_sum(answer, pieces) if spread else tree_sum(map(answer, pieces))


@dataclass(frozen=True)
class Queries:
    """The job that encodes each tile once, and puts every query to it."""

    encode: Callable[[Block, int], Tile]
    queries: Sequence[Query]

    @property
    def width(self) -> int:
        return max(query.width for query in self.queries)

    def __call__(self, block: Block, start: int) -> Answers | None:
        return self.ask(self.encode(block, start))

    def ask(self, tile: Tile) -> Answers | None:
        return Answers(query(tile) for query in self.queries) if len(tile) else None


class TileEngine:
    """Answers queries on rows that are already encoded, such as a sample."""

    def __init__(self, tile: Tile, on_pass: Callable[[], None] = lambda: None) -> None:
        self.passes = 0
        self._whole, self._on_pass = tile, on_pass
        self._tiles: list[Tile] = []

    def answer(self, queries: Sequence[Query]) -> list[Any]:
        self.passes += 1
        self._on_pass()
        if self.passes >= _PASSES_FOR_REPEATS and all(hasattr(q, "only_weighs") for q in queries):
            return (self._distinct or self)._answer(queries)
        return self._answer(queries)

    @cached_property
    def _distinct(self) -> "TileEngine | None":
        tile = without_repeats(self._whole) if len(self._whole) > 1024 else None
        return None if tile is None else TileEngine(tile)

    def _answer(self, queries: Sequence[Query]) -> list[Any]:
        rows, width = len(self._whole), len(self._whole.x) + max(query.width for query in queries)
        if rows * width < _WORTH_A_THREAD:
            return [query(self._whole) for query in queries]
        if not self._tiles:
            pieces = spans(rows, width, tile_bytes_for(rows, width))
            self._tiles = [self._whole.take(span) for span in pieces]
        if len(queries) >= len(self._tiles):
            return parallel_map(lambda query: tree_sum(map(query, self._tiles)), queries)
        return parallel_sum(lambda tile: Answers(query(tile) for query in queries), self._tiles)
