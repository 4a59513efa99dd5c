"""Categorical components: latent classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers
from daskmix.core.profile import Profile
from daskmix.core.protocols import Assignment, Components, Family, Levels, Line, LogDensity
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.bundles import bundles_of

_ZERO = 1e-100  # but with a finite logarithm
_SMOOTHING = 1e-3  # EM never leaves a probability of zero, so no start has one


@dataclass(frozen=True)
class Categorical(Family):
    """Text, categorical or integer columns, independent within a component.

    ``probabilities`` has one entry for each level of each column.
    """

    names = ("probabilities",)
    discrete = True
    categorical = True

    def start(self, tile: Tile, assignment: Assignment, profile: Profile) -> "CategoricalTerm":
        sizes = np.array([len(levels) for levels in profile.levels])
        blank = CategoricalTerm(np.empty(0), sizes)
        counts = blank.collect(tile, assignment, blank.codes(tile)).values
        return blank.update(Statistics(counts + _SMOOTHING * counts.mean(axis=1, keepdims=True)))

    def restore(self, state: Mapping[str, Any]) -> "CategoricalTerm":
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

    def lifted(self, counts: Floats) -> "CategoricalTerm":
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
        return Statistics(bundles_of(self.tallies).counts(assignment.responsibilities, memo))

    def update(self, statistics: Statistics) -> Self:
        """A count that extrapolation takes below zero is reflected, so that it can recover."""
        counts = np.abs(statistics.values)
        totals = np.add.reduceat(counts, self._firsts, axis=1).repeat(self.sizes, axis=1)
        shares = np.where(
            totals > 0, counts / np.maximum(totals, 1e-300), 1 / self.sizes.repeat(self.sizes)
        )
        shares[statistics.values.sum(axis=1) <= 0] = 0
        return type(self)(np.maximum(shares, _ZERO), self.sizes)

    def natural(self, like: Statistics) -> Floats:
        return np.log(self.probabilities)

    def take(self, components: Integers) -> Self:
        return replace(self, probabilities=self.probabilities[components])

    def state(self) -> dict[str, Any]:
        return {"probabilities": self.probabilities, "sizes": self.sizes}

    def parameters(self) -> dict[str, tuple[tuple[str, ...], Floats]]:
        return {"probabilities": (("level",), self.probabilities)}

    def coordinates(self, names: Sequence[str], levels: Levels) -> dict[str, list[str]]:
        pairs = zip(names, levels, strict=True)
        return {"level": [f"{name}={level}" for name, own in pairs for level in own]}

    def table(self, names: Sequence[str], levels: Levels) -> list[Line]:
        labels = self.coordinates(names, levels)["level"]
        return list(map(Line, labels, self.probabilities.T.round(6)))

    def marginals(self) -> tuple[Floats, Floats]:
        """Of the positions among the levels."""
        means, squares = (
            np.column_stack([own @ np.arange(own.shape[1]) ** power for own in self._by_column])
            for power in (1, 2)
        )
        return means, np.sqrt(np.maximum(squares - means**2, 0))

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Array:
        shares = (own[component] / own[component].sum() for own in self._by_column)
        return np.column_stack([rng.choice(len(own), rows, p=own) for own in shares])
