"""The E-step of factor analysers, for any array namespace. It forms no d x d matrix.

With y a centred row and A the loadings, both in units of the noise, the factors have precision
M = I + A'A and mean z = M^-1 A'y. The squared distance is |y - A z|^2 + |z|^2, in which nothing
cancels. A missing value drops its line of y and of A.
"""

import math
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.kernels import kernels_for

_FEW = 64  # features and factors


class Factors(NamedTuple):
    """The standard normal factors, given each row."""

    scores: Array
    """(K, q, rows) means."""
    covariances: Array
    """(K, q, q) for a complete row, on the host."""
    rows: Array | None
    """The rows with missing values, if there are any."""
    own_covariances: list[Array]
    """For each component, (those rows, q, q)."""


def factor_posterior(
    x: Array, has_missing: bool, means: Floats, loadings: Floats, noise: Floats
) -> tuple[Array, Factors]:
    """(K, rows) log densities, and the factors."""
    xp, (components, d, q) = kernels_for(x).namespace(x), loadings.shape
    pulls, log_noise = loadings.mT / noise[:, None, :], np.log(2 * math.pi * noise)
    precisions = np.eye(q) + pulls @ loadings
    covariances, log_volumes = np.linalg.inv(precisions), np.linalg.slogdet(precisions)[1]
    distances = kernels_for(x).factor_distances
    densities, scores = distances(x, means, loadings, 1 / noise, covariances @ pulls)
    densities += xp.asarray(log_volumes + log_noise.sum(axis=1))[:, None]
    rows, own = None, []
    if has_missing:
        (rows,) = xp.nonzero(xp.any(xp.isnan(x), axis=0))
        x = xp.take(x, rows, axis=1)
        present = ~xp.isnan(x)
        x, present = xp.where(present, x, 0.0), present * 1.0
        for k in range(components):
            centred = (x - xp.asarray(means[k, :, None])) * present
            products = xp.asarray((pulls[k, :, None] * loadings[k].T).reshape(-1, d).T)
            precision = xp.eye(q) + xp.reshape(present.T @ products, (-1, q, q))
            own.append(xp.linalg.inv(precision))
            z = xp.sum(own[k] * (xp.asarray(pulls[k]) @ centred).T[:, None, :], axis=2).T
            centred -= xp.asarray(loadings[k]) @ z
            squares = xp.asarray(1 / noise[k]) @ (centred**2 * present) + xp.sum(z * z, axis=0)
            volumes = xp.linalg.slogdet(precision)[1] + xp.asarray(log_noise[k]) @ present
            densities[k, rows], scores[k][:, rows] = squares + volumes, z
    densities *= -0.5
    return densities, Factors(scores, covariances, rows, own)


def factor_sums(
    x: Array, weights: Array, means: Floats, loadings: Floats, noise: Floats, factors: Factors
) -> Floats:
    """Expected sums [[c u', c^2], [u u', 0]], with c = x - mean and u = [1, z], by component."""
    kernels, (components, d, q) = kernels_for(x), loadings.shape
    xp, to_host = kernels.namespace(x), kernels.to_host
    sums, rows = np.zeros((components, d + q + 1, q + 2)), factors.rows
    absent = None if rows is None else xp.isnan(xp.take(x, rows, axis=1)) * 1.0
    # With few features, it is quickest to take every product and keep those needed.
    both = xp.concatenate([x, factors.scores[0]]) if d + q <= _FEW else None
    for k, out in enumerate(sums):
        z, filled = factors.scores[k], x
        if rows is not None:
            expected = xp.asarray(means[k, :, None]) + xp.asarray(loadings[k]) @ z
            filled = xp.where(xp.isnan(x), expected, x)
        if both is None:
            _by_products(filled, z, weights[k], means[k], out)
        else:
            both[d:] = z
            if rows is not None:
                both[:d] = filled
            _by_moments(both, weights[k], means[k], out)
        complete = out[d, 0]
        if rows is not None:  # add the uncertainty of missing values and of their rows' factors
            own_weights = xp.take(weights[k], rows)
            spreads = xp.reshape(factors.own_covariances[k], (-1, q * q)) * own_weights[:, None]
            cross = (to_host(absent @ spreads).reshape(d, q, q) @ loadings[k, :, :, None])[:, :, 0]
            out[:d, 1:-1] += cross
            out[:d, -1] += (cross * loadings[k]).sum(axis=1) + noise[k] * to_host(
                absent @ own_weights
            )
            out[d + 1 :, 1:-1] += to_host(xp.sum(spreads, axis=0)).reshape(q, q)
            complete -= float(xp.sum(own_weights))
        out[d + 1 :, 1:-1] += complete * factors.covariances[k]
    return sums


def _by_moments(both: Array, weights: Array, mean: Floats, out: Floats) -> None:
    """``both`` holds the features, and then the factors."""
    d, anchor = len(mean), np.zeros((1, 1, len(both)))
    anchor[0, 0, :d] = mean
    moments = kernels_for(both).moments(both, weights[None], anchor)[0, 0]
    by_u = np.concatenate([moments[:, :1], moments[:, d + 1 :]], axis=1)
    out[:d, :-1], out[d, :-1], out[d + 1 :, :-1] = by_u[1 : d + 1], by_u[0], by_u[d + 1 :]
    out[:d, -1] = moments.diagonal()[1 : d + 1]


def _by_products(x: Array, z: Array, weights: Array, mean: Floats, out: Floats) -> None:
    kernels, d = kernels_for(x), len(x)
    xp, to_host = kernels.namespace(x), kernels.to_host
    (kept,) = xp.nonzero(weights)
    if 2 * len(kept) < len(weights):
        x, z, weights = (xp.take(each, kept, axis=-1) for each in (x, z, weights))
    centred = x - xp.asarray(mean[:, None])
    u = xp.concatenate([xp.ones((1, len(weights))), z])
    weighted = (u * weights).T
    out[:d, :-1], out[d:, :-1] = to_host(centred @ weighted), to_host(u @ weighted)
    centred *= centred
    out[:d, -1] = to_host(centred @ weights)
