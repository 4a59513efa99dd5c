"""Fitting a model again to each of several periods, which share their passes."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from daskmix.core.queries import Run, drive, together
from daskmix.core.tile import Tile
from daskmix.data.schema.names import as_list
from daskmix.drift_detection.periods import BufferedQuery, Periods
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.loop import converge
from daskmix.em.state import EMState
from daskmix.em.subsample import match_labels
from daskmix.mixture.model import Expectation, Model
from daskmix.model.fit_result import Report
from daskmix.model.fitted import FittedMixture

_TOLERANCE = 0.05  # nats: a third of a standard error
MOST_ITERATIONS = 50


def refit_periods(
    fitted: FittedMixture, periods: Periods, starts: Mapping[Hashable, Expectation], sample: Tile
) -> dict[Hashable, FittedMixture]:
    """A fit for each period, given the period's E-step under the present one."""
    runs = [_refit(fitted, key, expectation, sample) for key, expectation in starts.items()]
    return dict(zip(starts, drive(together(runs), periods), strict=True))


def _refit(
    fitted: FittedMixture, key: Hashable, start: Expectation, sample: Tile
) -> Run[FittedMixture]:
    history, passes = [], 1

    def evaluate(model: Model) -> Run[EMState]:
        nonlocal passes
        passes += 1
        (buffered,) = yield [(key, BufferedQuery(model))]  # type: ignore[list-item]
        return EMState(model, buffered.total())

    solver = AcceleratedEM(EMState(Model(fitted.model.terms), start), evaluate)
    converged = yield from converge(
        solver,
        _TOLERANCE,
        MOST_ITERATIONS,
        lambda state, _: history.append(state.expectation.log_likelihood),
    )
    model, expectation = solver.state.model, solver.state.expectation
    order, own = np.arange(model.n_components), fitted.components.n_components
    if not as_list(fitted.arguments.fixed):  # a fixed parameter says which component is which
        old, new = (each.posterior(sample).assignment[0][:own] for each in (fitted.model, model))
        order[:own] = match_labels(new @ old.T + 1e-9 * np.eye(own))  # a tie keeps the numbers
    if (order != np.arange(len(order))).any():
        model = model.take(order)
    report = Report(
        log_likelihood=expectation.log_likelihood,
        counts=expectation.counts[order].tolist(),
        n_samples=float(expectation.counts.sum()),
        n_skipped=0,
        n_iter=len(history),
        n_passes=passes,
        converged=converged,
        history=history,
    )
    return replace(fitted, model=model, report=report, stream=None)
