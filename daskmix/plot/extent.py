"""What part of an axis is worth drawing, how finely and on what scale, judged from a sample."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.core.data_summary import DataSummary
from daskmix.core.tile import Tile

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCALES = ("auto", "linear", "log")
_FEWEST_ROWS, _LEAST_SHARE = 4, 1e-3  # of a group that counts
_LINEAR_PART = 1 / math.log(10)  # in decades; with this length, the slope has no jump


@dataclass(frozen=True)
class Scale:
    """Where values lie along an axis. On a logarithmic one, positions are in decades."""

    linear_width: float = 0.0
    """The axis is linear this near to zero, and logarithmic beyond. With 0, it is all linear."""
    positive: bool = False
    """Whether every value lies in the logarithmic part."""

    @property
    def logarithmic(self) -> bool:
        return self.linear_width > 0

    def positions(self, values: Floats) -> Floats:
        if not self.logarithmic:
            return values
        sizes = np.abs(values) / self.linear_width
        decades = np.log10(np.maximum(sizes, 1)) + np.minimum(sizes, 1) * _LINEAR_PART
        return np.sign(values) * decades

    def values(self, positions: Floats) -> Floats:
        if not self.logarithmic:
            return positions
        beyond = np.abs(positions) - _LINEAR_PART
        sizes = np.where(beyond > 0, 10**beyond, np.abs(positions) / _LINEAR_PART)
        return np.sign(positions) * sizes * self.linear_width

    def apply(self, ax: "Axes", name: str, limits: tuple[float, float]) -> None:
        """Set the scale of the axis "x" or "y", and its limits, which are positions."""
        from matplotlib import ticker

        low, high = self.values(np.array(limits))
        if self.logarithmic:
            linear = {"linthresh": self.linear_width, "linscale": 0.9 * _LINEAR_PART}
            options: dict[str, Any] = {} if self.positive else linear
            getattr(ax, f"set_{name}scale")("log" if self.positive else "symlog", **options)
            axis = getattr(ax, f"{name}axis")
            axis.set_major_locator(ticker.FixedLocator(self._ticks(low, high)))
            axis.set_major_formatter(
                lambda value, _: f"{value:,.12g}".replace("-", "\N{MINUS SIGN}")
            )
            axis.set_minor_locator(ticker.NullLocator())
        getattr(ax, f"set_{name}lim")(low, high)

    def _ticks(self, low: float, high: float) -> list[float]:
        """Round numbers, at most about eight."""
        first = math.floor(math.log10(self.linear_width))
        last = math.ceil(math.log10(max(-low, high, self.linear_width)))
        span = np.ptp(self.positions(np.array([low, high])))
        stride = math.ceil(span / 7)
        multiples = (
            (1,)
            if span > 3.6
            else (1, 3)
            if span > 2.2
            else (1, 2, 5)
            if span > 0.8
            else range(1, 10)
        )
        sizes = [
            m * 10.0**e for e in range(first + stride - 1, last + 1, stride) for m in multiples
        ]
        sizes = [size for size in sizes if size > 0.8 * self.linear_width]
        return sorted(tick for tick in (0, *sizes, *np.negative(sizes)) if low <= tick <= high)

    def label(self, name: str) -> str:
        return f"{name} (log scale)" if self.logarithmic else name


def scale_of(
    values: Floats, weights: Floats, choice: str = "auto", least: float = math.inf
) -> Scale:
    """The scale for a sample, by one of ``SCALES``. ``least`` is the minimum of all the rows.

    Skewed amounts are those of which a third would crowd into a tenth of a linear axis. Zeros do
    not count, as no scale spreads them out.
    """
    seen = np.isfinite(values) & (values != 0)
    least, values, weights = np.fmin.reduce(values, initial=least), values[seen], weights[seen]
    if choice == "linear" or not len(values):
        return Scale()
    levels, sizes = [0.005, 0.25, 0.75, 0.98, 0.995], np.abs(values)
    low, first, third, upper, high = np.quantile(
        values, levels, weights=weights, method="inverted_cdf"
    )
    small, crowd, middle = np.quantile(
        sizes, [0.02, 1 / 3, 0.5], weights=weights, method="inverted_cdf"
    )
    skewed = crowd < high / 10
    if low < 0:  # such values are amounts only if they have one long tail, as delays do
        skewed &= -low < high / 4 and high - upper > 2 * (third - first)
    if choice == "auto" and not skewed:
        return Scale()
    if least > 0:
        return Scale(10.0 ** (math.floor(math.log10(max(least, 1e-150))) - 6), True)
    if low < 0:  # values on both sides of zero keep their middle linear, or it would split in two
        return Scale(2 * float(middle))
    return Scale(10.0 ** math.floor(math.log10(small)))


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
