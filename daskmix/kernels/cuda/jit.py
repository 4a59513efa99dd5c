"""Compiling kernels, and launching them among CuPy's own."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
from numba import cuda

WARPS = 8
THREADS = 32 * WARPS
"""In every block."""

# A short last tile cannot fill the device, and users can do nothing about it.
warnings.filterwarnings("ignore", message=r".*Grid size \d+ will likely result in GPU under-util")


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel when it is first launched, and keep the machine code on disk."""
    try:
        return cuda.jit(cache=True)(function)
    except RuntimeError:  # nowhere to write the cache
        return cuda.jit(function)


def launch(compiled: Any, grid: int | tuple[int, ...], *arguments: Any) -> None:
    """Run a kernel on CuPy's current stream. An empty grid has nothing to do."""
    if grid if isinstance(grid, int) else all(grid):
        stream = cupy.cuda.get_current_stream().ptr
        compiled[grid, THREADS, stream and cuda.external_stream(stream)](*arguments)


def pieces(count: int, size: int) -> int:
    """How many pieces of ``size`` hold ``count`` things."""
    return -(-count // size)


@cache
def processors() -> int:
    return int(cupy.cuda.Device().attributes["MultiProcessorCount"])


@cache
def multiplies_matrices() -> bool:
    """Whether the device has a float64 matrix instruction."""
    return int(cupy.cuda.Device().compute_capability) >= 80
