"""Exponential components."""

import math
from dataclasses import dataclass

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.families.independent.rates import RateFamily


@dataclass(frozen=True)
class Exponential(RateFamily):
    """Waiting times, independent within a component. ``rates`` are one over their means.

    Values must be 0 or more.
    """

    sharpness = math.sqrt(2 * math.pi)
    support = "zero or more"

    def allows(self, x: Array) -> Array:
        return x >= 0

    def natural(self, rates: Floats) -> list[Floats]:
        return [np.log(rates), -rates]

    def estimate(self, means: Floats, least: Floats) -> list[Floats]:
        return [1 / np.maximum(means, np.sqrt(least))]

    def moments(self, rates: Floats) -> tuple[Floats, Floats]:
        return 1 / rates, rates**-2

    def draw(self, rates: Floats, rng: np.random.Generator, size: tuple[int, int]) -> Floats:
        return rng.exponential(1 / rates, size)

    def distribution_function(self, x: Floats, rates: Floats) -> Floats:
        return -np.expm1(-rates * np.maximum(x, 0))
