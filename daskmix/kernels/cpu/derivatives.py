"""Derivatives of Gaussian and Student log densities, with or without missing values.

For directions A_i, the mean moves along the first d, and the covariance along A_i A_j' + A_j A_i'
for given pairs (i, j). With O the precision of a row's observed cells, everything follows from
P = A'OA, y = A'O(x - mean), and the row's expected precision factor u, which is 1 for a Gaussian.

``cross_products`` then sums the products of two components' scores, over the rows that they share.
"""

import math

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.kernels.cpu.jit import kernel, subroutine

_BATCH = 192  # rows, so that they are multiplied while they are still in cache


@kernel
def row_scores(y: Floats, d: int, pairs: Integers, traces: Floats, patterns: Integers) -> Floats:
    """(rows, d + pairs) the Gaussian scores y_i and y_i y_j - P_ij, for as many ``patterns``."""
    scores, own = np.empty((len(patterns), d + len(pairs))), np.empty(len(y))
    for row in range(len(patterns)):
        for i in range(len(y)):
            own[i] = y[i, row]
        for i in range(d):
            scores[row, i] = own[i]
        pattern = np.uint64(patterns[row])
        for a in range(len(pairs)):
            product = own[np.uint64(pairs[a, 0])] * own[np.uint64(pairs[a, 1])]
            scores[row, np.uint64(d + a)] = product - traces[pattern, a]
    return scores


@kernel
def add_curvature(
    out: Floats, pairs: Integers, p: Floats, count: float, u: float, uy: Floats, uyy: Floats
) -> None:
    """Add to the lower triangle minus the Hessian of rows that share P, from their sums."""
    d = len(out) - len(pairs)
    for i in range(d):
        for j in range(i + 1):
            out[i, j] += u * p[i, j]
    half = uyy - 0.5 * count * p
    for a in range(len(pairs)):
        i, j, line = pairs[a, 0], pairs[a, 1], out[d + a]
        pi, pj, hi, hj = p[i], p[j], half[i], half[j]
        for k in range(d):
            line[k] += pi[k] * uy[j] + pj[k] * uy[i]
        for b in range(a + 1):
            n, m = np.uint64(pairs[b, 0]), np.uint64(pairs[b, 1])
            line[d + b] += hi[n] * pj[m] + hi[m] * pj[n] + hj[n] * pi[m] + hj[m] * pi[n]


@kernel
def add_incomplete(
    out: Floats,
    excess: Floats,
    pairs: Integers,
    precision_factor: Floats,
    frame: Floats,
    centred: Floats,
    weights: Floats,
    starts: Integers,
    df: float,
) -> tuple[Floats, Floats, Floats]:
    """``add_curvature`` for (rows, d) values with NaN, whose patterns begin at ``starts``.

    ``frame`` is (WA)'. ``excess`` gains the sum of u y y' - P. Gives each row's y and squared
    distance, and each pattern's P at the pairs.
    """
    rows, d = centred.shape
    n = len(frame)
    ys, distances = np.empty((rows, n)), np.empty(rows)
    traces = np.empty((len(starts) - 1, len(pairs)))
    whole, columns, hidden = frame @ frame.T, precision_factor.T.copy(), np.empty((d, d))
    p, uy, uyy, z = np.empty((n, n)), np.empty(n), np.empty((n, n)), np.empty(d)
    for pattern in range(len(starts) - 1):
        _fill(p.ravel(), whole.ravel())
        n_missing = 0
        for j in range(d):
            if math.isnan(centred[starts[pattern], j]):
                _fill(hidden[n_missing], columns[j])
                _project(hidden[n_missing], hidden[:n_missing])
                length = math.sqrt(_dot(hidden[n_missing], hidden[n_missing]))
                for i in range(d):
                    hidden[n_missing, i] /= length
                for i in range(n):
                    uy[i] = _dot(frame[i], hidden[n_missing])
                for i in range(n):
                    _add(p[i], -uy[i], uy)
                n_missing += 1
        count = total = 0.0
        uy[:], uyy[:] = 0.0, 0.0
        for row in range(starts[pattern], starts[pattern + 1]):
            z[:] = 0.0
            for j in range(d):
                if not math.isnan(centred[row, j]):
                    _add(z, centred[row, j], columns[j])
            _project(z, hidden[:n_missing])
            y, distances[row] = ys[row], _dot(z, z)
            weight = weights[row] * (1 + (d - n_missing) / df) / (1 + distances[row] / df)
            count, total = count + weights[row], total + weight
            for i in range(n):
                y[i] = _dot(frame[i], z)
            _add(uy, weight, y)
            for i in range(n):
                _add(uyy[i], weight * y[i], y)
        add_curvature(out, pairs, p, count, total, uy, uyy)
        _add(excess.ravel(), 1.0, uyy.ravel())
        _add(excess.ravel(), -count, p.ravel())
        for a in range(len(pairs)):
            traces[pattern, a] = p[pairs[a, 0], pairs[a, 1]]
    return ys, distances, traces


@subroutine
def _fill(target: Floats, source: Floats) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@subroutine
def _add(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@subroutine
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@subroutine
def _project(vector: Floats, units: Floats) -> None:
    """Take from a vector its parts along orthonormal rows."""
    for i in range(len(units)):
        _add(vector, -_dot(vector, units[i]), units[i])


@kernel
def cross_products(
    left: Floats,
    rows: Integers,
    right: Floats,
    places: Integers,
    factors: tuple[Floats, Floats, Floats],
    least: float,
) -> Floats:
    """The sum of a b w l r' over the rows in both, leaving out those with a b <= ``least``.

    ``rows`` holds the row of each line l of ``left``, and ``places`` each row's line r in
    ``right``, or -1. ``factors`` holds a, b and w by row.
    """
    first, second, weights = factors
    chosen, count = np.empty(len(rows), np.int64), 0
    for line in range(len(rows)):
        row = rows[line]
        chosen[count] = line
        count += (places[row] >= 0) & (first[row] * second[row] > least)
    m, n, batch = left.shape[1], right.shape[1], min(_BATCH, count)
    total, part = np.zeros((m, n)), np.empty((m, n))
    lefts, rights = np.empty((batch, m)), np.empty((batch, n))
    for start in range(0, count, _BATCH):
        size = min(_BATCH, count - start)
        for i in range(size):
            line = chosen[start + i]
            row = rows[line]
            other, factor = places[row], first[row] * second[row] * weights[row]
            for j in range(m):
                lefts[i, j] = factor * left[line, j]
            for j in range(n):
                rights[i, j] = right[other, j]
        np.dot(lefts[:size].T, rights[:size], part)
        for i in range(m):
            for j in range(n):
                total[i, j] += part[i, j]
    return total
