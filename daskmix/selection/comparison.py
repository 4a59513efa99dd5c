"""Comparing the screened candidates on all the rows, in passes that they share.

A first pass gives every candidate its exact criterion, so no comparison rests on the sample. After
that, a candidate is fitted further for as long as it is the best or could become so.

The best candidate is also fitted from scratch, exactly as ``fit`` would fit it, and keeps the
better of its two fits. So the winner is never worse than a plain fit of its size.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Part
from daskmix.core.queries import Query, Run, T, together
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.em.loop import Observer
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample
from daskmix.search import plan
from daskmix.search.labels import number_by_known_labels
from daskmix.search.settings import Settings
from daskmix.selection.criteria import Criterion
from daskmix.selection.screening import FAILURES, Candidate

TIE = 0.01
"""Losses this close, in nats, are equal, and the earlier candidate is preferred."""
_GAIN_FACTOR = 15  # a fit is assumed to have at most this many times its recent gain left
_MOST_AT_ONCE = 20  # fits, each of which holds a sample of its own

PlainFit = Callable[[tuple[Part, ...], int, Observer], Run[plan.Outcome]]
"""A function that fits a gate and a family with so many components, exactly as ``fit`` would."""


class Split(Protocol):
    """The training rows and the test rows of one comparison. They may be the same rows."""

    @property
    def sample(self) -> Subsample:
        """A sample of the training rows."""

    def ask_training(self, queries: list[Query]) -> Run[list[Any]]:
        """Answer the queries on the training rows."""

    def ask_test(self, queries: list[Query]) -> Run[list[Any]]:
        """Answer the queries on the test rows."""


@dataclass(frozen=True)
class AllRows:
    """The split of an information criterion, which trains and tests on all the rows."""

    sample: Subsample

    def ask_training(self, queries: list[Query]) -> Run[list[Any]]:
        return (yield queries)

    ask_test = ask_training


def on_training_rows(split: Split, run: Run[T]) -> Run[T]:
    """Run an algorithm on the training rows of a split."""
    answers: Any = None
    while True:
        try:
            queries = run.send(answers)
        except StopIteration as stop:
            return stop.value
        answers = yield from split.ask_training(queries)


@dataclass(eq=False)
class SplitFit:
    """A candidate's fit to the training rows of one split, which can be paused and resumed."""

    split: Split
    sample: Subsample
    state: EMState
    """The latest model, with its E-step over all the training rows."""
    on_all_rows: bool
    score: Floats | None = None
    scored: EMState | None = None
    """The state that ``score`` belongs to."""
    converged: bool | None = None
    """None until the fit has ended."""
    history: list[float] = field(default_factory=list)
    run: Run[plan.Outcome] | None = None
    pending: list[Query] = field(default_factory=list)
    """The queries that ``run`` is waiting on."""

    def resume(self, answers: Any) -> None:
        """Send the answers to the fit, and keep its next queries or its outcome."""
        assert self.run is not None
        try:
            self.pending = self.run.send(answers)
        except StopIteration as stop:
            self.state, self.converged = stop.value
            self.on_all_rows = True
            self.pause()

    def pause(self) -> None:
        self.run, self.pending = None, []

    def observe(self, state: EMState, remaining_gain: float) -> None:
        self.state, self.on_all_rows = state, True
        self.history.append(state.expectation.log_likelihood)


@dataclass(eq=False)
class CandidateFit:
    """A candidate on all the rows, with a fit for each split, or with none if it failed."""

    components: int
    fits: list[SplitFit]
    error: Exception | None = None
    loss: float = math.inf
    penalty: float = 0.0
    """The degeneracy penalty."""
    passes: int = 0
    changes: deque[float] = field(default_factory=lambda: deque(maxlen=2))
    """The last two changes in the adjusted loss."""
    loss_states: list[EMState | None] = field(default_factory=list)
    """The states, one for each split, from which ``loss`` was computed."""
    plain: "CandidateFit | None" = None
    """The same candidate fitted from scratch, once it has come near the lead."""

    @property
    def better(self) -> "CandidateFit":
        """The plain fit, once it has ended, unless this one is both likelier and ranked higher."""
        plain = self.plain
        if plain is None or not plain.fits or not plain.finished:
            return self
        ahead = self.adjusted_loss < plain.adjusted_loss - TIE
        return self if ahead and self.log_likelihood > plain.log_likelihood else plain

    @property
    def log_likelihood(self) -> float:
        return self.fits[0].state.expectation.log_likelihood if self.fits else -math.inf

    @property
    def adjusted_loss(self) -> float:
        """The loss plus the degeneracy penalty, by which candidates are ranked."""
        return self.loss + self.penalty

    @property
    def gain_bound(self) -> float:
        """A bound on the remaining gain. On large data it tightens as the passes go by."""
        tightening = 0 if self.fits[0].sample.is_all_rows else max(self.passes - 3, 0)
        return max(_GAIN_FACTOR - tightening, 2) * sum(self.changes)

    @property
    def finished(self) -> bool:
        return all(fit.converged is not None and fit.scored is fit.state for fit in self.fits)

    def fail(self, error: Exception) -> "CandidateFit":
        self.fits, self.error, self.loss, self.penalty = [], error, math.inf, 0.0
        return self


def best_candidate(candidate_fits: Sequence[CandidateFit]) -> CandidateFit:
    """The finished candidate of the lowest adjusted loss, and the earliest among ties."""
    least = min(each.adjusted_loss for each in candidate_fits)
    return next(
        each
        for each in candidate_fits
        if each.fits and each.finished and each.adjusted_loss <= least + TIE
    )


@dataclass
class Comparison:
    """Fits the candidates side by side until none can overtake the best."""

    criterion: Criterion
    settings: Settings
    rng: np.random.Generator
    report: Callable[[int], None]
    """Is called before each round with the number of candidates that are still running."""

    plain_fit: PlainFit | None = None
    """None if the winner is to be fitted anew in any case."""

    def run(
        self, splits: Sequence[Split], screened: Sequence[Sequence[Candidate]]
    ) -> Run[list[CandidateFit]]:
        """Compare the candidates. ``screened`` has a list of all of them for each split."""
        fits = yield from together(list(map(self._first_pass, splits, screened)))
        by_candidate = (zip(*each, strict=True) for each in (fits, screened))
        candidate_fits = list(map(_candidate_fit, *by_candidate))
        while running := self._running(candidate_fits):
            self.report(len(running))
            yield from together([self._step(each) for each in running])
        return [each.better for each in candidate_fits]

    def _first_pass(
        self, split: Split, candidates: Sequence[Candidate]
    ) -> Run[list[SplitFit | None]]:
        """Evaluate the screened fits on all the rows."""
        usable = [each for each in candidates if each.best]
        states = yield from on_training_rows(split, together(list(map(_first_state, usable))))
        fits = {
            each: SplitFit(split, each.sample, state, each.rows.is_all_rows)
            for each, state in zip(usable, states, strict=True)
        }
        yield from together([self._score(fit) for fit in fits.values()])
        return [fits.get(each) for each in candidates]

    def _running(self, candidate_fits: list[CandidateFit]) -> list[CandidateFit]:
        """The fits to step next. The others are paused to free memory, and may resume."""
        for each in filter(None, [*candidate_fits, *(each.plain for each in candidate_fits)]):
            self._update_loss(each)
        alive = [each for each in candidate_fits if each.better.fits]
        if not (ranked := sorted(alive, key=lambda each: each.better.adjusted_loss)):
            return []
        lead, leader = ranked[0].better.adjusted_loss + TIE, ranked[0].better.fits[0]
        ready = [each for each in ranked if each.fits and not _should_wait(each, ranked)]
        unfinished = [each for each in ready if not each.finished]
        promising = [each for each in unfinished if each.adjusted_loss - each.gain_bound <= lead]
        # One that has begun keeps its place, or it would lose what its solver has learned.
        promising[1:] = sorted(
            promising[1:], key=lambda each: not any(fit.run for fit in each.fits)
        )
        # Where a plain fit has beaten the screening, it may do as much for the others.
        margin = max(map(_gain_of_plain_fit, ranked))
        near = [each for each in ready if each.better.adjusted_loss - margin <= lead]
        kin = [each for each in ready if each.fits[0].sample.parts == leader.sample.parts]
        if _gain_of_plain_fit(ranked[0]) > self._component_cost(ranked[0].better):
            near += [each for each in kin if each not in near]  # the whole curve is in doubt
        running = [*self._plain_fits(near), *promising]
        if not leader.sample.is_all_rows:
            # Grown on the sample, the next size may have spent its component on noise.
            above = [each for each in kin if each.components == ranked[0].components + 1]
            running += [
                plain
                for plain in self._plain_fits([each for each in above if each not in near])
                if len(plain.fits[0].history) < 2 or plain.adjusted_loss - plain.gain_bound <= lead
            ]
        if running:  # the passes are made anyway, so they may as well smooth the curve
            running += [
                each
                for each in kin
                if each in unfinished
                and each not in promising
                and each.changes[-1] > self._component_cost(each)
            ]
        running = running[: _MOST_AT_ONCE // len(ranked[0].better.fits)]
        for each in candidate_fits:
            for fit in each.fits if each not in running else ():
                fit.pause()
        return running

    def _component_cost(self, each: CandidateFit) -> float:
        model = each.fits[0].state.model
        return self.criterion.parameter_penalty * model.n_parameters / model.n_components

    def _plain_fits(self, candidate_fits: list[CandidateFit]) -> list[CandidateFit]:
        """The unfinished plain fits of these candidates. Any that are missing are set up."""
        for each in candidate_fits:
            if self.plain_fit and each.plain is None:
                fit = replace(each.fits[0], converged=None, history=[], pending=[])
                fit.run = self.plain_fit(fit.sample.parts, each.components, fit.observe)
                each.plain = CandidateFit(each.components, [fit])
        return [each.plain for each in candidate_fits if each.plain and not each.plain.finished]

    def _update_loss(self, each: CandidateFit) -> None:
        """Bring the loss up to date, if any split has been scored at a new state."""
        scored = [fit.scored for fit in each.fits]
        if not scored or list(map(id, scored)) == list(map(id, each.loss_states)):
            return
        before, each.loss, each.penalty, each.loss_states = each.adjusted_loss, 0.0, 0.0, scored
        for fit in each.fits:
            assert fit.scored is not None
            each.loss += self.criterion.loss(fit.scored, fit.score)
            each.penalty += self.criterion.degeneracy_penalty(
                fit.scored, fit.score, fit.sample.data_summary.unit
            )
        if not math.isfinite(each.adjusted_loss):
            each.fail(ValueError("the likelihood is not finite"))
        elif math.isfinite(before):
            each.changes.append(abs(each.adjusted_loss - before))

    def _step(self, each: CandidateFit) -> Run[None]:
        """Advance a candidate by one pass, in which its previous state is also scored."""
        each.passes += 1
        try:
            advances = [self._advance(fit) for fit in each.fits]
            yield from together([*map(self._score, each.fits), *advances])
        except FAILURES as error:
            each.fail(error)
        for fit in each.fits:
            if self.criterion.query(fit.state.model) is None:
                fit.scored = fit.state

    def _advance(self, fit: SplitFit) -> Run[None]:
        """Advance the fit of one split by one pass, starting it first if it was paused."""
        if fit.converged is None and fit.run is None:
            left = max(self.settings.max_iter - len(fit.history), 0)
            size = fit.state.model.n_components - fit.sample.family.background
            settings = replace(self.settings, n_components=size, max_iter=left)
            start = fit.state.next_model if left and fit.state.model.exact else fit.state.model
            fit.run = plan.fit(fit.sample, settings, start, self.rng, fit.observe)
        if fit.run and not fit.pending:
            fit.resume(None)
        if fit.pending:
            fit.resume((yield from fit.split.ask_training(fit.pending)))

    def _score(self, fit: SplitFit) -> Run[None]:
        state = fit.state
        if fit.scored is not state and (query := self.criterion.query(state.model)):
            (fit.score,) = yield from fit.split.ask_test([query])
        fit.scored = state


def _should_wait(each: CandidateFit, ranked: Sequence[CandidateFit]) -> bool:
    """Whether a candidate is two sizes or more above the best, on data larger than the sample.

    Its extra components are then too faint for the sample, and slow to fit. If they are real, the
    size in between will take the lead first.
    """
    leader, (fit, *_) = ranked[0].better, each.fits
    return (
        not fit.sample.is_all_rows
        and fit.state.model.n_parameters > leader.fits[0].state.model.n_parameters
        and any(leader.components < other.components < each.components for other in ranked)
    )


def _gain_of_plain_fit(each: CandidateFit) -> float:
    if not each.fits or (plain := each.better) is each:
        return 0.0
    gains = plain.log_likelihood - each.log_likelihood, each.adjusted_loss - plain.adjusted_loss
    return max(min(gains), 0.0)


def _first_state(candidate: Candidate) -> Run[EMState]:
    """The screened fit with its E-step over all the rows."""
    if candidate.best and candidate.rows.is_all_rows:
        return candidate.best.state
    model = candidate.model
    if candidate.sample.tile.has(KNOWN_LABELS):
        model = yield from number_by_known_labels(model, candidate.sample)
    return (yield from evaluate(model))


def _candidate_fit(
    fits: Sequence[SplitFit | None], candidates: Sequence[Candidate]
) -> CandidateFit:
    """Join a candidate's fits, with a generous estimate of what its first steps will gain."""
    each = CandidateFit(candidates[0].components, [fit for fit in fits if fit])
    change = 0.0
    for fit, candidate in zip(fits, candidates, strict=True):
        if fit is None or candidate.best is None:
            return each.fail(candidate.error or ValueError("no start has a finite likelihood"))
        if candidate.rows.is_all_rows:
            change += candidate.best.recent_gain
        else:
            try:
                change += abs(fit.state.guaranteed_gain)
            except FAILURES as error:
                return each.fail(error)
            model, found = candidate.model, candidate.best.state.expectation
            noise = candidate.rows.sampling_noise(model, found.counts, found.row_weights)
            change += 4 * float(noise.sum()) / _GAIN_FACTOR
        # The labels' certainty moves even where the likelihood is flat.
        if fit.score is not None:
            change += 0.1 * abs(fit.score[2]) / _GAIN_FACTOR
    each.changes.append(change)
    return each
