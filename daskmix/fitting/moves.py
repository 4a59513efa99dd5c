"""Ways out of a local maximum: remove the component that is least needed, and add a better one.

Moves edit responsibilities and leave the rest to an M-step, so they serve every family.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.queries import T
from daskmix.core.statistics import Moments
from daskmix.fitting.embedding import whitener
from daskmix.fitting.shapes import departures
from daskmix.fitting.subset import Subset
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model

_SEEDS = 384
_NEIGHBOURS_AMONG = 4096
_ROWS_FOR_SHAPE = 4096

Growth = tuple[int, Floats]
"""The component to split, or -1 for a birth; and the share of each row that the new one takes."""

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
        unearned = self._model.unearned(counts, self._subset.unit)
        spurious = self._model.degenerate & (unearned > 0)
        deaths = [(int(k), -1) for k in np.argsort(np.where(spurious, -np.inf, losses))]
        overlaps = self.responsibilities @ shares.T
        sizes = np.sqrt(np.maximum(overlaps.diagonal(), 1e-300))
        later, earlier = np.tril_indices(len(counts), -1)
        order = np.argsort(-(overlaps[later, earlier] / sizes[later] / sizes[earlier]))
        merges = [(int(later[i]), int(earlier[i])) for i in order[: len(counts)]]
        return [removal for removal in _alternate(deaths, merges) if removal[0] < own]

    def splits(self) -> list[Growth]:
        """Cuts across each component: where it looks least Gaussian, and across its length."""
        scored = []
        for k, (mean, covariance) in enumerate(zip(*self.shapes, strict=True)):
            rows = np.flatnonzero(self.responsibilities[k] > 0.02 * self._weights)
            if len(rows) < 2:
                continue
            y = whitener(covariance) @ (self._z[:, rows] - mean[:, None])
            projections, scores, kurtosis = departures(y, self.responsibilities[k, rows])
            best, radii = int(scores.argmax()), (y * y).sum(axis=0)
            cuts = [(scores[best], projections[best] > 0), (scores[best] / 4, y[-1] > 0)]
            if kurtosis.mean() > 0:
                cuts.append((np.log1p(len(y) * kurtosis.mean() ** 2 / 48), radii > len(y)))
            for place, (score, side) in enumerate(cuts):
                if side.any() and not (
                    place == 1 and abs((side == cuts[0][1]).mean() - 0.5) > 0.45
                ):
                    scored.append((score * self._counts[k], k, rows[side]))
        scored.sort(key=lambda item: -item[0])
        return [(k, self._marking(rows)) for _, k, rows in scored[:16]]

    @cached_property
    def _within(self) -> Floats:
        """The embedding, whitened by the typical component's covariance."""
        return (
            whitener(np.tensordot(self._counts / self._counts.sum(), self.shapes[1], 1)) @ self._z
        )

    @property
    def _handful(self) -> int:
        return min(2 * len(self._z) + 8, max(len(self._weights) // 4, 1))

    def outlying_birth(self) -> Growth:
        """The row that is explained worst, with those near it that are explained badly too."""
        worst, y = int(self.log_densities.argmin()), self._within
        bar = (self.log_densities[worst] + np.median(self.log_densities)) / 2
        rows = np.flatnonzero(self.log_densities <= bar)
        distances = ((y[:, rows] - y[:, [worst]]) ** 2).sum(axis=0)
        near = (
            distances < ((y[:, worst, None] - np.median(y, axis=1, keepdims=True)) ** 2).sum() / 2
        )
        return -1, self._marking(rows[near][distances[near].argsort()[: 4 * self._handful]])

    def dense_births(self, rows: Integers, number: int) -> list[Growth]:
        """The neighbourhoods, among the given rows, whose density most exceeds the model's."""
        rows = rows[:_NEIGHBOURS_AMONG]
        y, size = np.ascontiguousarray(self._within[:, rows]), self._handful
        if len(rows) <= size:
            return []
        seeds = y.T[self._rng.permutation(len(rows))[:_SEEDS]]
        distances = kernels_for(y).squared_distances(y, seeds, np.ones(seeds.shape), 1.0)
        distances[distances == 0] = np.inf  # ties are no evidence of a cluster's width
        radii = np.partition(distances, size - 1, axis=1)[:, size - 1]
        members = distances <= radii[:, None]
        mass = (
            members
            @ np.array([self._weights[rows], self.log_densities[rows] * self._weights[rows]]).T
        )
        excess = np.log(mass[:, 0]) - 0.5 * len(y) * np.log(radii) - mass[:, 1] / mass[:, 0]
        births: list[Growth] = []
        for _ in range(number):
            best = int(excess.argmax())
            if not np.isfinite(excess[best]):
                break
            inside = ((y - seeds[best][:, None]) ** 2).sum(axis=0) <= radii[best]
            births.append((-1, self._marking(rows[inside])))
            excess[((seeds - seeds[best]) ** 2).sum(axis=1) <= 9 * radii[best]] = -np.inf
        return births

    def growths(self) -> list[Growth]:
        births = self.dense_births(np.arange(len(self._weights)), 3)
        births.insert(1, self.outlying_birth())
        return _alternate(self.splits(), births)

    def _marking(self, rows: Integers) -> Floats:
        marks = np.zeros(len(self._weights))
        marks[rows] = 1
        return marks

    def without(self, removal: Removal) -> Floats:
        """The responsibilities, with those of one component given away and its own left at zero."""
        (gone, heir), shares = removal, self.responsibilities.copy()
        if heir >= 0:
            shares[heir] += shares[gone]
        else:
            others = np.delete(np.arange(len(shares)), gone)
            tile = replace(self._subset.tile, known_labels=None)
            shares[others] = self._model.take(others).posterior(tile).assignment[0]
        shares[gone] = 0
        return shares

    def pairings(self, growths: list[Growth]) -> list[Callable[[], Model]]:
        """Each move as a function that makes its model, the most promising first."""

        def move(growth: Growth, removal: Removal) -> Callable[[], Model]:
            def make() -> Model:
                (parent, marks), shares = growth, self.without(removal)
                donors = slice(None) if parent < 0 else slice(parent, parent + 1)
                taken = shares[donors] * marks
                shares[donors] -= taken
                shares[removal[0]] = taken.sum(axis=0)
                return self._subset.model_from(shares)

            return make

        ranked = product(enumerate(growths), enumerate(self.removals[:12]))
        ordered = sorted(ranked, key=lambda pair: (pair[0][0] + 2) * (pair[1][0] + 1))
        return [
            move(growth, removal)
            for (_, growth), (_, removal) in ordered
            if growth[0] not in removal or growth[0] < 0
        ]


def _alternate(first: list[T], second: list[T]) -> list[T]:
    shorter = min(len(first), len(second))
    mixed = [item for pair in zip(first, second, strict=False) for item in pair]
    return mixed + first[shorter:] + second[shorter:]
