"""Weights under a symmetric Dirichlet prior."""

import math
from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.arrays import Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import GatePiece
from daskmix.core.options import check_number
from daskmix.core.protocols import Assignment, Gate
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.gates.constant import ConstantPiece, ConstantTerm


@dataclass(frozen=True)
class Dirichlet(Gate):
    """The posterior mode of weights that are the same for every row.

    Parameters
    ----------
    concentration : float
        Each component counts ``concentration - 1`` rows more than it has. Above 1, the weights
        are drawn together. Below 1, components that add too little likelihood are emptied and
        dropped. Minus half the number of parameters in a component is about as strict as BIC.
        For full covariances in two dimensions, that is -2.5.
    """

    concentration: float

    takes_covariates = False

    def __post_init__(self) -> None:
        check_number("concentration", self.concentration, least=-1e12)

    @property
    def empties(self) -> bool:
        return self.concentration < 1

    def start(
        self, tile: Tile, assignment: Assignment, data_summary: DataSummary
    ) -> "DirichletTerm":
        return self.restore(ConstantTerm.proportional_to(assignment.counts).state())

    def restore(self, state: State) -> "DirichletTerm":
        return DirichletTerm(state["weights"], self.concentration - 1)

    def dirichlet_concentration(self) -> float:
        return self.concentration


@dataclass(frozen=True)
class DirichletTerm(ConstantTerm):
    extra: float
    """The rows that the prior adds to each component."""

    def update(self, statistics: Statistics) -> "DirichletTerm":
        counts = statistics.values
        sizes = counts + self.extra if counts.max() + self.extra > 0 else counts == counts.max()
        return replace(self, weights=ConstantTerm.proportional_to(sizes * 1.0).weights)

    def penalty(self, counts: Floats) -> float:
        """Sizes are counted in rows, so that an empty component costs what an absent one does."""
        sizes = self._log_weights[~self.degenerate] + math.log(counts.sum())
        return -self.extra * float(np.sum(sizes))

    def take(self, components: Integers) -> "DirichletTerm":
        return replace(self, weights=ConstantTerm(self.weights).take(components).weights)

    def derivatives(self) -> GatePiece:
        return ConstantPiece(self, self.extra)
