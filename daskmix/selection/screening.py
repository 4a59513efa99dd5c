"""Screening: fitting many sizes and families to one sample, with most effort spent on the best.

Responsibilities mean the same to every family, so a candidate starts from those of a neighbour in
the grid. It takes them as they are if the neighbour has the same size, and otherwise adds or
removes a component.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from daskmix.core.protocols import Family
from daskmix.em.subsample import MOST_RESPONSIBILITIES, Subsample
from daskmix.mixture.model import Model
from daskmix.search.initialisation import find_start, search_subsample
from daskmix.search.moves import Moves
from daskmix.search.multistart import Search
from daskmix.search.race import ShortRun, race
from daskmix.search.settings import Settings
from daskmix.search.starts import varied_starts
from daskmix.selection.criteria import Criterion
from daskmix.selection.warm_starts import (
    REACH,
    Candidate,
    Starts,
    chain_starts,
    optimism,
    own_fit,
    removal_starts,
    starts_from,
)

# Limits on the subsample; the best go on to the whole sample.
_MANY_ROWS, _MOST_ROWS = 4096, 16_384
_QUICK_RUN, _SHORT_RUN = 4, 10  # steps
_LEAST_GAIN = 1.0  # the least gain that counts, in nats of the subsample's own rows
# Of so many families in a row, one makes its own starts and the others borrow.
_FAMILIES_IN_A_GROUP = 6
_loss, _optimistic_loss = attrgetter("loss"), attrgetter("optimistic_loss")


def screen(
    sample: Subsample,
    families: Sequence[Family],
    sizes: Sequence[int],
    criterion: Criterion,
    settings: Settings,
    rng: np.random.Generator,
) -> list[Candidate]:
    """Fit a candidate for each of the ascending ``sizes`` and, within a size, for each family."""
    rows = max(sample.data_summary.rows, sample.data_summary.total_weight)
    largest = max([1, *(size for size in sizes if size <= rows)])
    small = search_subsample(sample, largest)
    most = _MOST_ROWS if len(sizes) * len(families) <= 32 else _MANY_ROWS
    if len(small.tile) > (most := max(most, 20 * largest * len(small.tile.x))):
        small = sample.first(most)
    models = [(sample.parts[0], family) for family in families]
    subsamples = [(sample.with_parts(parts), small.with_parts(parts)) for parts in models]
    grid = {size: [Candidate(whole, size, part) for whole, part in subsamples] for size in sizes}
    possible = {size: same_size for size, same_size in grid.items() if size <= rows}
    for size in grid.keys() - possible.keys():
        for each in grid[size]:
            each.error = ValueError("more components than rows")
    _Screening(possible, small, criterion, settings, rng).run()
    return [each for same_size in grid.values() for each in same_size]


@dataclass
class _Screening:
    """One screening. ``grid`` has, for each number of components, a candidate for each family."""

    grid: dict[int, list[Candidate]]
    small: Subsample
    criterion: Criterion
    settings: Settings
    rng: np.random.Generator

    def run(self) -> None:
        """Go up the sizes and back down, refine the best, and refit it on the whole sample."""
        if self.settings.init_params != "auto":
            for each in self._all:
                self._try_starts(each, self._named_starts(each), self.settings.max_iter)
            return
        for size in self.grid:
            self._fit_size(size)
        if self._effort:
            self._descend()
        if any(each.best for each in self._all):
            self._refine()
            self._refit_on_sample()

    @cached_property
    def _all(self) -> list[Candidate]:
        return [each for same_size in self.grid.values() for each in same_size]

    @cached_property
    def _effort(self) -> int:
        """A level of effort from 0 to 3. It is low for tiny data, and where steps are expensive."""
        return min(int(math.log2(1 + self.small.tile.x.size / 1000)), 1 if self._expensive else 3)

    @property
    def _expensive(self) -> bool:
        return len(self.small.tile) >= _MANY_ROWS

    def _fit_size(self, size: int) -> None:
        """Make short runs for one size. The family that led at the size below goes first."""
        same_size = self.grid[size]
        if size == 1:
            ones = np.ones((1, len(self.small.tile)))

            def single(subsample: Subsample) -> list[Model]:
                return [subsample.model_from_memberships(ones)]

            for each in same_size:
                self._try_starts(each, single, _SHORT_RUN)
            return
        below = min(self.grid.get(size - 1, []), key=_loss, default=None)
        guide = (below and self._neighbour(below, 1)) or same_size[-1]
        behind = below and below.loss > min(map(_loss, self._all)) + 2 * REACH * self.small.unit
        economise = bool(behind and not self._effort)
        number = 2 if economise else 3 + self._effort
        starts = self._addition_starts(below, number)
        if below is None or below.best is None:
            starts = self._varied_starts(size, 8)
        elif not economise:
            starts = chain_starts(starts, self._varied_starts(size, number))
        self._try_starts(guide, starts, _SHORT_RUN)
        previous = None
        for index, each in enumerate(same_size):
            if each is not guide:
                starts = starts_from(
                    [previous] if economise and index % _FAMILIES_IN_A_GROUP else [guide, previous]
                )
                if previous is None or previous.best is None:
                    starts = chain_starts(starts, self._varied_starts(size, 1))
                if economise:
                    self._try_starts(each, starts, _QUICK_RUN // 2)
                elif index % _FAMILIES_IN_A_GROUP:
                    self._quick_run(each, starts)
                else:
                    own = self._addition_starts(self._neighbour(each, -1), 1 + self._effort)
                    self._try_starts(each, chain_starts(starts, own), _SHORT_RUN)
            previous = each

    def _descend(self) -> None:
        """Try each fit less one component, which often beats a smaller fit plus one."""
        for each in reversed(self._all):
            if each.components > 1:
                self._quick_run(each, removal_starts(self._neighbour(each, 1), 2, self.rng))

    def _refine(self) -> None:
        """Give more effort to the candidates that could still lead, the most promising first.

        The more that such effort has gained so far, the further behind a candidate may be.
        """
        unit, largest_gain = self.small.unit, 0.0
        to_search = [each for each in self._all if each.components > 1]
        to_borrow = to_search.copy()
        borrowings, searches = (12, 3) if self._expensive else (40, 10)
        while to_search:
            threshold = min(map(_loss, self._all)) + REACH * unit + largest_gain
            each = min(to_borrow or to_search, key=self._prospect)
            if to_borrow and borrowings and self._prospect(each) < threshold + REACH * unit:
                work, borrowings = self._borrow, borrowings - 1
                to_borrow.remove(each)
            elif (
                searches
                and (each := min(to_search, key=_optimistic_loss)).optimistic_loss < threshold
            ):
                work, searches = self._search, searches - 1
                to_search.remove(each)
            else:
                return
            before = each.loss
            work(each)
            if before - each.loss > _LEAST_GAIN * unit and each.loss < threshold:
                largest_gain = max(largest_gain, min(before, threshold) - each.loss)
                self._share(each)

    def _prospect(self, candidate: Candidate) -> float:
        """An optimistic loss, since a candidate far behind a neighbour may have started badly."""
        neighbours = filter(None, (self._neighbour(candidate, step) for step in (-1, 1)))
        nearest = min(map(_loss, neighbours), default=math.inf)
        return min(candidate.optimistic_loss, nearest + REACH * self.small.unit)

    def _borrow(self, candidate: Candidate) -> None:
        """Continue the run, with starts from the best of its size and from adjacent sizes."""
        size = candidate.components
        others = sorted((each for each in self.grid[size] if each is not candidate), key=_loss)
        starts = chain_starts(
            own_fit(candidate),
            starts_from(others[: 2 + self._effort]),
            self._addition_starts(self._neighbour(candidate, -1), 2 + self._effort),
            removal_starts(self._neighbour(candidate, 1), 2, self.rng),
        )
        self._try_starts(candidate, starts, 2 * _SHORT_RUN)

    def _search(self, candidate: Candidate) -> None:
        """Search as thoroughly as a fit of this candidate alone would."""
        size = candidate.components
        number = self.settings.starts or 8 + 4 * min(self._effort, size // 3)
        self._try_starts(candidate, self._varied_starts(size, number), self.settings.max_iter)
        self._move(candidate)

    def _share(self, source: Candidate) -> None:
        """Offer a new maximum to the other families of its size, and to adjacent sizes."""
        for each in self.grid[source.components]:
            if each is not source:
                self._quick_run(each, starts_from([source]))
        for step, starts in (
            (1, self._addition_starts(source, 2)),
            (-1, removal_starts(source, 2, self.rng)),
        ):
            if (other := self._neighbour(source, step)) and other.components > 1:
                self._try_starts(other, starts, _SHORT_RUN)

    def _refit_on_sample(self) -> None:
        """Refit the best candidate on the whole sample, and then larger sizes while they improve.

        The whole sample shows components that are too faint or too rare for the subsample.
        """
        each, below = min(self._all, key=_loss), None
        sample, max_iter = each.sample, self.settings.max_iter
        if len(sample.tile) > (most := MOST_RESPONSIBILITIES // max(self.grid)):
            sample = sample.first(most)
        while len(sample.tile) > len(each.subsample.tile):
            wide = replace(each, subsample=sample, best=None, loss=math.inf)
            starts = chain_starts(own_fit(each), self._addition_starts(below, 4))
            self._try_starts(wide, starts, max_iter)
            if wide.best is None:
                return
            each.subsample, each.best, each.loss = wide.subsample, wide.best, wide.loss
            if below is not None and each.loss > below.loss:
                return
            self._move(each)
            if (above := self._neighbour(each, 1)) is None:
                return
            each, below = above, each

    def _move(self, candidate: Candidate) -> None:
        """Improve the candidate's fit by split-and-merge moves."""
        if candidate.best is not None and candidate.components > 1:
            with candidate.catch_failure():
                search = Search(self.rng, self.settings.max_iter)
                self._keep(candidate, search.improve(candidate.subsample, [candidate.best])[0])

    def _neighbour(self, candidate: Candidate, step: int) -> Candidate | None:
        """The candidate of the same family with ``step`` more components, if there is one."""
        same_size = self.grid.get(candidate.components + step)
        return same_size[self.grid[candidate.components].index(candidate)] if same_size else None

    def _try_starts(self, candidate: Candidate, starts: Starts, steps: int) -> None:
        """Run from the starts, and keep what they lead to if it is the best so far."""
        subsample, steps = candidate.subsample, min(steps, self.settings.max_iter)
        with candidate.catch_failure():
            found = race(starts(subsample), subsample, steps)
            self._keep(candidate, next(iter(found), None))

    def _quick_run(self, candidate: Candidate, starts: Starts) -> None:
        """Take a few steps from the starts."""
        self._try_starts(candidate, starts, _QUICK_RUN + 2 * min(self._effort, 2))

    def _keep(self, candidate: Candidate, found: ShortRun | None) -> None:
        """Keep a run if it is the candidate's best, and estimate its loss on all the rows."""
        if found is None or not math.isfinite(found.adjusted_objective):
            return
        if candidate.best and found.adjusted_objective < candidate.best.adjusted_objective:
            return
        subsample, state, criterion = candidate.subsample, found.state, self.criterion
        query = None if criterion.held_out else criterion.query(state.model)
        score = None if query is None else subsample.engine.answer([query])[0]
        loss = criterion.loss(state, score) + state.objective - found.adjusted_objective
        penalty = criterion.singularity_penalty(state, subsample.unit)
        loss += optimism(subsample, state.model) + penalty
        candidate.best, candidate.loss = found, loss

    def _named_starts(self, candidate: Candidate) -> Starts:
        settings = replace(self.settings, n_components=candidate.components)
        return lambda subsample: [
            find_start(subsample, settings, Search(self.rng, settings.max_iter))
        ]

    def _varied_starts(self, size: int, number: int) -> Starts:
        return lambda subsample: varied_starts(subsample, size, number, self.rng)

    def _addition_starts(self, source: Candidate | None, number: int) -> Starts:
        """Starts that each add one component to the fit of ``source``."""

        def starts(subsample: Subsample) -> list[Model]:
            if source is None or source.best is None:
                return []
            moves = Moves(subsample, source.state.model, self.rng)
            return [moves.with_component(split) for split in moves.splits[:number]]

        return starts
