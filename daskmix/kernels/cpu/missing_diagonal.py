"""Diagonal Gaussians on incomplete rows. A missing value lies at the mean, and so adds nothing."""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel
from daskmix.kernels.cpu.layout import aligned_empty
from daskmix.kernels.cpu.simd import WIDE, fill, fma, if_greater, load_first, store_first, total


def observed_distances(x: Floats, centres: Floats, factors: Floats, scale: float) -> Floats:
    out = aligned_empty(len(centres), x.shape[1])
    _distances(x, np.ascontiguousarray(centres), np.ascontiguousarray(factors), scale, out)
    return out


def observed_moments(x: Floats, weights: Floats, centres: Floats) -> Floats:
    out = np.empty((*centres.shape, 2, 2))
    _moments(x, weights, np.ascontiguousarray(centres), out)
    return out


@kernel
def _distances(x: Floats, centres: Floats, factors: Floats, scale: float, out: Floats) -> None:
    d, n = x.shape
    for row in range(0, n, WIDE):
        for k in range(len(centres)):
            squares = fill(0.0)
            for j in range(d):
                y = (load_first(x, j * n + row, n - row) - centres[k, j]) * factors[k, j]
                squares = if_greater(y, -np.inf, fma(y, y, squares), squares)
            store_first(out, k * n + row, n - row, squares * scale)


@kernel
def _moments(x: Floats, weights: Floats, centres: Floats, out: Floats) -> None:
    d, n = x.shape
    for k in range(len(centres)):
        for j in range(d):
            count = first = second = fill(0.0)
            for row in range(0, n, WIDE):
                weight = load_first(weights, k * n + row, n - row)
                c = load_first(x, j * n + row, n - row) - centres[k, j]
                c = if_greater(c, -np.inf, c, 0.0)
                count, first = count + weight, fma(c, weight, first)
                second = fma(c * weight, c, second)
            out[k, j, 0, 0], out[k, j, 1, 1] = total(count), total(second)
            out[k, j, 0, 1] = out[k, j, 1, 0] = total(first)
