"""The search for the best maximum on a subsample: varied starts, then moves from the best.

Moves that are expected to gain are always made. Doubtful moves, and further starts, are tried only
while some move comes close to gaining, and only within a budget that follows the cost of a pass.
"""

import math
from dataclasses import dataclass
from functools import partial
from operator import call

import numpy as np

from daskmix.em.subsample import Subsample, step_seconds
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.moves import Moves
from daskmix.search.race import ShortRun, race
from daskmix.search.starts import varied_starts


@dataclass
class Budget:
    """How many more races a search may run."""

    races: int
    spent: int = 0

    @classmethod
    def of(cls, subsample: Subsample, model: Model, steps: int) -> "Budget":
        """The budget for races of so many steps."""
        passes = tuning.PASSES * step_seconds(model, subsample.data_summary.rows)
        each = tuning.MOVES * steps * step_seconds(model, len(subsample.tile))
        return cls(max(int(max(passes, tuning.SECONDS) / each), 1))

    def spend(self, subsample: Subsample, stage: str = "searching a sample") -> None:
        self.spent += 1
        subsample.clock.announce(stage, self.spent / max(self.races, self.spent + 1))

    @property
    def left(self) -> int:
        return self.races - self.spent


def least_gain(subsample: Subsample, model: Model) -> float:
    """The least rise that makes a maximum a new one. Short runs stop about this far from theirs."""
    return tuning.OPTIMISM * tuning.SETTLED * subsample.unit * math.sqrt(model.n_parameters)


def clear_gain(subsample: Subsample, model: Model) -> float:
    """A rise that is worth a component by BIC. While moves gain that, the budget is no limit."""
    nats = model.n_parameters / model.n_components * math.log(len(subsample.tile)) / 2
    return nats * subsample.unit


def search(
    subsample: Subsample,
    components: int,
    starts: int | None,
    max_iter: int,
    rng: np.random.Generator,
) -> list[ShortRun]:
    """Return the best maxima found on the subsample, the best first.

    If the user fixed the number of ``starts``, those beyond the first few come last, so that more
    of them can only add to what fewer would have found.
    """
    if components == 1:
        whole = subsample.model_from_memberships(np.ones((1, len(subsample.tile))))
        return race([whole], subsample, 0)
    tried, max_iter = 1 if starts else tuning.FIRST_STARTS, min(max_iter, tuning.STEPS)
    found = race(varied_starts(subsample, components, tried, rng), subsample, max_iter)
    budget = Budget.of(subsample, found[0].state.model, tuning.STEPS)
    found, doubtful = _make_moves(subsample, found, max_iter, rng, budget)
    failures = 0
    while not subsample.clock.expired:
        if starts:
            more = min(starts - tried, 1)
        else:
            more = tuning.MORE_STARTS * (
                doubtful and budget.left > 0 and failures < tuning.PATIENCE
            )
        if not more:
            break
        models, tried = varied_starts(subsample, components, more, rng, tried), tried + more
        budget.spend(subsample)
        best, found = found[0], race(models, subsample, max_iter, found[:8])
        if _has_risen(subsample, best, found[0]):
            found, doubtful = _make_moves(subsample, found, max_iter, rng, budget)
        else:
            failures += 1
    return found


def improve(
    subsample: Subsample, found: list[ShortRun], max_iter: int, rng: np.random.Generator
) -> list[ShortRun]:
    """Make split-and-merge moves from the best run until they stop finding better maxima."""
    budget = Budget.of(subsample, found[0].state.model, tuning.STEPS)
    return _make_moves(subsample, found, min(max_iter, tuning.STEPS), rng, budget)[0]


def _has_risen(subsample: Subsample, before: ShortRun, after: ShortRun) -> bool:
    gain = after.adjusted_objective - before.adjusted_objective
    return gain > least_gain(subsample, after.state.model)


def _make_moves(
    subsample: Subsample,
    found: list[ShortRun],
    max_iter: int,
    rng: np.random.Generator,
    budget: Budget,
) -> tuple[list[ShortRun], bool]:
    """The runs after the moves, and whether any move from the best of them is still promising."""
    gain, clear = 0.0, clear_gain(subsample, found[0].state.model)
    for _ in range(2 * found[0].state.model.n_components + 8 if tuning.MOVES else 0):
        if subsample.clock.expired:
            break
        best, moves = found[0], Moves(subsample, found[0].state.model, rng)
        if not (singles := moves.promising(tuning.HOPE)):
            return found, False
        together = moves.independent()
        batch = [together[:size] for size in {len(together), len(together) // 2} if size > 1]
        makers = [partial(moves.after, each) for each in batch]
        makers += [moves.reassigned] * moves.overfits()
        for _ in range(tuning.PATIENCE):
            if not singles or (budget.left <= 0 and max(gain, singles[0].gain) < clear):
                break
            width = max(tuning.MOVES - len(batch), 1)
            makers += [partial(moves.after, [move]) for move in singles[:width]]
            budget.spend(subsample)
            found = race(subsample.map(call, makers), subsample, max_iter, found[:8])
            batch, makers, singles = [], [], singles[width:]
            gain = found[0].adjusted_objective - best.adjusted_objective
            if _has_risen(subsample, best, found[0]):
                break
        if not _has_risen(subsample, best, found[0]):
            break
    return found, True
