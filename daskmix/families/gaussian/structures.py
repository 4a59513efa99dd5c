"""Constraints on the covariances.

The codes are mclust's: volume, shape and orientation are each Equal, Variable, or the Identity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.options import check_choice
from daskmix.kernels.covariance_constraints import (
    align,
    diagonal_multiples,
    diagonalize,
    equal_volumes,
    matrix_multiples,
)
from daskmix.kernels.eigen import eigh

CODES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
_LAPACK_FROM = 9  # features
ONE_DIMENSIONAL = {"E": "EII", "V": "VVV"}
_ALIASES = {"full": "VVV", "diag": "VVI", "tied": "EEE", "spherical": "VII"} | ONE_DIMENSIONAL


@dataclass(frozen=True)
class Structure:
    code: str

    @cached_property
    def diagonal(self) -> bool:
        return self.code[2] == "I"

    @property
    def spherical(self) -> bool:
        return self.code[1] == "I"

    @property
    def shared(self) -> bool:
        return "V" not in self.code

    @cached_property
    def averages(self) -> bool:
        """Whether the constraint only averages, so that a floor applied afterwards keeps it."""
        return self.shared or "E" not in self.code

    def n_parameters(self, components: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": components}
        sizes = (1, d - 1, d * (d - 1) // 2)
        return sum(copies[letter] * size for letter, size in zip(self.code, sizes, strict=True))

    def constrain(
        self, covariances: Floats, counts: Floats, least: float, previous: Floats | None
    ) -> Floats:
        """The most likely allowed covariances, with no eigenvalue below ``least``.

        They are (K, d) variances if the structure is ``diagonal``, and otherwise (K, d, d). Unless
        it ``averages``, those given must be positive definite. ``previous`` ones are a guide.
        """
        if self.code == "VVV":
            return raise_eigenvalues(covariances, least)
        counts = counts + 1e-100  # extrapolation can leave every component empty
        weights, spectrum = counts / counts.sum(), SPECTRA[self.code[:2]]
        if self.diagonal:
            return spectrum(covariances, weights, least)
        if self.code == "EEE":
            common = raise_eigenvalues(weighted_sum(covariances, weights), least)
            return common[None].repeat(len(weights), 0)
        if self.code == "VEE":
            return proportional(covariances, weights, least)
        if self.code == "EVV" and not least:
            return equal_determinants(covariances, weights)
        if self.code[2] == "V":
            return own_axes(covariances, weights, least, spectrum)
        return common_axes(covariances, weights, least, self.code == "EVE", previous)


def structure_named(name: str) -> Structure:
    check_choice("covariance_type", name, [*_ALIASES, *CODES])
    return Structure(_ALIASES.get(name, name))


# Constraints on volume and shape, once the axes are known (Celeux and Govaert 1995). Each takes
# (K, d) variances s along the axes and (K,) mixing weights w. It returns the allowed variances
# v, none below ``least``, that minimise sum(w (log v + s / v)).

Spectrum: TypeAlias = Callable[[Floats, Floats, float], Floats]


def _at_least(variances: Floats, least: float) -> Floats:
    return np.maximum(variances, least) if least else variances


def _equal_spheres(variances: Floats, weights: Floats, least: float) -> Floats:
    return _at_least(np.full(variances.shape, (weights @ variances).mean()), least)


def _spheres(variances: Floats, weights: Floats, least: float) -> Floats:
    return _at_least(variances.mean(axis=1, keepdims=True).repeat(variances.shape[1], 1), least)


def _equal(variances: Floats, weights: Floats, least: float) -> Floats:
    return _at_least((weights @ variances)[None].repeat(len(weights), 0), least)


def _free(variances: Floats, weights: Floats, least: float) -> Floats:
    return _at_least(variances, least)


def _equal_shapes(variances: Floats, weights: Floats, least: float) -> Floats:
    volumes, shape = np.ones(len(weights)), np.empty(variances.shape[1])
    diagonal_multiples(np.ascontiguousarray(variances), weights, float(least), volumes, shape)
    return volumes[:, None] * shape


def _equal_volumes(variances: Floats, weights: Floats, least: float) -> Floats:
    fitted = np.empty(variances.shape)
    equal_volumes(np.ascontiguousarray(variances), weights, float(least), fitted)
    return fitted


SPECTRA: dict[str, Spectrum] = {
    "EI": _equal_spheres,
    "VI": _spheres,
    "EE": _equal,
    "VE": _equal_shapes,
    "EV": _equal_volumes,
    "VV": _free,
}
"""By the letters for volume and shape."""


# Constraints on whole matrices find the axes, and leave the rest to a spectrum. Each takes
# (K, d, d) covariances in place of the variances.


def principal_axes(matrices: Floats) -> tuple[Floats, Floats]:
    """Ascending eigenvalues, and the eigenvectors as rows."""
    if (d := matrices.shape[-1]) < _LAPACK_FROM:
        values, axes = np.empty(matrices.shape[:-1]), np.zeros(matrices.shape)
        stacked = matrices.copy().reshape(-1, d, d)
        diagonalize(stacked, values.reshape(-1, d), axes.reshape(-1, d, d))
        return values, axes
    # With the widest features first, LAPACK keeps the small ones when units differ greatly.
    order = matrices.diagonal(0, -2, -1).reshape(-1, d).sum(0).argsort()[::-1]
    values, vectors = eigh(matrices[..., order[:, None], order])
    return values, np.ascontiguousarray(vectors.mT[..., order.argsort()])


def raise_eigenvalues(matrices: Floats, least: float) -> Floats:
    """The matrices, with their small eigenvalues raised."""
    if not least:
        return matrices
    values, axes = principal_axes(matrices)
    return matrices + _from_axes(axes, np.maximum(least - values, 0))


def weighted_sum(covariances: Floats, weights: Floats) -> Floats:
    return (weights @ covariances.reshape(len(weights), -1)).reshape(covariances.shape[1:])


def proportional(covariances: Floats, weights: Floats, least: float) -> Floats:
    """Multiples of one matrix. Without ``least``, the columns' units play no part."""
    volumes, shape = np.ones(len(weights)), np.empty(covariances.shape[1:])
    lines = np.ascontiguousarray(covariances).reshape(len(weights), -1)
    matrix_multiples(lines, weights, float(least), volumes, shape)
    return volumes[:, None, None] * shape


def equal_determinants(covariances: Floats, weights: Floats) -> Floats:
    volumes = np.exp(np.linalg.slogdet(covariances)[1] / covariances.shape[1])
    return covariances * (weights @ volumes / volumes)[:, None, None]


def own_axes(covariances: Floats, weights: Floats, least: float, spectrum: Spectrum) -> Floats:
    axes = principal_axes(covariances)[1]
    variances = ((axes @ covariances) * axes).sum(axis=2)  # truer than small eigenvalues are
    return _from_axes(axes, spectrum(variances, weights, least))


def common_axes(
    covariances: Floats, weights: Floats, least: float, same_volume: bool, previous: Floats | None
) -> Floats:
    """Axes and variances take turns. Starting from the previous axes, the step never descends."""
    if previous is None:
        guide = weighted_sum(covariances, weights)
    else:  # any generic blend of matrices with common axes has those axes
        guide = weighted_sum(
            previous, np.sqrt(np.arange(len(weights)) + 2) / previous.trace(0, 1, 2)
        )
    axes = principal_axes(guide)[1]
    variances = np.empty(covariances.shape[:2])
    align(axes @ covariances @ axes.T, weights, float(least), same_volume, axes, variances)
    return _from_axes(axes, variances)


def _from_axes(axes: Floats, variances: Floats) -> Floats:
    roots = axes * np.sqrt(variances)[..., None]
    return roots.mT @ roots
