"""The E-step of factor analysers, for any array namespace. It forms no d x d matrix.

With y a centred row and A the loadings, both in units of the noise, the factors have precision
M = I + A'A and mean z = M^-1 A'y. The squared distance is |y - A z|^2 + |z|^2, in which nothing
cancels. A gap drops its line of y and of A.
"""

import math
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.kernels import kernels_for


class Factors(NamedTuple):
    """The standard normal factors, given each row."""

    scores: Array
    """(K, q, rows) means."""
    covariances: Floats
    """(K, q, q) for a complete row."""
    rows: Array | None
    """The rows with gaps, if there are any."""
    own_covariances: list[Array]
    """For each component, (those rows, q, q)."""


def factor_posterior(
    x: Array, gaps: bool, means: Floats, loadings: Floats, noise: Floats
) -> tuple[Array, Factors]:
    """(K, rows) log densities, and the factors."""
    xp, (components, d, q) = kernels_for(x).namespace(x), loadings.shape
    scaled, log_noise = loadings / np.sqrt(noise)[:, :, None], np.log(2 * math.pi * noise)
    precisions = np.eye(q) + scaled.mT @ scaled
    covariances, log_volumes = np.linalg.inv(precisions), np.linalg.slogdet(precisions)[1]
    densities, scores = xp.empty((components, x.shape[1])), xp.empty((components, q, x.shape[1]))
    rows, own = None, []
    if gaps:
        missing = xp.isnan(x)
        (rows,) = xp.nonzero(xp.any(missing, axis=0))
        x, present = xp.where(missing, 0.0, x), xp.where(missing, 0.0, 1.0)
        seen = present[:, rows].T
    for k in range(components):
        centred, slopes = x - xp.asarray(means[k, :, None]), xp.asarray(loadings[k])
        weights = xp.asarray(1 / noise[k])
        if gaps:
            centred *= present
        pulls = (slopes.T * weights) @ centred
        scores[k], densities[k] = xp.asarray(covariances[k]) @ pulls, log_volumes[k]
        densities[k] += log_noise[k].sum()
        if gaps:
            products = xp.asarray((scaled[k, :, :, None] * scaled[k, :, None, :]).reshape(d, -1))
            precision = xp.eye(q) + xp.reshape(seen @ products, (-1, q, q))
            own.append(xp.linalg.inv(precision))
            scores[k][:, rows] = xp.sum(own[k] * pulls[:, rows].T[:, None, :], axis=2).T
            densities[k, rows] = xp.linalg.slogdet(precision)[1] + seen @ xp.asarray(log_noise[k])
        centred -= slopes @ scores[k]
        centred *= centred * present if gaps else centred
        densities[k] += weights @ centred + xp.sum(scores[k] * scores[k], axis=0)
    densities *= -0.5
    return densities, Factors(scores, covariances, rows, own)


def factor_sums(
    x: Array, weights: Array, means: Floats, loadings: Floats, noise: Floats, factors: Factors
) -> Floats:
    """Expected sums [[c u', c^2], [u u', 0]], with c = x - mean and u = [1, z], by component."""
    kernels, (components, d, q) = kernels_for(x), loadings.shape
    xp, to_host = kernels.namespace(x), kernels.to_host
    sums, rows = np.zeros((components, d + q + 1, q + 2)), factors.rows
    for k, out in enumerate(sums):
        (kept,) = xp.nonzero(weights[k])
        shares, z = weights[k, kept], factors.scores[k][:, kept]
        centred = xp.take(x, kept, axis=1) - xp.asarray(means[k, :, None])
        if rows is not None:
            centred = xp.where(xp.isnan(centred), xp.asarray(loadings[k]) @ z, centred)
        u = xp.concatenate([xp.ones((1, len(kept))), z])
        weighted = (u * shares).T
        out[:d, :-1], out[d:, :-1] = to_host(centred @ weighted), to_host(u @ weighted)
        centred *= centred
        out[:d, -1], complete = to_host(centred @ shares), out[d, 0]
        if rows is not None:  # add what is uncertain in the gaps and in their rows' factors
            shares, absent = weights[k, rows], xp.isnan(x[:, rows]) * 1.0
            spreads = xp.reshape(factors.own_covariances[k], (-1, q * q)) * shares[:, None]
            cross = (to_host(absent @ spreads).reshape(d, q, q) @ loadings[k, :, :, None])[:, :, 0]
            out[:d, 1:-1] += cross
            out[:d, -1] += (cross * loadings[k]).sum(axis=1) + noise[k] * to_host(absent @ shares)
            out[d + 1 :, 1:-1] += to_host(xp.sum(spreads, axis=0)).reshape(q, q)
            complete -= float(xp.sum(shares))
        out[d + 1 :, 1:-1] += complete * factors.covariances[k]
    return sums
