"""Racing candidates: short EM runs that share their passes, compared by successive halving."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskmix.core.queries import Run, together
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.plain import em_step
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search import tuning

_STAGES = (3, 6, 12, 24, 48)
"""The number of steps in each stage."""


@dataclass(eq=False)
class ShortRun:
    """An EM run from one start on a subsample."""

    state: EMState
    adjusted_objective: float = -math.inf
    """``Subsample.adjusted_objective`` after the latest steps."""
    recent_gain: float = math.inf
    """The gain of the last two steps."""
    solver: AcceleratedEM | None = None

    def has_settled(self, unit: float) -> bool:
        return self.recent_gain < tuning.SETTLED * unit * math.sqrt(self.state.model.n_parameters)

    def advance(self, steps: int, subsample: Subsample, accelerate: bool) -> Run[None]:
        """Take up to ``steps`` steps. Far from a maximum, acceleration is not worth its cost."""
        if accelerate and self.solver is None:
            self.solver = AcceleratedEM(self.state)
        gain = math.inf
        for _ in range(steps):
            if self.has_settled(subsample.unit) or subsample.clock.expired:
                break
            earlier, before = self.state, gain
            if self.solver is None:
                self.state = yield from em_step(earlier, evaluate)
            else:
                yield from self.solver.step()
                self.state = self.solver.state
            gain = abs(self.state.gain_over(earlier))
            self.recent_gain = gain + before
        self.adjusted_objective = subsample.adjusted_objective(self.state)

    def resembles(self, other: "ShortRun", unit: float) -> bool:
        """Whether both runs seem to be converging to the same maximum."""
        slack = 0.05 * unit + min(self.recent_gain + other.recent_gain, 3 * unit)
        if abs(self.adjusted_objective - other.adjusted_objective) > slack:
            return False
        mine, theirs = (np.sort(each.state.expectation.counts) for each in (self, other))
        return bool((np.abs(mine - theirs) <= 0.03 * mine).all())


def race(
    models: Sequence[Model], subsample: Subsample, steps: int, incumbents: Sequence[ShortRun] = ()
) -> list[ShortRun]:
    """Run from the models for at most ``steps`` steps. Return the distinct maxima, the best first.

    ``incumbents`` are runs that have already ended. They take no steps, but are ranked too.
    """
    states = subsample.drive(together([evaluate(model) for model in models]))
    running = [ShortRun(state) for state in states if math.isfinite(state.objective)]
    finished, unit = list(incumbents), subsample.unit
    for stage, length in enumerate(_STAGES):
        if not running or (stage and not steps):
            break
        length, steps = min(length, steps), max(steps - length, 0)
        subsample.drive(together([each.advance(length, subsample, stage > 0) for each in running]))
        candidates, running = ranked(running), []
        best = ranked([*finished, *candidates])[0].adjusted_objective
        for each in candidates:
            alike = [other for other in finished + running if each.resembles(other, unit)]
            if any(other.adjusted_objective >= each.adjusted_objective for other in alike):
                continue
            if each.has_settled(unit):
                finished = [*(other for other in finished if other not in alike), each]
            elif len(running) < max(len(candidates) // 2, 2) and (
                each.adjusted_objective + tuning.OPTIMISM * each.recent_gain >= best
            ):
                running.append(each)
    for each in running + finished:
        each.solver = None
    return ranked(finished + running)


def ranked(runs: list[ShortRun]) -> list[ShortRun]:
    """The runs, the best first."""
    return sorted(runs, key=lambda run: run.adjusted_objective, reverse=True)
