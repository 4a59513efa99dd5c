"""Guesses at how a component might be split, from the shape of its rows in the embedding."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.em.embedding import whitening_matrix
from daskmix.em.normality import non_normal_directions, overlapping_pair
from daskmix.em.subsample import Subsample
from daskmix.search import tuning

_SMALLEST_CELL = 8  # rows


class Parent(NamedTuple):
    """A component, as it lies in the embedding."""

    number: int
    rows: Integers
    masses: Floats
    """Its weighted responsibilities for those rows."""
    mean: Floats
    covariance: Floats
    is_noise: bool


class Split(NamedTuple):
    """A way to add one component."""

    parent: int
    portions: Floats
    """The fraction of each of the parent's rows that the new component takes."""
    gain: float
    """The log-likelihood that it is expected to gain."""
    noise: float = 0.0
    """The sampling noise that was subtracted from the gain."""


def propose_splits(
    parents: list[Parent],
    z: Floats,
    subsample: Subsample,
    log_densities: Floats,
    rng: np.random.Generator,
) -> list[Split]:
    """Cuts and births in turn, each kind with its likeliest first."""
    if not parents:
        return []
    weights, typical = subsample.tile.frequencies, _typical(parents)
    y = whitening_matrix(typical) @ z
    own = [each for each in parents if each.covariance.trace() > 1e-250]
    found = subsample.map(lambda parent: list(_cuts(parent, z, typical)), own)
    cuts = sorted(chain(*found), key=lambda split: -split.gain)
    births = _outlying_births(parents, y, weights, log_densities)
    if tuning.DENSE_BIRTHS:
        y = whitening_matrix(typical) @ _jitter(z, rng)
        cells = _dense_cells(y, weights, log_densities, tuning.DENSE_BIRTHS)
        if parents[-1].is_noise:  # its rows are too few to stand out among all
            rows = parents[-1].rows[parents[-1].masses > 0.1 * weights[parents[-1].rows]]
            among = y[:, rows], weights[rows], log_densities[rows], 2 * tuning.DENSE_BIRTHS
            cells += [rows[cell] for cell in _dense_cells(*among)] if len(rows) else []
        births[1:1] = [_birth_of(cell, parents, len(weights)) for cell in cells]
    return [each for each in chain(*zip_longest(cuts, births)) if each is not None]


def _typical(parents: list[Parent]) -> Floats:
    """An average of the covariances, scaled so that one very wide component cannot dominate."""
    covariances = np.array([each.covariance for each in parents])
    counts = np.array([each.masses.sum() for each in parents])
    sizes = np.einsum("kii->k", covariances) + 1e-300
    return np.tensordot(counts / counts.sum() / sizes, covariances, 1) * sizes[counts.argmax()]


def _cuts(parent: Parent, z: Floats, typical: Floats) -> Iterator[Split]:
    """Cut across the least Gaussian direction, across the longest axis, and around the core."""
    factor, masses, total = whitening_matrix(parent.covariance), parent.masses, parent.masses.sum()
    y = factor @ (z.take(parent.rows, axis=1) - parent.mean[:, None])
    radii = (y * y).sum(axis=0)
    directions, scores, kurtosis = non_normal_directions(y, masses)
    best = int(scores.argmax())
    cuts = [(directions[best], scores[best])]
    if abs(directions[best, -1]) < 0.95:
        cuts.append((directions[-1], scores[best] / 4))
    for direction, score in cuts:
        values, axis = direction @ y, direction @ factor
        gain, cut = _best_cut(values, masses, min(max(axis @ typical @ axis, 0), 1))
        # Where groups overlap, a cut starts far below the parent.
        portions, overlap_gain = overlapping_pair(values, masses)
        if gain > overlap_gain:
            side = values > cut
            portions = 1.0 * (side if 2 * masses[side].sum() <= total else ~side)
        yield Split(parent.number, portions, (score + max(gain, 0)) * total)
    if kurtosis.mean() > 0:
        tails, score = radii > len(y), np.log1p(len(y) * kurtosis.mean() ** 2 / 48)
        yield Split(parent.number, 1.0 * tails, score * total)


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


def _outlying_births(
    parents: list[Parent], y: Floats, weights: Floats, log_densities: Floats
) -> list[Split]:
    """Split off the worst row of a component, with the rows that lie the same way from its mean."""
    worst = []
    for parent in parents:
        own, masses = log_densities[parent.rows], parent.masses
        deficits = (own @ masses / masses.sum() - own) * masses / weights[parent.rows]
        worst.append((deficits.max(), int(deficits.argmax()), parent))
    worst.sort(key=lambda each: -each[0])
    births = []
    for deficit, row, parent in worst[: tuning.OUTLYING_BIRTHS]:
        offsets = y.take(parent.rows, axis=1)
        offsets -= (offsets @ parent.masses / parent.masses.sum())[:, None]
        # In many dimensions one row shows little of the direction, so its neighbours help.
        near = np.argsort(-(offsets[:, row] @ offsets))[: min(len(y) // 2 + 1, _SMALLEST_CELL)]
        for _ in range(3):
            centre = offsets[:, near].mean(axis=1)
            near = centre @ offsets >= centre @ centre * 0.6
        births.append(Split(parent.number, 1.0 * near, deficit))
    return births


def _birth_of(rows: Integers, parents: list[Parent], count: int) -> Split:
    """Split these rows from the component that has most of them."""
    chosen = np.zeros(count)
    chosen[rows] = 1
    parent = max(parents, key=lambda each: chosen[each.rows] @ each.masses)
    return Split(parent.number, chosen[parent.rows], 0.0)


def _dense_cells(y: Floats, weights: Floats, log_densities: Floats, number: int) -> list[Integers]:
    """The rows of the k-d tree cells whose density most exceeds the model's."""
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
    births: list[Integers] = []
    taken: list[tuple[Floats, float]] = []
    for _, first, last in sorted(found, reverse=True):
        centre, reach = y[:, first:last].mean(axis=1), 9 * y[:, first:last].var(axis=1).sum()
        if len(births) < number and all(
            ((centre - at) ** 2).sum() > max(far, reach) for at, far in taken
        ):
            births.append(order[first:last])
            taken.append((centre, reach))
    return births


def _cells(y: Floats) -> Iterator[tuple[Integers, Floats]]:
    """The edges and (r, cells) variances of every other level of a balanced tree's cells.

    They run from the smallest up to a quarter of the rows.
    """
    edges = np.array([0, y.shape[1]])
    while y.shape[1] >= 2 * _SMALLEST_CELL * (len(edges) - 1):
        halves = np.empty(2 * len(edges) - 1, np.int64)
        halves[::2], halves[1::2] = edges, (edges[:-1] + edges[1:]) // 2
        edges = halves
    means, variances, counts, firsts = y, None, np.ones(1, np.int64), edges[:-1]
    while len(edges) > 4:
        sizes, add = np.diff(edges), partial(np.add.reduceat, indices=firsts, axis=1)
        centres = add(means if variances is None else means * counts) / sizes
        squares = (means - centres.repeat(sizes if variances is None else 4, axis=1)) ** 2
        variances = add(squares if variances is None else (squares + variances) * counts) / sizes
        yield edges, variances
        means, counts, firsts, edges = centres, sizes, np.arange(0, len(sizes), 4), edges[::4]


def _jitter(z: Floats, rng: np.random.Generator) -> Floats:
    """Jitter each value by the usual spacing between values, so that ties do not look dense."""
    spacings = np.diff(np.sort(z[:, :: z.shape[1] // 2048 + 1], axis=1), axis=1)
    steps = np.array([np.median(each[each > 0]) if each.any() else 1 for each in spacings])
    return z + steps[:, None] * (rng.random(z.shape) - 0.5)
