"""Random numbers that depend on a key and the row's number, and on no chunking."""

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.kernels.cpu.jit import kernel


def key_from(seed: int) -> int:
    """The key for a user's seed. Fibonacci hashing puts near seeds as far apart as can be."""
    return seed * 0x9E3779B97F4A7C15 % 2**64 >> 2


def row_chances(start: int, rows: int, key: int) -> Floats:
    """A uniform number in [0, 1) for each of the rows from number ``start``.

    Near keys share their numbers, so draw a key at random below 2**62, or use ``key_from``.
    """
    chances = np.empty(rows)
    _fill(start + key, chances)
    return chances


def chosen_rows(start: int, rows: int, key: int, share: float) -> Flags:
    """Whether each of the rows from number ``start`` is in a uniform sample of the given share."""
    return np.ones(rows, bool) if share >= 1 else row_chances(start, rows, key) < share


@kernel
def _fill(first: int, chances: Floats) -> None:
    for row in range(len(chances)):  # the SplitMix64 generator of Steele, Lea and Flood (2014)
        bits = np.uint64(first + row) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        chances[row] = np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
