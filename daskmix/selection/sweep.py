"""The steps of ``select`` in order: summarise the data, screen the candidates, compare them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from daskmix.core.arrays import Data
from daskmix.core.queries import drive
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.data.source import Roles, Source
from daskmix.engine.passes import SourceEngine
from daskmix.fitting.specification import Specification
from daskmix.fitting.training import History, Training, TrainingData
from daskmix.model.arguments import Arguments
from daskmix.model.fitted import FittedMixture
from daskmix.search.plan import fit, sort_components
from daskmix.selection.candidates import candidate_arguments, distinct_for, family_of
from daskmix.selection.comparison import AllRows, CandidateFit, Comparison, Split, best_candidate
from daskmix.selection.criteria import Criterion
from daskmix.selection.folds import Fold, make_folds
from daskmix.selection.screening import screen

_FOLD_TOL = 0.05  # nats: far less than folds differ by chance


class SweepResult(NamedTuple):
    grid: list[tuple[int, str | None]]
    """Each candidate's size and covariance type."""
    candidate_fits: list[CandidateFit]
    chosen: int
    fitted: FittedMixture
    """The chosen candidate, on all the rows."""


@dataclass(frozen=True)
class Sweep:
    arguments: Arguments
    sizes: list[int]
    types: list[str | None]
    criterion: str
    folds: int

    def run(self, X: Data, roles: Roles) -> SweepResult:
        families = {name: family_of(self.arguments, name) for name in self.types}
        # One summary of the data serves all, and whole covariances ask the most of it.
        widest = max(families, key=lambda name: "covariance" in families[name].wants)
        first = candidate_arguments(self.arguments, self.sizes[0], widest)
        with Specification(first).training(X, roles) as (training, source):
            if not getattr(first.preparation, "principal_components", None):
                for family in families.values():
                    family.check_features(len(source.schema.features))
            summarizer = training.summarizer
            if not roles.has(KNOWN_LABELS) and source.rows > 100 * self.sizes[-1]:
                summarizer = replace(
                    summarizer, components=self.sizes[-1]
                )  # it sets the sample's size
            grid = {"select": [self.sizes, self.types, self.criterion, self.folds]}
            shared = replace(
                training,
                summarizer=summarizer,
                start=replace(training.start, settings=None),
                further_keys=grid,
            )
            # Only the winner's parameters matter.
            with shared.open(source, warn_of_size=False) as data:
                types = distinct_for(len(data.sample.tile.x), self.types)
                return replace(self, types=types)._run_on(data, training, source)

    def _run_on(self, data: TrainingData, training: Training, source: Source) -> SweepResult:
        grid, settings = list(product(self.sizes, self.types)), training.settings
        families = [family_of(self.arguments, name) for name in self.types]
        features = len(data.sample.tile.x)
        criterion = Criterion(self.criterion, data.sample.data_summary.total_weight, features)
        splits: Sequence[Split] = [AllRows(data.sample)]
        if criterion.held_out:
            splits = self._folds(data, training, source)
            least = _FOLD_TOL * data.sample.data_summary.least_unit
            tol = settings.tolerance(0, data.sample.data_summary)
            settings = replace(settings, tol=max(tol, least))
        screened = [
            screen(split.sample, families, self.sizes, criterion, settings, data.rng)
            for split in splits
        ]

        def report(running: int) -> None:
            data.progress.step(f"{running} of {len(grid)} candidates still running", 2)

        comparison = Comparison(criterion, settings, data.rng, report)
        candidate_fits = drive(comparison.run(splits, screened), data.engine)
        if not any(each.fits for each in candidate_fits):
            cause = candidate_fits[0].error
            raise ValueError(f"every candidate failed, the first with: {cause}") from cause
        best = best_candidate(candidate_fits)
        fitted = _fit_winner(best, data, training)
        return SweepResult(grid, candidate_fits, candidate_fits.index(best), fitted)

    def _folds(self, data: TrainingData, training: Training, source: Source) -> list[Fold]:
        """The sample does not know its rows' numbers, so the folds' samples are drawn afresh."""
        wanted = self.folds if self.criterion == "cv" else 1
        plan = self.folds, wanted, int(data.rng.integers(2**62))
        if not data.sample.is_all_rows:
            return make_folds(data.sample, data.engine, *plan)
        with SourceEngine(source, 0, data.progress, training.place) as engine:
            engine.encode = data.encoding
            return make_folds(data.sample, engine, *plan)


def _fit_winner(best: CandidateFit, data: TrainingData, training: Training) -> FittedMixture:
    """The winner on all the rows. One that was judged by folds is fitted anew."""
    split_fit, settings = best.fits[0], replace(training.settings, n_components=best.components)
    if isinstance(split_fit.split, AllRows):
        state = split_fit.state if data.encoding.known else sort_components(split_fit.state)
        converged = bool(split_fit.converged)
        history = History(settings, data, split_fit.history)
    else:
        sample = replace(data.sample, parts=split_fit.sample.parts)
        starting = replace(training.start, components=best.components, settings=settings)
        start = drive(starting(sample, data.encoding, data.rng), data.engine)
        history = History(settings, data)
        state, converged = drive(fit(sample, settings, start, data.rng, history), data.engine)

    return data.fitted(split_fit.sample.parts, state, converged, history.ending_at(state))
