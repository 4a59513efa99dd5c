"""Mixtures under conjugate priors, and how much overlap widens their posterior.

The parameters are one unconstrained vector: the log odds of the weights against the last, and then
the components' own coordinates. Densities are of those coordinates.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import softmax

from daskmix.core.arrays import Floats
from daskmix.core.conjugacy import Conjugate, bounded_exp, log_gammas
from daskmix.core.queries import Run
from daskmix.gates.constant import ConstantTerm
from daskmix.mixture.model import Expectation, Model

_STEP = 0.05  # standard deviations, given the labels
_SLIGHT = 0.01  # a smaller fraction of missing information is ignored
_FLATTEST = 1e-4  # the least fraction of the information that is taken to remain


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

    def draw(self, expectation: Expectation, rng: np.random.Generator, size: int) -> Floats:
        """(size, P) vectors from the posterior, given the assignment in an E-step."""
        logs = log_gammas(self.concentration + expectation.counts, rng, size)
        components = self.components.draw(expectation.statistics[1], rng, size)
        return np.hstack([logs[:, :-1] - logs[:, -1:], components])

    def centre(self, expectation: Expectation) -> Floats:
        """(P,) the middle of that posterior."""
        logs = np.log(self.concentration + expectation.counts)
        return np.append(logs[:-1] - logs[-1], self.components.centre(expectation.statistics[1]))

    def model(self, vector: Floats) -> Model:
        gate = ConstantTerm.proportional_to(bounded_exp(np.append(vector[: self._odds], 0)))
        return Model((gate, self.components.term(vector[self._odds :])))

    def log_prior(self, model: Model) -> float:
        """The log density of the prior, up to a constant."""
        weights = self.concentration * np.log(model.gate.mixing_weights()).sum()
        return weights + self.components.log_prior(model.components)

    def parameters(self, vectors: Floats) -> dict[str, Floats]:
        """For (n, P) vectors, each parameter as users see it, with a leading axis of n."""
        weights = softmax(np.pad(vectors[:, : self._odds], [(0, 0), (0, 1)]), axis=1)
        return {"weights": weights, **self.components.parameters(vectors[:, self._odds :])}


class LinearResponse(NamedTuple):
    """How much wider a posterior is for not knowing each row's component.

    Let J be the derivative of one EM step, which is the fraction of missing information (Dempster,
    Laird and Rubin 1977). If the posterior given the labels has covariance C, the whole posterior
    has about (I - J)^-1 C, which is G C G' for G = (I - J)^(-1/2).
    """

    centre: Floats
    root: Floats
    """(P, P) lower triangular, with root root' = C."""
    widening: Floats
    """(P, P) G, in the coordinates that ``root`` whitens."""


def linear_response(
    mixture: ConjugateMixture, expectation: Expectation, rng: np.random.Generator
) -> Run[LinearResponse]:
    """Make one pass, with an E-step for each parameter, given the E-step at a maximum."""
    centre, size = mixture.centre(expectation), mixture.size
    deviations = mixture.draw(expectation, rng, max(4096, 8 * size)) - centre
    root = linalg.cholesky(deviations.T @ deviations / len(deviations), lower=True)
    if len(expectation.counts) == 1:
        return LinearResponse(centre, root, np.eye(size))
    answers = yield [mixture.model(each) for each in (centre, *(centre + _STEP * root.T))]
    offsets = np.array([mixture.centre(each) for each in answers]) - centre
    images = linalg.solve_triangular(root, offsets.T, lower=True)
    values, left, right = linalg.eig((images[:, 1:] - images[:, :1]) / _STEP, left=True)
    slow = values.real > _SLIGHT
    left, right = left[:, slow].conj().T, right[:, slow]
    extra = np.maximum(1 - values.real[slow], _FLATTEST) ** -0.5 - 1
    widening = np.eye(size) + ((right * extra) @ np.linalg.solve(left @ right, left)).real
    return LinearResponse(centre, root, widening)
