"""Poisson components."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers
from daskmix.core.profile import Profile
from daskmix.core.protocols import Assignment, Components, Family, LogDensity
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for

_LEAST_RATE = 1e-100  # zero, but with a finite logarithm


@dataclass(frozen=True)
class Poisson(Family):
    """Counts, independent within a component."""

    support = "a count: a whole number, not negative"

    def allows(self, x: Array) -> Array:
        return (x >= 0) & (x == kernels_for(x).namespace(x).floor(x))

    def start(self, tile: Tile, assignment: Assignment, profile: Profile) -> "PoissonTerm":
        blank = PoissonTerm(np.ones((len(assignment.counts), len(tile.x))))
        return blank.update(blank.collect(tile, assignment, None))

    def restore(self, state: Mapping[str, Any]) -> "PoissonTerm":
        return PoissonTerm(state["rates"])


@dataclass(frozen=True)
class PoissonTerm(Components):
    """Statistics are (2, K, d): how many counts there were, and their sum."""

    rates: Floats

    @property
    def n_components(self) -> int:
        return len(self.rates)

    @property
    def n_parameters(self) -> int:
        return self.rates.size

    @property
    def degenerate(self) -> Flags:
        zero = self.rates <= _LEAST_RATE
        return (zero > zero.all(axis=0)).any(axis=1)

    def log_density(self, tile: Tile) -> LogDensity:
        kernels = kernels_for(tile.x)
        log_rates = kernels.namespace(tile.x).asarray(np.log(self.rates))
        return LogDensity(log_rates @ tile.x, -self.rates.sum(1), -kernels.log_factorials(tile.x))

    def collect(self, tile: Tile, assignment: Assignment, memo: Any) -> Statistics:
        values = np.empty((2, *self.rates.shape))
        values[0] = assignment.counts[:, None]
        values[1] = kernels_for(tile.x).to_host(assignment.responsibilities @ tile.x.T)
        return Statistics(values)

    def update(self, statistics: Statistics) -> "PoissonTerm":
        counts, sums = statistics.values
        return PoissonTerm(np.maximum(sums / np.where(counts > 0, counts, np.inf), _LEAST_RATE))

    def natural(self, like: Statistics) -> Floats:
        return np.array([-self.rates, np.log(self.rates)])

    def take(self, components: Integers) -> "PoissonTerm":
        return PoissonTerm(self.rates[components])

    def state(self) -> dict[str, Any]:
        return {"rates": self.rates}

    def parameters(self) -> dict[str, tuple[tuple[str, ...], Floats]]:
        return {"rates": (("feature",), self.rates)}

    def marginals(self) -> tuple[Floats, Floats]:
        return self.rates, np.sqrt(self.rates)

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Integers:
        return rng.poisson(self.rates[component], (rows, self.rates.shape[1]))
