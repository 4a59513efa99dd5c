"""The derivatives of a Gaussian component, along the directions that its structure allows."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, helmert, solve_triangular

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.core.derivatives import Chart, Derivatives, Piece, Range, Reported
from daskmix.families.gaussian.covariances import diagonals, least_eigenvalues
from daskmix.families.gaussian.distribution import Gaussians
from daskmix.families.gaussian.elliptical import Ellipsoid
from daskmix.families.gaussian.structures import Structure, principal_axes, weighted_sum

_AT_THE_SEPARATION = "on a boundary: min_separation holds neighbouring means apart"


class GaussianPiece(Piece):
    """The coordinates are the mean's and the covariance's, where the component is standard."""

    def __init__(self, term: Gaussians, k: int, counts: Floats, df: float = math.inf) -> None:
        self._term, self._k, self._d = term, k, term.means.shape[1]
        self._constraints = term.constraints
        structure, factor, variances = self._constraints.structure, term.precision_factors[k], None
        if has_axes(structure):
            variances, axes = axes_of(structure, term.covariances, k)
            factor, self._root = axes / np.sqrt(variances)[:, None], axes.T * np.sqrt(variances)
        elif structure.diagonal:
            self._root = 1 / factor
        else:
            self._root = solve_triangular(factor, np.eye(self._d), lower=True)
        self._moves, factor = (
            CovarianceMoves(structure, self._d, variances),
            np.ascontiguousarray(factor),
        )
        self._ellipsoid = Ellipsoid(term.means[k], factor, self._moves.pairs, df=df)
        self._pressed = _kept_apart(term, counts)
        self.size = self._d + len(self._moves.pairs)

    def derivatives(self, x: Floats, has_nan: bool, weights: Floats, wanted: int) -> Derivatives:
        return self._ellipsoid.derivatives(x, has_nan, weights, wanted)[0]

    def _floors(self, variances: Floats) -> tuple[Flags, Flags]:
        """(d,) where these variances leave the mean, and the spread, to a floor."""
        term, k, constraints = self._term, self._k, self._constraints
        flat = variances < 4 * term.floors.variances
        if (grid := term.floors.grid_variances(term.means)) is not None:
            flat |= np.isclose(variances, grid[k], rtol=1e-6, atol=0)
        if not term.degenerate[k]:
            return flat, flat
        everywhere, least = np.ones_like(flat), 1.001 * constraints.min_eigenvalue
        if constraints.structure.code in ("VVI", "EEI"):  # the features do not affect each other
            return flat, flat | (variances < least)
        return flat if least_eigenvalues(term.covariances)[k] < least else everywhere, everywhere

    def chart(self) -> Chart:
        term, d, moves = self._term, self._d, self._moves
        given_the_earlier = diagonals(term.precision_factors)[self._k] ** -2
        if not self._constraints.structure.averages:  # redundant features rest on a ridge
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
        term, precision_factor, d = self._term, self._ellipsoid.precision_factor, self._d
        diagonal, ridges = precision_factor.ndim == 1, self._constraints.ridges
        scatter = np.zeros(d) if ridges is None else count * ridges
        scatter = scatter if diagonal else np.diag(scatter)
        rows, shrinkage, offset = 0.0, 0.0, np.zeros(d)
        if (prior := term.prior) is not None:
            rows, own = prior.pseudo_rows(term.n_components)
            shrinkage, offset = prior.options.shrinkage, prior.mean - term.means[self._k]
            scatter = scatter + own
        if diagonal:
            y = precision_factor * offset
            squares = scatter * precision_factor**2 + shrinkage * y * y
            excess = squares - rows
        else:
            y = precision_factor @ offset
            squares = precision_factor @ scatter @ precision_factor.T + shrinkage * np.outer(y, y)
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


def _kept_apart(term: Gaussians, counts: Floats) -> Flags:
    """(K,) the components that ``min_separation`` keeps apart."""
    pressed = np.zeros(term.n_components, bool)
    if separation := term.constraints.min_separation:
        means, variances = term.means.ravel(), term.covariances.ravel()
        order, least = (
            means.argsort(),
            separation * math.sqrt(np.average(variances, weights=counts)),
        )
        tight = np.diff(means[order]) < 1.001 * least
        pressed[order[:-1][tight]] = pressed[order[1:][tight]] = True
    return pressed


def has_axes(structure: Structure) -> bool:
    """Whether the constraint treats eigenvalues and eigenvectors differently."""
    return not structure.diagonal and structure.code[1] != structure.code[2]


def axes_of(structure: Structure, covariances: Floats, component: int) -> tuple[Floats, Floats]:
    """A component's variances along its axes, and those as rows. Components match in order."""
    guide = covariances[component]
    if structure.code[2] == "E":  # any generic blend of matrices with common axes has those axes
        blend = np.sqrt(np.arange(len(covariances)) + 2) / covariances.trace(0, 1, 2)
        guide = weighted_sum(covariances, blend)
    axes = principal_axes(guide)[1]
    return ((axes @ covariances[component]) * axes).sum(axis=1), axes


@dataclass(frozen=True)
class CovarianceMoves:
    """The directions in which a structure lets a covariance A A' move.

    It becomes A T T' A', with T = exp(M) exp(N). A symmetric N stretches, and M turns the axes.
    Volume and shape come first, and then one move for each pair of axes.
    """

    structure: Structure
    d: int
    variances: Floats | None = None
    """Along the axes, if the structure ``has_axes``."""

    @cached_property
    def pairs(self) -> Integers:
        """(pairs, 2) the entries of T T' that can change, the diagonal first."""
        own = np.arange(self.d).repeat(2).reshape(-1, 2)
        if self.structure.diagonal:
            return own
        return np.ascontiguousarray(np.vstack([own, np.column_stack(np.tril_indices(self.d, -1))]))

    def _stretches(self) -> Floats:
        """(moves, d) diagonals of N."""
        volume, shape = self.structure.code[0], self.structure.code[1]
        if volume == shape:
            return np.eye(self.d)
        return helmert(self.d, full=True)[: 1 if shape == "I" else None]

    @property
    def shared(self) -> Flags:
        sizes = 1, len(self._stretches()) - 1, len(self.pairs) - self.d
        return np.repeat([letter == "E" for letter in self.structure.code], sizes)

    @cached_property
    def _generators(self) -> Floats:
        """(pairs, d, d) M + N for each move."""
        d, (i, j) = self.d, self.pairs[self.d :].T
        generators, moves = np.zeros((len(self.pairs), d, d)), np.arange(d, len(self.pairs))
        generators[:d] = self._stretches()[:, :, None] * np.eye(d)
        if self.variances is None:
            generators[moves, i, j] = generators[moves, j, i] = 0.5
        else:
            ratios = np.sqrt(self.variances[j] / self.variances[i])
            generators[moves, i, j], generators[moves, j, i] = ratios, -1 / ratios
        return generators

    def basis(self) -> Floats:
        """(pairs, moves). The local coordinate of a diagonal entry is half its change."""
        if self.structure.diagonal:
            return self._stretches().T
        i, j = self.pairs.T
        return ((self._generators[:, i, j] + self._generators[:, j, i]) / (1 + (i == j))).T

    def bend(self, gradient: Floats) -> Floats:
        """With X = M + N, the second order of T T' is X X' + X X + M N - N M, made symmetric."""
        if self.structure.diagonal:
            return (self._stretches() * 2 * gradient) @ self._stretches().T
        d, (i, j), moves = self.d, self.pairs.T, self._generators
        slopes = np.empty((d, d))
        slopes[i, j] = slopes[j, i] = gradient / 2
        flat = len(moves), d * d
        half = (slopes @ moves).reshape(flat) @ (moves + moves.mT).reshape(flat).T
        if self.variances is not None:
            commuted = (slopes @ moves[d:] - moves[d:] @ slopes).diagonal(0, 1, 2)
            half[d:, :d] += commuted @ self._stretches().T
        return half + half.T
