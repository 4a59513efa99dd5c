"""Short EM runs from many starts, compared by successive halving.

The runs share their passes, and the weaker ones are dropped after each stage.
"""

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
"""The number of steps in each stage."""
_GAIN_FACTOR = 20  # a run is assumed to have at most this many times its recent gain left
# The gain in two steps, in nats of the subsample's own rows, that ends a run.
_CONVERGED = 0.003


@dataclass(eq=False)
class Entrant:
    """An EM run from one start on a subsample."""

    point: Point
    merit: float = -math.inf
    """``Subsample.adjusted_objective`` after the latest steps."""
    pace: float = math.inf
    """The gain of the last two steps."""
    votes: int = 1
    """The number of starts that have led to this maximum."""
    solver: Accelerated | None = None
    margin: float = 0.0
    """The ``StoppingRule.margin``, which is set only for the best run of a search."""

    def advance(self, steps: int, subset: Subset, accelerate: bool) -> Run[None]:
        """Take up to ``steps`` steps. Far from a maximum, acceleration is not worth its cost."""
        if accelerate and self.solver is None:
            self.solver = Accelerated(self.point)
        gain = math.inf
        for _ in range(steps):
            if self.pace < _CONVERGED * subset.unit:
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
        """Whether both runs seem to be converging to the same maximum."""
        if abs(self.merit - other.merit) > 0.05 * unit + min(self.pace + other.pace, 3 * unit):
            return False
        mine = np.sort(self.point.expectation.counts)
        theirs = np.sort(other.point.expectation.counts)
        return bool((np.abs(mine - theirs) <= 0.03 * mine).all())


def entrants(models: Sequence[Model]) -> Run[list[Entrant]]:
    """Begin a run from each model whose likelihood is finite."""
    points = yield from together([evaluate(model) for model in models])
    return [Entrant(point) for point in points if math.isfinite(point.objective)]


def tournament(
    models: Sequence[Model], subset: Subset, max_iter: int, incumbents: Sequence[Entrant] = ()
) -> Run[list[Entrant]]:
    """Run from the models, and return the distinct maxima found, the best first.

    ``incumbents`` are runs that have already ended. They take no steps, but are ranked too.
    """
    running, finished = (yield from entrants(models)), list(incumbents)
    for stage, steps in enumerate(_STAGES):
        steps, max_iter = min(steps, max_iter), max(max_iter - steps, 0)
        yield from together([each.advance(steps, subset, stage > 0) for each in running])
        running.sort(key=_objective_of, reverse=True)
        places, best = max(len(running) // 2, 2), max(map(_objective_of, [*finished, *running]))
        candidates, running = running, []
        for each in candidates:
            duplicates = (
                other for other in finished + running if each.resembles(other, subset.unit)
            )
            if duplicate := next(
                (other for other in duplicates if other.merit >= each.merit), None
            ):
                duplicate.votes += each.votes
            elif each.pace < _CONVERGED * subset.unit:
                alike = [other for other in finished if each.resembles(other, subset.unit)]
                each.votes += sum(other.votes for other in alike)
                finished = [*(other for other in finished if other not in alike), each]
            elif len(running) < places and each.merit + _GAIN_FACTOR * each.pace >= best:
                running.append(each)
    for each in running + finished:
        each.solver = None
    return sorted(finished + running, key=_objective_of, reverse=True)


def _objective_of(entrant: Entrant) -> float:
    return entrant.merit
