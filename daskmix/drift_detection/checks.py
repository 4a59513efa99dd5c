"""The tests of one period's rows against a baseline.

A fitted model records the training rows' mean of each measure: the components' shares of them,
their log-likelihood, and statistics whose M-step gives the model back. So every test compares two
samples, and does not assume that the model describes either of them well. What is said
here of a component holds of a cluster, in a model that has any.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.drift_detection.null_distributions import Variation, count_p_values, p_values
from daskmix.drift_detection.statistics import ParameterVector, PeriodSums
from daskmix.mixture.grouping import Grouping
from daskmix.mixture.model import Model

FEWEST_ROWS = 20
"""The rows that a component needs for its parameters to be tested."""
_LEAST_INFORMATION = 5.0  # for a column of the gate to be tested
_RARE = 0.02  # a change in a smaller share is judged in proportion
_MANY_EVENTS = 100  # with fewer, a rate's spread and skew are too unsure to test it by
_BEND = 0.5  # the part of a linear adjustment for the shares that is not trusted


class CheckResult(NamedTuple):
    """One check's comparisons, each an array of the same length."""

    baseline: Floats
    new: Floats
    sizes: Floats
    """What the threshold applies to."""
    p_values: Floats
    """NaN where there are too few rows for a test, or nothing is free to change."""


@dataclass(frozen=True)
class Baseline:
    """The training rows as the model remembers them, or reference rows."""

    rows: float
    """How many independent rows they are worth."""
    shares: Floats
    excess: Floats
    fit: float
    entries: Floats
    gradient: Floats | float = 0.0
    """The gate's mean gradient."""
    predictions: Floats | None = None
    """The shares of the predicted labels, less what the model expects for the same rows."""


@dataclass(frozen=True)
class Period:
    sums: PeriodSums
    rows: float
    """How many independent rows they are worth."""
    simulated: PeriodSums
    """Rows from the model, with this period's covariates and missing values."""
    simulated_rows: float
    leverage: float
    """How many times less sure the gate is at these covariates than at those of the baseline."""
    observed: Floats
    """(d,) the share of the rows that have each feature, here or in the baseline if less."""


def gate_scores(model: Model, grouping: Grouping, sums: PeriodSums) -> tuple[Floats, Floats]:
    """The mean of the rows' scores in the gate's coefficients, and the variance of one row's."""
    gradient, variances = model.gate.gradient_and_variances(sums.expectation.statistics[0])
    if grouping.joins:  # the first component is the gate's baseline, and is in the first cluster
        by_component = np.pad(gradient.reshape(model.n_components - 1, -1), ((1, 0), (0, 0)))
        gradient, variances = grouping.sum(by_component)[1:].ravel(), sums.information.ravel()
    return gradient / sums.rows, variances / sums.rows


@dataclass(frozen=True)
class ModelChecks:
    """The checks that need the model. Each public method is the check of that name."""

    model: Model
    grouping: Grouping
    baseline: Baseline
    training_rows: float
    """How many independent rows the fit had."""
    entries: ParameterVector
    sampled: Variation
    modelled: Variation
    sampled_rows: int
    simulated: PeriodSums
    correction: Floats

    def shares(self, period: Period) -> CheckResult:
        sums, simulated = period.sums, self.simulated
        expected = sums.expected / sums.rows
        change = sums.excess - self.baseline.excess
        # A short period may lack a component altogether, so the model sets the least variance.
        least = sums.variances * (simulated.residual_squares + 1) / (simulated.variances + 1)
        spreads = np.sqrt(np.maximum(sums.residual_squares, least) / sums.rows + 1e-300)
        skews = np.abs(1 - 2 * expected) / spreads
        p = self._p_values(period, change, spreads, skews, self._stray_share(sums))
        expected = _on_simplex(expected + self.correction @ self.baseline.excess)
        new = _on_simplex(expected + self.correction @ change)
        sizes = np.abs(new - expected) / np.clip(expected / _RARE, 1e-12, 1)
        return CheckResult(expected, new, sizes, p if len(p) > 1 else p * np.nan)

    def gate(self, period: Period) -> CheckResult:
        """Whether the shares' excess goes with any column of the gate, but the intercept."""
        sums, shape = period.sums, (len(self.grouping.labels) - 1, len(period.sums.design))
        # It is the variance if the components were seen, and so at least the true one.
        gradient, information = gate_scores(self.model, self.grouping, sums)
        spreads = np.sqrt(np.maximum(information, 1e-300))
        change = gradient - self.baseline.gradient
        p = self._p_values(period, change, spreads, 1 / spreads)
        p[information * min(period.rows, self.baseline.rows) < _LEAST_INFORMATION] = np.nan
        steps, sizes, p = (
            each.reshape(shape)[:, 1:].ravel()
            for each in (change / spreads**2, np.abs(change) / spreads, p)
        )
        return CheckResult(np.zeros(len(p)), np.where(np.isnan(p), np.nan, steps), sizes, p)

    def parameters(self, period: Period) -> CheckResult:
        sums, base, owners = period.sums, self.baseline, self.entries.owners
        pair, shares = (self.sampled, self.modelled), sums.counts / sums.rows
        explained, slope_variance = self._effect_of_shares(sums)
        new = self.entries.implied_by(sums.expectation)
        # From here on, a row means a row of the entry's own component.
        spreads = np.maximum(*(v.spreads[1:] * np.sqrt(v.shares[owners]) for v in pair))
        skews = np.maximum(*(v.skews[1:] * np.sqrt(v.shares[owners]) for v in pair))
        now, then = (
            np.maximum(each[owners], 1e-9)
            for each in (shares * period.rows, base.shares * base.rows)
        )
        fewest = np.minimum(np.minimum(now, then), self.sampled.shares[owners] * self.sampled_rows)
        degenerate = self.grouping.mean(self.model.degenerate * 1.0) > 0.5
        tested = (fewest >= FEWEST_ROWS) & ~degenerate[owners]
        tested &= spreads > 1e-11 * np.abs(base.entries)  # neither fixed nor mere rounding
        chance = 1 / now + 1 / then
        # A fit only creeps towards a rate of zero, so a change by one event is none.
        change = abs(new - base.entries - explained[1:])
        change = np.maximum(change - self.entries.counted / then, 0)
        bias = spreads * (self._overfit(sums)[owners] + chance)
        p = p_values(
            change,
            np.sqrt(spreads**2 * chance + self.sampled.spreads[1:] ** 2 * slope_variance),
            2 * skews * np.sqrt(chance),
            bias + _BEND * np.abs(explained[1:]),
            1 / (1 / self.sampled.df + 1 / np.maximum(fewest, 1)),
        )
        observed = np.maximum(period.observed[self.entries.features], 1e-9)
        rarer = np.minimum(base.entries, np.where(self.entries.bounded, 1 - base.entries, np.inf))
        few = self.entries.counted & (rarer >= 0) & (rarer * fewest * observed < _MANY_EVENTS)
        counts = new, now * observed, base.entries, then * observed, self.entries.bounded
        # A row has a level or not, but its counts may come in clumps, which only the spread shows.
        least = np.where(self.entries.bounded, 0, p)[few]
        p[few] = np.maximum(least, count_p_values(*(each[few] for each in counts)))
        sizes = change / np.where(tested, spreads, np.nan)
        return CheckResult(base.entries, np.where(now >= 1, new, np.nan), sizes, _only(p, tested))

    def fit(self, period: Period) -> CheckResult:
        """Compare the mean log-likelihood with both the baseline's and the simulated rows'.

        Covariates and missing values change it too, so only a change beyond both counts.
        """
        sums, pair = period.sums, (self.sampled, self.modelled)
        explained, slope_variance = self._effect_of_shares(sums)
        spread, skew = max(v.spreads[0] for v in pair), max(v.skews[0] for v in pair)
        changes = sums.fit - explained[0] - np.array([self.baseline.fit, period.simulated.fit])
        chance = 1 / period.rows + 1 / self.baseline.rows
        errors = spread * np.sqrt(
            chance + slope_variance + np.array([0, 1 / period.simulated_rows])
        )
        # A model fits its own rows better than others, by one nat a parameter or more.
        crowding = self.model.n_parameters / self.training_rows
        optimism = 2 * crowding * (1 + crowding) * (changes < 0)
        allowance = optimism + _BEND * abs(explained[0])
        p = p_values(changes, errors, 2 * skew * np.sqrt(chance), allowance, self.sampled.df)
        size, p_value = (np.abs(changes).min(), p.max()) if changes.prod() > 0 else (0, 1)
        baseline, new, sizes, p = np.array([self.baseline.fit, sums.fit, size, p_value])[:, None]
        return CheckResult(baseline, new, sizes, _only(p, period.rows >= FEWEST_ROWS))

    def predictions(self, period: Period) -> CheckResult:
        """For each component: the share that it is the label of, and then by confidence."""
        sums, base = period.sums, self.baseline
        new, expected = (predicted_shares(each) for each in (sums, period.simulated))
        if base.predictions is None:
            # A model file holds no count of labels, but they lie this near to the shares.
            old, centre = expected, np.full(new.shape, np.nan)
            centre[:, 0] = sums.expected / sums.rows
            ambiguity = np.maximum(
                *(each.ambiguity / each.rows for each in (sums, period.simulated))
            )
            allowance, simulation = (2 * ambiguity + self._stray_share(sums))[:, None], 0.0
        else:
            old = centre = np.clip(expected + base.predictions, 0, 1)
            allowance = self._stray_share(sums)[:, None]
            # How the model errs may change with the covariates and the missing values.
            allowance = allowance + np.minimum(
                np.abs(base.predictions), np.abs(expected - predicted_shares(self.simulated))
            )
            simulation = 1 / period.simulated_rows + 1 / self.simulated.rows
        variances = np.maximum(new * (1 - new), centre * (1 - centre)) + 1e-300
        chance = 1 / period.rows + period.leverage / base.rows + simulation
        skews = np.sqrt(chance / variances)
        p = p_values(new - centre, np.sqrt(variances * chance), skews, allowance)
        return CheckResult(old.ravel(), new.ravel(), np.abs(new - old).ravel(), p.ravel())

    def _p_values(
        self,
        period: Period,
        change: Floats,
        spreads: Floats,
        skews: Floats,
        allowance: Floats | float = 0,
    ) -> Floats:
        root = np.sqrt(1 / period.rows + period.leverage / self.baseline.rows)
        return p_values(change, spreads * root, skews * root, allowance)

    def _overfit(self, sums: PeriodSums) -> Floats:
        """(K,) the part of each component that may be made of rows which only the fit gave it.

        That happens where components overlap, or where one has hardly more rows than parameters.
        """
        counts = np.maximum(self.baseline.shares * self.training_rows, 1)
        sizes = np.bincount(self.grouping.of_component)
        crowding = self.model.n_parameters / sizes.sum() * sizes / counts
        overlaps = np.maximum(*(t.ambiguity / (t.variances + 1e-9) for t in (sums, self.simulated)))
        return np.minimum(crowding * (np.sqrt(np.minimum(overlaps, 1)) + crowding**2), 1)

    def _stray_share(self, sums: PeriodSums) -> Floats:
        """(K,) how far overfitting can move a share. What one component loses, others gain."""
        shares = self.baseline.shares
        losses = self._overfit(sums) * shares
        return np.maximum(losses, (losses.sum() - losses) * shares / shares.max())

    def _effect_of_shares(self, sums: PeriodSums) -> tuple[Floats, float]:
        """What a change of the shares alone does to each measure, and that estimate's variance."""
        change = sums.excess - self.baseline.excess
        return change @ self.sampled.slopes, float(change @ self.sampled.precision @ change)


def predicted_shares(sums: PeriodSums) -> Floats:
    """(K, 1 + bands of confidence) each label's share of the rows: in all, and in each band."""
    return np.column_stack([sums.predictions.sum(axis=1), sums.predictions]) / sums.rows


def _on_simplex(shares: Floats) -> Floats:
    shares = np.maximum(shares, 0)
    return shares / shares.sum()


def _only(p: Floats, tested: Floats | bool) -> Floats:
    return np.where(tested, p, np.nan)
