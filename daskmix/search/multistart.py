"""The search for the best maximum on a subsample: varied starts, then moves from the best.

Further starts and moves are tried only while the best maximum is in doubt. Their budget follows the
cost of a pass. Beyond it, a move is made only if it is expected to gain more and more clearly.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import call

import numpy as np

from daskmix.core.tile import Tile
from daskmix.em.subsample import Subsample, step_seconds
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.moves import Move, Moves
from daskmix.search.race import ShortRun, race, ranked
from daskmix.search.rare_rows import coreset, coreset_size
from daskmix.search.regrouping import simplified
from daskmix.search.starts import varied_starts

_KEPT = 8  # maxima, so that a run that leads to one again is stopped early


@dataclass
class Search:
    """One search. Its stages share their random numbers and their budget."""

    rng: np.random.Generator
    max_iter: int
    spent: float = field(default=0.0, init=False)
    """The fraction of the budget that has been used."""
    _judged: tuple[ShortRun, Moves] | None = field(default=None, init=False)

    def from_scratch(self, rows: Subsample, components: int, starts: int | None) -> list[ShortRun]:
        """Return the best maxima found on the rows, the best first.

        If the user fixed the number of ``starts``, each is tried after the moves from those before
        it, so that more of them can only add to what fewer would have found.
        """
        if components == 1:
            return race([rows.model_from_memberships(np.ones((1, len(rows.tile))))], rows, 0)
        if not starts:
            return self._unaided(rows, components)
        found = self._race(varied_starts(rows, components, 1, self.rng), rows)
        found = self.improve(rows, self._race(self._simpler_starts(rows, found[0]), rows, found))
        for tried in range(1, starts):
            if rows.clock.expired:
                break
            models = varied_starts(rows, components, 1, self.rng, tried)
            best, found = found[0], self._race(models, rows, found)
            if _gain(best, found[0]) > _least_gain(rows, best):
                found = self.improve(rows, found)
        return found

    def _unaided(self, rows: Subsample, components: int) -> list[ShortRun]:
        """Race as many starts as seem needed before any move, as few could beat a run after it."""
        found = self._race(varied_starts(rows, components, tuning.FIRST_STARTS, self.rng), rows)
        if not self._is_in_doubt(rows, first := found[0]):
            return found
        more = varied_starts(rows, components, tuning.MORE_STARTS, self.rng, tuning.FIRST_STARTS)
        found = self._race(more, rows, found)
        found = self._race(self._simpler_starts(rows, found[0]), rows, found)
        rival = found[1:2] if found[0] is first else [first]
        found = self.improve(rows, found)
        spare = self.spent < tuning.RIVAL and not rows.is_all_rows
        if rival and spare and self._is_in_doubt(rows, found[0]):
            return ranked([*found, *self.improve(rows, rival)])
        return found

    def _simpler_starts(self, rows: Subsample, run: ShortRun) -> list[Model]:
        """Where a component has fewer rows than parameters, what simpler Gaussians find."""
        model, seen = run.state.model, run.state.expectation
        count, axes = model.n_components - rows.family.background, len(rows.embedding)
        size, least = model.components.n_parameters / count, (seen.counts / seen.row_weights).min()
        if axes < tuning.SIMPLER_FROM or size < 3 * axes or least > size:
            return []
        starts = []
        for name in tuning.SIMPLER:
            simple, own = simplified(rows, name), Search(self.rng, self.max_iter)
            first = own._race(varied_starts(simple, count, tuning.FIRST_STARTS, self.rng), simple)
            found = own.improve(simple, first)[0].state.model
            shares = found.posterior(Tile(simple.tile.x)).assignment.responsibilities
            starts.append(rows.model_from_memberships(shares))
        return starts

    def _moves_from(self, rows: Subsample, run: ShortRun) -> Moves:
        """The moves from a run, which are judged once."""
        if self._judged is None or self._judged[0] is not run:
            self._judged = run, Moves(rows, run.state.model, self.rng)
            self._charge(tuning.JUDGING, run.state.model, rows)
        return self._judged[1]

    def _is_in_doubt(self, rows: Subsample, run: ShortRun) -> bool:
        """Whether some move from the run is promising, or some component is idle."""
        if rows.clock.expired:
            return False
        moves = self._moves_from(rows, run)
        return moves.has_idle_component() or bool(moves.promising())

    def improve(self, rows: Subsample, found: list[ShortRun]) -> list[ShortRun]:
        """Make split-and-merge moves from the best run until they stop finding better maxima."""
        for _ in range(_most_rounds(found[0].state.model)):
            if not self._is_in_doubt(rows, best := found[0]):
                break
            moves = self._moves_from(rows, best)
            singles, together = moves.promising(), moves.independent()
            sizes = sorted(size for size in {len(together), len(together) // 2} if size > 1)
            makers: list[Callable[[], Model]] = [partial(moves.after, together[:n]) for n in sizes]
            for attempt in range(tuning.PATIENCE):
                if not self._affords(sum(move.gain for move in together), rows, best):
                    break
                width = max(tuning.MOVES - len(makers), 1)
                makers += [partial(moves.after, [move]) for move in singles[:width]]
                polish = [] if attempt else moves.regroupings()
                found = self._race(rows.map(call, makers + polish), rows, found)
                makers, together, singles = [], [], singles[width:]
                if _gain(best, found[0]) > _least_gain(rows, best):
                    break
            if _gain(best, found[0]) <= _least_gain(rows, best):
                self._judged = found[0], moves  # it is the same maximum
                break
        return found

    def among_more_rows(self, model: Model, sample: Subsample) -> Model | None:
        """A model that beats this one on a large sample, by moves that a coreset suggests."""
        best, failures, budget, steps = None, 0, 1, tuning.RARE_STEPS
        tried: list[Move] = []
        for _ in range(_most_rounds(model) * bool(steps)):
            if sample.clock.expired or failures >= (tuning.PATIENCE if self.spent < budget else 1):
                break
            moves = self._moves_on_a_coreset(model, sample)
            # A cluster that the coreset shows faintly may still repay a component that is idle.
            if not (singles := moves.promising(faint=True)):
                break
            expected = max(singles[0].gain, sum(move.gain for move in moves.independent()))
            budget = tuning.IDLE if moves.has_idle_component() else 1
            if self.spent >= budget and expected < singles[0].merge.loss:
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
        moves = Moves(few := coreset(sample, model, self.rng, small), model, self.rng)
        if large > 1.5 * small and not moves.has_only_costly_merges():
            moves = Moves(few := coreset(sample, model, self.rng, large), model, self.rng)
        self._charge(tuning.JUDGING, model, few)
        return moves

    def _affords(self, expected: float, rows: Subsample, run: ShortRun) -> bool:
        """Whether to race moves that are expected to gain so much."""
        model = run.state.model
        nats = model.n_parameters / model.n_components * math.log(len(rows.tile)) / 2
        return self.spent < 1 or expected > tuning.CLEAR * self.spent * nats * rows.unit

    def _race(
        self,
        models: Sequence[Model],
        rows: Subsample,
        incumbents: Sequence[ShortRun] = (),
        steps: int = 0,
    ) -> list[ShortRun]:
        """Race the models, and charge the budget."""
        if not models:
            return list(incumbents)
        steps = min(steps or tuning.STEPS, self.max_iter)
        self._charge(len(models) * steps, models[0], rows)
        return race(models, rows, steps, incumbents[:_KEPT])

    def _charge(self, steps: int, model: Model, rows: Subsample) -> None:
        rows.clock.announce("searching a sample", min(self.spent, 0.9))
        budget = max(tuning.PASSES * step_seconds(model, rows.data_summary.rows), tuning.SECONDS)
        self.spent += steps * step_seconds(model, len(rows.tile)) / max(budget, 1e-9)


def _most_rounds(model: Model) -> int:
    return 2 * model.n_components + 8 if tuning.MOVES and model.n_components > 1 else 0


def _gain(before: ShortRun, after: ShortRun) -> float:
    return after.adjusted_objective - before.adjusted_objective


def _least_gain(rows: Subsample, run: ShortRun) -> float:
    """The least rise that makes a maximum a new one. Short runs stop about this far from theirs."""
    return tuning.OPTIMISM * tuning.SETTLED * rows.unit * math.sqrt(run.state.model.n_parameters)
