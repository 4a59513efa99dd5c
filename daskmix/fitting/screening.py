"""Fitting many sizes and families to one sample, with most of the effort spent on the best.

Responsibilities mean the same to every family. So a candidate starts from those of a neighbour:
as they are if it has the same size, and otherwise with a component added or removed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from daskmix.core.profile import Profile
from daskmix.core.protocols import Family
from daskmix.fitting.candidates import (
    REACH,
    Candidate,
    Starts,
    flattery,
    joined,
    own_fit,
    partition,
    shrunk_from,
    taken_from,
)
from daskmix.fitting.criteria import Criterion
from daskmix.fitting.growths import Growth
from daskmix.fitting.heats import Runner, by_halving, by_likeliest, by_tournament
from daskmix.fitting.moves import Moves
from daskmix.fitting.opening import opening, search_subset
from daskmix.fitting.points import Point
from daskmix.fitting.search import improve
from daskmix.fitting.settings import Settings
from daskmix.fitting.starts import varied_starts
from daskmix.fitting.subset import MOST_RESPONSIBILITIES, Subset
from daskmix.fitting.tournament import Entrant
from daskmix.mixture.model import Model

_MANY_ROWS, _MOST_ROWS = 4096, 16_384  # the leaders go on to the whole sample
_GLANCE, _SHORT_RUN = 4, 10  # steps
_WORTHWHILE = 1.0  # nats of the sample's own likelihood
_KINDRED = 6  # families in a row that pass on their fits, before one makes starts of its own


def screen(
    sample: Subset,
    families: Sequence[Family],
    sizes: Sequence[int],
    criterion: Criterion,
    settings: Settings,
    rng: np.random.Generator,
) -> list[Candidate]:
    """A candidate for each of the ascending sizes and, within a size, for each family."""
    rows = max(sample.profile.rows, sample.profile.total_weight)
    largest = max([1, *(size for size in sizes if size <= rows)])
    small = search_subset(sample, largest)
    most = _MOST_ROWS if len(sizes) * len(families) <= 32 else _MANY_ROWS
    if len(small.tile) > (most := max(most, 20 * largest * len(small.tile.x))):
        small = sample.first(most)
    models = [(sample.parts[0], family) for family in families]
    subsets = [(sample.under(parts), small.under(parts)) for parts in models]
    grid = {size: [Candidate(whole, size, part) for whole, part in subsets] for size in sizes}
    possible = {size: rung for size, rung in grid.items() if size <= rows}
    for size in grid.keys() - possible.keys():
        for each in grid[size]:
            each.error = ValueError("more components than rows")
    _Screen(possible, small, criterion, settings, rng).run()
    return [each for rung in grid.values() for each in rung]


@dataclass
class _Screen:
    grid: dict[int, list[Candidate]]
    small: Subset
    criterion: Criterion
    settings: Settings
    rng: np.random.Generator
    _growths: dict[tuple[bytes, bool], list[Growth]] = field(default_factory=dict)

    def run(self) -> None:
        if self.settings.init_params != "auto":
            for each in self._all:
                self._offer(each, self._named(each), self.settings.max_iter)
            return
        for size in self.grid:
            self._climb_to(size)
        if self._effort:
            self._descend()
        if any(each.best for each in self._all):
            self._refine()
            self._widen()

    @cached_property
    def _all(self) -> list[Candidate]:
        return [each for rung in self.grid.values() for each in rung]

    @cached_property
    def _effort(self) -> int:
        """From 0 to 3. Tiny sweeps should stay instant, and on many rows every step is dear."""
        return min(int(math.log2(1 + self.small.tile.x.size / 1000)), 1 if self._dear else 3)

    @property
    def _dear(self) -> bool:
        return len(self.small.tile) >= _MANY_ROWS

    def _climb_to(self, size: int) -> None:
        """Short runs for one size. The family that led at the last size goes first."""
        rung = self.grid[size]
        if size == 1:
            ones = np.ones((1, len(self.small.tile)))
            for each in rung:
                self._offer(
                    each, lambda subset: [subset.model_from_shares(ones)], _SHORT_RUN, by_likeliest
                )
            return
        below = min(self.grid.get(size - 1, []), key=_loss, default=None)
        guide = (below and self._beside(below, 1)) or rung[-1]
        behind = below and below.loss > min(map(_loss, self._all)) + 2 * REACH * self.small.unit
        sparing = bool(behind and not self._effort)
        number = 2 if sparing else 3 + self._effort
        starts = self._grown(below, number)
        if below is None or below.best is None:
            starts = self._varied(size, 8)
        elif not sparing:
            starts = joined(starts, self._varied(size, number))
        self._offer(guide, starts, _SHORT_RUN, by_halving)
        previous = None
        for place, each in enumerate(rung):
            if each is not guide:
                starts = taken_from(
                    [previous] if sparing and place % _KINDRED else [guide, previous]
                )
                if previous is None or previous.best is None:
                    starts = joined(starts, self._varied(size, 1))
                if sparing:
                    self._offer(each, starts, _GLANCE // 2, by_likeliest)
                elif place % _KINDRED:
                    self._glance(each, starts)
                else:
                    own = self._grown(self._beside(each, -1), 1 + self._effort)
                    self._offer(each, joined(starts, own), _SHORT_RUN, by_halving)
            previous = each

    def _descend(self) -> None:
        """A fit with a component removed is often better than one with a component added."""
        for each in reversed(self._all):
            if each.components > 1:
                self._glance(each, shrunk_from(self._beside(each, 1), 2, self.rng))

    def _refine(self) -> None:
        """Give more effort to the candidates that could still lead, the most promising first.

        How far behind that reaches is learned from how much the effort has gained so far.
        """
        unit, surprise = self.small.unit, 0.0
        to_search = [each for each in self._all if each.components > 1]
        to_borrow = to_search.copy()
        borrowings, searches = (12, 3) if self._dear else (40, 10)
        while to_search:
            bar = min(map(_loss, self._all)) + REACH * unit + surprise
            each = min(to_borrow or to_search, key=self._prospect)
            if to_borrow and borrowings and self._prospect(each) < bar + REACH * unit:
                work, borrowings = self._borrow, borrowings - 1
                to_borrow.remove(each)
            elif searches and (each := min(to_search, key=_outlook)).outlook < bar:
                work, searches = self._search, searches - 1
                to_search.remove(each)
            else:
                return
            before = each.loss
            work(each)
            if before - each.loss > _WORTHWHILE * unit and each.loss < bar:
                surprise = max(surprise, min(before, bar) - each.loss)
                self._share(each)

    def _prospect(self, candidate: Candidate) -> float:
        """One that is far behind a neighbouring size may only have started badly."""
        neighbours = filter(None, (self._beside(candidate, step) for step in (-1, 1)))
        nearest = min(map(_loss, neighbours), default=math.inf)
        return min(candidate.outlook, nearest + REACH * self.small.unit)

    def _borrow(self, candidate: Candidate) -> None:
        """Go on, beside starts from the best of this size and from its own next sizes."""
        size = candidate.components
        others = sorted((each for each in self.grid[size] if each is not candidate), key=_loss)
        starts = joined(
            taken_from(others[: 2 + self._effort]),
            self._grown(self._beside(candidate, -1), 2 + self._effort),
            shrunk_from(self._beside(candidate, 1), 2, self.rng),
        )
        self._offer(candidate, joined(own_fit(candidate), starts), 2 * _SHORT_RUN, by_halving)

    def _search(self, candidate: Candidate) -> None:
        """As much as a fit of this candidate alone would try."""
        size = candidate.components
        number = self.settings.starts or 8 + 4 * min(self._effort, size // 3)
        self._offer(candidate, self._varied(size, number), self.settings.max_iter)
        self._move(candidate, persevere=True)

    def _share(self, source: Candidate) -> None:
        """Let the other candidates of its size, and its next sizes, try a new maximum."""
        for each in self.grid[source.components]:
            if each is not source:
                self._glance(each, taken_from([source]))
        for step, starts in ((1, self._grown(source, 2)), (-1, shrunk_from(source, 2, self.rng))):
            if (other := self._beside(source, step)) and other.components > 1:
                self._offer(other, starts, _SHORT_RUN, by_halving)

    def _widen(self) -> None:
        """Take the leader to the whole sample, and then larger sizes while that supports them.

        It shows components that are too faint or too rare for the rows that were searched.
        """
        each, below = min(self._all, key=_loss), None
        sample, max_iter = each.sample, self.settings.max_iter
        if len(sample.tile) > (most := MOST_RESPONSIBILITIES // max(self.grid)):
            sample = sample.first(most)
        while len(sample.tile) > len(each.subset.tile):
            wide = replace(each, subset=sample, best=None, loss=math.inf)
            self._offer(wide, joined(own_fit(each), self._grown(below, 4)), max_iter)
            if wide.best is None:
                return
            each.subset, each.best, each.loss = wide.subset, wide.best, wide.loss
            if below is not None and each.loss > below.loss:
                return
            self._move(each, persevere=False)
            if (above := self._beside(each, 1)) is None:
                return
            each, below = above, each

    def _move(self, candidate: Candidate, persevere: bool) -> None:
        if candidate.best is not None and candidate.components > 1:
            with candidate.guarded():
                limits = self.settings.max_iter, self.rng, persevere
                self._keep(candidate, improve(candidate.subset, [candidate.best], *limits)[0])

    def _beside(self, candidate: Candidate, step: int) -> Candidate | None:
        """The same family, at the next size up or down."""
        rung = self.grid.get(candidate.components + step)
        return rung[self.grid[candidate.components].index(candidate)] if rung else None

    def _offer(
        self, candidate: Candidate, starts: Starts, steps: int, run: Runner = by_tournament
    ) -> None:
        """Run from the starts, and keep what they lead to if it is the best so far."""
        subset, steps = candidate.subset, min(steps, self.settings.max_iter)
        with candidate.guarded():
            self._keep(candidate, found := run(starts(subset), subset, steps))
            if found and found is candidate.best and _on_ties(found.point, subset):
                coarse = replace(subset, profile=self._coarse)
                self._keep(candidate, run(starts(coarse), subset, steps))

    def _glance(self, candidate: Candidate, starts: Starts) -> None:
        self._offer(candidate, starts, _GLANCE + 2 * min(self._effort, 2), by_likeliest)

    @cached_property
    def _coarse(self) -> Profile:
        return replace(self.small.profile, coarse=True)

    def _keep(self, candidate: Candidate, found: Entrant | None) -> None:
        if found is None or not math.isfinite(found.merit):
            return
        if candidate.best is not None and found.merit < candidate.best.merit:
            return
        subset, point, criterion = candidate.subset, found.point, self.criterion
        query = None if criterion.held_out else criterion.query(point.model)
        score = None if query is None else subset.engine.answer([query])[0]
        loss = criterion.loss(point, score) + point.objective - found.merit
        loss += flattery(subset, point.model) + criterion.bar(point, subset.unit)
        candidate.best, candidate.loss = found, loss

    def _named(self, candidate: Candidate) -> Starts:
        settings = replace(self.settings, n_components=candidate.components)
        return lambda subset: [opening(subset, settings, self.rng)]

    def _varied(self, size: int, number: int) -> Starts:
        return lambda subset: varied_starts(subset, size, number, self.rng)

    def _grown(self, source: Candidate | None, number: int) -> Starts:
        """Starts with one component more."""

        def starts(subset: Subset) -> list[Model]:
            if source is None or source.best is None:
                return []
            moves = Moves(subset, source.point.model, self.rng)
            # On few rows, structures often agree on the groups, and so on where one is missing.
            known = {} if self._effort else self._growths
            groups = partition(moves.responsibilities), subset.family.shares_units
            if groups not in known:
                known[groups] = moves.growths()
            return [moves.grown(growth) for growth in known[groups][:number]]

        return starts


def _loss(candidate: Candidate) -> float:
    return candidate.loss


def _outlook(candidate: Candidate) -> float:
    return candidate.outlook


def _on_ties(point: Point, subset: Subset) -> bool:
    """Whether a component has shrunk onto rounded values, as every start may."""
    return bool(subset.profile.discrete.any() and point.model.degenerate.any())
