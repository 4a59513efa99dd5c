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
from daskmix.mixture.model import Model

_RECENT = 3  # steps
_TRIALS = 4  # the most evaluations in one line search
_NEAREST = 0.05  # the part of a count that a step must leave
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
            recent = sum(abs(gain) for gain in list(self.gains)[-_RECENT:])
            if (bound := max(recent, float(self.state.expectation.row_weights.max()))) <= tol:
                return bound
        if self.iterate is None:
            return math.inf
        if not len(self.coordinates.counts):
            return self._estimate_gain(self.iterate)
        pulls = self._pulls(self.iterate)
        unseen = self._unit * float(pulls @ pulls) / _UNSEEN_CURVATURE / 20
        return max(self._estimate_gain(self.iterate), unseen)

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
        state, (_, _, gradient, residual) = self.state, self.iterate
        extra = self._full_step(self.iterate) - residual
        em_slope, extra_slope = float(gradient @ residual), float(gradient @ extra)
        if not (extra_slope or len(self.coordinates.counts)):
            return None
        step_size = 1.0
        for _ in range(_TRIALS):
            if not (slope := em_slope + step_size * extra_slope) > em_slope / 2:
                self._record_trial(-math.inf, slope)
                break
            model = self._model_after(residual + step_size * extra)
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

    def _model_after(self, step: Floats) -> Model:
        """The model at the end of a step, which keeps every count clear of zero."""
        assert self.iterate is not None
        target = self.iterate.position + step
        if len(at := self.coordinates.counts):
            image = self.iterate.position[at] + self.iterate.residual[at]
            least = np.maximum(_NEAREST * image, self._pulls(self.iterate) * self._unit / 2)
            target[at] = np.maximum(target[at], least)
        return self.state.model.update(self.coordinates.unflatten(target))

    def _pulls(self, iterate: Iterate) -> Floats:
        """The rate at which each count of under one row is growing, up to 1.

        EM would take very long to lift such a count, whose maximum is at least this many rows.
        """
        position, _, gradient, residual = (each[self.coordinates.counts] for each in iterate)
        rates = np.minimum(gradient, residual / np.maximum(position, 1e-290))
        return rates.clip(0, 1) * (position < self._unit)

    @property
    def _unit(self) -> float:
        return float(self.state.expectation.row_weights.min())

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
