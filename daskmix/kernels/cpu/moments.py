"""Weighted moments about each component's anchor, skipping rows of zero weight."""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.diagonal_moments import expanded_moments, sparse_moments
from daskmix.kernels.cpu.jit import kernel, subroutine
from daskmix.kernels.cpu.moment_blocks import add_square, gather_rows, gathering_capacity, sizes
from daskmix.kernels.cpu.simd import (
    NARROW,
    Lanes,
    fill_narrow,
    first_aligned,
    fma,
    load_narrow,
    store,
    total,
)


def moments(x: Floats, weights: Floats, anchors: Floats) -> Floats:
    (components, groups, size), (d, n) = anchors.shape, x.shape
    out, narrow = np.empty((components, groups, size + 1, size + 1)), NARROW * 8 // x.itemsize
    done = 0
    if size == 1 and n >= 512 and components >= 3:
        done = expanded_moments(x, weights, anchors, out)
        if not done and min(d, components) >= 16:
            done = sparse_moments(x, weights, anchors, out)
    if done == components:
        return out
    quads = (d + 3) >> 2
    block = 512 if d <= 16 else 256 if d <= 256 else 128
    block = min(block * narrow // NARROW, n + narrow) // narrow * narrow
    squares = quads * (quads + 1) // 2 if size > 1 else quads
    work = np.empty(
        (4 * quads + 4) * (block + narrow) + (squares + quads + 1) * 16 * narrow, x.dtype
    )
    # Cycles a row, taken where it lies. Gathering rows pays when fewer than ``sparse`` count.
    in_place = (16 * squares if size > 1 else 8 * quads) / narrow
    sparse = max(int(n * (in_place - 1) / (in_place + 3 * d + 3)), 0)
    _moments(x, weights, anchors, block, sparse, work, out, done > 0)
    return out


@subroutine
def _add(work: Floats, index: int, vector: Lanes) -> None:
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
    narrow, quad, _ = sizes(work)
    s = s0 = s1 = s2 = s3 = s00 = s11 = s22 = s33 = fill_narrow(work.dtype.type(0))
    s10 = s20 = s21 = s30 = s31 = s32 = s
    for row in range(0, rows, narrow):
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
                    store(work, centred + 4 * row + i * narrow, plain[i])
            if weighted >= 0:
                for i in range(4):
                    store(work, weighted + 4 * row + i * narrow, scaled[i])
    sums, squares, products = (s0, s1, s2, s3), (s00, s11, s22, s33), (s10, s20, s21, s30, s31, s32)
    _add(work, linear + quad, s)
    for i in range(4):
        _add(work, linear + i * narrow, sums[i])
        _add(work, square + 5 * i * narrow, squares[i])
    for i in range(6 if cross else 0):
        _add(work, square + (4, 8, 9, 12, 13, 14)[i] * narrow, products[i])


@kernel
def _moments(
    x: Floats,
    weights: Floats,
    anchors: Floats,
    block: int,
    sparse: int,
    work: Floats,
    out: Floats,
    begun: bool,
) -> None:
    """If ``out`` is ``begun``, only the components whose count is NaN remain to be done."""
    components, _, size = anchors.shape
    (d, n), (narrow, quad, span) = x.shape, sizes(work)
    quads, cross = (d + 3) >> 2, size > 1
    pitch = block + narrow  # not a power of two, which would crowd one set of the cache
    # Regions of ``work``: two centred copies, and the sums.
    centred = first_aligned(work)
    weighted = centred + 4 * quads * pitch
    linear = weighted + 4 * pitch
    squares = linear + quads * span
    flat_x, flat_weights, origin = x.ravel(), weights.ravel(), anchors.ravel()
    wanted, runs = np.ones(components, np.bool_), np.empty((components, 3), np.int64)
    for k in range(components if begun else 0):
        wanted[k] = np.isnan(out[k, 0, 0, 0])
    capacity, ready = gathering_capacity(n, sparse, narrow), 0
    chosen, gathered = np.empty(capacity, np.int64), np.empty((d + 1) * capacity + 16, x.dtype)
    for k in range(components):
        if not wanted[k]:
            continue
        if k >= ready:
            ready = gather_rows(x, weights, wanted, k, sparse, chosen, gathered, runs)
        for i in range(linear, len(work)):
            work[np.uint64(i)] = 0.0
        start, dense, begin, kept = 0, runs[k, 0], runs[k, 1], runs[k, 2]
        while start < dense + kept:
            if start < dense:
                rows = min(block, dense - start)
                values, first, stride = flat_x, start, n
                own_weights, first_weight = flat_weights, k * n + start
            else:
                rows = min(block, dense + kept - start)
                values, first, stride = gathered, begin + start - dense, capacity
                own_weights, first_weight = gathered, first + d * capacity
            square = squares
            for i in range(quads):
                # The last quad repeats the last feature; those sums are never read.
                j0, last = 4 * i, d - 1
                j1, j2, j3 = min(j0 + 1, last), min(j0 + 2, last), min(j0 + 3, last)
                own = k * d
                corner = square + i * span if cross else square
                _add_quad(
                    values,
                    first,
                    (j0 * stride, j1 * stride, j2 * stride, j3 * stride),
                    (origin[own + j0], origin[own + j1], origin[own + j2], origin[own + j3]),
                    own_weights,
                    first_weight,
                    rows,
                    cross,
                    work,
                    centred + 4 * i * pitch if i < quads - 1 else -1,
                    weighted if i else -1,
                    linear + i * span,
                    corner,
                )
                for j in range(i if cross else 0):
                    add_square(work, weighted, centred + 4 * j * pitch, rows, square + j * span)
                square = corner + span
            start += rows
        for i in range(d):
            group, place = (0, i + 1) if cross else (i, 1)
            out[k, group, 0, 0] = total(load_narrow(work, linear + quad))
            at = linear + (i >> 2) * span + (i & 3) * narrow
            out[k, group, 0, place] = out[k, group, place, 0] = total(load_narrow(work, at))
            for j in range(i + 1 - place, i + 1):
                square = (i >> 2) * ((i >> 2) + 1) // 2 + (j >> 2) if cross else i >> 2
                at = squares + square * span + (i & 3) * quad + (j & 3) * narrow
                value = total(load_narrow(work, at))
                out[k, group, place, place + j - i] = out[k, group, place + j - i, place] = value
