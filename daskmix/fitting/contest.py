"""Taking screened candidates to all the rows, where they share passes until one has won.

A first pass gives every candidate its exact criterion, so no comparison rests on the sample. After
it, a candidate goes on for as long as it leads, or might yet gain enough to.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Query, Run, T, together
from daskmix.fitting.candidates import FAILURES, Candidate, flattery
from daskmix.fitting.criteria import Criterion
from daskmix.fitting.entering import first_points
from daskmix.fitting.plan import Outcome, fit
from daskmix.fitting.points import Point
from daskmix.fitting.settings import Settings
from daskmix.fitting.subset import Subset

TIE = 0.01
"""Losses this close, in nats, are equal, and the earlier candidate is preferred."""
_HOPE = 15  # how many times what its last two steps gained a fit might yet gain
_MOST_AT_ONCE = 20  # fits, each of which holds a sample of its own


class Split(Protocol):
    """The rows that candidates are fitted to, and those that judge them. They may be the same."""

    @property
    def sample(self) -> Subset:
        """Of the rows that are fitted."""

    def fitted(self, queries: list[Query]) -> Run[list[Any]]: ...

    def judging(self, queries: list[Query]) -> Run[list[Any]]: ...


@dataclass(frozen=True)
class AllRows:
    sample: Subset

    def fitted(self, queries: list[Query]) -> Run[list[Any]]:
        return (yield queries)

    judging = fitted


def _within(split: Split, run: Run[T]) -> Run[T]:
    """The run, on the rows that are fitted."""
    answers: Any = None
    while True:
        try:
            queries = run.send(answers)
        except StopIteration as stop:
            return stop.value
        answers = yield from split.fitted(queries)


@dataclass(eq=False)
class Leg:
    """A candidate's fit to the rows of one split."""

    split: Split
    sample: Subset
    point: Point
    """The latest, with its E-step over all those rows."""
    on_all_rows: bool
    score: Floats | None = None
    scored: Point | None = None
    """The point that ``score`` belongs to."""
    converged: bool | None = None
    """None until the fit has ended."""
    history: list[float] = field(default_factory=list)
    run: Run[Outcome] | None = None
    asking: list[Query] = field(default_factory=list)

    def resume(self, answers: Any) -> None:
        assert self.run is not None
        try:
            self.asking = self.run.send(answers)
        except StopIteration as stop:
            self.point, self.converged = stop.value
            self.on_all_rows = True
            self.pause()

    def pause(self) -> None:
        self.run, self.asking = None, []

    def observe(self, point: Point, gap: float) -> None:
        self.point, self.on_all_rows = point, True
        self.history.append(point.expectation.log_likelihood)


@dataclass(eq=False)
class Contestant:
    """A candidate, with a leg for each split. It has none if it failed."""

    components: int
    legs: list[Leg]
    error: Exception | None = None
    loss: float = math.inf
    unearned: float = 0.0
    passes: int = 0
    changes: deque[float] = field(default_factory=lambda: deque(maxlen=2))
    judged: list[Point | None] = field(default_factory=list)
    """The legs' points that the loss is of."""

    @property
    def sound_loss(self) -> float:
        return self.loss + self.unearned

    @property
    def hope(self) -> float:
        """What it might yet gain. Where passes are dear, it must show more as they go by."""
        left = _HOPE if self.legs[0].sample.is_all else max(_HOPE + 3 - self.passes, 2)
        return min(_HOPE, left) * sum(self.changes)

    @property
    def finished(self) -> bool:
        return all(leg.converged is not None and leg.scored is leg.point for leg in self.legs)

    def fail(self, error: Exception) -> "Contestant":
        self.legs, self.error, self.loss, self.unearned = [], error, math.inf, 0.0
        return self


def winner(contestants: Sequence[Contestant]) -> Contestant:
    least = min(each.sound_loss for each in contestants)
    return next(
        each
        for each in contestants
        if each.legs and each.finished and each.sound_loss <= least + TIE
    )


@dataclass
class Contest:
    criterion: Criterion
    settings: Settings
    rng: np.random.Generator
    report: Callable[[int], None]
    """Is told before each round how many candidates are still running."""

    def run(
        self, splits: Sequence[Split], screened: Sequence[Sequence[Candidate]]
    ) -> Run[list[Contestant]]:
        """``screened`` has all the candidates for each split."""
        legs = yield from together(list(map(self._enter, splits, screened)))
        by_candidate = (zip(*each, strict=True) for each in (legs, screened))
        contestants = list(map(_contestant, *by_candidate))
        while running := self._running(contestants):
            self.report(len(running))
            yield from together([self._step(each) for each in running])
        return contestants

    def _enter(self, split: Split, candidates: Sequence[Candidate]) -> Run[list[Leg | None]]:
        """Evaluate the screened fits on all the rows."""
        fitted = [each for each in candidates if each.best]
        if all(each.subset.is_all for each in fitted):
            points = [each.point for each in fitted]
        else:
            points = yield from _within(split, first_points(fitted, self.settings, self.rng))
        legs = {
            each: Leg(split, each.sample, point, each.subset.is_all)
            for each, point in zip(fitted, points, strict=True)
        }
        yield from together([self._score(leg) for leg in legs.values()])
        return [legs.get(each) for each in candidates]

    def _running(self, contestants: list[Contestant]) -> list[Contestant]:
        """Those that lead or might. The others let go of their memory, and may resume later."""
        for each in contestants:
            self._judge(each)
        ranked = sorted((each for each in contestants if each.legs), key=lambda c: c.sound_loss)
        hopeful = [
            each
            for each in ranked
            if not each.finished
            and each.sound_loss - each.hope <= ranked[0].sound_loss + TIE
            and not _waits(each, ranked)
        ]
        # One that has begun keeps its place, or it would lose what its solver has learned.
        hopeful[1:] = sorted(hopeful[1:], key=lambda each: not any(leg.run for leg in each.legs))
        running = hopeful[: _MOST_AT_ONCE // len(hopeful[0].legs)] if hopeful else []
        for each in contestants:
            for leg in each.legs if each not in running else ():
                leg.pause()
        return running

    def _judge(self, each: Contestant) -> None:
        """Bring the loss up to date, if any leg has been scored at a new point."""
        scored = [leg.scored for leg in each.legs]
        if not scored or list(map(id, scored)) == list(map(id, each.judged)):
            return
        before, each.loss, each.unearned, each.judged = each.sound_loss, 0.0, 0.0, scored
        for leg in each.legs:
            assert leg.scored is not None
            each.loss += self.criterion.loss(leg.scored, leg.score)
            each.unearned += self.criterion.unearned(leg.scored, leg.score, leg.sample.profile.unit)
        if not math.isfinite(each.sound_loss):
            each.fail(ValueError("the likelihood is not finite"))
        elif math.isfinite(before):
            each.changes.append(abs(each.sound_loss - before))

    def _step(self, each: Contestant) -> Run[None]:
        """One pass. A score is asked for a pass later than the point that it belongs to."""
        each.passes += 1
        try:
            climbs = [self._climb(leg) for leg in each.legs]
            yield from together([*map(self._score, each.legs), *climbs])
        except FAILURES as error:
            each.fail(error)
        for leg in each.legs:
            if self.criterion.query(leg.point.model) is None:
                leg.scored = leg.point

    def _climb(self, leg: Leg) -> Run[None]:
        if leg.converged is None and leg.run is None:
            left = max(self.settings.max_iter - len(leg.history), 0)
            size = leg.point.model.n_components - leg.sample.family.background
            settings = replace(self.settings, n_components=size, max_iter=left)
            start = leg.point.successor if left and leg.point.model.exact else leg.point.model
            leg.run = fit(leg.sample, settings, start, self.rng, leg.observe)
            leg.resume(None)
        if leg.asking:
            leg.resume((yield from leg.split.fitted(leg.asking)))

    def _score(self, leg: Leg) -> Run[None]:
        point = leg.point
        if leg.scored is not point and (query := self.criterion.query(point.model)):
            (leg.score,) = yield from leg.split.judging([query])
        leg.scored = point


def _waits(each: Contestant, ranked: Sequence[Contestant]) -> bool:
    """Whether it is two sizes or more above the leader, on data larger than the sample.

    What it has beyond the leader is then too faint for the sample, and slow to fit. If that is
    real, the size between will take the lead.
    """
    leader, (leg, *_) = ranked[0], each.legs
    return (
        not leg.sample.is_all
        and leg.point.model.n_parameters > leader.legs[0].point.model.n_parameters
        and any(leader.components < other.components < each.components for other in ranked)
    )


def _contestant(legs: Sequence[Leg | None], candidates: Sequence[Candidate]) -> Contestant:
    """With a generous guess at what its first steps will gain."""
    each, change = Contestant(candidates[0].components, [leg for leg in legs if leg]), 0.0
    for leg, candidate in zip(legs, candidates, strict=True):
        if leg is None or candidate.best is None:
            return each.fail(candidate.error or ValueError("no start has a finite likelihood"))
        if candidate.subset.is_all:
            change += min(candidate.best.pace, candidate.headroom / _HOPE)
        else:
            try:
                change += abs(leg.point.promise)
            except FAILURES as error:
                return each.fail(error)
            change += 2 * flattery(candidate.subset, leg.point.model) / _HOPE
        if leg.score is not None:  # the labels' certainty moves even where the likelihood is flat
            change += 0.1 * abs(leg.score[2]) / _HOPE
    each.changes.append(change)
    return each
