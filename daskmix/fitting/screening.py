"""Fitting many sizes and families to one sample, with most of the effort spent on the best.

Responsibilities mean the same to every family. So a candidate starts from those of a neighbour:
as they are if it has the same size, and otherwise with a component added or removed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.profile import Profile
from daskmix.core.protocols import Family
from daskmix.core.queries import Engine, together
from daskmix.core.tile import Tile
from daskmix.fitting.criteria import Criterion
from daskmix.fitting.growths import Growth
from daskmix.fitting.moves import Moves
from daskmix.fitting.opening import opening, search_subset
from daskmix.fitting.points import Point
from daskmix.fitting.search import improve
from daskmix.fitting.settings import Settings
from daskmix.fitting.starts import varied_starts
from daskmix.fitting.subset import MOST_RESPONSIBILITIES, Subset
from daskmix.fitting.tournament import Entrant, entrants, tournament
from daskmix.mixture.model import Model

FAILURES = (ValueError, ArithmeticError)
"""What ends one candidate, and not the sweep. Linear algebra's errors are among them."""
_MANY_ROWS, _MOST_ROWS = 4096, 16_384  # the leaders go on to the whole sample
_GLANCE, _SHORT_RUN = 4, 10  # steps
_HOPE = 5  # how many times its present pace a short run is expected to gain
_WORTHWHILE, _REACH = 1.0, 6.0  # nats of the sample's own likelihood
_HEADROOM = 0.05  # nats for each row and feature
_KINDRED = 6  # families in a row that pass on their fits, before one makes starts of its own

Starts = Callable[[Subset], list[Model]]
Runner = Callable[[list[Model], Subset, int], Entrant | None]


@dataclass(eq=False)
class Candidate:
    """One size of one family, and the best fit found so far."""

    sample: Subset
    """The whole sample, with this candidate's family."""
    components: int
    subset: Subset
    """The rows that ``best`` is fitted to."""
    best: Entrant | None = None
    loss: float = math.inf
    """The criterion that ``best`` is expected to have on all the rows."""
    error: Exception | None = None

    @property
    def point(self) -> Point:
        assert self.best is not None
        return self.best.point

    @property
    def outlook(self) -> float:
        """The loss that more steps may lead to."""
        pace = self.best.pace if self.best else 0.0
        return self.loss - min(_HOPE * pace, 4 * _REACH * self.subset.unit)

    @property
    def headroom(self) -> float:
        """Generously, the most that its short runs have left to gain."""
        return self.subset.unit * max(4 * _REACH, _HEADROOM * self.subset.tile.x.size)

    def responsibilities(self) -> Floats:
        return self.point.model.posterior(self.subset.tile).assignment.responsibilities

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            self.error = error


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
    subsets = [(_under(sample, family), _under(small, family)) for family in families]
    grid = {size: [Candidate(whole, size, part) for whole, part in subsets] for size in sizes}
    possible = {size: rung for size, rung in grid.items() if size <= rows}
    for size in grid.keys() - possible.keys():
        for each in grid[size]:
            each.error = ValueError("more components than rows")
    _Screen(possible, small, criterion, settings, rng).run()
    return [each for rung in grid.values() for each in rung]


def _under(subset: Subset, family: Family) -> Subset:
    """The same rows and their engine, for another family."""

    def engine_for(tile: Tile) -> Engine:
        return subset.engine if tile is subset.tile else subset.engine_for(tile)

    return replace(subset, parts=(subset.parts[0], family), engine_for=engine_for)


def _best(models: list[Model], subset: Subset, steps: int) -> Entrant | None:
    """Where the best of the models leads."""
    return next(iter(subset.drive(tournament(models, subset, steps))), None) if models else None


def _halving(models: list[Model], subset: Subset, steps: int) -> Entrant | None:
    """Much the same in a few plain steps, which on few rows cost half as much as others."""
    running = subset.drive(entrants(models))
    for stage in (steps // 3, steps // 3, steps - steps // 3 * 2):
        subset.drive(together([each.advance(stage, subset, False) for each in running]))
        running = sorted(running, key=lambda each: -each.merit)[: (len(running) + 2) // 3]
    return next(iter(running), None)


def _likeliest(models: list[Model], subset: Subset, steps: int) -> Entrant | None:
    """Where the model that is best at the start leads."""
    entered = subset.drive(entrants(models))
    entrant = max(entered, key=lambda each: each.point.objective, default=None)
    if entrant is not None:
        subset.drive(entrant.advance(steps, subset, False))
    return entrant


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
                    each, lambda subset: [subset.model_from_shares(ones)], _SHORT_RUN, _likeliest
                )
            return
        below = min(self.grid.get(size - 1, []), key=_loss, default=None)
        guide = (below and self._beside(below, 1)) or rung[-1]
        behind = below and below.loss > min(map(_loss, self._all)) + 2 * _REACH * self.small.unit
        sparing = bool(behind and not self._effort)
        number = 2 if sparing else 3 + self._effort
        starts = self._grown(below, number)
        if below is None or below.best is None:
            starts = self._varied(size, 8)
        elif not sparing:
            starts = _joined(starts, self._varied(size, number))
        self._offer(guide, starts, _SHORT_RUN, _halving)
        previous = None
        for place, each in enumerate(rung):
            if each is not guide:
                starts = _taken_from(
                    [previous] if sparing and place % _KINDRED else [guide, previous]
                )
                if previous is None or previous.best is None:
                    starts = _joined(starts, self._varied(size, 1))
                if sparing:
                    self._offer(each, starts, _GLANCE // 2, _likeliest)
                elif place % _KINDRED:
                    self._glance(each, starts)
                else:
                    own = self._grown(self._beside(each, -1), 1 + self._effort)
                    self._offer(each, _joined(starts, own), _SHORT_RUN, _halving)
            previous = each

    def _descend(self) -> None:
        """A fit with a component removed is often better than one with a component added."""
        for each in reversed(self._all):
            if each.components > 1:
                self._glance(each, self._shrunk(self._beside(each, 1), 2))

    def _refine(self) -> None:
        """Give more effort to the candidates that could still lead, the most promising first.

        How far behind that reaches is learned from how much the effort has gained so far.
        """
        unit, surprise = self.small.unit, 0.0
        to_borrow, to_search = ([each for each in self._all if each.components > 1] for _ in "12")
        borrowings, searches = (12, 3) if self._dear else (40, 10)
        while to_search:
            bar = min(map(_loss, self._all)) + _REACH * unit + surprise
            each = min(to_borrow or to_search, key=self._prospect)
            if to_borrow and borrowings and self._prospect(each) < bar + _REACH * unit:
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
        return min(candidate.outlook, nearest + _REACH * self.small.unit)

    def _borrow(self, candidate: Candidate) -> None:
        """Go on, beside starts from the best of this size and from its own next sizes."""
        size = candidate.components
        others = sorted((each for each in self.grid[size] if each is not candidate), key=_loss)
        starts = _joined(
            _taken_from(others[: 2 + self._effort]),
            self._grown(self._beside(candidate, -1), 2 + self._effort),
            self._shrunk(self._beside(candidate, 1), 2),
        )
        self._offer(candidate, _joined(_own(candidate), starts), 2 * _SHORT_RUN, _halving)

    def _search(self, candidate: Candidate) -> None:
        """As much as a fit of this candidate alone would try."""
        given, size = self.settings.n_init, candidate.components
        number = 8 + 4 * min(self._effort, size // 3) if given == "auto" else int(given)
        self._offer(candidate, self._varied(size, number), self.settings.max_iter)
        self._move(candidate, persevere=True)

    def _share(self, source: Candidate) -> None:
        """Let the other candidates of its size, and its next sizes, try a new maximum."""
        for each in self.grid[source.components]:
            if each is not source:
                self._glance(each, _taken_from([source]))
        for step, starts in ((1, self._grown), (-1, self._shrunk)):
            if (other := self._beside(source, step)) and other.components > 1:
                self._offer(other, starts(source, 2), _SHORT_RUN, _halving)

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
            self._offer(wide, _joined(_own(each), self._grown(below, 4)), max_iter)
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

    def _offer(self, candidate: Candidate, starts: Starts, steps: int, run: Runner = _best) -> None:
        """Run from the starts, and keep what they lead to if it is the best so far."""
        subset, steps = candidate.subset, min(steps, self.settings.max_iter)
        with candidate.guarded():
            self._keep(candidate, found := run(starts(subset), subset, steps))
            if found and found is candidate.best and _on_ties(found.point, subset):
                coarse = replace(subset, profile=self._coarse)
                self._keep(candidate, run(starts(coarse), subset, steps))

    def _glance(self, candidate: Candidate, starts: Starts) -> None:
        self._offer(candidate, starts, _GLANCE + 2 * min(self._effort, 2), _likeliest)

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
            groups = _partition(moves.responsibilities), subset.family.shares_units
            if groups not in known:
                known[groups] = moves.growths()
            return [moves.grown(growth) for growth in known[groups][:number]]

        return starts

    def _shrunk(self, source: Candidate | None, number: int) -> Starts:
        """Starts with one component fewer."""

        def starts(subset: Subset) -> list[Model]:
            if source is None or source.best is None:
                return []
            moves = Moves(subset, source.point.model, self.rng)
            return [moves.shrunk(removal) for removal in moves.removals[:number]]

        return starts


def flattery(subset: Subset, model: Model) -> float:
    """Roughly how much better a model fitted to a subset looks there than it is on all the rows."""
    return (subset.unit - subset.profile.unit) * model.n_parameters


def _loss(candidate: Candidate) -> float:
    return candidate.loss


def _outlook(candidate: Candidate) -> float:
    return candidate.outlook


def _on_ties(point: Point, subset: Subset) -> bool:
    """Whether a component has shrunk onto rounded values, as every start may."""
    return bool(subset.profile.discrete.any() and point.model.degenerate.any())


def _joined(*several: Starts) -> Starts:
    return lambda subset: [model for starts in several for model in starts(subset)]


def _own(candidate: Candidate) -> Starts:
    return lambda _: [candidate.point.model] if candidate.best else []


def _taken_from(sources: Sequence[Candidate | None]) -> Starts:
    """Distinct starts from the responsibilities of other candidates of the same size."""
    fitted = [each for each in dict.fromkeys(sources) if each and each.best]

    def starts(subset: Subset) -> list[Model]:
        shares = [each.responsibilities() for each in reversed(fitted)]
        return list(map(subset.model_from, {_partition(each): each for each in shares}.values()))

    return starts


def _partition(responsibilities: Floats) -> bytes:
    """Equal for fits of one size that give every row the same label."""
    return np.append(responsibilities.argmax(axis=0), len(responsibilities)).tobytes()
