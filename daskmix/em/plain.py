"""Plain EM (Dempster, Laird and Rubin 1977): an M-step, then one pass for the E-step."""

import math

from daskmix.core.queries import Run
from daskmix.em.state import EMState, Evaluate, evaluate

_HALVINGS = 12


def em_step(state: EMState, evaluate: Evaluate) -> Run[EMState]:
    """Take one EM step. If a term's Newton step overshoots, halve it until the objective rises."""
    model = state.next_model
    for _ in range(_HALVINGS):
        reached = yield from evaluate(model)
        if state.model.exact or reached.gain_over(state) >= -state.rounding_error:
            break
        model = state.model.toward(model, 0.5)
    return reached


class PlainEM:
    """EM without acceleration.

    Near a maximum the gains shrink by a steady ratio, so the sum of that geometric series estimates
    the remaining gain (Aitken's stopping rule).
    """

    def __init__(self, state: EMState) -> None:
        self.state = state
        self._previous: EMState | None = None
        self._gains: list[float] = []

    def step(self) -> Run[None]:
        self._previous = self.state
        self.state = yield from em_step(self.state, evaluate)

    def remaining_gain(self, tol: float) -> float:
        if self._previous is not None:
            gain = self.state.guaranteed_gain
            if not self.state.model.exact and gain < -self.state.rounding_error:
                gain = -gain  # a step that overshoots shows that there is more to gain
            self._gains = [*self._gains[-3:], gain]
            self._previous = None
        gains = self._gains
        if gains and gains[-1] <= 1e-6 * self.state.rounding_error:
            return 0.0
        if len(gains) < 4 or min(gains) <= 0:
            return math.inf
        first, _, ratio = (gains[i + 1] / gains[i] for i in range(3))
        ratio += 4 * max(ratio - first, 0)  # while it still rises, slower directions are to come
        return 4 * gains[-1] / (1 - ratio) if ratio < 1 else math.inf
