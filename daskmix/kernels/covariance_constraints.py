"""The constraints on covariances that have no closed form. They take many tiny steps.

Each kernel takes (K,) mixing weights w, and finds the allowed covariances C, with no eigenvalue
below ``least``, that minimise sum(w (log det C + trace(S / C))) for the given covariances S.
"""

import math

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel, subroutine

MOST_ROUNDS = 300


@subroutine
def _has_converged(change: float, earlier: float) -> bool:
    return change < 1e-12 or earlier <= change < 1e-6  # only rounding error is left


@subroutine
def _pool(lines: Floats, weights: Floats, volumes: Floats, shape: Floats) -> float:
    """Make ``shape`` the average of the lines over their volumes. Returns the least volume."""
    smallest = math.inf
    for j in range(len(shape)):
        shape[j] = 0.0
    for k in range(len(lines)):
        smallest, weight = min(smallest, volumes[k]), weights[k] / volumes[k]
        for j in range(len(shape)):
            shape[j] += weight * lines[k, j]
    return smallest


@subroutine
def _resize(lines: Floats, inverse: Floats, d: int, lowest: float, volumes: Floats) -> float:
    """Fit the volumes to a shape, given its inverse. Returns their largest relative change."""
    change = 0.0
    for k in range(len(lines)):
        trace = 0.0
        for j in range(len(inverse)):
            trace += lines[k, j] * inverse[j]
        volume = max(trace / d, lowest)
        change, volumes[k] = max(change, abs(volume / volumes[k] - 1)), volume
    return change


@kernel
def diagonal_multiples(
    variances: Floats, weights: Floats, least: float, volumes: Floats, shape: Floats
) -> None:
    """Fit (K,) volumes and a (d,) shape, in turns. The problem has one minimum."""
    inverse, change = np.empty(len(shape)), math.inf
    for _ in range(MOST_ROUNDS):
        lowest, thinnest = least / _pool(variances, weights, volumes, shape), math.inf
        for j in range(len(shape)):
            shape[j] = max(shape[j], lowest)
            inverse[j], thinnest = 1 / shape[j], min(thinnest, shape[j])
        earlier, change = change, _resize(variances, inverse, len(shape), least / thinnest, volumes)
        if _has_converged(change, earlier):
            break


@kernel
def matrix_multiples(
    covariances: Floats, weights: Floats, least: float, volumes: Floats, shape: Floats
) -> None:
    """``diagonal_multiples`` for (K, d * d) covariances and a (d, d) shape."""
    d, change = len(shape), math.inf
    scales, scaled = np.empty(d), np.empty((d, d))
    for _ in range(MOST_ROUNDS):
        lowest, thinnest = least / _pool(covariances, weights, volumes, shape.ravel()), 1.0
        if least:
            values, vectors = np.linalg.eigh(shape)
            thinnest = max(values[0], lowest)
            for m in range(d):
                for i in range(d if values[m] < lowest else 0):
                    for j in range(d):
                        shape[i, j] += (lowest - values[m]) * (vectors[i, m] * vectors[j, m])
        for i in range(d):  # with a unit diagonal, the columns' units play no part
            scales[i] = 1 / math.sqrt(shape[i, i])
            for j in range(i + 1):
                scaled[i, j] = scaled[j, i] = shape[i, j] * scales[i] * scales[j]
        inverse = np.linalg.inv(scaled)
        for i in range(d):
            for j in range(d):
                scaled[i, j] = inverse[i, j] * scales[i] * scales[j]
        lowest = max(least / thinnest, 1e-200)
        earlier, change = change, _resize(covariances, scaled.ravel(), d, lowest, volumes)
        if _has_converged(change, earlier):
            break


@subroutine
def _log_multiplier(logs: Floats, k: int, log_volume: float) -> float:
    """The t at which the parts of line k that lie above t add up to ``log_volume``."""
    level, count = -math.inf, logs.shape[1] + 1
    while True:
        total, above = -log_volume, 0
        for j in range(logs.shape[1]):
            if logs[k, j] > level:
                total, above = total + logs[k, j], above + 1
        if not 0 < above < count:
            return level
        level, count = total / above, above


@kernel
def equal_volumes(variances: Floats, weights: Floats, least: float, out: Floats) -> None:
    """Fill ``out`` with (K, d) variances that have the same product in every component."""
    (components, d), common, lowest = variances.shape, 0.0, math.inf
    for k in range(components):
        logs = 0.0
        for j in range(d):
            logs += math.log(variances[k, j])
        volume = math.exp(logs / d)
        common += weights[k] * volume
        for j in range(d):
            out[k, j] = variances[k, j] / volume
            lowest = min(lowest, out[k, j])
    if not lowest * common < least:
        for k in range(components):
            for j in range(d):
                out[k, j] *= common
        return
    # Now v = max(least, s / m), and the multipliers m of the common volume average to 1.
    low = high = 0.0
    for k in range(components):
        for j in range(d):
            out[k, j] = math.log(variances[k, j] / least)
            high = max(high, d * out[k, j])
    for _ in range(64):
        middle, average = (low + high) / 2, 0.0
        for k in range(components):
            average += weights[k] * math.exp(_log_multiplier(out, k, middle))
        low, high = (middle, high) if average > 1 else (low, middle)
    for k in range(components):
        multiplier = math.exp(_log_multiplier(out, k, low))
        for j in range(d):
            out[k, j] = max(variances[k, j] / multiplier, least)


@kernel
def align(
    matrices: Floats, weights: Floats, least: float, same_volume: bool, axes: Floats, fitted: Floats
) -> None:
    """Find common axes and the (K, d) variances along them, in turns.

    The (K, d, d) matrices are in the coordinates of the starting axes.
    """
    (components, d), fall = fitted.shape, math.inf
    seen, costs = np.empty((components, d)), np.empty((components, d))
    for remaining in range(MOST_ROUNDS, -1, -1):
        for k in range(components):
            for j in range(d):
                seen[k, j] = abs(matrices[k, j, j])
                fitted[k, j] = max(seen[k, j], least)
        if same_volume:
            equal_volumes(seen, weights, least, fitted)
        if fall < 1e-22 or not remaining:
            break
        for k in range(components):
            for j in range(d):
                costs[k, j] = weights[k] / fitted[k, j]
        fall = _sweep(matrices, costs, axes)


@subroutine
def _sweep(matrices: Floats, costs: Floats, axes: Floats) -> float:
    """Lower the sum of (K, d) costs times the diagonals of (K, d, d) symmetric matrices.

    Each pair of the (d, d) axes, which are rows, turns by its best angle, as in Jacobi's method.
    The matrices are in the axes' coordinates, and turn with them. Returns how far the sum fell.
    """
    fall = 0.0
    for i in range(len(axes)):
        for j in range(i):
            a = b = 0.0  # turning by t adds a (cos 2t - 1) + b sin 2t
            for k in range(len(matrices)):
                weight = costs[k, i] - costs[k, j]
                a += weight * (matrices[k, i, i] - matrices[k, j, j]) / 2
                b += weight * matrices[k, i, j]
            reach = math.sqrt(a * a + b * b)
            gain = b * b / (reach - a) if a < 0 else reach + a
            if not gain > 1e-28:
                continue
            fall += gain
            larger = math.sqrt((1 + abs(a) / reach) / 2)  # cos 2t = -a / reach, sin 2t = -b / reach
            smaller = -b / (2 * reach * larger)
            cos, sin = (larger, smaller) if a < 0 else (smaller, larger)
            _turn(axes, i, j, cos, sin)
            for k in range(len(matrices)):
                _turn(matrices[k], i, j, cos, sin)
                _turn(matrices[k].T, i, j, cos, sin)
    return fall


@kernel
def diagonalize(matrices: Floats, values: Floats, axes: Floats) -> None:
    """The ascending (K, d) eigenvalues of small symmetric matrices, which it overwrites.

    ``axes`` are zeros, and become the eigenvectors, as rows. This is Jacobi's method, which keeps
    the small eigenvalues when units differ greatly.
    """
    d = values.shape[1]
    for k in range(len(matrices)):
        matrix, own = matrices[k], axes[k]
        for i in range(d):
            own[i, i] = 1.0
        for _ in range(MOST_ROUNDS):
            turned = False
            for i in range(d):
                for j in range(i):
                    first, second, both = matrix[i, i], matrix[j, j], matrix[i, j]
                    if abs(both) > 1e-16 * math.sqrt(abs(first)) * math.sqrt(abs(second)):
                        ratio, turned = (first - second) / (2 * both), True
                        tan = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio**2))
                        cos = 1 / math.sqrt(1 + tan * tan)
                        for rows in (own, matrix):
                            _turn(rows, i, j, cos, tan * cos)
                        _turn(matrix.T, i, j, cos, tan * cos)
                        matrix[i, j] = matrix[j, i] = 0.0
            if not turned:
                break
        for i in range(d):
            values[k, i] = matrix[i, i]
            for j in range(i, 0, -1):
                if values[k, j] < values[k, j - 1]:
                    values[k, j], values[k, j - 1] = values[k, j - 1], values[k, j]
                    _turn(own, j, j - 1, 0.0, 1.0)


@subroutine
def _turn(rows: Floats, i: int, j: int, cos: float, sin: float) -> None:
    for m in range(rows.shape[1]):
        first, second = rows[i, m], rows[j, m]
        rows[i, m], rows[j, m] = cos * first + sin * second, cos * second - sin * first
