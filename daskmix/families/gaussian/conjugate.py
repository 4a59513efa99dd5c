"""The normal-Wishart distribution, whose update serves variational Bayes and Gibbs sampling."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from daskmix.core.arrays import Flags, Floats
from daskmix.core.statistics import Moments
from daskmix.families.gaussian.covariances import diagonals, factorize, in_layout, with_ridge
from daskmix.families.gaussian.structures import Structure, structure_named

_DRAWS, _VALUES_AT_ONCE = 8000, 2**24
_CODES = ("VVV", "EEE", "VVI", "VII")


def conjugate_structure(covariance_type: str, method: str) -> Structure:
    """The structure of that name. One with no conjugate prior is refused on behalf of a method."""
    structure = structure_named(covariance_type)
    if structure.code not in _CODES and covariance_type != "E":
        raise ValueError(
            f"{method} needs a covariance_type of full, tied, diag or spherical, "
            f"not {covariance_type!r}"
        )
    return structure


@dataclass(frozen=True)
class NormalWishart:
    """A prior or a posterior over K Gaussians. A prior has K = 1, and stands for every component.

    A precision is Wishart, with ``dofs`` degrees of freedom and the inverse of ``scatters`` as its
    scale. Given that, the mean is normal, and as precise as that of ``strengths`` rows. A diagonal
    precision has a gamma in place of the Wishart for each feature, and a spherical one has one
    gamma with d times the degrees of freedom and the scatter. A shared one is repeated K times.
    """

    structure: Structure
    means: Floats
    """(K, d)"""
    strengths: Floats
    """(K,)"""
    dofs: Floats
    """(K,)"""
    scatters: Floats
    """(K, d) if the structure is diagonal, and else (K, d, d)."""

    @classmethod
    def prior(
        cls, structure: Structure, mean: Floats, strength: float, dof: float, scale: Floats
    ) -> "NormalWishart":
        """``scale`` is a number, a diagonal or a matrix, and is put in the structure's layout."""
        d = len(mean)
        scatter = in_layout(scale, d, structure.diagonal)
        if structure.spherical:
            scatter = np.full(d, scatter.mean())
        numbers = np.array([strength], np.float64), np.array([dof], np.float64)
        return cls(structure, mean[None], *numbers, scatter[None])

    def posterior(self, moments: Moments, ridges: Floats | None = None) -> "NormalWishart":
        """This prior's posterior. Each row adds the (d,) ``ridges`` to its component's scatter."""
        structure, anchor, strength = self.structure, moments.anchor, self.strengths[0]
        values = moments.values * (moments.counts > 0)[:, None, None, None]
        counts, offsets = values[:, 0, 0, 0], self.means.reshape(anchor.shape[1:]) - anchor
        sums = values[..., 0, 1:] + strength * offsets
        shifts = sums / (strength + counts)[:, None, None]
        scatters = values[..., 1:, 1:] + strength * offsets[..., None] * offsets[..., None, :]
        scatters -= sums[..., None] * shifts[..., None, :]
        scatters = scatters[:, :, 0, 0] if structure.diagonal else scatters[:, 0]
        if ridges is not None:
            scatters += (with_ridge(np.zeros_like(scatters), ridges).T * counts).T
        if structure.spherical:
            scatters[:] = scatters.mean(axis=1, keepdims=True)
        rows = counts
        if structure.shared:
            scatters[:], rows = scatters.sum(axis=0), np.full_like(counts, counts.sum())
        means = (anchor + shifts).reshape(len(counts), -1)
        return NormalWishart(
            structure, means, strength + counts, self.dofs + rows, self.scatters + scatters
        )

    @cached_property
    def precision_factors(self) -> Floats:
        """The Cholesky factors of the inverses of the scatters."""
        return factorize(self.scatters.copy(), np.full(self.means.shape[1], 1e-300))[1]

    def point_estimates(self, prior: "NormalWishart") -> tuple[Floats, Floats, Flags]:
        """The covariances whose inverses are the mean precisions, and their precision factors.

        Real rows only add to the prior's scatter. The (K,) flags say where it had to be restored.
        """
        least = 0.5 * diagonals(prior.precision_factors)[0] ** -2
        scatters, precision_factors, raised = factorize(self.scatters.copy(), least)
        dofs = self.dofs.reshape(-1, *[1] * (scatters.ndim - 1))
        return scatters / dofs, precision_factors * np.sqrt(dofs), raised.any(axis=1)

    def draw(self, rng: np.random.Generator, size: int) -> tuple[Floats, Floats]:
        """Random (size, K, d) means, and the Cholesky factors of their precisions."""
        structure, (count, d) = self.structure, self.means.shape
        dofs = self.dofs[: 1 if structure.shared else count, None]
        noise = rng.standard_normal((size, count, d)) / np.sqrt(self.strengths)[:, None]
        if structure.diagonal:
            pooled = d if structure.spherical else 1
            squares = rng.chisquare(pooled * dofs, (size, len(dofs), d // pooled)) / pooled
            precision_factors = np.sqrt(squares) * self.precision_factors
            return self.means + noise / precision_factors, precision_factors
        # Bartlett's decomposition, with the factor on the right so that products stay lower.
        factors, places = np.tril(rng.standard_normal((size, len(dofs), d, d))), np.arange(d)
        squares = rng.chisquare(dofs - places[::-1], (size, len(dofs), d))
        factors[..., places, places] = np.sqrt(squares)
        precision_factors = factors @ self.precision_factors
        offsets = np.linalg.solve(precision_factors, noise[..., None])[..., 0]
        return self.means + offsets, precision_factors

    def spread(self, means: Floats, precision_factors: Floats) -> float:
        """Minus the exponent of this prior's density, at the given components."""
        own = precision_factors[: 1 if self.structure.shared else None]
        offsets = means - self.means
        if self.structure.diagonal:
            scaled, pulls = own * self.scatters, precision_factors * offsets
        else:
            scaled, pulls = own @ self.scatters, precision_factors @ offsets[..., None]
        return 0.5 * float(np.vdot(scaled, own) + self.strengths[0] * np.vdot(pulls, pulls))

    def quantiles(self, tails: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """Means are Student's t, and variances inverse gamma. Covariances have no closed form."""
        structure, (count, d) = self.structure, self.means.shape
        pooled = d if structure.spherical else 1
        dofs = (pooled * self.dofs - (0 if structure.diagonal else d - 1))[:, None, None]
        scatters = pooled * diagonals(self.scatters)[:, :, None]
        scales = np.sqrt(scatters / dofs / self.strengths[:, None, None])
        covariances = np.zeros((count, d, d, len(tails)))
        if not structure.diagonal:
            size = min(_DRAWS, max(_VALUES_AT_ONCE // (count * d * d), 500))
            factors = np.linalg.inv(self.draw(rng, size)[1])
            covariances[:] = np.moveaxis(np.quantile(factors @ factors.mT, tails, axis=0), 0, -1)
        covariances[:, range(d), range(d)] = scatters / scipy.stats.chi2.isf(tails, dofs)
        return {
            "means": self.means[:, :, None] + scales * scipy.stats.t.ppf(tails, dofs),
            "covariances": covariances,
        }
