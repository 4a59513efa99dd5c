"""Solving on a sample whose statistics are corrected by a pass over all rows.

Let F and f be the E-step statistics of all rows and of the sample, as functions of the natural
parameters n. After a pass at n0, the solver finds in memory a fixed point of

    s = F(n0) + trust * (f(n) - f(n0) + B (n - n0))

and makes the next pass there. At n = n0 this is exact EM, so every fixed point is one of EM on all
rows. B holds what past passes showed of the sample's error in curvature. ``trust`` is 1 until a
proposal disappoints; at 0 the proposal is a plain EM step.
"""

import math
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Engine, Run, drive
from daskmix.fitting.accelerated import Accelerated
from daskmix.fitting.chart import Chart
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.secants import Secants
from daskmix.fitting.textbook import em_step
from daskmix.mixture.model import Expectation, Model

_INNER_STEPS = 150
_MOST_UPDATES = 30
_LEAST_DAMPING = 1e-5


class _Observed(NamedTuple):
    """One model, seen through all rows and through the sample."""

    natural: Floats
    full: Floats
    sample: Floats
    sample_log_likelihood: float
    position: Floats
    """The statistics that gave the model, or the best stand-in for them."""


class _Proposal(NamedTuple):
    model: Model
    position: Floats | None
    gain: float


class Corrected:
    """One pass an iteration. ``sample`` answers for rows that are weighted to stand for all."""

    def __init__(self, point: Point, sample: Engine) -> None:
        self.point, self._sample = point, sample
        self._damping, self._rejections = 0.0, 0
        self._proposal: _Proposal | None = None
        self._restart()

    def _restart(self) -> None:
        self._chart = Chart(self.point)
        self._secants = Secants(self._chart.size)
        self._updates = np.empty((0, 2, self._chart.size))
        self._here = self._observe(self.point, None)
        self._chart.outgrown(self._here.natural, self._here.full)

    def _observe(self, point: Point, position: Floats | None) -> _Observed:
        chart, (seen,) = self._chart, self._sample.answer([point.model])
        full, sample = chart.flatten(point.expectation.statistics), chart.flatten(seen.statistics)
        position = sample if position is None else position
        return _Observed(chart.natural(point.model), full, sample, seen.log_likelihood, position)

    def _bend(self, change: Floats) -> Floats:
        """B times a change in the natural parameters."""
        return (self._updates @ change)[:, ::-1].ravel() @ self._updates.reshape(-1, len(change))

    def _learn(self, there: _Observed) -> None:
        """Make the least symmetric change to B that explains a pass (Powell's update)."""
        here = self._here
        change, step = there.natural - here.natural, there.position - here.position
        length = float(change @ step)
        if length > 0:
            error = (there.full - there.sample) - (here.full - here.sample) - self._bend(change)
            dual = step / length
            update = [[error - 0.5 * float(error @ change) * dual, dual]]
            self._updates = np.concatenate([self._updates[1 - _MOST_UPDATES :], update])

    def _corrected(self, model: Model) -> Run[Point]:
        """The sample's E-step, with the correction added to its statistics and its objective."""
        (seen,) = yield [model]
        here, known, trust = self._here, self.point.expectation, 1 - self._damping
        change = self._chart.natural(model) - here.natural
        bend = self._bend(change)
        statistics = here.full + trust * (self._chart.flatten(seen.statistics) - here.sample + bend)
        rise = trust * (seen.log_likelihood - here.sample_log_likelihood)
        rise += float(change @ (here.full - trust * (here.sample - bend / 2)))
        parts = self._chart.unflatten(statistics)
        return Point(model, Expectation(known.log_likelihood + rise, known.counts, parts))

    def _solve(self, tol: float) -> _Proposal | None:
        """The maximum of the corrected problem, or None if it runs into a floor instead."""
        start, inner = self.point, Accelerated(self.point, self._corrected)
        inner.chart, inner.secants = self._chart, self._secants
        gain = 0.0
        for _ in range(_INNER_STEPS):
            if (inner.point.successor.degenerate > start.successor.degenerate).any():
                self._secants.clear()
                return None
            drive(inner.step(), self._sample)
            gain = inner.point.gain_over(start)
            if inner.gap(tol) <= max(tol, start.rounding, 0.02 * gain):
                break
        same_chart = inner.chart is self._chart
        return _Proposal(inner.point.model, inner.position if same_chart else None, gain)

    def _propose(self, tol: float) -> _Proposal:
        while self._proposal is None:
            self._proposal = self._solve(tol)
            if self._proposal is None and self._damping >= 1:
                self._proposal = _Proposal(self.point.successor, self._here.full, math.inf)
            elif self._proposal is None:
                self._damping = min(max(4 * self._damping, 0.004), 1)
        return self._proposal

    def gap(self, tol: float) -> float:
        """Damping hides the flat directions, so a small gain counts only once it is lifted."""
        proposal = self._propose(tol)
        while self._damping and 2 * proposal.gain <= max(tol, self.point.rounding):
            damping = self._damping
            self._damping = damping / 8 * (damping > _LEAST_DAMPING)
            if (bolder := self._solve(tol)) is None:  # that way lies only the sample's collapse
                self._damping = damping
                break
            proposal = self._proposal = bolder
        return 2 * max(proposal.gain, 0)

    def step(self) -> Run[None]:
        point, here = self.point, self._here
        if self._rejections >= 2:
            self._rejections, self._proposal = 0, None
            reached = yield from em_step(point, evaluate)
            self._accept(reached, self._observe(reached, here.full))
            return
        proposal, self._proposal = self._propose(0.0), None
        trial = yield from evaluate(proposal.model)
        there, gain = self._observe(trial, proposal.position), trial.gain_over(point)
        if not math.isfinite(gain):
            self._damping = min(max(4 * self._damping, 0.1), 1)
        elif gain < proposal.gain / 4 - point.rounding:
            length = float((there.natural - here.natural) @ (there.position - here.position))
            missed = (proposal.gain - gain) / length if length > 0 else 1
            self._damping = min(max(2 * self._damping, min(missed, 0.5)), 1)
        elif gain > proposal.gain * 0.75:
            self._damping = self._damping / 4 * (self._damping > _LEAST_DAMPING)
        if gain > -2 * abs(proposal.gain):  # a wild miss says little of the curvature here
            self._learn(there)
        if gain >= -point.rounding:
            self._accept(trial, there)
        else:
            self._rejections += 1

    def _accept(self, point: Point, observed: _Observed) -> None:
        self.point, self._here, self._rejections = point, observed, 0
        if self._chart.outgrown(observed.natural, observed.full):
            self._restart()
