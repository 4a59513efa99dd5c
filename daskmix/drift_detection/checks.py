"""The tests of one period's rows against a baseline.

A fit leaves the training rows' mean of each measure: their shares, their log-likelihood, and
statistics whose M-step gives the model back. So every test compares two samples, and assumes
nothing of how well the model describes either.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.drift_detection.null_distributions import Variation, count_p_values, p_values
from daskmix.drift_detection.parameters import Entries
from daskmix.drift_detection.statistics import Tally
from daskmix.mixture.model import Model

FEWEST_ROWS = 20
"""In a component, for its parameters to be tested."""
_LEAST_INFORMATION = 5.0  # for a column of the gate to be tested
_RARE = 0.02  # a change in a smaller share is judged in proportion
_MANY_EVENTS = 100  # with fewer, a rate's spread and skew are too unsure to test it by
_BEND = 0.5  # the part of a linear adjustment for the shares that is not trusted


class Finding(NamedTuple):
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
    """The gate's, for one row."""
    predictions: Floats | None = None
    """Their shares, with the model's expectation for the same rows taken off."""


@dataclass(frozen=True)
class Period:
    tally: Tally
    rows: float
    """How many independent rows they are worth."""
    twin: Tally
    """Rows from the model, with this period's covariates and gaps."""
    twin_rows: float
    leverage: float
    """How many times less sure the gate is at these covariates than at those of the baseline."""
    observed: Floats
    """(d,) the share of the rows that have each feature, here or in the baseline if less."""


def gate_gradient(tally: Tally) -> Floats:
    return tally.expectation.statistics[0].values[0] / tally.rows


@dataclass(frozen=True)
class Checks:
    model: Model
    baseline: Baseline
    training_rows: float
    """How many independent rows the fit had."""
    entries: Entries
    sampled: Variation
    simulated: Variation
    sampled_rows: int
    twin: Tally
    amplifier: Floats

    def shares(self, period: Period) -> Finding:
        tally, twin = period.tally, self.twin
        expected = tally.expected / tally.rows
        change = tally.excess - self.baseline.excess
        # A short period may lack a component altogether, so the model sets the least variance.
        least = tally.variances * (twin.surprises + 1) / (twin.variances + 1)
        spreads = np.sqrt(np.maximum(tally.surprises, least) / tally.rows + 1e-300)
        p = self._tested(
            period,
            change,
            spreads,
            np.abs(1 - 2 * expected) / spreads,
            self._stray_share(tally),
        )
        expected = _on_simplex(expected + self.amplifier @ self.baseline.excess)
        new = _on_simplex(expected + self.amplifier @ change)
        sizes = np.abs(new - expected) / np.clip(expected / _RARE, 1e-12, 1)
        return Finding(expected, new, sizes, p if len(p) > 1 else p * np.nan)

    def gate(self, period: Period) -> Finding:
        """Whether the shares' excess goes with any column of the gate, but the intercept."""
        tally, shape = period.tally, (self.model.n_components - 1, len(period.tally.design))
        # It is the variance if the components were seen, and so at least the true one.
        information = tally.expectation.statistics[0].values[1:].diagonal() / tally.rows
        spreads = np.sqrt(np.maximum(information, 1e-300))
        change = gate_gradient(tally) - self.baseline.gradient
        p = self._tested(period, change, spreads, 1 / spreads)
        p[information * min(period.rows, self.baseline.rows) < _LEAST_INFORMATION] = np.nan
        steps, sizes, p = (
            each.reshape(shape)[:, 1:].ravel()
            for each in (change / spreads**2, np.abs(change) / spreads, p)
        )
        return Finding(np.zeros(len(p)), np.where(np.isnan(p), np.nan, steps), sizes, p)

    def parameters(self, period: Period) -> Finding:
        tally, base, owners = period.tally, self.baseline, self.entries.owners
        pair, shares = (self.sampled, self.simulated), tally.expectation.counts / tally.rows
        explained, doubt = self._explained(tally)
        new = self.entries.implied_by(tally.expectation)
        # From here on, a row means a row of the entry's own component.
        spreads = np.maximum(*(v.spreads[1:] * np.sqrt(v.shares[owners]) for v in pair))
        skews = np.maximum(*(v.skews[1:] * np.sqrt(v.shares[owners]) for v in pair))
        now, then = (
            np.maximum(each[owners], 1e-9)
            for each in (shares * period.rows, base.shares * base.rows)
        )
        fewest = np.minimum(np.minimum(now, then), self.sampled.shares[owners] * self.sampled_rows)
        tested = (fewest >= FEWEST_ROWS) & ~self.model.degenerate[owners]
        tested &= spreads > 1e-11 * np.abs(base.entries)  # not held, and not mere rounding
        chance = 1 / now + 1 / then
        # A fit only creeps towards a rate of zero, so a change by one event is none.
        change = np.maximum(
            abs(new - base.entries - explained[1:]) - self.entries.counted / then, 0
        )
        bias = spreads * (self._overfit(tally)[owners] + chance)
        p = p_values(
            change,
            np.sqrt(spreads**2 * chance + self.sampled.spreads[1:] ** 2 * doubt),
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
        return Finding(base.entries, np.where(now >= 1, new, np.nan), sizes, _only(p, tested))

    def fit(self, period: Period) -> Finding:
        """Covariates and gaps change the log-likelihood too, as the twin's shows.

        Only what lies beyond both the baseline's and the twin's counts.
        """
        tally, pair = period.tally, (self.sampled, self.simulated)
        explained, doubt = self._explained(tally)
        spread, skew = max(v.spreads[0] for v in pair), max(v.skews[0] for v in pair)
        changes = tally.fit - explained[0] - np.array([self.baseline.fit, period.twin.fit])
        chance = 1 / period.rows + 1 / self.baseline.rows
        errors = spread * np.sqrt(chance + doubt + np.array([0, 1 / period.twin_rows]))
        # A model fits its own rows better than others, by one nat a parameter or more.
        crowding = self.model.n_parameters / self.training_rows
        optimism = 2 * crowding * (1 + crowding) * (changes < 0)
        allowance = optimism + _BEND * abs(explained[0])
        p = p_values(changes, errors, 2 * skew * np.sqrt(chance), allowance, self.sampled.df)
        beyond = bool(changes.prod() > 0)
        found = self.baseline.fit, tally.fit, np.abs(changes).min() * beyond, p.max() ** beyond
        baseline, new, sizes, p = np.array(found)[:, None]
        return Finding(baseline, new, sizes, _only(p, period.rows >= FEWEST_ROWS))

    def predictions(self, period: Period) -> Finding:
        """For each component: the share that it is the label of, and then by confidence."""
        tally, base = period.tally, self.baseline
        new, simulated = (predicted_shares(each) for each in (tally, period.twin))
        if base.predictions is None:
            # A model file holds no count of labels, but they lie this near to the shares.
            old, centre = simulated, np.full(new.shape, np.nan)
            centre[:, 0] = tally.expected / tally.rows
            doubts = np.maximum(*(each.doubts / each.rows for each in (tally, period.twin)))
            allowance, simulation = (2 * doubts + self._stray_share(tally))[:, None], 0.0
        else:
            old = centre = np.clip(simulated + base.predictions, 0, 1)
            allowance = self._stray_share(tally)[:, None]
            # How the model errs may change with the covariates and the gaps.
            allowance = allowance + np.minimum(
                np.abs(base.predictions), np.abs(simulated - predicted_shares(self.twin))
            )
            simulation = 1 / period.twin_rows + 1 / self.twin.rows
        variances = np.maximum(new * (1 - new), centre * (1 - centre)) + 1e-300
        chance = 1 / period.rows + period.leverage / base.rows + simulation
        skews = np.sqrt(chance / variances)
        p = p_values(new - centre, np.sqrt(variances * chance), skews, allowance)
        return Finding(old.ravel(), new.ravel(), np.abs(new - old).ravel(), p.ravel())

    def _tested(
        self,
        period: Period,
        change: Floats,
        spreads: Floats,
        skews: Floats,
        allowance: Floats | float = 0,
    ) -> Floats:
        root = np.sqrt(1 / period.rows + period.leverage / self.baseline.rows)
        return p_values(change, spreads * root, skews * root, allowance)

    def _overfit(self, tally: Tally) -> Floats:
        """(K,) the part of each component that may be made of rows which only the fit gave it.

        That happens where components overlap, or where one has hardly more rows than parameters.
        """
        counts = np.maximum(self.baseline.shares * self.training_rows, 1)
        crowding = self.model.n_parameters / len(counts) / counts
        overlaps = np.maximum(*(t.doubts / (t.variances + 1e-9) for t in (tally, self.twin)))
        return np.minimum(crowding * (np.sqrt(np.minimum(overlaps, 1)) + crowding**2), 1)

    def _stray_share(self, tally: Tally) -> Floats:
        """(K,) how far overfitting can move a share. What one component loses, others gain."""
        shares = self.baseline.shares
        losses = self._overfit(tally) * shares
        return np.maximum(losses, (losses.sum() - losses) * shares / shares.max())

    def _explained(self, tally: Tally) -> tuple[Floats, float]:
        """What a change of the shares alone does to each measure, and that estimate's variance."""
        change = tally.excess - self.baseline.excess
        return change @ self.sampled.slopes, float(change @ self.sampled.precision @ change)


def predicted_shares(tally: Tally) -> Floats:
    """(K, 1 + bands of confidence) each label's share of the rows: in all, and in each band."""
    return np.column_stack([tally.predictions.sum(axis=1), tally.predictions]) / tally.rows


def _on_simplex(shares: Floats) -> Floats:
    shares = np.maximum(shares, 0)
    return shares / shares.sum()


def _only(p: Floats, tested: Floats | bool) -> Floats:
    return np.where(tested, p, np.nan)
