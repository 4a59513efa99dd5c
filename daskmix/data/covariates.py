"""How each covariate becomes columns of the gate's design, the same way in every chunk."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskmix.core.arrays import Array, Floats, Integers
from daskmix.core.errors import DataError
from daskmix.data.block import Coded

SECONDS_A_DAY = 86_400.0


@dataclass(frozen=True)
class Numeric:
    """Standardised inside. Users see coefficients of ``(value - origin) / unit``."""

    name: str
    centre: float
    scale: float
    origin: float = 0.0
    unit: float = 1.0

    @property
    def columns(self) -> list[str]:
        if self.unit != SECONDS_A_DAY:
            return [self.name]
        return [f"{self.name} (days since {np.datetime64(int(self.origin), 's')})"]

    def encode(self, values: Floats) -> Floats:
        """(columns, rows) standardised values."""
        return ((values - self.centre) / self.scale)[None]

    def in_own_units(self, slopes: Floats) -> tuple[Floats, Floats]:
        """The (K, columns) slopes as users see them, and the (K,) change in the intercepts."""
        return slopes * (self.unit / self.scale), slopes[:, 0] * (
            self.origin - self.centre
        ) / self.scale


@dataclass(frozen=True)
class Categorical:
    """Indicators for all the levels but the first."""

    name: str
    levels: tuple[Any, ...]

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels[1:]]

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def encode(
        self, column: Coded, start: int, kept: Array | None, role: str = "covariate"
    ) -> Integers:
        """(rows,) positions in ``levels``, with -1 where the value is missing."""
        return self.places(column, start, kept, role).take(column.codes)

    def places(self, column: Coded, start: int, kept: Array | None, role: str) -> Integers:
        """The position of each of the column's own levels, and last -1 for its gaps."""
        found = [*(self._places.get(level, -2) for level in column.levels), -1]
        places = np.array(found, np.int64)
        if -2 in found and (unseen := places[column.codes] == -2).any():
            row = int(unseen.argmax())
            known = ", ".join(map(repr, self.levels[:20])) + ", ..." * (len(self.levels) > 20)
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
