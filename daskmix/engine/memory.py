"""Refusing work that this process has no memory for."""

from daskmix.core.errors import DataError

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
