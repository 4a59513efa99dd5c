"""EM accelerated by quasi-Newton extrapolation in the space of sufficient statistics."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Run
from daskmix.fitting.chart import Chart
from daskmix.fitting.points import Evaluate, Point, evaluate
from daskmix.fitting.secants import Secants
from daskmix.fitting.textbook import em_step

_TRIALS = 4  # the most evaluations in one line search
_UNSEEN_CURVATURE = 1e-3  # a direction this flat may not have shown itself yet


class State(NamedTuple):
    """An EM state written as vectors in ``Coordinates``."""

    position: Floats
    """The statistics whose M-step gave the parameters."""
    natural: Floats
    """The natural parameters."""
    gradient: Floats
    """The gradient of the objective, which is the change that an EM step makes in ``natural``."""
    residual: Floats
    """The change in ``position`` that an EM step makes."""


class Accelerated:
    """A solver that extrapolates the statistics, and keeps the result only if it is no worse.

    The M-step turns any statistics into parameters that meet every constraint, so the extrapolation
    needs no constraints of its own. ``like`` gives the coordinates and memory of an earlier solver
    whose problem had nearly the same curvature.
    """

    def __init__(
        self, point: Point, evaluate: Evaluate = evaluate, like: tuple[Chart, Secants] | None = None
    ) -> None:
        self.point, self._evaluate = point, evaluate
        self.gains: deque[float] = deque(maxlen=12)
        self.chart, self.secants = like or (chart := Chart(point), Secants(chart.size))
        self.state: State | None = None
        self._direction: Floats | None = None
        self._accept(point)

    def step(self) -> Run[None]:
        point = self.point
        reached = (yield from self._extrapolate()) or (yield from em_step(point, self._evaluate))
        self.gains.append(reached.gain_over(point))
        self._accept(reached)

    def gap(self, tol: float) -> float:
        if len(self.gains) == self.gains.maxlen and abs(sum(self.gains)) <= self.point.rounding:
            return 0.0
        return math.inf if self.state is None else self._estimate_gain(self.state)

    def _estimate_gain(self, state: State) -> float:
        """The largest of three estimates: from the slope, the curvature and the last gain."""
        if not self.gains:
            return math.inf
        curvature = min(self.secants.flattest, _UNSEEN_CURVATURE)
        em_gain = state.gradient @ state.residual / 2
        slope = state.gradient @ self._full_step(state)
        return max(5 * abs(float(slope)), abs(float(em_gain)) / curvature, self.gains[-1])

    def _full_step(self, state: State) -> Floats:
        """The step to the predicted maximum."""
        if self._direction is None:
            self._direction = self.secants.direction(
                state.gradient, state.residual, self._precondition
            )
        return self._direction

    def _precondition(self, residual: Floats) -> Floats:
        """Scale up the part of the EM step that the L-BFGS memory does not explain."""
        return residual * self.secants.scale

    def _record_trial(self, gain: float, slope: float) -> None:
        """Let a subclass learn from a trial's gain. ``slope`` is twice the predicted gain."""

    def _extrapolate(self) -> Run[Point | None]:
        """Search backwards from the quasi-Newton step towards the EM step. None if all fail."""
        if self.state is None:
            return None
        point, (position, _, gradient, residual) = self.point, self.state
        extra = self._full_step(self.state) - residual
        em_slope, extra_slope = float(gradient @ residual), float(gradient @ extra)
        if not extra_slope:
            return None
        step_size = 1.0
        for _ in range(_TRIALS):
            if not (slope := em_slope + step_size * extra_slope) > em_slope / 2:
                self._record_trial(-math.inf, slope)
                break
            model = point.model.update(
                self.chart.unflatten(position + residual + step_size * extra)
            )
            if (model.degenerate & ~point.successor.degenerate).any():
                step_size /= 3
                continue
            trial = yield from self._evaluate(model)
            gain = trial.gain_over(point)
            self._record_trial(gain, slope)
            if gain >= -point.rounding:
                return trial
            step_size *= min(max(0.1, 0.5 * slope / (slope - gain)), 0.5)  # the top of a parabola
        self.secants.clear()
        return None

    def _accept(self, point: Point) -> None:
        """Make this the current state, and add the step that led to it to the memory."""
        previous, self.point, self.state = self.state, point, None
        self._direction = None
        if point.model.origin is None:
            return
        chart = self.chart
        natural = chart.natural(point.model)
        image = chart.flatten(point.expectation.statistics)
        if chart.outgrown(natural, image):
            self.chart, self.secants = Chart(point), Secants(chart.size)
            return
        position = chart.flatten(point.model.origin)
        self.state = State(
            position, natural, chart.natural(point.successor) - natural, image - position
        )
        if previous is not None:
            self.secants.add(*map(np.subtract, self.state, previous))
