"""Histograms that add up, and whose range need not be known before the rows are read."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import LARGEST_VALUE, Floats, Integers
from daskmix.core.errors import DataError
from daskmix.data.block import Coded, Level
from daskmix.data.encoding.covariates import sorted_levels
from daskmix.data.encoding.first_pass import MOST_LEVELS
from daskmix.kernels.histograms import add_to_bins, extremes_within

EVERYWHERE = (-LARGEST_VALUE, LARGEST_VALUE)


class Points(NamedTuple):
    """Groups of rows, in ascending order."""

    places: Floats
    """(n,) the mean of each group."""
    weights: Floats
    extras: Floats
    """(m, n) sums of other quantities."""

    def between(self, low: float, high: float) -> "Points":
        inside = (low <= self.places) & (self.places <= high)
        return Points(*(each[..., inside] for each in self))

    def group_neighbours(self, count: int) -> "Points":
        """At most ``count`` groups of neighbours, of about equal weight."""
        middles = (np.cumsum(self.weights) - self.weights / 2) / self.weights.sum()
        firsts = _firsts((middles * count).astype(np.int64))
        weights, totals, extras = (
            np.add.reduceat(each, firsts, axis=-1)
            for each in (self.weights, self.weights * self.places, self.extras)
        )
        return Points(totals / weights, weights, extras)


def points_of(values: Floats, weights: Floats) -> Points:
    """A group for each row that has a value and some weight."""
    order = np.flatnonzero(~np.isnan(values) & (weights > 0))
    order = order[np.argsort(values[order], kind="stable")]
    return Points(values[order], weights[order], np.empty((0, len(order))))


def _firsts(keys: Integers) -> Integers:
    """Where each run of equal keys begins."""
    return np.flatnonzero(np.diff(keys, prepend=keys[0] - 1))


@dataclass
class BinnedSums:
    """Sums in at most ``bins`` bins, whose width is the least power of two that will do.

    Narrower bins nest in wider ones, so every way of splitting the rows gives the same bins.
    """

    bins: int
    low: float
    high: float
    width: float
    sums: Floats
    """(n, 2 + m) weights, weighted values, and extras."""

    @classmethod
    def of(
        cls, values: Floats, weights: Floats, extras: Floats, bins: int, window: tuple[float, float]
    ) -> "BinnedSums | None":
        """The sums for the values within the window, if there are any."""
        low, high = extremes_within(values, *window)
        if low > high:
            return None
        found = cls.blank(bins, low, high, 2 + len(extras))
        add_to_bins(values, weights, extras, low, high, found.width, found.sums)
        return found

    @classmethod
    def blank(cls, bins: int, low: float, high: float, columns: int) -> "BinnedSums":
        width = _width(bins, low, high)
        count = int(high // width - low // width) + 1
        return cls(bins, low, high, width, np.zeros((count, columns)))

    @property
    def _first(self) -> int:
        return int(self.low // self.width)

    def __add__(self, other: "BinnedSums") -> "BinnedSums":
        low, high = min(self.low, other.low), max(self.high, other.high)
        total = self.blank(self.bins, low, high, self.sums.shape[1])
        for part in (self, other):
            sums = part.sums
            if shift := round(math.log2(total.width) - math.log2(part.width)):
                keys = (part._first + np.arange(len(sums))) >> min(shift, 63)
                sums = np.add.reduceat(sums, _firsts(keys))
            start = (part._first >> shift) - total._first
            total.sums[start : start + len(sums)] += sums
        return total

    def points(self) -> Points:
        used = np.flatnonzero(self.sums[:, 0])
        sums, lefts = self.sums[used].T, (self._first + used) * self.width
        # Rounding must not move a mean out of its bin.
        places = np.clip(sums[1] / sums[0], lefts, np.nextafter(lefts + self.width, -np.inf))
        return Points(np.clip(places, self.low, self.high), sums[0], sums[2:])


def _width(bins: int, low: float, high: float) -> float:
    """A bin's width. It never shrinks as the range grows, and bin numbers are exact in a float."""
    least = max((high - low) / (bins - 2), max(-low, high) * 2.0**-50, 1e-200)
    return math.ldexp(1.0, math.frexp(least)[1])


@dataclass
class LevelSums:
    """For each level of a categorical column, the weight of its rows and then sums of extras."""

    name: str
    sums: dict[Level, Floats]

    @classmethod
    def of(cls, name: str, column: Coded, weights: Floats, extras: Floats) -> "LevelSums | None":
        codes = column.codes.astype(np.int64) + 1
        sums = np.array([np.bincount(codes, each)[1:] for each in (weights, *extras)]).T
        found: dict[Level, Floats] = {}
        for at in np.flatnonzero(sums[:, 0]):  # a level may stand twice, as b"a" and "a" do
            found[column.levels[at]] = found.get(column.levels[at], 0) + sums[at]
        return cls(name, found) if found else None

    def __post_init__(self) -> None:
        if len(self.sums) > MOST_LEVELS:
            raise DataError(
                f"column {self.name!r} has more than {MOST_LEVELS:,} levels, too many to draw; "
                "group its rare levels"
            )

    def __add__(self, other: "LevelSums") -> "LevelSums":
        added = {level: self.sums.get(level, 0) + sums for level, sums in other.sums.items()}
        return LevelSums(self.name, self.sums | added)

    @property
    def levels(self) -> tuple[Level, ...]:
        return sorted_levels(self.sums)

    def points(self) -> Points:
        """A group for each level, whose place is its position in ``levels``."""
        sums = np.array([self.sums[level] for level in self.levels]).T
        return Points(np.arange(sums.shape[1], dtype=float), sums[0], sums[1:])
