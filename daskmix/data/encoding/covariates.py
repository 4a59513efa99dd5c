"""How each covariate becomes columns of the gate's design, the same way in every chunk."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskmix.core.arrays import Array, Floats, Integers
from daskmix.core.design import Indicators
from daskmix.core.errors import DataError
from daskmix.data.block import Coded
from daskmix.data.schema.names import quote

_TENTHS_A_SCALE = 20  # the densest tenth of a normal covers a quarter of its standard deviation
_FEWEST_ROWS = 10  # fewer can lie close together by chance


def densest_part(values: Floats, weights: Floats | None) -> tuple[float, float]:
    """Where a sample's values crowd most, and the largest scale that still tells them apart.

    The standard deviation of a skewed covariate measures its tail. A slope that matters among
    the other rows is huge on that scale, and any penalty would crush it. The shortest interval
    with a tenth of the weight has no such fault. A value that fills a tenth alone is left out of
    that count, and is measured against the next such value.
    """
    distinct, places = np.unique(values, return_inverse=True)
    rows = np.bincount(places, None if weights is None else weights / weights.min())
    common = 10 * rows > max(rows.sum(), 10 * _FEWEST_ROWS)
    totals = np.cumsum(np.where(common, 0, rows))
    wanted = max(totals[-1] / 10, min(totals[-1] / 2, _FEWEST_ROWS), 1)
    ends = np.maximum(totals.searchsorted(totals + wanted), np.arange(len(totals)) + 1)
    lows = np.append(distinct, distinct[common][:-1])
    widths = np.append(np.append(distinct, np.inf)[ends], distinct[common][1:]) - lows
    return float(lows[widths.argmin()]), _TENTHS_A_SCALE * float(widths.min())


@dataclass(frozen=True)
class Categories(Indicators):
    """Indicators for all the levels but the first."""

    levels: tuple[Any, ...]

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def encode(
        self, column: Coded, start: int, kept: Array | None, role: str = "covariate"
    ) -> Integers:
        """(rows,) positions in ``levels``, with -1 where the value is missing."""
        return self.places(column, start, kept, role).take(column.codes)

    def places(self, column: Coded, start: int, kept: Array | None, role: str) -> Integers:
        """The position of each of the column's own levels, and lastly -1 for missing values."""
        found = [*(self._places.get(level, -2) for level in column.levels), -1]
        places = np.array(found, np.int64)
        if -2 in found and (unseen := places[column.codes] == -2).any():
            row = int(unseen.argmax())
            known = quote(self.levels, 20)
            raise DataError(
                f"{role} {self.name!r} is {column.levels[column.codes[row]]!r} at row "
                f"{start + (row if kept is None else kept[row]):,}, a level that the fit did not "
                f"see (it saw {known}); map it to one of those, or fit again with it"
            )
        return places


def sorted_levels(levels: Collection[Any], order: Sequence[Any] = ()) -> tuple[Any, ...]:
    """Those in a given ``order``, then numbers by size, then text from a to z, in either case."""
    ranked = [level for level in order if level in levels]
    levels = set(levels).difference(ranked)
    text = sorted(level for level in levels if isinstance(level, str))
    numbers = sorted(level for level in levels if not isinstance(level, str))
    return (*ranked, *numbers, *sorted(text, key=str.casefold))
