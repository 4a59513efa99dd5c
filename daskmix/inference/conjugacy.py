"""Mixtures under conjugate priors, with their parameters as unconstrained vectors.

A vector holds the log odds of the weights against the last, and then the components' own
coordinates. Densities are of those coordinates.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.core.statistics import Moments, Statistics
from daskmix.families.conjugate import NormalWishart
from daskmix.families.covariances import diagonals
from daskmix.families.gaussian import Gaussian, GaussianTerm
from daskmix.families.independent import IndependentTerm
from daskmix.families.poisson import Poisson
from daskmix.gates.constant import ConstantTerm
from daskmix.mixture.model import Expectation, Model

_LARGEST_LOG = 230.0  # its exponential, and the square of that, are finite


def _bounded_exp(logs: Floats) -> Floats:
    return np.exp(np.minimum(np.maximum(logs, -_LARGEST_LOG), _LARGEST_LOG))


def _log_gammas(shapes: Floats, rng: np.random.Generator, size: int) -> Floats:
    """Logarithms of gamma variates, which themselves would underflow for a small shape."""
    full = (size, *shapes.shape)
    return np.log(rng.standard_gamma(shapes + 1, full)) - rng.standard_exponential(full) / shapes


@dataclass(frozen=True)
class Normals:
    """Coordinates are the means, and the whiteners' free entries, with logs on the diagonal."""

    prior: NormalWishart
    like: GaussianTerm
    """Lends its shapes."""

    @classmethod
    def around(cls, term: GaussianTerm, prior: NormalWishart) -> "Normals":
        """Like the term, but without any prior, ridge or posterior of its own."""
        arrays = term.means, term.covariances, term.whiteners, np.zeros(term.n_components, bool)
        family = Gaussian(term.family.covariance_type)
        return cls(prior, GaussianTerm(family, term.floors, None, *arrays))

    @cached_property
    def _layout(self) -> tuple[Integers, Integers, Flags]:
        """Where the free entries lie, which of them each entry is, and whether it is logged."""
        structure, shape = self.prior.structure, self.like.whiteners.shape
        places: Any = np.arange(np.prod(shape)).reshape(shape)
        places = places[: 1 if structure.shared else None, : 1 if structure.spherical else None]
        places = np.broadcast_to(places if structure.diagonal else np.tril(places), shape)
        free, which = np.unique(places, return_inverse=True)
        return free, which.reshape(shape), np.isin(free, diagonals(places))

    def _packed(self, means: Floats, whiteners: Floats) -> Floats:
        free, _, logged = self._layout
        entries = whiteners.reshape(len(means), -1)[:, free]
        entries[:, logged] = np.log(entries[:, logged])
        return np.hstack([means.reshape(len(means), -1), entries])

    def _unpacked(self, vectors: Floats) -> tuple[Floats, Floats]:
        (_, which, logged), like = self._layout, self.like.means
        entries = vectors[..., like.size :]
        whiteners = np.where(logged, _bounded_exp(entries), entries)[..., which]
        if not self.prior.structure.diagonal:
            whiteners = whiteners * np.tri(like.shape[1])
        return vectors[..., : like.size].reshape(*vectors.shape[:-1], *like.shape), whiteners

    def _covariances(self, whiteners: Floats) -> Floats:
        if self.prior.structure.diagonal:
            return whiteners**-2
        factors = np.linalg.inv(whiteners)
        return factors @ factors.mT

    def draw(self, statistics: Moments, rng: np.random.Generator, size: int) -> Floats:
        return self._packed(*self.prior.given(statistics).draw(rng, size))

    def centre(self, statistics: Moments) -> Floats:
        after = self.prior.given(statistics)
        return self._packed(after.means[None], after.averaged(self.prior)[1][None])[0]

    def term(self, vector: Floats) -> GaussianTerm:
        means, whiteners = map(np.ascontiguousarray, self._unpacked(vector))
        covariances = self._covariances(whiteners)
        return replace(self.like, means=means, covariances=covariances, whiteners=whiteners)

    def log_prior(self, term: Any) -> float:
        structure, logs = self.prior.structure, np.log(diagonals(term.whiteners))
        powers = self.prior.dofs - np.arange(logs.shape[1])[::-1] * (not structure.diagonal)
        heights = logs.sum() + (logs[: 1 if structure.shared else None] * powers).sum()
        return heights - self.prior.spread(term.means, term.whiteners)

    def parameters(self, vectors: Floats) -> dict[str, Floats]:
        means, whiteners = self._unpacked(vectors)
        covariances = self._covariances(whiteners)
        if self.prior.structure.diagonal:
            covariances = covariances[..., None] * np.eye(means.shape[-1])
        return {"means": means, "covariances": covariances}


@dataclass(frozen=True)
class Rates:
    """Poisson or exponential rates under a gamma prior. Coordinates are their logarithms."""

    shape: Floats
    rate: Floats
    """With ``shape``, (d,) parameters of the prior."""
    like: IndependentTerm

    def _given(self, statistics: Statistics) -> tuple[Floats, Floats]:
        counts, sums = statistics.values
        events, exposure = (sums, counts) if type(self.like.family) is Poisson else (counts, sums)
        return self.shape + events, self.rate + exposure

    def draw(self, statistics: Statistics, rng: np.random.Generator, size: int) -> Floats:
        shapes, rates = self._given(statistics)
        return (_log_gammas(shapes, rng, size) - np.log(rates)).reshape(size, -1)

    def centre(self, statistics: Statistics) -> Floats:
        return np.log(np.divide(*self._given(statistics))).ravel()

    def term(self, vector: Floats) -> IndependentTerm:
        return replace(self.like, values=self.parameters(vector)["rates"][None])

    def log_prior(self, term: Any) -> float:
        return float((self.shape * np.log(term.values) - self.rate * term.values).sum())

    def parameters(self, vectors: Floats) -> dict[str, Floats]:
        shape = *vectors.shape[:-1], *self.like.values.shape[1:]
        return {"rates": _bounded_exp(vectors).reshape(shape)}


@dataclass(frozen=True)
class ConjugateMixture:
    """Components under their prior, with weights under a symmetric Dirichlet."""

    concentration: float
    components: Normals | Rates

    @property
    def _odds(self) -> int:
        return self.components.like.n_components - 1

    @property
    def size(self) -> int:
        return self._odds + self.components.like.n_parameters

    def draw(self, seen: Expectation, rng: np.random.Generator, size: int) -> Floats:
        """(size, P) vectors from the posterior, were the rows assigned as they are in ``seen``."""
        logs, statistics = _log_gammas(self.concentration + seen.counts, rng, size), _own(seen)
        return np.hstack([logs[:, :-1] - logs[:, -1:], self.components.draw(statistics, rng, size)])

    def centre(self, seen: Expectation) -> Floats:
        """(P,) the middle of that posterior."""
        logs = np.log(self.concentration + seen.counts)
        return np.append(logs[:-1] - logs[-1], self.components.centre(_own(seen)))

    def model(self, vector: Floats) -> Model:
        gate = ConstantTerm.proportional_to(_bounded_exp(np.append(vector[: self._odds], 0)))
        return Model((gate, self.components.term(vector[self._odds :])))

    def log_prior(self, model: Model) -> float:
        """Up to a constant."""
        weights = self.concentration * np.log(model.gate.state()["weights"]).sum()
        return weights + self.components.log_prior(model.components)

    def parameters(self, vectors: Floats) -> dict[str, Floats]:
        """For (n, P) vectors, each parameter as users see it, with a leading axis of n."""
        weights = softmax(np.pad(vectors[:, : self._odds], [(0, 0), (0, 1)]), axis=1)
        return {"weights": weights, **self.components.parameters(vectors[:, self._odds :])}


def _own(seen: Expectation) -> Any:
    return seen.statistics[1]
