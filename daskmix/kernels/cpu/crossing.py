"""Products of two matrices that each hold only some of a tile's rows."""

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.kernels.cpu.jit import kernel

_BATCH = 192  # rows, so that they are multiplied while they are still in cache


@kernel
def crossed(
    left: Floats,
    rows: Integers,
    right: Floats,
    places: Integers,
    factors: tuple[Floats, Floats, Floats],
    least: float,
) -> Floats:
    """The sum of a b w l r' over the rows in both, leaving out those with a b <= ``least``.

    ``rows`` holds the row of each line l of ``left``, and ``places`` each row's line r in
    ``right``, or -1. ``factors`` holds a, b and w by row.
    """
    first, second, weights = factors
    chosen, count = np.empty(len(rows), np.int64), 0
    for line in range(len(rows)):
        row = rows[line]
        chosen[count] = line
        count += (places[row] >= 0) & (first[row] * second[row] > least)
    m, n, batch = left.shape[1], right.shape[1], min(_BATCH, count)
    total, part = np.zeros((m, n)), np.empty((m, n))
    lefts, rights = np.empty((batch, m)), np.empty((batch, n))
    for start in range(0, count, _BATCH):
        size = min(_BATCH, count - start)
        for i in range(size):
            line = chosen[start + i]
            row = rows[line]
            other, factor = places[row], first[row] * second[row] * weights[row]
            for j in range(m):
                lefts[i, j] = factor * left[line, j]
            for j in range(n):
                rights[i, j] = right[other, j]
        np.dot(lefts[:size].T, rights[:size], part)
        for i in range(m):
            for j in range(n):
                total[i, j] += part[i, j]
    return total
