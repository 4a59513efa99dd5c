"""This process's memory: refusing work that cannot fit, and tuning the allocator."""

import ctypes
import platform

from daskmix.core.errors import DataError

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # the numbers of mallopt's options
_SURELY_FITS = 2**28  # below this, it is not worth importing what finds the limit


def require_memory(nbytes: int, what: str, advice: str) -> None:
    """``what`` takes at least ``nbytes``. The limit is the machine's, or that of a batch job."""
    if nbytes <= _SURELY_FITS:
        return
    from daskmix.engine.clusters.allocation import memory

    if nbytes > (limit := memory()):
        raise DataError(
            f"{what} would need at least {nbytes / 1e9:,.1f} GB of memory, and this process may "
            f"use {limit / 1e9:,.1f} GB; {advice}"
        )


def keep_freed_memory() -> None:
    """Set the limits that glibc reaches by itself, once a process has freed a large array.

    Only the ``daskmix`` command and Dask's worker processes do this, never a user's own process.
    A nanny keeps its worker from ever reaching them. Every tile would then fault its pages in
    again, which takes longer than its work.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 2**26)
        mallopt(_MMAP_THRESHOLD, 2**25)
