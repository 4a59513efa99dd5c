"""How much wider a posterior is for not knowing each row's component.

Let J be the derivative of one EM step: the share of the information that the unknown labels hide
(Dempster, Laird and Rubin 1977). If the posterior given the labels has covariance C, the whole
posterior has about (I - J)^-1 C, which is G C G' for G = (I - J)^(-1/2).
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from daskmix.bayes.conjugate_mixture import ConjugateMixture
from daskmix.core.arrays import Floats
from daskmix.core.queries import Run
from daskmix.mixture.model import Expectation

_STEP = 0.05  # standard deviations, given the labels
_SLIGHT = 0.01
_FLATTEST = 1e-4


class Response(NamedTuple):
    centre: Floats
    """(P,)"""
    root: Floats
    """(P, P) lower triangular, with root root' = C."""
    widening: Floats
    """(P, P) G, in the coordinates that ``root`` whitens."""

    def whitened(self, vectors: Floats) -> Floats:
        """(P,) or (P, n), for (P,) or (n, P) vectors."""
        return linalg.solve_triangular(self.root, (vectors - self.centre).T, lower=True)


def response(
    mixture: ConjugateMixture, seen: Expectation, rng: np.random.Generator
) -> Run[Response]:
    """One pass, with an E-step for each parameter. ``seen`` is the E-step at a maximum."""
    centre, size = mixture.centre(seen), mixture.size
    deviations = mixture.draw(seen, rng, max(4096, 8 * size)) - centre
    root = linalg.cholesky(deviations.T @ deviations / len(deviations), lower=True)
    found = Response(centre, root, np.eye(size))
    if len(seen.counts) == 1:
        return found
    answers = yield [mixture.model(each) for each in (centre, *(centre + _STEP * root.T))]
    images = found.whitened(np.array([mixture.centre(each) for each in answers]))
    values, left, right = linalg.eig((images[:, 1:] - images[:, :1]) / _STEP, left=True)
    slow = values.real > _SLIGHT
    left, right = left[:, slow].conj().T, right[:, slow]
    extra = np.maximum(1 - values.real[slow], _FLATTEST) ** -0.5 - 1
    widening = np.eye(size) + ((right * extra) @ np.linalg.solve(left @ right, left)).real
    return found._replace(widening=widening)
