"""The likelihood of all the rows, as a sample and the last few passes predict it.

Let F and f be the E-step statistics of all rows and of the sample, under the natural parameters n.
After a pass at n0, the surrogate's statistics are

    F(n0) + (1 - damping) (f(n) - f(n0) + B (n - n0)).

At n0 these are exact, so every fixed point is one of EM on all rows. B is the least symmetric
matrix that explains the sample's error at earlier passes (Powell's update). At a damping of 1 the
sample has no say, and the maximum is a plain EM step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Run
from daskmix.fitting.accelerated import Accelerated, State
from daskmix.fitting.chart import Chart
from daskmix.fitting.points import Point
from daskmix.fitting.secants import Secants
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Expectation, Model

_MOST_STEPS = 60


class Proposal(NamedTuple):
    step: Floats
    gain: float
    reached: bool
    """Whether the steps sufficed."""


class Surrogate:
    """``state`` is that of ``point`` in the ``chart``. The ``lessons`` are other passes' points."""

    def __init__(
        self, point: Point, state: State, chart: Chart, sample: Subset, lessons: Sequence[Point]
    ) -> None:
        self._point, self._state, self._chart, self._sample = point, state, chart, sample
        self._base, *seen = sample.engine.answer([each.model for each in (point, *lessons)])
        self._errors, self._steps = np.zeros((2, len(lessons), chart.size))
        here = state.position + state.residual - chart.flatten(self._base.statistics)
        for i, (lesson, own) in enumerate(zip(lessons, seen, strict=True)):
            turn = chart.natural(lesson.model) - state.natural
            step = chart.flatten(lesson.model.origin or own.statistics) - state.position
            if (length := float(turn @ step)) > 0:
                error = chart.flatten(lesson.expectation.statistics) - chart.flatten(own.statistics)
                error -= here + self._bend(turn)
                self._steps[i] = step / length
                self._errors[i] = error - 0.5 * float(error @ turn) * self._steps[i]

    def _bend(self, turn: Floats) -> Floats:
        return (self._steps @ turn) @ self._errors + (self._errors @ turn) @ self._steps

    def maximum(
        self,
        residual: Floats,
        damping: float,
        secants: Secants,
        venture: float,
        most: int = _MOST_STEPS,
    ) -> Proposal | None:
        """The way to the top, were ``residual`` the EM step. None if it leads off this hill.

        It may go up a slope that steepens, for about ``venture`` nats.
        """
        chart, state, base, trust = self._chart, self._state, self._base, 1 - damping
        known, floored = self._point.expectation, self._point.successor.degenerate
        offset = state.position + residual - trust * chart.flatten(base.statistics)

        def corrected(model: Model, seen: Expectation) -> Point:
            turn = chart.natural(model) - state.natural
            bent = trust * self._bend(turn)
            rise = trust * (seen.log_likelihood - base.log_likelihood) + turn @ (offset + bent / 2)
            statistics = chart.unflatten(trust * chart.flatten(seen.statistics) + offset + bent)
            return Point(model, Expectation(known.log_likelihood + rise, known.counts, statistics))

        def evaluate(model: Model) -> Run[Point]:
            return corrected(model, *(yield [model]))

        start = corrected(self._point.model, base)
        inner = Accelerated(start, evaluate, (chart, secants))
        gradient = (inner.state or state).gradient
        for steps in range(most):
            self._sample.drive(inner.step())
            if (inner.point.successor.degenerate > floored).any():
                return None
            gain = inner.point.gain_over(start)
            step = chart.flatten(inner.point.expectation.statistics) - state.position
            if steps >= 3 and gain > 8 * float(gradient @ step) + 100 * start.rounding:
                # More than the slope promises: the way off a plateau, or a hill of the sample's.
                if gain > 4 * venture:
                    return None
                if gain > venture:
                    return Proposal(step, gain, False)
            stalled = steps >= 15 and sum(inner.gains) <= 0.003 * gain
            if stalled or inner.gap(0) <= max(0.03 * gain, start.rounding):
                return Proposal(step, gain, True)
        return Proposal(step, gain, False)
