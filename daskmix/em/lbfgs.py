"""The L-BFGS memory, which extrapolates EM from its last few steps.

As in Anderson acceleration, the proposal combines past steps so as to cancel the residual of the
fixed-point map. The combination is the symmetric, positive definite one (limited-memory BFGS, with
the EM step as its preconditioner), so it points uphill also where EM is leaving a saddle.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from daskmix.core.arrays import Floats

_MOST_PAIRS = 40
_MOST_VALUES = 2**22
_LEAST_CURVATURE = 1e-4
_LARGEST_SCALE = 5.0


class LBFGSMemory:
    """Recent steps, with the change that each made in the gradient and in the EM step."""

    def __init__(self, size: int) -> None:
        self._capacity = min(max(_MOST_VALUES // (3 * max(size, 1)), 2), _MOST_PAIRS)
        self._pairs = np.empty((3, 0, size))
        """Steps, gradients and residuals. Once there is no room, the newest replaces the oldest."""
        self._order: list[int] = []
        """The slots of the pairs, from the oldest to the newest."""
        self._products = np.zeros((self._capacity, self._capacity))
        self.scale = 1.0
        """The factor by which recent EM steps were too short."""
        self.least_curvature = 1.0
        """The least curvature seen: the fraction of the way that EM steps in that direction."""

    def __len__(self) -> int:
        return len(self._order)

    def clear(self) -> None:
        self._order, self.scale = [], 1.0

    def add(self, step: Floats, natural_step: Floats, gradient: Floats, residual: Floats) -> None:
        """Store one step's changes in position, natural parameters, gradient and EM step."""
        length = float(step @ natural_step)
        if not length > 0:
            return
        curvature = -float(step @ gradient) / length
        if curvature > 0:
            scale = curvature * length / max(float(gradient @ residual), 1e-300)
            self.scale = min(max(scale, 1), _LARGEST_SCALE)
        else:  # past a saddle, go on as if the slope bent down as much as it bends up
            shift = max(-curvature, _LEAST_CURVATURE) - curvature
            gradient, residual = gradient - shift * natural_step, residual - shift * step
            curvature += shift
        self.least_curvature = min(self.least_curvature, curvature)
        slot = self._order.pop(0) if len(self) == self._capacity else len(self)
        if slot == self._pairs.shape[1]:
            stored, slots = self._pairs, min(max(3 * slot, 5), self._capacity)
            self._pairs = np.empty((3, slots, len(step)))
            self._pairs[:, :slot] = stored
        self._order.append(slot)
        steps, gradients, residuals = self._pairs[:, : len(self)]
        steps[slot], gradients[slot], residuals[slot] = step, -gradient, -residual
        self._products[: len(self), slot] = steps @ gradients[slot]

    def direction(
        self, gradient: Floats, residual: Floats, precondition: Callable[[Floats], Floats]
    ) -> Floats:
        """The step to the predicted maximum, given the gradient and the EM step.

        This is the two-loop recursion, written as two triangular solves. ``precondition`` turns the
        part of the EM step that no past step explains into a step to take.
        """
        if not len(self):
            return precondition(residual)
        (steps, gradients, residuals), order = self._pairs[:, : len(self)], np.array(self._order)
        products, back = self._products[order[:, None], order], order.argsort()
        first = lapack.dtrtrs(products, (steps @ gradient)[order])[0]
        rest = precondition(residual - first[back] @ residuals)
        left = products.diagonal() * first - (gradients @ rest)[order]
        return rest + lapack.dtrtrs(products, left, trans=1)[0][back] @ steps
