"""Comparing the screened candidates on all the rows, in passes that they share.

A first pass gives every candidate its exact criterion, so no comparison rests on the sample. After
that, a candidate is fitted further for as long as it is the best or could become so.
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
_GAIN_FACTOR = 15  # a fit is assumed to have at most this many times its recent gain left
_MOST_AT_ONCE = 20  # fits, each of which holds a sample of its own


class Split(Protocol):
    """The training rows and the test rows of one comparison. They may be the same rows."""

    @property
    def sample(self) -> Subset:
        """A sample of the training rows."""

    def fitted(self, queries: list[Query]) -> Run[list[Any]]:
        """Answer the queries on the training rows."""

    def judging(self, queries: list[Query]) -> Run[list[Any]]:
        """Answer the queries on the test rows."""


@dataclass(frozen=True)
class AllRows:
    """The split of an information criterion, which trains and tests on all the rows."""

    sample: Subset

    def fitted(self, queries: list[Query]) -> Run[list[Any]]:
        return (yield queries)

    judging = fitted


def _on_training_rows(split: Split, run: Run[T]) -> Run[T]:
    """Run an algorithm on the training rows of a split."""
    answers: Any = None
    while True:
        try:
            queries = run.send(answers)
        except StopIteration as stop:
            return stop.value
        answers = yield from split.fitted(queries)


@dataclass(eq=False)
class Leg:
    """A candidate's fit to the training rows of one split, which can be paused and resumed."""

    split: Split
    sample: Subset
    point: Point
    """The latest model, with its E-step over all the training rows."""
    on_all_rows: bool
    score: Floats | None = None
    scored: Point | None = None
    """The state that ``score`` belongs to."""
    converged: bool | None = None
    """None until the fit has ended."""
    history: list[float] = field(default_factory=list)
    run: Run[Outcome] | None = None
    pending: list[Query] = field(default_factory=list)
    """The queries that ``run`` is waiting on."""

    def resume(self, answers: Any) -> None:
        """Send the answers to the fit, and keep its next queries or its outcome."""
        assert self.run is not None
        try:
            self.pending = self.run.send(answers)
        except StopIteration as stop:
            self.point, self.converged = stop.value
            self.on_all_rows = True
            self.pause()

    def pause(self) -> None:
        self.run, self.pending = None, []

    def observe(self, point: Point, gap: float) -> None:
        self.point, self.on_all_rows = point, True
        self.history.append(point.expectation.log_likelihood)


@dataclass(eq=False)
class Contestant:
    """A candidate on all the rows, with a fit for each split, or with none if it failed."""

    components: int
    legs: list[Leg]
    error: Exception | None = None
    loss: float = math.inf
    unearned: float = 0.0
    passes: int = 0
    changes: deque[float] = field(default_factory=lambda: deque(maxlen=2))
    """The last two changes in the adjusted loss."""
    loss_states: list[Point | None] = field(default_factory=list)
    """The states, one for each split, from which ``loss`` was computed."""

    @property
    def sound_loss(self) -> float:
        """The loss plus the degeneracy penalty, by which candidates are ranked."""
        return self.loss + self.unearned

    @property
    def gain_bound(self) -> float:
        """A bound on the remaining gain. On large data it tightens as the passes go by."""
        left = (
            _GAIN_FACTOR if self.legs[0].sample.is_all else max(_GAIN_FACTOR + 3 - self.passes, 2)
        )
        return min(_GAIN_FACTOR, left) * sum(self.changes)

    @property
    def finished(self) -> bool:
        return all(leg.converged is not None and leg.scored is leg.point for leg in self.legs)

    def fail(self, error: Exception) -> "Contestant":
        self.legs, self.error, self.loss, self.unearned = [], error, math.inf, 0.0
        return self


def winner(contestants: Sequence[Contestant]) -> Contestant:
    """The finished candidate of the lowest adjusted loss, and the earliest among ties."""
    least = min(each.sound_loss for each in contestants)
    return next(
        each
        for each in contestants
        if each.legs and each.finished and each.sound_loss <= least + TIE
    )


@dataclass
class Contest:
    """Fits the candidates side by side until none can overtake the best."""

    criterion: Criterion
    settings: Settings
    rng: np.random.Generator
    report: Callable[[int], None]
    """Is called before each round with the number of candidates that are still running."""

    def run(
        self, splits: Sequence[Split], screened: Sequence[Sequence[Candidate]]
    ) -> Run[list[Contestant]]:
        """Compare the candidates. ``screened`` has a list of all of them for each split."""
        legs = yield from together(list(map(self._first_pass, splits, screened)))
        by_candidate = (zip(*each, strict=True) for each in (legs, screened))
        contestants = list(map(_candidate_fit, *by_candidate))
        while running := self._running(contestants):
            self.report(len(running))
            yield from together([self._step(each) for each in running])
        return contestants

    def _first_pass(self, split: Split, candidates: Sequence[Candidate]) -> Run[list[Leg | None]]:
        """Evaluate the screened fits on all the rows."""
        usable = [each for each in candidates if each.best]
        if all(each.subset.is_all for each in usable):
            points = [each.point for each in usable]
        else:
            points = yield from _on_training_rows(
                split, first_points(usable, self.settings, self.rng)
            )
        legs = {
            each: Leg(split, each.sample, point, each.subset.is_all)
            for each, point in zip(usable, points, strict=True)
        }
        yield from together([self._score(leg) for leg in legs.values()])
        return [legs.get(each) for each in candidates]

    def _running(self, contestants: list[Contestant]) -> list[Contestant]:
        """The candidates to step next. The others are paused to free memory, and may resume."""
        for each in contestants:
            self._update_loss(each)
        ranked = sorted((each for each in contestants if each.legs), key=lambda c: c.sound_loss)
        promising = [
            each
            for each in ranked
            if not each.finished
            and each.sound_loss - each.gain_bound <= ranked[0].sound_loss + TIE
            and not _should_wait(each, ranked)
        ]
        # One that has begun keeps its place, or it would lose what its solver has learned.
        promising[1:] = sorted(
            promising[1:], key=lambda each: not any(leg.run for leg in each.legs)
        )
        running = promising[: _MOST_AT_ONCE // len(promising[0].legs)] if promising else []
        for each in contestants:
            for leg in each.legs if each not in running else ():
                leg.pause()
        return running

    def _update_loss(self, each: Contestant) -> None:
        """Bring the loss up to date, if any split has been scored at a new state."""
        scored = [leg.scored for leg in each.legs]
        if not scored or list(map(id, scored)) == list(map(id, each.loss_states)):
            return
        before, each.loss, each.unearned, each.loss_states = each.sound_loss, 0.0, 0.0, scored
        for leg in each.legs:
            assert leg.scored is not None
            each.loss += self.criterion.loss(leg.scored, leg.score)
            each.unearned += self.criterion.unearned(leg.scored, leg.score, leg.sample.profile.unit)
        if not math.isfinite(each.sound_loss):
            each.fail(ValueError("the likelihood is not finite"))
        elif math.isfinite(before):
            each.changes.append(abs(each.sound_loss - before))

    def _step(self, each: Contestant) -> Run[None]:
        """Advance a candidate by one pass, in which its previous state is also scored."""
        each.passes += 1
        try:
            advances = [self._advance(leg) for leg in each.legs]
            yield from together([*map(self._score, each.legs), *advances])
        except FAILURES as error:
            each.fail(error)
        for leg in each.legs:
            if self.criterion.query(leg.point.model) is None:
                leg.scored = leg.point

    def _advance(self, leg: Leg) -> Run[None]:
        """Advance the fit of one split by one pass, starting it first if it was paused."""
        if leg.converged is None and leg.run is None:
            left = max(self.settings.max_iter - len(leg.history), 0)
            size = leg.point.model.n_components - leg.sample.family.background
            settings = replace(self.settings, n_components=size, max_iter=left)
            start = leg.point.successor if left and leg.point.model.exact else leg.point.model
            leg.run = fit(leg.sample, settings, start, self.rng, leg.observe)
            leg.resume(None)
        if leg.pending:
            leg.resume((yield from leg.split.fitted(leg.pending)))

    def _score(self, leg: Leg) -> Run[None]:
        point = leg.point
        if leg.scored is not point and (query := self.criterion.query(point.model)):
            (leg.score,) = yield from leg.split.judging([query])
        leg.scored = point


def _should_wait(each: Contestant, ranked: Sequence[Contestant]) -> bool:
    """Whether a candidate is two sizes or more above the best, on data larger than the sample.

    Its extra components are then too faint for the sample, and slow to fit. If they are real, the
    size in between will take the lead first.
    """
    leader, (leg, *_) = ranked[0], each.legs
    return (
        not leg.sample.is_all
        and leg.point.model.n_parameters > leader.legs[0].point.model.n_parameters
        and any(leader.components < other.components < each.components for other in ranked)
    )


def _candidate_fit(legs: Sequence[Leg | None], candidates: Sequence[Candidate]) -> Contestant:
    """Join a candidate's fits, with a generous estimate of what its first steps will gain."""
    each = Contestant(candidates[0].components, [leg for leg in legs if leg])
    change = 0.0
    for leg, candidate in zip(legs, candidates, strict=True):
        if leg is None or candidate.best is None:
            return each.fail(candidate.error or ValueError("no start has a finite likelihood"))
        if candidate.subset.is_all:
            change += min(candidate.best.pace, candidate.gain_bound / _GAIN_FACTOR)
        else:
            try:
                change += abs(leg.point.promise)
            except FAILURES as error:
                return each.fail(error)
            change += 2 * flattery(candidate.subset, leg.point.model) / _GAIN_FACTOR
        # The labels' certainty moves even where the likelihood is flat.
        if leg.score is not None:
            change += 0.1 * abs(leg.score[2]) / _GAIN_FACTOR
    each.changes.append(change)
    return each
