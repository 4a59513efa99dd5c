"""Where one more component would help: a cut across a component, or a birth among the rows."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.fitting.embedding import whitener
from daskmix.fitting.shapes import departures, overlapping_pair

_ROWS_FOR_CUT = 8192
_ROWS_FOR_SHAPE = 65_536
OWN = 0.02  # the responsibility from which a row counts as the component's
_ROWS_FOR_MOMENTS = 1000
_SMALLEST_CELL = 8
_CLEAR_GAIN = 8.0  # nats for each dimension and one more, of the rows seen
_CLEAR_SHAPE = 2.0  # nats for each dimension and four more
_CLEAR_EXCESS = 7.0  # robust standard deviations


class Growth(NamedTuple):
    parent: int
    """The component to split, or -1 for a birth."""
    rows: Integers
    """Those that the new component takes."""
    promise: float
    """Ranks growths of one kind."""
    clear: bool
    """Whether chance alone could hardly suggest it."""
    soft: tuple[Integers, Floats] | None = None
    """Rows, and how much of each to take, that make a better start than ``rows``."""


def splits(
    parent: int,
    z: Floats,
    rows: Integers,
    weights: Floats,
    units: Floats,
    mean: Floats,
    covariance: Floats,
    typical: Floats,
) -> Iterator[Growth]:
    """Cuts across a component's (r, rows) points: where they look least Gaussian, across their
    length, and between their core and their tails. ``typical`` is the usual covariance,
    ``weights`` are the component's responsibilities, and ``units`` the rows' own weights."""
    factor, total, own = whitener(covariance), float(weights.sum()), weights > OWN * units
    y = factor @ (z - mean[:, None])
    some = np.flatnonzero(own)[:: own.sum() // _ROWS_FOR_CUT + 1]
    more = slice(None, None, len(rows) // _ROWS_FOR_SHAPE + 1)
    directions, scores, kurtosis = departures(y[:, more], weights[more])
    best, effective = int(scores.argmax()), total**2 / float(weights @ weights)
    cuts = [(directions[best], scores[best])]
    if abs(directions[best, -1]) < 0.95:
        cuts.append((directions[-1], scores[best] / 4))
    for direction, score in cuts:
        values, axis = direction @ y, direction @ factor
        usual = min(max(axis @ typical @ axis, 0), 1)
        gain, cut = _best_cut(values[some], weights[some], usual)
        side = values > (cut if gain > 0 else 0)
        side = own & (side if 2 * weights[side].sum() <= total else ~side)
        if not side.any():
            continue
        if effective > _ROWS_FOR_MOMENTS:  # where groups overlap, a cut starts far below the parent
            shares, gentle = overlapping_pair(values, weights)
            if gentle >= gain:
                clear = gentle * effective > _CLEAR_SHAPE * (len(y) + 4)
                yield Growth(parent, rows[side], score * total, clear, (rows, shares))
                continue
        clear = gain * total / units[side].mean() > _CLEAR_GAIN * (len(y) + 1)
        yield Growth(parent, rows[side], (score + max(gain, 0)) * total, clear)
    if kurtosis.mean() > 0 and (tails := own & ((y * y).sum(axis=0) > len(y))).any():
        yield Growth(
            parent, rows[tails], np.log1p(len(y) * kurtosis.mean() ** 2 / 48) * total, False
        )


def _best_cut(values: Floats, weights: Floats, variance: float) -> tuple[float, float]:
    """The log-likelihood a row gained by a Gaussian on each side of the best cut, and the cut.

    Each side's variance is drawn towards the given one, as if by two more rows.
    """
    order = values.argsort()
    values, shares = values[order], weights[order] / weights.sum()
    powers = np.array([shares, shares * values, shares * values**2])
    sides = np.cumsum(powers, axis=1)[:, :-1], np.cumsum(powers[:, ::-1], axis=1)[:, -2::-1]
    whole = max(powers[2].sum() - powers[1].sum() ** 2, 1e-300)
    counts, gains = np.arange(1, len(values)), np.log(whole) / 2
    for (share, first, second), count in zip(sides, (counts, counts[::-1]), strict=True):
        own = np.maximum(second / share - (first / share) ** 2, 0)
        gains = gains + share * np.log(
            share / np.sqrt((count * own + 2 * variance) / (count + 2) + 1e-300)
        )
    gains = np.where(values[1:] > values[:-1], gains, -np.inf)
    best = int(gains.argmax())
    return float(gains[best]), float(values[best : best + 2].mean())


def outlying_birth(y: Floats, log_densities: Floats) -> Growth:
    """The row that is explained worst, with those near it that are explained badly too."""
    worst, some = int(log_densities.argmin()), slice(None, None, y.shape[1] // _ROWS_FOR_CUT + 1)
    usual = np.median(log_densities[some])
    rows = np.flatnonzero(log_densities <= (log_densities[worst] + usual) / 2)
    distances = ((y[:, rows] - y[:, [worst]]) ** 2).sum(axis=0)
    near = distances <= ((y[:, worst] - np.median(y[:, some], axis=1)) ** 2).sum() / 2
    shortfall = usual - log_densities[worst]
    chosen = rows[near][distances[near].argsort()[: 8 * len(y) + 32]]
    return Growth(-1, chosen, shortfall, is_outlying(shortfall, *y.shape))


def is_outlying(shortfall: float, dimensions: int, rows: int) -> bool:
    """Whether a log density so far below the usual one is beyond chance, among so many rows."""
    return bool(shortfall > 2 * np.log(rows) + dimensions)


def dense_births(y: Floats, weights: Floats, log_densities: Floats, number: int) -> list[Growth]:
    """The cells of a k-d tree, of any size, whose density most exceeds the model's."""
    from scipy.spatial import KDTree

    order = KDTree(y.T, leafsize=_SMALLEST_CELL, compact_nodes=False).indices
    y, weights, weighted = y.take(order, axis=1), weights[order], (weights * log_densities)[order]
    found = []
    for edges, variances in _cells(y):
        starts, sizes = edges[:-1], np.diff(edges)
        mass = np.add.reduceat(weights, starts)
        excess = np.log(mass) - 0.5 * np.log(np.maximum(variances, 1e-300)).sum(axis=0)
        excess -= np.add.reduceat(weighted, starts) / mass
        excess -= np.median(excess)
        scores = excess / max(1.48 * np.median(np.abs(excess)), 0.7 / np.sqrt(sizes[0]))
        found += [(scores[i], edges[i], edges[i + 1]) for i in np.argsort(-scores)[: 4 * number]]
    births: list[Growth] = []
    taken: list[tuple[Floats, float]] = []
    for score, first, last in sorted(found, reverse=True):
        centre, reach = y[:, first:last].mean(axis=1), 9 * y[:, first:last].var(axis=1).sum()
        if len(births) < number and all(
            ((centre - at) ** 2).sum() > max(far, reach) for at, far in taken
        ):
            births.append(Growth(-1, order[first:last], score, score > _CLEAR_EXCESS))
            taken.append((centre, reach))
    return births


def _cells(y: Floats) -> Iterator[tuple[Integers, Floats]]:
    """The edges and (r, cells) variances of every other level of a balanced tree's cells.

    They run from the smallest up to an eighth of the rows.
    """
    edges = np.array([0, y.shape[1]])
    while y.shape[1] >= 2 * _SMALLEST_CELL * (len(edges) - 1):
        halves = np.empty(2 * len(edges) - 1, np.int64)
        halves[::2], halves[1::2] = edges, (edges[:-1] + edges[1:]) // 2
        edges = halves
    means, variances, counts, firsts = y, None, np.ones(1, np.int64), edges[:-1]
    while len(edges) > 8:
        sizes, add = np.diff(edges), partial(np.add.reduceat, indices=firsts, axis=1)
        centres = add(means if variances is None else means * counts) / sizes
        squares = (means - centres.repeat(sizes if variances is None else 4, axis=1)) ** 2
        variances = add(squares if variances is None else (squares + variances) * counts) / sizes
        yield edges, variances
        means, counts, firsts, edges = centres, sizes, np.arange(0, len(sizes), 4), edges[::4]


def unrounded(z: Floats, rng: np.random.Generator) -> Floats:
    """Spread each value over the usual gap between values, so that ties do not look dense."""
    gaps = np.diff(np.sort(z[:, :: z.shape[1] // 2048 + 1], axis=1), axis=1)
    steps = np.array([np.median(each[each > 0]) if each.any() else 1 for each in gaps])
    return z + steps[:, None] * (rng.random(z.shape) - 0.5)
