"""The plan of a whole fit: find a start on the sample, and then converge on all the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmix.core.queries import Run
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.corrected import solver_for
from daskmix.em.loop import ConcurrentSolvers, Observer, Solver, converge
from daskmix.em.plain import PlainEM
from daskmix.em.row_collection import collect_rows
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search.initialisation import (
    find_start,
    is_large_k,
)
from daskmix.search.multistart import Search
from daskmix.search.pruning import prune
from daskmix.search.rare_rows import stratify
from daskmix.search.settings import Settings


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
    searched = start is None and settings.init_params == "auto"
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
        settings, solver = self.settings, (yield from self._solver(model))
        tol = settings.tolerance(model.n_parameters, self.sample.data_summary)
        converged = yield from converge(
            solver, tol, settings.max_iter, self.observe, self.sample.clock
        )
        smaller = prune(solver.state, self.sample, settings.min_weight, settings.merge_within)
        if smaller is None:
            return Outcome(solver.state, converged)
        return (yield from replace(self, searched=False).run(smaller))

    def _smooth(self, model: Model) -> Model:
        """Smooth away zero probabilities, since a sample or a partition may lack a rare event."""
        if not self.settings.max_iter:
            return model
        few = self.sample.first(1024).tile
        return model.smoothed(model.posterior(few).assignment.counts)

    def _solver(self, model: Model) -> Run[Solver]:
        """Make the first pass, and choose the solver.

        After a search, the worst rows of that pass may suggest better models. Those are then fitted
        alongside, on the same passes.
        """
        sample, rng, max_iter = self.sample, self.search.rng, self.settings.max_iter
        if self.settings.algorithm == "em":
            return PlainEM((yield from evaluate(model)))
        if sample.is_all_rows:
            return AcceleratedEM((yield from evaluate(self._smooth(model))))
        solvers: list[AcceleratedEM] = []
        tol = self.settings.tolerance(model.n_parameters, sample.data_summary)
        for _ in range(model.n_components):
            state, worst, drawn = yield from collect_rows(model := self._smooth(model), sample, rng)
            solvers.append(solver_for(state, drawn, rng, tol))
            if not (self.searched and max_iter) or state.objective < solvers[0].state.objective:
                break
            if is_large_k(self.settings):
                break
            if not (
                alternative := self.search.among_more_rows(model, stratify(drawn, model, worst))
            ):
                break
            model = alternative
        return (
            solvers[0]
            if len(solvers) == 1
            else ConcurrentSolvers(solvers, sample.data_summary.unit)
        )


def sort_components(state: EMState) -> EMState:
    """Number the components in the order of their means."""
    return state.reorder(state.model.order_by_means())
