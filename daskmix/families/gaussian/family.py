"""Gaussian components."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers, checked_array
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import Piece
from daskmix.core.marginals import Ellipses, Marginal
from daskmix.core.options import check_choice, check_number
from daskmix.core.protocols import Assignment, Components, Family, LogDensity, Parameters
from daskmix.core.statistics import Moments
from daskmix.core.tile import Tile
from daskmix.families.floors import Floors, floors_for, unearned
from daskmix.families.gaussian.conjugate import NormalWishart, conjugate_structure
from daskmix.families.gaussian.covariances import (
    definite,
    diagonals,
    factored,
    least_eigenvalues,
    matrices,
    with_ridge,
)
from daskmix.families.gaussian.prior import ConjugatePrior, Prior, check_size, checked_prior
from daskmix.families.gaussian.sampling import Normals, normal_wishart
from daskmix.families.gaussian.separation import separated
from daskmix.families.gaussian.structures import ONE_DIMENSIONAL, Structure, structure_named
from daskmix.families.missing import completed_moments, filled_with_means, weighted_fills
from daskmix.kernels import kernels_for
from daskmix.kernels.float32 import Single
from daskmix.kernels.missing import Conditionals, condition
from daskmix.kernels.random import normals

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Gaussian(Family):
    """Multivariate normal components.

    Parameters
    ----------
    covariance_type : str, default="full"
        ``"full"``, ``"diag"``, ``"spherical"``, ``"tied"``, one of mclust's 14 codes from
        ``"EII"`` to ``"VVV"``, or for one feature ``"E"`` or ``"V"``.
    reg_covar : "auto" or float, default="auto"
        ``"auto"`` raises only variances that are zero, to a floor in the column's own units.
        A number is added to the diagonal, as in scikit-learn, before any constraint.
    min_eigenvalue : float, optional
        A floor under every eigenvalue of every covariance.
    prior : "default" or ConjugatePrior, optional
        Gives the maximum a posteriori fit. ``"default"`` is mclust's prior.
    min_separation : float, optional
        For one feature: holds neighbouring means this many pooled standard deviations apart.
    dtype : {"float64", "float32"}, default="float64"
        The arithmetic on complete rows on the CPU. ``"float32"`` is quicker on wide data, and gives
        five or six digits.
    """

    covariance_type: str = "full"
    reg_covar: float | str = "auto"
    min_eigenvalue: float | None = None
    prior: ConjugatePrior | str | None = None
    min_separation: float | None = None
    dtype: str = field(default="float64", kw_only=True)

    names = ("means", "covariances")

    def __post_init__(self) -> None:
        structure_named(self.covariance_type)
        check_number("reg_covar", self.reg_covar, or_one_of=["auto"])
        check_number("min_eigenvalue", self.min_eigenvalue, or_one_of=[None])
        check_number("min_separation", self.min_separation, or_one_of=[None])
        check_choice("dtype", self.dtype, ["float64", "float32"])
        if self.prior is not None:
            object.__setattr__(self, "prior", checked_prior(self.prior))
            if self.min_separation:
                raise ValueError("min_separation does not combine with a prior; leave one out")

    @cached_property
    def structure(self) -> Structure:
        return structure_named(self.covariance_type)

    @property
    def shares_units(self) -> bool:
        return self.structure.spherical

    @property
    def holds_alone(self) -> tuple[str, ...]:
        return () if self.prior or self.min_separation else self.names

    @property
    def wants(self) -> tuple[str, ...]:
        if not isinstance(self.prior, ConjugatePrior):
            return ()
        if self.prior.scale is None:
            return ("variances" if self.structure.diagonal else "covariance",)
        return ("variances",) if self.prior.mean is None else ()

    @cached_property
    def ridge(self) -> float:
        return 0.0 if isinstance(self.reg_covar, str) else float(self.reg_covar)

    def check_features(self, count: int) -> None:
        if count > 1 and self.covariance_type in ONE_DIMENSIONAL:
            raise ValueError(
                f"covariance_type={self.covariance_type!r} is for one feature, but there are "
                f"{count}; use {3 * self.covariance_type!r} or another code of three letters"
            )
        if count > 1 and self.min_separation:
            raise ValueError(f"min_separation is for one feature, but there are {count}")
        if isinstance(self.prior, ConjugatePrior):
            check_size(self.prior, count)

    def start(
        self, tile: Tile, assignment: Assignment, data_summary: DataSummary
    ) -> "GaussianTerm":
        self.check_features(len(tile.x))
        x, (responsibilities, counts) = filled_with_means(tile, data_summary), assignment
        sums, known = responsibilities @ x.T, counts[:, None] > 0
        means = np.where(known, sums / np.where(known, counts[:, None], 1), x[:, 0])
        floors, prior = floors_for(data_summary, self.structure), None
        if self.ridge:
            floors = floors._replace(variances=np.full(len(x), self.ridge / 2))
        if isinstance(self.prior, ConjugatePrior):
            prior = Prior.of(self.prior, self.structure, data_summary)
        moments = self.moments(x, responsibilities, means)
        return self.maximize(*moments.central(), moments.counts, floors, prior, None)

    def restore(self, state: Mapping[str, Any]) -> "GaussianTerm":
        floors, prior = Floors.restore(state), None
        if isinstance(self.prior, ConjugatePrior):
            prior = Prior(self.prior, self.structure, state["prior_mean"], state["prior_scale"])
        arrays = (state[name] for name in ("means", "covariances", "whiteners", "degenerate"))
        return GaussianTerm(self, floors, prior, *arrays)

    def complete_parameters(self, like: Components, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Covariances may have scikit-learn's shape."""
        if "covariances" not in given or np.ndim(given["covariances"]) == 3:
            return given
        (count, d), shape = like.marginals()[0].shape, like.attributes()["covariances"].shape
        values = checked_array("covariances", given["covariances"], shape)
        if self.structure.code in ("VVI", "VII"):
            values = values.reshape(count, -1, 1) * np.eye(d)
        return {**given, "covariances": np.broadcast_to(values, (count, d, d))}

    def with_parameters(self, like: Components, values: Mapping[str, Floats]) -> "GaussianTerm":
        like, given = cast(GaussianTerm, like), values["covariances"]
        sizes = np.sqrt(np.abs(diagonals(given)))
        slack = 1e-6 * sizes[:, :, None] * sizes[:, None, :]
        if (np.abs(given - given.mT) > slack).any():
            raise ValueError("each covariance or scale matrix must be symmetric")
        try:
            precision_factors = np.tril(np.linalg.inv(np.linalg.cholesky(given)))
        except np.linalg.LinAlgError:
            raise ValueError("each covariance or scale matrix must be positive definite") from None
        own = given
        if self.structure.diagonal:
            own, precision_factors = diagonals(given).copy(), diagonals(precision_factors).copy()
        allowed = self.structure.constrain(own, np.ones(len(own)), self.min_eigenvalue or 0.0, own)
        if (np.abs(matrices(allowed) - given) > 100 * slack).any():
            raise ValueError(
                f"the matrices break covariance_type={self.covariance_type!r} or min_eigenvalue; "
                "change them, or use covariance_type='full' with no min_eigenvalue"
            )
        floored = np.zeros(len(own), bool)
        return replace(
            like,
            means=values["means"],
            covariances=own,
            precision_factors=precision_factors,
            floored=floored,
        )

    def moments(self, x: Array, weights: Array, means: Floats) -> Moments:
        anchor = means[:, :, None] if self.structure.diagonal else means[:, None, :]
        return Moments(kernels_for(x).moments(x, weights, anchor), anchor)

    def ridges(self, floors: Floors) -> Floats | None:
        """(d,) what is added to each diagonal before the constraint, if anything is."""
        if self.ridge:
            return np.full(len(floors.variances), self.ridge)
        if self.structure.averages or not floors.redundant.any():
            return None
        # These floors always bind. As ridges they have a penalty, and EM stays an ascent.
        return floors.variances * floors.redundant

    def maximize(
        self,
        means: Floats,
        covariances: Floats,
        counts: Floats,
        floors: Floors,
        prior: Prior | None,
        previous: Floats | None,
    ) -> "GaussianTerm":
        """The most likely components that the options allow, given ``Moments.central``."""
        structure, least = self.structure, self.min_eigenvalue or 0.0
        means, counts = means.reshape(len(means), -1), np.maximum(counts, 0)
        own = covariances[:, :, 0, 0] if structure.diagonal else covariances[:, 0]
        floored = counts == 0
        if (ridges := self.ridges(floors)) is not None:
            own = with_ridge(own, ridges)
        if prior is not None:
            means, own, counts = prior.posterior(means, own, counts)
        if not structure.averages:
            own, raised = definite(own, floors.variances / 2)
            if structure.code[1] == "V" and not least:  # the floor sets the component's shape
                floored |= (raised > floors.redundant).any(axis=1)
        covariances = structure.constrain(own, counts, least, previous)
        if self.min_separation:
            limits = self.min_separation, max(least, floors.variances[0] / 2)
            lists = means.ravel(), own.ravel(), covariances.ravel(), counts
            apart = separated(*lists, *limits, tied=structure.code[0] == "E")
            means, covariances = apart[0][:, None], apart[1].reshape(own.shape)
        if least:
            floored |= least_eigenvalues(covariances) < least * (1 + 1e-6)
        return self.term(means, covariances, floors, prior, floored)

    def term(
        self,
        means: Floats,
        covariances: Floats,
        floors: Floors,
        prior: Prior | None,
        floored: Flags,
    ) -> "GaussianTerm":
        """Components with the given covariances, raised to the floors if the structure allows."""
        if self.structure.averages:
            covariances, precision_factors, raised = factored(covariances, floors.variances)
        else:
            covariances, precision_factors, raised = factored(covariances, 1e-50 * floors.variances)
            raised |= diagonals(precision_factors) ** 2 * floors.variances > 0.25
        if self.ridge:  # the ridge is most of what holds the component up
            raised |= diagonals(precision_factors) ** 2 * self.ridge > 0.5
        floored = floored | (raised > floors.redundant).any(axis=1)
        return GaussianTerm(self, floors, prior, means, covariances, precision_factors, floored)

    def n_statistics(self, levels: Sequence[int]) -> int:
        return 4 * len(levels) if self.structure.diagonal else (len(levels) + 1) ** 2

    def n_saved(self, features: int, predictors: Sequence[int]) -> int:
        return features if self.structure.diagonal else features**2

    def conjugate_prior(self, prior: Any) -> ConjugatePrior | None:
        conjugate_structure(self.covariance_type, "sample_posterior")
        for name in ("min_eigenvalue", "min_separation"):
            if getattr(self, name):
                raise ValueError(
                    f"sample_posterior cannot sample a model with {name}; fit one without"
                )
        return None if prior is None else checked_prior(prior)


@dataclass(frozen=True)
class GaussianTerm(Components):
    """Covariances and their factors are (K, d) if the structure is diagonal, or (K, d, d)."""

    family: Gaussian
    floors: Floors
    prior: Prior | None
    means: Floats
    covariances: Floats
    precision_factors: Floats
    """Cholesky factors of the precisions: lower triangular W, with W C W' = I."""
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
        return np.log(diagonals(self.precision_factors) / math.sqrt(2 * math.pi)).sum(axis=1)

    @cached_property
    def _single(self) -> Single | None:
        return (
            Single.of(self.means, self.precision_factors)
            if self.family.dtype == "float32"
            else None
        )

    @property
    def error(self) -> float:
        return self._single.error if self._single else 0.0

    def log_density(self, tile: Tile) -> LogDensity:
        if tile.gaps:
            given = condition(tile.x, self.means, self.precision_factors, -0.5, summed=True)
            return LogDensity(given.distances, self.log_heights, memo=given)
        single = self._single
        if single and isinstance(tile.x, np.ndarray) and (rows := single.rows(tile.x)) is not None:
            heights = self.log_heights + single.corrections
            return LogDensity(single.distances(rows), heights, memo=rows)
        distances = kernels_for(tile.x).squared_distances(
            tile.x, self.means, self.precision_factors, -0.5
        )
        return LogDensity(distances, self.log_heights)

    def collect(self, tile: Tile, assignment: Assignment, memo: Any) -> Moments:
        shares = assignment.responsibilities
        if memo is None:
            return self.family.moments(tile.x, shares, self.means)
        if self._single and not tile.gaps:
            return self._single.moments(memo, *assignment)
        return completed_moments(shares, shares, self.means, memo)

    def fills(self, tile: Tile, responsibilities: Array, memo: Conditionals) -> Array:
        return weighted_fills(tile.x, responsibilities, memo)

    def update(self, statistics: Moments) -> "GaussianTerm":
        return self.fitted_to(*statistics.central(), statistics.counts)

    def update_holding(self, statistics: Moments, name: str) -> "GaussianTerm":
        means, covariances = statistics.central()
        if name == "covariances":
            return replace(self, means=means.reshape(self.means.shape))
        offsets = means - self.means.reshape(means.shape)
        covariances += offsets[..., None] * offsets[..., None, :]
        return self.fitted_to(self.means, covariances, statistics.counts)

    def fitted_to(self, means: Floats, covariances: Floats, counts: Floats) -> "GaussianTerm":
        limits = self.floors, self.prior, self.covariances
        return self.family.maximize(means, covariances, counts, *limits)

    def natural(self, like: Moments) -> Floats:
        """-A'A / 2 with A = W [anchor - mean, I], and the log height in the corner."""
        factors = self.precision_factors.reshape(*like.anchor.shape, -1)
        offsets = like.anchor - self.means.reshape(like.anchor.shape)
        whitened = np.concatenate([factors @ offsets[..., None], factors], axis=-1)
        natural = whitened.mT @ (-0.5 * whitened)
        natural[:, 0, 0, 0] += self.log_heights
        return natural

    def penalty(self, counts: Floats) -> float:
        """Adding a ridge r to the covariances is the same as a penalty of n r trace(C^-1) / 2."""
        total = (
            0.0 if self.prior is None else self.prior.penalty(self.means, self.precision_factors)
        )
        if (ridges := self.family.ridges(self.floors)) is not None:
            traces = (self.precision_factors**2 * ridges).reshape(len(counts), -1).sum(axis=1)
            total += 0.5 * float(counts @ traces)
        return total

    def unearned(self, counts: Floats, unit: float) -> float:
        structure = self.family.structure
        handful = (
            0 if structure.shared else 6 if structure.diagonal else 2 * self.means.shape[1] + 4
        )
        floored = self.floored & (not self.family.min_eigenvalue)
        return unearned(
            diagonals(self.precision_factors) ** -2, counts, self.floors, floored, unit, handful
        )

    def take(self, components: Integers) -> Self:
        names = ("means", "covariances", "precision_factors", "floored")
        return replace(self, **{name: getattr(self, name)[components] for name in names})

    def state(self) -> dict[str, Any]:
        arrays = {
            "means": self.means,
            "covariances": self.covariances,
            "whiteners": self.precision_factors,
        }
        if self.prior is not None:
            arrays |= {"prior_mean": self.prior.mean, "prior_scale": self.prior.scale}
        return {**arrays, "degenerate": self.floored, **self.floors.state()}

    def parameters(self) -> Parameters:
        return {
            "means": (("feature",), self.means),
            "covariances": (("feature", "other_feature"), matrices(self.covariances)),
        }

    def attributes(self) -> dict[str, Floats]:
        """Shaped as in scikit-learn for its four types, and otherwise (K, d, d)."""
        structure, factors = self.family.structure, self.precision_factors
        covariances = self.covariances
        if structure.diagonal and structure.code not in ("VVI", "VII"):
            covariances, factors = matrices(covariances), matrices(factors)
        arrays = {
            "covariances": covariances,
            "precisions": factors**2 if factors.ndim == 2 else factors.mT @ factors,
            "precisions_cholesky": factors if factors.ndim == 2 else factors.mT,
        }
        part: Any = {"EEE": np.s_[0], "VII": np.s_[:, 0]}.get(structure.code, np.s_[:])
        return {"means": self.means} | {name: array[part] for name, array in arrays.items()}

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

    def derivatives(self, component: int, counts: Floats, family: Family) -> Piece:
        from daskmix.families.gaussian.derivatives import GaussianPiece

        return GaussianPiece(self, component, counts)

    def conjugate(
        self, weights: Floats, prior: ConjugatePrior | None, names: Sequence[str]
    ) -> Normals:
        if self.floors.redundant.any():
            raise ValueError(
                f"column {names[self.floors.redundant.argmax()]!r} is constant or a linear "
                "function of others, so its variance has no posterior; fit the model without it"
            )
        return self.under(self.sampling_prior(weights, prior))

    def sampling_prior(self, weights: Floats, given: ConjugatePrior | None) -> NormalWishart:
        return normal_wishart(self, weights, given)

    def under(self, prior: NormalWishart) -> Normals:
        """Components like these, with that prior in place of any prior, ridge or posterior."""
        arrays = (
            self.means,
            self.covariances,
            self.precision_factors,
            np.zeros(self.n_components, bool),
        )
        family = Gaussian(self.family.covariance_type)
        return Normals(prior, GaussianTerm(family, self.floors, None, *arrays))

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
