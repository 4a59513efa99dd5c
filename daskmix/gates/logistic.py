"""Weights that are a softmax of linear functions of the covariates."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import GatePiece
from daskmix.core.errors import DataError
from daskmix.core.options import check_choice, check_number
from daskmix.core.protocols import Assignment, Gate, GateTerm, LogDensity
from daskmix.core.tile import Tile
from daskmix.gates.newton import BorderedQuadratic, CrossedQuadratic, Prior, Quadratic, laplacian
from daskmix.kernels import kernels_for
from daskmix.kernels.design import Design, indicator_columns, other_columns

MOST_COEFFICIENTS = 2000
MOST_SUMS = 5_000_000
_FEWEST_ELIMINATED = 200  # with fewer coefficients of levels, the whole matrix may be quicker
_WIDEST_BORDER = 400  # coefficients; beyond them, exact steps cost more than the few they save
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
    missing : {"skip", "level"}, default="skip"
        What the fit does with a row that lacks a categorical covariate. ``"level"`` gives it the
        level ``"(missing)"``, which comes last. A covariate has that level only if the fit, or a
        stream's first batch, has such rows. A row that lacks a number or a time is always skipped.
    """

    l2: float = 0.01
    missing: str = "skip"

    def __post_init__(self) -> None:
        check_number("l2", self.l2)
        check_choice("missing", self.missing, ["skip", "level"])

    @property
    def missing_is_level(self) -> bool:
        return self.missing == "level"

    def start(
        self, tile: Tile, assignment: Assignment, data_summary: DataSummary
    ) -> "LogisticTerm":
        """The intercepts alone, unless some rows lie far out. Updates find the slopes."""
        shape = (len(assignment.counts), Design(tile.take(slice(0))).columns)
        _check_size(*shape, tile.levels)
        logs = np.log(assignment.counts / assignment.counts.sum() + 1e-10)
        coefficients = np.zeros(shape)
        coefficients[:, 0] = logs - logs[0]
        term = LogisticTerm(self, coefficients, tile.levels)
        if tile.covariates is None or abs(tile.covariates).max() < _FAR**2:
            return term
        return _robust_start(term, tile, assignment)

    def restore(self, state: State) -> "LogisticTerm":
        return LogisticTerm(self, state["coefficients"], tuple(map(int, state["levels"])))


def _eliminated(
    components: int, columns: int, levels: tuple[int, ...], widest: float
) -> tuple[int, ...]:
    """The ends of the columns of each covariate whose levels are solved for one by one.

    Only the first of them leaves Newton's step exact, so the others stay in the border until that
    has more than the ``widest`` number of coefficients.
    """
    places = indicator_columns(columns - 1 - sum(levels) + len(levels), levels)
    ends: list[int] = []
    for place in sorted(places, key=lambda place: place.start - place.stop):
        free, own = components - 1, place.stop - place.start
        if free * own < _FEWEST_ELIMINATED or (ends and free * columns <= widest):
            break
        ends, columns = [*ends, place.start, place.stop], columns - own
    return tuple(sorted(ends))


def _check_size(components: int, columns: int, levels: tuple[int, ...]) -> None:
    """The indicators of covariates with many levels cost far less than other columns."""
    border = len(other_columns(columns, _eliminated(components, columns, levels, _WIDEST_BORDER)))
    remedy = "group rare levels, or use fewer covariates or components"
    if (count := (components - 1) * border) > MOST_COEFFICIENTS:
        beside = " beside those of covariates with many levels" if border < columns else ""
        raise DataError(
            f"the gate would have {count:,} coefficients{beside} ({border:,} columns for each "
            f"component after the first), and the limit is {MOST_COEFFICIENTS:,}; {remedy}"
        )
    if (count := math.comb(components, 2) * border * columns) > MOST_SUMS:
        raise DataError(
            f"the gate would need {count:,} sums ({border:,} by {columns:,} columns for each pair "
            f"of components), and the limit is {MOST_SUMS:,}; {remedy}"
        )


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

    @cached_property
    def _prior(self) -> Prior:
        components, columns = self.coefficients.shape
        return Prior(self.gate.l2, components, columns, self.levels)

    @cached_property
    def _pull(self) -> Floats:
        """The gradient of the penalty."""
        return self._prior.times(self._free)

    def log_density(self, tile: Tile) -> LogDensity:
        kernels, design = kernels_for(tile.x), Design(tile)
        logits = design.apply(self.coefficients)
        weights = kernels.namespace(logits).asarray(logits, copy=True)
        log_norm, _, _ = kernels.normalize(weights, np.zeros(self.n_components), None, -100.0, True)
        logits -= log_norm  # now, since huge logits would swallow the other terms' digits
        return LogDensity(logits, memo=(design, weights))

    def collect(self, tile: Tile, assignment: Assignment, memo: tuple[Design, Array]) -> Quadratic:
        ends = _eliminated(self.n_components, memo[0].columns, self.levels, _WIDEST_BORDER)
        return self._quadratic(tile, assignment, memo, ends)

    def observed_information(
        self, tile: Tile, assignment: Assignment, memo: tuple[Design, Array]
    ) -> Quadratic:
        """What is lost has the form of what is known, with responsibilities for weights."""
        ends = _eliminated(self.n_components, memo[0].columns, self.levels, MOST_COEFFICIENTS)
        known = self._quadratic(tile, assignment, memo, ends)
        unweighted = assignment.responsibilities / tile.frequencies
        return known + self._quadratic(tile, assignment, (memo[0], unweighted), ends) * -1

    def variances(self, information: Quadratic, jacobians: Floats) -> Floats:
        return information.variances(self._prior, jacobians[:, 1:].reshape(len(jacobians), -1))

    def _quadratic(
        self,
        tile: Tile,
        assignment: Assignment,
        memo: tuple[Design, Array],
        ends: tuple[int, ...] = (),
    ) -> Quadratic:
        """The whole matrix, but for the zeros among the indicators between the ``ends``."""
        if not (size := self._free.size):
            return Quadratic(np.zeros((1, 0)), self._free)
        gradient, pairs = self._gradient_and_pairs(tile, assignment, memo)
        if ends:
            sums = memo[0].border_squares(pairs, ends).reshape(-1, gradient.shape[1])
            kind = BorderedQuadratic if len(ends) == 2 else CrossedQuadratic
            return kind(np.vstack([gradient, sums]), self._free, ends)
        blocks = laplacian(memo[0].squares(pairs), self.n_components - 1)
        information = blocks.transpose(0, 2, 1, 3).reshape(size, size)
        return Quadratic(np.vstack([gradient.ravel(), information]), self._free)

    def _gradient_and_pairs(
        self, tile: Tile, assignment: Assignment, memo: tuple[Design, Array]
    ) -> tuple[Floats, Array]:
        """The (K - 1, q) gradient, and the (pairs, rows) products of two components' weights."""
        (design, weights), xp = memo, kernels_for(tile.x).namespace(tile.x)
        expected = weights if tile.weights is None else weights * tile.weights
        gradient = design.sums(assignment.responsibilities[1:, :] - expected[1:, :])
        pairs = [expected[k, :] * weights[:k, :] for k in range(1, self.n_components)]
        return gradient, xp.concat(pairs, axis=0)

    def update(self, statistics: Quadratic) -> Self:
        """One Newton step, of limited length."""
        if not self._free.size:
            return self
        gradient = statistics.gradient + statistics.times(statistics.anchor - self._free)
        step = statistics.solve(self._prior, gradient - self._pull)
        step = step.reshape(self.n_components - 1, -1)
        coefficients = self.coefficients.copy()
        coefficients[1:] += step * (_LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP))
        return replace(self, coefficients=coefficients)

    def natural(self, like: Quadratic) -> Floats:
        return like.natural(self._free - like.anchor)

    def penalty(self, counts: Floats) -> float:
        return 0.5 * float(self._pull @ self._free)

    def toward(self, other: Self, fraction: float) -> Self:
        step = other.coefficients - self.coefficients
        return replace(self, coefficients=self.coefficients + fraction * step)

    def take(self, components: Integers) -> Self:
        coefficients = self.coefficients[components]
        return replace(self, coefficients=coefficients - coefficients[0])

    def state(self) -> State:
        return {"coefficients": self.coefficients, "levels": np.array(self.levels, np.int64)}

    def expected_statistics(self, counts: Floats, like: Quadratic) -> Quadratic:
        return like.with_gradient(like.times(self._free - like.anchor))

    def gradient_and_variances(self, statistics: Quadratic) -> tuple[Floats, Floats]:
        return statistics.gradient, statistics.diagonal()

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
        values = self._term._quadratic(tile, assignment, memo).values
        return self._with_baseline(values[0], values[1:])

    def prior(self) -> tuple[Floats, Floats]:
        return self._with_baseline(-self._term._pull, self._term._prior.precision())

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
