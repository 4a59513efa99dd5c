"""Split-and-merge moves, which leave a local maximum by merging two components and splitting one.

Each merge and each split is first judged alone, while the other components stay as they are
(partial EM; Ueda et al. 2000). That takes only responsibilities and M-steps, so it works for every
family, and one model with a component for every piece judges them all at once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise, product
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.protocols import Assignment, Components, LogDensity, Term
from daskmix.core.queries import T
from daskmix.core.statistics import Moments, row_weights
from daskmix.core.tile import Tile
from daskmix.em.subsample import Item, Subsample, step_seconds
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.proposals import Parent, propose_splits, typical_whitening
from daskmix.search.regrouping import by_distance, by_folds

_MOST_MERGES = 64


class Merge(NamedTuple):
    """A way to remove one component."""

    removed: int
    recipient: int
    loss: float
    """The log-likelihood that it is expected to lose."""


class Split(NamedTuple):
    """A way to add one component."""

    parent: int
    portions: Floats
    """The fraction of each of the parent's rows that the new component takes."""
    gain: float
    """The log-likelihood that it is expected to gain."""
    noise: float
    """The sampling noise that was subtracted from the gain."""
    share: float
    """The part of the parent's weight that the new component takes."""


class Move(NamedTuple):
    split: Split
    merge: Merge

    @property
    def gain(self) -> float:
        return self.split.gain - self.merge.loss

    def resembles(self, other: "Move") -> bool:
        """Whether both seem to be one move, though they were proposed on different rows."""
        same = (self.split.parent, self.merge.removed) == (other.split.parent, other.merge.removed)
        return same and math.isclose(self.split.share, other.split.share, rel_tol=0.3)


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
        return [np.flatnonzero(own > tuning.CONCERN) for own in self._memberships]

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

    def _in_batches(
        self, judge: Callable[[list[Item]], list[T]], items: list[Item], pieces: int
    ) -> list[T]:
        """Judge the items in batches, each on its own rows, which balances work and overhead."""
        model = self._model
        work = step_seconds(model, len(self._weights) * pieces // model.n_components)
        count = min(round(math.sqrt(work / step_seconds(model, 0))), len(items))
        edges = np.linspace(0, len(items), max(count, 1) + 1).astype(int)
        batches = [items[first:last] for first, last in pairwise(edges)]
        return list(chain(*self._subsample.map(judge, batches)))

    def _pieces(
        self, origins: Integers, places: Integers, rows: Integers, parents: Integers
    ) -> "_Pieces":
        """Copies of the ``origins`` with these entries, beside the ``parents`` of the entries."""
        present = np.union1d(parents, np.arange(self._own, len(self._counts)))
        used = np.zeros(len(self._weights), bool)
        used[rows] = True
        count, kept = len(origins), np.flatnonzero(used)
        stack = np.zeros((count + len(present), len(kept)))
        stack[count:] = self.responsibilities[present].take(kept, axis=1)
        # The pieces overlap, and must not decide what all components share.
        stack[count:] *= 16 if self._shares_parameters else 1
        lines = np.zeros(len(self._counts), int)
        lines[present] = count + np.arange(len(present))
        term = self._model.components.take(np.append(self._stand_ins(origins), present))
        return _Pieces(
            term, self._subsample.tile.take(kept), stack, places, used.cumsum()[rows] - 1, lines
        )

    def _stand_ins(self, origins: Integers) -> Integers:
        """The components to copy for these. What comes from the noise starts as the widest."""
        if origins.max() < self._own:
            return origins
        widest = np.einsum("kii->k", self.shapes[1][: self._own]).argmax()
        return np.where(origins < self._own, origins, widest)

    def _changes(self, groups: Integers, rows: Integers, given_up: Floats, new: Floats) -> Floats:
        """How each group of entries changes the log-likelihood.

        In each, a row gives up a fraction of its density, and gets the log of another.
        """
        kept = np.log(np.maximum(1 - given_up, 1e-15))
        return _totals(groups, self._weights[rows] * log_add(kept, new))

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
        losses = _totals(
            best,
            -self._weights * np.where(rest > 1e-9, np.log(rest), joint.max(axis=0).clip(-1e100)),
            len(counts),
        )
        losses += np.maximum(counts - _totals(best, self._weights * (1 - rest), len(counts)), 0)
        losses += counts.sum() * np.log(np.maximum(1 - counts / counts.sum(), 1e-15))
        votes = _totals(best * len(counts) + second, self._weights, len(counts) ** 2)
        votes = votes.reshape(len(counts), -1)[:own, :own] + self._overlaps()
        np.fill_diagonal(votes, -1)
        cheapest, partners = np.argsort(losses[:own], kind="stable"), np.argsort(-votes, axis=1)
        ranked = ((k, partners[k, i]) for i in range(min(own - 1, 2)) for k in cheapest)
        pairs = list(dict.fromkeys((max(pair), min(pair)) for pair in ranked))[:_MOST_MERGES]
        found = self._in_batches(self._judge_merges, sorted(pairs), 2 * len(pairs))
        found += [Merge(k, -1, losses[k]) for k in cheapest]
        return sorted(found, key=lambda merge: merge.loss)

    def _overlaps(self) -> Floats:
        return self.responsibilities[: self._own] @ self._memberships[: self._own].T

    def _judge_merges(self, pairs: list[tuple[int, int]]) -> list[Merge]:
        first, second = np.array(pairs).T
        shares = self._memberships[first] + self._memberships[second]
        concerned = shares > tuning.CONCERN
        concerned[:, 0] = True  # so that every pair has an entry
        places, rows = np.nonzero(concerned)
        shares, both = shares[places, rows], (first[places], second[places])
        larger = np.array([a if self._counts[a] > self._counts[b] else b for a, b in pairs])
        pieces = self._pieces(larger, places, rows, np.append(first, second))
        for _ in range(2):
            pieces.fit(shares * self._weights[rows])
        gates = [self._log_gate[each, rows] for each in both]
        merged = log_add(*gates) + pieces.log_densities(places)
        apart = log_add(
            *(g + pieces.log_densities(pieces.lines[k]) for g, k in zip(gates, both, strict=True))
        )
        before, after = (self._changes(places, rows, shares, new) for new in (apart, merged))
        return list(map(Merge, first, second, np.nan_to_num(before - after, nan=np.inf)))

    @cached_property
    def _parents(self) -> list[Parent]:
        return [
            Parent(k, rows, self.responsibilities[k, rows], mean, covariance, k >= self._own)
            for k, (rows, mean, covariance) in enumerate(zip(self._rows, *self.shapes, strict=True))
            if len(rows) > 1
        ]

    @cached_property
    def splits(self) -> list[Split]:
        """Ways to split a component, by what they gain beyond the subsample's sampling noise."""
        if not (parents := self._parents):
            return []
        guesses = propose_splits(
            parents, self._embedding, self._subsample, self.log_densities, self._rng
        )
        pieces = len(parents) + 2 * sum(map(len, guesses.values()))
        judged = self._in_batches(self._judge_splits, list(guesses.items()), pieces)
        distinct = {(each.parent, f"{each.gain:.3g}"): each for each in judged}
        return sorted(distinct.values(), key=lambda split: -split.gain)

    def _judge_splits(self, guesses: list[tuple[int, list[Floats]]]) -> list[Split]:
        parents = [parent for parent, own in guesses for _ in own]
        count, sizes = len(parents), [len(self._rows[k]) for k in parents]
        places, parent = np.repeat(np.arange(count), sizes), np.repeat(parents, sizes)
        rows = np.concatenate([self._rows[k] for k in parents])
        portions = np.concatenate([each for _, own in guesses for each in own])
        masses, gate = self.responsibilities[parent, rows], self._log_gate[parent, rows]
        given_up, totals = self._memberships[parent, rows], np.bincount(places, masses)
        pieces = self._pieces(
            np.tile(parents, 2),
            np.append(places, count + places),
            np.tile(rows, 2),
            np.array(parents),
        )
        # What is left of the noise stays as it is.
        remainder = np.where(parent < self._own, count + places, pieces.lines[parent])
        for _ in range(max(tuning.PARTIAL_STEPS, 1)):
            taken = masses * portions
            pieces.fit(np.append(taken, masses - taken))
            shares = (np.bincount(places, taken) / totals).clip(1e-15, 1 - 1e-15)
            born = np.log(shares)[places] + pieces.log_densities(places)
            both = log_add(born, np.log1p(-shares)[places] + pieces.log_densities(remainder))
            portions = np.nan_to_num(np.exp(born - both))
        whole = pieces.log_densities(pieces.lines[parent])
        after, before = (self._changes(places, rows, given_up, gate + own) for own in (both, whole))
        # The smaller part is the one that could fit noise.
        taken = np.where((shares < 0.5)[places], taken, masses - taken)
        counts, squares = (_totals(places, taken * each) for each in (1, self._weights[rows]))
        noise = self._subsample.sampling_noise(self._model, counts, row_weights(counts, squares))
        expected = after - before - noise
        parts = np.split(portions, np.cumsum(sizes)[:-1])
        return list(map(Split, parents, parts, np.nan_to_num(expected, nan=-np.inf), noise, shares))

    def promising(self, faint: bool = False) -> list[Move]:
        """The moves whose split gains a fair part of what their merge loses.

        With ``faint``, even a gain that could be sampling noise counts.
        """
        if not self.merges:
            return []
        most = 4 * tuning.MOVES
        moves = [
            Move(split, merge)
            for split, merge in product(self.splits[:most], self.merges[:most])
            if split.gain + faint * split.noise > tuning.HOPE * merge.loss
            and (split.parent, -1) != (merge.removed, merge.recipient)
        ]
        moves = sorted([*moves, *self._trimmings()], key=lambda move: -move.gain)
        # Each repeat of a parent or of a removal is put back, so that a race has variety.
        repeats = [
            sum(
                (each.split.parent == move.split.parent)
                + 2 * (each.split is move.split)
                + (each.merge.removed == move.merge.removed)
                for each in moves[:place]
            )
            for place, move in enumerate(moves[: 2 * most])
        ]
        return [moves[i] for i in np.argsort(np.arange(len(repeats)) / 4 + repeats, kind="stable")]

    def _trimmings(self) -> list[Move]:
        """Moves that keep one part of a plain split, and leave the rest to other components.

        They mend a component that spans a cluster and a neighbour's tail. Their gain is not known.
        """
        splits = [each for each in self.splits if each.parent < self._own][: tuning.TRIMMINGS]
        noise = self._model.n_parameters / self._model.n_components * self._subsample.unit
        return [
            Move(part, Merge(split.parent, -1, split.gain))
            for split in splits
            if split.gain > max(self._component_cost, noise)
            for part in (split, split._replace(portions=1 - split.portions, share=1 - split.share))
        ]

    @property
    def _component_cost(self) -> float:
        """The log-likelihood that a component must gain to be worth its parameters by BIC."""
        summary, model = self._subsample.data_summary, self._model
        return model.n_parameters / model.n_components * math.log(summary.rows) / 2 * summary.unit

    def has_idle_component(self) -> bool:
        """Whether some component is not worth its cost."""
        return bool(self.merges) and self.merges[0].loss < self._component_cost

    def has_only_costly_merges(self) -> bool:
        """Whether a promising split would be worth its cost by BIC even on these few rows."""
        rows, model = self._subsample, self._model
        cost = model.n_parameters / model.n_components * math.log(len(rows.tile)) / 2 * rows.unit
        return not self.merges or tuning.HOPE * self.merges[0].loss > cost

    def independent(self) -> list[Move]:
        """Gainful moves that concern different components, and so can be made together."""
        moves: list[Move] = []
        busy: set[int] = set()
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

    def with_component(self, *splits: Split) -> Model:
        """The model with one more component for each split. They come last, before any noise."""
        responsibilities = self.responsibilities.copy()
        born = [self._take_rows(responsibilities, split) for split in splits]
        return self._subsample.model_from(np.insert(responsibilities, [self._own], born, axis=0))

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
        origins = np.arange(len(self._counts))
        origins[[move.merge.removed for move in moves]] = self._stand_ins(
            np.array([move.split.parent for move in moves])
        )
        # The components go on from where they are, since starting some families costs many steps.
        subsample, term = self._subsample, self._model.components.take(origins)
        assignment = Assignment(responsibilities, responsibilities.sum(axis=1))
        for _ in range(1 + (subsample.tile.gaps or not term.exact)):
            term = _refit(term, subsample.tile, assignment, term.log_density(subsample.tile).memo)
        return Model((subsample.term_from(subsample.parts[0], assignment, 2), term))

    def regroupings(self) -> list[Callable[[], Model]]:
        """Makers of starts that free the rows of any component with fewer rows than parameters."""
        small = self._memberships.sum(axis=1) < self._model.n_parameters / len(self._counts)
        small[self._own :] = False
        if not (small.any() and self._parents):
            return []
        given, y = (self._subsample, self.responsibilities), self._embedding
        y = typical_whitening(self._parents) @ y
        first = [partial(by_distance, *given, y, small)] if tuning.REGROUPINGS else []
        return [*first, *([partial(by_folds, *given, self._rng)] if tuning.FOLDS else [])]


@dataclass
class _Pieces:
    """Candidate components, fitted to given responsibilities.

    The present components are fitted beside them in the same way, which makes comparisons fair.
    """

    term: Components
    tile: Tile
    stack: Floats
    """The responsibilities of the candidates, and then those of the present components."""
    places: Integers
    rows: Integers
    """With ``places``, the entries of the stack that belong to the candidates."""
    lines: Integers
    """Where each present component is in the stack."""

    def __post_init__(self) -> None:
        self._memo = self.term.log_density(self.tile).memo

    def fit(self, masses: Floats) -> None:
        """Take an M-step with these values of the entries."""
        self.stack[self.places, self.rows] = masses
        assignment = Assignment(self.stack, self.stack.sum(axis=1))
        self.term = _refit(self.term, self.tile, assignment, self._memo)
        densities = self.term.log_density(self.tile)
        self._memo, self._logs = densities.memo, _dense(densities, *self.stack.shape)

    def log_densities(self, lines: Integers) -> Floats:
        """Those of the first entries' rows, each in the component on the given line."""
        return self._logs.take(lines * self._logs.shape[1] + self.rows[: len(lines)])


def _refit(term: Components, tile: Tile, assignment: Assignment, memo: object) -> Components:
    """The term after an M-step from these responsibilities."""
    weights = row_weights(assignment.counts, assignment.squares(tile))
    return term.with_row_weights(weights).update(term.collect(tile, assignment, memo))


def _totals(groups: Integers, values: Floats, count: int = 0) -> Floats:
    """The sum of the values in each group."""
    return np.asarray(np.bincount(groups, values, count), np.float64)


def log_add(a: Floats, b: Floats) -> Floats:
    """``np.logaddexp``, which is several times slower as it has no vector code."""
    top = np.maximum(a, b)
    return top + np.log(1 + np.exp(np.maximum(np.minimum(a, b) - top, -40)))


def _dense(piece: LogDensity, components: int, rows: int) -> Floats:
    """(components, rows) the sum of a term's log densities."""
    both = np.zeros((components, rows)) if piece.by_both is None else piece.by_both
    if piece.by_component is not None:
        both += piece.by_component[:, None]
    return both if piece.by_row is None else np.add(both, piece.by_row, out=both)
