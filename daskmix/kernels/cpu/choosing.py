"""Finding the rows that count for each component, and copying them side by side."""

import numpy as np

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.kernels.cpu.jit import subroutine
from daskmix.kernels.cpu.simd import (
    WIDE,
    first_aligned,
    load_first,
    lowest_bit,
    nonzero_bits,
    packing,
)
from daskmix.kernels.cpu.squares import sizes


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
    narrow, used, k = sizes(x)[0], 0, first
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
