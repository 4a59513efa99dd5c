"""What part of an axis is worth drawing, and how finely, judged from a sample."""

from dataclasses import dataclass

import numpy as np

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.core.data_summary import DataSummary
from daskmix.core.tile import Tile

_FEWEST_ROWS, _LEAST_SHARE = 4, 1e-3  # of a group that counts


@dataclass(frozen=True)
class Extent:
    low: float
    high: float
    """The two limits hold the body of every group. Far outliers and heavy tails lie beyond."""
    spread: float
    """A typical standard deviation within a group, which outliers do not move."""
    step: float
    """The grid that the values lie on, or 0."""
    origin: float
    """One of the values."""

    @property
    def span(self) -> float:
        return self.high - self.low

    def pad(self, share: float) -> tuple[float, float]:
        pad = share * self.span + self.step / 2
        return self.low - pad, self.high + pad


def extent_of(
    values: Floats, weights: Floats, groups: Integers | None, ends: Floats | None
) -> Extent:
    """The extent of a sample. Group -1 is noise, and ``ends`` are all the rows' extremes."""
    seen = np.isfinite(values)
    groups = np.zeros(seen.sum(), np.int64) if groups is None else groups[seen]
    values, weights = values[seen], weights[seen]
    if not len(values):  # the column is so nearly empty that the sample missed it
        values = np.arange(2.0) if ends is None else ends
        weights, groups = np.ones(2), np.zeros(2, np.int64)
    least, most = (values.min(), values.max()) if ends is None else ends

    def quantiles(rows: Flags | slice, *levels: float) -> Floats:
        return np.quantile(values[rows], levels, weights=weights[rows], method="inverted_cdf")

    rows, sizes = np.bincount(groups + 1)[1:], np.bincount(groups + 1, weights)[1:]
    large = np.maximum(rows, sizes) >= _FEWEST_ROWS
    bodies = [groups == k for k in np.flatnonzero(large & (sizes >= _LEAST_SHARE * weights.sum()))]
    bodies = bodies or [np.ones(len(values), bool)]
    lower, first, third, upper = np.array([quantiles(b, 0.1, 0.25, 0.75, 0.9) for b in bodies]).T

    summary = DataSummary(Tile(values[None]), len(values), 1.0, np.array([least]), np.array([most]))
    step = float(summary.resolution[0] * summary.gridded[0])
    start, origin, stop = quantiles(slice(None), 0.001, 0.5, 0.999)
    reach, slack = 2 * (upper - lower) + 4 * step, 0.1 * (stop - start) + step
    low = max(least, (lower - reach).min(), start - slack)
    high = min(most, (upper + reach).max(), stop + slack)
    if high <= low or most - least < 1.3 * (high - low):
        low, high = least, most
    if high <= low:
        pad = max(0.5, 1e-9 * abs(low))
        low, high = low - pad, high + pad

    spreads = (third - first) / 1.349
    totals = np.where(spreads > 0, [weights[body].sum() for body in bodies], 0)
    spread = (high - low) / 20
    if totals.any():
        spread = np.exp(np.average(np.log(np.where(spreads > 0, spreads, 1)), weights=totals))
    return Extent(float(low), float(high), float(spread), step, float(origin))
