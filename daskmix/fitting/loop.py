"""The one loop that every solver runs in."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

from daskmix.core.queries import Run, together
from daskmix.fitting.points import Point


class Solver(Protocol):
    @property
    def point(self) -> Point: ...

    def step(self) -> Run[None]:
        """An M-step and then an E-step, so that ``point`` is always a model with its likelihood."""

    def gap(self, tol: float) -> float:
        """How far below its limit the objective is thought to be. Precise to about ``tol``."""


Observer = Callable[[Point, float], None]
"""Is told of each iteration's point and gap."""


def converge(
    solver: Solver, tol: float, max_iter: int, observe: Observer | None = None
) -> Run[bool]:
    """Step until the gap is within ``tol``, and say whether it is. ``tol=0`` never stops early."""
    for iteration in range(max_iter + 1):
        if iteration:
            yield from solver.step()
        gap = solver.gap(tol) if tol else math.inf
        if iteration and observe:
            observe(solver.point, gap)
        if gap <= max(tol, solver.point.rounding):
            return True
    return False


class Race:
    """Solvers that share their passes. One that can no longer catch the leader is dropped.

    On a flat likelihood a solver's gap is far too hopeful. So once the leader has converged, the
    others have only as many steps again as it took, and one more.
    """

    def __init__(self, solvers: Sequence[Solver], unit: float) -> None:
        self._solvers, self._unit = list(solvers), unit
        self._unfinished, self._spare_steps = self._solvers, 2

    @property
    def point(self) -> Point:
        return max((solver.point for solver in self._solvers), key=lambda p: p.merit(self._unit))

    def step(self) -> Run[None]:
        yield from together([solver.step() for solver in self._unfinished or self._solvers])

    def gap(self, tol: float) -> float:
        best, gaps = self.point, {solver: solver.gap(tol) for solver in self._solvers}
        leader = next(solver for solver in gaps if solver.point is best)
        unfinished = [solver for solver in gaps if gaps[solver] > max(tol, solver.point.rounding)]
        self._spare_steps += 1 if leader in unfinished else -1
        bar = best.merit(self._unit) if self._spare_steps > 0 else math.inf
        self._solvers = [
            solver
            for solver in gaps
            if solver is leader or solver.point.merit(self._unit) + 2 * gaps[solver] >= bar
        ]
        self._unfinished = [solver for solver in unfinished if solver in self._solvers]
        return max(gaps[solver] for solver in self._solvers)
