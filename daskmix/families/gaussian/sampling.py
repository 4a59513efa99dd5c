"""Gaussian components under a normal-Wishart prior, for Gibbs sampling and credible intervals."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from scipy import special

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.core.conjugacy import Conjugate, bounded_exp, sound_components
from daskmix.core.statistics import Moments
from daskmix.core.tile import Tile
from daskmix.families.gaussian.conjugate import NormalWishart
from daskmix.families.gaussian.covariances import diagonals, matrices, whitened_squares
from daskmix.families.gaussian.distribution import Gaussians
from daskmix.families.gaussian.prior import ConjugatePrior, check_size

_STRENGTH = 0.01
_ROWS_EACH = 2**13


@dataclass(frozen=True)
class ConjugateGaussians(Conjugate[Gaussians]):
    """Coordinates are the means and the precision factors' free entries, with a log diagonal."""

    prior: NormalWishart
    like: Gaussians

    draws_missing = True

    @cached_property
    def _layout(self) -> tuple[Integers, Integers, Flags]:
        """Where the free entries lie, which of them each entry is, and whether it is logged."""
        structure, shape = self.prior.structure, self.like.precision_factors.shape
        places: np.ndarray = np.arange(np.prod(shape)).reshape(shape)
        places = places[: 1 if structure.shared else None, : 1 if structure.spherical else None]
        places = np.broadcast_to(places if structure.diagonal else np.tril(places), shape)
        free, which = np.unique(places, return_inverse=True)
        return free, which.reshape(shape), np.isin(free, diagonals(places))

    def _pack(self, means: Floats, precision_factors: Floats) -> Floats:
        free, _, logged = self._layout
        entries = precision_factors.reshape(len(means), -1)[:, free]
        entries[:, logged] = np.log(entries[:, logged])
        return np.hstack([means.reshape(len(means), -1), entries])

    def _unpack(self, vectors: Floats) -> tuple[Floats, Floats]:
        (_, which, logged), like = self._layout, self.like.means
        entries = vectors[..., like.size :]
        precision_factors = np.where(logged, bounded_exp(entries), entries)[..., which]
        if not self.prior.structure.diagonal:
            precision_factors = precision_factors * np.tri(like.shape[1])
        means = vectors[..., : like.size].reshape(*vectors.shape[:-1], *like.shape)
        return means, precision_factors

    def _covariances(self, precision_factors: Floats) -> Floats:
        if self.prior.structure.diagonal:
            return precision_factors**-2
        factors = np.linalg.inv(precision_factors)
        return factors @ factors.mT

    def draw(self, statistics: Moments, rng: np.random.Generator, size: int) -> Floats:
        return self._pack(*self.prior.posterior(statistics).draw(rng, size))

    def centre(self, statistics: Moments) -> Floats:
        after = self.prior.posterior(statistics)
        return self._pack(after.means[None], after.point_estimates(self.prior)[1][None])[0]

    def term(self, vector: Floats) -> Gaussians:
        means, factors = map(np.ascontiguousarray, self._unpack(vector))
        covariances = self._covariances(factors)
        return replace(self.like, means=means, covariances=covariances, precision_factors=factors)

    def log_prior(self, term: Gaussians) -> float:
        structure, logs = self.prior.structure, np.log(diagonals(term.precision_factors))
        powers = self.prior.dofs - np.arange(logs.shape[1])[::-1] * (not structure.diagonal)
        heights = logs.sum() + (logs[: 1 if structure.shared else None] * powers).sum()
        return heights - self.prior.spread(term.means, term.precision_factors)

    def parameters(self, vectors: Floats) -> dict[str, Floats]:
        means, precision_factors = self._unpack(vectors)
        covariances = self._covariances(precision_factors)
        if self.prior.structure.diagonal:
            covariances = covariances[..., None] * np.eye(means.shape[-1])
        return {"means": means, "covariances": covariances}

    def hyperparameters(self) -> dict[str, float | list[float]]:
        prior = self.prior
        pooled = prior.means.size if prior.structure.spherical else 1
        return {
            "shrinkage": prior.strengths[0],
            "dof": pooled * prior.dofs[0],
            "mean": prior.means.ravel().tolist(),
            "scale": (pooled * prior.scatters).ravel().tolist(),
        }

    def complete(self, term: Gaussians, x: Floats, assigned: Floats, uniform: Floats) -> Floats:
        """The rows, with their missing values drawn from their own components.

        For noise e with the component's covariance, that is e plus the conditional mean of x - e.
        """
        x, incomplete = x.copy(), np.isnan(x).any(axis=0)
        for k, factor in enumerate(np.linalg.inv(matrices(term.precision_factors))):
            if len(rows := np.flatnonzero(incomplete & (assigned[k] > 0))):
                noise = factor @ special.ndtri(np.maximum(uniform[:, rows], 1e-17))
                own = term.take(np.array([k]))
                tile = Tile(np.subtract(x[:, rows], noise, order="C"), gaps=True)
                fills = own.fills(tile, np.ones((1, len(rows))), own.log_density(tile).memo)
                x[:, rows] = np.where(np.isnan(tile.x), fills + noise, x[:, rows])
        return x

    def typical_rows(self, counts: Floats, rng: np.random.Generator) -> Tile:
        """Evenly spread rows of each component, weighted to stand for the data."""
        term = self.like
        sobol = scipy.stats.qmc.Sobol(term.means.shape[1], seed=rng)
        noise = special.ndtri(np.maximum(sobol.random(_ROWS_EACH), 1e-10)).T
        noise = np.hstack([noise, -noise])
        noise = np.linalg.solve(np.linalg.cholesky(noise @ noise.T / noise.shape[1]), noise)
        rows = term.means[:, :, None] + np.linalg.inv(matrices(term.precision_factors)) @ noise
        return Tile(np.hstack(list(rows)), np.repeat(counts / noise.shape[1], noise.shape[1]))


def normal_wishart(term: Gaussians, weights: Floats, given: ConjugatePrior | None) -> NormalWishart:
    """The given prior, the model's own, or a weak one that has no units."""
    structure, (count, d) = term.constraints.structure, term.means.shape
    if given is None and term.prior is not None:
        options = term.prior.options
        own = term.prior.scale * (count ** (-2 / d) if options.scale is None else 1)
        dof = d + 2 if options.dof is None else options.dof
        given = ConjugatePrior(options.shrinkage, term.prior.mean, dof, own)
    weak = _weak_prior(term, weights)
    if given is None:
        return weak
    check_size(given, d)
    strength, mean, dof, scale = given
    least = 0 if structure.diagonal else d - 1
    if strength <= 0 or (dof is not None and dof <= least):
        raise ValueError(f"sampling needs a prior with shrinkage above 0 and dof above {least}")
    pooled = d if structure.spherical else 1  # its one variance has the given dof and scale
    return NormalWishart.prior(
        structure,
        weak.means[0] if mean is None else np.add(np.zeros(d), mean),
        strength,
        weak.dofs[0] if dof is None else dof / pooled,
        weak.scatters[0] if scale is None else np.array(scale) / pooled,
    )


def _weak_prior(term: Gaussians, weights: Floats) -> NormalWishart:
    """It follows the components, since the spread of all the data would swamp a narrow one."""
    structure, sound, d = (
        term.constraints.structure,
        sound_components(term.degenerate),
        term.means.shape[1],
    )
    mean, precision_factors = weights @ term.means / weights.sum(), term.precision_factors[sound]
    factors = matrices(precision_factors)
    scale = np.linalg.inv((factors.mT @ factors).mean(axis=0))
    prior = NormalWishart.prior(structure, mean, 1, 3 if structure.diagonal else d + 2, scale)
    # The pull towards the mean then adds less to any component's scatter than one row does.
    farthest = whitened_squares(precision_factors, term.means[sound] - mean).max()
    return replace(prior, strengths=np.array([1 / max(farthest, 1 / _STRENGTH)]))
