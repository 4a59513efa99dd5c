"""A whole fit by variational Bayes, which maximises the evidence lower bound.

The search and most passes carry only the components in use. That loses nothing, because a component
with no rows keeps its prior and adds nothing to the bound. The empty components are added at the
end.
"""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from daskmix.core.queries import Run
from daskmix.core.statistics import Moments, Statistics
from daskmix.families.gaussian.variational import in_use
from daskmix.fitting.accelerated import Accelerated
from daskmix.fitting.corrected import solver_for
from daskmix.fitting.gathering import gather
from daskmix.fitting.loop import Observer, Solver, converge
from daskmix.fitting.opening import search_subset
from daskmix.fitting.outliers import challenger, stratified
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.resizing import best_of, enlarged, resized, thinned
from daskmix.fitting.settings import Settings
from daskmix.fitting.starts import named_start, varied_starts
from daskmix.fitting.subset import MOST_RESPONSIBILITIES, Subset
from daskmix.fitting.textbook import Textbook
from daskmix.gates.variational import VariationalWeights, WeightsTerm
from daskmix.mixture.model import Model

_STARTS = 3
_TRIAL_STEPS = 6
_USUAL_TOL = 1e-3


@dataclass
class VariationalFit:
    """One variational fit. ``iterations`` counts its steps on all the rows."""

    sample: Subset
    settings: Settings
    rng: np.random.Generator
    observe: Observer
    iterations: int = 0

    def __post_init__(self) -> None:
        # Moves take hundreds of steps, so they use only part of the rows, even if all fit.
        profile = self.sample.profile
        small = search_subset(self.sample, self.settings.n_components)
        if (rows := max(profile.rows // 3, len(small.tile))) < len(profile.sample):
            self.sample = replace(self.sample, profile=profile.sampling(rows)).first(rows)

    def run(self, start: Model | None) -> Run[tuple[Point, bool]]:
        """Fit from the user's start, which keeps its numbering, or else search first."""
        settings = self.settings
        if start is not None:
            return (yield from self._fit_from(start))
        plain = settings.algorithm == "em"
        if not settings.max_iter or (plain and settings.init_params != "auto"):
            small = search_subset(self.sample, settings.n_components)
            model = best_of(self._starts(small), small, min(settings.max_iter, 10)).point.model
            point, converged = yield from self._fit_from(model)
        elif plain:
            point, converged = yield from self._fit_from(self._pad(self._search()))
        else:
            point, converged = yield from self._fit_and_grow(self._search())
        return _sort_components(point), converged

    def _starts(self, subset: Subset) -> list[Model]:
        name, count = self.settings.init_params, self.settings.n_components
        number = self.settings.starts
        if name == "auto":
            return varied_starts(subset, count, number or _STARTS, self.rng)
        return [named_start(name, subset, count, self.rng) for _ in range(number or 1)]

    def _search(self) -> Point:
        """Find the components that the sample supports, and return their state on the sample."""
        sample = self.sample = _by_size(self.sample)
        most, rng = self.settings.n_components, self.rng
        small = _unweighted_subsample(sample, len(search_subset(sample, most).tile))
        found = [thinned(best_of([each], small, 10), small, rng) for each in self._starts(small)]
        best = resized(max(found, key=lambda each: each.merit), small, most, rng, swaps=True)
        rows = MOST_RESPONSIBILITIES // min(2 * best.point.model.n_components, most)
        if len((large := _unweighted_subsample(sample, rows)).tile) > len(small.tile):
            best = thinned(best_of([best.point.model], large), large, rng)
            best = resized(best, large, most, rng, swaps=False)
        return sample.drive(evaluate(best.point.model))

    def _fit_from(self, model: Model) -> Run[tuple[Point, bool]]:
        """Converge on all the rows, without changing the number of components."""
        solver: Solver
        if self.settings.algorithm == "em":
            solver = Textbook((yield from evaluate(model)))
        else:
            solver, _ = yield from self._solver(model)
        converged = yield from self._converge(solver, self.settings.tol)
        return solver.point, converged

    def _fit_and_grow(self, found: Point) -> Run[tuple[Point, bool]]:
        """Converge on all the rows, adding any component too rare or too faint for the sample."""
        incumbent, subset = yield from self._solver(found.successor)
        while True:
            yield from self._converge(incumbent, self.settings.tol or _USUAL_TOL, spare=1)
            if self.sample.is_all or self.iterations + 1 >= self.settings.max_iter:
                break
            if (model := self._alternative(incumbent.point.model, subset)) is None:
                break
            alternative, drawn = yield from self._solver(model)
            if not (yield from self._overtakes(alternative, incumbent.point)):
                break
            incumbent, subset = alternative, drawn
            self._count(incumbent.point, math.inf)
        point = yield from evaluate(self._pad(incumbent.point))
        self._count(point, math.inf)
        final = solver_for(point, subset, self.rng)
        converged = yield from self._converge(final, self.settings.tol)
        return final.point, converged

    def _solver(self, model: Model) -> Run[tuple[Accelerated, Subset]]:
        """Make one pass. Return a solver, and a sample that includes the model's worst rows."""
        if self.sample.is_all:
            return Accelerated((yield from evaluate(model))), self.sample
        point, worst, drawn = yield from gather(model, self.sample, self.rng)
        return solver_for(point, drawn, self.rng), stratified(drawn, model, worst)

    def _alternative(self, model: Model, subset: Subset) -> Model | None:
        """A model that the sample prefers by more than its own noise would explain, or None."""
        if model.n_components == self.settings.n_components:
            return challenger(model, subset, self.rng)
        unit = subset.profile.unit
        # The worst rows stand for themselves, so a component of a few rows is no longer suspect.
        subset = replace(subset, unit=unit)
        incumbent = best_of([model], subset).point
        alternative = enlarged(model, subset, self.rng).point
        newest = alternative.model.posterior(subset.tile).assignment.responsibilities[-1]
        size = newest.sum() + 1e-100
        stands_for = newest @ subset.tile.frequencies / size
        # Each parameter gains about half a sampled row by chance, and far more among few rows.
        chance = 0.6 * model.n_parameters / model.n_components + 4
        chance *= 1 + 10 * (len(subset.tile.x) + 1) * stands_for / size
        noise = chance * max(stands_for - unit, 0)
        return (
            alternative.model if alternative.merit(unit) > incumbent.merit(unit) + noise else None
        )

    def _overtakes(self, alternative: Accelerated, incumbent: Point) -> Run[bool]:
        """Whether a few full passes put the alternative ahead, with no component empty."""
        unit = self.sample.profile.unit
        for step in range(_TRIAL_STEPS + 1):
            point = alternative.point
            lead = min(
                point.objective - incumbent.objective, point.merit(unit) - incumbent.merit(unit)
            )
            if not in_use(point.expectation.counts).all():
                return False
            if (
                lead > 0
                or step == _TRIAL_STEPS
                or (step > 1 and lead + 3 * alternative.gains[-1] < 0)
            ):
                break
            yield from alternative.step()
        return lead > 0

    def _converge(self, solver: Solver, tol: float, spare: int = 0) -> Run[bool]:
        """Converge within what is left of ``max_iter``, keeping ``spare`` iterations back."""
        left = max(self.settings.max_iter - self.iterations - spare, 0)
        return (yield from converge(solver, tol, left, self._count))

    def _count(self, point: Point, gap: float) -> None:
        self.iterations += 1
        self.observe(point, gap if self.settings.tol else math.inf)

    def _pad(self, point: Point) -> Model:
        """The M-step, with empty components after the others to make up the full number."""
        counts, moments = point.expectation.counts, cast(Moments, point.expectation.statistics[1])
        gate, extra = cast(WeightsTerm, point.model.gate), self.settings.n_components - len(counts)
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
            point.model.components.update(statistics[1]),
        )
        return Model(terms, statistics)


def _by_size(sample: Subset) -> Subset:
    """The same rows, with starts that put the largest component first in stick-breaking."""
    gate, family = sample.parts
    return sample.under((replace(cast(VariationalWeights, gate), by_size=True), family))


def _unweighted_subsample(sample: Subset, rows: int) -> Subset:
    """The first rows as a data set of their own.

    If they were weighted to stand for all the rows, their noise would look like structure.
    """
    subset = sample.first(rows)
    if subset.is_all:
        return subset
    unit = min(sample.profile.unit, 1)
    tile = subset.tile.weighing(unit * len(subset.tile))
    if sample.profile.sample.weights is None:
        tile = replace(tile, weights=None)
    return replace(subset, tile=tile, unit=unit)


def _sort_components(point: Point) -> Point:
    """Put the components in use first, in order of the mean of each feature in turn."""
    counts = point.expectation.counts
    used = in_use(counts)
    means = point.model.components.marginals()[0] * used[:, None]
    return point.renumbered(np.lexsort([-counts, *means.T[::-1], ~used]))
