"""numba's options, set once."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from daskmix.kernels.cache import key_on_all_kernels

# Dask owns the threads, so kernels are serial. No fastmath: NaN and -inf carry meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}


class _Cache(FunctionCache):
    """numba's own first imports all that it could compile, which takes a third of a second."""

    def load_overload(self, sig: object, target_context: BaseContext) -> object:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
        return None


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the machine code on disk."""
    compiled = numba.njit(**_OPTIONS | options)(function)
    with suppress(RuntimeError):  # nowhere to write the cache
        compiled._cache = _Cache(function)
        key_on_all_kernels(compiled)
    return compiled


def brief_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel too short to give up the GIL for: getting it back would take longer."""
    return kernel(function, nogil=False)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It may not allocate."""
    return numba.njit(**_OPTIONS, **_INLINED)(function)
