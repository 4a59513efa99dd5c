"""Squared Mahalanobis distances. Rows are centred on each component first, so nothing cancels."""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel
from daskmix.kernels.cpu.layout import aligned_empty
from daskmix.kernels.cpu.simd import (
    WIDE,
    fill,
    first_aligned,
    fma,
    load,
    load_first,
    store,
    store_first,
)


def squared_distances(x: Floats, centres: Floats, whiteners: Floats, scale: float) -> Floats:
    out = aligned_empty(len(centres), x.shape[1])
    work = np.empty(2 * len(x) * WIDE + 8)
    if whiteners.ndim == 3 and len(x) > 1:
        _triangular(x, centres, whiteners, scale, work, out)
    else:
        _diagonal(x, centres, whiteners.reshape(centres.shape), scale, work, out)
    return out


@kernel
def _diagonal(
    x: Floats, centres: Floats, whiteners: Floats, scale: float, work: Floats, out: Floats
) -> None:
    d, n = x.shape
    block = first_aligned(work)
    for row in range(0, n, WIDE):
        for j in range(d):
            store(work, block + j * WIDE, load_first(x, j * n + row, n - row))
        for k in range(len(centres)):
            squares = fill(0.0)
            for j in range(d):
                y = (load(work, block + j * WIDE) - centres[k, j]) * whiteners[k, j]
                squares = fma(y, y, squares)
            store_first(out, k * n + row, n - row, squares * scale)


@kernel
def _triangular(
    x: Floats, centres: Floats, whiteners: Floats, scale: float, work: Floats, out: Floats
) -> None:
    """Sum the squares of y = W c, with c = x - centre, four elements of y at a time."""
    d, n = x.shape
    block = first_aligned(work)
    centred = block + d * WIDE
    for row in range(0, n, WIDE):
        for j in range(d):
            store(work, block + j * WIDE, load_first(x, j * n + row, n - row))
        for k in range(len(centres)):
            squares = fill(0.0)
            for i in range(d & 3):
                c = load(work, block + i * WIDE) - centres[k, i]
                store(work, centred + i * WIDE, c)
                y = c * whiteners[k, i, i]
                for j in range(i):
                    y = fma(load(work, centred + j * WIDE), whiteners[k, i, j], y)
                squares = fma(y, y, squares)
            for group in range(d >> 2):
                i = (d & 3) + 4 * group
                y0 = y1 = y2 = y3 = fill(0.0)
                for j in range(i):
                    c = load(work, centred + j * WIDE)
                    y0 = fma(c, whiteners[k, i, j], y0)
                    y1 = fma(c, whiteners[k, i + 1, j], y1)
                    y2 = fma(c, whiteners[k, i + 2, j], y2)
                    y3 = fma(c, whiteners[k, i + 3, j], y3)
                for step in range(4):  # the corner on the diagonal; LLVM unrolls it
                    j = i + step
                    c = load(work, block + j * WIDE) - centres[k, j]
                    store(work, centred + j * WIDE, c)
                    if step < 1:
                        y0 = fma(c, whiteners[k, i, j], y0)
                    if step < 2:
                        y1 = fma(c, whiteners[k, i + 1, j], y1)
                    if step < 3:
                        y2 = fma(c, whiteners[k, i + 2, j], y2)
                    y3 = fma(c, whiteners[k, i + 3, j], y3)
                squares = fma(y3, y3, fma(y2, y2, fma(y1, y1, fma(y0, y0, squares))))
            store_first(out, k * n + row, n - row, squares * scale)
