"""Drawing each row's component from its responsibilities."""

import math
from collections.abc import Callable

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel, subroutine


def deal(shares: Floats, weights: Floats | None, chances: Callable[[int], Floats]) -> Floats:
    """Replace (K, rows) weighted responsibilities by random counts, and give their (K,) sums.

    A row of whole weight w is w rows, each drawn by itself. ``chances(j)`` is the j-th of each
    row's uniform numbers.
    """
    if weights is None:
        _deal_singly(shares, chances(0))
    else:
        left, tails = weights.copy(), np.cumsum(shares[::-1], axis=0)[::-1]
        for k in range(len(shares) - 1):
            _deal_binomially(shares[k], np.ascontiguousarray(tails[k]), left, chances(k))
        shares[-1] = left
    return shares.sum(axis=1)


@kernel
def _deal_singly(shares: Floats, chances: Floats) -> None:
    for k in range(len(shares) - 1):
        own = shares[k]
        for row in range(len(chances)):
            before = chances[row]
            chances[row] = before - own[row]
            own[row] = 1.0 if (before >= 0) & (before < own[row]) else 0.0
    last = shares[-1]
    for row in range(len(chances)):
        last[row] = 1.0 if chances[row] >= 0 else 0.0


@kernel
def _deal_binomially(own: Floats, tails: Floats, left: Floats, chances: Floats) -> None:
    for row in range(len(own)):
        if left[row] == 0 or own[row] == 0:
            own[row] = 0.0
        elif own[row] >= tails[row]:
            own[row] = left[row]
        else:
            own[row] = _binomial(left[row], own[row] / tails[row], chances[row])
        left[row] -= own[row]


@subroutine
def _binomial(n: float, p: float, chance: float) -> float:
    """By inversion, outwards from the mode: about as many steps as the standard deviation."""
    if n == 1:
        return 1.0 if chance < p else 0.0
    low = high = mode = min(np.floor((n + 1) * p), n)
    ways = math.lgamma(n + 1) - math.lgamma(mode + 1) - math.lgamma(n - mode + 1)
    below = above = math.exp(ways + mode * math.log(p) + (n - mode) * math.log1p(-p))
    odds, chance = p / (1 - p), chance - above
    while chance >= 0 and below + above > 1e-20:
        above, high = above * (n - high) / (high + 1) * odds, high + 1
        if (chance := chance - above) < 0:
            return high
        below, low = below * low / (n - low + 1) / odds, low - 1
        if (chance := chance - below) < 0:
            return low
    return mode
