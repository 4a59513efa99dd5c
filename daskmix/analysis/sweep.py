"""Joining the data, the screening and the contest of ``select``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from daskmix.analysis.candidates import configured, distinct_for, family_of
from daskmix.analysis.folds import Fold, make_folds
from daskmix.core.arrays import Data
from daskmix.core.queries import drive
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.data.source import Roles, Source
from daskmix.engine.passes import SourceEngine
from daskmix.fitting.contest import AllRows, Contest, Contestant, Split, winner
from daskmix.fitting.criteria import Criterion
from daskmix.fitting.plan import fit, numbered
from daskmix.fitting.screening import screen
from daskmix.fitting.specification import Specification
from daskmix.fitting.training import History, Opened, Training
from daskmix.model.arguments import Arguments
from daskmix.model.fitted import FittedMixture

_FOLD_TOL = 0.05  # nats: far less than folds differ by chance


class Swept(NamedTuple):
    grid: list[tuple[int, str | None]]
    """Each candidate's size and covariance type."""
    contestants: list[Contestant]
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

    def run(self, X: Data, roles: Roles) -> Swept:
        families = {name: family_of(self.arguments, name) for name in self.types}
        # One summary of the data serves all, and whole covariances ask the most of it.
        probe = max(families, key=lambda name: "covariance" in families[name].wants)
        first = configured(self.arguments, self.sizes[0], probe)
        with Specification(first).training(X, roles) as (training, source):
            if not getattr(first.preparation, "principal_components", None):
                for family in families.values():
                    family.check_features(len(source.schema.features))
            look = training.summarizer
            if not roles.has(KNOWN_LABELS) and source.rows > 100 * self.sizes[-1]:
                look = replace(look, components=self.sizes[-1])  # it sets the sample's size
            grid = {"select": [self.sizes, self.types, self.criterion, self.folds]}
            shared = replace(
                training,
                summarizer=look,
                start=replace(training.start, settings=None),
                further_keys=grid,
            )
            # Only the winner's parameters matter.
            with shared.opened(source, warn_of_size=False) as data:
                types = distinct_for(len(data.sample.tile.x), self.types)
                return replace(self, types=types)._on(data, training, source)

    def _on(self, data: Opened, training: Training, source: Source) -> Swept:
        grid, settings = list(product(self.sizes, self.types)), training.settings
        families = [family_of(self.arguments, name) for name in self.types]
        features = len(data.sample.tile.x)
        criterion = Criterion(self.criterion, data.sample.profile.total_weight, features)
        splits: Sequence[Split] = [AllRows(data.sample)]
        if criterion.held_out:
            splits = self._folds(data, training, source)
            settings = replace(settings, tol=max(settings.tol, _FOLD_TOL))
        screened = [
            screen(split.sample, families, self.sizes, criterion, settings, data.rng)
            for split in splits
        ]

        def report(running: int) -> None:
            data.progress.step(f"{running} of {len(grid)} candidates still running", 2)

        contest = Contest(criterion, settings, data.rng, report)
        contestants = drive(contest.run(splits, screened), data.engine)
        if not any(each.legs for each in contestants):
            cause = contestants[0].error
            raise ValueError(f"every candidate failed, the first with: {cause}") from cause
        best = winner(contestants)
        return Swept(grid, contestants, contestants.index(best), _fitted(best, data, training))

    def _folds(self, data: Opened, training: Training, source: Source) -> list[Fold]:
        """The sample does not know its rows' numbers, so the folds' samples are drawn afresh."""
        plan = (
            self.folds,
            self.folds if self.criterion == "cv" else 1,
            int(data.rng.integers(2**62)),
        )
        if not data.sample.is_all:
            return make_folds(data.sample, data.engine, *plan)
        with SourceEngine(source, 0, data.progress, training.place) as engine:
            engine.encode = data.encoding
            return make_folds(data.sample, engine, *plan)


def _fitted(best: Contestant, data: Opened, training: Training) -> FittedMixture:
    """The winner on all the rows. One that was judged by folds is fitted anew."""
    leg, settings = best.legs[0], replace(training.settings, n_components=best.components)
    if isinstance(leg.split, AllRows):
        point = leg.point if data.encoding.known else numbered(leg.point)
        converged, history = bool(leg.converged), History(settings, data.progress, leg.history)
    else:
        sample = replace(data.sample, parts=leg.sample.parts)
        starting = replace(training.start, components=best.components, settings=settings)
        start = drive(starting(sample, data.encoding, data.rng), data.engine)
        history = History(settings, data.progress)
        point, converged = drive(fit(sample, settings, start, data.rng, history), data.engine)

    return data.fitted(leg.sample.parts, point, converged, history.ending_at(point))
