"""What components say of one feature, of two, or of a response, where that has a closed form."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from daskmix.core.arrays import Floats
from daskmix.core.tile import Tile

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

    @classmethod
    def from_standard(cls, pdf: Curve, cdf: Curve, centres: Floats, scales: Floats) -> "Marginal":
        """From the curves of a standard distribution, and (K, 1) centres and scales."""
        return cls(
            lambda x: pdf((x - centres) / scales) / scales, lambda x: cdf((x - centres) / scales)
        )

    @classmethod
    def normal(cls, means: Floats, spreads: Floats) -> "Marginal":
        """From (K,) means and standard deviations."""
        return cls.from_standard(_normal_pdf, scipy.special.ndtr, means[:, None], spreads[:, None])


def _normal_pdf(z: Floats) -> Floats:
    return np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


class Ellipses(NamedTuple):
    """Two features that are jointly normal or Student's t in each component."""

    means: Floats
    """(K, 2)"""
    scatters: Floats
    """(K, 2, 2)"""
    df: Floats | None = None

    @classmethod
    def of(cls, means: Floats, spreads: Floats, covariances: Floats | float) -> "Ellipses":
        """From (K, 2) means and standard deviations, and (K,) covariances."""
        scatters = spreads[:, :, None] ** 2 * np.eye(2)
        scatters[:, 0, 1] = scatters[:, 1, 0] = covariances
        return cls(means, scatters)


class Response(NamedTuple):
    """The first feature given the others, which are its predictors."""

    means: Callable[[Floats], Floats]
    """From (d, rows) values, of which the responses are ignored, to (K, rows) expected ones."""
    spreads: Floats
    """(K,) standard deviations about those."""
    cdf: Callable[[Tile], Floats]
    """(K, rows) probabilities of a response no greater than each row's own."""
