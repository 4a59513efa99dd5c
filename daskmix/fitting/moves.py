"""Ways out of a local maximum: remove the component that is least needed, and add a better one.

Moves edit responsibilities and leave the rest to an M-step, so they serve every family.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import product
from operator import call

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import T
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.statistics import Moments
from daskmix.fitting.embedding import whitener
from daskmix.fitting.growths import OWN, Growth, dense_births, outlying_birth, splits, unrounded
from daskmix.fitting.subset import Subset
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model

Removal = tuple[int, int]
"""The component to remove, and the one that takes its rows, or -1 for whichever fit them best."""


class Moves:
    """The moves from one model, most promising first."""

    def __init__(self, subset: Subset, model: Model, rng: np.random.Generator) -> None:
        self._subset, self._model, self._rng = subset, model, rng
        self._weights, self._z = subset.tile.frequencies, subset.embedding
        posterior = model.posterior(subset.tile, by_row=True)
        self.responsibilities, self._counts = posterior.assignment
        self.log_densities = posterior.log_densities

    @cached_property
    def shapes(self) -> tuple[Floats, Floats]:
        """Each component's (K, r) mean and (K, r, r) covariance in the embedding."""
        sums = self.responsibilities @ self._z.T
        anchor = (sums / np.maximum(self._counts, 1e-300)[:, None])[:, None]
        moments = Moments(kernels_for(sums).moments(self._z, self.responsibilities, anchor), anchor)
        means, covariances = moments.central()
        return means[:, 0], covariances[:, 0]

    @cached_property
    def removals(self) -> list[Removal]:
        shares, counts = self.responsibilities / self._weights, self._counts
        own = len(counts) - self._subset.family.background
        if own == 1:
            return [(0, 1)]
        # The likelihood lost without each component, were the others to stay as they are.
        losses = -np.log(np.maximum(1 - shares, 1e-15)) @ self._weights
        losses += counts.sum() * np.log(np.maximum(1 - counts / counts.sum(), 1e-15))
        order = np.argsort(losses)
        # A spike's own density says that it is much needed, so the least of those comes second.
        spike = order[self._model.degenerate[order]][:1]
        deaths = [(int(k), -1) for k in dict.fromkeys([order[0], *spike, *order])]
        overlaps = self.responsibilities @ shares.T
        sizes = np.sqrt(np.maximum(overlaps.diagonal(), 1e-300))
        later, earlier = np.tril_indices(len(counts), -1)
        order = np.argsort(-(overlaps[later, earlier] / sizes[later] / sizes[earlier]))
        merges = [(int(later[i]), int(earlier[i])) for i in order[: len(counts)]]
        return [removal for removal in _alternate(deaths, merges) if removal[0] < own]

    @cached_property
    def _typical(self) -> Floats:
        """An average of the shapes, which one very wide component does not rule."""
        covariances, shares = self.shapes[1], self._counts / self._counts.sum()
        sizes = np.einsum("kii->k", covariances) + 1e-300
        return np.tensordot(shares / sizes, covariances, 1) * sizes[shares.argmax()]

    def splits(self) -> list[Growth]:
        """Cuts across the components. Any for which there is clear cause come first."""
        (means, covariances), z, weights = self.shapes, self._z, self._weights
        cuts: list[Growth] = []
        for k, own in enumerate(self.responsibilities):
            if (own > OWN * weights).sum() > 1 and covariances[k].trace() > 1e-250:
                rows = np.flatnonzero(own > 1e-4 * weights)  # without its tails, it would look flat
                shape = means[k], covariances[k], self._typical
                cuts += splits(k, z.take(rows, axis=1), rows, own[rows], weights[rows], *shape)
        return sorted(cuts, key=lambda growth: (not growth.clear, -growth.promise))[:16]

    def outlying(self) -> list[Growth]:
        """The birth among the rows that are explained worst."""
        return [outlying_birth(whitener(self._typical) @ self._z, self.log_densities)]

    def growths(self) -> list[Growth]:
        """Splits and births in turn, but any for which there is clear cause come first."""
        y = whitener(self._typical) @ unrounded(self._z, self._rng)
        jobs = [partial(dense_births, y, self._weights, self.log_densities, 3), self.splits]
        births, cuts = self._subset.map(call, jobs)
        births.insert(1, outlying_birth(y, self.log_densities))
        return sorted(_alternate(cuts, births), key=lambda growth: not growth.clear)

    def _without(self, removal: Removal) -> Floats:
        """The responsibilities, with those of one component given away and its own left at zero."""
        (gone, heir), shares = removal, self.responsibilities.copy()
        if heir >= 0:
            shares[heir] += shares[gone]
        else:
            others = np.delete(np.arange(len(shares)), gone)
            tile = self._subset.tile.without(KNOWN_LABELS)
            shares[others] = self._model.take(others).posterior(tile).assignment[0]
        shares[gone] = 0
        return shares

    def grown(self, growth: Growth) -> Model:
        """The model with one more component, which is the last before any noise."""
        shares = self.responsibilities.copy()
        born, place = _taken(shares, growth), len(shares) - self._subset.family.background
        return self._subset.model_from(np.insert(shares, place, born, axis=0))

    def shrunk(self, removal: Removal) -> Model:
        """The model with one component fewer."""
        return self._subset.model_from(np.delete(self._without(removal), removal[0], axis=0))

    def pairings(self, growths: list[Growth]) -> list[Callable[[], Model]]:
        """Each move as a function that makes its model, the most promising first."""

        def moved(growth: Growth, removal: Removal) -> Model:
            shares = self._without(removal)
            shares[removal[0]] = _taken(shares, growth)
            return self._subset.model_from(shares)

        ranked = product(enumerate(growths), enumerate(self.removals[:12]))
        ordered = sorted(ranked, key=lambda pair: (pair[0][0] + 2) * (pair[1][0] + 1))
        return [
            partial(moved, growth, removal)
            for (_, growth), (_, removal) in ordered
            if growth.parent not in removal or growth.parent < 0
        ]

    def combinations(self, growths: list[Growth]) -> list[Callable[[], Model]]:
        """The same for 2, 4, 8, ... moves at once: splits and merges of different components."""

        def moved(pairs: list[tuple[Growth, Removal]]) -> Model:
            shares = self.responsibilities.copy()
            for growth, (gone, heir) in pairs:
                shares[heir] += shares[gone]
                shares[gone] = _taken(shares, growth)
            return self._subset.model_from(shares)

        pairs, busy = [], {-1}
        for growth in growths:
            free = (each for each in self.removals if not {*each} & {*busy, growth.parent})
            if growth.parent not in busy and (merge := next(free, None)):
                pairs.append((growth, merge))
                busy |= {growth.parent, *merge}
        sizes = (2**power for power in range(1, len(pairs).bit_length()))
        return [partial(moved, pairs[:size]) for size in sizes]


def _taken(shares: Floats, growth: Growth) -> Floats:
    """(rows,) the responsibilities of a new component, which are taken out of ``shares``."""
    (rows, portions), born = growth.soft or (growth.rows, 1.0), np.zeros(shares.shape[1])
    donors = slice(None) if growth.parent < 0 else slice(growth.parent, growth.parent + 1)
    born[rows] = shares[donors, rows].sum(axis=0) * portions
    shares[donors, rows] *= 1 - portions
    return born


def _alternate(first: list[T], second: list[T]) -> list[T]:
    shorter = min(len(first), len(second))
    mixed = [item for pair in zip(first, second, strict=False) for item in pair]
    return mixed + first[shorter:] + second[shorter:]
