"""Aligned arrays, in the layouts that the other kernels read."""

from types import ModuleType

import numpy as np

from daskmix.core.arrays import LARGEST_VALUE, Floats
from daskmix.kernels.cpu.jit import brief_kernel, kernel
from daskmix.kernels.cpu.simd import (
    NARROW,
    WIDE,
    fill,
    fill_narrow,
    first_aligned,
    fma,
    load_first,
    load_transposed,
    prefetch,
    store,
    total,
)

_AHEAD = 1024  # values; the processor's own prefetching reaches only half the memory's rate


def namespace(array: np.ndarray) -> ModuleType:
    return np


def to_host(array: np.ndarray) -> np.ndarray:
    return array


def aligned_empty(lines: int, rows: int) -> Floats:
    """An uninitialised (lines, rows) array that starts a cache line, if it is large."""
    if rows < 512:
        return np.empty((lines, rows))
    buffer = np.empty(lines * rows + 8)
    first = _first_aligned(buffer)
    return buffer[first : first + lines * rows].reshape(lines, rows)


def feature_major(rows: np.ndarray) -> tuple[Floats, bool]:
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
def _transpose(flat: np.ndarray, x: Floats) -> float:
    """Returns the sum of the squares too: every return to Python is a wait for the GIL."""
    d, n = x.shape
    if d == 1:
        for row in range(n):
            x[0, row] = flat[row]
        return _sum_of_squares(x)
    if d == 2:  # a known stride lets LLVM shuffle whole vectors
        for row in range(n):
            x[0, row], x[1, row] = flat[2 * row], flat[2 * row + 1]
        return _sum_of_squares(x)
    # A square may read past the end of its rows, so the last rows are copied one by one.
    whole, squares, rest = max(n - NARROW, 0) // NARROW * NARROW, fill_narrow(0.0), 0.0
    for row in range(0, whole, NARROW):
        for j in range(0, d, NARROW):
            for i in range(0, NARROW * min(d - j, NARROW), 8):
                prefetch(flat, row * d + NARROW * j + i + _AHEAD)
            columns, own = load_transposed(flat, row * d + j, d), fill_narrow(0.0)
            for i in range(NARROW):
                if j + i < d:
                    store(x, (j + i) * n + row, columns[i])
                    own = fma(columns[i], columns[i], own)
            squares = squares + own
    for row in range(whole, n):
        for j in range(d):
            x[j, row] = flat[row * d + j]
            rest += x[j, row] * x[j, row]
    return total(squares) + rest


@kernel
def _sum_of_squares(x: Floats) -> float:
    squares = fill(0.0)
    for i in range(0, x.size, WIDE):
        values = load_first(x, i, x.size - i)
        squares = fma(values, values, squares)
    return total(squares)


def lane_groups(components: int) -> list[slice]:
    return [slice(first, first + NARROW) for first in range(0, components, NARROW)]


def aligned(size: int) -> Floats:
    return aligned_empty(1, max(size, 512))[0, :size]


def by_lane(parameters: Floats) -> Floats:
    """Flat, with the components last. Spare lanes repeat the last component."""
    lanes = aligned(parameters[0].size * NARROW).reshape(-1, NARROW)
    lanes.T[:] = parameters.reshape(len(parameters), -1).take(range(NARROW), axis=0, mode="clip")
    return lanes.ravel()
