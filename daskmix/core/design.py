"""Building design matrices: the gate's from its covariates, and a regression's from predictors.

Inside, a design is [1, columns of the numeric terms, indicators], and a tile holds only the levels
for the indicators. Users see the terms in their own order and units. ``kernels.design`` multiplies.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Generic, Protocol, TypeVar

import numpy as np

from daskmix.core.arrays import Array, Floats, Integers
from daskmix.core.tile import Tile

SECONDS_A_DAY = 86_400.0


def lacking_key(covariate: str) -> str:
    """The key, among a tile's inputs, of the flags of the rows that lack a covariate."""
    return f"lacks {covariate}"


class NumericTerm(Protocol):
    """How one numeric column enters a design: as a line, a spline or a cycle."""

    @property
    def name(self) -> str:
        """The column's name."""

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it makes."""

    def encode(self, values: Floats) -> Floats:
        """The (columns, rows) part of the design, from (rows,) values."""

    def derivative(self, values: Floats) -> Floats:
        """The (columns, rows) derivative of ``encode``."""

    def in_own_units(self, slopes: Floats) -> tuple[Floats, Floats]:
        """The (K, columns) slopes as users see them, and the (K,) change in the intercepts."""


@dataclass(frozen=True)
class Numeric:
    """Standardised inside. Users see coefficients of ``(value - origin) / unit``."""

    name: str
    centre: float
    scale: float
    origin: float = 0.0
    unit: float = 1.0
    quantiles: tuple[float, ...] = ()
    """Evenly spaced ones, if ``centre`` and ``scale`` describe only where the values crowd."""

    @property
    def columns(self) -> list[str]:
        if self.unit != SECONDS_A_DAY:
            return [self.name]
        return [f"{self.name} (days since {np.datetime64(int(self.origin), 's')})"]

    def encode(self, values: Floats) -> Floats:
        return ((values - self.centre) / self.scale)[None]

    def derivative(self, values: Floats) -> Floats:
        return np.full((1, len(values)), 1 / self.scale)

    def in_own_units(self, slopes: Floats) -> tuple[Floats, Floats]:
        change = slopes[:, 0] * (self.origin - self.centre) / self.scale
        return slopes * (self.unit / self.scale), change


@dataclass(frozen=True)
class Indicators:
    """A categorical column, with an indicator for every level but the first."""

    name: str
    levels: Sequence[object]

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels[1:]]


_Term = TypeVar("_Term", bound=NumericTerm | Indicators)


@dataclass(frozen=True)
class DesignBuilder(Generic[_Term]):
    """The terms of a design, in the user's order."""

    terms: tuple[_Term, ...]

    @property
    def columns(self) -> list[str]:
        """The names of the columns, as users see them."""
        return ["intercept", *(name for term in self.terms for name in term.columns)]

    @cached_property
    def places(self) -> list[tuple[_Term, slice]]:
        """The terms in the order of a tile's design, each with its columns there."""
        ordered = sorted(self.terms, key=lambda term: isinstance(term, Indicators))
        edges = pairwise(accumulate(map(_width, ordered), initial=1))
        return [(term, slice(*ends)) for term, ends in zip(ordered, edges, strict=True)]

    @cached_property
    def columns_by_name(self) -> dict[str, Integers]:
        """The columns of a tile's design that each column of the input makes, in all its terms."""
        found: dict[str, list[int]] = {term.name: [] for term in self.terms}
        for term, place in self.places:
            found[term.name] += range(place.start, place.stop)
        return {name: np.array(columns, np.int64) for name, columns in found.items()}

    def add_to(self, tile: Tile, values: Iterable[Array], xp: ModuleType) -> None:
        """Give a tile its design, from each term's (rows,) numbers or positions among levels."""
        numeric, codes = [], []
        for term, own in zip(self.terms, values, strict=True):
            if isinstance(term, Indicators):
                codes.append(own)
                tile.levels += (len(term.levels),)
            else:
                numeric.append(term.encode(own))
        if numeric:
            tile.covariates = xp.asarray(np.concatenate(numeric), dtype=xp.float64)
        if codes:
            tile.codes = xp.asarray(np.stack(codes), dtype=xp.int64)

    def in_own_units(self, coefficients: Floats) -> Floats:
        """Reorder and rescale (K, q) coefficients of a tile's design to match ``columns``."""
        intercepts, found = coefficients[:, 0].copy(), {}
        for term, place in self.places:
            slopes = coefficients[:, place]
            if not isinstance(term, Indicators):
                slopes, change = term.in_own_units(slopes)
                intercepts += change
            found[id(term)] = slopes
        return np.column_stack([intercepts, *(found[id(term)] for term in self.terms)]) + 0.0


def _width(term: NumericTerm | Indicators) -> int:
    return len(term.levels) - 1 if isinstance(term, Indicators) else len(term.columns)
