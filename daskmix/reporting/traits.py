"""What sets a group apart: plain statements about its rows, and the choice among them.

They are read from the rows and not from the parameters, so they suit any family, and clusters.
A trait is scored by Youden's index: how much more often it holds in the group than outside.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.plot.features import Feature
from daskmix.reporting.grouped_rows import GroupedRows
from daskmix.reporting.wording import Words, comparison, format_number, format_share, name_of

_BINS = 128
_CANDIDATES, _PAIRED = 16, 6  # features of a group that are considered, alone and in pairs
_FLANK = 0.2  # a group is in the middle if this much of the others lies on either side of it
_CLEAR_MEDIAN = 2 / 3  # of the other rows lie on one side of a median that is worth comparing
_LEAST_SCORE, _LEAST_CORRELATION = 0.15, 0.4
_STANDARD_ERRORS = 3.0  # the best of many scores is this large by chance
_TOLD_APART = 0.05  # once so few other rows are like a group's, they need not be ruled out


class Trait(NamedTuple):
    words: Words
    holds: Flags
    """(rows,) which rows of the sample are like the group in this respect."""
    seen: Flags
    """(rows,) which have the values to tell."""
    feature: Feature
    level: int | None = None

    def score(self, own: Floats, others: Floats) -> float:
        """Youden's index between two sets of weights, or 0 if it is slight or may be chance."""
        inside, outside = own * self.seen, others * self.seen
        if not (inside.any() and outside.any()):
            return 0.0
        sides = np.array([inside / inside.sum(), outside / outside.sum()])
        shares, sizes = sides @ self.holds, 1 / np.vecdot(sides, sides)
        index, pooled = shares[0] - shares[1], np.average(shares, weights=sizes)
        error = np.sqrt(max(pooled * (1 - pooled), 0) * (1 / sizes).sum())
        if index < max(_LEAST_SCORE, _STANDARD_ERRORS * error):
            return 0.0
        return float(index * inside.sum() / own.sum())  # a column that is mostly empty says little


@dataclass(frozen=True)
class Contrast:
    """One feature's distribution in each group of the sample."""

    rows: GroupedRows
    feature: Feature

    @property
    def _values(self) -> Floats:
        return self.rows.x[self.feature.at]

    @cached_property
    def _seen(self) -> Flags:
        return ~np.isnan(self._values)

    @cached_property
    def _order(self) -> Integers:
        """The rows that have a value, by that value."""
        return np.argsort(self._values)[: self._seen.sum()].astype(np.int32)

    @cached_property
    def _tops(self) -> Floats:
        """The greatest value in each bin."""
        values = self._values[self._order]
        if self.feature.levels or not len(values):
            return np.arange(max(len(self.feature.levels), 1), dtype=float)
        return np.unique(values[np.linspace(0, len(values) - 1, _BINS + 1).astype(int)])

    def _table(self, weights: Floats) -> Floats:
        """(groups, bins) sums of the weights."""
        bins, count = len(self._tops), len(self.rows.sizes)
        cells = np.searchsorted(self._tops, self._values[self._order])
        cells += bins * self.rows.groups[self._order]
        sums = np.bincount(cells, weights[self._order], count * bins)
        return sums.astype(float).reshape(count, bins)

    @cached_property
    def _excess(self) -> Floats:
        """(groups, bins) each group's proportions, less those of the other groups."""
        own = self._table(self.rows.importance)
        rest = own.sum(axis=0) - own
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(own / own.sum(axis=1)[:, None] - rest / rest.sum(axis=1)[:, None])

    @cached_property
    def strengths(self) -> Floats:
        """(groups,) the most by which a level or interval is commoner in the group than outside."""
        if self.feature.levels:
            return np.abs(self._excess).max(axis=1)
        return np.ptp(np.cumsum(self._excess, axis=1), axis=1)

    def _quantiles(self, chosen: Flags, *levels: float) -> Floats:
        order = self._order[chosen[self._order]]
        below = np.cumsum(self.rows.weights[order])
        return self._values[order[np.searchsorted(below, np.multiply(levels, below[-1]))]]

    @cached_property
    def _medians(self) -> Floats:
        present = np.unique(self.rows.groups[self._order])
        return np.array([self._quantiles(self.rows.groups == group, 0.5)[0] for group in present])

    def trait(self, group: int) -> Trait | None:
        """The plainest statement about the group that this feature allows."""
        if not self.strengths[group]:
            return None
        own, excess = self.rows.groups == group, self._excess[group]
        if not self.feature.levels:
            return self._about_numbers(own, np.cumsum(excess))
        # What a group has says more than what it lacks.
        level = int(excess.argmax() if excess.max() >= -excess.min() / 2 else excess.argmin())
        quoted = "“", name_of(self.feature.levels[level]), "”"
        return self._how_often(own, self._values == level, quoted)._replace(level=level)

    def _trait(self, before: str, after: Words, holds: Flags) -> Trait:
        return Trait((before, name_of(self.feature.name), *after), holds, self._seen, self.feature)

    def _how_often(self, own: Flags, holds: Flags, condition: Words) -> Trait:
        sides = (self.rows.weights * (self._seen & each) for each in (own, ~own))
        inside, outside = (each @ holds / each.sum() for each in sides)
        if inside > outside:
            often = "mostly " if inside > 0.6 else "more often "
        else:
            often = "rarely " if inside < 0.05 else "less often "
        words = [f" {often}{condition[0]}", *condition[1:]]
        words[-1] += comparison(format_share(inside), format_share(outside))
        return self._trait("", tuple(words), holds == (inside > outside))

    def _about_numbers(self, own: Flags, below: Floats) -> Trait:
        """``below`` is how much more of the group than of the others lies up to each bin's top."""
        values = self._values
        inside, outside = (self._quantiles(each, 0.1, 0.5, 0.9) for each in (own, ~own))
        higher, lower = -below.min(), below.max()
        floor, ceiling = self._tops[below.argmin()], self._tops[below.argmax()]
        if min(higher, lower) > min(_FLANK, max(higher, lower) / 2):
            if floor < ceiling:
                between = (floor < values) & (values <= ceiling)
                return self._trait("mid-range ", (f" (mostly {_range(inside)})",), between)
            if np.ptp(inside) > np.ptp(outside):
                ranges = comparison(f"mostly {_range(inside)}", _range(outside))
                return self._trait(
                    "more varied ", (ranges,), (values > floor) | (values <= ceiling)
                )
        up, gap = higher > lower, inside[1] - outside[1]
        rest = self.rows.weights * (self._seen & ~own)
        passed = rest @ (values < inside[1] if up else values > inside[1]) / rest.sum()
        if (
            passed < _CLEAR_MEDIAN
        ):  # the difference is in a tail, as for a count that is mostly zero
            cut = floor if up else ceiling
            above = f"above {format_number(cut, (np.ptp(inside) or np.ptp(outside)) / 100)}"
            return self._how_often(own, values > cut, (above,))
        beyond = self._medians >= inside[1] if up else self._medians <= inside[1]
        adjectives = ("lower ", "higher ")
        if beyond.sum() == 1 and len(beyond) > 2:
            adjectives = ("the lowest ", "the highest ")
        middle, usual = (
            format_number(each[1], min(abs(gap), max(abs(each[1]), np.ptp(each))) / 10)
            for each in (inside, outside)
        )
        medians = comparison(f"typically {middle}", usual)
        return self._trait(
            adjectives[int(up)], (medians,), values > floor if up else values <= ceiling
        )

    def typical(self) -> Words:
        """What all the rows are like."""
        name = name_of(self.feature.name)
        if not self._seen.any():
            return "", name, " has no values"
        if not self.feature.levels:
            return "", name, f" is mostly {_range(self._quantiles(self._seen, 0.1, 0.9))}"
        counts = self._table(self.rows.weights).sum(axis=0)
        level, share = name_of(self.feature.levels[counts.argmax()]), counts.max() / counts.sum()
        return "", name, " is most often “", level, f"” ({format_share(share)})"


def _range(quantiles: Floats) -> str:
    low, high = quantiles[0], quantiles[-1]
    if low == high:
        return format_number(low, abs(low) / 1e6)
    # An amount near zero keeps its own digits, unless the range passes through zero.
    sizes = [high - low if low < 0 < high else min(high - low, abs(end)) for end in (low, high)]
    return f"{format_number(low, sizes[0] / 10)} to {format_number(high, sizes[1] / 10)}"


def _correlations(rows: GroupedRows, features: Sequence[Feature], group: int) -> Iterator[Trait]:
    """Pairs of numbers that clearly move together within the group, or against each other."""
    own, numeric = rows.groups == group, [each for each in features if not each.levels]
    for first, second in combinations(sorted(numeric, key=lambda each: each.at), 2):
        pair = rows.x[[first.at, second.at]]
        seen = ~np.isnan(pair).any(axis=0)
        if (inside := own & seen).any():
            # Blomqvist's correlation, which needs neither a scale nor light tails.
            agree = np.sign(pair - np.median(pair[:, inside], axis=1, keepdims=True)).prod(axis=0)
            correlation = np.average(agree[inside], weights=rows.weights[inside])
            if abs(correlation) > _LEAST_CORRELATION:
                verb = " rising as " if correlation > 0 else " falling as "
                words = "", name_of(second.name), verb, name_of(first.name), " rises"
                yield Trait(words, agree * correlation > 0, seen, second)


def choose_traits(
    rows: GroupedRows, contrasts: Sequence[Contrast], group: int, most: int
) -> list[Trait]:
    """Up to ``most`` traits of a group, the most telling first.

    Each is scored against only those other rows that the earlier ones fail to rule out.
    """
    ranked = sorted(contrasts, key=lambda each: -each.strengths[group])[:_CANDIDATES]
    mine = rows.groups == group
    found = [trait for each in ranked if (trait := each.trait(group))]
    if all(each.feature.modelled for each in contrasts):  # a regression has its slopes for this
        found += _correlations(rows, [each.feature for each in ranked[:_PAIRED]], group)
    # A sentence compares with all the other rows, so each trait must stand out against those too.
    candidates = [each for each in found if each.score(rows.weights * mine, rows.weights * ~mine)]
    own, rest = rows.importance * mine, rows.importance * ~mine
    chosen: list[Trait] = []
    alike = rest
    while candidates and len(chosen) < most:
        confusable = alike.sum() > _TOLD_APART * own.sum()
        scores = [each.score(own, alike) if confusable else 0.0 for each in candidates]
        if not max(scores) and len(chosen) == 1:  # a second trait fills in the picture
            scores = [each.score(own, rest) for each in candidates]
        if not max(scores):
            break
        chosen.append(best := candidates[int(np.argmax(scores))])
        candidates = [each for each in candidates if each.feature != best.feature]
        alike = alike * (best.holds | ~best.seen)
    return chosen
