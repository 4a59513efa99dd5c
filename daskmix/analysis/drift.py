"""Comparing new data with a model."""

import math
import os
import warnings
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from daskmix.analysis.drift_leverage import leverage
from daskmix.analysis.drift_refit import refitted
from daskmix.analysis.drift_result import Drift
from daskmix.analysis.periods import Periods, periods_of, stamp
from daskmix.core.options import check_choice, check_number
from daskmix.core.tile import Tile
from daskmix.data.covariates import Categorical
from daskmix.engine.threads import single_threaded_blas
from daskmix.estimators.fitted import Fitted
from daskmix.estimators.general import Mixture
from daskmix.estimators.loading import load
from daskmix.estimators.predicting import seed_from
from daskmix.inference.drift_chance import Variation, resampled, share_amplifier, twin_of
from daskmix.inference.drift_checks import (
    Baseline,
    Checks,
    Period,
    gate_gradient,
    predicted_shares,
)
from daskmix.inference.drift_entries import Entries
from daskmix.inference.drift_tally import CONFIDENCES, Tally, Tallying

THRESHOLDS = {"shares": 0.01, "gate": 0.02, "parameters": 0.05, "fit": 0.02, "predictions": 0.02}
MOST_COMPARISONS = 5_000_000
_SAMPLE_ROWS, _SAMPLE_CELLS = 2**15, 2**23
_ROWS_TO_MATCH = 2048


def drift(
    model: Mixture | str | os.PathLike[str],
    X: Any,
    *,
    by: Any = None,
    freq: str | None = None,
    reference: Any = None,
    thresholds: Mapping[str, float] | None = None,
    alpha: float = 0.02,
    refit: str = "drifted",
    covariates: Any = None,
    sample_weight: Any = None,
    weighting: str = "auto",
    random_state: Any = 0,
) -> Drift:
    """Compare new rows with a model: shares, parameters, fit and predictions.

    The verdict takes one pass, for any number of periods. A check raises an alarm if a change is
    both beyond chance and above its threshold.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
    X : path, URL, array or table
    by : name in X, or array of shape (rows,), optional
        Divides the rows into periods: one for each value, or for each ``freq`` of dates.
    freq : str, optional
        ``"hour"``, ``"day"``, ``"week"``, ``"month"``, ``"quarter"``, ``"year"``, or a pandas
        period such as ``"W-MON"``. Periods are in UTC.
    reference : path, URL, array or table, optional
        Rows to compare with, in place of what the model remembers of its training rows. It must
        hold any covariates and weights by name.
    thresholds : dict, optional
        The least change that matters, for any of ``"shares"`` (0.01), ``"gate"`` (0.02),
        ``"parameters"`` (0.05 standard deviations), ``"fit"`` (0.02 nats a row) and
        ``"predictions"`` (0.02). ``math.inf`` turns a check's alarm off.
    alpha : float, default=0.02
        The chance of any alarm on unchanged data, over all checks and periods together.
    refit : {"drifted", "all", "none"}, default="drifted"
        The periods to fit again, from the model, in further passes that they share.
    covariates, sample_weight : optional
        As for ``score``.
    weighting : {"auto", "frequency", "sampling"}, default="auto"
        Whether a weight counts that many independent rows, or is one row's importance.
        ``"auto"`` takes whole numbers as frequencies.
    random_state : int, random generator or None, default=0

    Returns
    -------
    Drift
        With ``drifted``, ``table``, ``details``, ``models`` and ``summary()``.
    """
    estimator = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(estimator, Mixture):
        raise ValueError(f"model must be a fitted mixture or a model file, not {type(model)}")
    fitted, seed = estimator._fitted, seed_from(random_state)
    limits = _thresholds(thresholds, fitted)
    check_number("alpha", alpha, least=1e-100, below=1)
    check_choice("refit", refit, ["drifted", "all", "none"])
    check_choice("weighting", weighting, ["auto", "frequency", "sampling"])
    if reference is None and not fitted.report.converged:
        warnings.warn(
            "the model did not converge, so even its own rows may seem to have drifted; "
            "fit it further, or give its rows as the reference",
            UserWarning,
            stacklevel=2,
        )
    comparison = _Comparison.of(fitted, weighting, seed)
    with (
        single_threaded_blas(),
        periods_of(estimator, X, by, freq, covariates, sample_weight) as periods,
    ):
        known = None
        if reference is not None:
            weights = sample_weight if isinstance(sample_weight, str) else None
            with periods_of(estimator, reference, sample_weight=weights) as whole:
                known = comparison.survey(whole)
        survey = comparison.survey(periods)
        details = comparison.details(survey, known, estimator._labels, limits)
        details["drifted"] = (details["p_value"] < alpha) & (
            details["size"] > details["check"].map(limits)
        )
        flags = details.groupby("period")["drifted"].any()
        starts = {
            key: tally.expectation
            for (key, tally), flag in zip(survey.tallies.items(), flags, strict=True)
            if (refit == "all" or (refit == "drifted" and flag))
            and tally.rows / comparison.unit(tally) > fitted.model.n_parameters
        }
        models = refitted(estimator, periods, starts, survey.rows.take(slice(_ROWS_TO_MATCH)))
        names = {key: periods.calendar.name(key) for key in survey.tallies}
    details.insert(6, "refitted", comparison.refitted_values(details, survey, models))
    table = _by_period(details, limits)
    table.insert(0, "rows", [tally.rows for tally in survey.tallies.values()])
    table.index = pd.Index(list(names.values()), name="period")
    details["period"] = table.index[details["period"]]
    named = {names[key]: each for key, each in models.items()}
    return Drift(table, details, named, alpha, limits, periods.engine.passes)


def _thresholds(given: Mapping[str, float] | None, fitted: Fitted) -> dict[str, float]:
    if not isinstance(given, Mapping | None):
        raise ValueError(f"thresholds must be a dict such as {{'shares': 0.02}}, not {given!r}")
    for check, limit in (given or {}).items():
        check_choice("a key of thresholds", check, THRESHOLDS)
        if limit != math.inf:
            check_number(f"the threshold for {check}", limit)
    limits = {check: float(limit) for check, limit in {**THRESHOLDS, **(given or {})}.items()}
    if not fitted.gated or fitted.model.n_components == 1:
        del limits["gate"]
    return limits


def _by_period(details: pd.DataFrame, limits: Mapping[str, float]) -> pd.DataFrame:
    sizes = details["size"].where(details["p_value"].notna())
    found = details.assign(size=sizes).groupby(["period", "check"])[["size", "drifted"]].max()
    table, flags = (found[name].unstack()[list(limits)] for name in ("size", "drifted"))
    alarms = [", ".join(flags.columns[row]) for row in flags.to_numpy(bool)]
    return table.assign(drifted=flags.any(axis=1), alarms=alarms).rename_axis(columns=None)


@dataclass(frozen=True)
class _Survey:
    """What one pass found."""

    tallies: dict[Hashable, Tally]
    whole: Tally
    sample: Tile
    rows: Tile
    """The sample without weights, at a fixed length."""
    twin: Tile


@dataclass(frozen=True)
class _Comparison:
    fitted: Fitted
    tallying: Tallying
    entries: Entries
    weighting: str
    seed: int

    @classmethod
    def of(cls, fitted: Fitted, weighting: str, seed: int) -> "_Comparison":
        counts, encoding = np.array(fitted.report.counts), fitted.encoding
        tallying = Tallying(fitted.model, None if fitted.gated else counts / counts.sum())
        entries = Entries(fitted.model.components, encoding.features, encoding.levels, counts.sum())
        return cls(fitted, tallying, entries, weighting, seed)

    def survey(self, periods: Periods) -> _Survey:
        encoding, rng = self.fitted.encoding, np.random.default_rng(self.seed)
        size = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // len(encoding.features), 1024))
        tallies, drawn = periods.survey(self.tallying, size, self.seed)
        if not len(drawn.tile):  # nearly all the rows were skipped
            tallies, drawn = replace(periods, rows=1).survey(self.tallying, size, self.seed)
        if len(tallies) * len(self.entries.labels) > MOST_COMPARISONS:
            raise ValueError(
                f"{len(tallies):,} periods of {len(self.entries.labels):,} parameters are more "
                f"than {MOST_COMPARISONS:,} comparisons; use longer periods"
            )
        rows = resampled(drawn.tile, size, rng)
        given = np.isin(encoding.features, encoding.schema.unmodelled)
        twin = twin_of(rows, self.tallying, given, rng)
        return _Survey(tallies, reduce(add, tallies.values()), drawn.tile, rows, twin)

    def unit(self, tally: Tally) -> float:
        """How much weight is worth one independent row."""
        sampling = self.weighting == "sampling" or (self.weighting == "auto" and tally.fractional)
        return tally.squared_weights / tally.rows if sampling else 1.0

    def _training_rows(self, survey: _Survey) -> float:
        """How many independent rows the fit had, if they were weighted as the new ones are."""
        total, unit = self.fitted.report.n_samples, self.unit(survey.whole)
        counted = abs(total - round(total)) < 1e-6 and total > self.fitted.model.n_parameters
        if counted and survey.whole.fractional:  # the fit's weights had another scale: a mean of 1
            unit = max(unit / survey.sample.frequencies.mean(), 1)
        return total / unit

    def _baseline(self, training_rows: float, known: _Survey | None) -> Baseline:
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

    def _periods(self, survey: _Survey, twin: Tally) -> Iterator[Period]:
        overall, alike = survey.whole.design / survey.whole.rows, not self.fitted.gated
        alike &= not survey.twin.gaps
        for key, tally in survey.tallies.items():
            own, rows = twin, twin.rows
            if not alike:
                places = np.flatnonzero(survey.twin.init_labels == stamp(key))
                own = self.tallying(survey.twin.take(places)) if len(places) else twin
                sampled = int(np.count_nonzero(survey.sample.init_labels == stamp(key)))
                rows = max(min(len(places), sampled), 1e-9)
            reach = leverage(self.fitted.encoding, tally.design / tally.rows, overall)
            yield Period(tally, tally.rows / self.unit(tally), own, rows, reach)

    def details(
        self, survey: _Survey, known: _Survey | None, labels: list[Any], names: Collection[str]
    ) -> pd.DataFrame:
        """Every comparison of the named checks. Periods are numbered."""
        tallying, entries, unit = self.tallying, self.entries, self.unit(survey.whole)
        training_rows, twin = self._training_rows(survey), tallying(survey.twin)
        checks = Checks(
            self.fitted.model,
            self._baseline(training_rows, known),
            training_rows,
            entries,
            Variation.among(survey.rows, tallying, entries),
            Variation.among(survey.twin, tallying, entries),
            int(min(survey.sample.frequencies.sum() / unit, len(survey.rows))),
            twin,
            share_amplifier(survey.twin, tallying),
        )
        periods, subjects, frames = list(self._periods(survey, twin)), self._subjects(labels), []
        for name in names:
            found = np.concatenate([getattr(checks, name)(each) for each in periods], axis=1)
            baseline, new, sizes, p = found
            # Bonferroni's bound. The shares have half of alpha, and the other checks the rest.
            tests = int(np.count_nonzero(p == p)) * 2 * (1 if name == "shares" else len(names) - 1)
            if name == "shares" and len(labels) == 2:  # both say the same
                tests //= 2
            components, measures = zip(*subjects[name], strict=True)
            columns = {
                "period": np.repeat(np.arange(len(periods)), len(measures)),
                "check": name,
                "component": pd.Series(components * len(periods), dtype=object),
                "measure": measures * len(periods),
                "baseline": baseline,
                "new": new,
                "size": sizes,
                "p_value": np.minimum(p * tests, 1),
            }
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames).sort_values("period", kind="stable", ignore_index=True)

    def _subjects(self, labels: list[Any]) -> dict[str, list[tuple[Any, str]]]:
        """For each check, the component and the measure of each of its comparisons."""
        covariates = sorted(
            self.fitted.encoding.covariates, key=lambda each: isinstance(each, Categorical)
        )
        columns = [column for each in covariates for column in each.columns]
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
        self, details: pd.DataFrame, survey: _Survey, models: Mapping[Hashable, Mixture]
    ) -> Any:
        """For each row of ``details``, its value in the period's own fit, if there is one."""
        values = np.full(len(details), np.nan)
        places = details.groupby(["period", "check"]).indices
        for number, key in enumerate(survey.tallies):
            if key in models:
                own = models[key]._fitted
                values[places[number, "shares"]] = own.weights
                values[places[number, "parameters"]] = self.entries.of(own.components)
                values[places[number, "fit"]] = models[key].lower_bound_
        return values
