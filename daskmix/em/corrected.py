"""EM on all the rows, with steps that are worked out on a sample and corrected by each pass.

While the sample predicts well, the next pass is made at the maximum of a ``Surrogate``. When it
predicts badly the damping rises, as in the Levenberg-Marquardt method, and the surrogate's maximum
only replaces the EM step within the L-BFGS extrapolation.
"""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Run
from daskmix.em.accelerated import AcceleratedEM, Iterate
from daskmix.em.calibration import calibrate
from daskmix.em.lbfgs import LBFGSMemory
from daskmix.em.row_collection import collect_rows
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample
from daskmix.em.surrogate import Surrogate, SurrogateStep
from daskmix.mixture.model import Model

_PAST_PASSES = 3  # how many earlier passes correct the surrogate
_FEW_STEPS = 5  # the steps on the first surrogate, which is not calibrated
_MANY = 16  # a sample with few rows for each parameter must be this many times smaller
# A surrogate needs only an eighth of all the rows, but this many are never too many.
_FEWER, _ENOUGH = 8, 2**15
_LEAST_CURVATURE = 1e-4
_CONVEX_GAIN = 0.5  # nats that a step may gain on a slope that steepens
_LEAST_DAMPING = 1e-8
_RECENT = 3  # steps
# The divergence between two models, in nats a row, that calls for a new sample.
_FAR = 0.02


def surrogate_sample(sample: Subsample, model: Model) -> Subsample | None:
    """The part of the sample to build a surrogate on, or None if a surrogate would not pay."""
    data_summary, rows = sample.data_summary, len(sample.tile)
    wanted = max(data_summary.rows // _FEWER, _ENOUGH, 8 * model.n_parameters)
    if (step := rows // wanted) > 1:
        tile = sample.tile.take(slice(None, None, step)).with_total_weight(
            data_summary.total_weight
        )
        unit = data_summary.total_weight / len(tile)
        return replace(
            sample, data_summary=data_summary.with_sample_size(len(tile)), tile=tile, unit=unit
        )
    # With few rows for each parameter, the surrogate takes many steps to maximise.
    return (
        sample
        if data_summary.rows > rows * (_MANY if rows < 4 * model.n_parameters else 1)
        else None
    )


def solver_for(
    state: EMState, sample: Subsample, rng: np.random.Generator, tol: float = 0.0
) -> AcceleratedEM:
    """The accelerated solver, which is helped by the sample where that saves time."""
    if tol > sample.data_summary.unit:
        return _SampleStartedEM(state, sample)
    rows_used = surrogate_sample(sample, state.model)
    return AcceleratedEM(state) if rows_used is None else SampleCorrectedEM(state, rows_used, rng)


class _SampleStartedEM(AcceleratedEM):
    """Accelerated EM whose steps come from the sample for as long as it predicts their gains.

    Each costs about one more pass. That is enough for a tolerance of many nats.
    """

    def __init__(self, state: EMState, sample: Subsample) -> None:
        super().__init__(state)
        self._sample, self._inner = sample, (self.coordinates, LBFGSMemory(self.coordinates.size))
        # The sample's error in curvature grows with the parameters for each of its rows.
        self._damping = 0.3 * math.sqrt(state.model.n_parameters / len(sample.tile))

    def _extrapolate(self) -> Run[EMState | None]:
        state, iterate, (coordinates, memory) = self.state, self.iterate, self._inner
        steps = min(self._sample.data_summary.rows // len(self._sample.tile), 30)
        while iterate and steps > 2 and self._damping < 0.5 and coordinates is self.coordinates:
            surrogate = Surrogate(state, iterate, coordinates, self._sample, [])
            if step := surrogate.maximum(iterate.residual, self._damping, memory, math.inf, steps):
                trial = yield from evaluate(self._model_after(step.step))
                gain = trial.gain_over(state)
                if not gain > step.gain / 4:
                    self._damping *= 4
                elif gain > 0.75 * step.gain:
                    self._damping /= 2
                if gain > 0:
                    return trial
            self._damping *= 4
            memory.clear()
        return (yield from super()._extrapolate())


class SampleCorrectedEM(AcceleratedEM):
    """Accelerated EM whose steps come from ``sample``, weighted to stand for all the rows."""

    def __init__(self, state: EMState, sample: Subsample, rng: np.random.Generator) -> None:
        super().__init__(state, self._pass)
        self._sample, self._rng = sample, rng
        self._noise = 1 / math.sqrt(max(len(sample.tile), 4))  # the sample's error in curvature
        self._damping, self._steps_to_hold = self._noise / 32, 0
        self._inner = self.coordinates, LBFGSMemory(self.coordinates.size)
        self._passes, self._next_draw, self._last_probe = 0, 1, -math.inf
        self._history = deque([state], _PAST_PASSES + 1)
        self._predicted_gain, self._mispredicted = 0.0, False

    @property
    def _trusted(self) -> bool:
        """Whether the sample predicts well enough to go straight to the surrogate's maximum."""
        return self._damping < self._noise

    @property
    def _usable(self) -> bool:
        """Whether the sample still helps enough to be kept."""
        return self._damping < 8 * self._noise

    def _pass(self, model: Model) -> Run[EMState]:
        """Evaluate on all rows. If the sample no longer suits the model, draw another meanwhile."""
        self._passes += 1
        far = self._trusted and self._distance(model) > _FAR
        if not far and (self._usable or self._passes < self._next_draw):
            state = yield from evaluate(model)
        else:
            state, _, drawn = yield from collect_rows(model, self._sample, self._rng)
            if state.gain_over(self.state) >= 0:
                self._sample, self._next_draw, self._steps_to_hold = drawn, 2 * self._passes + 1, 0
                self._damping = min(self._damping, 16 * self._noise)
                self._history.clear()
        self._history.append(state)
        return state

    def _distance(self, model: Model) -> float:
        """The symmetric complete-data divergence from the current model, in nats a row."""
        if self.iterate is None or model.origin is None:
            return 0.0
        step = self.coordinates.flatten(model.origin) - self.iterate.position
        natural_step = self.coordinates.natural(model) - self.iterate.natural
        return float(natural_step @ step) / float(self.state.expectation.counts.sum())

    def _extrapolate(self) -> Run[EMState | None]:
        """Try the surrogate's maximum twice before a line search, which leaves a curved ridge."""
        state, iterate = self.state, self.iterate
        if iterate is None:
            return None
        for _ in range(2):
            step = self._full_step(iterate)
            if not self._trusted:  # finding the step may have raised the damping
                break
            trial = yield from self._pass(self._model_after(step))
            self._record_trial(gain := trial.gain_over(state), 2 * self._predicted_gain)
            if gain >= -state.rounding_error:
                return trial
            self._direction = None
        return (yield from super()._extrapolate())

    def _full_step(self, iterate: Iterate) -> Floats:
        if self._trusted:
            self.memory.clear()
        return super()._full_step(iterate)

    def remaining_gain(self, tol: float) -> float:
        """Before declaring convergence, look once without damping, which can hide a flat ridge."""
        estimate, hidden = super().remaining_gain(tol), self._least_curvature < _LEAST_CURVATURE
        hidden &= tol < self.state.expectation.row_weights.max()
        if not (estimate <= tol and hidden and self._usable and self._damping > _LEAST_DAMPING):
            return estimate
        if self.state.objective < self._last_probe + 3 * tol:  # the last look led nowhere
            return estimate
        kept = self._damping, self._direction, self._predicted_gain
        self._last_probe = self.state.objective
        self._damping = _LEAST_DAMPING
        self._direction = None
        if (undamped := super().remaining_gain(tol)) > tol and self._damping == _LEAST_DAMPING:
            return undamped
        self._damping, self._direction, self._predicted_gain = kept
        return estimate

    @property
    def _least_curvature(self) -> float:
        return min(self.memory.least_curvature, self._inner[1].least_curvature - self._damping)

    def _estimate_gain(self, iterate: Iterate) -> float:
        slope = abs(float(iterate.gradient @ self._full_step(iterate)))
        estimate = 1.5 * self._predicted_gain if self._trusted else slope
        # Damping hides flat directions.
        estimate *= 1 + self._damping / max(self._least_curvature, _LEAST_CURVATURE)
        # On the way to a boundary, such as a rate of zero, the slope stays while the gains vanish.
        recent = list(self.gains)[-_RECENT:]
        return min(estimate, 30 * abs(sum(recent))) if len(recent) == _RECENT else estimate

    def _record_trial(self, gain: float, slope: float) -> None:
        """Raise the damping after a step that gained too little, and otherwise lower it."""
        self._mispredicted = not abs(2 * gain - slope) < 0.03 * slope
        if not gain > slope / 16 - self.state.rounding_error:
            self._damping, self._steps_to_hold = min(max(4 * self._damping, self._noise / 8), 1), 1
        elif self._steps_to_hold and gain < 0.75 * slope:
            self._steps_to_hold -= 1
        else:
            self._damping /= 8 if self._trusted and gain > slope / 4 else 2

    def _precondition(self, residual: Floats) -> Floats:
        """Replace the EM step by the step to the surrogate's maximum, if there is one."""
        if self._inner[0] is not self.coordinates:
            self._inner = self.coordinates, LBFGSMemory(self.coordinates.size)
        proposal = self._propose(residual)
        self._predicted_gain = max(proposal.gain, 0.0) if proposal else 0.0
        return proposal.step if proposal else super()._precondition(residual)

    def _propose(self, residual: Floats) -> SurrogateStep | None:
        """Maximise the surrogate, with more damping each time that it fails."""
        assert self.iterate is not None
        here, memory, brief = (self.state, self.iterate, self.coordinates), self._inner[1], None
        if not self._passes and self._last_probe == -math.inf:
            # Where EM is quick, a few steps reach the top, and the sample needs no calibration.
            plain = Surrogate(*here, self._sample, [])
            brief = plain.maximum(residual, self._damping, memory, 0.0, _FEW_STEPS)
            if brief and brief.reached:
                return brief
            memory.clear()
        stale = self._mispredicted or len(self._history) == 1
        if stale and self._usable and self._history[-1] is self.state:
            self._sample = calibrate(self._sample, self.state, *self._inner)
        past = [each for each in self._history if each is not self.state and self._trusted]
        surrogate = Surrogate(*here, self._sample, past)
        while self._damping < 1:
            convex_gain = _CONVEX_GAIN if self._trusted else 0.0
            if proposal := surrogate.maximum(residual, self._damping, memory, convex_gain):
                return proposal
            memory.clear()
            if past:  # their correction may be what made the surrogate convex
                surrogate = Surrogate(*here, self._sample, past := [])
                continue
            self._damping = min(max(3 * self._damping, self._noise / 8), 1)
            self._steps_to_hold = min(self._passes, 3)
            if brief:
                return brief
        return None
