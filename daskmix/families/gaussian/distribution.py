"""What Gaussian components with given parameters say of rows, however they were fitted."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers, State
from daskmix.core.marginals import Ellipses, Marginal
from daskmix.core.protocols import Components, Family, Parameters
from daskmix.core.statistics import Moments
from daskmix.core.tile import Tile
from daskmix.families.floors import Floors
from daskmix.families.gaussian.covariances import diagonals, matrices
from daskmix.families.gaussian.prior import Prior
from daskmix.families.gaussian.structures import Structure
from daskmix.families.missing import weighted_fills
from daskmix.kernels.interface import Conditionals
from daskmix.kernels.random import normals

_ROUNDING = 1e-6


class Constraints(NamedTuple):
    """The limits under which the components were fitted."""

    structure: Structure
    ridges: Floats | None
    min_eigenvalue: float
    min_separation: float


@dataclass(frozen=True)
class Gaussians(Components):
    """Covariances and their factors are (K, d) if the structure is diagonal, or (K, d, d)."""

    family: Family
    floors: Floors
    prior: Prior | None
    means: Floats
    covariances: Floats
    precision_factors: Floats
    """Cholesky factors of the precisions: lower triangular W, with W C W' = I."""
    floored: Flags

    @property
    @abstractmethod
    def constraints(self) -> Constraints: ...

    @property
    def n_components(self) -> int:
        return len(self.means)

    @property
    def degenerate(self) -> Flags:
        return self.floored

    @cached_property
    def log_heights(self) -> Floats:
        """(K,) the log density of each component at its mean."""
        return np.log(diagonals(self.precision_factors) / math.sqrt(2 * math.pi)).sum(axis=1)

    def fills(self, tile: Tile, responsibilities: Array, memo: Conditionals) -> Array:
        return weighted_fills(tile.x, responsibilities, memo)

    def natural(self, like: Moments) -> Floats:
        """-A'A / 2 with A = W [anchor - mean, I], and the log height in the corner."""
        factors = self.precision_factors.reshape(*like.anchor.shape, -1)
        offsets = like.anchor - self.means.reshape(like.anchor.shape)
        whitened = np.concatenate([factors @ offsets[..., None], factors], axis=-1)
        natural = whitened.mT @ (-0.5 * whitened)
        natural[:, 0, 0, 0] += self.log_heights
        return natural

    def with_row_weights(self, weights: Floats) -> Self:
        floors = self.floors.with_row_weights(weights)
        return self if floors is self.floors else replace(self, floors=floors)

    def with_fixed_limits(self, counts: Floats | None) -> Self:
        return replace(self, floors=self.floors.fixed_at(counts, self.means))

    def take(self, components: Integers) -> Self:
        names = ("means", "covariances", "precision_factors", "floored")
        arrays = {name: getattr(self, name)[components] for name in names}
        return replace(self, floors=self.floors.take(components), **arrays)

    def state(self) -> State:
        arrays = {"means": self.means, "covariances": self.covariances}
        arrays["whiteners"] = self.precision_factors  # the name that model files have
        if self.prior is not None:
            arrays |= {"prior_mean": self.prior.mean, "prior_scale": self.prior.scale}
        return {**arrays, "degenerate": self.floored, **self.floors.state()}

    def parameters(self) -> Parameters:
        return {
            "means": (("feature",), self.means),
            "covariances": (("feature", "other_feature"), matrices(self.covariances)),
        }

    def marginals(self) -> tuple[Floats, Floats]:
        return self.means, np.sqrt(diagonals(self.covariances))

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Floats:
        draws = self.deviations(component, rows, rng)
        draws += self.means[component]
        return draws

    def deviations(self, component: int, rows: int, rng: np.random.Generator) -> Floats:
        """(rows, d) random offsets from a component's mean."""
        precision_factor = self.precision_factors[component]
        noise = normals(rng, len(precision_factor), rows)  # NumPy is slow along short rows
        if precision_factor.size == len(precision_factor):
            return np.divide(noise, precision_factor.reshape(-1, 1), out=noise).T
        return (np.linalg.inv(precision_factor) @ noise).T

    def expected_statistics(self, counts: Floats, like: Moments) -> Moments:
        values = np.zeros_like(like.values)
        values[..., 0, 0] = 1
        values[..., 1:, 1:] = self.covariances.reshape(values[..., 1:, 1:].shape)
        return Moments(values * counts[:, None, None, None], self.means.reshape(like.anchor.shape))

    def invalid_parameters(self) -> list[str]:
        factors, variances = self.precision_factors, diagonals(self.covariances)
        valid = {"covariances": (variances > 0).all(), "whiteners": (diagonals(factors) > 0).all()}
        if factors.ndim == 3 and valid["covariances"]:
            roots = np.sqrt(variances)
            ratios = self.covariances / roots[:, :, None] / roots[:, None, :]
            symmetric = (abs(ratios - ratios.mT) < _ROUNDING).all()
            valid["covariances"] = symmetric and np.linalg.eigvalsh(ratios).min() > -_ROUNDING
            valid["whiteners"] &= not np.triu(factors, 1).any()
        return [name for name in valid if not valid[name]]

    def marginal_distribution(self, feature: int) -> Marginal:
        return Marginal.normal(*(each[:, feature] for each in self.marginals()))

    def ellipses(self, pair: list[int]) -> Ellipses:
        means, spreads = (each[:, pair] for each in self.marginals())
        full = self.covariances.ndim == 3
        return Ellipses.of(means, spreads, self.covariances[:, pair[0], pair[1]] if full else 0)

    def redundant_features(self) -> Flags:
        return self.floors.redundant

    def constant_features(self) -> Flags:
        return self.floors.sole_spread(self.marginals()[1])
