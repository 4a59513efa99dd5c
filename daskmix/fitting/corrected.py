"""EM on all rows, whose proposals come from a sample that each pass corrects.

While the sample predicts well, the next pass is made at the surrogate's maximum. Where it misleads,
damping rises, and that maximum only takes the place of the EM step in the extrapolation.
"""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Run
from daskmix.fitting.accelerated import Accelerated, State
from daskmix.fitting.calibration import calibrated
from daskmix.fitting.gathering import gather
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.secants import Secants
from daskmix.fitting.subset import Subset
from daskmix.fitting.surrogate import Proposal, Surrogate
from daskmix.mixture.model import Model

_LESSONS, _FEW_STEPS = 3, 5
_MANY = 16
_FEWER, _ENOUGH = 8, 2**15  # times fewer rows than all, and the rows that are never too many
_FLATTEST = 1e-4
_VENTURE = 0.5  # nats
_LEAST_DAMPING = 1e-8
_FAR = 0.02  # nats a row, between the complete data of two models


def stand_in(sample: Subset, model: Model) -> Subset | None:
    """As much of the sample as it pays to step on in place of all the rows, if any does."""
    profile, rows = sample.profile, len(sample.tile)
    wanted = max(profile.rows // _FEWER, _ENOUGH, 8 * model.n_parameters)
    if (step := rows // wanted) > 1:
        tile = sample.tile.take(slice(None, None, step)).weighing(profile.total_weight)
        unit = profile.total_weight / len(tile)
        return replace(sample, profile=profile.sampling(len(tile)), tile=tile, unit=unit)
    # With few rows for each parameter, it takes many steps.
    return sample if profile.rows > rows * (_MANY if rows < 4 * model.n_parameters else 1) else None


def solver_for(point: Point, sample: Subset, rng: np.random.Generator) -> Accelerated:
    few = stand_in(sample, point.model)
    return Accelerated(point) if few is None else Corrected(point, few, rng)


class Corrected(Accelerated):
    """``sample`` is weighted to stand for all rows."""

    def __init__(self, point: Point, sample: Subset, rng: np.random.Generator) -> None:
        super().__init__(point, self._pass)
        self._sample, self._rng = sample, rng
        self._noise = 1 / math.sqrt(max(len(sample.tile), 4))  # the sample's error in curvature
        self._damping, self._held = self._noise / 32, 0
        self._inner = self.chart, Secants(self.chart.size)
        self._passes, self._next_draw, self._scouted = 0, 1, -math.inf
        self._seen = deque([point], _LESSONS + 1)
        self._expected, self._surprised = 0.0, False

    @property
    def _trusted(self) -> bool:
        return self._damping < self._noise

    @property
    def _usable(self) -> bool:
        return self._damping < 8 * self._noise

    def _pass(self, model: Model) -> Run[Point]:
        """Evaluate on all rows. If the sample no longer suits the model, draw another meanwhile."""
        self._passes += 1
        far = self._trusted and self._distance(model) > _FAR
        if not far and (self._usable or self._passes < self._next_draw):
            point = yield from evaluate(model)
        else:
            point, _, drawn = yield from gather(model, self._sample, self._rng)
            if point.gain_over(self.point) >= 0:
                self._sample, self._next_draw, self._held = drawn, 2 * self._passes + 1, 0
                self._damping = min(self._damping, 16 * self._noise)
                self._seen.clear()
        self._seen.append(point)
        return point

    def _distance(self, model: Model) -> float:
        if self.state is None or model.origin is None:
            return 0.0
        step = self.chart.flatten(model.origin) - self.state.position
        turn = self.chart.natural(model) - self.state.natural
        return float(turn @ step) / float(self.point.expectation.counts.sum())

    def _extrapolate(self) -> Run[Point | None]:
        """A line search would leave a curved ridge, so a trusted sample learns and tries again."""
        point, state = self.point, self.state
        if state is None:
            return None
        for _ in range(2):
            step = self._aim(state)
            if not self._trusted:  # which aiming may have changed
                break
            model = point.model.update(self.chart.unflatten(state.position + step))
            trial = yield from self._pass(model)
            self._judge(gain := trial.gain_over(point), 2 * self._expected)
            if gain >= -point.rounding:
                return trial
            self._direction = None
        return (yield from super()._extrapolate())

    def _aim(self, state: State) -> Floats:
        if self._trusted:
            self.secants.clear()
        return super()._aim(state)

    def gap(self, tol: float) -> float:
        """Damping hides a nearly level ridge, so before the end it is lifted to look along one."""
        gap, hidden = super().gap(tol), self._flattest < _FLATTEST
        if not (gap <= tol and hidden and self._usable and self._damping > _LEAST_DAMPING):
            return gap
        if self.point.objective < self._scouted + 3 * tol:  # the last look led nowhere
            return gap
        kept = self._damping, self._direction, self._expected
        self._scouted, self._damping, self._direction = self.point.objective, _LEAST_DAMPING, None
        if (wider := super().gap(tol)) > tol and self._damping == _LEAST_DAMPING:
            return wider
        self._damping, self._direction, self._expected = kept
        return gap

    @property
    def _flattest(self) -> float:
        return min(self.secants.flattest, self._inner[1].flattest - self._damping)

    def _gap(self, state: State) -> float:
        slope = abs(float(state.gradient @ self._aim(state)))
        gap = 1.5 * self._expected if self._trusted else slope
        gap *= 1 + self._damping / max(self._flattest, _FLATTEST)  # damping hides flat directions
        # On the way to a boundary, such as a rate of zero, the slope stays while the gains vanish.
        return min(gap, 20 * abs(sum(self.gains))) if len(self.gains) == self.gains.maxlen else gap

    def _judge(self, gain: float, slope: float) -> None:
        self._surprised = not abs(2 * gain - slope) < 0.03 * slope
        if not gain > slope / 16 - self.point.rounding:
            self._damping, self._held = min(max(4 * self._damping, self._noise / 8), 1), 1
        elif self._held and gain < 0.75 * slope:
            self._held -= 1
        else:
            self._damping /= 8 if self._trusted and gain > slope / 4 else 2

    def _amplify(self, residual: Floats) -> Floats:
        if self._inner[0] is not self.chart:
            self._inner = self.chart, Secants(self.chart.size)
        proposal = self._propose(residual)
        self._expected = max(proposal.gain, 0.0) if proposal else 0.0
        return proposal.step if proposal else super()._amplify(residual)

    def _propose(self, residual: Floats) -> Proposal | None:
        assert self.state is not None
        here, secants, brief = (self.point, self.state, self.chart), self._inner[1], None
        if not self._passes and self._scouted == -math.inf:
            # Where EM is quick, a few steps reach the top, and the sample needs no calibration.
            plain = Surrogate(*here, self._sample, [])
            brief = plain.maximum(residual, self._damping, secants, 0.0, _FEW_STEPS)
            if brief and brief.reached:
                return brief
            secants.clear()
        stale = self._surprised or len(self._seen) == 1
        if stale and self._usable and self._seen[-1] is self.point:
            self._sample = calibrated(self._sample, self.point, *self._inner)
        lessons = [each for each in self._seen if each is not self.point and self._trusted]
        surrogate = Surrogate(*here, self._sample, lessons)
        while self._damping < 1:
            venture = _VENTURE * self._trusted
            if proposal := surrogate.maximum(residual, self._damping, secants, venture):
                return proposal
            secants.clear()
            if lessons:  # they may be what bent the ridge upwards
                surrogate = Surrogate(*here, self._sample, lessons := [])
                continue
            self._damping = min(max(3 * self._damping, self._noise / 8), 1)
            self._held = min(self._passes, 3)
            if brief:
                return brief
        return None
