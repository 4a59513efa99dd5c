"""Random numbers that depend on a seed and the row's number, and on no chunking."""

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.kernels.cpu.jit import kernel


def row_chances(start: int, rows: int, seed: int) -> Floats:
    """A uniform number in [0, 1) for each of the rows from number ``start``."""
    chances = np.empty(rows)
    _fill(start + seed, chances)
    return chances


def chosen_rows(start: int, rows: int, seed: int, share: float) -> Flags:
    """Whether each of the rows from number ``start`` is in a uniform sample of the given share."""
    return np.ones(rows, bool) if share >= 1 else row_chances(start, rows, seed) < share


@kernel
def _fill(first: int, chances: Floats) -> None:
    for row in range(len(chances)):  # the SplitMix64 generator of Steele, Lea and Flood (2014)
        bits = np.uint64(first + row) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        chances[row] = np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
