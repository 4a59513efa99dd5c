"""Compiling kernels, and launching them among CuPy's own."""

import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import cupy
import numpy as np
from numba.cuda.core import config

from daskmix.kernels.cache import key_on_all_kernels

cuda: Any = import_module("numba.cuda")  # its annotations do not describe code on the device

WARPS = 8
THREADS = 32 * WARPS
"""In every block."""
_launching = threading.Lock()  # two threads must not load the same kernel at once

# numba-cuda 0.30 registers an alias that NumPy 2.5 lacks, so it is lent one while it loads.
if "row_stack" not in vars(np):
    vars(np)["row_stack"] = lambda tup: np.vstack(tup)
    try:
        import_module("numba.cuda.cudaimpl")
    finally:
        del vars(np)["row_stack"]


def kernel(function: Callable[..., Any], registers: int = 128) -> Any:
    """Compile a kernel when it is first launched, and keep the machine code on disk.

    The fewer ``registers`` a thread may use, the more blocks hide one another's waiting.
    """
    try:
        compiled = cuda.jit(cache=True, max_registers=registers)(function)
    except RuntimeError:  # nowhere to write the cache
        return cuda.jit(max_registers=registers)(function)
    key_on_all_kernels(compiled)
    return compiled


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return cuda.jit(device=True)(function)


def launch(compiled: Any, grid: int | tuple[int, ...], *arguments: Any) -> None:
    """Run a kernel on CuPy's current stream. An empty grid has nothing to do."""
    if grid if isinstance(grid, int) else all(grid):
        stream = cupy.cuda.get_current_stream().ptr
        with _launching:
            # A short last tile cannot fill the device, and users can do nothing about it.
            warns, config.CUDA_LOW_OCCUPANCY_WARNINGS = config.CUDA_LOW_OCCUPANCY_WARNINGS, 0
            configured = compiled[grid, THREADS, stream and cuda.external_stream(stream)]
            config.CUDA_LOW_OCCUPANCY_WARNINGS = warns
            configured(*arguments)


def pieces(count: int, size: int) -> int:
    """How many pieces of ``size`` hold ``count`` things."""
    return -(-count // size)


@cache
def processors() -> int:
    return int(cupy.cuda.Device().attributes["MultiProcessorCount"])


@cache
def capability() -> int:
    """The device's compute capability, times ten."""
    return int(cupy.cuda.Device().compute_capability)
