"""Each component's distribution of one feature, where that has a closed form."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from daskmix.core.arrays import Floats, Integers
from daskmix.core.protocols import Components
from daskmix.families.categorical import CategoricalTerm
from daskmix.families.exponential import Exponential
from daskmix.families.factor import FactorTerm
from daskmix.families.gamma import Gamma
from daskmix.families.gaussian import GaussianTerm
from daskmix.families.independent import IndependentTerm
from daskmix.families.mixed import MixedTerm
from daskmix.families.noise import NoisyTerm
from daskmix.families.poisson import Poisson
from daskmix.families.student import StudentTerm
from daskmix.families.wrapping import Wrapped

Curve = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Marginal:
    """K distributions on the line. A categorical feature's values are positions in its levels."""

    _pdf: Curve
    _cdf: Curve
    discrete: bool = False
    """Whether all the mass lies on the whole numbers."""

    def pdf(self, x: ArrayLike) -> Floats:
        """(K, len(x)) densities, or probabilities if the feature is discrete."""
        return self._pdf(np.asarray(x, np.float64).ravel())

    def cdf(self, x: ArrayLike) -> Floats:
        """(K, len(x)) probabilities of a value no greater than x."""
        return self._cdf(np.asarray(x, np.float64).ravel())


def marginal(components: Components, feature: int) -> Marginal | None:
    """The distribution of one feature in each component, with any noise last.

    None stands for a regression's response or predictors, or a family of the user's own.
    """
    match components:
        case NoisyTerm():
            own, side = marginal(components.inner, feature), np.exp(components.log_sides[feature])
            return own and _with_noise(own, components.centre[feature] - side / 2, side)
        case Wrapped():
            return marginal(components.inner, feature)
        case MixedTerm():
            groups = zip(components.family.groups, components.terms, components.places, strict=True)
            for (names, _), term, at in groups:
                if feature in at[: len(names)]:
                    return marginal(term, at.index(feature))
        case GaussianTerm() | FactorTerm():
            means, spreads = (each[:, feature, None] for each in components.marginals())
            return _located(_normal_pdf, special.ndtr, means, spreads)
        case StudentTerm():
            means, scales = (each[:, feature, None] for each in components.core.marginals())
            df = components.df[:, None]
            return _located(partial(_student_pdf, df), partial(special.stdtr, df), means, scales)
        case CategoricalTerm():
            first = int(components.sizes[:feature].sum())
            return _tabled(components.probabilities[:, first : first + components.sizes[feature]])
        case IndependentTerm():
            return _independent(components)(components.values[:, :, feature, None])
    return None


def _independent(term: IndependentTerm) -> Callable[[Floats], Marginal | None]:
    """A subclass may have changed the density, so only the families themselves are known."""
    known: dict[type, Callable[[Floats], Marginal]] = {
        Poisson: lambda values: _poisson(*values),
        Exponential: lambda values: _gamma(np.ones_like(values[0]), values[0]),
        Gamma: lambda values: _gamma(*values),
    }
    return known.get(type(term.family), lambda _: None)


def _located(pdf: Curve, cdf: Curve, centres: Floats, scales: Floats) -> Marginal:
    return Marginal(
        lambda x: pdf((x - centres) / scales) / scales, lambda x: cdf((x - centres) / scales)
    )


def _normal_pdf(z: Floats) -> Floats:
    return np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


def _student_pdf(df: Floats, z: Floats) -> Floats:
    return np.exp(-(df + 1) / 2 * np.log1p(z * z / df) - special.betaln(df / 2, 0.5)) / np.sqrt(df)


def _gamma(shapes: Floats, rates: Floats) -> Marginal:
    def pdf(x: Floats) -> Floats:
        z = rates * np.maximum(x, 0)
        logs = special.xlogy(shapes - 1, z) - z - special.gammaln(shapes)
        return np.where(x < 0, 0, rates * np.exp(logs))

    return Marginal(pdf, lambda x: special.gammainc(shapes, rates * np.maximum(x, 0)))


def _poisson(rates: Floats) -> Marginal:
    def pdf(x: Floats) -> Floats:
        counts = np.floor(np.maximum(x, 0))
        logs = special.xlogy(counts, rates) - rates - special.gammaln(counts + 1)
        return np.exp(logs) * (x == counts)

    return Marginal(pdf, lambda x: special.pdtr(np.floor(np.maximum(x, 0)), rates) * (x >= 0), True)


def _tabled(probabilities: Floats) -> Marginal:
    levels, padded = probabilities.shape[1], np.pad(probabilities, ((0, 0), (1, 0)))
    totals = padded.cumsum(axis=1)

    def places(x: Floats) -> Integers:
        return np.searchsorted(np.arange(levels), x, side="right")

    return Marginal(
        lambda x: padded[:, places(x)] * (x == places(x) - 1), lambda x: totals[:, places(x)], True
    )


def _with_noise(own: Marginal, low: float, side: float) -> Marginal:
    """The noise is uniform on its box. For a discrete feature, on the whole numbers within it."""
    if own.discrete:
        first = math.ceil(low - 1e-9)
        low, side = first, max(math.floor(low + side + 1e-9) - first, 0) + 1

    def pdf(x: Floats) -> Floats:
        inside = (x >= low) & (x <= low + side - own.discrete)
        return np.vstack(
            [own.pdf(x), (inside & (x == np.floor(x)) if own.discrete else inside) / side]
        )

    def cdf(x: Floats) -> Floats:
        reach = np.floor(x) + 1 if own.discrete else x
        return np.vstack([own.cdf(x), np.clip((reach - low) / side, 0, 1)])

    return Marginal(pdf, cdf, own.discrete)
