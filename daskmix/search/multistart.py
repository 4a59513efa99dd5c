"""The search for the best maximum on a subsample: varied starts, then moves from the best.

Moves that are expected to gain are always made. Doubtful moves, and further starts, are tried only
while some move comes close to gaining, and only within a budget that follows the cost of a pass.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import call

import numpy as np

from daskmix.em.subsample import Subsample, step_seconds
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.moves import Move, Moves
from daskmix.search.race import ShortRun, race
from daskmix.search.rare_rows import coreset, coreset_size
from daskmix.search.starts import varied_starts

_KEPT = 8  # maxima, so that a run that leads to one again is stopped early


@dataclass
class Search:
    """One search. Its stages share their random numbers and their budget."""

    rng: np.random.Generator
    max_iter: int
    spent: float = field(default=0.0, init=False)
    """The fraction of the budget that has been used."""

    def from_scratch(self, rows: Subsample, components: int, starts: int | None) -> list[ShortRun]:
        """Return the best maxima found on the rows, the best first.

        If the user fixed the number of ``starts``, each is tried after the moves from those before
        it, so that more of them can only add to what fewer would have found.
        """
        if components == 1:
            return race([rows.model_from_memberships(np.ones((1, len(rows.tile))))], rows, 0)
        tried = 1 if starts else tuning.FIRST_STARTS
        found = self._race(varied_starts(rows, components, tried, self.rng), rows)
        (found, doubtful), failures = self._make_moves(rows, found), 0
        while not rows.clock.expired:
            wanted = doubtful and self.spent < 1 and failures < tuning.PATIENCE
            if not (more := min(starts - tried, 1) if starts else tuning.MORE_STARTS * wanted):
                break
            models, tried = varied_starts(rows, components, more, self.rng, tried), tried + more
            best, found = found[0], self._race(models, rows, found)
            if _gain(best, found[0]) > _least_gain(rows, best):
                found, doubtful = self._make_moves(rows, found)
            else:
                failures += 1
        return found

    def improve(self, rows: Subsample, found: list[ShortRun]) -> list[ShortRun]:
        """Make split-and-merge moves from the best run until they stop finding better maxima."""
        return self._make_moves(rows, found)[0]

    def _make_moves(self, rows: Subsample, found: list[ShortRun]) -> tuple[list[ShortRun], bool]:
        """The runs after the moves, and whether any move from the best is still promising."""
        for _ in range(_most_rounds(found[0].state.model)):
            if rows.clock.expired:
                break
            best, moves = found[0], Moves(rows, found[0].state.model, self.rng)
            if not (singles := moves.promising()):
                return found, False
            together = moves.independent()
            sizes = sorted(size for size in {len(together), len(together) // 2} if size > 1)
            makers: list[Callable[[], Model]] = [partial(moves.after, together[:n]) for n in sizes]
            for attempt in range(tuning.PATIENCE):
                if not singles or not self._affords(
                    sum(move.gain for move in together), rows, best
                ):
                    break
                width = max(tuning.MOVES - len(makers), 1)
                makers += [partial(moves.after, [move]) for move in singles[:width]]
                polish = [] if attempt else moves.regroupings()
                found = self._race(rows.map(call, makers + polish), rows, found)
                makers, together, singles = [], [], singles[width:]
                if _gain(best, found[0]) > _least_gain(rows, best):
                    break
            if _gain(best, found[0]) <= _least_gain(rows, best):
                break
        return found, True

    def among_more_rows(self, model: Model, sample: Subsample) -> Model | None:
        """A model that beats this one on a large sample, by moves that a coreset suggests."""
        best, failures, steps = None, 0, tuning.RARE_STEPS
        tried: list[Move] = []
        for _ in range(_most_rounds(model) * bool(steps)):
            if sample.clock.expired or failures >= tuning.PATIENCE:
                break
            moves = self._moves_on_a_coreset(model, sample)
            # A cluster that the coreset shows faintly may still repay a component that is idle.
            if not (singles := moves.promising(faint=True)):
                break
            expected = max(singles[0].gain, sum(move.gain for move in moves.independent()))
            budget = tuning.IDLE if moves.has_idle_component() else 1
            if self.spent >= budget and (failures or expected < singles[0].merge.loss):
                break
            together = moves.independent()
            fresh = [move for move in singles if not any(map(move.resembles, tried))]
            batch = [together] * (len(together) > 1) + [[move] for move in fresh]
            tried += [each[0] for each in batch[:2] if len(each) == 1]
            # The incumbent takes as many steps as its rivals, so that steps alone do not win.
            (incumbent,) = self._race([model], sample, steps=steps)
            rivals = sample.map(moves.after, batch[:2])
            rivals += [] if failures else [make() for make in moves.regroupings()[:1]]
            found = self._race(rivals, sample, [incumbent], steps)[0]
            model = found.state.model
            if _gain(incumbent, found) > _least_gain(sample, found):
                best, failures, tried = model, 0, []
            else:
                best, failures = best and model, failures + 1
        return best

    def _moves_on_a_coreset(self, model: Model, sample: Subsample) -> Moves:
        """A small coreset will do if it would show any split that could repay a merge."""
        small, large = (coreset_size(sample, model, each) for each in (0, tuning.CORESET))
        moves = Moves(coreset(sample, model, self.rng, small), model, self.rng)
        if large <= 1.5 * small or moves.has_only_costly_merges():
            return moves
        return Moves(coreset(sample, model, self.rng, large), model, self.rng)

    def _affords(self, expected: float, rows: Subsample, run: ShortRun) -> bool:
        """Whether to race moves that are expected to gain so much.

        The budget is no limit if that is worth a component by BIC.
        """
        model = run.state.model
        nats = model.n_parameters / model.n_components * math.log(len(rows.tile)) / 2
        return self.spent < 1 or expected > tuning.CLEAR * nats * rows.unit

    def _race(
        self,
        models: Sequence[Model],
        rows: Subsample,
        incumbents: Sequence[ShortRun] = (),
        steps: int = 0,
    ) -> list[ShortRun]:
        """Race the models, and charge the budget."""
        steps = min(steps or tuning.STEPS, self.max_iter)
        rows.clock.announce("searching a sample", min(self.spent, 0.9))
        if models:
            passes = tuning.PASSES * step_seconds(models[0], rows.data_summary.rows)
            cost = len(models) * steps * step_seconds(models[0], len(rows.tile))
            self.spent += cost / max(passes, tuning.SECONDS, 1e-9)
        return race(models, rows, steps, incumbents[:_KEPT])


def _most_rounds(model: Model) -> int:
    return 2 * model.n_components + 8 if tuning.MOVES and model.n_components > 1 else 0


def _gain(before: ShortRun, after: ShortRun) -> float:
    return after.adjusted_objective - before.adjusted_objective


def _least_gain(rows: Subsample, run: ShortRun) -> float:
    """The least rise that makes a maximum a new one. Short runs stop about this far from theirs."""
    return tuning.OPTIMISM * tuning.SETTLED * rows.unit * math.sqrt(run.state.model.n_parameters)
