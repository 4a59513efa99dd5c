"""The likelihood of all the rows, as a sample and the last few passes predict it.

Let F and f be the E-step statistics of all rows and of the sample, under the natural parameters n.
After a pass at n0, the surrogate's statistics are

    F(n0) + (1 - damping) (f(n) - f(n0) + B (n - n0)).

At n0 these are exact, so every fixed point is one of EM on all rows. B is the least symmetric
matrix that explains the sample's error at earlier passes (Powell's update). At a damping of 1 the
sample has no say, and the maximum is a plain EM step.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from daskmix.core.arrays import Floats
from daskmix.core.queries import Run
from daskmix.em.accelerated import AcceleratedEM, Iterate
from daskmix.em.coordinates import Coordinates
from daskmix.em.lbfgs import LBFGSMemory
from daskmix.em.state import EMState
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Expectation, Model

_MOST_STEPS = 60


class SurrogateStep(NamedTuple):
    """The step to a surrogate's maximum, and the gain that it predicts."""

    step: Floats
    gain: float
    reached: bool
    """Whether the maximum was reached within the limit on steps."""


class Surrogate:
    """The surrogate about ``state``, whose vector form in ``coordinates`` is ``iterate``.

    ``past`` holds the states of other full passes, from which the matrix B is estimated.
    """

    def __init__(
        self,
        state: EMState,
        iterate: Iterate,
        coordinates: Coordinates,
        sample: Subsample,
        past: Sequence[EMState],
    ) -> None:
        self._state, self._iterate = state, iterate
        self._coordinates, self._sample = coordinates, sample
        self._base, *seen = sample.engine.answer([each.model for each in (state, *past)])
        self._errors, self._steps = np.zeros((2, len(past), coordinates.size))
        here = iterate.position + iterate.residual - coordinates.flatten(self._base.statistics)
        for i, (earlier, own) in enumerate(zip(past, seen, strict=True)):
            natural_step = coordinates.natural(earlier.model) - iterate.natural
            step = coordinates.flatten(earlier.model.origin or own.statistics) - iterate.position
            if (length := float(natural_step @ step)) > 0:
                error = coordinates.flatten(earlier.expectation.statistics) - coordinates.flatten(
                    own.statistics
                )
                error -= here + self._correction(natural_step)
                self._steps[i] = step / length
                self._errors[i] = error - 0.5 * float(error @ natural_step) * self._steps[i]

    def _correction(self, natural_step: Floats) -> Floats:
        """The product of B with a change in the natural parameters."""
        return (self._steps @ natural_step) @ self._errors + (
            self._errors @ natural_step
        ) @ self._steps

    def maximum(
        self,
        residual: Floats,
        damping: float,
        memory: LBFGSMemory,
        convex_gain: float,
        max_steps: int = _MOST_STEPS,
    ) -> SurrogateStep | None:
        """Maximise the surrogate by accelerated EM, taking ``residual`` as the exact EM step.

        Returns None if the path makes a component degenerate, or seems to lead to another local
        maximum. Where the slope steepens, it is followed for about ``convex_gain`` nats. If that is
        infinite, the path is followed for as far as it is sound.
        """
        coordinates, iterate, base = self._coordinates, self._iterate, self._base
        trust = 1 - damping
        known, floored = self._state.expectation, self._state.next_model.degenerate
        first = coordinates.flatten(base.statistics)
        offset = iterate.position + residual - trust * first
        error = iterate.position + residual - first
        counted = coordinates.counts[(np.abs(error) < first)[coordinates.counts]]

        def corrected(model: Model, seen: Expectation) -> EMState:
            natural_step, own = (
                coordinates.natural(model) - iterate.natural,
                coordinates.flatten(seen.statistics),
            )
            correction = trust * self._correction(natural_step)
            rise = trust * (seen.log_likelihood - base.log_likelihood) + natural_step @ (
                offset + correction / 2
            )
            # The sample's error in a count shrinks with the count, on its way to a boundary.
            logs = np.log(np.maximum(own[counted] / first[counted], 1e-100))
            correction[counted] += trust * error[counted] * np.expm1(logs)
            rise += trust * (natural_step * error)[counted] @ (exprel(logs) - 1)
            statistics = coordinates.unflatten(trust * own + offset + correction)
            return EMState(
                model, Expectation(known.log_likelihood + rise, known.counts, statistics)
            )

        def evaluate(model: Model) -> Run[EMState]:
            return corrected(model, *(yield [model]))

        start = corrected(self._state.model, base)
        inner = AcceleratedEM(start, evaluate, (coordinates, memory))
        gradient, last = (inner.iterate or iterate).gradient, None
        for steps in range(max_steps):
            self._sample.drive(inner.step())
            if (inner.state.next_model.degenerate & ~floored).any():
                return last if convex_gain == math.inf else None
            gain = inner.state.gain_over(start)
            step = coordinates.flatten(inner.state.expectation.statistics) - iterate.position
            if steps >= 3 and gain > 8 * float(gradient @ step) + 100 * start.rounding_error:
                # The gain exceeds the slope's: this leaves a plateau, or fits the sample's noise.
                if gain > 4 * convex_gain:
                    return None
                if gain > convex_gain:
                    return SurrogateStep(step, gain, False)
            stalled = steps >= 15 and sum(inner.gains) <= 0.003 * gain
            if stalled or inner.remaining_gain(0) <= max(0.03 * gain, start.rounding_error):
                return SurrogateStep(step, gain, True)
            last = SurrogateStep(step, gain, False)
        return last
