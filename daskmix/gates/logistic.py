"""Weights that are a softmax of linear functions of the covariates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import GatePiece
from daskmix.core.errors import DataError
from daskmix.core.options import check_number
from daskmix.core.protocols import Assignment, Gate, GateTerm, LogDensity
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.design import Design, indicator_columns

MOST_COEFFICIENTS = 2000
_DAMPING = 1e-12
_FAR = 30.0  # standardised values beyond which a few rows can hold a slope at zero
_STARTING_STEPS = 4
_LONGEST_STEP = 5.0  # in standardised log odds; Newton's quadratic means nothing further out


@dataclass(frozen=True)
class Logistic(Gate):
    """Multinomial logistic weights.

    Parameters
    ----------
    l2 : float, default=0.01
        The precision of a normal prior on the slopes of the standardised covariates and on the
        effects of levels. It keeps them finite when a covariate separates the components, and
        does not depend on which component or level is the baseline. ``0`` is maximum likelihood.
        A covariate is standardised by its standard deviation, unless that is over 20 times the
        shortest interval that holds a tenth of the rows. The scale is then 4 times that
        interval, so that the prior stays weak on skewed covariates. Spline knots far out in a tail
        are treated likewise.
    """

    l2: float = 0.01

    def __post_init__(self) -> None:
        check_number("l2", self.l2)

    def start(
        self, tile: Tile, assignment: Assignment, data_summary: DataSummary
    ) -> "LogisticTerm":
        """The intercepts alone, unless some rows lie far out. Updates find the slopes."""
        shape = (len(assignment.counts), Design(tile.take(slice(0))).columns)
        if (shape[0] - 1) * shape[1] > MOST_COEFFICIENTS:
            raise DataError(
                f"the gate would have {(shape[0] - 1) * shape[1]:,} coefficients ({shape[1]:,} "
                f"columns for each component after the first), and the limit is "
                f"{MOST_COEFFICIENTS:,}; group rare levels, or use fewer covariates or components"
            )
        logs = np.log(assignment.counts / assignment.counts.sum() + 1e-10)
        coefficients = np.zeros(shape)
        coefficients[:, 0] = logs - logs[0]
        term = LogisticTerm(self, coefficients, tile.levels)
        if tile.covariates is None or abs(tile.covariates).max() < _FAR**2:
            return term
        return _robust_start(term, tile, assignment)

    def restore(self, state: State) -> "LogisticTerm":
        return LogisticTerm(self, state["coefficients"], tuple(map(int, state["levels"])))


class Quadratic(Statistics):
    """The gate has no finite sufficient statistic, so a pass gives a quadratic about the anchor.

    The first row of ``values`` is the gradient. The others are minus the Hessian.
    """

    __slots__ = ()
    anchor: Floats

    def _shifted(self, offset: Floats) -> Floats:
        values = self.values.copy()
        values[0] += values[1:] @ offset
        return values


@dataclass(frozen=True)
class LogisticTerm(GateTerm):
    gate: Logistic
    coefficients: Floats
    """(K, q), for the columns of ``Design``. The first row is zero."""
    levels: tuple[int, ...]

    exact = False

    @property
    def n_components(self) -> int:
        return len(self.coefficients)

    @property
    def n_parameters(self) -> int:
        return self._free.size

    @property
    def width(self) -> int:
        return self.n_components * (self.n_components + 3) // 2

    @cached_property
    def _free(self) -> Floats:
        return self.coefficients[1:].ravel()

    def _precisions(self) -> tuple[Floats, Floats]:
        """The factors of the prior's precision: across components, and across columns."""
        components, columns = self.coefficients.shape
        by_column = np.eye(columns)
        by_column[0, 0] = 0
        numeric = columns - 1 - sum(count - 1 for count in self.levels)
        for place, count in zip(indicator_columns(numeric, self.levels), self.levels, strict=True):
            by_column[place, place] -= 1 / count
        return np.eye(components - 1) - 1 / components, self.gate.l2 * by_column

    def log_density(self, tile: Tile) -> LogDensity:
        kernels, design = kernels_for(tile.x), Design(tile)
        logits = design.apply(self.coefficients)
        weights = kernels.namespace(logits).asarray(logits, copy=True)
        log_norm, _, _ = kernels.normalize(weights, np.zeros(self.n_components), None, -100.0, True)
        logits -= log_norm  # now, since huge logits would swallow the other terms' digits
        return LogDensity(logits, memo=(design, weights))

    def collect(self, tile: Tile, assignment: Assignment, memo: tuple[Design, Array]) -> Quadratic:
        """With p the weights, minus the Hessian is the Laplacian of the sums of p_k p_l z z'."""
        (design, weights), (components, columns) = memo, self.coefficients.shape
        size = self._free.size
        if not size:
            return Quadratic(np.zeros((1, 0)), self._free)
        xp = kernels_for(tile.x).namespace(tile.x)
        expected = weights if tile.weights is None else weights * tile.weights
        gradient = design.sums(assignment.responsibilities[1:, :] - expected[1:, :])
        pairs = xp.concat([expected[k, :] * weights[:k, :] for k in range(1, components)], axis=0)
        blocks = np.zeros((components, components, columns, columns))
        later, earlier = np.tril_indices(components, -1)
        blocks[later, earlier] = blocks[earlier, later] = -design.squares(pairs)
        np.einsum("kkij->kij", blocks)[...] = -blocks.sum(axis=1)
        information = blocks[1:, 1:].transpose(0, 2, 1, 3).reshape(size, size)
        return Quadratic(np.vstack([gradient.ravel(), information]), self._free)

    def update(self, statistics: Quadratic) -> Self:
        """One Newton step, of limited length."""
        if not self._free.size:
            return self
        information, precision = statistics.values[1:], np.kron(*self._precisions())
        gradient = statistics.values[0] + information @ (statistics.anchor - self._free)
        step = _solve(information + precision, gradient - precision @ self._free)
        step = step.reshape(self.n_components - 1, -1)
        coefficients = self.coefficients.copy()
        coefficients[1:] += step * (_LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP))
        return replace(self, coefficients=coefficients)

    def natural(self, like: Quadratic) -> Floats:
        offset = self._free - like.anchor
        return np.vstack([offset, np.outer(offset, -0.5 * offset)])

    def penalty(self, counts: Floats) -> float:
        by_component, by_column = self._precisions()
        free = self.coefficients[1:]
        return 0.5 * float(np.vdot(by_component @ free, free @ by_column))

    def toward(self, other: Self, fraction: float) -> Self:
        step = other.coefficients - self.coefficients
        return replace(self, coefficients=self.coefficients + fraction * step)

    def take(self, components: Integers) -> Self:
        coefficients = self.coefficients[components]
        return replace(self, coefficients=coefficients - coefficients[0])

    def state(self) -> State:
        return {"coefficients": self.coefficients, "levels": np.array(self.levels, np.int64)}

    def expected_statistics(self, counts: Floats, like: Quadratic) -> Quadratic:
        information = like.values[1:]
        return like.with_values(np.vstack([information @ (self._free - like.anchor), information]))

    def design_coefficients(self) -> Floats:
        return self.coefficients

    def derivatives(self) -> GatePiece:
        return LogisticPiece(self)


class LogisticPiece(GatePiece):
    gated = True

    def __init__(self, term: LogisticTerm) -> None:
        self._term, (components, self.columns) = term, term.coefficients.shape
        # Raising the first component's coefficients is the same as lowering all the others'.
        self._contrasts = np.vstack([-np.ones((1, components - 1)), np.eye(components - 1)])

    def _with_baseline(self, gradient: Floats, information: Floats) -> tuple[Floats, Floats]:
        spread = np.kron(self._contrasts, np.eye(self.columns))
        return spread @ gradient, spread @ information @ spread.T

    def rows(self, tile: Tile, memo: tuple[Design, Array]) -> tuple[Floats, Floats]:
        return memo[0].apply(np.eye(self.columns)), memo[1]

    def sums(
        self, tile: Tile, assignment: Assignment, memo: tuple[Design, Array]
    ) -> tuple[Floats, Floats]:
        values = self._term.collect(tile, assignment, memo).values
        return self._with_baseline(values[0], values[1:])

    def prior(self) -> tuple[Floats, Floats]:
        precision = np.asarray(np.kron(*self._term._precisions()), np.float64)
        return self._with_baseline(-precision @ self._term._free, precision)

    def free(self) -> Flags:
        return (np.arange(self._term.n_components) > 0) & ~self._term.degenerate


def _robust_start(flat: LogisticTerm, tile: Tile, assignment: Assignment) -> LogisticTerm:
    """The best of the fits to covariates that are winsorised more and less.

    At a slope of zero the furthest rows have nearly all the curvature, so Newton's steps are too
    short to gain anything. Under a rough slope their weights are 0 or 1, and they have none.
    """
    kernels, terms = kernels_for(tile.x), [flat]
    xp, values = kernels.namespace(tile.x), kernels.to_host(tile.covariates)
    limits = np.maximum(np.quantile(np.abs(values), [0, 0.75, 0.98], axis=1), _FAR)
    for limit in np.unique(limits, axis=0)[:, :, None]:
        term, near = flat, replace(tile, covariates=xp.asarray(np.clip(values, -limit, limit)))
        for _ in range(_STARTING_STEPS):
            term = term.update(term.collect(near, assignment, term.log_density(near).memo))
        terms.append(term)

    def brier_score(term: LogisticTerm) -> float:
        """Unlike the likelihood, it lets no single row decide."""
        weights = term.log_density(tile).memo[1]
        targets = assignment.responsibilities
        return float(xp.sum(weights * (weights * xp.sum(targets, axis=0) - 2 * targets)))

    return min(terms, key=brier_score)


def _solve(curvature: Floats, gradient: Floats) -> Floats:
    """An uphill Newton step, also for collinear covariates or indefinite curvature."""
    from scipy.linalg import lapack

    # With a unit diagonal, a column of huge values does not damp the steps of the others.
    roots = np.sqrt(np.maximum(np.abs(curvature.diagonal()), 1e-100))
    curvature, gradient = curvature / roots / roots[:, None], gradient / roots
    _, step, failed = lapack.dposv(curvature + _DAMPING * np.eye(len(gradient)), gradient)
    if failed:
        values, vectors = np.linalg.eigh(curvature)
        step = vectors @ (gradient @ vectors / (np.abs(values) + _DAMPING))
    return step / roots
