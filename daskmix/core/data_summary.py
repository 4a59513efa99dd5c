"""What the first pass tells the families about the data, in each column's own units."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.core.tile import Tile

_ROWS = 4096
_NOISE = 16 * np.finfo(np.float64).eps


@dataclass
class DataSummary:
    """A uniform sample in random order, and totals over all the rows that count."""

    sample: Tile
    rows: int
    total_weight: float
    low: Floats
    high: Floats
    piles: Floats | None = None
    """(2, d) the fraction of the rows that winsorising moved to ``low``, and to ``high``."""
    clipped: Flags | None = None
    """(m, sample rows) for each limit that clips any, the rows that it does."""
    coarse: bool = False
    """Whether families should keep components from being finer than the columns' grids."""
    names: tuple[str, ...] = ()
    levels: tuple[tuple[Any, ...], ...] = ()
    """For each feature, the levels that its values are positions in, or () if they are numbers."""
    labels: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The levels of each ``RowInput`` that holds labels."""
    moments: tuple[Floats, Floats] | None = None
    """The mean and the unbiased variances or covariance of all rows, if the family asked."""
    log_volume: float | None = None
    """Of the box around all rows on their principal axes, if the family asked."""
    missing: Floats | None = None
    """The weight of all the input's rows, of those skipped, and of those that lack each column."""

    @property
    def unit(self) -> float:
        """The weight of the average row."""
        return self.total_weight / self.rows

    @property
    def even(self) -> bool:
        """Whether the weights, if any, seem too much alike for a few rows to count for much."""
        weights = self.sample.weights
        if weights is None:
            return True
        return bool(weights.max() < 10 * self.unit and self.unit < 1.01 * weights.mean())

    def with_sample_size(self, rows: int) -> "DataSummary":
        """The same summary, with only the first rows of the sample."""
        clipped = None if self.clipped is None else self.clipped[:, :rows]
        return replace(self, sample=self.sample.take(slice(rows)), clipped=clipped)

    @cached_property
    def _selections(self) -> dict[tuple[int, ...], "DataSummary"]:
        return {}

    def columns(self, features: tuple[int, ...]) -> "DataSummary":
        """The summary of some of the features."""
        if features not in self._selections:
            at, moments = list(features), None
            if self.moments is not None:
                mean, spread = self.moments
                moments = mean[at], spread[np.ix_(*[at] * spread.ndim)]
            self._selections[features] = replace(
                self,
                sample=self.sample.columns(at),
                low=self.low[at],
                high=self.high[at],
                piles=None,
                names=tuple(self.names[j] for j in at),
                levels=tuple(self.levels[j] for j in at),
                moments=moments,
            )
        return self._selections[features]

    @cached_property
    def _spacing(self) -> Floats:
        """(4, d) a small and a typical step between distinct values, their number, and evenness."""
        ordered = np.sort(self.sample.x[:, :_ROWS], axis=1)
        steps = np.diff(ordered, axis=1, append=np.nan)
        tied = steps <= _NOISE * np.abs(ordered)
        repeated = tied | np.roll(tied, 1, axis=1)
        rounded = repeated.sum(axis=1) > 0.8 * (~np.isnan(ordered)).sum(axis=1)
        rounded &= (repeated & ~tied).sum(axis=1) > 3
        if rounded.any():  # a few values off the grid say nothing of it
            ordered = np.sort(np.where(rounded[:, None] & ~repeated, np.nan, ordered), axis=1)
            steps = np.diff(ordered, axis=1, append=np.nan)
        real = steps > _NOISE * np.abs(ordered)
        steps = np.sort(np.where(real, steps, np.inf), axis=1)
        count, columns = real.sum(axis=1), np.arange(len(steps))
        found = np.array([steps[columns, count // 100], steps[columns, (count - 1) // 2]])
        found = np.where(count > 0, found, np.where(self.constant, 1.0, self.high - self.low))
        even = (np.abs(steps / found[1][:, None] - 1) < 0.1).sum(axis=1)
        return np.vstack([found, np.maximum(count, 1), (even >= 3) & (2 * even >= count)])

    @property
    def constant(self) -> Flags:
        """(d,) whether the column has one value in all the data."""
        return ~(self.high - self.low > _NOISE * np.abs(self.high))

    @property
    def finest(self) -> Floats:
        """(d,) a step between distinct values that only one in a hundred falls below."""
        return self._spacing[0]

    @property
    def resolution(self) -> Floats:
        """(d,) the typical step between distinct values: the grid, if the column is rounded."""
        return self._spacing[1]

    @property
    def gridded(self) -> Flags:
        """(d,) whether the column is rounded: it has several values, mostly one step apart."""
        return self._spacing[3] > 0

    @property
    def discrete(self) -> Flags:
        """(d,) whether the column is rounded, or has only two or three values."""
        return self.gridded | (self._spacing[2] < 3) & ~self.constant

    @property
    def spread(self) -> Floats:
        """(d,) the length that the values cover, leaving out the voids between far clusters."""
        return self._spacing[1] * self._spacing[2]

    @cached_property
    def redundant(self) -> Flags:
        """(d,) whether the column is constant, or a linear function of those before it."""
        x = self.sample.x[:, : max(_ROWS, 4 * len(self.low))]
        x = x[:, ~np.isnan(x).any(axis=0)]
        if x.shape[1] <= 2 * len(x) or len(x) == 1:
            return self.constant
        middles = np.sort(x[:, :255], axis=1)[:, min(x.shape[1], 255) // 2, None]
        scaled = (x - middles) / self.spread[:, None]
        # A far outlier would drown the other rows in its rounding error.
        rows = np.vstack([np.ones(x.shape[1]), scaled]) / np.maximum(1, np.abs(scaled).max(0) / 1e6)
        residuals = np.abs(np.diag(np.linalg.qr(rows.T, mode="r"))[1:]) / np.sqrt(x.shape[1])
        return (residuals < 1e-5) & (x.min(axis=1) < x.max(axis=1)) | self.constant
