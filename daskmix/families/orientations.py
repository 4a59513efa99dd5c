"""Constraints on whole covariance matrices: finding the axes, and leaving the rest to a spectrum.

Each function takes (K, d, d) covariances and (K,) shares of the rows, and returns the most likely
allowed covariances that have no eigenvalue below ``least``.
"""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.families.spectra import Spectrum
from daskmix.kernels.rotations import align, diagonalize
from daskmix.kernels.volumes import matrix_multiples

_LAPACK_FROM = 9


def principal_axes(matrices: Floats) -> tuple[Floats, Floats]:
    """Ascending eigenvalues, and the eigenvectors as rows."""
    if (d := matrices.shape[-1]) < _LAPACK_FROM:
        values, axes = np.empty(matrices.shape[:-1]), np.zeros(matrices.shape)
        stacked = matrices.copy().reshape(-1, d, d)
        diagonalize(stacked, values.reshape(-1, d), axes.reshape(-1, d, d))
        return values, axes
    # With the widest features first, LAPACK keeps the small ones when units differ greatly.
    order = matrices.diagonal(0, -2, -1).reshape(-1, d).sum(0).argsort()[::-1]
    values, vectors = np.linalg.eigh(matrices[..., order[:, None], order])
    return values, np.ascontiguousarray(vectors.mT[..., order.argsort()])


def clipped(matrices: Floats, least: float) -> Floats:
    """The matrices, with their small eigenvalues raised."""
    if not least:
        return matrices
    values, axes = principal_axes(matrices)
    return matrices + _rebuilt(axes, np.maximum(least - values, 0))


def pooled(covariances: Floats, shares: Floats) -> Floats:
    return (shares @ covariances.reshape(len(shares), -1)).reshape(covariances.shape[1:])


def proportional(covariances: Floats, shares: Floats, least: float) -> Floats:
    """Multiples of one matrix. Without ``least``, the columns' units play no part."""
    volumes, shape = np.ones(len(shares)), np.empty(covariances.shape[1:])
    lines = np.ascontiguousarray(covariances).reshape(len(shares), -1)
    matrix_multiples(lines, shares, float(least), volumes, shape)
    return volumes[:, None, None] * shape


def equal_determinants(covariances: Floats, shares: Floats) -> Floats:
    volumes = np.exp(np.linalg.slogdet(covariances)[1] / covariances.shape[1])
    return covariances * (shares @ volumes / volumes)[:, None, None]


def own_axes(covariances: Floats, shares: Floats, least: float, spectrum: Spectrum) -> Floats:
    axes = principal_axes(covariances)[1]
    variances = ((axes @ covariances) * axes).sum(axis=2)  # truer than small eigenvalues are
    return _rebuilt(axes, spectrum(variances, shares, least))


def common_axes(
    covariances: Floats, shares: Floats, least: float, same_volume: bool, previous: Floats | None
) -> Floats:
    """Axes and variances take turns. Starting from the previous axes, the step never descends."""
    if previous is None:
        guide = pooled(covariances, shares)
    else:  # any generic blend of matrices with common axes has those axes
        guide = pooled(previous, np.sqrt(np.arange(len(shares)) + 2) / previous.trace(0, 1, 2))
    axes = principal_axes(guide)[1]
    variances = np.empty(covariances.shape[:2])
    align(axes @ covariances @ axes.T, shares, float(least), same_volume, axes, variances)
    return _rebuilt(axes, variances)


def _rebuilt(axes: Floats, variances: Floats) -> Floats:
    roots = axes * np.sqrt(variances)[..., None]
    return roots.mT @ roots
