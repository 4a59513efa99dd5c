"""Spreading each bit of a word over all of it, for checksums and keys."""

from typing import Any

import numpy as np

_ODD = np.uint64(0xD6E8FEB86659FD93)


def scramble(bits: Any) -> Any:
    """In place, one to one."""
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= _ODD
    bits ^= bits >> np.uint64(32)
    return bits
