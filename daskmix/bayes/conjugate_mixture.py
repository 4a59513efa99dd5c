"""Mixtures under conjugate priors, with their parameters as unconstrained vectors.

A vector holds the log odds of the weights against the last, and then the components' own
coordinates. Densities are of those coordinates.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from daskmix.core.arrays import Floats
from daskmix.core.conjugacy import Conjugate, bounded_exp, log_gammas
from daskmix.gates.constant import ConstantTerm
from daskmix.mixture.model import Expectation, Model


@dataclass(frozen=True)
class ConjugateMixture:
    """Components under their prior, with weights under a symmetric Dirichlet."""

    concentration: float
    components: Conjugate

    @property
    def _odds(self) -> int:
        return self.components.like.n_components - 1

    @property
    def size(self) -> int:
        return self._odds + self.components.like.n_parameters

    def draw(self, seen: Expectation, rng: np.random.Generator, size: int) -> Floats:
        """(size, P) vectors from the posterior, were the rows assigned as they are in ``seen``."""
        logs, statistics = log_gammas(self.concentration + seen.counts, rng, size), _own(seen)
        return np.hstack([logs[:, :-1] - logs[:, -1:], self.components.draw(statistics, rng, size)])

    def centre(self, seen: Expectation) -> Floats:
        """(P,) the middle of that posterior."""
        logs = np.log(self.concentration + seen.counts)
        return np.append(logs[:-1] - logs[-1], self.components.centre(_own(seen)))

    def model(self, vector: Floats) -> Model:
        gate = ConstantTerm.proportional_to(bounded_exp(np.append(vector[: self._odds], 0)))
        return Model((gate, self.components.term(vector[self._odds :])))

    def log_prior(self, model: Model) -> float:
        """Up to a constant."""
        weights = self.concentration * np.log(model.gate.mixing_weights()).sum()
        return weights + self.components.log_prior(model.components)

    def parameters(self, vectors: Floats) -> dict[str, Floats]:
        """For (n, P) vectors, each parameter as users see it, with a leading axis of n."""
        weights = softmax(np.pad(vectors[:, : self._odds], [(0, 0), (0, 1)]), axis=1)
        return {"weights": weights, **self.components.parameters(vectors[:, self._odds :])}


def _own(seen: Expectation) -> Any:
    return seen.statistics[1]
