"""Random numbers for rows: uniform ones that depend on no chunking, components, and draws."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.kernels.cpu.jit import kernel, subroutine

_MANY = 2**13  # normal values, from which the compiled generator is used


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


@kernel
def _fill(first: int, chances: Floats) -> None:
    for row in range(len(chances)):  # the SplitMix64 generator of Steele, Lea and Flood (2014)
        bits = np.uint64(first + row) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        chances[row] = np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


def draw_assignments(
    counts: Floats, weights: Floats | None, chances: Callable[[int], Floats]
) -> Floats:
    """Replace (K, rows) weighted responsibilities by random counts, and give their (K,) sums.

    A row of whole weight w is w rows, each drawn by itself. ``chances(j)`` is the j-th of each
    row's uniform numbers.
    """
    if weights is None:
        _draw_singly(counts, chances(0))
    else:
        left, tails = weights.copy(), np.cumsum(counts[::-1], axis=0)[::-1]
        for k in range(len(counts) - 1):
            _draw_binomially(counts[k], np.ascontiguousarray(tails[k]), left, chances(k))
        counts[-1] = left
    return counts.sum(axis=1)


@kernel
def _draw_singly(counts: Floats, chances: Floats) -> None:
    for k in range(len(counts) - 1):
        own = counts[k]
        for row in range(len(chances)):
            before = chances[row]
            chances[row] = before - own[row]
            own[row] = 1.0 if (before >= 0) & (before < own[row]) else 0.0
    last = counts[-1]
    for row in range(len(chances)):
        last[row] = 1.0 if chances[row] >= 0 else 0.0


@kernel
def _draw_binomially(own: Floats, tails: Floats, left: Floats, chances: Floats) -> None:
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


def normals(rng: np.random.Generator, lines: int, rows: int) -> Floats:
    """``rng.standard_normal``. numba's version gives the same values in a third of the time."""
    # Only ``sample`` uses SFC64. A summary's few draws would not repay the compilation.
    if lines * rows < _MANY or not isinstance(rng.bit_generator, np.random.SFC64):
        return rng.standard_normal((lines, rows))
    _normals(rng, out := np.empty(lines * rows))
    return out.reshape(lines, rows)


def members_of(labels: Integers, count: int) -> list[Integers]:
    """For each label, the rows that have it."""
    order, ends = np.empty_like(labels), np.zeros(count + 1, np.int64)
    _sort(labels, order, ends)
    return [order[a:b] for a, b in pairwise([0, *ends[: count - 1].tolist(), len(order)])]


@kernel
def _normals(rng: np.random.Generator, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = rng.standard_normal()


@kernel
def _sort(labels: Integers, order: Integers, ends: Integers) -> None:
    for label in labels:
        ends[np.uint64(label + 1)] += 1
    for k in range(1, len(ends)):
        ends[k] += ends[k - 1]
    for row in range(len(labels)):
        own = np.uint64(labels[row])
        order[np.uint64(ends[own])] = row
        ends[own] += 1


@kernel
def put_rows(out: Floats, rows: Integers, values: Floats) -> None:
    """``out[rows] = values.T``, for (d, rows) values."""
    for i in range(len(rows)):
        for j in range(len(values)):
            out[np.uint64(rows[i]), j] = values[j, i]
