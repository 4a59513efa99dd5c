"""Squared Mahalanobis distances. Rows are centred on each component first, so nothing cancels."""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel, subroutine
from daskmix.kernels.cpu.layout import aligned_empty
from daskmix.kernels.cpu.simd import (
    WIDE,
    Lanes,
    fill,
    first_aligned,
    fma,
    load,
    load_first,
    packing,
    store,
    store_first,
)

_ALIKE = 1e-14
_GROUP = 64  # components whose parameters and results stay in cache together
_FARTHEST = 100.0  # standard deviations along one axis


def squared_distances(x: Floats, centres: Floats, factors: Floats, scale: float) -> Floats:
    out = aligned_empty(len(centres), x.shape[1])
    work = np.empty(4 * len(x) * WIDE + 16, x.dtype)
    scale = x.dtype.type(scale)
    if _seem_proportional(factors, x.shape[1]) and _proportional(
        x, centres, factors.reshape(*centres.shape, -1), scale, work, out
    ):
        return out
    if factors.ndim == 3 and len(x) > 1:
        _triangular(x, centres, factors, scale, work, out)
    else:
        _diagonal(x, centres, factors.reshape(centres.shape), scale, work, out)
    return out


def _seem_proportional(factors: Floats, rows: int) -> bool:
    """A glance at four corners, which spares other models the kernel's compilation."""
    if rows < 256 or min(factors.shape) < 3:
        return False
    item, size = factors.item, factors.size // len(factors)
    one, other = item(0) * item(-1), item(size - 1) * item(-size)
    return one > 0 and abs(one - other) <= _ALIKE * one


@kernel
def _proportional(
    x: Floats, centres: Floats, factors: Floats, scale: float, work: Floats, out: Floats
) -> bool:
    """If each W is a multiple of the first, whiten the rows once, about the first centre.

    ``factors`` is (K, d, d), or (K, d, 1) for diagonals. Declines if they are not
    multiples, or if a centre is so far from the first that digits would be lost.
    """
    (components, d, size), n = factors.shape, x.shape[1]
    places, scales = np.empty_like(centres), np.empty(components, x.dtype)
    for k in range(components):
        ratio = factors[k, 0, 0] / factors[0, 0, 0]
        scales[k] = scale * ratio * ratio
        for i in range(d):
            first = i if size == 1 else 0
            place = length = mismatch = 0.0
            for j in range(i + 1 - first):
                place += factors[0, i, j] * (centres[k, first + j] - centres[0, first + j])
                length += abs(factors[k, i, j])
                mismatch += abs(factors[k, i, j] - ratio * factors[0, i, j])
            if not (mismatch <= _ALIKE * length and abs(place * ratio) < _FARTHEST):
                return False
            places[k, i] = place
    block, wide, zero = first_aligned(work), WIDE * packing(work), fill(work.dtype.type(0))
    centred = block + d * wide
    for row in range(0, n, wide):
        for i in range(d):
            c = load_first(x, i * n + row, n - row) - centres[0, i]
            y = c * factors[0, i, min(i, size - 1)]
            if size > 1:
                store(work, centred + i * wide, c)
                for j in range(i):
                    y = fma(load(work, centred + j * wide), factors[0, i, j], y)
            store(work, block + i * wide, y)
        for k in range(0, components, 2):  # two at a time, to halve the loads
            other = min(k + 1, components - 1)
            squares = others = zero
            for i in range(d):
                y = load(work, block + i * wide)
                a, b = y - places[k, i], y - places[other, i]
                squares, others = fma(a, a, squares), fma(b, b, others)
            store_first(out, k * n + row, n - row, squares * scales[k])
            store_first(out, other * n + row, n - row, others * scales[other])
    return True


@subroutine
def _plus_square(
    squares: Lanes, values: Lanes, centres: Floats, factors: Floats, k: int, j: int
) -> Lanes:
    y = (values - centres[np.uint64(k), j]) * factors[np.uint64(k), j]
    return fma(y, y, squares)


@kernel
def _diagonal(
    x: Floats, centres: Floats, factors: Floats, scale: float, work: Floats, out: Floats
) -> None:
    """Four components at a time, since one sum would wait for its own last addition."""
    d, n = x.shape
    block, wide, zero = first_aligned(work), WIDE * packing(work), fill(work.dtype.type(0))
    for first in range(0, len(centres), _GROUP):
        last = min(first + _GROUP, len(centres))
        fours = last - ((last - first) & 3)
        for row in range(0, n, wide):
            for j in range(d):
                store(work, block + j * wide, load_first(x, j * n + row, n - row))
            for k in range(first, fours, 4):
                s0 = s1 = s2 = s3 = zero
                for j in range(d):
                    values = load(work, block + j * wide)
                    s0 = _plus_square(s0, values, centres, factors, k, j)
                    s1 = _plus_square(s1, values, centres, factors, k + 1, j)
                    s2 = _plus_square(s2, values, centres, factors, k + 2, j)
                    s3 = _plus_square(s3, values, centres, factors, k + 3, j)
                for i in range(4):
                    store_first(out, (k + i) * n + row, n - row, (s0, s1, s2, s3)[i] * scale)
            for k in range(fours, last):
                s0 = zero
                for j in range(d):
                    s0 = _plus_square(s0, load(work, block + j * wide), centres, factors, k, j)
                store_first(out, k * n + row, n - row, s0 * scale)


@kernel
def _triangular(
    x: Floats, centres: Floats, factors: Floats, scale: float, work: Floats, out: Floats
) -> None:
    """Sum the squares of y = W c, with c = x - centre, four elements of y at a time."""
    d, n = x.shape
    block, wide, zero = first_aligned(work), WIDE * packing(work), fill(work.dtype.type(0))
    centred = block + d * wide
    for row in range(0, n, wide):
        for j in range(d):
            store(work, block + j * wide, load_first(x, j * n + row, n - row))
        for k in range(len(centres)):
            squares = zero
            for i in range(d & 3):
                c = load(work, block + i * wide) - centres[k, i]
                store(work, centred + i * wide, c)
                y = c * factors[k, i, i]
                for j in range(i):
                    y = fma(load(work, centred + j * wide), factors[k, i, j], y)
                squares = fma(y, y, squares)
            for group in range(d >> 2):
                i = (d & 3) + 4 * group
                y0 = y1 = y2 = y3 = zero
                for j in range(i):
                    c = load(work, centred + j * wide)
                    y0 = fma(c, factors[k, i, j], y0)
                    y1 = fma(c, factors[k, i + 1, j], y1)
                    y2 = fma(c, factors[k, i + 2, j], y2)
                    y3 = fma(c, factors[k, i + 3, j], y3)
                for step in range(4):  # the corner on the diagonal; LLVM unrolls it
                    j = i + step
                    c = load(work, block + j * wide) - centres[k, j]
                    store(work, centred + j * wide, c)
                    if step < 1:
                        y0 = fma(c, factors[k, i, j], y0)
                    if step < 2:
                        y1 = fma(c, factors[k, i + 1, j], y1)
                    if step < 3:
                        y2 = fma(c, factors[k, i + 2, j], y2)
                    y3 = fma(c, factors[k, i + 3, j], y3)
                squares = fma(y3, y3, fma(y2, y2, fma(y1, y1, fma(y0, y0, squares))))
            store_first(out, k * n + row, n - row, squares * scale)
