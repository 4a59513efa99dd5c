"""Accelerated EM."""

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

_TRIALS = 4
_UNSEEN_CURVATURE = 1e-3  # a direction this flat may not have shown itself yet


class State(NamedTuple):
    """A point, as vectors of a chart."""

    position: Floats
    """The statistics that gave its parameters."""
    natural: Floats
    gradient: Floats
    """The objective's, by position: the change in ``natural`` that an EM step makes."""
    residual: Floats
    """The change in ``position`` that an EM step makes."""


class Accelerated:
    """Extrapolates in the space of statistics, and keeps a proposal only if it is no worse.

    The M-step turns any statistics into parameters that meet every constraint. ``like`` is the
    memory of a solver whose problem had nearly the same curvature.
    """

    def __init__(
        self, point: Point, evaluate: Evaluate = evaluate, like: tuple[Chart, Secants] | None = None
    ) -> None:
        self.point, self._evaluate = point, evaluate
        self.gains: deque[float] = deque(maxlen=12)
        self.chart, self.secants = like or (chart := Chart(point), Secants(chart.size))
        self.state: State | None = None
        self._direction: Floats | None = None
        self._arrive(point)

    def step(self) -> Run[None]:
        point = self.point
        reached = (yield from self._extrapolate()) or (yield from em_step(point, self._evaluate))
        self.gains.append(reached.gain_over(point))
        self._arrive(reached)

    def gap(self, tol: float) -> float:
        if len(self.gains) == self.gains.maxlen and abs(sum(self.gains)) <= self.point.rounding:
            return 0.0
        return math.inf if self.state is None else self._gap(self.state)

    def _gap(self, state: State) -> float:
        if not self.gains:
            return math.inf
        flattest = min(self.secants.flattest, _UNSEEN_CURVATURE)
        promise, slope = state.gradient @ state.residual / 2, state.gradient @ self._aim(state)
        return max(5 * abs(float(slope)), abs(float(promise)) / flattest, self.gains[-1])

    def _aim(self, state: State) -> Floats:
        """The step to the predicted maximum."""
        if self._direction is None:
            self._direction = self.secants.direction(state.gradient, state.residual, self._amplify)
        return self._direction

    def _amplify(self, residual: Floats) -> Floats:
        """The step to take for an EM step that no past step explains."""
        return residual * self.secants.scale

    def _judge(self, gain: float, slope: float) -> None:
        """Is told what a proposal gained, and twice what it was expected to."""

    def _extrapolate(self) -> Run[Point | None]:
        """Try the proposal, and then points between it and the EM step."""
        if self.state is None:
            return None
        point, (position, _, gradient, residual) = self.point, self.state
        beyond = self._aim(self.state) - residual
        least, more = float(gradient @ residual), float(gradient @ beyond)
        if not more:
            return None
        reach = 1.0
        for _ in range(_TRIALS):
            if not (slope := least + reach * more) > least / 2:
                self._judge(-math.inf, slope)
                break
            model = point.model.update(self.chart.unflatten(position + residual + reach * beyond))
            if (model.degenerate > point.successor.degenerate).any():
                reach /= 3
                continue
            trial = yield from self._evaluate(model)
            gain = trial.gain_over(point)
            self._judge(gain, slope)
            if gain >= -point.rounding:
                return trial
            reach *= min(max(0.1, 0.5 * slope / (slope - gain)), 0.5)  # the top of a parabola
        self.secants.clear()
        return None

    def _arrive(self, point: Point) -> None:
        previous, self.point, self.state = self.state, point, None
        self._direction = None
        if point.model.origin is None:
            return
        chart = self.chart
        natural, image = chart.natural(point.model), chart.flatten(point.expectation.statistics)
        if chart.outgrown(natural, image):
            self.chart, self.secants = Chart(point), Secants(chart.size)
            return
        position = chart.flatten(point.model.origin)
        self.state = State(
            position, natural, chart.natural(point.successor) - natural, image - position
        )
        if previous is not None:
            self.secants.add(*map(np.subtract, self.state, previous))
