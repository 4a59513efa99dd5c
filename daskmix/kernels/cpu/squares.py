"""The inner product of moments: four vectors of values times four others, summed over rows.

A *quad* holds one register of each of four series, and a run of rows is a run of quads. A *square*
holds the sixteen sums, which stay split by vector lane until the end.
"""

from typing import Any

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import subroutine
from daskmix.kernels.cpu.simd import NARROW, fma, load_narrow, packing, store

HEIGHT = 4 if NARROW == 8 else 2  # rows of a square whose sums fit in the registers at once


@subroutine
def sizes(work: Floats) -> tuple[int, int, int]:
    """How many of the array's values make a register, a quad and a square."""
    narrow = NARROW * packing(work)
    return narrow, 4 * narrow, 16 * narrow


@subroutine
def load_four(work: Floats, index: int) -> Any:
    narrow = sizes(work)[0]
    return (
        load_narrow(work, index),
        load_narrow(work, index + narrow),
        load_narrow(work, index + 2 * narrow),
        load_narrow(work, index + 3 * narrow),
    )


@subroutine
def fma_four(a: Any, b: Any, sums: Any) -> Any:
    return (
        fma(a, b[0], sums[0]),
        fma(a, b[1], sums[1]),
        fma(a, b[2], sums[2]),
        fma(a, b[3], sums[3]),
    )


@subroutine
def store_four(work: Floats, index: int, vectors: Any) -> None:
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
