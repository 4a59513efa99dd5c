"""The logistic gate's statistics, its prior, and the Newton step that they give.

The gate has no finite sufficient statistic, so a pass gives a quadratic about an anchor. Vectors
hold the (K - 1, q) coefficients of every component but the first, flattened.

With p a row's weights and z its design, the information (minus the Hessian) is the Laplacian of
the sums of p_k p_l z z' over the pairs of components. No row has two levels of one covariate, so
those sums are diagonal among its indicators. ``BorderedQuadratic`` uses that for the covariate
with the most levels, and its size and its cost are linear in their number. ``CrossedQuadratic``
does so for several covariates, at the price of a step that is no longer exactly Newton's.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.statistics import Statistics
from daskmix.kernels.cholesky import floored_precision_factors
from daskmix.kernels.design import indicator_columns, other_columns
from daskmix.kernels.eigen import eigh

_DAMPING = 1e-12


@dataclass(frozen=True)
class Prior:
    """A normal prior on the slopes, and on the effects of levels about their mean.

    Its precision is the Kronecker product of one across components and one across columns.
    """

    l2: float
    components: int
    columns: int
    levels: tuple[int, ...]

    @cached_property
    def places(self) -> tuple[slice, ...]:
        """The columns of each categorical covariate."""
        numeric = self.columns - 1 - sum(count - 1 for count in self.levels)
        return indicator_columns(numeric, self.levels)

    @cached_property
    def by_component(self) -> Floats:
        return np.eye(self.components - 1) - 1 / self.components

    def by_column(self, rows: Floats) -> Floats:
        """The product of (any, q) rows with the precision across columns."""
        product = self.l2 * rows
        product[:, 0] = 0
        for place, count in zip(self.places, self.levels, strict=True):
            product[:, place] -= product[:, place].sum(axis=1, keepdims=True) / count
        return product

    def times(self, vector: Floats) -> Floats:
        """The product of the precision with a vector."""
        return (self.by_component @ self.by_column(vector.reshape(-1, self.columns))).ravel()

    def precision(self, columns: Integers | None = None) -> Floats:
        """The precision as a matrix, among all the columns or the given ones."""
        at = np.arange(self.columns) if columns is None else columns
        by_column = self.by_column(1.0 * (at[:, None] == np.arange(self.columns)))[:, at]
        size = len(self.by_component) * len(at)
        return (self.by_component[:, None, :, None] * by_column[:, None]).reshape(size, size)


class Quadratic(Statistics):
    """The first row of ``values`` is the gradient at the anchor. The others are the information."""

    __slots__ = ()
    anchor: Floats

    @property
    def gradient(self) -> Floats:
        return self.values[0]

    def with_gradient(self, gradient: Floats) -> Self:
        values = self.values.copy()
        values.reshape(-1)[: len(gradient)] = gradient
        return self.with_values(values)

    def _shifted(self, offset: Floats) -> Floats:
        return self.with_gradient(self.gradient + self.times(offset)).values

    def times(self, vector: Floats) -> Floats:
        """The product of the information with a vector."""
        return self.values[1:] @ vector

    def diagonal(self) -> Floats:
        """The diagonal of the information."""
        return self.values[1:].diagonal()

    def natural(self, offset: Floats) -> Floats:
        """The weights that turn ``values`` into the quadratic's height at ``anchor + offset``."""
        return np.vstack([offset, np.outer(offset, -0.5 * offset)])

    def solve(self, prior: Prior, gradient: Floats) -> Floats:
        """An uphill Newton step, also for collinear covariates or indefinite information.

        Several gradients, as the rows of a matrix, give a step each.
        """
        return _solve(self.values[1:] + prior.precision(), gradient)

    def variances(self, prior: Prior, jacobians: Floats) -> Floats:
        """The variances of quantities with these rows of derivatives."""
        return (self.solve(prior, jacobians) * jacobians).sum(axis=1)


class BorderedQuadratic(Quadratic):
    """A quadratic that leaves out the zeros among the indicators of one categorical covariate.

    The design's r other columns are the *border*. ``values`` has q columns. Its first K - 1 rows
    are the gradient. Then come the border's r rows of the sums for each pair of components. The
    diagonal among the indicators needs no place, as it equals their products with the intercept.
    """

    __slots__ = ("indicators",)

    def __init__(self, values: Floats, anchor: Floats, indicators: tuple[int, ...]) -> None:
        super().__init__(values, anchor)
        self.indicators = indicators
        """The first of that covariate's columns and the one after its last, for each in turn."""

    def with_values(self, values: Floats) -> Self:
        return type(self)(values.reshape(self.values.shape), self.anchor, self.indicators)

    def restored(self, values: Floats, anchor: Floats | None) -> Self:
        """A stream's file may hold the whole information matrix."""
        free, columns, size = self._free, self.values.shape[1], len(self.anchor)
        if values.shape == (1 + size, size):
            blocks = values[1:].reshape(free, columns, free, columns)[:, self._border]
            with_first = np.concatenate([blocks.sum(axis=2, keepdims=True), -blocks], axis=2)
            later, earlier = np.tril_indices(free + 1, -1)
            sums = with_first[later - 1, :, earlier]
            values = np.vstack([values[0].reshape(free, columns), sums.reshape(-1, columns)])
        return type(self)(values, np.asarray(anchor), self.indicators)

    @property
    def _free(self) -> int:
        """K - 1"""
        return int(len(self.anchor) // self.values.shape[1])

    @property
    def _places(self) -> list[slice]:
        return [*map(slice, self.indicators[::2], self.indicators[1::2])]

    @property
    def _border(self) -> Integers:
        return other_columns(self.values.shape[1], self.indicators)

    @property
    def _sums(self) -> Floats:
        """(pairs, r, q)"""
        free = self._free
        return self.values[free:].reshape(free * (free + 1) // 2, -1, self.values.shape[1])

    @property
    def gradient(self) -> Floats:
        return self.values[: self._free].ravel()

    def _differences(self, vector: Floats) -> Floats:
        """(pairs, q) the later component's part of a vector, less the earlier one's."""
        return _incidence(self._free) @ vector.reshape(self._free, -1)

    def times(self, vector: Floats) -> Floats:
        sums, border = self._sums, self._border
        differences = self._differences(vector)
        products = (differences[:, None, border] @ sums)[:, 0]
        for levels in self._places:
            products[:, border] += (sums[:, :, levels] @ differences[:, levels, None])[:, :, 0]
            products[:, levels] += sums[:, 0, levels] * differences[:, levels]
        return (_incidence(self._free).T @ products).ravel()

    def diagonal(self) -> Floats:
        sums, border = self._sums, self._border
        diagonals = sums[:, 0].copy()
        diagonals[:, border] = sums[:, np.arange(len(border)), border]
        return (abs(_incidence(self._free)).T @ diagonals).ravel()

    def natural(self, offset: Floats) -> Floats:
        differences = self._differences(offset)
        weights = -0.5 * differences[:, self._border, None] * differences[:, None]
        for levels in self._places:
            weights[:, :, levels] *= 2  # these sums stand for their mirror images too
            weights[:, 0, levels] -= 0.5 * differences[:, levels] ** 2
        columns = self.values.shape[1]
        return np.vstack([offset.reshape(-1, columns), weights.reshape(-1, columns)])

    def solve(self, prior: Prior, gradient: Floats) -> Floats:
        return self._solve_with(self._places[0], prior, gradient)

    def _solve_with(self, levels: slice, prior: Prior, gradient: Floats) -> Floats:
        """Eliminate each of the n levels by itself, and solve the border's Schur complement.

        The prior draws the levels toward their mean, which would join them all. So that mean
        becomes one more column of the border, with no gradient.
        """
        free, border = self._free, self._border
        r, n, shrinkage = len(border), levels.stop - levels.start, prior.l2 * prior.by_component
        gradients = gradient.reshape(-1, free, self.values.shape[1])

        corner: Floats = np.zeros((free, r + 1, free, r + 1))
        corner[:, :r, :, :r] = (self._corner() + prior.precision(border)).reshape(free, r, free, r)
        corner[:, r, :, r] = (n + 1) * shrinkage
        corner = corner.reshape(free * (r + 1), -1)
        edges: Floats = np.empty((n, free, free, r + 1))
        edges[..., :r] = laplacian(self._sums[..., levels], free).transpose(3, 0, 1, 2)
        edges[..., r] = -shrinkage
        blocks = edges[..., 0] + shrinkage

        outer, inner = _roots(corner.diagonal()), _roots(blocks.diagonal(0, 1, 2))
        edges = edges.reshape(n, free, -1)
        edges /= inner[:, :, None]
        edges /= outer
        factors = _inverse_factors(_scale(blocks, inner))
        whitened = (factors @ edges).reshape(n * free, -1)
        pulls = (factors @ (gradients[..., levels].T / inner[:, :, None])).reshape(n * free, -1).T
        pull = np.zeros((len(gradients), free, r + 1))
        pull[..., :r] = gradients[..., border]
        shared = _solve_scaled(
            _scale(corner, outer) - whitened.T @ whitened,
            pull.reshape(len(pull), -1) / outer - pulls @ whitened,
        )
        own = factors.mT @ (pulls.T - whitened @ shared.T).reshape(n, free, -1)

        steps = np.zeros_like(gradients)
        steps[..., border] = (shared / outer).reshape(pull.shape)[..., :r]
        steps[..., levels] = (own / inner[:, :, None]).T
        return steps.reshape(gradient.shape)

    def _corner(self) -> Floats:
        """The information among the border's coefficients."""
        free, border = self._free, self._border
        blocks = laplacian(self._sums[..., border], free)
        return blocks.transpose(0, 2, 1, 3).reshape(free * len(border), -1)


class CrossedQuadratic(BorderedQuadratic):
    """A quadratic that also leaves out the tables of c covariates against each other.

    Those have a cell for each pair of levels. In their place, it takes the covariates to be
    unrelated given the border. The gradient is exact, so the maximum is the same. If they are
    nested instead, all c take the same step, so each one's curvature is raised (c + 1) / 2 times.
    That is enough for every step to gain.
    """

    __slots__ = ()

    @property
    def _stiffness(self) -> float:
        return (len(self._places) + 1) / 2

    def _on_border(self, corner: Floats, vectors: Floats) -> Floats:
        """Solve for the border's part of some vectors, and make the rest zero."""
        shaped = vectors.reshape(-1, self._free, self.values.shape[1])
        solved, own = np.zeros_like(shaped), shaped[..., self._border]
        solved[..., self._border] = _solve(corner, own.reshape(len(own), -1)).reshape(own.shape)
        return solved.reshape(vectors.shape)

    def _parts(self, vector: Floats) -> tuple[Floats, Floats, Floats]:
        """A vector's part on the border, each covariate's orthogonal part, and their masks."""
        masks = np.zeros((len(self._places), self._free, self.values.shape[1]))
        for mask, levels in zip(masks, self._places, strict=True):
            mask[:, levels] = 1
        own = masks.reshape(len(masks), -1) * vector
        own -= self._on_border(self._corner(), np.array([*map(super().times, own)]))
        return vector - own.sum(axis=0), own, masks.reshape(own.shape)

    def times(self, vector: Floats) -> Floats:
        if not vector.any():
            return vector
        shared, own, masks = self._parts(vector)
        products = masks * np.array([*map(super().times, own)])
        return super().times(shared) + self._stiffness * products.sum(axis=0)

    def natural(self, offset: Floats) -> Floats:
        shared, own, _ = self._parts(offset)
        weights = super().natural(shared) + self._stiffness * sum(map(super().natural, own))
        weights[: self._free] = offset.reshape(self._free, -1)
        return weights

    def solve(self, prior: Prior, gradient: Floats, stiffness: float | None = None) -> Floats:
        stiffness = stiffness or self._stiffness
        weaker = replace(prior, l2=prior.l2 / stiffness)
        shared = self._on_border(self._corner() + weaker.precision(self._border), gradient)
        own = sum(self._solve_with(levels, weaker, gradient) - shared for levels in self._places)
        return shared + own / stiffness

    def variances(self, prior: Prior, jacobians: Floats) -> Floats:
        return (self.solve(prior, jacobians, stiffness=1) * jacobians).sum(axis=1)


def laplacian(sums: Floats, free: int) -> Floats:
    """The information's (K - 1, K - 1, ...) blocks, from the (pairs, ...) sums."""
    blocks = np.zeros((free + 1, free + 1, *sums.shape[1:]))
    later, earlier = np.tril_indices(free + 1, -1)
    blocks[later, earlier] = blocks[earlier, later] = -sums
    np.einsum("kk...->k...", blocks)[...] = -blocks.sum(axis=1)
    return blocks[1:, 1:]


@lru_cache(maxsize=8)
def _incidence(free: int) -> Floats:
    """(pairs, K - 1) 1 for the later component of each pair, and -1 for the earlier."""
    later, earlier = np.tril_indices(free + 1, -1)
    components = np.eye(free + 1)[:, 1:]
    return components[later] - components[earlier]


def _roots(diagonal: Floats) -> Floats:
    return np.sqrt(np.maximum(np.abs(diagonal), 1e-100))


def _scale(matrices: Floats, roots: Floats) -> Floats:
    """Give matrices a unit diagonal, so that a column of huge values damps no other's step."""
    return matrices / roots[..., None, :] / roots[..., None] + _DAMPING * np.eye(roots.shape[-1])


def _solve(curvature: Floats, gradient: Floats) -> Floats:
    roots = _roots(curvature.diagonal())
    return _solve_scaled(_scale(curvature, roots), gradient / roots) / roots


def _solve_scaled(curvature: Floats, gradient: Floats) -> Floats:
    """If the curvature is not positive definite, its eigenvalues count by their sizes."""
    from scipy.linalg import lapack

    _, step, failed = lapack.dposv(curvature, gradient.T)
    if not failed:
        return np.asarray(step).T
    values, vectors = eigh(curvature)
    return gradient @ vectors / (np.abs(values) + _DAMPING) @ vectors.T


def _inverse_factors(blocks: Floats) -> Floats:
    """Factors F whose F'F is each block's inverse, with its eigenvalues counted by their sizes."""
    factors, raised = floored_precision_factors(blocks.copy(), np.full(blocks.shape[1], _DAMPING))
    if (failed := raised.any(axis=1)).any():
        values, vectors = eigh(blocks[failed])
        factors[failed] = vectors.mT / np.sqrt(np.abs(values) + _DAMPING)[:, :, None]
    return factors
