"""Guesses at how a component might be split, from the shape of its rows in the embedding."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from daskmix.core.arrays import Floats, Integers
from daskmix.em.embedding import whitening_matrix
from daskmix.em.normality import non_normal_directions, non_normality, overlapping_pair
from daskmix.em.subsample import Subsample
from daskmix.kernels.eigen import eigh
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


def propose_splits(
    parents: list[Parent],
    z: Floats,
    subsample: Subsample,
    log_densities: Floats,
    rng: np.random.Generator,
) -> dict[int, list[Floats]]:
    """For each parent, some guesses at the fraction of each of its rows that a new one takes."""
    weights, typical = subsample.tile.frequencies, typical_whitening(parents)

    def guesses(parent: Parent) -> list[Floats]:
        offsets = z.take(parent.rows, axis=1) - parent.mean[:, None]
        own, masses = log_densities[parent.rows], parent.masses
        deficits = (own @ masses / masses.sum() - own) * masses / weights[parent.rows]
        found = [1.0 * (deficits >= deficits.max() / 3)] * tuning.WORST_ROWS
        if parent.covariance.trace() > 1e-250:
            y = typical @ offsets
            plenty = len(masses) > 20 * len(z)
            whitened = whitening_matrix(parent.covariance) @ offsets if plenty else y
            found += [_shifted_copy(whitened, masses)] if tuning.OUTLIERS else []
            found += [_halves(y, masses)] if tuning.HALVES else []
            found += [_least_normal_cut(offsets, masses, parent.covariance)] if tuning.CUTS else []
        return found

    found = dict(
        zip((each.number for each in parents), subsample.map(guesses, parents), strict=True)
    )
    if tuning.DENSE_CELLS:
        y = typical @ _jitter(z, rng)
        cells = _dense_cells(y, weights, log_densities, tuning.DENSE_CELLS)
        if (noise := parents[-1]).is_noise:  # its rows are too few to stand out among all
            rows = noise.rows[noise.masses > 0.1 * weights[noise.rows]]
            among = y[:, rows], weights[rows], log_densities[rows], 2 * tuning.DENSE_CELLS
            cells += [rows[cell] for cell in _dense_cells(*among)] if len(rows) else []
        for cell in cells:
            chosen = np.zeros(len(weights))
            chosen[cell] = 1
            parent = parents[np.argmax([chosen[each.rows] @ each.masses for each in parents])]
            found[parent.number].append(chosen[parent.rows])
    return found


def typical_whitening(parents: list[Parent]) -> Floats:
    """Whitens an average of the covariances, which one very wide component cannot dominate."""
    covariances = np.array([each.covariance for each in parents])
    counts = np.array([each.masses.sum() for each in parents])
    sizes = np.einsum("kii->k", covariances) + 1e-300
    typical = np.tensordot(counts / counts.sum() / sizes, covariances, 1) * sizes[counts.argmax()]
    return whitening_matrix(typical)


def _shifted_copy(y: Floats, masses: Floats) -> Floats:
    """The part of each whitened row that a small copy of the parent, moved aside, would take.

    Copies start at the farthest rows. They keep the parent's shape, as one of their own would
    cling to their first few rows.
    """
    outer = np.argsort(-(y * y).sum(axis=0))[: tuning.OUTER_ROWS]
    far, mass, total = y[:, outer], masses[outer], masses.sum()
    firsts = np.unique((len(outer) ** np.linspace(0, 1, tuning.COPIES)).astype(int)) - 1
    centres, counts = far.T[firsts], mass[firsts]

    def odds(rows: Floats) -> Floats:
        own = np.log(counts / total) - (centres * centres).sum(axis=1) / 2
        return np.exp((centres @ rows + own[:, None]).clip(-200, 200))

    for _ in range(4):
        taken = odds(far)
        taken *= mass / (1 + taken)
        counts = taken.sum(axis=1) + 1e-300
        centres = taken @ far.T / counts[:, None]
    gains = np.log(1 + odds(far)) * mass
    # Another guess covers a lone row.
    best = (gains.sum(axis=1) - gains.max(axis=1) - counts).argmax()
    centres, counts = centres[best, None], counts[best, None]
    taken = odds(y)[0]
    return taken / (1 + taken)


def _halves(y: Floats, masses: Floats) -> Floats:
    """One side of the longest axis, which far rows are kept from deciding."""
    radii = (y * y).sum(axis=0)
    damped = masses / (1 + radii * (masses.sum() / (2 * masses @ radii + 1e-300)))
    y = y - (y @ damped / damped.sum())[:, None]
    variances, axes = eigh((y * damped) @ y.T / damped.sum())
    return expit(4 * (axes[:, -1] @ y) / np.sqrt(variances[-1] + 1e-300))


def _least_normal_cut(offsets: Floats, masses: Floats, covariance: Floats) -> Floats:
    """The smaller side of a cut across the direction in which the rows are least Gaussian."""
    directions, scores, _ = non_normal_directions(
        y := whitening_matrix(covariance) @ offsets, masses
    )
    values = directions[scores.argmax()] @ y
    if len(y) > 1:  # among many features, the search for a direction can miss a single one
        features = offsets / np.sqrt(covariance.diagonal().clip(1e-250))[:, None]
        own = non_normality(features, masses / masses.sum())[0] * (covariance.diagonal() > 1e-250)
        values = features[own.argmax()] if own.max() > scores.max() else values
    gain, cut = _best_cut(values, masses)
    # Where groups overlap, a cut starts far below the parent.
    portions, overlap_gain = overlapping_pair(values, masses)
    side = values > cut
    if gain <= overlap_gain:
        return portions
    return 1.0 * (side if 2 * masses[side].sum() <= masses.sum() else ~side)


def _best_cut(values: Floats, weights: Floats) -> tuple[float, float]:
    """Find the best cut for a Gaussian on each side. Return its gain per row, and the cut.

    Each side's variance is shrunk towards the whole's, as if by two more rows.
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
            fraction / np.sqrt((count * own + 2 * whole) / (count + 2) + 1e-300)
        )
    gains = np.where(values[1:] > values[:-1], gains, -np.inf)
    best = int(gains.argmax())
    return float(gains[best]), float(values[best : best + 2].mean())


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
