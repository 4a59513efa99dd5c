"""Diagonal moments when each component has few of the rows. A vector holds a run of features."""

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.kernels.cpu.choosing import choose_rows
from daskmix.kernels.cpu.jit import kernel
from daskmix.kernels.cpu.simd import (
    WIDE,
    fill,
    fma,
    load_first,
    packing,
    store,
)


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
