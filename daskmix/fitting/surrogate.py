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


class SurrogateStep(NamedTuple):
    """The step to a surrogate's maximum, and the gain that it predicts."""

    step: Floats
    gain: float
    reached: bool
    """Whether the maximum was reached within the limit on steps."""


class Surrogate:
    """The surrogate about ``state``, whose vector form in ``coordinates`` is ``iterate``.

    ``past`` holds the states of other full passes, from which the matrix B is estimated.
    """

    def __init__(
        self, point: Point, state: State, chart: Chart, sample: Subset, past: Sequence[Point]
    ) -> None:
        self._point, self._state = point, state
        self._chart, self._sample = chart, sample
        self._base, *seen = sample.engine.answer([each.model for each in (point, *past)])
        self._errors, self._steps = np.zeros((2, len(past), chart.size))
        here = state.position + state.residual - chart.flatten(self._base.statistics)
        for i, (earlier, own) in enumerate(zip(past, seen, strict=True)):
            natural_step = chart.natural(earlier.model) - state.natural
            step = chart.flatten(earlier.model.origin or own.statistics) - state.position
            if (length := float(natural_step @ step)) > 0:
                error = chart.flatten(earlier.expectation.statistics) - chart.flatten(
                    own.statistics
                )
                error -= here + self._correction(natural_step)
                self._steps[i] = step / length
                self._errors[i] = error - 0.5 * float(error @ natural_step) * self._steps[i]

    def _correction(self, natural_step: Floats) -> Floats:
        """The product of B with a change in the natural parameters."""
        return (self._steps @ natural_step) @ self._errors + (
            self._errors @ natural_step
        ) @ self._steps

    def maximum(
        self,
        residual: Floats,
        damping: float,
        secants: Secants,
        convex_gain: float,
        max_steps: int = _MOST_STEPS,
    ) -> SurrogateStep | None:
        """Maximise the surrogate by accelerated EM, taking ``residual`` as the exact EM step.

        Returns None if the path makes a component degenerate, or seems to lead to another local
        maximum. Where the slope steepens, it is followed for about ``convex_gain`` nats.
        """
        chart, state, base = self._chart, self._state, self._base
        trust = 1 - damping
        known, floored = self._point.expectation, self._point.successor.degenerate
        offset = state.position + residual - trust * chart.flatten(base.statistics)

        def corrected(model: Model, seen: Expectation) -> Point:
            natural_step = chart.natural(model) - state.natural
            correction = trust * self._correction(natural_step)
            rise = trust * (seen.log_likelihood - base.log_likelihood) + natural_step @ (
                offset + correction / 2
            )
            statistics = chart.unflatten(
                trust * chart.flatten(seen.statistics) + offset + correction
            )
            return Point(model, Expectation(known.log_likelihood + rise, known.counts, statistics))

        def evaluate(model: Model) -> Run[Point]:
            return corrected(model, *(yield [model]))

        start = corrected(self._point.model, base)
        inner = Accelerated(start, evaluate, (chart, secants))
        gradient = (inner.state or state).gradient
        for steps in range(max_steps):
            self._sample.drive(inner.step())
            if (inner.point.successor.degenerate & ~floored).any():
                return None
            gain = inner.point.gain_over(start)
            step = chart.flatten(inner.point.expectation.statistics) - state.position
            if steps >= 3 and gain > 8 * float(gradient @ step) + 100 * start.rounding:
                # The gain exceeds the slope's: this leaves a plateau, or fits the sample's noise.
                if gain > 4 * convex_gain:
                    return None
                if gain > convex_gain:
                    return SurrogateStep(step, gain, False)
            stalled = steps >= 15 and sum(inner.gains) <= 0.003 * gain
            if stalled or inner.gap(0) <= max(0.03 * gain, start.rounding):
                return SurrogateStep(step, gain, True)
        return SurrogateStep(step, gain, False)
