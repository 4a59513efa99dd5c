"""The standard error of each parameter as users see it, by the delta method."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.core.derivatives import AT_THE_EDGE, ON_A_FLOOR, Range, Reported
from daskmix.core.queries import Run
from daskmix.kernels.eigen import eigh
from daskmix.uncertainty.curvature import (
    Curvature,
    Inverse,
    curvature_of,
    empty_components,
    invert,
    may_be_flat,
    ridges,
)
from daskmix.uncertainty.information import Information, InformationSums
from daskmix.uncertainty.layout import ParameterLayout

KINDS = ("observed", "outer_product", "sandwich")
NOT_IDENTIFIED = "not identified: the likelihood is flat, or has no maximum, along it"
SINGULAR = "not identified: few rows or redundant columns make the outer product singular"
NO_HESSIAN = "not smooth: a sandwich needs a density without corners; use kind='observed'"


@dataclass
class ParameterErrors:
    """The standard errors of one parameter. The arrays have the shape of its values."""

    errors: Floats
    ranges: Integers
    reasons: NDArray[np.object_]
    """Why an error is NaN, or else empty text."""

    @classmethod
    def zero(cls, shape: tuple[int, ...]) -> "ParameterErrors":
        return cls(np.zeros(shape), np.zeros(shape, int), np.full(shape, "", object))

    def __getitem__(self, part: int | slice) -> "ParameterErrors":
        return ParameterErrors(*(array[part, ...] for array in vars(self).values()))

    def bounds(self, values: Floats, level: float) -> Floats:
        """(..., 2) intervals, which are symmetric on the scale that suits each entry's range."""
        quantiles = special.ndtri(0.5 + level / 2) * np.array([-1, 1])
        bounds = np.add.outer(values + self.errors * 0, np.zeros(2))
        for own in Range:
            at = (self.ranges == own) & (self.errors > 0)
            estimates = np.asarray(values)[at][:, None]
            with np.errstate(over="ignore"):
                steps = self.errors[at][:, None] / own.slopes(estimates) * quantiles
                bounds[at] = own.move(estimates, steps)
        return bounds


class ErrorEstimates(NamedTuple):
    parameters: dict[str, ParameterErrors]
    """Each has a leading axis of components. The gate's parameters include any noise."""
    log_likelihood: float
    shortfall: float
    """How much the log-likelihood is estimated to lie below its maximum."""


class _Entries(NamedTuple):
    """Some entries of a parameter in one component."""

    name: str
    component: int
    reported: Reported
    slopes: Floats
    """(entries, p) derivatives along the scaled directions."""
    units: Floats
    """(entries,) how much a step of 1 in the local coordinates changes them."""


class Covariance(NamedTuple):
    """The covariance of all the parameters, along the directions of ``curvature``."""

    sums: InformationSums
    curvature: Curvature
    entries: list[_Entries]
    edges: list[Flags]
    """Which of those are on a boundary, where they are held."""
    inverse: Inverse
    """Of the observed information."""
    chosen: Inverse
    """Of the kind that was asked for."""
    shortfall: float


def covariance_of(
    layout: ParameterLayout, kind: str, own_units: Floats, one_pass: bool
) -> Run[Covariance]:
    """Estimate the covariance in one pass or, unless ``one_pass``, in two.

    ``own_units`` is the (q, q) map from the gate's coefficients to those that users see.
    """
    outer = one_pass or kind != "observed"
    (sums,) = yield [Information(layout, outer)]
    curvature = curvature_of(layout, sums, outer)
    if curvature.outer is None and may_be_flat(curvature):
        (sums,) = yield [Information(layout, outer=True)]
        curvature = curvature_of(layout, sums, True)

    entries, flat = list(_entries(layout, sums, curvature, own_units)), ridges(curvature)
    fixed = np.zeros((0, len(flat)))
    inverse = invert(curvature.observed, flat, fixed)
    edges = [_at_the_edge(each, inverse, curvature) for each in entries]
    fixed = np.vstack(
        [fixed, *(one.slopes[edge] for one, edge in zip(entries, edges, strict=True))]
    )
    if len(fixed):
        inverse = invert(curvature.observed, flat, fixed)
    shortfall = float(_squares(curvature.gradient, inverse.known)) / 2
    chosen = inverse
    if curvature.outer is not None and kind == "outer_product":
        chosen = invert(curvature.outer + curvature.prior, flat, fixed)
    elif curvature.outer is not None and kind == "sandwich":
        values, vectors = eigh(curvature.outer)
        root = vectors * np.sqrt(np.maximum(values, 0))
        chosen = inverse._replace(known=inverse.known @ (inverse.known.T @ root))
    return Covariance(sums, curvature, entries, edges, inverse, chosen, shortfall)


def errors_of(
    layout: ParameterLayout, kind: str, own_units: Floats, one_pass: bool
) -> Run[ErrorEstimates]:
    """Estimate every parameter's standard errors. The arguments are those of ``covariance_of``."""
    covariance = yield from covariance_of(layout, kind, own_units, one_pass)
    sums, _, entries, edges, inverse, chosen, shortfall = covariance
    found = {name: ParameterErrors.zero(shape) for name, shape in _shapes(layout).items()}
    for (name, k, reported, slopes, _), edge in zip(entries, edges, strict=True):
        variances, unknown = variances_along(slopes, inverse)
        reasons = np.full(len(slopes), "", object)
        if chosen is not inverse:
            variances, lacking = variances_along(slopes, chosen)
            reasons[lacking & (kind == "outer_product")] = SINGULAR
        if name == "weights" and layout.gate.gated:
            variances += _from_covariates(layout, sums)[k]
        if kind == "sandwich" and not layout.smooth:
            reasons[:] = NO_HESSIAN
        reasons[unknown], reasons[edge] = NOT_IDENTIFIED, AT_THE_EDGE
        reasons[np.broadcast_to(reported.bounded, len(slopes))] = reported.reason
        own = found[name][k]
        own.errors.flat[reported.entries] = np.where(reasons == "", np.sqrt(variances), np.nan)
        own.ranges.flat[reported.entries] = reported.ranges
        own.reasons.flat[reported.entries] = reasons
    return ErrorEstimates(found, sums.log_likelihood, shortfall)


def _squares(slopes: Floats, factor: Floats) -> Floats:
    return ((slopes @ factor) ** 2).sum(axis=-1)


def variances_along(slopes: Floats, inverse: Inverse) -> tuple[Floats, Flags]:
    """The variances, and whether each depends on directions that the data do not determine."""
    variances = _squares(slopes, inverse.known)
    return variances, _squares(slopes, inverse.unknown) > 0.01 * variances


def _at_the_edge(entries: _Entries, inverse: Inverse, curvature: Curvature) -> Flags:
    """Which entries are on a boundary, or are heading there.

    EM nears a boundary without reaching it. There, Newton's step in a logarithm or in log odds is
    about 1 however close the fit has come, and their standard error grows without limit.
    """
    name, _, reported, slopes, units = entries
    limited = (np.asarray(reported.ranges) != Range.REAL) | (name == "gate_coefficients")
    if not limited.any():
        return np.zeros(len(slopes), bool)
    step = inverse.known @ (curvature.gradient @ inverse.known)
    vague = _squares(slopes, inverse.known) > (3 * units) ** 2
    return limited & vague & (abs(slopes @ step) > 0.4 * units)


def _from_covariates(layout: ParameterLayout, sums: InformationSums) -> Floats:
    """(K,) the variance that an average weight has because the covariates are a sample too."""
    total = sums.counts.sum()
    weights, within = sums.counts / total, sums.gate.diagonal()[:: layout.gate.columns] / total
    return np.maximum(weights * (1 - weights) - within, 0) / total


def _shapes(layout: ParameterLayout) -> dict[str, tuple[int, ...]]:
    own, count = layout.model.components.parameters(), len(layout.spans)
    shapes = {"weights": (count,), **{name: values.shape for name, (_, values) in own.items()}}
    if layout.gate.gated:
        shapes["gate_coefficients"] = count, layout.gate.columns
    return shapes


def _entries(
    layout: ParameterLayout, sums: InformationSums, curvature: Curvature, own_units: Floats
) -> Iterator[_Entries]:
    """The entries of every parameter that was fitted."""

    def along(name: str, k: int, reported: Reported, places: Integers | slice) -> _Entries:
        slopes = reported.jacobian @ curvature.basis[places]
        units = np.linalg.norm(slopes, axis=1)
        return _Entries(name, k, reported, slopes * curvature.scales, units)

    gate, places = layout.model.gate, layout.gate_places
    names = list(layout.model.components.parameters())
    q, fixed, empty = layout.gate.columns, layout.fixed(), empty_components(sums)
    for k, pieces in enumerate(layout.components):
        if gate.n_parameters:
            # The derivatives of the average weight are a row of the gate's information.
            jacobian = sums.gate[None, k * q] / sums.counts.sum()
            weight = Reported(jacobian, Range.PROBABILITY, k in empty, AT_THE_EDGE)
            yield along("weights", k, weight, places)
        if layout.gate.gated:
            yield along("gate_coefficients", k, Reported(own_units), places[k * q : k * q + q])
        own = [(each, span) for piece, _, span in pieces for each in piece.reported()]
        for place, (reported, span) in enumerate(own):
            if k in empty:
                reported = reported._replace(bounded=True, reason=ON_A_FLOOR)
            if place not in fixed:
                yield along(names[place], k, reported, span)
