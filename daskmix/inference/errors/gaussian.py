"""Gaussian and Student components."""

import math

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from daskmix.core.arrays import Flags, Floats
from daskmix.families.covariances import diagonals, least_eigenvalues
from daskmix.families.gaussian import GaussianTerm
from daskmix.families.student import LEAST_DF, MOST_DF, StudentTerm
from daskmix.inference.errors.elliptical import Ellipsoid
from daskmix.inference.errors.pieces import Chart, Derivatives, Piece, Range, Reported
from daskmix.inference.errors.structures import Moves, axes_of, has_axes

_AT_THE_SEPARATION = "on a boundary: min_separation holds neighbouring means apart"
_AT_A_LIMIT = f"on a boundary: df is at its limit of {LEAST_DF:g} or {MOST_DF:g}"


class GaussianPiece(Piece):
    """The coordinates are the mean's and the covariance's, where the component is standard."""

    def __init__(self, term: GaussianTerm, k: int, counts: Floats, df: float = math.inf) -> None:
        self._term, self._k, self._d = term, k, term.means.shape[1]
        structure, whitener, variances = term.family.structure, term.whiteners[k], None
        if has_axes(structure):
            variances, axes = axes_of(structure, term.covariances, k)
            whitener, self._root = axes / np.sqrt(variances)[:, None], axes.T * np.sqrt(variances)
        elif structure.diagonal:
            self._root = 1 / whitener
        else:
            self._root = solve_triangular(whitener, np.eye(self._d), lower=True)
        self._moves = Moves(structure, self._d, variances)
        whitener = np.ascontiguousarray(whitener)
        self._ellipsoid = Ellipsoid(term.means[k], whitener, self._moves.pairs, df=df)
        self._pressed = _pressed(term, counts)
        self.size = self._d + len(self._moves.pairs)

    def derivatives(self, x: Floats, gaps: bool, shares: Floats, wanted: int) -> Derivatives:
        return self._ellipsoid.derivatives(x, gaps, shares, wanted)[0]

    def _floors(self, variances: Floats) -> tuple[Flags, Flags]:
        """(d,) where these variances leave the mean, and the spread, to a floor."""
        term, k, family = self._term, self._k, self._term.family
        flat = variances < 4 * term.floors.variances
        if not term.degenerate[k]:
            return flat, flat
        everywhere, least = np.ones_like(flat), 1.001 * (family.min_eigenvalue or 0)
        if family.structure.code in ("VVI", "EEI"):  # the features do not affect each other
            return flat, flat | (variances < least)
        return flat if least_eigenvalues(term.covariances)[k] < least else everywhere, everywhere

    def chart(self) -> Chart:
        term, d, moves = self._term, self._d, self._moves
        given_the_earlier = diagonals(term.whiteners)[self._k] ** -2
        if not term.family.structure.averages:  # a ridge holds redundant features up, not a floor
            given_the_earlier = np.full(d, np.inf)
        means, spreads = self._floors(given_the_earlier)
        basis, blocked = moves.basis(), spreads[moves.pairs].any(axis=1) | self._pressed.any()
        return Chart(
            block_diag(np.eye(d), basis),
            np.repeat([0, 1], [d, basis.shape[1]]),
            np.append(np.zeros(d, bool), moves.shared),
            np.append(means | self._pressed[self._k], ~basis[~blocked].any(axis=0)),
        )

    def bend(self, gradient: Floats) -> Floats:
        return np.pad(self._moves.bend(gradient[self._d :]), (self._d, 0))

    def prior(self, count: float) -> tuple[Floats, Floats]:
        """A prior or a ridge acts as extra rows."""
        term, whitener, d = self._term, self._ellipsoid.whitener, self._d
        diagonal, ridges = whitener.ndim == 1, term.family.ridges(term.floors)
        scatter = np.zeros(d) if ridges is None else count * ridges
        scatter = scatter if diagonal else np.diag(scatter)
        rows, shrinkage, offset = 0.0, 0.0, np.zeros(d)
        if (prior := term.prior) is not None:
            rows, own = prior._share(term.n_components)
            shrinkage, offset = prior.options.shrinkage, prior.mean - term.means[self._k]
            scatter = scatter + own
        if diagonal:
            y = whitener * offset
            squares = scatter * whitener**2 + shrinkage * y * y
            excess = squares - rows
        else:
            y = whitener @ offset
            squares = whitener @ scatter @ whitener.T + shrinkage * np.outer(y, y)
            excess = (squares - rows * np.eye(d))[*self._moves.pairs.T]
        information = self._ellipsoid.from_sums(1.0 * rows, 1.0 * shrinkage, shrinkage * y, squares)
        return np.append(shrinkage * y, excess), information

    def reported(self) -> list[Reported]:
        d, root, (i, j) = self._d, self._root, self._moves.pairs.T
        means, spreads = self._floors(diagonals(self._term.covariances)[self._k])
        if root.ndim == 1:
            root, changes, (a, b) = np.diag(root), np.diag(2 * root**2), (i, j)
        else:
            a, b = np.indices((d, d)).reshape(2, -1)
            changes = root[:, i][a] * root[:, j][b] + root[:, j][a] * root[:, i][b]
        location = Reported(np.pad(root, [(0, 0), (0, len(i))]), bounded=means)
        ranges, bounded = np.where(a == b, Range.POSITIVE, Range.REAL), spreads[a] | spreads[b]
        spread = Reported(np.pad(changes, [(0, 0), (d, 0)]), ranges, bounded, entries=a * d + b)
        # The least separation is in pooled deviations, so it strains every variance.
        pressed = self._pressed[self._k], self._pressed.any()
        return [
            each._replace(bounded=True, reason=_AT_THE_SEPARATION) if flag else each
            for each, flag in zip((location, spread), pressed, strict=True)
        ]


def _pressed(term: GaussianTerm, counts: Floats) -> Flags:
    """(K,) the components that ``min_separation`` holds apart."""
    pressed = np.zeros(term.n_components, bool)
    if gap := term.family.min_separation:
        means, variances = term.means.ravel(), term.covariances.ravel()
        order, least = means.argsort(), gap * math.sqrt(np.average(variances, weights=counts))
        tight = np.diff(means[order]) < 1.001 * least
        pressed[order[:-1][tight]] = pressed[order[1:][tight]] = True
    return pressed


class StudentPiece(Piece):
    """The coordinates of a Gaussian, and then the degrees of freedom."""

    def __init__(self, term: StudentTerm, k: int, counts: Floats) -> None:
        self._df, self._option = float(term.df[k]), term.family.df
        self._core = GaussianPiece(term.core, k, counts, self._df)
        self._fitted = isinstance(self._option, str)
        self._bounded = self._fitted and bool(
            term.degenerate[k] or not 1.001 * LEAST_DF < self._df < 0.999 * MOST_DF
        )
        self.size = self._core.size + 1

    def derivatives(self, x: Floats, gaps: bool, shares: Floats, wanted: int) -> Derivatives:
        return self._core.derivatives(x, gaps, shares, wanted)

    def chart(self) -> Chart:
        basis, owners, shared, held = self._core.chart()
        return Chart(
            block_diag(basis, self._df),
            np.append(owners, 2),
            np.append(shared, self._option == "shared"),
            np.append(held, self._bounded or not self._fitted),
        )

    def bend(self, gradient: Floats) -> Floats:
        return block_diag(self._core.bend(gradient[:-1]), self._df * gradient[-1])

    def prior(self, count: float) -> tuple[Floats, Floats]:
        gradient, information = self._core.prior(count)
        return np.append(gradient, 0), np.pad(information, (0, 1))

    def reported(self) -> list[Reported]:
        core = [
            each._replace(jacobian=np.pad(each.jacobian, [(0, 0), (0, 1)]))
            for each in self._core.reported()
        ]
        df = Reported(np.eye(1, self.size, self.size - 1), Range.POSITIVE, self._bounded)
        return [*core, df if LEAST_DF < self._df < MOST_DF else df._replace(reason=_AT_A_LIMIT)]
