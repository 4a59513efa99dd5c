"""Weighted moments about each component's anchor, skipping rows of zero weight.

Features are taken four at a time (a quad). Every sum stays split by vector lane until the end.
"""

from typing import Any

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.kernels.cpu.jit import kernel, subroutine
from daskmix.kernels.cpu.simd import (
    NARROW,
    WIDE,
    fill_narrow,
    first_aligned,
    fma,
    load_first,
    load_narrow,
    lowest_bit,
    nonzero_bits,
    store,
    total,
)

_QUAD = 4 * NARROW
_SQUARE = 16 * NARROW
_HEIGHT = 4 if NARROW == 8 else 2  # rows of a square whose sums fit in the registers at once


def moments(x: Floats, weights: Floats, anchors: Floats) -> Floats:
    (components, groups, size), (d, n) = anchors.shape, x.shape
    out = np.empty((components, groups, size + 1, size + 1))
    quads = (d + 3) >> 2
    block = min(512 if d <= 16 else 256 if d <= 256 else 128, n + NARROW) // NARROW * NARROW
    squares = quads * (quads + 1) // 2 if size > 1 else quads
    work = np.empty((8 * quads + 5) * (block + NARROW) + (squares + quads) * _SQUARE + 8)
    # Cycles a row, taken where it lies. Gathering rows pays when fewer than ``sparse`` count.
    in_place = (16 * squares if size > 1 else 8 * quads) / NARROW
    sparse = int(n * (in_place - 1) / (in_place + 3 * d + 3))
    _moments(x, weights, anchors, block, sparse, np.empty(sparse + WIDE, np.int64), work, out)
    return out


@subroutine
def _choose_rows(weights: Floats, k: int, limit: int, chosen: Integers) -> int:
    """List the rows of nonzero weight. Return their number, or -1 if they are too many."""
    n, count = weights.shape[1], 0
    for row in range(0, n, WIDE):
        if count >= limit or (row >= 512 and count * n > 2 * limit * row):
            return -1
        bits = nonzero_bits(load_first(weights, k * n + row, n - row))
        while bits:
            chosen[count] = row + lowest_bit(bits)
            count += 1
            bits &= bits - 1
    return count


@subroutine
def _add(work: Floats, index: int, vector: Any) -> None:
    store(work, index, load_narrow(work, index) + vector)


@subroutine
def _add_quad(
    x: Floats,
    first: int,
    features: tuple[int, ...],
    anchor: tuple[float, ...],
    weights: Floats,
    first_weight: int,
    rows: int,
    cross: bool,
    work: Floats,
    centred: int,
    weighted: int,
    linear: int,
    square: int,
) -> None:
    """Centre a quad and add its own moments. Keep the copies whose place is not negative."""
    s = s0 = s1 = s2 = s3 = s00 = s11 = s22 = s33 = fill_narrow(0.0)
    s10 = s20 = s21 = s30 = s31 = s32 = s
    for row in range(0, rows, NARROW):
        w = load_narrow(weights, first_weight + row)
        c0 = load_narrow(x, first + features[0] + row) - anchor[0]
        c1 = load_narrow(x, first + features[1] + row) - anchor[1]
        c2 = load_narrow(x, first + features[2] + row) - anchor[2]
        c3 = load_narrow(x, first + features[3] + row) - anchor[3]
        w0, w1, w2, w3 = c0 * w, c1 * w, c2 * w, c3 * w
        s, s0, s1, s2, s3 = s + w, s0 + w0, s1 + w1, s2 + w2, s3 + w3
        s00, s11, s22, s33 = fma(w0, c0, s00), fma(w1, c1, s11), fma(w2, c2, s22), fma(w3, c3, s33)
        if cross:
            s10, s20, s21 = fma(w1, c0, s10), fma(w2, c0, s20), fma(w2, c1, s21)
            s30, s31, s32 = fma(w3, c0, s30), fma(w3, c1, s31), fma(w3, c2, s32)
            plain, scaled = (c0, c1, c2, c3), (w0, w1, w2, w3)
            if centred >= 0:
                for i in range(4):
                    store(work, centred + 4 * row + i * NARROW, plain[i])
            if weighted >= 0:
                for i in range(4):
                    store(work, weighted + 4 * row + i * NARROW, scaled[i])
    sums, squares, products = (s0, s1, s2, s3), (s00, s11, s22, s33), (s10, s20, s21, s30, s31, s32)
    _add(work, linear + _QUAD, s)
    for i in range(4):
        _add(work, linear + i * NARROW, sums[i])
        _add(work, square + 5 * i * NARROW, squares[i])
    for i in range(6 if cross else 0):
        _add(work, square + (4, 8, 9, 12, 13, 14)[i] * NARROW, products[i])


@subroutine
def _four(work: Floats, index: int) -> Any:
    return (
        load_narrow(work, index),
        load_narrow(work, index + NARROW),
        load_narrow(work, index + 2 * NARROW),
        load_narrow(work, index + 3 * NARROW),
    )


@subroutine
def _fma_four(a: Any, b: Any, sums: Any) -> Any:
    return (
        fma(a, b[0], sums[0]),
        fma(a, b[1], sums[1]),
        fma(a, b[2], sums[2]),
        fma(a, b[3], sums[3]),
    )


@subroutine
def _store_four(work: Floats, index: int, vectors: Any) -> None:
    for i in range(4):
        store(work, index + i * NARROW, vectors[i])


@subroutine
def _add_square(work: Floats, weighted: int, centred: int, rows: int, square: int) -> None:
    """Add the sixteen products of one quad with another."""
    for top in range(0, 4, _HEIGHT):
        at = square + top * _QUAD
        s0, s1 = _four(work, at), _four(work, at + _QUAD)
        s2, s3 = _four(work, square + 2 * _QUAD), _four(work, square + 3 * _QUAD)
        for row in range(0, 4 * rows, _QUAD):
            a, b = weighted + row + top * NARROW, _four(work, centred + row)
            s0 = _fma_four(load_narrow(work, a), b, s0)
            s1 = _fma_four(load_narrow(work, a + NARROW), b, s1)
            if _HEIGHT == 4:
                s2 = _fma_four(load_narrow(work, a + 2 * NARROW), b, s2)
                s3 = _fma_four(load_narrow(work, a + 3 * NARROW), b, s3)
        _store_four(work, at, s0)
        _store_four(work, at + _QUAD, s1)
        if _HEIGHT == 4:
            _store_four(work, at + 2 * _QUAD, s2)
            _store_four(work, at + 3 * _QUAD, s3)


@kernel
def _moments(
    x: Floats,
    weights: Floats,
    anchors: Floats,
    block: int,
    sparse: int,
    chosen: Integers,
    work: Floats,
    out: Floats,
) -> None:
    components, _, size = anchors.shape
    d, n = x.shape
    quads, cross = (d + 3) >> 2, size > 1
    pitch = block + NARROW  # not a power of two, which would crowd one set of the cache
    # Regions of ``work``: gathered rows with their weights, two centred copies, and the sums.
    gathered = first_aligned(work)
    centred = gathered + (4 * quads + 1) * pitch
    weighted = centred + 4 * quads * pitch
    linear = weighted + 4 * pitch
    squares = linear + quads * _SQUARE
    flat_x, flat_weights, origin = x.ravel(), weights.ravel(), anchors.ravel()
    for k in range(components):
        for i in range(linear, len(work)):
            work[np.uint64(i)] = 0.0
        kept = _choose_rows(weights, k, sparse, chosen)
        dense = 0
        if kept < 0:  # whole vectors are read where they lie, and the last few rows are gathered
            dense, kept = n - n % NARROW, n % NARROW
            for row in range(kept):
                chosen[row] = dense + row
        start = 0
        while start < dense + kept:
            if start < dense:
                rows = min(block, dense - start)
                values, first, stride = flat_x, start, n
                shares, first_share = flat_weights, k * n + start
            else:
                rows = min(block, dense + kept - start)
                for j in range(d + 1):
                    source, offset = (flat_x, j * n) if j < d else (flat_weights, k * n)
                    here = gathered + j * pitch
                    store(work, here + (rows - 1) // NARROW * NARROW, fill_narrow(0.0))
                    for row in range(rows):
                        index = offset + chosen[np.uint64(start - dense + row)]
                        work[np.uint64(here + row)] = source[np.uint64(index)]
                values, first, stride = work, gathered, pitch
                shares, first_share = work, gathered + d * pitch
            square = squares
            for i in range(quads):
                # The last quad repeats the last feature; those sums are never read.
                j0, last = 4 * i, d - 1
                j1, j2, j3 = min(j0 + 1, last), min(j0 + 2, last), min(j0 + 3, last)
                own = k * d
                corner = square + i * _SQUARE if cross else square
                _add_quad(
                    values,
                    first,
                    (j0 * stride, j1 * stride, j2 * stride, j3 * stride),
                    (origin[own + j0], origin[own + j1], origin[own + j2], origin[own + j3]),
                    shares,
                    first_share,
                    rows,
                    cross,
                    work,
                    centred + 4 * i * pitch if i < quads - 1 else -1,
                    weighted if i else -1,
                    linear + i * _SQUARE,
                    corner,
                )
                for j in range(i if cross else 0):
                    _add_square(work, weighted, centred + 4 * j * pitch, rows, square + j * _SQUARE)
                square = corner + _SQUARE
            start += rows
        for i in range(d):
            group, place = (0, i + 1) if cross else (i, 1)
            out[k, group, 0, 0] = total(load_narrow(work, linear + _QUAD))
            at = linear + (i >> 2) * _SQUARE + (i & 3) * NARROW
            out[k, group, 0, place] = out[k, group, place, 0] = total(load_narrow(work, at))
            for j in range(i + 1 - place, i + 1):
                square = (i >> 2) * ((i >> 2) + 1) // 2 + (j >> 2) if cross else i >> 2
                at = squares + square * _SQUARE + (i & 3) * _QUAD + (j & 3) * NARROW
                value = total(load_narrow(work, at))
                out[k, group, place, place + j - i] = out[k, group, place + j - i, place] = value
