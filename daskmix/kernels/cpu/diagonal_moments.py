"""Two shortcuts for diagonal moments: one for overlapping components, and one for separate ones.

``expanded_moments`` multiplies the weights by the powers of the rows, which takes half the
operations of centring the rows on each component. It cancels for a component that is narrow and far
from the common centre, so such a component is left to the centred kernel.

``sparse_moments`` suits components that each have few of the rows. Its vectors run along features.
"""

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.kernels.cpu.jit import kernel, subroutine
from daskmix.kernels.cpu.moment_blocks import (
    HEIGHT,
    Quad,
    choose_rows,
    fma_four,
    load_four,
    sizes,
    store_four,
)
from daskmix.kernels.cpu.simd import (
    WIDE,
    fill,
    fill_narrow,
    first_aligned,
    fma,
    load_first,
    load_narrow,
    packing,
    store,
    total,
)

_MOST_CANCELLED = 200.0  # the raw second moment over the anchored one
_LEAST_DENSITY = 0.04  # below this share of nonzero weights, it is quicker to skip the others
_LEAST_SHARERS = 1.5  # components for each row; with fewer they are far apart, and would cancel
_PROBES = 16
_BLOCK = 64  # registers' worth of rows, which stay in cache for every component


@subroutine
def _overlap(weights: Floats) -> bool:
    (components, n), nonzero = weights.shape, 0
    for k in range(components):
        for probe in range(_PROBES):
            nonzero += weights[k, probe * (n // _PROBES)] != 0
    return nonzero >= _PROBES * max(_LEAST_DENSITY * components, _LEAST_SHARERS)


@subroutine
def _add_four(work: Floats, index: int, vectors: Quad) -> None:
    a, b, c, d = load_four(work, index)
    store_four(work, index, (a + vectors[0], b + vectors[1], c + vectors[2], d + vectors[3]))


@subroutine
def _add_powers(
    x: Floats, weights: Floats, centre: Floats, start: int, stop: int, work: Floats, sums: int
) -> None:
    """For four components, add their weights, and then a square of sums for each two features.

    The last component and the last feature are repeated to fill the squares.
    """
    (d, n), last, (narrow, quad, span) = x.shape, len(weights) - 1, sizes(work)
    k1, k2, k3 = min(1, last) * n, min(2, last) * n, min(3, last) * n
    # Each block's sums start from zero: in float32, a long running sum drifts.
    c0 = c1 = c2 = c3 = zero = fill_narrow(work.dtype.type(0))
    for row in range(start, stop, narrow):
        c0, c1 = c0 + load_narrow(weights, row), c1 + load_narrow(weights, k1 + row)
        c2, c3 = c2 + load_narrow(weights, k2 + row), c3 + load_narrow(weights, k3 + row)
    _add_four(work, sums, (c0, c1, c2, c3))
    for i in range(0, d, 2):
        j, square = min(i + 1, d - 1), sums + quad + (i >> 1) * span
        own, other = centre[i], centre[j]
        for top in range(0, 4, HEIGHT):
            at, upper, lower = square + top * quad, k2 if top else 0, k3 if top else k1
            s0 = s1 = s2 = s3 = zero, zero, zero, zero
            for row in range(start, stop, narrow):
                a, b = load_narrow(x, i * n + row) - own, load_narrow(x, j * n + row) - other
                powers = a, a * a, b, b * b
                s0 = fma_four(load_narrow(weights, upper + row), powers, s0)
                s1 = fma_four(load_narrow(weights, lower + row), powers, s1)
                if HEIGHT == 4:
                    s2 = fma_four(load_narrow(weights, k2 + row), powers, s2)
                    s3 = fma_four(load_narrow(weights, k3 + row), powers, s3)
            _add_four(work, at, s0)
            _add_four(work, at + quad, s1)
            if HEIGHT == 4:
                _add_four(work, at + 2 * quad, s2)
                _add_four(work, at + 3 * quad, s3)


@subroutine
def _copy_last(values: Floats, first: int, padded: Floats) -> None:
    for line in range(len(values)):
        for row in range(first, values.shape[1]):
            padded[line, row - first] = values[line, row]


@kernel
def expanded_moments(x: Floats, weights: Floats, anchors: Floats, out: Floats) -> int:
    """Fill ``out``, and say for how many components. If for any, the others' counts are NaN."""
    if not _overlap(weights):
        return 0
    (d, n), components, (narrow, quad, span) = x.shape, len(weights), sizes(x)
    centre = np.zeros(d, x.dtype)
    for j in range(d):
        for row in range(64):
            centre[j] += x[j, row * (n >> 6)] / 64
    whole, block, pitch = n - n % narrow, _BLOCK * narrow, quad + ((d + 1) >> 1) * span
    last_x, last_weights = np.zeros((d, narrow), x.dtype), np.zeros((components, narrow), x.dtype)
    _copy_last(x, whole, last_x)
    _copy_last(weights, whole, last_weights)
    group = min(32, components)  # components whose sums stay in cache together
    work, done = np.empty(((group + 3) >> 2) * pitch + quad, x.dtype), 0
    origin = first_aligned(work)
    for first in range(0, components, group):
        members = min(group, components - first)
        for i in range(len(work)):
            work[i] = 0
        for start in range(0, whole + block * (whole < n), block):
            values, own_weights, stop = x, weights, min(start + block, whole)
            if start >= whole:
                values, own_weights, start, stop = last_x, last_weights, 0, narrow
            for top in range(0, members, 4):
                sums = origin + (top >> 2) * pitch
                _add_powers(values, own_weights[first + top :], centre, start, stop, work, sums)
        for member in range(members):
            k, sums = first + member, origin + (member >> 2) * pitch
            weight, sound = total(load_narrow(work, sums + (member & 3) * narrow)), True
            for j in range(d):
                at = sums + (j >> 1) * span + (1 + (member & 3)) * quad + (j & 1) * 2 * narrow
                linear, raw = total(load_narrow(work, at)), total(load_narrow(work, at + narrow))
                offset = np.float64(anchors[k, j, 0]) - centre[j]
                shifted = linear - offset * weight
                second = raw - offset * (linear + shifted)
                sound &= abs(raw) <= _MOST_CANCELLED * abs(second)
                out[k, j, 0, 0], out[k, j, 1, 1] = weight, second
                out[k, j, 0, 1] = out[k, j, 1, 0] = shifted
            done += sound
            out[k, 0, 0, 0] = weight if sound else np.nan
    return done


def sparse_moments(x: Floats, weights: Floats, anchors: Floats, out: Floats) -> int:
    """Fill ``out``, and say for how many components. The others' counts are NaN."""
    limit = x.shape[1] // 4
    chosen, work = np.empty(limit + 2 * WIDE, np.int64), np.empty(4 * WIDE, x.dtype)
    return _moments(np.ascontiguousarray(x.T), weights, anchors, limit, chosen, work, out)


@kernel
def _moments(
    rows: Floats,
    weights: Floats,
    anchors: Floats,
    limit: int,
    chosen: Integers,
    work: Floats,
    out: Floats,
) -> int:
    d, wide, done, origin = rows.shape[1], WIDE * packing(rows), 0, anchors.ravel()
    for k in range(len(weights)):
        kept = choose_rows(weights, k, limit, chosen)
        out[k, 0, 0, 0] = np.nan
        done += kept >= 0
        for first in range(0, d if kept >= 0 else 0, wide):
            anchor, count = load_first(origin, k * d + first, d - first), 0.0
            linear = square = fill(rows.dtype.type(0))
            for i in range(kept):
                weight = weights[k, np.uint64(chosen[i])]
                c = load_first(rows, chosen[i] * d + first, d - first) - anchor
                count, linear = count + weight, fma(c, weight, linear)
                square = fma(c * weight, c, square)
            store(work, 0, linear)
            store(work, wide, square)
            for i in range(min(wide, d - first)):
                j = np.uint64(first + i)
                out[k, j, 0, 0], out[k, j, 1, 1] = count, work[np.uint64(wide + i)]
                out[k, j, 0, 1] = out[k, j, 1, 0] = work[np.uint64(i)]
    return done
