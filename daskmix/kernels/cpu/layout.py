"""Rows as they are stored, turned into the layout that the other kernels read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskmix.core.arrays import LARGEST_VALUE, Floats
from daskmix.kernels.cpu.jit import brief_kernel, kernel
from daskmix.kernels.cpu.simd import (
    NARROW,
    WIDE,
    fill,
    first_aligned,
    fma,
    load_first,
    load_transposed,
    store,
    total,
)


def namespace(array: NDArray[Any]) -> Any:
    return np


def to_host(array: NDArray[Any]) -> NDArray[Any]:
    return array


def aligned_empty(lines: int, rows: int) -> Floats:
    """An uninitialised (lines, rows) array that starts a cache line, if it is large."""
    if rows < 512:
        return np.empty((lines, rows))
    buffer = np.empty(lines * rows + 8)
    first = _first_aligned(buffer)
    return buffer[first : first + lines * rows].reshape(lines, rows)


def feature_major(rows: NDArray[Any]) -> tuple[Floats, bool]:
    x = aligned_empty(*rows.shape[::-1])
    if rows.flags.c_contiguous and len(rows) > 512 and rows.dtype in ("=f8", "=f4"):
        flat = np.asarray(rows).reshape(-1)
        flat.flags.writeable = False  # one compiled version serves read-only input too
        return x, _transpose(flat, x) < LARGEST_VALUE**2
    x[...] = rows.T
    return x, _sum_of_squares(x) < LARGEST_VALUE**2


@brief_kernel
def _first_aligned(buffer: Floats) -> int:
    return first_aligned(buffer)


@kernel
def _transpose(flat: NDArray[Any], x: Floats) -> float:
    """Returns the sum of the squares too: every return to Python is a wait for the GIL."""
    d, n = x.shape
    if d == 1:
        for row in range(n):
            x[0, row] = flat[row]
    elif d == 2:  # a known stride lets LLVM shuffle whole vectors
        for row in range(n):
            x[0, row], x[1, row] = flat[2 * row], flat[2 * row + 1]
    else:
        # A square may read past the end of its rows, so the last rows are copied one by one.
        whole = max(n - NARROW, 0) // NARROW * NARROW
        for row in range(0, whole, NARROW):
            for j in range(0, d, NARROW):
                columns = load_transposed(flat, row * d + j, d)
                for i in range(NARROW):
                    if j + i < d:
                        store(x, (j + i) * n + row, columns[i])
        for row in range(whole, n):
            for j in range(d):
                x[j, row] = flat[row * d + j]
    return _sum_of_squares(x)


@kernel
def _sum_of_squares(x: Floats) -> float:
    squares = fill(0.0)
    for i in range(0, x.size, WIDE):
        values = load_first(x, i, x.size - i)
        squares = fma(values, values, squares)
    return total(squares)
