"""Conditioning rows that lack few values, as a correction to the kernels for complete rows.

The missing features m of a row are first given one value for all components. With c such a row less
a centre, P the precision and r = (P c)[m], the conditional means lie z = -P[m, m]^-1 r from that
value, and the squared distance is less by -r'z. That cancels if columns are nearly redundant or
components far apart, and then the work is declined. Each vector lane holds one component.
"""

import math

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.kernels.cpu.distances import squared_distances
from daskmix.kernels.cpu.jit import kernel, subroutine
from daskmix.kernels.cpu.layout import aligned, aligned_empty, by_lane, lane_groups
from daskmix.kernels.cpu.moments import moments
from daskmix.kernels.cpu.normalize import logarithm_of
from daskmix.kernels.cpu.simd import (
    NARROW,
    Lanes,
    fill_narrow,
    fma,
    if_greater,
    load_narrow,
    lowest_bit,
    nonzero_bits,
    store,
)
from daskmix.kernels.interface import Conditionals

_MOST_FEATURES = 63  # a row's missing values are the bits of one integer
_MOST_CANCELLED = 1e4
_FARTHEST = 500.0  # standard deviations from the common value, along any whitened axis
_RUN, _KEYS = 2048, 256  # rows that stay in cache, and the kinds of row among them


def condition_on_few(
    x: Floats, centres: Floats, factors: Floats, scale: float, summed: bool
) -> Conditionals | None:
    """None if the work is declined."""
    (components, d), n, origin = centres.shape, x.shape[1], centres.mean(axis=0)
    if d > _MOST_FEATURES:
        return None
    if not (np.abs(factors) @ np.abs(centres - origin)[..., None]).max() < _FARTHEST:
        return None
    # Units in which the precisions are near 1 keep their products in range.
    units = np.exp2(-np.round(np.log2(np.abs(factors.diagonal(0, 1, 2)).max(axis=0))))
    centres, factors = (centres - origin) / units, factors * units
    filled, patterns = aligned_empty(d, n), np.zeros(n, np.int64)
    _fill(x, origin, 1 / units, filled, patterns)
    rows, tally = np.empty(n, np.int64), np.zeros(d + 1, np.int64)
    rows = rows[: _sort(patterns, np.bitwise_count(patterns), rows, tally)]
    if tally @ np.arange(d + 1) ** 3 > (3 * d * d + 50) * len(rows):
        return None
    cells, most = np.empty(tally @ np.arange(d + 1), np.int64), tally.nonzero()[0].max(initial=1)
    walk = filled, patterns, rows, np.empty(most, np.int64), aligned((most + 2) ** 2 * 2 * NARROW)
    precisions, groups = factors.mT @ factors, lane_groups(components)
    pulls, lanes = (precisions @ centres[..., None]), [by_lane(precisions[each]) for each in groups]
    distances = squared_distances(filled, centres, factors, scale)
    log_volumes = distances if summed else np.zeros((components, n))
    shifts = aligned(len(groups) * len(cells) * NARROW).reshape(len(groups), -1, NARROW)
    for group, own, out in zip(groups, lanes, shifts, strict=True):
        results = distances[group], log_volumes[group], cells, out
        if not _condition(*walk, own, by_lane(pulls[group]), units, scale, *results):
            return None

    def fills() -> Floats:
        features = cells // n
        return origin[features] + units[features] * np.concatenate(shifts.mT)[:components]

    def expected(weights: Floats, responsibilities: Floats) -> Floats:
        sums = np.zeros((len(groups), d, 2 * d + 1, NARROW))
        for group, own, found, out in zip(groups, lanes, shifts, sums, strict=True):
            _corrections(*walk, own, found, weights[group], responsibilities[group], out)
        sums = sums.transpose(0, 3, 1, 2).reshape(-1, d, 2 * d + 1)[:components]
        values, linear = moments(filled, weights, centres[:, None]), sums[:, :, -1]
        halves = sums[:, :, :d] + sums[:, :, d:-1] - linear[:, :, None] * centres[:, None, :]
        values[:, 0, 1:, 1:] += halves + halves.mT
        values[:, 0, 0, 1:] += linear
        values[:, 0, 1:, 0] += linear
        return values * np.outer(*[np.append(1, units)] * 2)

    return Conditionals(distances, log_volumes, cells, fills, expected)


@kernel
def _fill(x: Floats, origin: Floats, scales: Floats, filled: Floats, patterns: Integers) -> None:
    for j in range(len(x)):
        values, out, centre, scale = x[j], filled[j], origin[j], scales[j]
        for row in range(len(values)):
            value = (values[row] - centre) * scale
            out[row] = value if value == value else 0.0
            patterns[row] |= np.int64(value != value) << j


@kernel
def _sort(patterns: Integers, counts: np.ndarray, rows: Integers, tally: Integers) -> int:
    """List the incomplete rows, and tally how many values they lack. Like rows come together."""
    listed, found, keys = 0, np.empty(_RUN + 1, np.uint64), np.empty(_RUN, np.uint8)
    ends = np.empty(_KEYS + 1, np.int64)
    for first in range(0, len(patterns), _RUN):
        size, ends[:] = 0, 0
        for row in range(first, min(first + _RUN, len(patterns))):
            found[np.uint64(size)] = row
            size += counts[np.uint64(row)] != 0
        for i in range(size):
            bits, count = patterns[found[i]], counts[found[i]]
            keys[i] = bits if len(tally) <= 9 else lowest_bit(bits) if count == 1 else 64 + count
            ends[np.uint64(keys[i]) + np.uint64(1)] += 1
            tally[count] += 1
        for key in range(_KEYS):
            ends[key + 1] += ends[key]
        for i in range(size):
            rows[np.uint64(listed + ends[keys[i]])] = found[i]
            ends[keys[i]] += 1
        listed += size
    return listed


@subroutine
def _at(work: Floats, place: int) -> Lanes:
    return load_narrow(work, place * NARROW)


@subroutine
def _put(work: Floats, place: int, vector: Lanes) -> None:
    store(work, place * NARROW, vector)


@subroutine
def _add(work: Floats, place: int, a: Lanes, b: Lanes | float) -> None:
    _put(work, place, fma(a, b, _at(work, place)))


@subroutine
def _invert(
    bits: int, precisions: Floats, d: int, features: Integers, work: Floats
) -> tuple[int, Lanes, Lanes]:
    """List the missing features, and invert their precisions, one more at a time.

    Gives their number, the determinant, and whether any pivot cancelled.
    """
    size, count = len(features), 0
    determinant, cancelled, spare = fill_narrow(1.0), fill_narrow(0.0), size * size
    while bits:
        features[count] = new = lowest_bit(bits)
        pivot = diagonal = _at(precisions, new * d + new)
        for a in range(count):
            slope = fill_narrow(0.0)
            for b in range(count):
                slope = fma(_at(work, a * size + b), _at(precisions, new * d + features[b]), slope)
            _put(work, spare + a, slope)
            pivot = pivot - slope * _at(precisions, new * d + features[a])
        cancelled = if_greater(pivot * _MOST_CANCELLED, diagonal, cancelled, 1.0)
        determinant, inverse = determinant * pivot, fill_narrow(1.0) / pivot
        for a in range(count):
            scaled = _at(work, spare + a) * inverse
            for b in range(count):
                _add(work, a * size + b, scaled, _at(work, spare + b))
            _put(work, a * size + count, scaled * -1.0)
            _put(work, count * size + a, scaled * -1.0)
        _put(work, count * size + count, inverse)
        count, bits = count + 1, bits & (bits - 1)
    return count, determinant, cancelled


@kernel
def _condition(
    filled: Floats,
    patterns: Integers,
    rows: Integers,
    features: Integers,
    work: Floats,
    precisions: Floats,
    pulls: Floats,
    units: Floats,
    scale: float,
    distances: Floats,
    log_volumes: Floats,
    cells: Integers,
    shifts: Floats,
) -> bool:
    (d, n), size, cell, bits, count = filled.shape, len(features), 0, 0, 0
    spare, log_units = size * size, np.log(units * math.sqrt(2 * math.pi))
    last = spare + size
    for signed in rows:
        row, fall = np.uint64(signed), fill_narrow(0.0)
        if patterns[row] != bits:
            bits, lengths = patterns[row], 0.0
            count, determinant, cancelled = _invert(bits, precisions, d, features, work)
            cancelled = if_greater(determinant, 1e280, 1.0, cancelled)
            if nonzero_bits(if_greater(determinant, 1e-280, cancelled, 1.0)):
                return False
            for a in range(count):
                lengths += log_units[features[a]]
            _put(work, last + 1, fma(logarithm_of(determinant), -0.5, lengths))
        for a in range(count):
            first, even, odd = features[a] * d, _at(pulls, features[a]), fill_narrow(0.0)
            for j in range(0, d - 1, 2):
                even = fma(_at(precisions, first + j), -filled[np.uint64(j), row], even)
                odd = fma(_at(precisions, first + j + 1), -filled[np.uint64(j + 1), row], odd)
            odd = fma(_at(precisions, first + d - 1), -filled[np.uint64(d - 1), row] * (d & 1), odd)
            _put(work, spare + a, even + odd)
            cells[np.uint64(cell + a)] = features[a] * n + signed
        for a in range(count):
            shift = fill_narrow(0.0)
            for b in range(count):
                shift = fma(_at(work, a * size + b), _at(work, spare + b), shift)
            _put(shifts, cell + a, shift)
            fall = fma(shift, _at(work, spare + a), fall)
        _put(work, last, fall * scale)
        for k in range(NARROW):  # with a count that it does not know, LLVM makes slow scatters
            if k < len(distances):
                whole = distances[k, row]
                distances[k, row] = left = whole - work[np.uint64(last * NARROW + k)]
                log_volumes[k, row] += work[np.uint64((last + 1) * NARROW + k)]
                if not abs(whole) < _MOST_CANCELLED * (abs(left) + d):
                    return False
        cell += count
    return True


@kernel
def _corrections(
    filled: Floats,
    patterns: Integers,
    rows: Integers,
    features: Integers,
    work: Floats,
    precisions: Floats,
    shifts: Floats,
    weights: Floats,
    responsibilities: Floats,
    out: Floats,
) -> None:
    """For each missing feature, add w z times the row, (w z z' + responsibility C) / 2, and w z."""
    d, size, cell, given = len(filled), len(features), 0, np.zeros(2 * NARROW)
    bits = count = 0
    for signed in rows:
        row = np.uint64(signed)
        for k in range(NARROW):
            if k < len(weights):
                given[k], given[NARROW + k] = weights[k, row], responsibilities[k, row]
        if patterns[row] != bits:
            bits = patterns[row]
            count, _, _ = _invert(bits, precisions, d, features, work)
        weight, half = _at(given, 0), _at(given, 1) * 0.5
        for a in range(count):
            line, weighted = features[a] * (2 * d + 1), _at(shifts, cell + a) * weight
            for j in range(d):
                _add(out, line + j, weighted, filled[np.uint64(j), row])
            for b in range(count):
                product = fma(weighted * 0.5, _at(shifts, cell + b), half * _at(work, a * size + b))
                _add(out, line + d + features[b], product, 1.0)
            _add(out, line + 2 * d, weighted, 1.0)
        cell += count
