"""The statistics of a regression, and their least-squares solution."""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.statistics import Statistics


class Residuals(Statistics):
    """(K, q + 1, q + 1) sums of u u', with u = [z - c, y - b z].

    The anchor is (2, K, q): each component's coefficients b and centre c.
    """

    __slots__ = ()
    anchor: Floats

    def lift(self, change: Floats) -> Floats:
        """(K, q + 1) the weights on u that give the residual of the coefficients b - change."""
        weights = np.column_stack([change, np.ones(len(change))])
        weights[:, 0] += (change * self.anchor[1]).sum(axis=1)
        return weights

    def _shifted(self, offset: Floats) -> Floats:
        maps = np.tile(np.eye(self.values.shape[1]), (len(self.values), 1, 1))
        maps[:, -1] = self.lift(offset[0])
        maps[:, :-1, 0] += offset[1]
        return maps @ self.values @ maps.mT

    def steps(self) -> Floats:
        """(K, q) from b to the best coefficients. A direction that no row informs has no step."""
        squares, products = self.values[:, :-1, :-1], self.values[:, -1, :-1]
        sizes = np.abs(squares.diagonal(0, 1, 2))
        scales = np.where(sizes > 1e-200, 1 / np.sqrt(np.maximum(sizes, 1e-200)), 0)
        values, vectors = np.linalg.eigh(squares * scales[:, :, None] * scales[:, None, :])
        along = np.einsum("kq,kqj->kj", products * scales, vectors)
        along /= np.where(values > 1e-13, values, np.inf)
        steps = scales * np.einsum("kqj,kj->kq", vectors, along)
        steps[:, 0] -= (steps * self.anchor[1]).sum(axis=1)
        return steps
