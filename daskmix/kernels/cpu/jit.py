"""numba's options, set once."""

from collections.abc import Callable
from typing import Any

import numba

# Dask owns the threads, so kernels are serial. No fastmath: NaN and -inf carry meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the machine code on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS | options)(function)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(**_OPTIONS | options)(function)


def brief_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel too short to give up the GIL for: getting it back would take longer."""
    return kernel(function, nogil=False)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It may not allocate."""
    return numba.njit(**_OPTIONS, **_INLINED)(function)
