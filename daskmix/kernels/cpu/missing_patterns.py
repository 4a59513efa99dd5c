"""Conditioning on observed cells, pattern by pattern. ``kernels.missing`` gives the mathematics.

Rows are sorted by their missing features. A row then shares the first of those with the row before,
and with them the first steps of Gram-Schmidt, which stay on a stack. So runs of missing values that
nest in one another, however many and long, cost one factorisation in all.

Each vector lane holds one component. A record on the stack is an orthogonal column q = A t (d
vectors), its coefficients t (one for each missing value), and then the three vectors named below.
"""

import math

import numpy as np

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.kernels.cpu.distances import squared_distances
from daskmix.kernels.cpu.jit import kernel, subroutine
from daskmix.kernels.cpu.layout import aligned, by_lane, lane_groups
from daskmix.kernels.cpu.missing_few import condition_on_few
from daskmix.kernels.cpu.normalize import logarithm_of
from daskmix.kernels.cpu.simd import NARROW, Lanes, fill_narrow, fma, if_greater, load_narrow, store
from daskmix.kernels.interface import Conditionals
from daskmix.kernels.missing import conditionals_from_fills, with_volumes

# From the end of a record: 1 / |q|^2, the log volume so far, and the weight of the rows below.
_INVERSE, _VOLUME, _WEIGHT = -NARROW, -2 * NARROW, -3 * NARROW
_FEW_FEATURES = 24


def condition_correlated(
    x: Floats, centres: Floats, factors: Floats, scale: float, summed: bool
) -> Conditionals:
    if found := condition_on_few(x, centres, factors, scale, summed):
        return found
    components, d = centres.shape
    rows, starts, features, cells = _sort_missing(np.isnan(x))
    most = int(np.diff(starts).max(initial=0))
    size = (d + most + 3) * NARROW
    groups = lane_groups(components)
    lanes = [(by_lane(centres[group]), by_lane(factors[group])) for group in groups]
    stack = aligned((most + 1) * size + 4 * d * NARROW)
    walk = rows, starts, features, size, stack, np.empty(most, np.int64)

    distances = squared_distances(x, centres, factors, scale)
    log_volumes, fills = np.zeros(distances.shape), np.empty((len(cells), len(groups) * NARROW))
    for group, parameters in zip(groups, lanes, strict=True):
        results = distances[group], log_volumes[group], fills, group.start
        _condition(x, *parameters, *walk, scale, *results)

    def scatter(weights: Floats) -> Floats:
        sums = np.zeros((len(groups), d, d, NARROW))
        for group, (_, factors), out in zip(groups, lanes, sums, strict=True):
            _scatter(weights[group], factors, *walk, out)
        halves = sums.transpose(0, 3, 1, 2).reshape(-1, d, d)[:components]
        return halves + halves.mT

    means = fills.T[:components]
    found = conditionals_from_fills(x, centres, distances, log_volumes, cells, means, scatter)
    return with_volumes(found, summed)


def _sort_missing(missing: Flags) -> tuple[Integers, Integers, Integers, Integers]:
    """Incomplete rows; where each one's missing values start; and their features and positions."""
    d = len(missing)
    order = np.arange(d)[::-1].copy()
    keys, rows = _sorted_keys(missing, order)
    if d > _FEW_FEATURES:  # put first the features whose patterns would cost most to repeat
        firsts = rows[np.diff(keys[:, rows], axis=1, prepend=0).any(axis=0)]
        patterns = missing[:, firsts].astype(np.float64)
        order = (patterns @ patterns.sum(axis=0)).argsort(kind="stable")[::-1].copy()
        keys, rows = _sorted_keys(missing, order)
    starts = np.zeros(len(rows) + 1, np.int64)
    features, cells = np.empty((2, np.count_nonzero(missing)), np.int64)
    _list(keys, order, rows, starts, features, cells)
    return rows, starts, features, cells


def _sorted_keys(missing: Flags, order: Integers) -> tuple[np.ndarray, Integers]:
    """Each row's pattern as bits in the given order, and the incomplete rows, sorted by that."""
    d, n = missing.shape
    keys = np.zeros(((d + 7) // 8, n), np.uint8)
    _pack(missing, order, keys)
    rows = np.flatnonzero(keys.any(axis=0))
    # With few patterns, it is better to repeat them for each run of rows that stays in cache.
    runs = (rows >> min(max(d + 2, 11), 62)).astype(np.min_scalar_type(n >> 11))
    return keys, rows[np.lexsort([*keys[::-1].take(rows, axis=1), runs])]


@kernel
def _pack(missing: Flags, order: Integers, keys: np.ndarray) -> None:
    for place in range(len(order)):
        marks, bits, bit = missing[order[place]], keys[place >> 3], np.uint8(128 >> (place & 7))
        for row in range(len(marks)):
            bits[row] |= bit * marks[row]


@kernel
def _list(
    keys: np.ndarray,
    order: Integers,
    rows: Integers,
    starts: Integers,
    features: Integers,
    cells: Integers,
) -> None:
    count = 0
    for i in range(len(rows)):
        for byte in range(len(keys)):
            bits, place = np.int64(keys[byte, rows[i]]), 8 * byte
            while bits & 255:
                if bits & 128:
                    features[count] = order[place]
                    cells[count] = order[place] * keys.shape[1] + rows[i]
                    count += 1
                bits, place = bits << 1, place + 1
        starts[i + 1] = count


@subroutine
def _dot(stack: Floats, a: int, b: int, first: int, end: int) -> Lanes:
    even = odd = fill_narrow(0.0)
    if (end - first) & 1:
        odd = load_narrow(stack, a + first * NARROW) * load_narrow(stack, b + first * NARROW)
    for pair in range((end - first) >> 1):
        i = (end - 2 - 2 * pair) * NARROW
        even = fma(load_narrow(stack, a + i), load_narrow(stack, b + i), even)
        odd = fma(load_narrow(stack, a + i + NARROW), load_narrow(stack, b + i + NARROW), odd)
    return even + odd


@subroutine
def _add(stack: Floats, a: int, factor: Lanes, b: int, first: int, end: int) -> None:
    for place in range(first, end):
        i = place * NARROW
        store(stack, b + i, fma(load_narrow(stack, a + i), factor, load_narrow(stack, b + i)))


@subroutine
def _orthogonalize(stack: Floats, size: int, lows: Integers, d: int, depth: int) -> Lanes:
    """Take the records below out of the one at ``depth``, and return its squared length."""
    at = depth * size
    for level in range(depth):
        below, low = level * size, lows[np.uint64(level)]
        along = _dot(stack, below, at, low, d) * load_narrow(stack, below + size + _INVERSE)
        _add(stack, below, along * -1.0, at, low, d + level + 1)
    return _dot(stack, at, at, 0, d)


@subroutine
def _clear(stack: Floats, at: int, length: int) -> None:
    for i in range(length):
        store(stack, at + i * NARROW, fill_narrow(0.0))


@subroutine
def _push(
    factors: Floats, feature: int, stack: Floats, size: int, lows: Integers, d: int, depth: int
) -> None:
    """W is triangular, so a record is zero above the least feature so far, kept in ``lows``."""
    at, end = depth * size, (depth + 1) * size
    _clear(stack, at, d + depth)
    for i in range(feature, d):
        store(stack, at + i * NARROW, load_narrow(factors, (i * d + feature) * NARROW))
    store(stack, at + (d + depth) * NARROW, fill_narrow(1.0))
    lows[depth] = min(feature, lows[depth - 1]) if depth else feature
    length = _orthogonalize(stack, size, lows, d, depth) + 1e-300
    store(stack, end + _INVERSE, fill_narrow(1.0) / length)
    before = load_narrow(stack, at + _VOLUME) if depth else fill_narrow(0.0)
    store(stack, end + _VOLUME, fma(logarithm_of(length * (0.5 / math.pi)), -0.5, before))
    store(stack, end + _WEIGHT, fill_narrow(0.0))


@subroutine
def _whiten_four(
    x: Floats, rows: Integers, first: int, centres: Floats, factors: Floats, out: Floats, at: int
) -> None:
    """Write W c for four rows, interleaved, so that W is read once for all of them."""
    d, zero = len(x), fill_narrow(0.0)
    for place in range(4):
        row = np.uint64(rows[np.uint64(min(first + place, len(rows) - 1))])
        for j in range(d):
            c = fill_narrow(x[np.uint64(j), row]) - load_narrow(centres, j * NARROW)
            store(out, at + (4 * j + place) * NARROW, if_greater(c, -np.inf, c, 0.0))
    for back in range(d):
        i, y0, y1, y2, y3 = d - 1 - back, zero, zero, zero, zero
        for j in range(i + 1):
            w, here = load_narrow(factors, (i * d + j) * NARROW), at + 4 * j * NARROW
            y0 = fma(w, load_narrow(out, here), y0)
            y1 = fma(w, load_narrow(out, here + NARROW), y1)
            y2 = fma(w, load_narrow(out, here + 2 * NARROW), y2)
            y3 = fma(w, load_narrow(out, here + 3 * NARROW), y3)
        for place in range(4):
            store(out, at + (4 * i + place) * NARROW, (y0, y1, y2, y3)[place])


@subroutine
def _count_shared(starts: Integers, features: Integers, i: int) -> int:
    """How many of its first missing features a row has in common with the row before."""
    if i == 0 or i == len(starts) - 1:
        return 0
    before, first = starts[i - 1], starts[i]
    limit, depth = min(first - before, starts[i + 1] - first), 0
    while depth < limit and features[before + depth] == features[first + depth]:
        depth += 1
    return depth


@kernel
def _condition(
    x: Floats,
    centres: Floats,
    factors: Floats,
    rows: Integers,
    starts: Integers,
    features: Integers,
    size: int,
    stack: Floats,
    lows: Integers,
    scale: float,
    distances: Floats,
    log_volumes: Floats,
    fills: Floats,
    lane: int,
) -> None:
    """``fills`` has a line for each missing value, in which these components begin at ``lane``."""
    d, lanes, whitened = len(x), len(distances), len(stack) - 4 * len(x) * NARROW
    for i in range(len(rows)):
        row, first, n_missing = np.uint64(rows[i]), starts[i], starts[i + 1] - starts[i]
        for depth in range(_count_shared(starts, features, i), n_missing):
            _push(factors, features[first + depth], stack, size, lows, d, depth)
        at = n_missing * size
        if i & 3 == 0:
            _whiten_four(x, rows, i, centres, factors, stack, whitened)
        for j in range(d):
            store(stack, at + j * NARROW, load_narrow(stack, whitened + (4 * j + (i & 3)) * NARROW))
        _clear(stack, at + d * NARROW, n_missing)
        store(stack, at, _orthogonalize(stack, size, lows, d, n_missing) * scale)
        for k in range(NARROW):  # with a count that it does not know, LLVM makes slow scatters
            if k < lanes:
                distances[k, row] = stack[np.uint64(at + k)]
                log_volumes[k, row] = stack[np.uint64(at + _VOLUME + k)]
        for m in range(n_missing):
            centre = load_narrow(centres, features[first + m] * NARROW)
            shift = load_narrow(stack, at + (d + m) * NARROW)
            store(fills, (first + m) * fills.shape[1] + lane, centre + shift)


@kernel
def _scatter(
    weights: Floats,
    factors: Floats,
    rows: Integers,
    starts: Integers,
    features: Integers,
    size: int,
    stack: Floats,
    lows: Integers,
    out: Floats,
) -> None:
    """Add half of t t' / |q|^2 as each record leaves the stack, times the weight of its rows."""
    d, kept = len(out), 0
    for i in range(len(rows)):
        first, n_missing = starts[i], starts[i + 1] - starts[i]
        for depth in range(kept, n_missing):
            _push(factors, features[first + depth], stack, size, lows, d, depth)
        for k in range(NARROW):
            if k < len(weights):
                stack[np.uint64(n_missing * size + _WEIGHT + k)] += weights[k, np.uint64(rows[i])]
        kept = _count_shared(starts, features, i + 1)
        for depth in range(n_missing - 1, kept - 1, -1):
            at, t = depth * size, depth * size + d * NARROW
            weight = load_narrow(stack, at + size + _WEIGHT)
            if depth:
                store(stack, at + _WEIGHT, load_narrow(stack, at + _WEIGHT) + weight)
            weight = weight * load_narrow(stack, at + size + _INVERSE)
            for a in range(depth + 1):
                factor = load_narrow(stack, t + a * NARROW) * weight
                for b in range(a + 1):
                    place = (features[first + a] * d + features[first + b]) * NARROW
                    term = load_narrow(stack, t + b * NARROW) * (0.5 if a == b else 1.0)
                    store(out, place, fma(factor, term, load_narrow(out, place)))
