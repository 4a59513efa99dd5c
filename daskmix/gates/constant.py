"""Weights that are the same for every row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from daskmix.core.arrays import Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import GatePiece
from daskmix.core.protocols import Assignment, Gate, GateTerm, LogDensity
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile

_LEAST_WEIGHT = 1e-100  # zero, but with a finite logarithm


@dataclass(frozen=True)
class Constant(Gate):
    """One weight for each component. If ``fixed``, they keep their starting values."""

    fixed: bool = False

    takes_covariates = False

    def without_fixed(self) -> "Constant":
        return Constant()

    def start(
        self, tile: Tile, assignment: Assignment, data_summary: DataSummary
    ) -> "ConstantTerm":
        return self.restore(ConstantTerm.proportional_to(assignment.counts).state())

    def restore(self, state: State) -> "ConstantTerm":
        return (_FixedWeights if self.fixed else ConstantTerm)(state["weights"])


@dataclass(frozen=True)
class ConstantTerm(GateTerm):
    weights: Floats

    @classmethod
    def proportional_to(cls, counts: Floats) -> "ConstantTerm":
        counts = np.maximum(counts, 0)
        return cls(np.maximum(counts / (counts.sum() or 1), _LEAST_WEIGHT))

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @property
    def n_parameters(self) -> int:
        return len(self.weights) - 1

    @property
    def width(self) -> int:
        return 0

    @property
    def degenerate(self) -> Flags:
        return self.weights <= _LEAST_WEIGHT

    @cached_property
    def _log_weights(self) -> Floats:
        return np.log(self.weights)

    def log_density(self, tile: Tile) -> LogDensity:
        return LogDensity(by_component=self._log_weights)

    def collect(self, tile: Tile, assignment: Assignment, memo: None) -> Statistics:
        return Statistics(assignment.counts)

    def update(self, statistics: Statistics) -> "ConstantTerm":
        return self.proportional_to(statistics.values)

    def natural(self, like: Statistics) -> Floats:
        return self._log_weights

    def take(self, components: Integers) -> "ConstantTerm":
        return self.proportional_to(self.weights[components])

    def state(self) -> State:
        return {"weights": self.weights}

    def expected_statistics(self, counts: Floats, like: Statistics) -> Statistics:
        return Statistics(self.weights * counts.sum())

    def mixing_weights(self) -> Floats:
        return self.weights

    def derivatives(self) -> GatePiece:
        return ConstantPiece(self, 0)


class _FixedWeights(ConstantTerm):
    @property
    def n_parameters(self) -> int:
        return 0

    def update(self, statistics: Statistics) -> Self:
        return self


@dataclass(frozen=True)
class ConstantPiece(GatePiece):
    term: ConstantTerm
    extra: float
    """The rows that a prior adds to each component."""

    columns, gated = 1, False

    def rows(self, tile: Tile, memo: None) -> tuple[Floats, Floats]:
        return np.ones((1, len(tile))), self.term.weights[:, None]

    def sums(self, tile: Tile, assignment: Assignment, memo: None) -> tuple[Floats, Floats]:
        return self._multinomial(assignment.counts)

    def prior(self) -> tuple[Floats, Floats]:
        return self._multinomial(self.extra * ~self.term.degenerate)

    def free(self) -> Flags:
        moving = np.arange(self.term.n_components) != self.term.weights.argmax()
        return moving & ~self.term.degenerate & (self.term.n_parameters > 0)

    def _multinomial(self, counts: Floats) -> tuple[Floats, Floats]:
        weights, total = self.term.weights, counts.sum()
        return counts - total * weights, total * (np.diag(weights) - np.outer(weights, weights))
