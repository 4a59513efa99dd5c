"""Gaussians given the observed cells of each row.

Let W be a precision Cholesky factor, c a centred row with zeros in its missing cells, and A the
columns of W at those cells. The z that minimises |W c + A z|^2 is the missing values' conditional
mean, the minimum is the distance of the observed cells, and (A'A)^-1 is the conditional covariance.
A is orthogonalised, never squared, which would double the digits lost to nearly redundant columns.
``cpu.missing_few`` does square it, where it can tell that few are lost.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.kernels import kernels_for
from daskmix.kernels.interface import Conditionals

_BATCH_VALUES = 2**22


def condition(
    x: Array, centres: Floats, precision_factors: Floats, scale: float, summed: bool = False
) -> Conditionals:
    """The counterpart of ``squared_distances`` for (d, rows) values that hold NaN.

    If ``summed``, the distances have the log volumes added to them, and those are not to be read.
    """
    if precision_factors.ndim == 2:
        return with_volumes(_independent(x, centres, precision_factors, scale), summed)
    return kernels_for(x).condition_correlated(x, centres, precision_factors, scale, summed)


def with_volumes(found: Conditionals, summed: bool) -> Conditionals:
    """The same, with the log volumes added to the distances if they are to be ``summed``."""
    return found._replace(distances=found.distances + found.log_volumes) if summed else found


def conditionals_from_fills(
    x: Array,
    centres: Floats,
    distances: Array,
    log_volumes: Array,
    cells: Array,
    fills: Array,
    scatter: Callable[[Array], Floats],
) -> Conditionals:
    """``scatter`` maps (K, rows) weights to the (K, d, d) sums of the conditional covariances."""

    def moments(weights: Array, responsibilities: Array) -> Floats:
        of, versions = kernels_for(x).moments, completed_rows(x, cells, fills)
        values = np.concatenate([of(each, weights[k], centres[k, None]) for k, each in versions])
        values[:, 0, 1:, 1:] += scatter(responsibilities)
        return values

    return Conditionals(distances, log_volumes, cells, lambda: fills, moments)


def completed_rows(x: Array, cells: Array, fills: Array) -> Iterator[tuple[slice, Array]]:
    """Each component, as a slice, with the rows that its means complete. One array is reused."""
    xp = kernels_for(x).namespace(x)
    filled = xp.asarray(x, copy=True)
    flat = xp.reshape(filled, (-1,))
    for k in range(fills.shape[0]):
        flat[cells] = fills[k, :]
        yield slice(k, k + 1), filled


def _independent(
    x: Array, centres: Floats, precision_factors: Floats, scale: float
) -> Conditionals:
    kernels = kernels_for(x)
    xp = kernels.namespace(x)
    marks = xp.isnan(x) * 1.0
    distances = kernels.observed_distances(x, centres, precision_factors, scale)

    def moments(weights: Array, responsibilities: Array) -> Floats:
        values = kernels.observed_moments(x, weights, centres)
        values[:, :, 1, 1] += kernels.to_host(responsibilities @ marks.T) / precision_factors**2
        return values

    log_volumes = xp.asarray(np.log(math.sqrt(2 * math.pi) / precision_factors)) @ marks
    return Conditionals(distances, log_volumes, None, lambda: centres, moments)


def condition_in_batches(
    x: Array, centres: Floats, precision_factors: Floats, scale: float, summed: bool = False
) -> Conditionals:
    """For any array namespace: rows that lack equally many values are handled side by side."""
    kernels = kernels_for(x)
    xp, (d, n) = kernels.namespace(x), x.shape
    missing, means, factors = xp.isnan(x), xp.asarray(centres), xp.asarray(precision_factors)
    sizes, batches = xp.sum(missing, axis=0), []
    for size in np.unique(kernels.to_host(sizes[sizes > 0])).tolist():
        (alike,), step = xp.nonzero(sizes == size), max(_BATCH_VALUES // (d * size), 1)
        for first in range(0, len(alike), step):
            rows = alike[first : first + step]
            batches.append((rows, xp.nonzero(missing[:, rows].T)[1].reshape(-1, size)))

    distances = kernels.squared_distances(x, centres, precision_factors, scale)
    log_volumes = xp.zeros_like(distances)
    cells, fills = [xp.zeros(0, dtype=xp.int64)], [xp.zeros((len(centres), 0))]
    for rows, features in batches:
        cells.append((features * n + rows[:, None]).ravel())
        fills.append(means[:, features.ravel()])
        for k, factor in enumerate(factors):
            centred = xp.where(missing[:, rows], 0.0, x[:, rows] - means[k, :, None])
            y, z = factor @ centred, 0.0
            columns, steps, lengths = _orthonormal(factor, features)
            for column, step in zip(columns, steps, strict=True):
                along = xp.sum(column * y, axis=0)
                y, z = y - column * along, z - step * along
            distances[k, rows] = scale * xp.sum(y * y, axis=0)
            log_volumes[k, rows] = xp.sum(xp.log(math.sqrt(2 * math.pi) / lengths), axis=0)
            fills[-1][k] += xp.reshape(xp.asarray(z).T, (-1,))

    def scatter(weights: Array) -> Floats:
        sums = xp.zeros_like(factors)
        for rows, features in batches:
            places = features.T, xp.arange(len(rows))
            for k, factor in enumerate(factors):
                roots = xp.zeros((d, len(rows)))
                for step in _orthonormal(factor, features)[1]:
                    roots[places] = step * xp.sqrt(weights[k, rows])
                    sums[k] += roots @ roots.T
        return kernels.to_host(sums)

    found = xp.concatenate(cells), xp.concatenate(fills, axis=1)
    return with_volumes(
        conditionals_from_fills(x, centres, distances, log_volumes, *found, scatter), summed
    )


def _orthonormal(precision_factor: Array, features: Array) -> tuple[Array, Array, Array]:
    """Modified Gram-Schmidt on the columns A that each row of (rows, m) ``features`` names.

    Gives (m, d, rows) unit columns A t, their (m, m, rows) t, and (m, rows) lengths.
    """
    xp, (rows, m) = kernels_for(precision_factor).namespace(precision_factor), features.shape
    columns = xp.stack([precision_factor[:, features[:, j]] for j in range(m)])
    steps, lengths = xp.eye(m)[:, :, None] * xp.ones(rows), xp.empty((m, rows))
    for j in range(m):
        lengths[j] = xp.sqrt(xp.sum(columns[j] * columns[j], axis=0))
        columns[j] /= lengths[j]
        steps[j] /= lengths[j]
        along = xp.sum(columns[j + 1 :] * columns[j], axis=1, keepdims=True)
        columns[j + 1 :] -= along * columns[j]
        steps[j + 1 :] -= along * steps[j]
    return columns, steps, lengths
