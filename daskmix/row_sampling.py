"""The row sampler: every random choice among the rows of an input is made here.

Each row has a *chance*, a uniform number in [0, 1) that depends only on a key and on the row's
number in the input. A sample is the rows whose chances are low enough, so it is the same for any
chunking and on any worker. A key is a random number below 2**62, or comes from ``key_from(seed)``.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.queries import Engine
from daskmix.core.tile import Tile, join
from daskmix.kernels import kernels_for
from daskmix.kernels.random import key_from, row_chances


class RowNumbers(NamedTuple):
    """Where the rows of a tile or block stand in the input."""

    start: int
    rows: int
    """How many rows there are from ``start`` on, counting any that were skipped."""
    kept: Integers | None = None
    """Each row's distance from ``start``, if some rows were skipped."""

    @classmethod
    def of(cls, tile: Tile) -> "RowNumbers":
        rows = len(tile) if tile.kept is None else int(tile.kept[-1]) + 1
        return cls(tile.start, rows, tile.kept)

    def chances(self, key: int) -> Floats:
        """(rows,) the chance of each row, on the host."""
        chances = row_chances(self.start, self.rows, key)
        return chances if self.kept is None else chances[self.kept]

    def draw(self, key: int, probability: float | Floats) -> Integers:
        """The positions of rows drawn independently, with one probability or one for each row."""
        return np.flatnonzero(self.chances(key) < probability)

    def draw_one_in(self, stride: int, key: int) -> Integers:
        """The distances from ``start`` of one random row in each stratum of ``stride`` rows.

        The work is in proportion to the rows drawn, and not to all the rows.
        """
        stratum, offset = divmod(self.start, stride)
        firsts = np.arange(-offset, self.rows, stride)
        drawn = firsts + (row_chances(stratum, len(firsts), key) * stride).astype(np.int64)
        drawn = drawn[int(drawn[0] < 0) : len(drawn) - int(drawn[-1] >= self.rows)]
        return drawn if self.kept is None else np.intersect1d(drawn, self.kept, assume_unique=True)


@dataclass
class RowSample:
    """The ``size`` rows with the lowest chances: a uniform sample, in random order, on the host."""

    size: int
    chances: Floats
    tile: Tile

    def __add__(self, other: "RowSample") -> "RowSample":
        chances = np.concatenate([self.chances, other.chances])
        rows = _lowest(chances, self.size)
        return RowSample(self.size, chances[rows], join([self.tile, other.tile]).take(rows))


def _lowest(chances: Floats, size: int, limit: float = 1.0) -> Integers:
    rows = np.flatnonzero(chances < limit)
    return rows[chances[rows].argsort(kind="stable")[:size]]


@dataclass(frozen=True)
class UniformSample:
    """A query for ``size`` of the input's ``rows``, or fewer if many of those are skipped.

    The sampled rows keep their weights.
    """

    size: int
    rows: int
    key: int
    width: int = 1

    def __call__(self, tile: Tile) -> RowSample:
        return self.preferring(tile, 1.0)

    def preferring(self, tile: Tile, preference: Floats | float) -> RowSample:
        """A row with a ``preference`` above 1 is that many times as likely to be drawn."""
        chances = RowNumbers.of(tile).chances(self.key) / preference
        rows = _lowest(chances, self.size, 8 * self.size / self.rows)
        return RowSample(self.size, chances[rows], tile.take(rows, kernels_for(tile.x).to_host))


@dataclass(frozen=True)
class _FrequencySample:
    """A query for a sample in which a row of weight w has the lowest of w chances."""

    size: int
    limit: float
    key: int
    width: int = 1

    def __call__(self, tile: Tile) -> RowSample:
        numbers, to_host = RowNumbers.of(tile), kernels_for(tile.x).to_host
        chances = numbers.chances(self.key)
        if tile.weights is not None:
            copies = np.floor(to_host(tile.weights) + numbers.chances(self.key + 2**61))
            with np.errstate(divide="ignore", invalid="ignore"):
                chances = np.where(copies > 0, -np.expm1(np.log1p(-chances) / copies), 1)
        rows = _lowest(chances, self.size, self.limit)
        drawn = tile.take(rows, to_host)
        drawn.weights = None if tile.weights is None else copies[rows]
        return RowSample(self.size, chances[rows], drawn)


class _TotalWeight:
    width = 1

    def __call__(self, tile: Tile) -> float:
        return len(tile) if tile.weights is None else float(tile.weights.sum())


def unweighted_sample(engine: Engine, rows: int, size: int, seed: int) -> tuple[Tile, float]:
    """Draw up to ``size`` unweighted rows in random order, and return them with the total weight.

    A row of weight w counts as w rows, any of which may be drawn. Fractions are rounded at random.
    """
    query = _FrequencySample(size, min((2 * size + 100) / rows, 1), key_from(seed))
    drawn, total = engine.answer([query, _TotalWeight()])
    if query.limit < 1 and query.limit * total < 1.5 * size + 50:  # many were skipped, or are light
        query = replace(query, limit=min((2 * size + 100) / total, 1))
        (drawn,) = engine.answer([query])
    tile, lowest = drawn.tile, drawn.chances
    if tile.weights is not None and len(tile):
        # A row's other chances lie evenly above its lowest, so a binomial number are low enough.
        rng, limit = np.random.default_rng(seed), lowest[-1] if len(tile) == size else query.limit
        others = np.minimum(tile.weights - 1, 2**62 // len(tile)).astype(np.int64)
        ends = (1 + rng.binomial(others, (limit - lowest) / (1 - lowest))).cumsum()
        chosen = rng.choice(ends[-1], min(size, ends[-1]), replace=False)
        tile = replace(tile.take(ends.searchsorted(chosen, "right")), weights=None)
    return tile, total
