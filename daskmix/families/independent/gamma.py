"""Gamma components."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np
from scipy import special

from daskmix.core.arrays import Array, Floats
from daskmix.core.derivatives import Range
from daskmix.families.floors import NARROWEST
from daskmix.families.independent.family import Independent

_SMALLEST = float(np.finfo(np.float64).tiny)


def _trigamma(a: Floats) -> Floats:
    """Good to seven digits, which is enough for a slope, and ten times as quick as SciPy."""
    b = 1 / (a + 3)
    series = b * (1 + b * (1 / 2 + b * (1 / 6 - b * b * (1 / 30 - b * b / 42))))
    return series + 1 / a**2 + 1 / (a + 1) ** 2 + 1 / (a + 2) ** 2


def gamma_shapes(spreads: Floats) -> Floats:
    """The shapes a with log(a) - digamma(a) = spreads. They are huge unless that is above 0."""
    spreads = np.clip(spreads, 1e-20, 1e6)
    shapes = (3 - spreads + np.sqrt((spreads - 3) ** 2 + 24 * spreads)) / (12 * spreads)
    # That is within 1.5%, and exact to rounding for large shapes, where Newton's step is noise.
    for _ in range(3):
        a = np.minimum(shapes, 1e4)
        error, slope = np.log(a) - special.digamma(a) - spreads, a - a * a * _trigamma(a)
        shapes = np.where(shapes < 1e4, 1 / (1 / a + error / slope), shapes)
    return shapes


@dataclass(frozen=True)
class Gamma(Independent):
    """Amounts above 0, independent within a component. The mean is ``shapes / rates``."""

    names = ("shapes", "rates")
    parameter_ranges = dict.fromkeys(names, Range.POSITIVE)
    support = "above zero"

    def allows(self, x: Array) -> Array:
        return x > 0

    def sufficient(self, x: Array, xp: ModuleType) -> list[Array]:
        return [x, xp.log(x)]

    def natural(self, shapes: Floats, rates: Floats) -> list[Floats]:
        return [shapes * np.log(rates) - special.gammaln(shapes), -rates, shapes - 1]

    def estimate(self, means: Floats, mean_logs: Floats, least: Floats) -> list[Floats]:
        possible = means > 0
        means = np.where(possible, np.maximum(means, 1e-100), np.sqrt(least))
        shapes = gamma_shapes(np.where(possible, np.log(means) - mean_logs, 0))
        # Small shapes put values near zero on purpose, so the floor only limits those above 1.
        shapes = np.minimum(shapes, np.clip(means / np.sqrt(least), 1, NARROWEST**-0.5) ** 2)
        return [shapes, shapes / means]

    def moments(self, shapes: Floats, rates: Floats) -> tuple[Floats, Floats]:
        return shapes / rates, shapes / rates**2

    def draw(
        self, shapes: Floats, rates: Floats, rng: np.random.Generator, size: tuple[int, int]
    ) -> Floats:
        return np.maximum(rng.gamma(shapes, 1 / rates, size), _SMALLEST)

    def distribution_function(self, x: Floats, shapes: Floats, rates: Floats) -> Floats:
        return special.gammainc(shapes, rates * np.maximum(x, 0))

    def expected_sufficient(self, shapes: Floats, rates: Floats) -> list[Floats]:
        return [shapes / rates, special.digamma(shapes) - np.log(rates)]
