"""Diagonal moments as one matrix product: the weights times the powers of the rows.

This takes half the operations of centring the rows on each component. It cancels for a component
that is narrow and far from the common centre, so such a component is left to the centred kernel.
"""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel, subroutine
from daskmix.kernels.cpu.simd import NARROW, fill_narrow, first_aligned, load_narrow, store, total
from daskmix.kernels.cpu.squares import add_square, sizes

_MOST_CANCELLED = 200.0  # the raw second moment over the anchored one
_LEAST_DENSITY = 0.04  # below this share of nonzero weights, it is quicker to skip the others
_GROUP = 8  # quads of components whose sums stay in cache together


def expanded_moments(x: Floats, weights: Floats, anchors: Floats, out: Floats) -> int:
    """Fill ``out``, and say for how many components. If for any, the others' counts are NaN."""
    if np.count_nonzero(weights[:, :: weights.shape[1] // 16]) < _LEAST_DENSITY * 16 * len(weights):
        return 0
    pairs, narrow = (len(x) + 1) >> 1, NARROW * 8 // x.itemsize
    block = narrow * (16 if pairs <= 4 else 32)
    work = np.empty(4 * (pairs + 1) * block + (_GROUP * (pairs + 1) + 1) * 16 * narrow, x.dtype)
    return _expanded(x, weights, anchors.reshape(len(weights), -1), block, work, out)


@subroutine
def _padded(values: Floats, first: int, count: int, work: Floats, place: int) -> None:
    """Copy the last ``count`` values of a run to one register's room, with zeros after them."""
    for lane in range(sizes(work)[0]):
        work[place + lane] = values[first + lane] if lane < count else 0


@kernel
def _expanded(
    x: Floats, weights: Floats, anchors: Floats, block: int, work: Floats, out: Floats
) -> int:
    (d, n), components, (narrow, quad, span) = x.shape, len(weights), sizes(work)
    pairs, flat_x, flat_weights = (d + 1) >> 1, x.ravel(), weights.ravel()
    centre = np.zeros(d, x.dtype)
    for j in range(d):
        for row in range(64):
            centre[j] += x[j, row * (n >> 6)] / 64
    # Regions of ``work``: a quad of powers for each pair of features, one of weights, the sums.
    powers = first_aligned(work)
    shares = powers + 4 * pairs * block
    squares, done = shares + 4 * block, 0
    for group in range(0, components, 4 * _GROUP):
        members = min(4 * _GROUP, components - group)
        for i in range(squares, squares + ((members + 3) >> 2) * (pairs + 1) * span):
            work[np.uint64(i)] = 0
        for start in range(0, n, block):
            rows = min(block, n - start)
            whole = rows - rows % narrow
            for j in range(2 * pairs):
                feature = min(j, d - 1)
                first, at = (
                    feature * n + start,
                    powers + (j >> 1) * 4 * block + (j & 1) * 2 * narrow,
                )
                origin = centre[feature]
                for row in range(0, whole, narrow):
                    c = load_narrow(flat_x, first + row) - origin
                    store(work, at + 4 * row, c)
                    store(work, at + 4 * row + narrow, c * c)
                if whole < rows:
                    at += 4 * whole
                    _padded(flat_x, first + whole, rows - whole, work, at)
                    c = load_narrow(work, at) - origin
                    store(work, at, c)
                    store(work, at + narrow, c * c)
            for top in range(0, members, 4):
                sums = squares + (top >> 2) * (pairs + 1) * span
                for i in range(4):
                    first, at = (group + min(top + i, members - 1)) * n + start, shares + i * narrow
                    count = fill_narrow(work.dtype.type(0))
                    for row in range(0, whole, narrow):
                        share = load_narrow(flat_weights, first + row)
                        store(work, at + 4 * row, share)
                        count = count + share
                    if whole < rows:
                        _padded(flat_weights, first + whole, rows - whole, work, at + 4 * whole)
                        count = count + load_narrow(work, at + 4 * whole)
                    at = sums + pairs * span + i * narrow
                    store(work, at, load_narrow(work, at) + count)
                for pair in range(pairs):
                    add_square(work, shares, powers + pair * 4 * block, rows, sums + pair * span)
        for member in range(members):
            k, sums = group + member, squares + (member >> 2) * (pairs + 1) * span
            weight, sound = (
                total(load_narrow(work, sums + pairs * span + (member & 3) * narrow)),
                True,
            )
            for j in range(d):
                at = sums + (j >> 1) * span + (member & 3) * quad + (j & 1) * 2 * narrow
                linear, raw = total(load_narrow(work, at)), total(load_narrow(work, at + narrow))
                offset = np.float64(anchors[k, j]) - centre[j]
                shifted = linear - offset * weight
                second = raw - offset * (linear + shifted)
                sound &= abs(raw) <= _MOST_CANCELLED * abs(second)
                out[k, j, 0, 0], out[k, j, 1, 1] = weight, second
                out[k, j, 0, 1] = out[k, j, 1, 0] = shifted
            done += sound
            out[k, 0, 0, 0] = weight if sound else np.nan
    return done
