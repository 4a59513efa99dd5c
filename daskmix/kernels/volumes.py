"""The constraints on covariances that have no closed form. They take many tiny steps.

Each kernel takes (K,) shares w of the rows, and finds the allowed covariances C, with no eigenvalue
below ``least``, that minimise sum(w (log det C + trace(S / C))) for the given covariances S.
"""

import math

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel, subroutine

MOST_ROUNDS = 300


@subroutine
def _settled(change: float, earlier: float) -> bool:
    return change < 1e-12 or earlier <= change < 1e-6  # only rounding error is left


@subroutine
def _pool(lines: Floats, shares: Floats, volumes: Floats, shape: Floats) -> float:
    """Make ``shape`` the average of the lines over their volumes. Returns the least volume."""
    smallest = math.inf
    for j in range(len(shape)):
        shape[j] = 0.0
    for k in range(len(lines)):
        smallest, weight = min(smallest, volumes[k]), shares[k] / volumes[k]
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
    variances: Floats, shares: Floats, least: float, volumes: Floats, shape: Floats
) -> None:
    """Fit (K,) volumes and a (d,) shape, in turns. The problem has one minimum."""
    inverse, change = np.empty(len(shape)), math.inf
    for _ in range(MOST_ROUNDS):
        lowest, thinnest = least / _pool(variances, shares, volumes, shape), math.inf
        for j in range(len(shape)):
            shape[j] = max(shape[j], lowest)
            inverse[j], thinnest = 1 / shape[j], min(thinnest, shape[j])
        earlier, change = change, _resize(variances, inverse, len(shape), least / thinnest, volumes)
        if _settled(change, earlier):
            break


@kernel
def matrix_multiples(
    covariances: Floats, shares: Floats, least: float, volumes: Floats, shape: Floats
) -> None:
    """The same for (K, d * d) covariances and a (d, d) shape."""
    d, change = len(shape), math.inf
    scales, scaled = np.empty(d), np.empty((d, d))
    for _ in range(MOST_ROUNDS):
        lowest, thinnest = least / _pool(covariances, shares, volumes, shape.ravel()), 1.0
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
        if _settled(change, earlier):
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
def equal_volumes(variances: Floats, shares: Floats, least: float, out: Floats) -> None:
    """Fill ``out`` with (K, d) variances that have the same product in every component."""
    (components, d), common, lowest = variances.shape, 0.0, math.inf
    for k in range(components):
        logs = 0.0
        for j in range(d):
            logs += math.log(variances[k, j])
        volume = math.exp(logs / d)
        common += shares[k] * volume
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
            average += shares[k] * math.exp(_log_multiplier(out, k, middle))
        low, high = (middle, high) if average > 1 else (low, middle)
    for k in range(components):
        multiplier = math.exp(_log_multiplier(out, k, low))
        for j in range(d):
            out[k, j] = max(variances[k, j] / multiplier, least)
