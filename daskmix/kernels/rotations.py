"""Turning one set of axes to suit several matrices at once."""

import math

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel, subroutine
from daskmix.kernels.volumes import MOST_ROUNDS, equal_volumes


@kernel
def align(
    matrices: Floats, shares: Floats, least: float, same_volume: bool, axes: Floats, fitted: Floats
) -> None:
    """Find common axes and the (K, d) variances along them, in turns.

    The (K, d, d) matrices are in the coordinates of the starting axes.
    """
    (components, d), fall = fitted.shape, math.inf
    seen, weights = np.empty((components, d)), np.empty((components, d))
    for remaining in range(MOST_ROUNDS, -1, -1):
        for k in range(components):
            for j in range(d):
                seen[k, j] = abs(matrices[k, j, j])
                fitted[k, j] = max(seen[k, j], least)
        if same_volume:
            equal_volumes(seen, shares, least, fitted)
        if fall < 1e-22 or not remaining:
            break
        for k in range(components):
            for j in range(d):
                weights[k, j] = shares[k] / fitted[k, j]
        fall = _sweep(matrices, weights, axes)


@subroutine
def _sweep(matrices: Floats, weights: Floats, axes: Floats) -> float:
    """Lower the sum of (K, d) weights times the diagonals of (K, d, d) symmetric matrices.

    Each pair of the (d, d) axes, which are rows, turns by its best angle, as in Jacobi's method.
    The matrices are in the axes' coordinates, and turn with them. Returns how far the sum fell.
    """
    fall = 0.0
    for i in range(len(axes)):
        for j in range(i):
            a = b = 0.0  # turning by t adds a (cos 2t - 1) + b sin 2t
            for k in range(len(matrices)):
                weight = weights[k, i] - weights[k, j]
                a += weight * (matrices[k, i, i] - matrices[k, j, j]) / 2
                b += weight * matrices[k, i, j]
            gain = b * b / (math.hypot(a, b) - a) if a < 0 else math.hypot(a, b) + a
            if not gain > 1e-28:
                continue
            fall += gain
            angle = math.atan2(-b, -a) / 2
            cos, sin = math.cos(angle), math.sin(angle)
            _turn(axes, i, j, cos, sin)
            for k in range(len(matrices)):
                _turn(matrices[k], i, j, cos, sin)
                _turn(matrices[k].T, i, j, cos, sin)
    return fall


@subroutine
def _turn(rows: Floats, i: int, j: int, cos: float, sin: float) -> None:
    for m in range(rows.shape[1]):
        first, second = rows[i, m], rows[j, m]
        rows[i, m], rows[j, m] = cos * first + sin * second, cos * second - sin * first
