"""From one pass over the periods to every comparison with the baseline."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from daskmix.core.arrays import Floats
from daskmix.core.row_inputs import INIT_LABELS
from daskmix.core.tile import Tile
from daskmix.data.encoding.validation import counted_columns
from daskmix.drift_detection.checks import (
    Baseline,
    Checks,
    Finding,
    Period,
    gate_gradient,
    predicted_shares,
)
from daskmix.drift_detection.completeness import Completeness, CompletenessChecks
from daskmix.drift_detection.null_distributions import (
    Variation,
    leverage,
    resampled,
    share_amplifier,
)
from daskmix.drift_detection.periods import Gathering, Periods, stamp
from daskmix.drift_detection.statistics import CONFIDENCES, Entries, Tally, Tallying
from daskmix.mixture.simulation import draw_rows_like
from daskmix.model.fitted import FittedMixture

MOST_COMPARISONS = 5_000_000
_SAMPLE_ROWS, _SAMPLE_CELLS = 2**15, 2**23


@dataclass(frozen=True)
class Usable:
    """The rows that the model can use."""

    tallies: dict[Hashable, Tally]
    whole: Tally
    sample: Tile
    rows: Tile
    """The sample without weights, at a fixed length."""
    twin: Tile
    """Those rows, with features drawn from the model."""


@dataclass(frozen=True)
class Survey:
    """What one pass found."""

    periods: dict[Hashable, Completeness]
    usable: Usable | None

    @property
    def whole(self) -> Completeness:
        return reduce(add, self.periods.values())

    @property
    def tallies(self) -> dict[Hashable, Tally]:
        return self.usable.tallies if self.usable else {}


@dataclass(frozen=True)
class Comparison:
    fitted: FittedMixture
    tallying: Tallying
    entries: Entries
    weighting: str
    seed: int

    @classmethod
    def of(cls, fitted: FittedMixture, weighting: str, seed: int) -> "Comparison":
        counts, encoding = np.array(fitted.report.counts), fitted.encoding
        tallying = Tallying(fitted.model, None if fitted.gated else counts / counts.sum())
        entries = Entries(fitted.model.components, encoding.features, encoding.levels, counts.sum())
        return cls(fitted, tallying, entries, weighting, seed)

    def survey(self, periods: Periods) -> Survey:
        encoding, rng = self.fitted.encoding, np.random.default_rng(self.seed)
        size = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // len(encoding.features), 1024))
        gathered, drawn, sums = periods.survey(query := Gathering(self.tallying), size, self.seed)
        if not gathered:
            return Survey(sums, None)
        if not len(drawn.tile):  # nearly all the rows were skipped
            gathered, drawn, _ = replace(periods, rows=1).survey(query, size, self.seed)
        tallies = {key: each.total() for key, each in gathered.items()}
        if len(tallies) * len(self.entries.labels) > MOST_COMPARISONS:
            raise ValueError(
                f"{len(tallies):,} periods of {len(self.entries.labels):,} parameters are more "
                f"than {MOST_COMPARISONS:,} comparisons; use longer periods"
            )
        rows = resampled(drawn.tile, size, rng)
        given = np.isin(encoding.features, encoding.schema.unmodelled)
        x = draw_rows_like(self.fitted.model, self.tallying.priors(rows), rows, given, rng)
        twin = replace(rows, x=x)
        return Survey(sums, Usable(tallies, reduce(add, tallies.values()), drawn.tile, rows, twin))

    def unit(self, tally: Tally) -> float:
        """How much weight is worth one independent row."""
        sampling = self.weighting == "sampling" or (self.weighting == "auto" and tally.fractional)
        return tally.squared_weights / tally.rows if sampling else 1.0

    def _training_rows(self, survey: Usable | None) -> float:
        """How many independent rows the fit had, if they were weighted as the new ones are."""
        if survey is None:
            return max(self.fitted.report.n_samples, self.fitted.model.n_parameters)
        total, unit = self.fitted.report.n_samples, self.unit(survey.whole)
        counted = abs(total - round(total)) < 1e-6 and total > self.fitted.model.n_parameters
        if counted and survey.whole.fractional:  # the fit's weights had another scale: a mean of 1
            unit = max(unit / survey.sample.frequencies.mean(), 1)
        return total / unit

    def _baseline(self, training_rows: float, known: Usable | None) -> Baseline:
        fitted = self.fitted
        if known is None:
            counts, entries = np.array(fitted.report.counts), self.entries.of(fitted.components)
            fit = fitted.report.log_likelihood / fitted.report.n_samples
            return Baseline(training_rows, counts / counts.sum(), 0 * counts, fit, entries)
        tally = known.whole
        return Baseline(
            tally.rows / self.unit(tally),
            tally.expectation.counts / tally.rows,
            tally.excess,
            tally.fit,
            self.entries.implied_by(tally.expectation),
            gate_gradient(tally) if fitted.gated else 0.0,
            predicted_shares(tally) - predicted_shares(self.tallying(known.twin)),
        )

    def _periods(
        self, survey: Usable, twin: Tally, missing: Mapping[Hashable, Finding]
    ) -> Iterator[Period]:
        overall, alike = survey.whole.design / survey.whole.rows, not self.fitted.gated
        alike &= not survey.twin.gaps
        for key, tally in survey.tallies.items():
            own, rows = twin, twin.rows
            if not alike:
                places = np.flatnonzero(survey.twin.input(INIT_LABELS) == stamp(key))
                own = self.tallying(survey.twin.take(places)) if len(places) else twin
                sampled = int(np.count_nonzero(survey.sample.input(INIT_LABELS) == stamp(key)))
                rows = max(min(len(places), sampled), 1e-9)
            reach = leverage(self.fitted.encoding, tally.design / tally.rows, overall)
            observed = self._observed(missing[key])
            yield Period(tally, tally.rows / self.unit(tally), own, rows, reach, observed)

    def details(
        self, survey: Survey, known: Survey | None, labels: list[Any], names: Collection[str]
    ) -> pd.DataFrame:
        """Every comparison of the named checks. Periods are numbered."""
        training_rows = self._training_rows(survey.usable)
        reference = known.whole if known else None
        counts = CompletenessChecks(
            self.fitted, survey.whole, reference, training_rows, self.weighting
        )
        own, findings = counts.subjects(), {}
        for name in own.keys() & names:
            findings[name] = {k: getattr(counts, name)(p) for k, p in survey.periods.items()}
        if survey.usable is not None:
            checks = self._checks(survey.usable, known.usable if known else None, training_rows)
            periods = list(self._periods(survey.usable, checks.twin, findings["missing"]))
            for name in set(names) - own.keys():
                found = map(getattr(checks, name), periods)
                findings[name] = dict(zip(survey.tallies, found, strict=True))
        subjects, frames = self._subjects(labels) | own, []
        numbers = {key: number for number, key in enumerate(survey.periods)}
        for name in (name for name in names if name in findings):
            baseline, new, sizes, p = np.concatenate(list(findings[name].values()), axis=1)
            tested = [numbers[key] for key in findings[name]]
            # Bonferroni's bound. The shares have half of alpha, and the other checks the rest.
            tests = int(np.count_nonzero(p == p)) * 2 * (1 if name == "shares" else len(names) - 1)
            if name == "shares" and len(labels) == 2:  # both say the same
                tests //= 2
            components, measures = zip(*subjects[name], strict=True)
            columns = {
                "period": np.repeat(tested, len(measures)),
                "check": name,
                "component": pd.Series(components * len(tested), dtype=object),
                "measure": measures * len(tested),
                "baseline": baseline,
                "new": new,
                "size": sizes,
                "p_value": np.minimum(p * tests, 1),
            }
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames).sort_values("period", kind="stable", ignore_index=True)

    def _checks(self, survey: Usable, known: Usable | None, training_rows: float) -> Checks:
        tallying, entries, unit = self.tallying, self.entries, self.unit(survey.whole)
        return Checks(
            self.fitted.model,
            self._baseline(training_rows, known),
            training_rows,
            entries,
            Variation.among(survey.rows, tallying, entries),
            Variation.among(survey.twin, tallying, entries),
            int(min(survey.sample.frequencies.sum() / unit, len(survey.rows))),
            tallying(survey.twin),
            share_amplifier(survey.twin, tallying),
        )

    def _observed(self, missing: Finding) -> Floats:
        """(d,) the share of the rows that have each feature, in a period or its baseline."""
        encoding = self.fitted.encoding
        lacking = np.fmax(missing.new, missing.baseline)[1:]
        shares = dict(zip(counted_columns(encoding.schema), 1 - lacking, strict=True))
        return np.array([shares.get(name, 1.0) for name in encoding.features])

    def _subjects(self, labels: list[Any]) -> dict[str, list[tuple[Any, str]]]:
        """For each check, the component and the measure of each of its comparisons."""
        columns = [column for each, _ in self.fitted.encoding.design for column in each.columns]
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
        self, details: pd.DataFrame, survey: Survey, models: Mapping[Hashable, FittedMixture]
    ) -> Any:
        """For each row of ``details``, its value in the period's own fit, if there is one."""
        values = np.full(len(details), np.nan)
        places = details.groupby(["period", "check"]).indices
        for number, key in enumerate(survey.periods):
            if key in models:
                own = models[key]
                values[places[number, "shares"]] = own.weights
                values[places[number, "parameters"]] = self.entries.of(own.components)
                values[places[number, "fit"]] = models[key].lower_bound
        return values
