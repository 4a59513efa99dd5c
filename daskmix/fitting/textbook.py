"""Textbook EM: an M-step, then one pass for the E-step."""

import math

from daskmix.core.queries import Run
from daskmix.fitting.points import Evaluate, Point, evaluate

_HALVINGS = 12


def em_step(point: Point, evaluate: Evaluate) -> Run[Point]:
    """One EM step. If a term's Newton step overshoots, it is halved until the objective rises."""
    model = point.successor
    for _ in range(_HALVINGS):
        reached = yield from evaluate(model)
        if point.model.exact or reached.gain_over(point) >= -point.rounding:
            break
        model = point.model.toward(model, 0.5)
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
            promise = self.point.promise
            if not self.point.model.exact and promise < -self.point.rounding:
                promise = -promise  # a step that overshoots shows that there is more to gain
            self._promises = [*self._promises[-3:], promise]
            self._previous = None
        promises = self._promises
        if promises and promises[-1] <= 1e-6 * self.point.rounding:
            return 0.0
        if len(promises) < 4 or min(promises) <= 0:
            return math.inf
        first, _, ratio = (promises[i + 1] / promises[i] for i in range(3))
        ratio += 4 * max(ratio - first, 0)  # while it still rises, slower directions are to come
        return 4 * promises[-1] / (1 - ratio) if ratio < 1 else math.inf
