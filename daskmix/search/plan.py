"""The plan of a whole fit: find a start on the sample, and then converge on all the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmix.core.queries import Run
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.corrected import solver_for
from daskmix.em.loop import ConcurrentSolvers, Observer, Solver, Steadied, converge
from daskmix.em.plain import PlainEM
from daskmix.em.row_collection import collect_rows
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.initialisation import find_start, is_large_k
from daskmix.search.multistart import Search
from daskmix.search.pruning import prune
from daskmix.search.rare_rows import stratify
from daskmix.search.settings import Settings
from daskmix.search.spares import set_spares_aside


class Outcome(NamedTuple):
    """The last state of a fit, and whether it converged."""

    state: EMState
    converged: bool


def fit(
    sample: Subsample,
    settings: Settings,
    start: Model | None,
    rng: np.random.Generator,
    observe: Observer,
) -> Run[Outcome]:
    """Fit from the user's start, which keeps its numbering, or else from one that is found.

    ``observe`` is called after each iteration on all the rows.
    """
    searched = start is None and settings.init_params == "auto" and not is_large_k(settings)
    searched &= settings.max_iter > 0
    search = Search(rng, settings.max_iter)
    full_fit = _FullDataFit(sample, settings, search, observe, searched)
    if start is not None:
        return (yield from full_fit.run(start))
    state, converged = yield from full_fit.run(find_start(sample, settings, search))
    return Outcome(sort_components(state), converged)


@dataclass(frozen=True)
class _FullDataFit:
    """The part of a fit that runs on all the rows.

    ``searched`` says that the start came from the search.
    """

    sample: Subsample
    settings: Settings
    search: Search
    observe: Observer
    searched: bool

    def run(self, model: Model) -> Run[Outcome]:
        """Converge, and start again whenever a component is pruned."""
        settings, clock = self.settings, self.sample.clock
        tol = settings.tolerance(model.n_parameters, self.sample.data_summary)
        solver, rows = yield from self._solver(model, tol)
        solver = Steadied(solver, PlainEM if settings.algorithm == "em" else AcceleratedEM)
        first = min(tuning.USUAL_STEPS or settings.max_iter, settings.max_iter)
        first = first if rows and tol else settings.max_iter
        converged = yield from converge(solver, tol, first, self.observe, clock)
        if rows and not converged and (left := settings.max_iter - first):
            if rival := (yield from self._without_spares(solver.state, rows, tol)):
                solver, converged = rival, True
            else:
                converged = yield from converge(solver, tol, left, self.observe, clock)
        smaller = prune(solver.state, self.sample, settings.min_weight, settings.merge_within)
        if smaller is None:
            return Outcome(solver.state, converged)
        return (yield from replace(self, searched=False).run(smaller))

    def _without_spares(self, state: EMState, rows: Subsample, tol: float) -> Run[Solver | None]:
        """A solver that has converged about as high as the state, with spare components aside."""
        rng, unit = self.search.rng, rows.data_summary.unit
        if rows.clock.expired or not (aside := set_spares_aside(state.model, rows, rng)):
            return None
        start, _, drawn = yield from collect_rows(self._smooth(aside.model), self.sample, rng)
        solver, goal = solver_for(start, drawn, rng, tol), state.adjusted_objective(unit)
        for _ in range(2 * tuning.USUAL_STEPS):
            yield from solver.step()
            left = solver.remaining_gain(tol)
            short = goal - aside.allowance - solver.state.adjusted_objective(unit)
            if short > 2 * left or rows.clock.expired:
                break
            if short <= 0 and left <= max(tol, solver.state.rounding_error):
                return solver
        return None

    def _smooth(self, model: Model) -> Model:
        """A fit that takes no step keeps its start as it is."""
        return self.sample.smoothed(model) if self.settings.max_iter else model

    def _solver(self, model: Model, tol: float) -> Run[tuple[Solver, Subsample | None]]:
        """Make the first pass. Return the solver, and any stratified sample for further search.

        After a search, the worst rows of that pass may suggest better models. Those are then fitted
        alongside, on the same passes.
        """
        sample, rng, rows = self.sample, self.search.rng, None
        if self.settings.algorithm == "em":
            return PlainEM((yield from evaluate(model))), None
        if sample.is_all_rows:
            return AcceleratedEM((yield from evaluate(self._smooth(model)))), None
        solvers: list[AcceleratedEM] = []
        for _ in range(model.n_components):
            state, worst, drawn = yield from collect_rows(model := self._smooth(model), sample, rng)
            solvers.append(solver_for(state, drawn, rng, tol))
            if not self.searched or state.objective < solvers[0].state.objective:
                break
            rows = stratify(drawn, model, worst)
            if not (alternative := self.search.among_more_rows(model, rows)):
                break
            model = alternative
        unit = sample.data_summary.unit
        return solvers[0] if len(solvers) == 1 else ConcurrentSolvers(solvers, unit), rows


def sort_components(state: EMState) -> EMState:
    """Number the components in the order of their means."""
    return state.reorder(state.model.order_by_means())
