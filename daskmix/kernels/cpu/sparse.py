"""Diagonal moments when each component has few of the rows. A vector holds a run of features."""

import numpy as np

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.kernels.cpu.jit import kernel, subroutine
from daskmix.kernels.cpu.simd import (
    NARROW,
    WIDE,
    fill,
    first_aligned,
    fma,
    load_first,
    lowest_bit,
    nonzero_bits,
    packing,
    store,
)


@subroutine
def choose_rows(weights: Floats, k: int, limit: int, chosen: Integers) -> int:
    """List the rows of nonzero weight. Return their number, or -1 if they are too many."""
    n, count = weights.shape[1], 0
    for row in range(0, n, WIDE * packing(weights)):
        if count >= limit or (row >= 512 and count * n > 2 * limit * row):
            return -1
        bits = nonzero_bits(load_first(weights, k * n + row, n - row))
        while bits:
            chosen[count] = row + lowest_bit(bits)
            count += 1
            bits &= bits - 1
    return count


@subroutine
def room_to_gather(rows: int, limit: int, narrow: int) -> int:
    """Never a power of two, which would put the features of a row in one set of the cache."""
    return ((rows if limit else 0) + limit + 2 * WIDE + narrow) // 32 * 32 + 48


@subroutine
def gather_rows(
    x: Floats,
    weights: Floats,
    wanted: Flags,
    first: int,
    limit: int,
    chosen: Integers,
    gathered: Floats,
    runs: Integers,
) -> int:
    """Copy the rows of as many components as fit, from ``first`` on. Returns the next component.

    Each feature is fetched once for all of them. ``gathered`` gets a line for each feature and one
    of weights, all as long as ``chosen``. ``runs`` gets, for each component, how many rows are to
    be read where they lie, and the start and length of its copies. Those are whole vectors.
    """
    (d, n), room, origin = x.shape, len(chosen), first_aligned(gathered)
    narrow, used, k = NARROW * packing(x), 0, first
    while k < len(weights) and used + limit + 2 * WIDE + narrow <= room:
        if wanted[k]:
            dense, kept = 0, choose_rows(weights, k, limit, chosen[used:])
            if kept < 0:
                dense, kept = n - n % narrow, n % narrow
                for i in range(kept):
                    chosen[used + i] = dense + i
            padded, shares = (kept + narrow - 1) // narrow * narrow, origin + d * room
            for i in range(used, used + kept):
                gathered[np.uint64(shares + i)] = weights[k, np.uint64(chosen[np.uint64(i)])]
            for i in range(used + kept, used + padded):
                chosen[i], gathered[shares + i] = chosen[used], 0
            runs[k, 0], runs[k, 1], runs[k, 2] = dense, origin + used, padded
            used += padded
        k += 1
    for j in range(d):
        line, copies = x[j], gathered[origin + j * room :]
        for i in range(used):
            copies[i] = line[np.uint64(chosen[i])]
    return k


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
