"""Answering for periods whose rows are shuffled together, so that a tile has few of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from daskmix.core.queries import Query
from daskmix.core.tile import Tile, join
from daskmix.engine.reduction import tree_sum
from daskmix.engine.tiling import TILE_BYTES

_MOST_PIECES = 16  # so a partial sum holds fewer rows than this many tiles have


@dataclass(frozen=True)
class Gathering:
    """A query that puts off small tiles until, as answers are added, they make a large one."""

    query: Query

    @cached_property
    def width(self) -> int:
        return self.query.width

    def __call__(self, tile: Tile) -> "Gathered":
        return _gathered(self, None, [tile], len(tile))


@dataclass(slots=True)
class Gathered:
    asking: Gathering
    answered: Any
    waiting: Sequence[Tile]
    rows: int
    """How many are waiting."""

    def __add__(self, other: "Gathered") -> "Gathered":
        answered = tree_sum([self.answered, other.answered])
        waiting = [*self.waiting, *other.waiting]
        return _gathered(self.asking, answered, waiting, self.rows + other.rows)

    def total(self) -> Any:
        if not self.waiting:
            return self.answered
        tile = self.waiting[0] if len(self.waiting) == 1 else join(self.waiting)
        return tree_sum([self.answered, self.asking.query(tile)])


def _gathered(asking: Gathering, answered: Any, waiting: Sequence[Tile], rows: int) -> Gathered:
    found = Gathered(asking, answered, waiting, rows)
    nbytes = rows and 8 * rows * (len(waiting[0].x) + asking.width)
    if len(waiting) < _MOST_PIECES and 2 * nbytes < TILE_BYTES:
        return found
    return Gathered(asking, found.total(), (), 0)
