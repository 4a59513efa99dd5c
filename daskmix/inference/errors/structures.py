"""The directions in which each covariance structure lets a covariance A A' move.

It becomes A T T' A', with T = exp(M) exp(N). A symmetric N stretches, and M turns the axes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import helmert

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.families.orientations import pooled, principal_axes
from daskmix.families.structures import Structure


def has_axes(structure: Structure) -> bool:
    """Whether the constraint treats eigenvalues and eigenvectors differently."""
    return not structure.diagonal and structure.code[1] != structure.code[2]


def axes_of(structure: Structure, covariances: Floats, component: int) -> tuple[Floats, Floats]:
    """A component's variances along its axes, and those as rows. Components match in order."""
    guide = covariances[component]
    if structure.code[2] == "E":  # any generic blend of matrices with common axes has those axes
        blend = np.sqrt(np.arange(len(covariances)) + 2) / covariances.trace(0, 1, 2)
        guide = pooled(covariances, blend)
    axes = principal_axes(guide)[1]
    return ((axes @ covariances[component]) * axes).sum(axis=1), axes


@dataclass(frozen=True)
class Moves:
    """Volume and shape first, and then one move for each pair of axes."""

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
