"""Random choices of rows that depend on a seed and the row's number, and on no chunking."""

import numpy as np

from daskmix.core.arrays import Flags
from daskmix.kernels.cpu.jit import kernel


def chosen_rows(start: int, rows: int, seed: int, share: float) -> Flags:
    """Whether each of the rows from number ``start`` is in a uniform sample of the given share."""
    chosen = np.ones(rows, bool)
    if share < 1:
        _choose(start + seed, int(share * 2**53), chosen)
    return chosen


@kernel
def _choose(first: int, limit: int, chosen: Flags) -> None:
    for row in range(len(chosen)):  # the SplitMix64 generator of Steele, Lea and Flood (2014)
        bits = np.uint64(first + row) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        chosen[row] = np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) < limit
