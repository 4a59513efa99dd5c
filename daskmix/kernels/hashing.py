"""Random numbers that depend on a seed and the row's number, and on no chunking."""

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.kernels.cpu.jit import kernel, subroutine


def row_chances(start: int, rows: int, seed: int) -> Floats:
    """A uniform number in [0, 1) for each of the rows from number ``start``."""
    chances = np.empty(rows)
    _fill(start, np.uint64(seed % 2**64), chances)
    return chances


def chosen_rows(start: int, rows: int, seed: int, share: float) -> Flags:
    """Whether each of the rows from number ``start`` is in a uniform sample of the given share."""
    return np.ones(rows, bool) if share >= 1 else row_chances(start, rows, seed) < share


@subroutine
def _mix(number: np.uint64) -> np.uint64:
    """The SplitMix64 generator of Steele, Lea and Flood (2014), at a place in its cycle."""
    bits = number * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _fill(start: int, seed: np.uint64, chances: Floats) -> None:
    # Each seed starts at a random place in the cycle, so that near seeds share no numbers.
    first = _mix(seed) + np.uint64(start)
    for row in range(len(chances)):
        chances[row] = np.int64(_mix(first + np.uint64(row)) >> np.uint64(11)) * 2.0**-53
