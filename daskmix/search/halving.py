"""Short EM runs from many starts, compared by successive halving.

The runs share their passes, and the weaker ones are dropped after each stage.

Model selection needs only the best run, and has three ways to find it at different costs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from daskmix.core.queries import Run, together
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.plain import em_step
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model

_STAGES = (4, 6, 12, 24, 24)
"""The number of steps in each stage."""
_GAIN_FACTOR = 20  # a run is assumed to have at most this many times its recent gain left
# The gain in two steps, in nats of the subsample's own rows, that ends a run.
_CONVERGED = 0.003


@dataclass(eq=False)
class ShortRun:
    """An EM run from one start on a subsample."""

    state: EMState
    adjusted_objective: float = -math.inf
    """``Subsample.adjusted_objective`` after the latest steps."""
    recent_gain: float = math.inf
    """The gain of the last two steps."""
    n_starts: int = 1
    """The number of starts that have led to this maximum."""
    solver: AcceleratedEM | None = None
    margin: float = 0.0
    """The ``StoppingRule.margin``, which is set only for the best run of a search."""

    def advance(self, steps: int, subsample: Subsample, accelerate: bool) -> Run[None]:
        """Take up to ``steps`` steps. Far from a maximum, acceleration is not worth its cost."""
        if accelerate and self.solver is None:
            self.solver = AcceleratedEM(self.state)
        gain = math.inf
        for _ in range(steps):
            if self.recent_gain < _CONVERGED * subsample.unit:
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
        if abs(self.adjusted_objective - other.adjusted_objective) > 0.05 * unit + min(
            self.recent_gain + other.recent_gain, 3 * unit
        ):
            return False
        mine = np.sort(self.state.expectation.counts)
        theirs = np.sort(other.state.expectation.counts)
        return bool((np.abs(mine - theirs) <= 0.03 * mine).all())


def begin_runs(models: Sequence[Model]) -> Run[list[ShortRun]]:
    """Begin a run from each model whose likelihood is finite."""
    states = yield from together([evaluate(model) for model in models])
    return [ShortRun(state) for state in states if math.isfinite(state.objective)]


def successive_halving(
    models: Sequence[Model],
    subsample: Subsample,
    max_iter: int,
    incumbents: Sequence[ShortRun] = (),
) -> Run[list[ShortRun]]:
    """Run from the models, and return the distinct maxima found, the best first.

    ``incumbents`` are runs that have already ended. They take no steps, but are ranked too.
    """
    running, finished = (yield from begin_runs(models)), list(incumbents)
    for stage, steps in enumerate(_STAGES):
        steps, max_iter = min(steps, max_iter), max(max_iter - steps, 0)
        yield from together([each.advance(steps, subsample, stage > 0) for each in running])
        running.sort(key=_objective_of, reverse=True)
        places, best = max(len(running) // 2, 2), max(map(_objective_of, [*finished, *running]))
        candidates, running = running, []
        for each in candidates:
            duplicates = (
                other for other in finished + running if each.resembles(other, subsample.unit)
            )
            if duplicate := next(
                (
                    other
                    for other in duplicates
                    if other.adjusted_objective >= each.adjusted_objective
                ),
                None,
            ):
                duplicate.n_starts += each.n_starts
            elif each.recent_gain < _CONVERGED * subsample.unit:
                alike = [other for other in finished if each.resembles(other, subsample.unit)]
                each.n_starts += sum(other.n_starts for other in alike)
                finished = [*(other for other in finished if other not in alike), each]
            elif (
                len(running) < places
                and each.adjusted_objective + _GAIN_FACTOR * each.recent_gain >= best
            ):
                running.append(each)
    for each in running + finished:
        each.solver = None
    return sorted(finished + running, key=_objective_of, reverse=True)


def _objective_of(run: ShortRun) -> float:
    return run.adjusted_objective


Runner = Callable[[list[Model], Subsample, int], ShortRun | None]
"""A function from starts, their subsample and a number of steps to the best run."""


def run_halving(models: list[Model], subsample: Subsample, steps: int) -> ShortRun | None:
    """The best run of a full successive halving. This is the most thorough way."""
    return (
        next(iter(subsample.drive(successive_halving(models, subsample, steps))), None)
        if models
        else None
    )


def run_plain_halving(models: list[Model], subsample: Subsample, steps: int) -> ShortRun | None:
    """The best run after three stages of plain EM, each of which keeps a third of the runs.

    On few rows, a plain step costs half as much as an accelerated one.
    """
    running = subsample.drive(begin_runs(models))
    for stage in (steps // 3, steps // 3, steps - steps // 3 * 2):
        subsample.drive(together([each.advance(stage, subsample, False) for each in running]))
        running = sorted(running, key=lambda each: -each.adjusted_objective)[
            : (len(running) + 2) // 3
        ]
    return next(iter(running), None)


def run_best_start(models: list[Model], subsample: Subsample, steps: int) -> ShortRun | None:
    """A run from only the start with the highest objective. This is the cheapest way."""
    entered = subsample.drive(begin_runs(models))
    run = max(entered, key=lambda each: each.state.objective, default=None)
    if run is not None:
        subsample.drive(run.advance(steps, subsample, False))
    return run
