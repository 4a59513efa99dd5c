"""Short runs from many models, which share their passes and drop the losers early."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskmix.core.queries import Run, together
from daskmix.fitting.accelerated import Accelerated
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.subset import Subset
from daskmix.fitting.textbook import em_step
from daskmix.mixture.model import Model

_STAGES = (4, 6, 12, 24, 24)
"""Steps in each stage. After each, the weaker half leaves."""
_HOPE = 20  # how many times its present pace a run might yet gain
_SETTLED = 0.003  # nats of the sample's own likelihood, gained in two steps


@dataclass(eq=False)
class Entrant:
    point: Point
    merit: float = -math.inf
    pace: float = math.inf
    """What its last two steps gained."""
    votes: int = 1
    """How many of the models have led here."""
    solver: Accelerated | None = None
    margin: float = 0.0
    """For a search's winner, its ``Assurance.margin``."""

    def advance(self, steps: int, subset: Subset, accelerate: bool) -> Run[None]:
        """Far from a maximum there is nothing to extrapolate, and plain steps are cheaper."""
        if accelerate and self.solver is None:
            self.solver = Accelerated(self.point)
        gain = math.inf
        for _ in range(steps):
            if self.pace < _SETTLED * subset.unit:
                break
            earlier, before = self.point, gain
            if self.solver is None:
                self.point = yield from em_step(earlier, evaluate)
            else:
                yield from self.solver.step()
                self.point = self.solver.point
            gain = abs(self.point.gain_over(earlier))
            self.pace = gain + before
        self.merit = subset.merit(self.point)

    def resembles(self, other: "Entrant", unit: float) -> bool:
        """Whether both seem to be climbing to the same maximum."""
        if abs(self.merit - other.merit) > 0.05 * unit + min(self.pace + other.pace, 3 * unit):
            return False
        mine, theirs = (
            np.sort(self.point.expectation.counts),
            np.sort(other.point.expectation.counts),
        )
        return bool((np.abs(mine - theirs) <= 0.03 * mine).all())


def entrants(models: Sequence[Model]) -> Run[list[Entrant]]:
    """One for each model whose likelihood is finite."""
    points = yield from together([evaluate(model) for model in models])
    return [Entrant(point) for point in points if math.isfinite(point.objective)]


def tournament(
    models: Sequence[Model], subset: Subset, max_iter: int, holders: Sequence[Entrant] = ()
) -> Run[list[Entrant]]:
    """The distinct maxima that the models lead to and those already held, the best first."""
    running, finished = (yield from entrants(models)), list(holders)
    for stage, steps in enumerate(_STAGES):
        steps, max_iter = min(steps, max_iter), max(max_iter - steps, 0)
        yield from together([each.advance(steps, subset, stage > 0) for each in running])
        running.sort(key=_merit, reverse=True)
        places, best = max(len(running) // 2, 2), max(map(_merit, [*finished, *running]))
        candidates, running = running, []
        for each in candidates:
            twins = (other for other in finished + running if each.resembles(other, subset.unit))
            if twin := next((other for other in twins if other.merit >= each.merit), None):
                twin.votes += each.votes
            elif each.pace < _SETTLED * subset.unit:
                alike = [other for other in finished if each.resembles(other, subset.unit)]
                each.votes += sum(other.votes for other in alike)
                finished = [*(other for other in finished if other not in alike), each]
            elif len(running) < places and each.merit + _HOPE * each.pace >= best:
                running.append(each)
    for each in running + finished:
        each.solver = None
    return sorted(finished + running, key=_merit, reverse=True)


def _merit(entrant: Entrant) -> float:
    return entrant.merit
