"""The steps of the moment kernels: gathering the rows that count, and multiplying them in blocks.

A *quad* holds one register of each of four series, and a run of rows is a run of quads. A *square*
holds the sixteen sums, which stay split by vector lane until the end.
"""

import numpy as np

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.kernels.cpu.jit import subroutine
from daskmix.kernels.cpu.simd import (
    NARROW,
    WIDE,
    Lanes,
    first_aligned,
    fma,
    load_first,
    load_narrow,
    lowest_bit,
    nonzero_bits,
    packing,
    store,
)

Quad = tuple[Lanes, Lanes, Lanes, Lanes]
HEIGHT = 4 if NARROW == 8 else 2  # rows of a square whose sums fit in the registers at once


@subroutine
def sizes(work: Floats) -> tuple[int, int, int]:
    """How many of the array's values make a register, a quad and a square."""
    narrow = NARROW * packing(work)
    return narrow, 4 * narrow, 16 * narrow


@subroutine
def load_four(work: Floats, index: int) -> Quad:
    narrow = sizes(work)[0]
    return (
        load_narrow(work, index),
        load_narrow(work, index + narrow),
        load_narrow(work, index + 2 * narrow),
        load_narrow(work, index + 3 * narrow),
    )


@subroutine
def fma_four(a: Lanes, b: Quad, sums: Quad) -> Quad:
    return (
        fma(a, b[0], sums[0]),
        fma(a, b[1], sums[1]),
        fma(a, b[2], sums[2]),
        fma(a, b[3], sums[3]),
    )


@subroutine
def store_four(work: Floats, index: int, vectors: Quad) -> None:
    for i in range(4):
        store(work, index + i * sizes(work)[0], vectors[i])


@subroutine
def add_square(work: Floats, weighted: int, centred: int, rows: int, square: int) -> None:
    """Add the sixteen products of one quad with another."""
    narrow, quad, _ = sizes(work)
    for top in range(0, 4, HEIGHT):
        at = square + top * quad
        s0, s1 = load_four(work, at), load_four(work, at + quad)
        s2, s3 = load_four(work, square + 2 * quad), load_four(work, square + 3 * quad)
        for row in range(0, 4 * rows, quad):
            a, b = weighted + row + top * narrow, load_four(work, centred + row)
            s0 = fma_four(load_narrow(work, a), b, s0)
            s1 = fma_four(load_narrow(work, a + narrow), b, s1)
            if HEIGHT == 4:
                s2 = fma_four(load_narrow(work, a + 2 * narrow), b, s2)
                s3 = fma_four(load_narrow(work, a + 3 * narrow), b, s3)
        store_four(work, at, s0)
        store_four(work, at + quad, s1)
        if HEIGHT == 4:
            store_four(work, at + 2 * quad, s2)
            store_four(work, at + 3 * quad, s3)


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
def gathering_capacity(rows: int, limit: int, narrow: int) -> int:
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
    (d, n), capacity, origin = x.shape, len(chosen), first_aligned(gathered)
    narrow, used, k = sizes(x)[0], 0, first
    while k < len(weights) and used + limit + 2 * WIDE + narrow <= capacity:
        if wanted[k]:
            dense, kept = 0, choose_rows(weights, k, limit, chosen[used:])
            if kept < 0:
                dense, kept = n - n % narrow, n % narrow
                for i in range(kept):
                    chosen[used + i] = dense + i
            padded, weight_line = (kept + narrow - 1) // narrow * narrow, origin + d * capacity
            for i in range(used, used + kept):
                gathered[np.uint64(weight_line + i)] = weights[k, np.uint64(chosen[np.uint64(i)])]
            for i in range(used + kept, used + padded):
                chosen[i], gathered[weight_line + i] = chosen[used], 0
            runs[k, 0], runs[k, 1], runs[k, 2] = dense, origin + used, padded
            used += padded
        k += 1
    for j in range(d):
        line, copies = x[j], gathered[origin + j * capacity :]
        for i in range(used):
            copies[i] = line[np.uint64(chosen[i])]
    return k
