"""Gaussian components."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers
from daskmix.core.options import check_number
from daskmix.core.profile import Profile
from daskmix.core.protocols import Assignment, Components, Family, LogDensity
from daskmix.core.statistics import Moments
from daskmix.core.tile import Tile
from daskmix.families.floors import Floors, floors_for, unearned
from daskmix.families.gaps import completed_moments, filled_with_means, weighted_fills
from daskmix.families.structures import Structure, structure_named
from daskmix.kernels import kernels_for
from daskmix.kernels.cholesky import floored_whiteners
from daskmix.kernels.gaps import Conditionals, condition


@dataclass(frozen=True)
class Gaussian(Family):
    """Multivariate normal components.

    Parameters
    ----------
    covariance_type : {"full", "diag", "spherical", "tied"}, default="full"
        The constraint on the covariances. Their mclust codes are accepted too.
    reg_covar : "auto" or float, default="auto"
        ``"auto"`` raises only variances that are zero, to a floor in the column's own units.
        A number is added to the diagonal, as in scikit-learn.
    min_eigenvalue : float, optional
        A floor under every eigenvalue of every covariance.
    """

    covariance_type: str = "full"
    reg_covar: float | str = "auto"
    min_eigenvalue: float | None = None

    def __post_init__(self) -> None:
        structure_named(self.covariance_type)
        check_number("reg_covar", self.reg_covar, or_one_of=["auto"])
        check_number("min_eigenvalue", self.min_eigenvalue, or_one_of=[None])

    @cached_property
    def structure(self) -> Structure:
        return structure_named(self.covariance_type)

    @property
    def shares_units(self) -> bool:
        return self.structure.spherical

    @property
    def ridge(self) -> float:
        return 0.0 if isinstance(self.reg_covar, str) else float(self.reg_covar)

    def start(self, tile: Tile, assignment: Assignment, profile: Profile) -> "GaussianTerm":
        x, (responsibilities, counts) = filled_with_means(tile, profile), assignment
        sums, known = responsibilities @ x.T, counts[:, None] > 0
        means = np.where(known, sums / np.where(known, counts[:, None], 1), x[:, 0])
        floors = floors_for(profile, self.structure)
        if self.ridge:
            floors = floors._replace(variances=np.full(len(tile.x), self.ridge / 2))
        return self.maximize(self.moments(x, responsibilities, means), floors)

    def restore(self, state: Mapping[str, Any]) -> "GaussianTerm":
        floors = Floors(*(state[f"floor_{name}"] for name in Floors._fields))
        arrays = (state[name] for name in ("means", "covariances", "whiteners", "degenerate"))
        return GaussianTerm(self, floors, *arrays)

    def moments(self, x: Array, weights: Array, means: Floats) -> Moments:
        anchor = means[:, :, None] if self.structure.diagonal else means[:, None, :]
        return Moments(kernels_for(x).moments(x, weights, anchor), anchor)

    def maximize(self, moments: Moments, floors: Floors) -> "GaussianTerm":
        """The most likely components that the options allow."""
        means, covariances = moments.central()
        means, counts = means.reshape(len(means), -1), np.maximum(moments.counts, 0)
        covariances = covariances[:, :, 0, 0] if self.structure.diagonal else covariances[:, 0]
        covariances = self.structure.constrain(covariances, counts)
        floored = counts == 0
        if self.ridge:
            diagonal = covariances if covariances.ndim == 2 else np.einsum("kii->ki", covariances)
            diagonal += self.ridge
        if self.min_eigenvalue:
            floored |= _raise_eigenvalues(covariances, self.min_eigenvalue)
        return self.term(means, covariances, floors, floored)

    def term(
        self, means: Floats, covariances: Floats, floors: Floors, floored: Flags
    ) -> "GaussianTerm":
        """Components with the given covariances, raised to the floors if need be."""
        if self.structure.diagonal:
            raised = covariances < floors.variances
            covariances = np.maximum(covariances, floors.variances)
            whiteners = 1 / np.sqrt(covariances)
        else:
            covariances = np.ascontiguousarray(covariances)
            whiteners, raised = floored_whiteners(covariances, floors.variances)
        if self.ridge:  # the ridge is most of what holds the component up
            raised |= _diagonals(whiteners) ** 2 * self.ridge > 0.5
        floored = floored | (raised > floors.redundant).any(axis=1)
        return GaussianTerm(self, floors, means, covariances, whiteners, floored)


def _diagonals(matrices: Floats) -> Floats:
    return matrices if matrices.ndim == 2 else matrices.diagonal(axis1=1, axis2=2)


def _matrices(arrays: Floats) -> Floats:
    return arrays if arrays.ndim == 3 else arrays[:, :, None] * np.eye(arrays.shape[1])


def _raise_eigenvalues(covariances: Floats, least: float) -> Flags:
    """Raise the small eigenvalues in place, and say which components had any."""
    if covariances.ndim == 2:
        raised = (covariances < least).any(axis=1)
        np.maximum(covariances, least, out=covariances)
        return raised
    values, vectors = np.linalg.eigh(covariances)
    lift = vectors * np.sqrt(np.maximum(least - values, 0))[:, None, :]
    covariances += lift @ lift.mT
    return values[:, 0] < least


@dataclass(frozen=True)
class GaussianTerm(Components):
    """Covariances and whiteners are (K, d) if the structure is diagonal, and else (K, d, d)."""

    family: Gaussian
    floors: Floors
    means: Floats
    covariances: Floats
    whiteners: Floats
    """Lower triangular W, with W C W' = I."""
    floored: Flags

    @property
    def n_components(self) -> int:
        return len(self.means)

    @property
    def n_parameters(self) -> int:
        return self.means.size + self.family.structure.n_parameters(*self.means.shape)

    @property
    def degenerate(self) -> Flags:
        return self.floored

    @cached_property
    def log_heights(self) -> Floats:
        """(K,) the log density of each component at its mean."""
        return np.log(_diagonals(self.whiteners) / math.sqrt(2 * math.pi)).sum(axis=1)

    def log_density(self, tile: Tile) -> LogDensity:
        if tile.gaps:
            given = condition(tile.x, self.means, self.whiteners, -0.5)
            return LogDensity(given.distances + given.log_volumes, self.log_heights, memo=given)
        distances = kernels_for(tile.x).squared_distances(tile.x, self.means, self.whiteners, -0.5)
        return LogDensity(distances, self.log_heights)

    def collect(self, tile: Tile, assignment: Assignment, memo: Conditionals | None) -> Moments:
        shares = assignment.responsibilities
        if memo is None:
            return self.family.moments(tile.x, shares, self.means)
        return completed_moments(tile.x, shares, shares, self.means, memo)

    def fills(self, tile: Tile, responsibilities: Array, memo: Conditionals) -> Array:
        return weighted_fills(tile.x, responsibilities, memo)

    def update(self, statistics: Moments) -> "GaussianTerm":
        return self.family.maximize(statistics, self.floors)

    def natural(self, like: Moments) -> Floats:
        """-A'A / 2 with A = W [anchor - mean, I], and the log height in the corner."""
        factors = self.whiteners.reshape(*like.anchor.shape, -1)
        offsets = like.anchor - self.means.reshape(like.anchor.shape)
        whitened = np.concatenate([factors @ offsets[..., None], factors], axis=-1)
        natural = whitened.mT @ (-0.5 * whitened)
        natural[:, 0, 0, 0] += self.log_heights
        return natural

    def penalty(self, counts: Floats) -> float:
        """Adding a ridge r to the covariances is the same as a penalty of n r trace(C^-1) / 2."""
        if not self.family.ridge:
            return 0.0
        traces = (self.whiteners**2).reshape(len(counts), -1).sum(axis=1)
        return 0.5 * self.family.ridge * float(counts @ traces)

    def unearned(self, counts: Floats, unit: float) -> float:
        structure = self.family.structure
        handful = (
            0 if structure.shared else 6 if structure.diagonal else 2 * self.means.shape[1] + 4
        )
        floored = self.floored & (not self.family.min_eigenvalue)
        return unearned(
            _diagonals(self.whiteners) ** -2, counts, self.floors, floored, unit, handful
        )

    def take(self, components: Integers) -> Self:
        names = ("means", "covariances", "whiteners", "floored")
        return replace(self, **{name: getattr(self, name)[components] for name in names})

    def state(self) -> dict[str, Any]:
        floors = {f"floor_{name}": array for name, array in self.floors._asdict().items()}
        arrays = {"means": self.means, "covariances": self.covariances, "whiteners": self.whiteners}
        return {**arrays, "degenerate": self.floored, **floors}

    def parameters(self) -> dict[str, tuple[tuple[str, ...], Floats]]:
        return {
            "means": (("feature",), self.means),
            "covariances": (("feature", "other_feature"), _matrices(self.covariances)),
        }

    def attributes(self) -> dict[str, Floats]:
        """Shaped as in scikit-learn for its four types, and otherwise (K, d, d)."""
        structure, factors = self.family.structure, self.whiteners
        covariances = self.covariances
        if structure.diagonal and structure.code not in ("VVI", "VII"):
            covariances, factors = _matrices(covariances), _matrices(factors)
        arrays = {
            "covariances": covariances,
            "precisions": factors**2 if factors.ndim == 2 else factors.mT @ factors,
            "precisions_cholesky": factors if factors.ndim == 2 else factors.mT,
        }
        part: Any = {"EEE": np.s_[0], "VII": np.s_[:, 0]}.get(structure.code, np.s_[:])
        return {"means": self.means} | {name: array[part] for name, array in arrays.items()}

    def marginals(self) -> tuple[Floats, Floats]:
        return self.means, np.sqrt(_diagonals(self.covariances))

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Floats:
        noise, whitener = (
            rng.standard_normal((rows, self.means.shape[1])),
            self.whiteners[component],
        )
        spread = noise / whitener if whitener.ndim == 1 else noise @ np.linalg.inv(whitener).T
        return self.means[component] + spread
