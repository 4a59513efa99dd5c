"""The plan of a whole fit: find a start on the sample, and then converge on all the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmix.core.queries import Run, together
from daskmix.fitting.accelerated import Accelerated
from daskmix.fitting.corrected import solver_for
from daskmix.fitting.crowds import is_crowded
from daskmix.fitting.gathering import Worst, gather
from daskmix.fitting.growths import is_outlying
from daskmix.fitting.loop import Observer, Race, Solver, converge
from daskmix.fitting.moves import Moves
from daskmix.fitting.opening import assured_opening, opening, search_subset
from daskmix.fitting.outliers import challenger, stratified
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.pruning import pruned
from daskmix.fitting.settings import Settings
from daskmix.fitting.subset import Subset
from daskmix.fitting.textbook import Textbook
from daskmix.mixture.model import Model


class Outcome(NamedTuple):
    """The last state of a fit, and whether it converged."""

    point: Point
    converged: bool


def fit(
    sample: Subset,
    settings: Settings,
    start: Model | None,
    rng: np.random.Generator,
    observe: Observer,
) -> Run[Outcome]:
    """Fit from the user's start, which keeps its numbering, or else from one that is found.

    ``observe`` is called after each iteration on all the rows.
    """
    searched = start is None and settings.init_params == "auto"
    full_fit = _FullDataFit(sample, settings, rng, observe, searched)
    if start is not None:
        return (yield from full_fit.run(start))
    model, margin = assured_opening(sample, settings, rng)
    point, converged = yield from replace(full_fit, margin=margin).run(model)
    if searched and converged and _exploits_ties(point, sample):
        # On rounded data every start may end on a spike. Search again with coarser floors,
        # which a true point mass survives.
        coarse = replace(sample, profile=replace(sample.profile, coarse=True))
        models = opening(coarse, settings, rng), point.model
        new, old = sample.drive(together([evaluate(model) for model in models]))
        if sample.merit(new) > sample.merit(old):
            point, converged = yield from replace(full_fit, sample=coarse).run(new.model)
    return Outcome(numbered(point), converged)


def _exploits_ties(point: Point, sample: Subset) -> bool:
    """Whether the fit owes much of its likelihood to a component on tied values."""
    model, counts = point.model, point.expectation.counts
    if model.n_components == 1 or not sample.profile.discrete.any():
        return False
    return model.degenerate.any() or model.unearned(counts, sample.unit) > counts.sum() / 4


@dataclass(frozen=True)
class _FullDataFit:
    """The part of a fit that runs on all the rows.

    ``searched`` says that the start came from the search, and ``margin`` is then the search's
    ``StoppingRule.margin``.
    """

    sample: Subset
    settings: Settings
    rng: np.random.Generator
    observe: Observer
    searched: bool
    margin: float = 0.0

    def run(self, model: Model) -> Run[Outcome]:
        """Converge, and start again whenever a component is pruned."""
        settings, solver = self.settings, (yield from self._solver(model))
        converged = yield from converge(solver, settings.tol, settings.max_iter, self.observe)
        smaller = pruned(solver.point, self.sample, settings.min_weight, settings.merge_within)
        if smaller is None:
            return Outcome(solver.point, converged)
        return (yield from replace(self, searched=False).run(smaller))

    def _smooth(self, model: Model) -> Model:
        """Smooth away zero probabilities, since a sample or a partition may lack a rare event."""
        if not self.settings.max_iter:
            return model
        few = self.sample.first(1024).tile
        return model.lifted(model.posterior(few).assignment.counts)

    def _solver(self, model: Model) -> Run[Solver]:
        """Make the first pass, and choose the solver.

        After a search, the worst rows of that pass may suggest better models. Those are then fitted
        alongside, on the same passes.
        """
        sample, rng, max_iter = self.sample, self.rng, self.settings.max_iter
        if self.settings.algorithm == "em":
            return Textbook((yield from evaluate(model)))
        small = search_subset(sample, model.n_components) if self.searched else sample
        if small.is_all:
            return Accelerated((yield from evaluate(self._smooth(model))))
        solvers: list[Accelerated] = []
        for _ in range(model.n_components):
            point, worst, drawn = yield from gather(model := self._smooth(model), sample, rng)
            solvers.append(solver_for(point, drawn, rng))
            if not (self.searched and max_iter) or point.objective < solvers[0].point.objective:
                break
            # With a margin, only rows far from every component could repay giving one up.
            margin = self.margin if sample.profile.even else 0
            if is_crowded(self.settings) or (margin and not _has_outliers(worst, small, margin)):
                break
            growths = Moves.outlying if margin else Moves.growths
            if (
                alternative := challenger(model, stratified(drawn, model, worst), rng, growths)
            ) is None:
                break
            model = alternative
        return solvers[0] if len(solvers) == 1 else Race(solvers, sample.profile.unit)


def _has_outliers(worst: Worst, small: Subset, margin: float) -> bool:
    """Whether the worst rows could justify a component. This is far cheaper than trying one."""
    if worst.surprise < margin / 4:
        return False
    return is_outlying(worst.shortfall, len(small.first(256).embedding), len(small.tile))


def numbered(point: Point) -> Point:
    """Number the components in the order of their means."""
    return point.renumbered(point.model.order_by_means())
