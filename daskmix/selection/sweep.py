"""The steps of ``select`` in order: summarise the data, screen the candidates, compare them."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import pandas as pd

from daskmix.core.arrays import Data
from daskmix.core.protocols import Family
from daskmix.core.queries import drive, together
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.data.source import Roles
from daskmix.engine.passes import SourceEngine
from daskmix.fitting.specification import Specification
from daskmix.model.arguments import Arguments
from daskmix.model.fitted import FittedMixture
from daskmix.search.plan import Outcome, sort_components
from daskmix.selection.candidates import candidate_arguments, distinct_for, family_of
from daskmix.selection.comparison import (
    AllRows,
    Comparison,
    Split,
    best_candidate,
    on_training_rows,
)
from daskmix.selection.criteria import Criterion
from daskmix.selection.folds import Fold, make_folds
from daskmix.selection.plain_fits import PlainFits
from daskmix.selection.screening import screen
from daskmix.selection.stability import agreements
from daskmix.selection.table import table_of

_FOLD_TOL = 0.05  # nats: far less than folds differ by chance


class SweepResult(NamedTuple):
    table: pd.DataFrame
    """A row for each size and, within a size, for each covariance type."""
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
                summarizer = replace(summarizer, components=self.sizes[-1])  # for its sample's size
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
                plain = PlainFits(data, training, source, summarizer.components, deepcopy(data.rng))
                judge = self._by_stability if self.criterion == "stability" else self._by_likelihood
                table, fitted = judge(plain, [family_of(self.arguments, name) for name in types])
        names = list(product(self.sizes, types))
        arguments = candidate_arguments(self.arguments, *names[table.chosen.argmax()])
        first_columns = pd.DataFrame(names, columns=["n_components", "covariance_type"])
        table = first_columns.join(table).astype({"n_parameters": "Int64"})
        return SweepResult(table, replace(fitted, arguments=arguments))

    def _by_stability(self, plain: PlainFits, families: list[Family]) -> SweepResult:
        data = plain.data
        figures = agreements(data.sample, families, self.sizes, data.settings.max_iter, data.rng)
        if all(math.isnan(each.stability) for each in figures):
            raise ValueError(
                "no candidate could be fitted repeatedly; give fewer components, or more rows"
            )
        table = pd.DataFrame(figures)
        size, kind = divmod(best := int(table.stability.argmax()), len(families))
        fitted = plain.fitted((data.sample.parts[0], families[kind]), self.sizes[size])
        chosen, status = table.index == best, table.pop("status")
        converged = chosen & fitted.report.converged
        table = table.assign(full_data=chosen, converged=converged, chosen=chosen, status=status)
        return SweepResult(table, fitted)

    def _by_likelihood(self, plain: PlainFits, families: list[Family]) -> SweepResult:
        data, settings = plain.data, plain.training.settings
        data_summary = data.sample.data_summary
        criterion = Criterion(self.criterion, data_summary.total_weight, len(data.sample.tile.x))
        splits: Sequence[Split] = [AllRows(data.sample)]
        if criterion.held_out:
            splits, least = self._folds(plain), _FOLD_TOL * data_summary.least_unit
            settings = replace(settings, tol=max(settings.tolerance(0, data_summary), least))
        plan = families, self.sizes, criterion, settings, data.rng
        screenings = [on_training_rows(split, screen(split.sample, *plan)) for split in splits]
        screened = drive(together(screenings), data.engine)

        def report(running: int) -> None:
            data.progress.step(f"{running} fits of {len(screened[0])} candidates still running", 2)

        plain_fit = None if criterion.held_out else plain.run
        comparison = Comparison(criterion, settings, data.rng, report, plain_fit)
        candidate_fits = drive(comparison.run(splits, screened), data.engine)
        if not any(each.fits for each in candidate_fits):
            cause = candidate_fits[0].error
            raise ValueError(f"every candidate failed, the first with: {cause}") from cause
        best = best_candidate(candidate_fits)
        table, own = table_of(candidate_fits, best, criterion, len(families)), best.fits[0]
        if criterion.held_out:
            return SweepResult(table, plain.fitted(own.sample.parts, best.components))
        state = own.state if data.encoding.known else sort_components(own.state)
        outcome = Outcome(state, bool(own.converged))
        return SweepResult(table, plain.finish(own.sample.parts, outcome, own.history))

    def _folds(self, plain: PlainFits) -> list[Fold]:
        """The sample does not know its rows' numbers, so the folds' samples are drawn afresh."""
        data, wanted = plain.data, self.folds if self.criterion == "cv" else 1
        plan = self.folds, wanted, int(data.rng.integers(2**62))
        if not data.sample.is_all_rows:
            return make_folds(data.sample, data.engine, *plan)
        with SourceEngine(plain.source, 0, data.progress, plain.training.place) as engine:
            engine.encode = data.encoding
            return make_folds(data.sample, engine, *plan)
