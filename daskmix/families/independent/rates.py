"""Families of one rate, whose conjugate prior is a gamma."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import ClassVar

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.conjugacy import Conjugate, bounded_exp, log_gammas, sound_components
from daskmix.core.derivatives import Range
from daskmix.core.statistics import Statistics
from daskmix.families.independent.family import Independent, IndependentTerm


class RateFamily(Independent):
    """Each value counts events in a unit of time, or measures the time until one."""

    names = ("rates",)
    parameter_ranges: ClassVar[Mapping[str, Range]] = {"rates": Range.POSITIVE}

    def sufficient(self, x: Array, xp: ModuleType) -> list[Array]:
        return [x]

    def expected_sufficient(self, rates: Floats) -> list[Floats]:
        return [self.moments(rates)[0]]

    def conjugate_prior(self, prior: object) -> object:
        """The prior is a gamma's shape and rate."""
        if prior is not None and not (
            isinstance(prior, tuple | list)
            and len(prior) == 2
            and all(np.all(np.isfinite(each) & (each > 0)) for each in map(np.float64, prior))
        ):
            raise ValueError(f"prior must be a gamma's positive (shape, rate), not {prior!r}")
        return prior

    def conjugate(self, term: IndependentTerm, prior: Sequence[Floats] | None) -> "Rates":
        """By default an exponential distribution, whose mean is the largest fitted rate."""
        rates, ones = term.values[0], np.ones(term.values.shape[2])
        if prior is None and self.discrete:
            return Rates(ones, 1 / np.maximum(rates.max(axis=0), 1), term)
        if prior is None:
            return Rates(ones, 1 / rates[sound_components(term.degenerate)].max(axis=0), term)
        if any(np.shape(each) not in ((), ones.shape) for each in prior):
            raise ValueError(f"the prior's shape and rate must be numbers, or {len(ones)} of each")
        return Rates(ones * prior[0], ones * prior[1], term)


@dataclass(frozen=True)
class Rates(Conjugate[IndependentTerm]):
    """Poisson or exponential rates under a gamma prior. Coordinates are their logarithms."""

    shape: Floats
    rate: Floats
    """With ``shape``, (d,) parameters of the prior."""
    like: IndependentTerm

    def _posterior(self, statistics: Statistics) -> tuple[Floats, Floats]:
        counts, sums = statistics.values
        events, exposure = (sums, counts) if self.like.family.discrete else (counts, sums)
        return self.shape + events, self.rate + exposure

    def draw(self, statistics: Statistics, rng: np.random.Generator, size: int) -> Floats:
        shapes, rates = self._posterior(statistics)
        return (log_gammas(shapes, rng, size) - np.log(rates)).reshape(size, -1)

    def centre(self, statistics: Statistics) -> Floats:
        return np.log(np.divide(*self._posterior(statistics))).ravel()

    def term(self, vector: Floats) -> IndependentTerm:
        return replace(self.like, values=self.parameters(vector)["rates"][None])

    def log_prior(self, term: IndependentTerm) -> float:
        return float((self.shape * np.log(term.values) - self.rate * term.values).sum())

    def parameters(self, vectors: Floats) -> dict[str, Floats]:
        shape = *vectors.shape[:-1], *self.like.values.shape[1:]
        return {"rates": bounded_exp(vectors).reshape(shape)}

    def hyperparameters(self) -> dict[str, float | list[float]]:
        return {"shape": self.shape.tolist(), "rate": self.rate.tolist()}
