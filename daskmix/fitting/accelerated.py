"""Accelerated EM, for rows that are cheap to pass over."""

import math
from collections import deque

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Run
from daskmix.fitting.chart import Chart
from daskmix.fitting.points import Evaluate, Point, evaluate
from daskmix.fitting.secants import Secants
from daskmix.fitting.textbook import em_step

_TRIALS = 4
_UNSEEN_CURVATURE = 1e-3  # a direction this flat may not have shown itself yet


class Accelerated:
    """Extrapolates in the space of statistics, and keeps a proposal only if it is no worse.

    The M-step turns any statistics into parameters that meet every constraint. ``position`` holds
    the statistics that gave the current parameters, once those are known.
    """

    def __init__(self, point: Point, evaluate: Evaluate = evaluate) -> None:
        self.point, self._evaluate = point, evaluate
        self.gains: deque[float] = deque(maxlen=12)
        self._restart()

    def _restart(self) -> None:
        self.chart = Chart(self.point)
        self.position: Floats | None = None
        self._state: Floats = np.empty(0)
        self.secants = Secants(self.chart.size)

    def step(self) -> Run[None]:
        point = self.point
        found = (yield from self._extrapolate()) if self.position is not None else None
        if found is None:
            position = self.chart.flatten(point.expectation.statistics)
            found = (yield from em_step(point, self._evaluate)), position
        self.gains.append(found[0].gain_over(point))
        self._arrive(*found)

    def _extrapolate(self) -> Run[tuple[Point, Floats] | None]:
        """Try the proposal, and then points between it and the EM step."""
        if not len(self.secants):
            return None
        point, (position, _, _, residual), reach = self.point, self._state, 1.0
        for _ in range(_TRIALS):
            slope = reach * self._slope
            if not slope > self._promise:
                break
            target = position + residual + reach * (self._direction - residual)
            model = point.model.update(self.chart.unflatten(target))
            if (model.degenerate > point.successor.degenerate).any():
                reach /= 3
                continue
            trial = yield from self._evaluate(model)
            gain = trial.gain_over(point)
            if gain >= -point.rounding:
                return trial, target
            reach *= min(max(0.1, 0.5 * slope / (slope - gain)), 0.5)  # the top of a parabola
        self.secants.clear()
        return None

    def _arrive(self, point: Point, position: Floats) -> None:
        chart, self.point = self.chart, point
        natural = chart.natural(point.model)
        if chart.outgrown(natural, position):
            self._restart()
            return
        gradient = chart.natural(point.successor) - natural
        residual = chart.flatten(point.expectation.statistics) - position
        state = np.array([position, natural, gradient, residual])
        if self.position is not None:
            self.secants.add(state - self._state)
        self.position, self._state = position, state
        self._direction = self.secants.direction(gradient, residual) if self.secants else residual
        self._slope, self._promise = (
            float(gradient @ self._direction),
            float(gradient @ residual) / 2,
        )

    def gap(self, tol: float) -> float:
        gains = self.gains
        if len(gains) == gains.maxlen and abs(sum(gains)) <= self.point.rounding:
            return 0.0
        if self.position is None or not gains:
            return math.inf
        flattest = min(self.secants.flattest, _UNSEEN_CURVATURE)
        return max(5 * abs(self._slope), abs(self._promise) / flattest, gains[-1])
