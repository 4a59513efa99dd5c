"""EM accelerated by quasi-Newton extrapolation in the space of sufficient statistics."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Run
from daskmix.em.coordinates import Coordinates
from daskmix.em.lbfgs import LBFGSMemory
from daskmix.em.plain import em_step
from daskmix.em.state import EMState, Evaluate, evaluate

_RECENT = 3  # steps
_TRIALS = 4  # the most evaluations in one line search
_UNSEEN_CURVATURE = 1e-3  # a direction this flat may not have shown itself yet


class Iterate(NamedTuple):
    """An EM state written as vectors in ``Coordinates``."""

    position: Floats
    """The statistics whose M-step gave the parameters."""
    natural: Floats
    """The natural parameters."""
    gradient: Floats
    """The gradient of the objective, which is the change that an EM step makes in ``natural``."""
    residual: Floats
    """The change in ``position`` that an EM step makes."""


class AcceleratedEM:
    """A solver that extrapolates the statistics, and keeps the result only if it is no worse.

    The M-step turns any statistics into parameters that meet every constraint, so the extrapolation
    needs no constraints of its own. ``like`` gives the coordinates and memory of an earlier solver
    whose problem had nearly the same curvature.
    """

    def __init__(
        self,
        state: EMState,
        evaluate: Evaluate = evaluate,
        like: tuple[Coordinates, LBFGSMemory] | None = None,
    ) -> None:
        self.state, self._evaluate = state, evaluate
        self.gains: deque[float] = deque(maxlen=12)
        self.coordinates, self.memory = like or (
            coordinates := Coordinates(state),
            LBFGSMemory(coordinates.size),
        )
        self.iterate: Iterate | None = None
        self._direction: Floats | None = None
        self._accept(state)

    def step(self) -> Run[None]:
        state = self.state
        reached = (yield from self._extrapolate()) or (yield from em_step(state, self._evaluate))
        self.gains.append(reached.gain_over(state))
        self._accept(reached)

    def remaining_gain(self, tol: float) -> float:
        if (
            len(self.gains) == self.gains.maxlen
            and abs(sum(self.gains)) <= self.state.rounding_error
        ):
            return 0.0
        # The estimate guards against ridges that hide a fraction of a nat, and is far too large for
        # gains of many. Those show in the last few steps.
        if len(self.gains) >= _RECENT:
            recent = sum(map(abs, list(self.gains)[-_RECENT:]))
            if (bound := max(recent, float(self.state.expectation.row_weights.max()))) <= tol:
                return bound
        return math.inf if self.iterate is None else self._estimate_gain(self.iterate)

    def _estimate_gain(self, iterate: Iterate) -> float:
        """The largest of three estimates: from the slope, the curvature and the last gain."""
        if not self.gains:
            return math.inf
        curvature = min(self.memory.least_curvature, _UNSEEN_CURVATURE)
        em_gain = iterate.gradient @ iterate.residual / 2
        slope = iterate.gradient @ self._full_step(iterate)
        return max(5 * abs(float(slope)), abs(float(em_gain)) / curvature, self.gains[-1])

    def _full_step(self, iterate: Iterate) -> Floats:
        """The step to the predicted maximum."""
        if self._direction is None:
            self._direction = self.memory.direction(
                iterate.gradient, iterate.residual, self._precondition
            )
        return self._direction

    def _precondition(self, residual: Floats) -> Floats:
        """Scale up the part of the EM step that the L-BFGS memory does not explain."""
        return residual * self.memory.scale

    def _record_trial(self, gain: float, slope: float) -> None:
        """Let a subclass learn from a trial's gain. ``slope`` is twice the predicted gain."""

    def _extrapolate(self) -> Run[EMState | None]:
        """Search backwards from the quasi-Newton step towards the EM step. None if all fail."""
        if self.iterate is None:
            return None
        state, (position, _, gradient, residual) = self.state, self.iterate
        extra = self._full_step(self.iterate) - residual
        em_slope, extra_slope = float(gradient @ residual), float(gradient @ extra)
        if not extra_slope:
            return None
        step_size = 1.0
        for _ in range(_TRIALS):
            if not (slope := em_slope + step_size * extra_slope) > em_slope / 2:
                self._record_trial(-math.inf, slope)
                break
            model = state.model.update(
                self.coordinates.unflatten(position + residual + step_size * extra)
            )
            if (model.degenerate & ~state.next_model.degenerate).any():
                step_size /= 3
                continue
            trial = yield from self._evaluate(model)
            gain = trial.gain_over(state)
            self._record_trial(gain, slope)
            if gain >= -state.rounding_error:
                return trial
            step_size *= min(max(0.1, 0.5 * slope / (slope - gain)), 0.5)  # the top of a parabola
        self.memory.clear()
        return None

    def _accept(self, state: EMState) -> None:
        """Make this the current state, and add the step that led to it to the memory."""
        previous, self.state, self.iterate = self.iterate, state, None
        self._direction = None
        if state.model.origin is None:
            return
        coordinates = self.coordinates
        natural = coordinates.natural(state.model)
        image = coordinates.flatten(state.expectation.statistics)
        if coordinates.is_too_far(natural, image):
            self.coordinates, self.memory = Coordinates(state), LBFGSMemory(coordinates.size)
            return
        position = coordinates.flatten(state.model.origin)
        self.iterate = Iterate(
            position, natural, coordinates.natural(state.next_model) - natural, image - position
        )
        if previous is not None:
            self.memory.add(*map(np.subtract, self.iterate, previous))
