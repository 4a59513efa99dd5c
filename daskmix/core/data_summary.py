"""What the first pass tells the families about the data, in each column's own units."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.core.tile import Tile

_ROWS = 4096
_NOISE = 16 * np.finfo(np.float64).eps
_KNOTS = 16
_ROWS_FOR_SPACING = 64
_LIKE_STEPS = 1.5  # the greatest ratio between successive steps of one grid
_TIES = 6  # rows for each value, from which ties are no accident


class Grids(NamedTuple):
    """The local resolution of the columns."""

    knots: Floats
    """(d, m) quantiles of each rounded column."""
    steps: Floats
    """(d, m) the step between its values near each knot. They are zero if it is not rounded."""
    graded: Flags
    """(d,) whether it has more than two values."""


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
    pooled_fills: bool = False
    """Whether a start gives a missing value its column's mean, as from the user's partition."""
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

    @cached_property
    def least_unit(self) -> float:
        """The weight of one observation: in a table of counts, that of the lightest row."""
        weights = self.sample.weights
        return 1.0 if weights is None else max(float(weights.min()), self.unit / 100)

    @cached_property
    def complete_share(self) -> float:
        """About what share of the rows has no missing value."""
        if not self.sample.gaps:
            return 1.0
        return 1 - float(np.isnan(self.sample.x[:, :_ROWS]).any(axis=0).mean())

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

    @cached_property
    def grids(self) -> Grids:
        """Where the columns are rounded, and how coarsely."""
        x = self.sample.x[:, :_ROWS]
        ordered = np.sort(x, axis=1)
        ties = (np.diff(ordered, axis=1) <= _NOISE * np.abs(ordered[:, 1:])).sum(axis=1)
        tied = (4 * ties > (~np.isnan(x)).sum(axis=1)) & ~self.constant
        knots, steps = np.zeros((2, len(x), _KNOTS))
        graded, distinct = np.zeros(len(x), bool), _count_distinct(x) if tied.any() else 0
        for j in np.flatnonzero(tied):
            values = ordered[j][~np.isnan(ordered[j])]
            if values[0] == values[-1]:  # a rare flag
                knots[j], steps[j] = values[0], (self.high[j] - self.low[j]) * (len(x) > 1)
            else:
                knots[j] = values[(2 * np.arange(_KNOTS) + 1) * len(values) // (2 * _KNOTS)]
                steps[j] = _local_steps(values, knots[j], distinct)
                graded[j] = ((values > values[0]) & (values < values[-1])).any()
        return Grids(knots, steps, graded)

    @cached_property
    def neighbour_spacing(self) -> Floats:
        """(d,) the usual difference between a row and its nearest neighbour among a few rows.

        Unlike the columns' own spread, it does not grow with the distance between clusters.
        """
        x = self.sample.x[:, :_ROWS_FOR_SPACING]
        ordered, present = np.sort(x, axis=1), (~np.isnan(x)).sum(axis=1)
        lower, middle, upper = (ordered[np.arange(len(x)), present * i // 4] for i in (1, 2, 3))
        scales = np.where(upper > lower, upper - lower, self.spread)[:, None]
        z = np.clip(np.nan_to_num((x - middle[:, None]) / scales), -1e6, 1e6)
        distances = (z * z).sum(axis=0) - 2 * z.T @ z
        np.fill_diagonal(distances, np.inf)
        gaps = np.sort(np.abs(x - x[:, distances.argmin(axis=1)]), axis=1)
        return np.nan_to_num(gaps[np.arange(len(x)), (~np.isnan(gaps)).sum(axis=1) // 2])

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


def _count_distinct(x: Floats) -> int:
    """How many of the (d, rows) rows differ, by a hash of their bits."""
    odd = np.random.default_rng(0).integers(2**63, size=(len(x), 1), dtype=np.uint64) * 2 + 1
    bits = np.ascontiguousarray(x).view(np.uint64)
    return len(np.unique(((bits ^ bits >> 32) * odd).sum(axis=0)))


def _local_steps(ordered: Floats, knots: Floats, distinct_rows: int) -> Floats:
    """The step between a column's sorted values near each knot, or zeros if it is not rounded.

    Ties show rounding if the steps are regular, or if the tied rows differ in other columns.
    Otherwise whole rows repeat, and those are true point masses.
    """
    firsts = np.flatnonzero(np.append(True, np.diff(ordered) > _NOISE * np.abs(ordered[1:])))
    values, repeated = ordered[firsts], np.diff(firsts, append=len(ordered)) > 1
    shared = 2 * distinct_rows >= 3 * len(values) and len(ordered) >= _TIES * len(values)
    if repeated.sum() >= max(len(values) / 2, 2):  # a few values off the grid say nothing of it
        values = values[repeated]
    logs = np.log(np.diff(values)) / np.log(_LIKE_STEPS)
    regular = len(logs) >= 3 and (np.abs(np.diff(logs)) < 1).mean() >= 2 / 3
    if not (len(logs) and (regular or shared)):
        return np.zeros(len(knots))
    # The void beside a far value is no step, so each is limited by its neighbours.
    places = np.arange(len(logs))
    logs = np.minimum.accumulate(logs - places) + places
    logs = np.minimum.accumulate((logs + places)[::-1])[::-1] - places
    return _LIKE_STEPS ** np.interp(knots, (values[1:] + values[:-1]) / 2, logs)
