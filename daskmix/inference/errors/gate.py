"""The weights, as a softmax of linear functions of a design z. Without covariates, z is 1."""

from typing import Any

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.core.protocols import Assignment, Term
from daskmix.core.tile import Tile
from daskmix.gates.constant import ConstantTerm
from daskmix.gates.logistic import LogisticTerm


class Softmax:
    """The coordinates are (K, q) coefficients, with the baseline's among them."""

    def __init__(self, term: Term) -> None:
        if not isinstance(term, ConstantTerm | LogisticTerm):
            raise ValueError(f"standard errors do not know the gate {type(term).__name__}")
        self._term = term
        self.gated = isinstance(term, LogisticTerm)
        self.columns = term.coefficients.shape[1] if isinstance(term, LogisticTerm) else 1

    def rows(self, tile: Tile, memo: Any) -> tuple[Floats, Floats]:
        """The (q, rows) design, and (K, rows) or (K, 1) weights."""
        if isinstance(self._term, ConstantTerm):
            return np.ones((1, len(tile))), self._term.weights[:, None]
        return memo[0].apply(np.eye(self.columns)), memo[1]

    def sums(self, tile: Tile, assignment: Assignment, memo: Any) -> tuple[Floats, Floats]:
        """The gradient and the information, if the rows' components were known."""
        if isinstance(self._term, ConstantTerm):
            return _multinomial(self._term.weights, assignment.counts)
        values, spread = self._term.collect(tile, assignment, memo).values, self._with_baseline()
        return spread @ values[0], spread @ values[1:] @ spread.T

    def _with_baseline(self) -> Floats:
        """Raising the first component's coefficients is the same as lowering all the others'."""
        others = self._term.n_components - 1
        contrasts = np.vstack([-np.ones((1, others)), np.eye(others)])
        return np.asarray(np.kron(contrasts, np.eye(self.columns)), np.float64)

    def prior(self) -> tuple[Floats, Floats]:
        term = self._term
        if isinstance(term, ConstantTerm):
            return _multinomial(term.weights, getattr(term, "extra", 0) * ~term.degenerate)
        precision, spread = np.kron(*term._precisions()), self._with_baseline()
        return -spread @ precision @ term.coefficients[1:].ravel(), spread @ precision @ spread.T

    def free(self) -> Flags:
        """(K,) the components whose coefficients move."""
        term = self._term
        baseline = term.weights.argmax() if isinstance(term, ConstantTerm) else 0
        moving = np.arange(term.n_components) != baseline
        return moving & ~term.degenerate & (term.n_parameters > 0)


def _multinomial(weights: Floats, counts: Floats) -> tuple[Floats, Floats]:
    total = counts.sum()
    return counts - total * weights, total * (np.diag(weights) - np.outer(weights, weights))
