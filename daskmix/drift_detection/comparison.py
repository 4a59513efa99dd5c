"""From one pass over the periods to every comparison with the baseline."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np
import pandas as pd

from daskmix.core.arrays import Floats
from daskmix.core.row_inputs import INIT_LABELS
from daskmix.core.tile import Tile
from daskmix.data.encoding.validation import counted_columns
from daskmix.drift_detection.checks import (
    Baseline,
    CheckResult,
    ModelChecks,
    Period,
    gate_scores,
    predicted_shares,
)
from daskmix.drift_detection.completeness import Completeness, CompletenessChecks
from daskmix.drift_detection.null_distributions import (
    Variation,
    leverage,
    overlap_correction,
    systematic_resample,
)
from daskmix.drift_detection.periods import BufferedQuery, Periods, period_id
from daskmix.drift_detection.statistics import CONFIDENCES, ParameterVector, PeriodSums, SumsQuery
from daskmix.mixture.simulation import draw_rows_like
from daskmix.model.fitted import FittedMixture

MOST_COMPARISONS = 5_000_000
_SAMPLE_ROWS, _SAMPLE_CELLS = 2**15, 2**23


@dataclass(frozen=True)
class UsableRows:
    """The rows that the model can use."""

    sums: dict[Hashable, PeriodSums]
    whole: PeriodSums
    sample: Tile
    rows: Tile
    """The sample without weights, at a fixed length."""
    simulated: Tile
    """Those rows, with features drawn from the model."""


@dataclass(frozen=True)
class PassResult:
    """What one pass found."""

    periods: dict[Hashable, Completeness]
    usable: UsableRows | None

    @property
    def whole(self) -> Completeness:
        return reduce(add, self.periods.values())

    @property
    def sums(self) -> dict[Hashable, PeriodSums]:
        return self.usable.sums if self.usable else {}


@dataclass(frozen=True)
class DriftComparison:
    """Reads periods, and compares each with the training rows or with a reference."""

    fitted: FittedMixture
    query: SumsQuery
    entries: ParameterVector
    weighting: str
    seed: int

    @classmethod
    def of(cls, fitted: FittedMixture, weighting: str, seed: int) -> "DriftComparison":
        counts = np.array(fitted.report.counts)
        grouping = replace(fitted.grouping, weights=counts / counts.sum())
        query = SumsQuery(fitted.model, grouping, None if fitted.gated else grouping.weights)
        entries = ParameterVector(fitted.model.components, grouping, fitted.encoding, counts.sum())
        return cls(fitted, query, entries, weighting, seed)

    def read(self, periods: Periods) -> PassResult:
        encoding, rng = self.fitted.encoding, np.random.default_rng(self.seed)
        size = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // len(encoding.features), 1024))
        query = BufferedQuery(self.query)
        buffered, drawn, completeness = periods.first_pass(query, size, self.seed)
        if not buffered:
            return PassResult(completeness, None)
        if not len(drawn.tile):  # nearly all the rows were skipped
            buffered, drawn, _ = replace(periods, rows=1).first_pass(query, size, self.seed)
        sums = {key: each.total() for key, each in buffered.items()}
        if len(sums) * len(self.entries.labels) > MOST_COMPARISONS:
            raise ValueError(
                f"{len(sums):,} periods of {len(self.entries.labels):,} parameters are more "
                f"than {MOST_COMPARISONS:,} comparisons; use longer periods"
            )
        rows = systematic_resample(drawn.tile, size, rng)
        given = np.isin(encoding.features, encoding.schema.unmodelled)
        x = draw_rows_like(self.fitted.model, self.query.component_priors(rows), rows, given, rng)
        usable = UsableRows(sums, reduce(add, sums.values()), drawn.tile, rows, replace(rows, x=x))
        return PassResult(completeness, usable)

    def unit(self, sums: PeriodSums) -> float:
        """How much weight is worth one independent row."""
        sampling = self.weighting == "sampling" or (self.weighting == "auto" and sums.fractional)
        return sums.squared_weights / sums.rows if sampling else 1.0

    def _training_rows(self, usable: UsableRows | None) -> float:
        """How many independent rows the fit had, if they were weighted as the new ones are."""
        if usable is None:
            return max(self.fitted.report.n_samples, self.fitted.model.n_parameters)
        total, unit = self.fitted.report.n_samples, self.unit(usable.whole)
        counted = abs(total - round(total)) < 1e-6 and total > self.fitted.model.n_parameters
        if counted and usable.whole.fractional:  # the fit's weights had another scale: a mean of 1
            unit = max(unit / usable.sample.frequencies.mean(), 1)
        return total / unit

    def _baseline(self, training_rows: float, reference: UsableRows | None) -> Baseline:
        fitted, grouping = self.fitted, self.query.grouping
        if reference is None:
            shares, entries = grouping.shares, self.entries.of(fitted.components, grouping.weights)
            fit = fitted.report.log_likelihood / fitted.report.n_samples
            return Baseline(training_rows, shares, 0 * shares, fit, entries)
        sums = reference.whole
        return Baseline(
            sums.rows / self.unit(sums),
            sums.counts / sums.rows,
            sums.excess,
            sums.fit,
            self.entries.implied_by(sums.expectation),
            gate_scores(fitted.model, grouping, sums)[0] if fitted.gated else 0.0,
            predicted_shares(sums) - predicted_shares(self.query(reference.simulated)),
        )

    def _periods(
        self, usable: UsableRows, simulated: PeriodSums, missing: Mapping[Hashable, CheckResult]
    ) -> Iterator[Period]:
        overall = usable.whole.design / usable.whole.rows
        for key, sums in usable.sums.items():
            own, rows = simulated, simulated.rows
            if self.fitted.gated or usable.simulated.gaps:  # the period's own simulated rows differ
                places = np.flatnonzero(usable.simulated.input(INIT_LABELS) == period_id(key))
                own = self.query(usable.simulated.take(places)) if len(places) else simulated
                sampled = int(np.count_nonzero(usable.sample.input(INIT_LABELS) == period_id(key)))
                rows = max(min(len(places), sampled), 1e-9)
            distance = leverage(self.fitted.encoding, sums.design / sums.rows, overall)
            observed = self._observed(missing[key])
            yield Period(sums, sums.rows / self.unit(sums), own, rows, distance, observed)

    def details(
        self,
        data: PassResult,
        reference: PassResult | None,
        labels: Sequence[Hashable],
        names: Collection[str],
    ) -> pd.DataFrame:
        """Every comparison of the named checks. Periods are numbered."""
        training_rows = self._training_rows(data.usable)
        whole = reference.whole if reference else None
        counts = CompletenessChecks(self.fitted, data.whole, whole, training_rows, self.weighting)
        own, results = counts.subjects(), {}
        for name in own.keys() & names:
            results[name] = {k: getattr(counts, name)(p) for k, p in data.periods.items()}
        if data.usable is not None:
            baseline = self._baseline(training_rows, reference.usable if reference else None)
            checks = self._checks(data.usable, baseline, training_rows)
            periods = list(self._periods(data.usable, checks.simulated, results["missing"]))
            for name in set(names) - own.keys():
                found = map(getattr(checks, name), periods)
                results[name] = dict(zip(data.sums, found, strict=True))
        subjects, frames = self._subjects(labels) | own, []
        numbers = {key: number for number, key in enumerate(data.periods)}
        for name in (name for name in names if name in results):
            old, new, sizes, p = np.concatenate(list(results[name].values()), axis=1)
            tested = [numbers[key] for key in results[name]]
            # Bonferroni's bound. The shares have half of alpha, and the other checks the rest.
            tests = 2 * int(np.count_nonzero(~np.isnan(p)))
            tests *= 1 if name == "shares" else len(names) - 1
            if name == "shares" and len(labels) == 2:  # both say the same
                tests //= 2
            components, measures = zip(*subjects[name], strict=True)
            columns = {
                "period": np.repeat(tested, len(measures)),
                "check": name,
                self.query.grouping.noun: pd.Series(components * len(tested), dtype=object),
                "measure": measures * len(tested),
                "baseline": old,
                "new": new,
                "size": sizes,
                "p_value": np.minimum(p * tests, 1),
            }
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames).sort_values("period", kind="stable", ignore_index=True)

    def _checks(self, usable: UsableRows, baseline: Baseline, training_rows: float) -> ModelChecks:
        query, entries, unit = self.query, self.entries, self.unit(usable.whole)
        return ModelChecks(
            self.fitted.model,
            query.grouping,
            baseline,
            training_rows,
            entries,
            Variation.among(usable.rows, query, entries),
            Variation.among(usable.simulated, query, entries),
            int(min(usable.sample.frequencies.sum() / unit, len(usable.rows))),
            query(usable.simulated),
            overlap_correction(usable.simulated, query),
        )

    def _observed(self, missing: CheckResult) -> Floats:
        """(d,) the share of the rows that have each feature, in a period or its baseline."""
        encoding = self.fitted.encoding
        lacking = np.fmax(missing.new, missing.baseline)[1:]
        shares = dict(zip(counted_columns(encoding.schema), 1 - lacking, strict=True))
        return np.array([shares.get(name, 1.0) for name in encoding.features])

    def _subjects(self, labels: Sequence[Hashable]) -> dict[str, list[tuple[Hashable, str]]]:
        """For each check, the group and the measure of each of its comparisons."""
        columns = [
            column for each, _ in self.fitted.encoding.design.places for column in each.columns
        ]
        bands = [f"label, at {low:g} to {high:g}" for low, high in pairwise([0, *CONFIDENCES, 1])]
        owners = (labels[k] for k in self.entries.owners)
        return {
            "shares": [(label, "share") for label in labels],
            "gate": [(label, f"log odds by {name}") for label in labels[1:] for name in columns],
            "parameters": list(zip(owners, self.entries.labels, strict=True)),
            "fit": [(None, "log-likelihood a row")],
            "predictions": [(label, name) for label in labels for name in ("label", *bands)],
        }

    def refitted_values(
        self, details: pd.DataFrame, data: PassResult, models: Mapping[Hashable, FittedMixture]
    ) -> Floats:
        """For each row of ``details``, its value in the period's own fit, if there is one."""
        values = np.full(len(details), np.nan)
        places = details.groupby(["period", "check"]).indices
        for number, key in enumerate(data.periods):
            if key in models:
                own = models[key]
                values[places[number, "shares"]] = own.grouping.shares
                values[places[number, "parameters"]] = self.entries.of(
                    own.components, np.array(own.report.counts)
                )
                values[places[number, "fit"]] = models[key].lower_bound
        return values
