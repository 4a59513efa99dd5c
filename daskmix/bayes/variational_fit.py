"""A whole fit by variational Bayes, which maximises the evidence lower bound.

The search and most passes carry only the components in use. That loses nothing, because a component
with no rows keeps its prior and adds nothing to the bound. The empty components are added at the
end.
"""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from daskmix.bayes.component_count import (
    add_component,
    adjust_components,
    best_run,
    remove_components,
)
from daskmix.core.queries import Run
from daskmix.core.statistics import Moments, Statistics
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.corrected import solver_for
from daskmix.em.loop import Observer, Solver, converge
from daskmix.em.plain import PlainEM
from daskmix.em.row_collection import collect_rows
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import MOST_RESPONSIBILITIES, Subsample
from daskmix.families.gaussian.variational import in_use
from daskmix.gates.variational import VariationalWeights, WeightsTerm
from daskmix.mixture.model import Model
from daskmix.search.initialisation import search_subsample
from daskmix.search.multistart import Search
from daskmix.search.rare_rows import stratify
from daskmix.search.settings import LEAST_TOL, Settings
from daskmix.search.starts import named_start, varied_starts

_STARTS = 3
_TRIAL_STEPS = 6


@dataclass
class VariationalFit:
    """One variational fit. ``iterations`` counts its steps on all the rows."""

    sample: Subsample
    settings: Settings
    rng: np.random.Generator
    observe: Observer
    iterations: int = 0

    def __post_init__(self) -> None:
        # Moves take hundreds of steps, so they use only part of the rows, even if all fit.
        data_summary = self.sample.data_summary
        small = search_subsample(self.sample, self.settings.n_components)
        if (rows := max(data_summary.rows // 3, len(small.tile))) < len(data_summary.sample):
            self.sample = replace(
                self.sample, data_summary=data_summary.with_sample_size(rows)
            ).first(rows)

    def run(self, start: Model | None) -> Run[tuple[EMState, bool]]:
        """Fit from the user's start, which keeps its numbering, or else search first."""
        settings = self.settings
        if start is not None:
            return (yield from self._fit_from(start))
        plain = settings.algorithm == "em"
        if not settings.max_iter or (plain and settings.init_params != "auto"):
            small = search_subsample(self.sample, settings.n_components)
            model = best_run(self._starts(small), small, min(settings.max_iter, 10)).state.model
            state, converged = yield from self._fit_from(model)
        elif plain:
            state, converged = yield from self._fit_from(self._pad(self._search()))
        else:
            state, converged = yield from self._fit_and_grow(self._search())
        return _sort_components(state), converged

    def _starts(self, subsample: Subsample) -> list[Model]:
        name, count = self.settings.init_params, self.settings.n_components
        number = self.settings.starts
        if name == "auto":
            return varied_starts(subsample, count, number or _STARTS, self.rng)
        return [named_start(name, subsample, count, self.rng) for _ in range(number or 1)]

    def _search(self) -> EMState:
        """Find the components that the sample supports, and return their state on the sample."""
        sample = self.sample = _by_size(self.sample)
        most, rng = self.settings.n_components, self.rng
        small = _unweighted_subsample(sample, len(search_subsample(sample, most).tile))
        found = [
            remove_components(best_run([each], small, 10), small, rng)
            for each in self._starts(small)
        ]
        best = adjust_components(
            max(found, key=lambda each: each.adjusted_objective), small, most, rng, swaps=True
        )
        rows = MOST_RESPONSIBILITIES // min(2 * best.state.model.n_components, most)
        if len((large := _unweighted_subsample(sample, rows)).tile) > len(small.tile):
            best = remove_components(best_run([best.state.model], large), large, rng)
            best = adjust_components(best, large, most, rng, swaps=False)
        return sample.drive(evaluate(best.state.model))

    def _fit_from(self, model: Model) -> Run[tuple[EMState, bool]]:
        """Converge on all the rows, without changing the number of components."""
        solver: Solver
        if self.settings.algorithm == "em":
            solver = PlainEM((yield from evaluate(model)))
        else:
            solver, _ = yield from self._solver(model)
        converged = yield from self._converge(solver)
        return solver.state, converged

    def _fit_and_grow(self, found: EMState) -> Run[tuple[EMState, bool]]:
        """Converge on all the rows, adding any component too rare or too faint for the sample."""
        incumbent, subsample = yield from self._solver(found.next_model)
        while True:
            yield from self._converge(incumbent, interim=True)
            if self.sample.is_all_rows or self.iterations + 1 >= self.settings.max_iter:
                break
            if (model := self._alternative(incumbent.state.model, subsample)) is None:
                break
            alternative, drawn = yield from self._solver(model)
            if not (yield from self._overtakes(alternative, incumbent.state)):
                break
            incumbent, subsample = alternative, drawn
            self._count(incumbent.state, math.inf)
        state = yield from evaluate(self._pad(incumbent.state))
        self._count(state, math.inf)
        final = solver_for(state, subsample, self.rng)
        converged = yield from self._converge(final)
        return final.state, converged

    def _solver(self, model: Model) -> Run[tuple[AcceleratedEM, Subsample]]:
        """Make one pass. Return a solver, and a sample that includes the model's worst rows."""
        if self.sample.is_all_rows:
            return AcceleratedEM((yield from evaluate(model))), self.sample
        state, worst, drawn = yield from collect_rows(model, self.sample, self.rng)
        return solver_for(state, drawn, self.rng), stratify(drawn, model, worst)

    def _alternative(self, model: Model, subsample: Subsample) -> Model | None:
        """A model that the sample prefers by more than its own noise would explain, or None."""
        if model.n_components == self.settings.n_components:
            return Search(self.rng, self.settings.max_iter).among_more_rows(model, subsample)
        unit = subsample.data_summary.unit
        # The worst rows stand for themselves, so a component of a few rows is no longer suspect.
        subsample = replace(subsample, unit=unit)
        incumbent = best_run([model], subsample).state
        alternative = add_component(model, subsample, self.rng).state
        newest = alternative.model.posterior(subsample.tile).assignment.responsibilities[-1]
        size = newest.sum() + 1e-100
        stands_for = newest @ subsample.tile.frequencies / size
        # Each parameter gains about half a sampled row by chance, and far more among few rows.
        chance = 0.6 * model.n_parameters / model.n_components + 4
        chance *= 1 + 10 * (len(subsample.tile.x) + 1) * stands_for / size
        noise = chance * max(stands_for - unit, 0)
        return (
            alternative.model
            if alternative.adjusted_objective(unit) > incumbent.adjusted_objective(unit) + noise
            else None
        )

    def _overtakes(self, alternative: AcceleratedEM, incumbent: EMState) -> Run[bool]:
        """Whether a few full passes put the alternative ahead, with no component empty."""
        unit = self.sample.data_summary.unit
        for step in range(_TRIAL_STEPS + 1):
            state = alternative.state
            lead = min(
                state.objective - incumbent.objective,
                state.adjusted_objective(unit) - incumbent.adjusted_objective(unit),
            )
            if not in_use(state.expectation.counts).all():
                return False
            if (
                lead > 0
                or step == _TRIAL_STEPS
                or (step > 1 and lead + 3 * alternative.gains[-1] < 0)
            ):
                break
            yield from alternative.step()
        return lead > 0

    def _converge(self, solver: Solver, interim: bool = False) -> Run[bool]:
        """Converge within what is left of ``max_iter``. An ``interim`` fit leaves one iteration."""
        left = max(self.settings.max_iter - self.iterations - interim, 0)
        tol = self.settings.tolerance(solver.state.model.n_parameters, self.sample.data_summary)
        tol = tol or LEAST_TOL * interim
        return (yield from converge(solver, tol, left, self._count, self.sample.clock))

    def _count(self, state: EMState, remaining_gain: float) -> None:
        self.iterations += 1
        self.observe(state, remaining_gain if self.settings.tol else math.inf)

    def _pad(self, state: EMState) -> Model:
        """The M-step, with empty components after the others to make up the full number."""
        counts, moments = state.expectation.counts, cast(Moments, state.expectation.statistics[1])
        gate, extra = cast(WeightsTerm, state.model.gate), self.settings.n_components - len(counts)
        turns = np.append(gate.turns, gate.turns.max() + 1 + np.arange(extra))
        statistics = (
            Statistics(np.pad(counts, (0, extra))),
            Moments(
                np.pad(moments.values, [(0, extra), *[(0, 0)] * 3]),
                np.pad(moments.anchor, [(0, extra), *[(0, 0)] * 2], "edge"),
            ),
        )
        terms = (
            gate.prior.posterior(statistics[0].values, turns),
            state.model.components.update(statistics[1]),
        )
        return Model(terms, statistics)


def _by_size(sample: Subsample) -> Subsample:
    """The same rows, with starts that put the largest component first in stick-breaking."""
    gate, family = sample.parts
    return sample.with_parts((replace(cast(VariationalWeights, gate), by_size=True), family))


def _unweighted_subsample(sample: Subsample, rows: int) -> Subsample:
    """The first rows as a data set of their own.

    If they were weighted to stand for all the rows, their noise would look like structure.
    """
    subsample = sample.first(rows)
    if subsample.is_all_rows:
        return subsample
    unit = min(sample.data_summary.unit, 1)
    tile = subsample.tile.with_total_weight(unit * len(subsample.tile))
    if sample.data_summary.sample.weights is None:
        tile = replace(tile, weights=None)
    return replace(subsample, tile=tile, unit=unit)


def _sort_components(state: EMState) -> EMState:
    """Put the components in use first, in order of the mean of each feature in turn."""
    counts = state.expectation.counts
    used = in_use(counts)
    means = state.model.components.marginals()[0] * used[:, None]
    return state.reorder(np.lexsort([-counts, *means.T[::-1], ~used]))
