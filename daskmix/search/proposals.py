"""Proposals for one more component: a split of a component, or a birth among the rows."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.em.embedding import whitening_matrix
from daskmix.em.normality import non_normal_directions, overlapping_pair

_ROWS_FOR_CUT = 8192
_ROWS_FOR_SHAPE = 65_536
OWN = 0.02  # the responsibility from which a row counts as the component's
_ROWS_FOR_MOMENTS = 1000
_SMALLEST_CELL = 8
# Nats, for each dimension and one more, that make a cut significant.
_SIGNIFICANT_GAIN = 8.0
# The same for an overlapping pair, for each dimension and four more.
_SIGNIFICANT_SHAPE = 2.0
_SIGNIFICANT_EXCESS = 7.0  # robust standard deviations that make a dense cell significant


class Proposal(NamedTuple):
    """A way to add one component."""

    parent: int
    """The component to split, or -1 for a birth."""
    rows: Integers
    """The rows that the new component takes."""
    priority: float
    """A score that ranks proposals of the same kind."""
    significant: bool
    """Whether the evidence is more than chance could give."""
    soft: tuple[Integers, Floats] | None = None
    """Rows, and the fraction of each to take, if they make a better start than ``rows``."""


def splits(
    parent: int,
    z: Floats,
    rows: Integers,
    weights: Floats,
    units: Floats,
    mean: Floats,
    covariance: Floats,
    typical: Floats,
) -> Iterator[Proposal]:
    """Propose splits of one component, whose (r, rows) points are ``z``.

    The cuts go across the least Gaussian direction, across the longest axis, and between the core
    and the tails. ``typical`` is the components' usual covariance, ``weights`` are this component's
    weighted responsibilities, and ``units`` are the rows' own weights.
    """
    factor, total, own = whitening_matrix(covariance), float(weights.sum()), weights > OWN * units
    y = factor @ (z - mean[:, None])
    some = np.flatnonzero(own)[:: own.sum() // _ROWS_FOR_CUT + 1]
    more = slice(None, None, len(rows) // _ROWS_FOR_SHAPE + 1)
    directions, scores, kurtosis = non_normal_directions(y[:, more], weights[more])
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
            memberships, overlap_gain = overlapping_pair(values, weights)
            if overlap_gain >= gain:
                significant = overlap_gain * effective > _SIGNIFICANT_SHAPE * (len(y) + 4)
                yield Proposal(parent, rows[side], score * total, significant, (rows, memberships))
                continue
        significant = gain * total / units[side].mean() > _SIGNIFICANT_GAIN * (len(y) + 1)
        yield Proposal(parent, rows[side], (score + max(gain, 0)) * total, significant)
    if kurtosis.mean() > 0 and (tails := own & ((y * y).sum(axis=0) > len(y))).any():
        yield Proposal(
            parent, rows[tails], np.log1p(len(y) * kurtosis.mean() ** 2 / 48) * total, False
        )


def _best_cut(values: Floats, weights: Floats, variance: float) -> tuple[float, float]:
    """Find the best cut for a Gaussian on each side. Return its gain per row, and the cut.

    Each side's variance is shrunk towards the given one, as if by two more rows.
    """
    order = values.argsort()
    values, fractions = values[order], weights[order] / weights.sum()
    powers = np.array([fractions, fractions * values, fractions * values**2])
    sides = np.cumsum(powers, axis=1)[:, :-1], np.cumsum(powers[:, ::-1], axis=1)[:, -2::-1]
    whole = max(powers[2].sum() - powers[1].sum() ** 2, 1e-300)
    counts, gains = np.arange(1, len(values)), np.log(whole) / 2
    for (fraction, first, second), count in zip(sides, (counts, counts[::-1]), strict=True):
        own = np.maximum(second / fraction - (first / fraction) ** 2, 0)
        gains = gains + fraction * np.log(
            fraction / np.sqrt((count * own + 2 * variance) / (count + 2) + 1e-300)
        )
    gains = np.where(values[1:] > values[:-1], gains, -np.inf)
    best = int(gains.argmax())
    return float(gains[best]), float(values[best : best + 2].mean())


def outlying_birth(y: Floats, log_densities: Floats) -> Proposal:
    """Propose a component of the worst row and of those near it that are explained badly too."""
    worst, some = int(log_densities.argmin()), slice(None, None, y.shape[1] // _ROWS_FOR_CUT + 1)
    usual = np.median(log_densities[some])
    rows = np.flatnonzero(log_densities <= (log_densities[worst] + usual) / 2)
    distances = ((y[:, rows] - y[:, [worst]]) ** 2).sum(axis=0)
    near = distances <= ((y[:, worst] - np.median(y[:, some], axis=1)) ** 2).sum() / 2
    shortfall = usual - log_densities[worst]
    chosen = rows[near][distances[near].argsort()[: 8 * len(y) + 32]]
    return Proposal(-1, chosen, shortfall, is_outlying(shortfall, *y.shape))


def is_outlying(shortfall: float, dimensions: int, rows: int) -> bool:
    """Whether a log density so far below the usual one is beyond chance, among so many rows."""
    return bool(shortfall > 2 * np.log(rows) + dimensions)


def dense_births(y: Floats, weights: Floats, log_densities: Floats, number: int) -> list[Proposal]:
    """Propose components in the k-d tree cells whose density most exceeds the model's."""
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
    births: list[Proposal] = []
    taken: list[tuple[Floats, float]] = []
    for score, first, last in sorted(found, reverse=True):
        centre, reach = y[:, first:last].mean(axis=1), 9 * y[:, first:last].var(axis=1).sum()
        if len(births) < number and all(
            ((centre - at) ** 2).sum() > max(far, reach) for at, far in taken
        ):
            births.append(Proposal(-1, order[first:last], score, score > _SIGNIFICANT_EXCESS))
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


def jitter(z: Floats, rng: np.random.Generator) -> Floats:
    """Jitter each value by the usual spacing between values, so that ties do not look dense."""
    spacings = np.diff(np.sort(z[:, :: z.shape[1] // 2048 + 1], axis=1), axis=1)
    steps = np.array([np.median(each[each > 0]) if each.any() else 1 for each in spacings])
    return z + steps[:, None] * (rng.random(z.shape) - 0.5)
