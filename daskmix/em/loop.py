"""The one loop that every solver runs in."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from daskmix.core.queries import Run, together
from daskmix.em.state import EMState

_CIRCLE = 12  # steps


class Solver(Protocol):
    """An algorithm that raises the objective one step at a time."""

    @property
    def state(self) -> EMState:
        """The current model with its E-step."""

    def step(self) -> Run[None]:
        """Take an M-step and then an E-step, so that ``state`` always has its likelihood."""

    def remaining_gain(self, tol: float) -> float:
        """Estimate how far the objective is below its limit, to a precision of about ``tol``."""


Observer = Callable[[EMState, float], None]
"""A function that is called with the state and the remaining gain after each iteration."""


@dataclass(frozen=True)
class Clock:
    """A fit's time limit, and its way to tell the user of work on rows in memory."""

    deadline: float = math.inf
    """In the seconds of ``time.monotonic``."""
    announce: Callable[[str, float], None] = lambda stage, fraction_done: None

    @property
    def expired(self) -> bool:
        return self.deadline < math.inf and time.monotonic() > self.deadline


def converge(
    solver: Solver,
    tol: float,
    max_iter: int,
    observe: Observer | None = None,
    clock: Clock | None = None,
) -> Run[bool]:
    """Step until the remaining gain is within ``tol``, and return whether that was reached.

    With ``tol=0`` all ``max_iter`` steps are taken.
    """
    for iteration in range(max_iter + 1):
        if clock and clock.expired:
            break
        if iteration:
            yield from solver.step()
        remaining = solver.remaining_gain(tol) if tol else math.inf
        if iteration and observe:
            observe(solver.state, remaining)
        if remaining <= max(tol, solver.state.rounding_error):
            return True
    return False


class Steadied:
    """A solver whose limits on the variances are fixed if it starts to go round in circles.

    The limits follow the counts and the means, so each step climbs a slightly different objective.
    Once they are fixed there is one, and a solver from ``restart`` climbs it.
    """

    def __init__(self, solver: Solver, restart: Callable[[EMState], Solver]) -> None:
        self._solver, self._restart, self._fixed = solver, restart, False
        self._changes: deque[float] = deque(maxlen=_CIRCLE)

    @property
    def state(self) -> EMState:
        state = self._solver.state
        return state.with_fixed_limits(False) if self._fixed else state

    def step(self) -> Run[None]:
        before = self._solver.state
        if not self._fixed and self._is_circling(before.rounding_error):
            self._solver, self._fixed = self._restart(before.with_fixed_limits(True)), True
        yield from self._solver.step()
        self._changes.append(self._solver.state.objective - before.objective)

    def _is_circling(self, error: float) -> bool:
        """Whether the recent steps have lost at least half as much as they have gained."""
        gained = sum(change for change in self._changes if change > 0)
        lost = gained - sum(self._changes)
        return len(self._changes) == _CIRCLE and lost > max(gained / 2, _CIRCLE * error)

    def remaining_gain(self, tol: float) -> float:
        return self._solver.remaining_gain(tol)


class ConcurrentSolvers:
    """Several solvers that share their passes and act as one, whose state is the best of theirs.

    A solver is dropped when it can no longer catch up with the best. On a flat likelihood the
    estimates of the remaining gain are far too large, so once the best solver has converged, the
    others get only as many further steps as it took, and one more.
    """

    def __init__(self, solvers: Sequence[Solver], unit: float) -> None:
        self._solvers, self._unit = list(solvers), unit
        self._unfinished, self._spare_steps = self._solvers, 2

    @property
    def state(self) -> EMState:
        return max(
            (solver.state for solver in self._solvers),
            key=lambda p: p.adjusted_objective(self._unit),
        )

    def step(self) -> Run[None]:
        yield from together([solver.step() for solver in self._unfinished or self._solvers])

    def remaining_gain(self, tol: float) -> float:
        """Drop the solvers that cannot catch up, and return the largest remaining gain."""
        best = self.state
        remaining = {solver: solver.remaining_gain(tol) for solver in self._solvers}
        leader = next(solver for solver in remaining if solver.state is best)
        unfinished = [
            solver
            for solver in remaining
            if remaining[solver] > max(tol, solver.state.rounding_error)
        ]
        self._spare_steps += 1 if leader in unfinished else -1
        threshold = best.adjusted_objective(self._unit) if self._spare_steps > 0 else math.inf
        self._solvers = [
            solver
            for solver in remaining
            if solver is leader
            or solver.state.adjusted_objective(self._unit) + 2 * remaining[solver] >= threshold
        ]
        self._unfinished = [solver for solver in unfinished if solver in self._solvers]
        return max(remaining[solver] for solver in self._solvers)
