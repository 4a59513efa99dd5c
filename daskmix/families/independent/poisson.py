"""Poisson components."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np
from scipy import special

from daskmix.core.arrays import Array, Floats, Integers
from daskmix.families.independent.rates import RateFamily
from daskmix.kernels import kernels_for


@dataclass(frozen=True)
class Poisson(RateFamily):
    """Counts, independent within a component. ``rates`` are their means.

    Values must be whole numbers from 0.
    """

    discrete = True
    support = "a count: a whole number, not negative"

    def allows(self, x: Array) -> Array:
        return (x >= 0) & (x == kernels_for(x).namespace(x).floor(x))

    def log_base(self, x: Array, xp: ModuleType) -> Array:
        return -xp.reshape(kernels_for(x).log_factorials(xp.reshape(x, (1, -1))), x.shape)

    def natural(self, rates: Floats) -> list[Floats]:
        return [-rates, np.log(rates)]

    def estimate(self, means: Floats, least: Floats) -> list[Floats]:
        return [np.maximum(means, least)]

    def moments(self, rates: Floats) -> tuple[Floats, Floats]:
        return rates, rates

    def draw(self, rates: Floats, rng: np.random.Generator, size: tuple[int, int]) -> Integers:
        return rng.poisson(rates, size)

    def distribution_function(self, x: Floats, rates: Floats) -> Floats:
        return special.pdtr(np.floor(np.maximum(x, 0)), rates) * (x >= 0)
