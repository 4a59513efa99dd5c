"""Accelerated EM on all rows, whose proposals come from a sample that the last pass corrects.

Let F and f be the E-step statistics of all rows and of the sample, under the parameters that the
statistics s imply. After a pass at s0, the solver finds in memory a fixed point of

    s = F(s0) + (1 - damping) (f(s) - f(s0)).

At s = s0 this is exact EM, so every fixed point is one of EM on all rows. The solution takes the
place of the EM step in the extrapolation. Damping rises where the sample misleads, and at 1 the
sample has no say.
"""

import math

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Run
from daskmix.fitting.accelerated import Accelerated, State
from daskmix.fitting.gathering import gather
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.secants import Secants
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Expectation, Model

_INNER_STEPS = 60


class Corrected(Accelerated):
    """``sample`` is weighted to stand for all rows."""

    def __init__(self, point: Point, sample: Subset, rng: np.random.Generator) -> None:
        super().__init__(point, self._pass)
        self._sample, self._rng = sample, rng
        self._noise = 1 / math.sqrt(max(len(sample.tile), 4))  # the sample's error in curvature
        self._damping, self._held = self._noise / 4, 0
        self._inner = self.chart, Secants(self.chart.size)
        self._passes, self._next_draw = 0, 1

    def _pass(self, model: Model) -> Run[Point]:
        """Evaluate on all rows. If the sample no longer suits the model, draw another meanwhile."""
        self._passes += 1
        if self._damping < 8 * self._noise or self._passes < self._next_draw:
            return (yield from evaluate(model))
        point, _, drawn = yield from gather(model, self._sample, self._rng)
        if point.gain_over(self.point) >= 0:
            self._sample, self._next_draw, self._held = drawn, 2 * self._passes + 1, 0
            self._damping = min(self._damping, 16 * self._noise)
        return point

    def _gap(self, state: State) -> float:
        slope = abs(float(state.gradient @ self._aim(state)))
        flattest = min(self.secants.flattest, self._inner[1].flattest - self._damping)
        gap = slope * (1 + self._damping / max(flattest, 1e-3))  # damping hides flat directions
        # On the way to a boundary, such as a rate of zero, the slope stays while the gains vanish.
        return min(gap, 20 * abs(sum(self.gains))) if len(self.gains) == self.gains.maxlen else gap

    def _judge(self, gain: float, slope: float) -> None:
        if not gain > slope / 16 - self.point.rounding:
            self._damping, self._held = min(max(4 * self._damping, self._noise), 1), 1
        elif self._held:
            self._held -= 1
        else:
            self._damping /= 2

    def _amplify(self, residual: Floats) -> Floats:
        assert self.state is not None
        if self._inner[0] is not self.chart:
            self._inner = self.chart, Secants(self.chart.size)
        (base,) = self._sample.engine.answer([self.point.model])
        while self._damping < 1:
            if (step := self._solve(self.state, residual, base)) is not None:
                return step
            self._inner[1].clear()
            self._damping, self._held = (
                min(max(3 * self._damping, self._noise), 1),
                min(self._passes, 3),
            )
        return super()._amplify(residual)

    def _solve(self, state: State, residual: Floats, base: Expectation) -> Floats | None:
        """The step to the corrected fixed point. None if it leads to a floor or another hill."""
        chart, known, trust = self.chart, self.point.expectation, 1 - self._damping
        offset = state.position + residual - trust * chart.flatten(base.statistics)

        def corrected(model: Model, seen: Expectation) -> Point:
            rise = trust * (seen.log_likelihood - base.log_likelihood)
            rise += float((chart.natural(model) - state.natural) @ offset)
            statistics = chart.unflatten(trust * chart.flatten(seen.statistics) + offset)
            return Point(model, Expectation(known.log_likelihood + rise, known.counts, statistics))

        def evaluate_corrected(model: Model) -> Run[Point]:
            return corrected(model, *(yield [model]))

        start = corrected(self.point.model, base)
        inner = Accelerated(start, evaluate_corrected, self._inner)
        gradient = state.gradient if inner.state is None else inner.state.gradient
        for steps in range(_INNER_STEPS):
            self._sample.drive(inner.step())
            if (inner.point.successor.degenerate > self.point.successor.degenerate).any():
                return None
            gain = inner.point.gain_over(start)
            step = chart.flatten(inner.point.expectation.statistics) - state.position
            if steps >= 3 and gain > 8 * float(gradient @ step) + 100 * start.rounding:
                return None  # on this hill, the gain would be less than the slope promises
            if inner.gap(0) <= max(0.3 * gain, start.rounding):
                break
            if steps >= 15 and sum(inner.gains) <= 0.03 * gain:
                break
        return step
