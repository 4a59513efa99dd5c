"""Stepwise EM: each batch adds its statistics to those of the rows that are gone.

The responsibilities of those rows came from earlier parameters. Where components overlap, that
biases the fit for good. A sample of the rows shows how their statistics S would change. With f
the sample's statistics and b the average of the earlier parameters, ``refresh`` solves

    s = S + trust (f(s) - f(b)).

The sample gives only the difference, so the solution keeps the precision of all the rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Engine, Run, drive
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.coordinates import Coordinates
from daskmix.em.state import EMState
from daskmix.mixture.model import Expectation, Model

_REFRESHING_STEPS = 25
_CALIBRATION_ROUNDS = 12
_DAMPING = 0.25  # of the sample's relative error in curvature
# Nats a row that may be left to gain, on the flattest likelihood allowed.
_ENOUGH = 1e-4


@dataclass(frozen=True)
class Totals:
    """The total weight and the summed E-steps of all the rows of a stream so far."""

    weight: float
    expectation: Expectation
    basis: Sequence[Statistics]
    """Statistics whose M-step gives the average of the parameters used in those E-steps."""

    def added(self, batch: Expectation, weight: float, kept: float) -> "Totals":
        """Add a batch's E-step under the present parameters, after scaling the past by ``kept``."""
        past = self if kept == 1 else self.scale(kept)
        pairs = zip(self.expectation.statistics, past.basis, strict=True)
        basis = [now * (weight / self.weight) + earlier for now, earlier in pairs]
        # The newer come first, so that the anchors follow the components.
        return Totals(past.weight + weight, batch + past.expectation, basis)

    def scale(self, kept: float) -> "Totals":
        """Scale all the sums by ``kept``, which forgets part of the past."""
        old = self.expectation
        statistics = [each * kept for each in old.statistics]
        expectation = Expectation(old.log_likelihood * kept, old.counts * kept, statistics)
        return Totals(self.weight * kept, expectation, [each * kept for each in self.basis])


def refresh(model: Model, totals: Totals, sample: Tile, engine: Engine) -> Totals:
    """Estimate the totals as if every E-step had used the parameters that the totals lead to.

    ``engine`` answers queries on the ``sample``, which is weighted to stand for all the rows.
    """
    counts, stale = totals.expectation.counts, model.update(totals.basis)
    (before,) = engine.answer([stale.smoothed(counts)])
    unit = typical_weight(sample)
    # Directions flatter than the sample's error in curvature would lead anywhere.
    damping = _DAMPING * math.sqrt(max(model.n_parameters, 1) / len(sample))
    while damping < 1:
        if found := drive(_solve(model, totals, before, 1 - damping, unit), engine):
            return found
        damping *= 4
    return totals


def _solve(
    model: Model, totals: Totals, before: Expectation, trust: float, unit: float
) -> Run[Totals | None]:
    """Solve the module's equation. None if a component degenerates or the sample's fit worsens."""
    known = totals.expectation
    coordinates = Coordinates(EMState(model, before))
    offset = coordinates.flatten(known.statistics) - trust * coordinates.flatten(before.statistics)

    def evaluate(trial: Model) -> Run[EMState]:
        (seen,) = yield [trial]
        log_likelihood = trust * seen.log_likelihood + float(coordinates.natural(trial) @ offset)
        counts = np.maximum(known.counts + trust * (seen.counts - before.counts), 0)
        statistics = coordinates.unflatten(trust * coordinates.flatten(seen.statistics) + offset)
        return EMState(trial, Expectation(log_likelihood, counts, statistics))

    def on_sample(state: EMState) -> float:
        return (
            float(state.expectation.log_likelihood - coordinates.natural(state.model) @ offset)
            / trust
        )

    first = yield from evaluate(model.update(known.statistics).smoothed(known.counts))
    solver, allowance = AcceleratedEM(first, evaluate), (2 * model.n_parameters + 20) * unit
    for _ in range(_REFRESHING_STEPS):
        if solver.state.guaranteed_gain < (1 - trust) * _ENOUGH * totals.weight:
            break
        yield from solver.step()
        if not on_sample(solver.state) > on_sample(first) - allowance:
            return None
    state = solver.state
    if (state.next_model.degenerate & ~model.degenerate).any():
        return None
    total = known.log_likelihood + on_sample(state) - before.log_likelihood
    pairs = zip(state.model.origin or known.statistics, totals.basis, strict=True)
    basis = [new * trust + old * (1 - trust) for new, old in pairs]
    return Totals(totals.weight, replace(state.expectation, log_likelihood=float(total)), basis)


def typical_weight(sample: Tile) -> float:
    """The weight of a row in an evenly weighted sample of the same effective size."""
    weights = sample.frequencies
    return float(weights @ weights / weights.sum())


def calibration_weights(model: Model, totals: Totals, sample: Tile) -> Floats:
    """(rows,) weights with which the sample has nearly the statistics of all the rows.

    Each round tilts them by the ratio of the model's density to that of the sample's own fit.
    Any other model of the weighted sample then inherits the precision of all the rows.
    """
    stale = model.update(totals.basis).smoothed(totals.expectation.counts)
    responsibilities = stale.posterior(replace(sample, weights=None)).assignment.responsibilities

    def expected_log_joint(other: Model) -> Floats:
        by_both, by_component, by_row, _ = other.log_joint(sample.without(KNOWN_LABELS))
        return (
            (responsibilities * by_both).sum(0)
            + by_component @ responsibilities
            + (0 if by_row is None else by_row)
        )

    def tilts(weights: Floats) -> tuple[Floats, float]:
        own = model.update(stale(replace(sample, weights=weights)).statistics)
        logs = target - expected_log_joint(own)
        return np.clip(logs, -1, 1), float(np.log1p(logs**2).sum())

    target = expected_log_joint(model)
    weights = sample.with_total_weight(totals.weight).frequencies
    step = 1.0
    logs, misfit = tilts(weights)
    for _ in range(_CALIBRATION_ROUNDS):
        trial = weights * np.exp(step * logs)
        trial *= totals.weight / trial.sum()
        if (found := tilts(trial))[1] < misfit:
            weights, (logs, misfit) = trial, found
        else:
            step /= 2
    return weights
