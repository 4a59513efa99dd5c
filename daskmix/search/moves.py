"""Split-and-merge moves, which leave a local maximum by merging two components and splitting one.

Each merge and each split is first judged alone, while the other components stay as they are
(partial EM; Ueda et al. 2000). That takes only responsibilities and M-steps, so it works for every
family, and one model with a component for every piece judges them all at once.
"""

from collections.abc import Generator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.protocols import Assignment, LogDensity, Term
from daskmix.core.statistics import Moments
from daskmix.em.subsample import Subsample
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.proposals import Parent, Split, propose_splits

_NEGLIGIBLE = 1e-4  # the responsibility below which a row is no concern of a component
_MOST_PIECES = 48  # the most splits, and the most merges, that are judged at once


class Merge(NamedTuple):
    """A way to remove one component."""

    removed: int
    recipient: int
    loss: float
    """The log-likelihood that it is expected to lose."""


class Move(NamedTuple):
    split: Split
    merge: Merge

    @property
    def gain(self) -> float:
        return self.split.gain - self.merge.loss


class Moves:
    """The moves that can be made from one model on a subsample, the most promising first."""

    def __init__(self, subsample: Subsample, model: Model, rng: np.random.Generator) -> None:
        self._subsample, self._model, self._rng = subsample, model, rng
        self._weights = subsample.tile.frequencies
        self._own = model.n_components - subsample.family.background
        posterior = model.posterior(subsample.tile, by_row=True)
        self.responsibilities, self._counts = posterior.assignment
        self.log_densities = posterior.log_densities
        self._memberships = self.responsibilities / self._weights

    @cached_property
    def _embedding(self) -> Floats:
        subsample = self._subsample
        return (
            subsample.embed(self.responsibilities) if subsample.tile.gaps else subsample.embedding
        )

    @cached_property
    def shapes(self) -> tuple[Floats, Floats]:
        """Each component's (K, r) mean and (K, r, r) covariance in the embedding."""
        z = self._embedding
        anchor = (self.responsibilities @ z.T / np.maximum(self._counts, 1e-300)[:, None])[:, None]
        moments = Moments(kernels_for(z).moments(z, self.responsibilities, anchor), anchor)
        means, covariances = moments.central()
        return means[:, 0], covariances[:, 0]

    @cached_property
    def _rows(self) -> list[Integers]:
        """The rows that concern each component."""
        return [np.flatnonzero(own > _NEGLIGIBLE) for own in self._memberships]

    def _log_densities_of(self, term: Term) -> Floats:
        return _dense(term.log_density(self._subsample.tile), term.n_components, len(self._weights))

    @cached_property
    def _log_gate(self) -> Floats:
        """(K, rows) the log of each mixing weight over the row's density."""
        return self._log_densities_of(self._model.gate) - self.log_densities

    @cached_property
    def _shares_parameters(self) -> bool:
        own = self._model.components.foreground()
        return own.take(np.zeros(2, int)).n_parameters < 2 * own.take(np.zeros(1, int)).n_parameters

    def _fit_pieces(
        self, count: int, pieces: Integers, rows: Integers
    ) -> Generator[Floats, Floats, None]:
        """Fit ``count`` new components to entries of their responsibilities, which are sent in.

        Each time, it yields the (count + K, rows) log densities of these, and then of the present
        components when they are fitted in the same way, which makes the comparison fair.
        """
        subsample, tile = self._subsample, self._subsample.tile
        stack = np.zeros((count + len(self._counts), len(tile)))
        # The pieces overlap, and must not decide what all components share.
        stack[count:] = self.responsibilities * (count if self._shares_parameters else 1)
        stack[pieces, rows] = yield stack
        term = subsample.family.start(
            tile, Assignment(stack, stack.sum(axis=1)), subsample.data_summary
        )
        while True:
            densities = term.log_density(tile)
            stack[pieces, rows] = yield _dense(densities, len(stack), len(tile))
            term = term.update(
                term.collect(tile, Assignment(stack, stack.sum(axis=1)), densities.memo)
            )

    def _changes(self, groups: Integers, rows: Integers, given_up: Floats, new: Floats) -> Floats:
        """How each group of entries changes the log-likelihood.

        In each, a row gives up a fraction of its density, and gets the log of another.
        """
        kept = np.log(np.maximum(1 - given_up, 1e-15))
        return np.bincount(groups, self._weights[rows] * np.logaddexp(kept, new))

    def _entries(self, components: Sequence[int]) -> tuple[Integers, Integers, Integers]:
        """For each row that concerns each of these components: its place, component and row."""
        sizes = [len(self._rows[k]) for k in components]
        rows = np.concatenate([self._rows[k] for k in components])
        return np.repeat(np.arange(len(sizes)), sizes), np.repeat(components, sizes), rows

    @cached_property
    def merges(self) -> list[Merge]:
        """The merges of each component with its closest others, the least costly first."""
        own, counts = self._own, self._counts
        if own == 1:
            return [Merge(0, 1, np.inf)] if len(counts) > 1 else []
        # What each would lose if the others took its rows as they are, and which would take most.
        joint = self._log_densities_of(self._model.components) + self._log_gate
        best = self._memberships.argmax(axis=0)
        joint[best, np.arange(len(best))] = -np.inf
        second = joint.argmax(axis=0)
        rest = np.maximum(1 - self._memberships.max(axis=0), 1e-300)
        losses = np.bincount(
            best,
            -self._weights * np.where(rest > 1e-9, np.log(rest), joint.max(axis=0).clip(-1e100)),
            len(counts),
        )
        losses += np.maximum(counts - np.bincount(best, self._weights * (1 - rest), len(counts)), 0)
        losses += counts.sum() * np.log(np.maximum(1 - counts / counts.sum(), 1e-15))
        votes = np.bincount(best * len(counts) + second, self._weights, len(counts) ** 2)
        votes = votes.reshape(len(counts), -1)[:own, :own] + self._overlaps()
        np.fill_diagonal(votes, -1)
        cheapest, partners = np.argsort(losses[:own], kind="stable"), np.argsort(-votes, axis=1)
        ranked = ((k, partners[k, i]) for i in range(min(own - 1, 2)) for k in cheapest)
        pairs = list(dict.fromkeys((max(pair), min(pair)) for pair in ranked))[:_MOST_PIECES]
        found = list(map(Merge, *zip(*pairs, strict=True), self._merge_losses(pairs)))
        found += [Merge(k, -1, losses[k]) for k in cheapest]
        return sorted(found, key=lambda merge: merge.loss)

    def _overlaps(self) -> Floats:
        return self.responsibilities[: self._own] @ self._memberships[: self._own].T

    def _merge_losses(self, pairs: list[tuple[int, int]]) -> Floats:
        first, second = np.array(pairs).T
        shares = self._memberships[first] + self._memberships[second]
        concerned = shares > _NEGLIGIBLE
        concerned[:, 0] = True  # so that every pair has an entry
        pieces, rows = np.nonzero(concerned)
        shares, first, second = shares[pieces, rows], first[pieces], second[pieces]
        next(fit := self._fit_pieces(len(pairs), pieces, rows))
        for _ in range(1 + self._subsample.tile.gaps):
            logs = fit.send(shares * self._weights[rows])
        gates = self._log_gate[first, rows], self._log_gate[second, rows]
        merged = np.logaddexp(*gates) + logs[pieces, rows]
        apart = np.logaddexp(
            gates[0] + logs[len(pairs) + first, rows], gates[1] + logs[len(pairs) + second, rows]
        )
        before, after = (self._changes(pieces, rows, shares, new) for new in (apart, merged))
        return np.nan_to_num(before - after, nan=np.inf)

    @cached_property
    def splits(self) -> list[Split]:
        """Ways to split a component, by what they gain beyond the subsample's sampling noise."""
        parents = [
            Parent(k, rows, self.responsibilities[k, rows], mean, covariance, k >= self._own)
            for k, (rows, mean, covariance) in enumerate(zip(self._rows, *self.shapes, strict=True))
            if len(rows) > 1
        ]
        found = propose_splits(
            parents, self._embedding, self._subsample, self.log_densities, self._rng
        )
        found = found[: min(len(parents) + 12, _MOST_PIECES)]
        if not found:
            return []
        count = len(found)
        pieces, parent, rows = self._entries([each.parent for each in found])
        portions = np.concatenate([each.portions for each in found])
        masses, gate = self.responsibilities[parent, rows], self._log_gate[parent, rows]
        # What is left of the noise stays as it is.
        remainder = np.where(parent < self._own, count + pieces, 2 * count + parent)
        next(
            fit := self._fit_pieces(2 * count, np.append(pieces, count + pieces), np.tile(rows, 2))
        )
        for _ in range(tuning.PARTIAL_STEPS or 1):
            taken = masses * portions
            logs = fit.send(np.append(taken, masses - taken))
            shares = (np.bincount(pieces, taken) / np.bincount(pieces, masses)).clip(
                1e-15, 1 - 1e-15
            )
            born = np.log(shares)[pieces] + logs[pieces, rows]
            both = np.logaddexp(born, np.log1p(-shares)[pieces] + logs[remainder, rows])
            portions = np.nan_to_num(np.exp(born - both))
        whole, given_up = logs[2 * count + parent, rows], self._memberships[parent, rows]
        after, before = (self._changes(pieces, rows, given_up, gate + new) for new in (both, whole))
        sizes = np.maximum(np.bincount(pieces, taken), 1e-300)
        row_weights = np.bincount(pieces, taken * self._weights[rows]) / sizes
        noise = self._subsample.sampling_noise(self._model, row_weights)
        gains = np.nan_to_num(after - before - noise, nan=-np.inf)
        edges = np.cumsum(np.bincount(pieces))[:-1]
        judged = map(
            Split, (each.parent for each in found), np.split(portions, edges), gains, noise
        )
        distinct = {(each.parent, float(f"{each.gain:.3g}")): each for each in judged}
        return sorted(distinct.values(), key=lambda split: -split.gain)

    def promising(self, hope: float, allowance: float = 0.0) -> list[Move]:
        """The moves whose split gains at least the fraction ``hope`` of what their merge loses.

        A split is given back the fraction ``allowance`` of its sampling noise.
        """
        if not self.merges:
            return []
        most = 4 * tuning.MOVES
        moves = [
            Move(split, merge)
            for split, merge in product(self.splits[:most], self.merges[:most])
            if split.gain + allowance * split.noise > hope * merge.loss
            and (split.parent, -1) != (merge.removed, merge.recipient)
        ]
        moves.sort(key=lambda move: -move.gain)
        # Each repeat of a parent or of a removal is put back, so that a race has variety.
        repeats = [
            sum(
                (each.split.parent == move.split.parent)
                + (each.merge.removed == move.merge.removed)
                for each in moves[:place]
            )
            for place, move in enumerate(moves[: 2 * most])
        ]
        return [moves[i] for i in np.argsort(np.arange(len(repeats)) / 4 + repeats, kind="stable")]

    def independent(self) -> list[Move]:
        """Moves that are expected to gain, and that concern different components, and so can be made together."""
        moves, busy = [], set()
        for split in self.splits:
            taken = busy | {split.parent}
            merge = next((each for each in self.merges if not taken & {*each[:2]}), None)
            if split.parent not in busy and merge and split.gain > max(merge.loss, 0):
                moves.append(Move(split, merge))
                busy = (taken | {*merge[:2]}) - {-1}
        return moves

    def _take_rows(self, responsibilities: Floats, split: Split) -> Floats:
        """Take a new component's (rows,) responsibilities out of its parent's, in place."""
        rows, born = self._rows[split.parent], np.zeros(len(self._weights))
        born[rows] = responsibilities[split.parent, rows] * split.portions
        responsibilities[split.parent] -= born
        return born

    def _give_rows(self, responsibilities: Floats, merges: Sequence[Merge]) -> None:
        """Give away the responsibilities of the components that the merges remove, in place."""
        if deleted := [each.removed for each in merges if each.recipient < 0]:
            joint = self._log_densities_of(self._model.components) + self._log_gate
            joint[deleted] = -np.inf
            heirs = joint.argmax(axis=0), np.arange(joint.shape[1])
            responsibilities[heirs] += responsibilities[deleted].sum(axis=0)
        for removed, recipient, _ in merges:
            if recipient >= 0:
                responsibilities[recipient] += responsibilities[removed]
        responsibilities[[each.removed for each in merges]] = 0

    def with_component(self, split: Split) -> Model:
        """The model with one more component, which is the last before any noise."""
        responsibilities = self.responsibilities.copy()
        born = self._take_rows(responsibilities, split)
        return self._subsample.model_from(np.insert(responsibilities, self._own, born, axis=0))

    def without_component(self, merge: Merge) -> Model:
        """The model with one component fewer."""
        self._give_rows(responsibilities := self.responsibilities.copy(), [merge])
        return self._subsample.model_from(np.delete(responsibilities, merge.removed, axis=0))

    def after(self, moves: Sequence[Move]) -> Model:
        """The model after these moves."""
        responsibilities = self.responsibilities.copy()
        born = [self._take_rows(responsibilities, move.split) for move in moves]
        self._give_rows(responsibilities, [move.merge for move in moves])
        responsibilities[[move.merge.removed for move in moves]] = born
        return self._subsample.model_from(responsibilities)

    def overfits(self) -> bool:
        """Whether some component has so few rows for its parameters that it clings to them."""
        rows = self._memberships[: self._own].sum(axis=1)
        return bool(tuning.FOLDS and rows.min() < self._model.n_parameters / len(self._counts))

    def reassigned(self) -> Model:
        """The model after each fold of the rows is reassigned by components fitted without it."""
        subsample, responsibilities = self._subsample, self.responsibilities.copy()
        folds = self._rng.permutation(len(self._weights)) % tuning.FOLDS
        for fold in [*range(tuning.FOLDS)] * 2:
            rows = np.flatnonzero(folds == fold)
            responsibilities[:, rows] = 0
            posterior = subsample.model_from(responsibilities, 1).posterior(
                subsample.tile.take(rows)
            )
            responsibilities[:, rows] = posterior.assignment.responsibilities
        return subsample.model_from(responsibilities)


def _dense(piece: LogDensity, components: int, rows: int) -> Floats:
    """(components, rows) the sum of a term's log densities."""
    both = np.zeros((components, rows)) if piece.by_both is None else piece.by_both
    if piece.by_component is not None:
        both += piece.by_component[:, None]
    return both if piece.by_row is None else np.add(both, piece.by_row, out=both)
