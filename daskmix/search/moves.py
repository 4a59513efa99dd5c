"""Split-and-merge moves, which leave a local maximum by removing one component and adding another.

A move edits the responsibilities and leaves the rest to an M-step, so it works for every family.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import product

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import T
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.statistics import Moments
from daskmix.em.embedding import whitening_matrix
from daskmix.em.subsample import Subsample
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model
from daskmix.search.proposals import OWN, Proposal, dense_births, jitter, outlying_birth, splits

Removal = tuple[int, int]
"""The component to remove, and the one that takes its rows, or -1 for whichever fit them best."""


class Moves:
    """The moves that can be made from one model on a subsample, the most promising first."""

    def __init__(self, subsample: Subsample, model: Model, rng: np.random.Generator) -> None:
        self._subsample, self._model, self._rng = subsample, model, rng
        self._weights, self._z = subsample.tile.frequencies, subsample.embedding
        posterior = model.posterior(subsample.tile, by_row=True)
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
        """Deletions, the least costly first, in turn with merges, the most overlapping first."""
        memberships, counts = self.responsibilities / self._weights, self._counts
        own = len(counts) - self._subsample.family.background
        if own == 1:
            return [(0, 1)]
        # The likelihood lost without each component, were the others to stay as they are.
        losses = -np.log(np.maximum(1 - memberships, 1e-15)) @ self._weights
        losses += counts.sum() * np.log(np.maximum(1 - counts / counts.sum(), 1e-15))
        order = np.argsort(losses)
        # A degenerate component overstates its own loss, so one of them is put second.
        spike = order[self._model.degenerate[order]][:1]
        deletions = [(int(k), -1) for k in dict.fromkeys([order[0], *spike, *order])]
        overlaps = self.responsibilities @ memberships.T
        sizes = np.sqrt(np.maximum(overlaps.diagonal(), 1e-300))
        later, earlier = np.tril_indices(len(counts), -1)
        order = np.argsort(-(overlaps[later, earlier] / sizes[later] / sizes[earlier]))
        merges = [(int(later[i]), int(earlier[i])) for i in order[: len(counts)]]
        return [removal for removal in _alternate(deletions, merges) if removal[0] < own]

    @cached_property
    def _typical_covariance(self) -> Floats:
        """An average of the covariances, scaled so that one very wide component cannot dominate."""
        covariances, mixing_weights = self.shapes[1], self._counts / self._counts.sum()
        sizes = np.einsum("kii->k", covariances) + 1e-300
        return np.tensordot(mixing_weights / sizes, covariances, 1) * sizes[mixing_weights.argmax()]

    def splits(self) -> list[Proposal]:
        """Proposals to split a component in two, the significant ones first."""
        (means, covariances), z, weights = self.shapes, self._z, self._weights
        cuts: list[Proposal] = []
        for k, own in enumerate(self.responsibilities):
            if (own > OWN * weights).sum() > 1 and covariances[k].trace() > 1e-250:
                rows = np.flatnonzero(own > 1e-4 * weights)  # without its tails, it would look flat
                shape = means[k], covariances[k], self._typical_covariance
                cuts += splits(k, z.take(rows, axis=1), rows, own[rows], weights[rows], *shape)
        return sorted(cuts, key=lambda proposal: (not proposal.significant, -proposal.priority))[
            :16
        ]

    def outlier_proposals(self) -> list[Proposal]:
        """The proposal of a new component among the rows that are explained worst."""
        return [
            outlying_birth(whitening_matrix(self._typical_covariance) @ self._z, self.log_densities)
        ]

    def proposals(self) -> list[Proposal]:
        """Split and birth proposals in turn, the significant ones first."""
        y = whitening_matrix(self._typical_covariance) @ jitter(self._z, self._rng)
        jobs: list[Callable[[], list[Proposal]]]
        jobs = [partial(dense_births, y, self._weights, self.log_densities, 3), self.splits]
        births, cuts = self._subsample.map(lambda job: job(), jobs)
        births.insert(1, outlying_birth(y, self.log_densities))
        return sorted(_alternate(cuts, births), key=lambda proposal: not proposal.significant)

    def _without(self, removal: Removal) -> Floats:
        """The responsibilities, with those of one component given away and its own left at zero."""
        (removed, recipient), responsibilities = removal, self.responsibilities.copy()
        if recipient >= 0:
            responsibilities[recipient] += responsibilities[removed]
        else:
            others = np.delete(np.arange(len(responsibilities)), removed)
            tile = self._subsample.tile.without(KNOWN_LABELS)
            responsibilities[others] = self._model.take(others).posterior(tile).assignment[0]
        responsibilities[removed] = 0
        return responsibilities

    def with_component(self, proposal: Proposal) -> Model:
        """The model with one more component, which is the last before any noise."""
        responsibilities = self.responsibilities.copy()
        born = _take_rows(responsibilities, proposal)
        place = len(responsibilities) - self._subsample.family.background
        return self._subsample.model_from(np.insert(responsibilities, place, born, axis=0))

    def without_component(self, removal: Removal) -> Model:
        """The model with one component fewer."""
        return self._subsample.model_from(np.delete(self._without(removal), removal[0], axis=0))

    def pairings(self, proposals: list[Proposal]) -> list[Callable[[], Model]]:
        """Pair each proposal with each removal. Each move is a function that builds its model."""

        def make_move(proposal: Proposal, removal: Removal) -> Model:
            responsibilities = self._without(removal)
            responsibilities[removal[0]] = _take_rows(responsibilities, proposal)
            return self._subsample.model_from(responsibilities)

        ranked = product(enumerate(proposals), enumerate(self.removals[:12]))
        ordered = sorted(ranked, key=lambda pair: (pair[0][0] + 2) * (pair[1][0] + 1))
        return [
            partial(make_move, proposal, removal)
            for (_, proposal), (_, removal) in ordered
            if proposal.parent not in removal or proposal.parent < 0
        ]

    def combinations(self, proposals: list[Proposal]) -> list[Callable[[], Model]]:
        """Moves that make 2, 4, 8, ... splits and merges at once, all of different components."""

        def make_move(pairs: list[tuple[Proposal, Removal]]) -> Model:
            responsibilities = self.responsibilities.copy()
            for proposal, (removed, recipient) in pairs:
                responsibilities[recipient] += responsibilities[removed]
                responsibilities[removed] = _take_rows(responsibilities, proposal)
            return self._subsample.model_from(responsibilities)

        pairs, busy = [], {-1}
        for proposal in proposals:
            free = (each for each in self.removals if not {*each} & {*busy, proposal.parent})
            if proposal.parent not in busy and (merge := next(free, None)):
                pairs.append((proposal, merge))
                busy |= {proposal.parent, *merge}
        sizes = (2**power for power in range(1, len(pairs).bit_length()))
        return [partial(make_move, pairs[:size]) for size in sizes]


def _take_rows(responsibilities: Floats, proposal: Proposal) -> Floats:
    """Take a new component's (rows,) responsibilities out of the others', in place."""
    (rows, portions), born = (
        proposal.soft or (proposal.rows, 1.0),
        np.zeros(responsibilities.shape[1]),
    )
    donors = slice(None) if proposal.parent < 0 else slice(proposal.parent, proposal.parent + 1)
    born[rows] = responsibilities[donors, rows].sum(axis=0) * portions
    responsibilities[donors, rows] *= 1 - portions
    return born


def _alternate(first: list[T], second: list[T]) -> list[T]:
    """Interleave two lists, and end with the rest of the longer."""
    shorter = min(len(first), len(second))
    mixed = [item for pair in zip(first, second, strict=False) for item in pair]
    return mixed + first[shorter:] + second[shorter:]
