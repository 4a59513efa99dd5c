"""Keeping freed memory for the next tile, in the processes that exist only to do our work."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # the numbers of mallopt's options


def keep_freed_memory() -> None:
    """Set the limits that glibc reaches by itself, once a process has freed a large array.

    A nanny keeps its worker from ever reaching them. Every tile would then fault its pages in
    again, which takes longer than its work.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 2**26)
        mallopt(_MMAP_THRESHOLD, 2**25)
