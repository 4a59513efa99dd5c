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
