"""Textbook EM: an M-step, then one pass for the E-step."""

import math

from daskmix.core.queries import Run
from daskmix.fitting.chart import Chart
from daskmix.fitting.points import Evaluate, Point, evaluate

_HALVINGS = 12


def em_step(point: Point, evaluate: Evaluate) -> Run[Point]:
    """One EM step. If a term's Newton step overshoots, it is halved until the objective rises."""
    fraction = 1.0
    for _ in range(_HALVINGS):
        reached = yield from evaluate(point.model.toward(point.successor, fraction))
        if point.model.exact or reached.gain_over(point) >= -point.rounding:
            break
        fraction /= 2
    return reached


class Textbook:
    """Gains shrink by a steady ratio near a maximum, so their sum estimates the gap (Aitken)."""

    def __init__(self, point: Point) -> None:
        self.point = point
        self._previous: Point | None = None
        self._promises: list[float] = []

    def step(self) -> Run[None]:
        self._previous = self.point
        self.point = yield from em_step(self.point, evaluate)

    def gap(self, tol: float) -> float:
        if self._previous is not None:
            self._promises = [*self._promises[-3:], _promise(self.point)]
            self._previous = None
        promises = self._promises
        if promises and promises[-1] <= 1e-6 * self.point.rounding:
            return 0.0
        if len(promises) < 4 or min(promises) <= 0:
            return math.inf
        first, _, ratio = (promises[i + 1] / promises[i] for i in range(3))
        ratio += 4 * max(ratio - first, 0)  # while it still rises, slower directions are to come
        return 4 * promises[-1] / (1 - ratio) if ratio < 1 else math.inf


def _promise(point: Point) -> float:
    """The least that the next step gains. Unlike a difference of likelihoods, it is precise."""
    chart, (model, expectation) = Chart(point), (point.model, point.expectation)
    change = chart.natural(point.successor) - chart.natural(model)
    penalty = point.successor.penalty(expectation.counts) - model.penalty(expectation.counts)
    return float(change @ chart.flatten(expectation.statistics)) - penalty
