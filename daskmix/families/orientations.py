"""Constraints on whole covariance matrices: finding the axes, and leaving the rest to a spectrum.

Each function takes (K, d, d) covariances and (K,) shares of the rows, and returns the most likely
allowed covariances that have no eigenvalue below ``least``.
"""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.families.spectra import MOST_ROUNDS, Spectrum, settled
from daskmix.kernels.rotations import sweep


def clipped(matrices: Floats, least: float) -> Floats:
    """The matrices, with their small eigenvalues raised."""
    if not least:
        return matrices
    values, vectors = np.linalg.eigh(matrices)
    lift = vectors * np.sqrt(np.maximum(least - values, 0))[..., None, :]
    return matrices + lift @ lift.mT


def pooled(covariances: Floats, shares: Floats) -> Floats:
    return (shares @ covariances.reshape(len(shares), -1)).reshape(covariances.shape[1:])


def proportional(covariances: Floats, shares: Floats, least: float) -> Floats:
    """Multiples of one matrix. Without ``least``, the columns' units play no part."""
    volumes, flat = np.ones(len(shares)), covariances.reshape(len(shares), -1)
    for _ in range(MOST_ROUNDS):
        shape = clipped(pooled(covariances, shares / volumes), least / volumes.min())
        scales = np.outer(*2 * [shape.diagonal() ** -0.5])
        inverse = np.linalg.inv(shape * scales) * scales
        floor = least and least / np.linalg.eigvalsh(shape)[0]
        before, volumes = volumes, np.maximum(flat @ inverse.ravel() / len(shape), floor or 1e-200)
        if settled(volumes, before):
            break
    return volumes[:, None, None] * shape


def equal_determinants(covariances: Floats, shares: Floats) -> Floats:
    volumes = np.exp(np.linalg.slogdet(covariances)[1] / covariances.shape[1])
    return covariances * (shares @ volumes / volumes)[:, None, None]


def own_axes(covariances: Floats, shares: Floats, least: float, spectrum: Spectrum) -> Floats:
    axes = np.linalg.eigh(covariances)[1].mT
    variances = np.maximum(((axes @ covariances) * axes).sum(axis=2), _noise(covariances, axes))
    return _rebuilt(axes, spectrum(variances, shares, least))


def common_axes(
    covariances: Floats, shares: Floats, least: float, spectrum: Spectrum, previous: Floats | None
) -> Floats:
    """Axes and variances take turns. Starting from the previous axes, the step never descends."""
    if previous is None:
        guide = pooled(covariances, shares)
    else:  # any generic blend of matrices with common axes has those axes
        guide = pooled(previous, np.sqrt(np.arange(len(shares)) + 2) / previous.trace(0, 1, 2))
    axes = np.ascontiguousarray(np.linalg.eigh(guide)[1].T)
    turned, noise = axes @ covariances @ axes.T, _noise(covariances, axes)
    fall = np.inf
    for remaining in range(MOST_ROUNDS, -1, -1):
        variances = spectrum(np.maximum(turned.diagonal(0, 1, 2), noise), shares, least)
        if fall < 1e-22 or not remaining:
            break
        fall = sweep(turned, shares[:, None] / variances, axes)
    return _rebuilt(axes, variances)


def _noise(covariances: Floats, axes: Floats) -> Floats:
    """(K, d) the rounding error in the variance along each axis."""
    return 1e-15 * (axes**2 @ covariances.diagonal(0, 1, 2)[:, :, None])[:, :, 0]


def _rebuilt(axes: Floats, variances: Floats) -> Floats:
    roots = axes * np.sqrt(variances)[:, :, None]
    return roots.mT @ roots
