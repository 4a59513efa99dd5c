"""The covariance of the gate's coefficients, for the errors of quantities that depend on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Run, together
from daskmix.core.tile import Tile
from daskmix.engine.reduction import Answers
from daskmix.mixture.model import Model
from daskmix.model.fitted import FittedMixture
from daskmix.uncertainty.curvature import Inverse
from daskmix.uncertainty.delta_method import NO_HESSIAN, covariance_of, variances_along
from daskmix.uncertainty.layout import MOST_PARAMETERS, ParameterLayout, TooManyParameters

_CONDITIONAL = (
    "{}, so the intervals take the components' own parameters as known, and use the observed "
    "information. They allow for each row's unknown component, but are too narrow where groups "
    "overlap much."
)


class GateCovariance(NamedTuple):
    variances: Callable[[Floats], Floats]
    """Maps the (any, K, q) derivatives of some quantities to their variances, or to NaN."""
    log_likelihood: float
    shortfall: float = 0.0
    notes: tuple[str, ...] = ()
    step: Floats | None = None
    """(K q,) Newton's step of the coefficients towards the maximum, if it is known."""

    def squared_steps(self, jacobians: Floats) -> Floats:
        """Like ``variances``, but the squares of how far that step would move the quantities."""
        assert self.step is not None
        return (jacobians.reshape(len(jacobians), -1) @ self.step) ** 2


def gate_covariance(fitted: FittedMixture, kind: str, clustered: bool) -> Run[GateCovariance]:
    """The gate's block of the whole model's covariance, or else one that is conditional.

    The components of one cluster need not be identified, so a ``clustered`` model may need both.
    """
    try:
        layout = ParameterLayout(fitted.model, fitted.family, np.array(fitted.report.counts))
    except TooManyParameters:
        cause = f"the model has over {MOST_PARAMETERS:,} parameters"
        return (yield from _conditional(fitted.model, cause))
    if kind == "sandwich" and not layout.smooth:
        raise ValueError(f"the family is {NO_HESSIAN}")
    runs: list[Run] = [covariance_of(layout, kind, np.eye(layout.gate.columns), one_pass=False)]
    if clustered:
        runs.append(_conditional(fitted.model, "the data do not identify every component"))
    whole, *conditional = yield from together(runs)
    along = whole.curvature.basis[layout.gate_places] * whole.curvature.scales
    chosen = whole.chosen
    gate = Inverse(along @ chosen.known, along @ chosen.unknown)
    if conditional and gate.unknown.size:
        return conditional[0]

    def variances(jacobians: Floats) -> Floats:
        found, unknown = variances_along(jacobians.reshape(len(jacobians), -1), gate)
        return np.where(unknown, np.nan, found)

    known = whole.inverse.known
    step = along @ known @ (whole.curvature.gradient @ known)
    return GateCovariance(variances, whole.sums.log_likelihood, whole.shortfall, step=step)


def _conditional(model: Model, cause: str) -> Run[GateCovariance]:
    ((log_likelihood, information),) = yield [_GateInformation(model)]
    variances = partial(model.gate.variances, information)
    return GateCovariance(variances, log_likelihood, notes=(_CONDITIONAL.format(cause),))


@dataclass(frozen=True)
class _GateInformation:
    """The query for the log-likelihood, and the gate's observed information."""

    model: Model

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> Answers:
        assignment, log_likelihood, _, (memo, _) = self.model.posterior(tile)
        information = self.model.gate.observed_information(tile, assignment, memo)
        return Answers([log_likelihood, information])
