"""Rows as they are stored, turned into the layout that the other kernels read."""

from typing import Any

import cupy

from daskmix.core.arrays import LARGEST_VALUE, Array
from daskmix.kernels.cuda.jit import THREADS, cuda, kernel, launch, pieces


def to_host(array: Array) -> Any:
    """Waiting inside a copy to the host would hold up the other threads' copies."""
    cupy.cuda.get_current_stream().synchronize()
    return array.get()


def feature_major(rows: Array) -> tuple[Array, bool]:
    """Rows that already have the layout are not copied."""
    if rows.flags.c_contiguous and min(rows.shape) > 1 and rows.dtype.char in "fd":
        x = cupy.empty(rows.shape[::-1])
        launch(_transpose, pieces(4 * len(rows), THREADS), rows, x)
    else:
        x = cupy.ascontiguousarray(rows.T, cupy.float64)
    return x, not x.size or bool(to_host(cupy.maximum(x.max(), -x.min())) < LARGEST_VALUE)


@kernel
def _transpose(rows: Array, x: Array) -> None:
    """Four threads share a row, so that a warp reads and writes whole sectors of memory."""
    row = cuda.grid(1) >> 2
    if row < len(rows):
        for j in range(cuda.threadIdx.x & 3, len(x), 4):
            x[j, row] = rows[row, j]
