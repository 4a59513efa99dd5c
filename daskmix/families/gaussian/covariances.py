"""Covariances in their two layouts: (K, d) variances if they are diagonal, and else (K, d, d)."""

import numpy as np
from numpy.typing import ArrayLike

from daskmix.core.arrays import Flags, Floats
from daskmix.families.gaussian.structures import principal_axes
from daskmix.kernels.cholesky import floored_precision_factors


def diagonals(arrays: Floats) -> Floats:
    return arrays if arrays.ndim == 2 else arrays.diagonal(0, 1, 2)


def with_ridge(covariances: Floats, ridges: Floats) -> Floats:
    return covariances + (ridges if covariances.ndim == 2 else np.diag(ridges))


def matrices(arrays: Floats) -> Floats:
    return arrays if arrays.ndim == 3 else arrays[:, :, None] * np.eye(arrays.shape[1])


def in_layout(scale: ArrayLike, d: int, diagonal: bool) -> Floats:
    """One covariance, (d,) or (d, d), from a number, a diagonal or a matrix."""
    if np.ndim(scale) == 2:
        return np.array(np.diagonal(scale) if diagonal else scale, np.float64)
    variances = np.add(np.zeros(d), scale)
    return variances if diagonal else np.diag(variances)


def least_eigenvalues(covariances: Floats) -> Floats:
    return (covariances if covariances.ndim == 2 else principal_axes(covariances)[0]).min(axis=1)


def factorize(covariances: Floats, floors: Floats) -> tuple[Floats, Floats, Flags]:
    """The covariances raised to (d,) floors, their precision factors, and (K, d) where raised."""
    if covariances.ndim == 2:
        floored = np.maximum(covariances, floors)
        return floored, 1 / np.sqrt(floored), covariances < floors
    covariances = np.ascontiguousarray(covariances)
    return covariances, *floored_precision_factors(covariances, floors)


def make_definite(covariances: Floats, floors: Floats) -> tuple[Floats, Flags]:
    """The covariances raised to the floors and clear of rounding error, and where they were."""
    covariances, _, raised = factorize(covariances, floors)
    if covariances.ndim == 3:
        covariances = covariances * (1 + 1e-14 * np.eye(len(floors)))
    return covariances, raised


def whitened_squares(precision_factors: Floats, vectors: Floats) -> Floats:
    """(K,) values of |W v|^2 for (K, d) vectors v."""
    if precision_factors.ndim == 2:
        return ((precision_factors * vectors) ** 2).sum(axis=1)
    return ((precision_factors @ vectors[:, :, None])[:, :, 0] ** 2).sum(axis=1)
