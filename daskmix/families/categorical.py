"""Categorical components: latent classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import AT_THE_EDGE, Chart, Derivatives, Piece, Range, Reported
from daskmix.core.marginals import Marginal
from daskmix.core.protocols import (
    Assignment,
    Comparable,
    Components,
    Family,
    Levels,
    Line,
    LogDensity,
    Parameters,
)
from daskmix.core.statistics import Counts, Statistics
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.categories import bundles_of

_ZERO = 1e-100  # but with a finite logarithm
_IMPOSSIBLE = 1e-12  # a smaller probability is on the boundary
_SMOOTHING = 1e-3  # EM never leaves a probability of zero, so no start has one


@dataclass(frozen=True)
class Categorical(Family):
    """Text, categorical or integer columns, independent within a component.

    ``probabilities`` has one entry for each level of each column.

    Notes
    -----
    By default every text, categorical and numeric column is a feature, with at most 2,000 levels.
    ``params_.level`` labels the probabilities as ``column=level``. Prediction refuses a level that
    the fit did not see. The classes are not identified if fewer than three columns vary, or if
    there are more parameters than their table has free cells; ``fit`` then warns.
    """

    names = ("probabilities",)
    discrete = True
    categorical = True

    def start(
        self, tile: Tile, assignment: Assignment, data_summary: DataSummary
    ) -> "CategoricalTerm":
        sizes = np.array([len(levels) for levels in data_summary.levels])
        blank = CategoricalTerm(np.empty(0), sizes)
        counts = blank.collect(tile, assignment, blank.codes(tile)).values
        return blank.update(Statistics(counts + _SMOOTHING * counts.mean(axis=1, keepdims=True)))

    def restore(self, state: State) -> "CategoricalTerm":
        return CategoricalTerm(state["probabilities"], state["sizes"])

    def with_parameters(self, like: Components, values: Mapping[str, Floats]) -> "CategoricalTerm":
        term = self.restore({**like.state(), **values})
        if any(np.abs(own.sum(axis=1) - 1).max() > 1e-6 for own in term._by_column):
            raise ValueError("the probabilities of each column must sum to 1 in each component")
        return term


@dataclass(frozen=True)
class CategoricalTerm(Components):
    """Statistics are counts, shaped like the probabilities."""

    probabilities: Floats
    """(K, levels of all the columns)"""
    sizes: Integers
    """(d,) how many levels each column has."""

    @property
    def n_components(self) -> int:
        return len(self.probabilities)

    @property
    def n_parameters(self) -> int:
        return self.n_components * int((self.sizes - 1).sum())

    @property
    def n_cells(self) -> int:
        return len(self.sizes)

    @property
    def width(self) -> int:
        return self.n_components + len(self.sizes)

    @property
    def tallies(self) -> tuple[int, ...]:
        return tuple(self.sizes.tolist())

    @cached_property
    def _firsts(self) -> Integers:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def degenerate(self) -> Flags:
        return (self.probabilities <= _ZERO).all(axis=1)

    @cached_property
    def _by_column(self) -> list[Floats]:
        return np.split(self.probabilities, self._firsts[1:], axis=1)

    @cached_property
    def _table(self) -> Floats:
        return bundles_of(self.tallies).table(np.log(self.probabilities))

    def smoothed(self, counts: Floats) -> "CategoricalTerm":
        least = 0.1 / np.maximum(counts, 1)[:, None]
        if (self.probabilities >= least).all():
            return self
        return self.update(Statistics(np.maximum(self.probabilities, least)))

    def codes(self, tile: Tile) -> Array:
        return bundles_of(self.tallies).codes(tile.x, tile.gaps)

    def log_density(self, tile: Tile) -> LogDensity:
        kernels, codes = kernels_for(tile.x), self.codes(tile)
        values = kernels.namespace(tile.x).zeros((self.n_components, len(tile)))
        kernels.add_lookup(values, self._table, codes)
        return LogDensity(values, memo=codes)

    def collect(self, tile: Tile, assignment: Assignment, memo: Array) -> Statistics:
        return Counts(bundles_of(self.tallies).counts(assignment.responsibilities, memo))

    def update(self, statistics: Statistics) -> Self:
        """A count that extrapolation takes below zero is reflected, so that it can recover."""
        counts = np.abs(statistics.values)
        totals = np.add.reduceat(counts, self._firsts, axis=1).repeat(self.sizes, axis=1)
        uniform = 1 / self.sizes.repeat(self.sizes)
        probabilities = np.where(totals > 0, counts / np.maximum(totals, 1e-300), uniform)
        probabilities[statistics.values.sum(axis=1) <= 0] = 0
        return type(self)(np.maximum(probabilities, _ZERO), self.sizes)

    def natural(self, like: Statistics) -> Floats:
        return np.log(self.probabilities)

    def take(self, components: Integers) -> Self:
        return replace(self, probabilities=self.probabilities[components])

    def state(self) -> State:
        return {"probabilities": self.probabilities, "sizes": self.sizes}

    def parameters(self) -> Parameters:
        return {"probabilities": (("level",), self.probabilities)}

    def coordinates(self, names: Sequence[str], levels: Levels) -> dict[str, list[str]]:
        pairs = zip(names, levels, strict=True)
        return {"level": [f"{name}={level}" for name, own in pairs for level in own]}

    def table(self, names: Sequence[str], levels: Levels) -> list[Line]:
        labels = self.coordinates(names, levels)["level"]
        return list(map(Line, labels, self.probabilities.T.round(6)))

    def marginals(self) -> tuple[Floats, Floats]:
        """The means and standard deviations of the positions among the levels."""
        means, squares = (
            np.column_stack([own @ np.arange(own.shape[1]) ** power for own in self._by_column])
            for power in (1, 2)
        )
        return means, np.sqrt(np.maximum(squares - means**2, 0))

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Array:
        columns = (own[component] / own[component].sum() for own in self._by_column)
        return np.column_stack([rng.choice(len(own), rows, p=own) for own in columns])

    def expected_statistics(self, counts: Floats, like: Statistics) -> Statistics:
        return Statistics(self.probabilities * counts[:, None])

    def parameter_ranges(self) -> dict[str, Range]:
        return {"probabilities": Range.PROBABILITY}

    def invalid_parameters(self) -> list[str]:
        totals = np.add.reduceat(self.probabilities, self._firsts, axis=1)
        valid = self.probabilities.min() >= 0 and (abs(totals - 1) < 1e-6).all()
        return [] if valid else ["probabilities"]

    def comparable_parameters(self) -> dict[str, Comparable]:
        columns = np.arange(len(self.sizes)).repeat(self.sizes)
        return {"probabilities": Comparable(("level",), self.probabilities, False, columns, True)}

    def derivatives(self, component: int, counts: Floats, family: Family) -> Piece:
        return CategoricalPiece(self, component)

    def marginal_distribution(self, feature: int) -> Marginal:
        return _marginal_from(self._by_column[feature])

    def has_independent_features(self) -> bool:
        return True


class CategoricalPiece(Piece):
    """The coordinates are each level's log odds against the most probable level of its column."""

    def __init__(self, term: CategoricalTerm, component: int) -> None:
        self._probabilities, self._sizes = term.probabilities[component], term.sizes
        self._columns = np.arange(len(term.sizes)).repeat(term.sizes)
        firsts = np.cumsum(term.sizes) - term.sizes
        baselines = np.lexsort((-self._probabilities, self._columns))[firsts]
        self._free = np.delete(np.arange(len(self._columns)), baselines)
        self._levels = self._free - firsts[self._columns[self._free]]
        self.size = len(self._free)

    def _jacobian(self) -> Floats:
        p, free = self._probabilities, self._free
        together = self._columns[:, None] == self._columns[free]
        return p[:, None] * ((np.arange(len(p))[:, None] == free) - together * p[free])

    def derivatives(self, x: Floats, has_nan: bool, weights: Floats, wanted: int) -> Derivatives:
        columns, seen = self._columns[self._free], ~np.isnan(x)
        p, codes = self._probabilities[self._free], np.where(seen, x, self._sizes[:, None])
        pairs = zip(codes.astype(np.intp), self._sizes, strict=True)
        counts = np.concatenate([np.bincount(own, weights, size + 1)[:-1] for own, size in pairs])
        totals = (seen @ weights)[columns]
        chosen = x[columns, :wanted] == self._levels[:, None]
        return Derivatives(
            counts[self._free] - totals * p,
            totals[:, None] * self._jacobian()[self._free],
            (chosen - p[:, None] * seen[columns, :wanted]).T,
        )

    def chart(self) -> Chart:
        blocked = self._probabilities[self._free] < _IMPOSSIBLE
        return Chart(np.eye(self.size), np.zeros(self.size, int), blocked=blocked)

    def reported(self) -> list[Reported]:
        possible = self._probabilities >= _IMPOSSIBLE
        certain = (np.bincount(self._columns, possible) == 1) & (self._sizes > 1)
        bounded = ~possible | certain[self._columns]
        return [Reported(self._jacobian(), Range.PROBABILITY, bounded, AT_THE_EDGE)]


def _marginal_from(probabilities: Floats) -> Marginal:
    levels, padded = probabilities.shape[1], np.pad(probabilities, ((0, 0), (1, 0)))
    totals = padded.cumsum(axis=1)

    def places(x: Floats) -> Integers:
        return np.searchsorted(np.arange(levels), x, side="right")

    return Marginal(
        lambda x: padded[:, places(x)] * (x == places(x) - 1), lambda x: totals[:, places(x)], True
    )
