"""What Gibbs sampling needs to know of a family: its components under a conjugate prior."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from daskmix.core.arrays import Flags, Floats

_Term = TypeVar("_Term")
_LARGEST_LOG = 230.0  # its exponential, and the square of that, are finite


class Conjugate(ABC, Generic[_Term]):
    """The parameters are a vector of P unconstrained coordinates. Densities are of those."""

    draws_missing: ClassVar[bool] = False
    """Whether missing values must be drawn, as the statistics do not simply leave them out."""

    like: _Term
    """Fitted components, whose shapes the draws have."""

    @abstractmethod
    def draw(self, statistics: Any, rng: np.random.Generator, size: int) -> Floats:
        """(size, P) vectors from the posterior, given the statistics of assigned rows."""

    @abstractmethod
    def centre(self, statistics: Any) -> Floats:
        """(P,) the middle of that posterior."""

    @abstractmethod
    def term(self, vector: Floats) -> _Term:
        """The components at one vector."""

    @abstractmethod
    def log_prior(self, term: _Term) -> float:
        """The log density of the prior, up to a constant, at a term that ``term`` gave."""

    @abstractmethod
    def parameters(self, vectors: Floats) -> dict[str, Floats]:
        """For (n, P) vectors, each parameter as users see it, with a leading axis of n."""

    @abstractmethod
    def hyperparameters(self) -> dict[str, float | list[float]]:
        """The prior, as it is recorded beside the draws."""

    def complete(self, term: _Term, x: Floats, assigned: Floats, uniform: Floats) -> Floats:
        """If it ``draws_missing``: the (d, rows) values, completed by the assigned components."""
        raise NotImplementedError


def bounded_exp(logs: Floats) -> Floats:
    return np.exp(np.minimum(np.maximum(logs, -_LARGEST_LOG), _LARGEST_LOG))


def log_gammas(shapes: Floats, rng: np.random.Generator, size: int) -> Floats:
    """Logarithms of gamma variates, which themselves would underflow for a small shape."""
    full = (size, *shapes.shape)
    return np.log(rng.standard_gamma(shapes + 1, full)) - rng.standard_exponential(full) / shapes


def sound_components(degenerate: Flags) -> Flags:
    """The components that are not degenerate; or all of them, if every one is."""
    return ~degenerate | degenerate.all()
