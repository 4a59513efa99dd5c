"""Squared Mahalanobis distances. Rows are centred on each component first, so nothing cancels."""

from functools import cache
from typing import Any

import cupy
import numpy as np
from numba import float64

from daskmix.core.arrays import Array, Floats
from daskmix.kernels import reference
from daskmix.kernels.cuda.jit import THREADS, WARPS, cuda, kernel, launch, pieces
from daskmix.kernels.cuda.warps import can_multiply, multiply_add, quad_sum

_TOGETHER = 8  # diagonal components that share one reading of a row


def squared_distances(x: Array, centres: Floats, factors: Floats, scale: float) -> Array:
    (components, d), n = centres.shape, x.shape[1]
    diagonal = factors.ndim == 2 or d == 1
    if not diagonal and not can_multiply(d):
        return reference.squared_distances(x, centres, factors, scale)
    x, out = cupy.ascontiguousarray(x), cupy.empty((components, n))
    if diagonal:
        table: Floats = np.zeros((pieces(components, _TOGETHER) * _TOGETHER, d, 2))
        table[:components, :, 0], table[:components, :, 1] = (centres, factors.reshape(-1, d))
        table = table.reshape(-1, _TOGETHER, d, 2).transpose(0, 2, 1, 3).flatten()
        launch(_diagonal, pieces(n, THREADS), x, cupy.asarray(table), float(scale), out)
        return out
    octets = pieces(d, 8)
    groups = 4 if octets <= 4 else 2
    # One line for each (8, 4) piece of W in the order of the lanes, and one for the centre.
    table = np.zeros((components, 8 * octets + 8, 8 * octets))
    table[:, :d, :d], table[:, -8:, :d] = factors, centres[:, None]
    table = table.reshape(components, octets + 1, 8, -1, 4).transpose(0, 3, 1, 2, 4).flatten()
    grid = pieces(n, 8 * groups * WARPS)
    launch(_triangular(octets, groups), grid, x, cupy.asarray(table), float(scale), out)
    return out


@kernel
def _diagonal(x: Array, table: Array, scale: float, out: Array) -> None:
    (d, n), row = x.shape, cuda.grid(1)
    if row >= n:
        return
    squares = cuda.local.array(_TOGETHER, float64)
    for first in range(0, len(out), _TOGETHER):
        for k in range(_TOGETHER):
            squares[k] = 0.0
        for j in range(d):
            value, at = x[j, row], 2 * (first * d + j * _TOGETHER)
            for k in range(_TOGETHER):
                y = (value - table[np.uint64(at + 2 * k)]) * table[np.uint64(at + 2 * k + 1)]
                squares[k] += y * y
        for k in range(_TOGETHER):
            if first + k < len(out):
                out[first + k, row] = scale * squares[k]


@cache
def _triangular(octets: int, groups: int) -> Any:
    """A warp keeps ``groups`` of eight rows in registers, and whitens them for each component."""
    steps = 2 * octets

    def triangular(x: Array, table: Array, scale: float, out: Array) -> None:
        (d, n), lane = x.shape, cuda.threadIdx.x & 31
        first, member = (cuda.grid(1) >> 5) * 8 * groups + (lane >> 2), lane & 3
        values = cuda.local.array((steps, groups), float64)
        y = cuda.local.array((octets, groups, 2), float64)
        for j in range(steps):
            for r in range(groups):
                feature, row = 4 * j + member, first + 8 * r
                values[j, r] = x[feature, row] if feature < d and row < n else 0.0
        for k in range(len(out)):
            for i in range(octets):
                for r in range(groups):
                    y[i, r, 0] = y[i, r, 1] = 0.0
            for j in range(steps):
                at = (k * steps + j) * (octets + 1) * 32 + lane
                centre = table[np.uint64(at + 32 * octets)]
                for i in range(octets):
                    if 2 * i + 1 >= j:
                        factor = table[np.uint64(at + 32 * i)]
                        for r in range(0, groups, 2):
                            centred = values[j, r] - centre, values[j, r + 1] - centre
                            sums = y[i, r, 0], y[i, r, 1], y[i, r + 1, 0], y[i, r + 1, 1]
                            sums = multiply_add(centred, factor, sums)
                            y[i, r, 0], y[i, r, 1], y[i, r + 1, 0], y[i, r + 1, 1] = sums
            own = 0.0
            for r in range(groups):
                squares = 0.0
                for i in range(octets):
                    squares += y[i, r, 0] * y[i, r, 0]
                    squares += y[i, r, 1] * y[i, r, 1]
                squares = quad_sum(squares)
                own = squares if r == member else own
            if member < groups and first + 8 * member < n:
                out[k, first + 8 * member] = scale * own

    return kernel(triangular)
