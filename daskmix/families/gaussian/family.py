"""The Gaussian family: its options, its E-step and its M-step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, State, checked_array
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import Piece
from daskmix.core.options import check_choice, check_number
from daskmix.core.protocols import Assignment, Components, Family, Given, LogDensity
from daskmix.core.statistics import Moments
from daskmix.core.tile import Tile
from daskmix.families.floors import Floors, floors_for
from daskmix.families.gaussian.bounds import (
    above_the_grid,
    rank_of,
    weak_prior_penalty,
    with_weak_prior,
)
from daskmix.families.gaussian.conjugate import NormalWishart, conjugate_structure
from daskmix.families.gaussian.covariances import (
    diagonals,
    factorize,
    least_eigenvalues,
    make_definite,
    matrices,
    with_ridge,
)
from daskmix.families.gaussian.distribution import Constraints, Gaussians
from daskmix.families.gaussian.prior import ConjugatePrior, Prior, check_size, checked_prior
from daskmix.families.gaussian.sampling import ConjugateGaussians, normal_wishart
from daskmix.families.gaussian.separation import separate_means
from daskmix.families.gaussian.structures import ONE_DIMENSIONAL, Structure, structure_named
from daskmix.families.missing import completed_moments, fill_with_means
from daskmix.kernels import kernels_for
from daskmix.kernels.float32 import Float32Gaussians
from daskmix.kernels.interface import Conditionals
from daskmix.kernels.missing import condition


@dataclass(frozen=True)
class Gaussian(Family):
    """Multivariate normal components.

    Parameters
    ----------
    covariance_type : str, default="full"
        ``"full"``, ``"diag"``, ``"spherical"``, ``"tied"``, one of mclust's 14 codes from
        ``"EII"`` to ``"VVV"``, or for one feature ``"E"`` or ``"V"``. ``"VVE"`` reaches the true
        maximum, which can be higher than the fit that mclust 6.0.0 reports. The structure holds
        exactly under every kind of regularisation.
    reg_covar : "auto" or float, default="auto"
        ``"auto"`` bounds the likelihood in the columns' own units, and moves no regular maximum. No
        component is narrower than the rounding of its values, and a weak prior holds one that has
        too few rows. A number is added to the diagonal instead, as in scikit-learn and before any
        constraint, so ``0`` is exact maximum likelihood.
    min_eigenvalue : float, optional
        A floor under every eigenvalue of every covariance.
    prior : "default" or ConjugatePrior, optional
        Gives the maximum a posteriori fit. ``"default"`` is mclust's prior. ``log_likelihood_`` and
        the criteria use the plain likelihood at the posterior mode.
    min_separation : float, optional
        For one feature: keeps neighbouring means this many pooled standard deviations apart. The
        pooled variance is the average under the mixture's weights. If the data hold fewer such
        groups than components, the spare ones end with almost no weight. It excludes ``prior``.
    dtype : {"float64", "float32"}, default="float64"
        The arithmetic on complete rows on the CPU. ``"float32"`` is quicker on wide data, and gives
        five or six digits. Rows are centred and scaled in float64 first, and sums of more than
        about a thousand terms are added in float64. A log density is good to about 1e-7 (d + r),
        where r is the distance between the components in standard deviations, and a diagonal
        variance to 2e-5 of itself. The fit stops when the likelihood cannot tell steps apart: about
        0.02 short on a million rows of 32 features. Missing values, rows 100,000 standard
        deviations out, components 300 apart and GPUs use float64.

    Notes
    -----
    With full covariances, each pattern of missing values is factored separately if rows lack many
    values, or there are over 63 features or nearly redundant ones. That is slower, though nested
    patterns share the work. EM also needs more iterations as more information is missing.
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

    @cached_property
    def bounded(self) -> bool:
        """Whether the limits of ``families.floors`` apply. A user's own limit replaces them."""
        return self.reg_covar == "auto" and not (self.min_eigenvalue or self.min_separation)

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
        x = fill_with_means(tile, assignment, data_summary)
        floors, prior = floors_for(data_summary, tile, assignment, self.structure), None
        if self.ridge:
            floors = replace(floors, variances=np.full(len(x), self.ridge / 2))
        if isinstance(self.prior, ConjugatePrior):
            prior = Prior.of(self.prior, self.structure, data_summary)
        moments = self.moments(
            x, assignment.responsibilities, weighted_means(x, assignment, x[:, 0])
        )
        return self.maximize(*moments.central(), moments.counts, floors, prior, None)

    def restore(self, state: State) -> "GaussianTerm":
        floors, prior = Floors.restore(state), None
        if isinstance(self.prior, ConjugatePrior):
            prior = Prior(self.prior, self.structure, state["prior_mean"], state["prior_scale"])
        arrays = (state[name] for name in ("means", "covariances", "whiteners", "degenerate"))
        return GaussianTerm(self, floors, prior, *arrays)

    def complete_parameters(self, like: Components, given: Given) -> Given:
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
        arrays = values["means"], own, precision_factors, np.zeros(len(own), bool)
        return GaussianTerm(like.family, like.floors, like.prior, *arrays)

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
            flags = floored if "V" in structure.code[:2] else floored.copy()  # or others hold it up
            own = self._within_bounds(own, means, counts, floors, flags)
            own, raised = make_definite(own, floors.variances / 2)
            if structure.code[1] == "V" and not least:  # the floor sets the component's shape
                floored |= (raised & ~floors.redundant).any(axis=1)
        covariances = structure.constrain(own, counts, least, previous)
        if structure.averages:
            covariances = self._within_bounds(covariances, means, counts, floors, floored)
        if self.min_separation:
            limits = self.min_separation, max(least, floors.variances[0] / 2)
            lists = means.ravel(), own.ravel(), covariances.ravel(), counts
            apart = separate_means(*lists, *limits, tied=structure.code[0] == "E")
            means, covariances = apart[0][:, None], apart[1].reshape(own.shape)
        if least:
            floored |= least_eigenvalues(covariances) < least * (1 + 1e-6)
        return self.term(means, covariances, floors, prior, floored)

    def _within_bounds(
        self, covariances: Floats, means: Floats, counts: Floats, floors: Floors, floored: Flags
    ) -> Floats:
        """The covariances under the weak prior and above the grid. ``floored`` gains the flags."""
        if not self.bounded:
            return covariances
        if self.prior is None:
            covariances, held = with_weak_prior(covariances, counts, floors, self.structure)
            floored |= held
        covariances, tied = above_the_grid(covariances, means, floors, self.structure)
        floored |= tied
        return covariances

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
            covariances, precision_factors, raised = factorize(covariances, floors.variances)
        else:
            covariances, precision_factors, raised = factorize(
                covariances, 1e-50 * floors.variances
            )
            raised |= diagonals(precision_factors) ** 2 * floors.variances > 0.25
        if self.ridge:  # the ridge is most of what holds the component up
            raised |= diagonals(precision_factors) ** 2 * self.ridge > 0.5
        floored = floored | (raised & ~floors.redundant).any(axis=1)
        return GaussianTerm(self, floors, prior, means, covariances, precision_factors, floored)

    def n_statistics(self, levels: Sequence[int]) -> int:
        return 4 * len(levels) if self.structure.diagonal else (len(levels) + 1) ** 2

    def n_saved(self, features: int, predictors: Sequence[int]) -> int:
        return features if self.structure.diagonal else features**2

    def conjugate_prior(self, prior: object) -> ConjugatePrior | None:
        conjugate_structure(self.covariance_type, "sample_posterior")
        for name in ("min_eigenvalue", "min_separation"):
            if getattr(self, name):
                raise ValueError(
                    f"sample_posterior cannot sample a model with {name}; fit one without"
                )
        return None if prior is None else checked_prior(prior)


def weighted_means(x: Floats, assignment: Assignment, otherwise: Floats) -> Floats:
    """(K, d) the mean of each component's rows, or ``otherwise`` if it has none."""
    responsibilities, counts = assignment.responsibilities, assignment.counts[:, None]
    return np.where(counts > 0, responsibilities @ x.T / np.where(counts > 0, counts, 1), otherwise)


@dataclass(frozen=True)
class GaussianTerm(Gaussians):
    family: Gaussian

    @property
    def constraints(self) -> Constraints:
        family = self.family
        limits = family.min_eigenvalue or 0.0, family.min_separation or 0.0
        return Constraints(family.structure, family.ridges(self.floors), *limits)

    @property
    def n_parameters(self) -> int:
        return self.means.size + self.family.structure.n_parameters(*self.means.shape)

    @cached_property
    def _float32(self) -> Float32Gaussians | None:
        if self.family.dtype != "float32":
            return None
        return Float32Gaussians.of(self.means, self.precision_factors)

    @property
    def error(self) -> float:
        return self._float32.error if self._float32 else 0.0

    def log_density(self, tile: Tile) -> LogDensity:
        if tile.gaps:
            given = condition(tile.x, self.means, self.precision_factors, -0.5, summed=True)
            return LogDensity(given.distances, self.log_heights, memo=given)
        narrow = self._float32
        if narrow and (rows := narrow.rows(tile.x)) is not None:
            heights = self.log_heights + narrow.corrections
            return LogDensity(narrow.distances(rows), heights, memo=rows)
        distances = kernels_for(tile.x).squared_distances
        values = distances(tile.x, self.means, self.precision_factors, -0.5)
        return LogDensity(values, self.log_heights)

    def collect(
        self, tile: Tile, assignment: Assignment, memo: Conditionals | Array | None
    ) -> Moments:
        responsibilities = assignment.responsibilities
        if memo is None:
            return self.family.moments(tile.x, responsibilities, self.means)
        if self._float32 and not tile.gaps:
            return self._float32.moments(memo, *assignment)
        return completed_moments(responsibilities, responsibilities, self.means, memo)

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

    def penalty(self, counts: Floats) -> float:
        """Adding a ridge r to the covariances is the same as a penalty of n r trace(C^-1) / 2."""
        total = self.prior.penalty(self.means, self.precision_factors) if self.prior else 0.0
        if (ridges := self.family.ridges(self.floors)) is not None:
            traces = (self.precision_factors**2 * ridges).reshape(len(counts), -1).sum(axis=1)
            total += 0.5 * float(counts @ traces)
        if self.family.bounded and self.prior is None:
            limits = self.floors, self.family.structure
            total += weak_prior_penalty(self.precision_factors, counts, *limits)
        return total

    def unearned(self, counts: Floats, unit: float) -> float:
        structure, floors = self.family.structure, self.floors
        rows = diagonals(self.precision_factors) ** -2, self.means, counts
        total = floors.surplus(*rows)
        if self.prior is not None:  # its density is highest for a component with no rows
            return total - self.prior.penalty(self.means, self.precision_factors)
        if self.family.bounded:
            return total
        return total + floors.excess(
            *rows, rank_of(structure, self.means.shape[1]), structure.shared
        )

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
        part = 0 if structure.code == "EEE" else np.s_[:, 0] if structure.code == "VII" else ...
        return {"means": self.means} | {name: array[part] for name, array in arrays.items()}

    def derivatives(self, component: int, counts: Floats, family: Family) -> Piece:
        from daskmix.families.gaussian.derivatives import GaussianPiece

        return GaussianPiece(self, component, counts)

    def conjugate(
        self, weights: Floats, prior: ConjugatePrior | None, names: Sequence[str]
    ) -> ConjugateGaussians:
        if self.floors.redundant.any():
            raise ValueError(
                f"column {names[self.floors.redundant.argmax()]!r} is constant or a linear "
                "function of others, so its variance has no posterior; fit the model without it"
            )
        return self.under(self.sampling_prior(weights, prior))

    def sampling_prior(self, weights: Floats, given: ConjugatePrior | None) -> NormalWishart:
        return normal_wishart(self, weights, given)

    def under(self, prior: NormalWishart) -> ConjugateGaussians:
        """Components like these, with that prior in place of any prior, ridge or posterior."""
        arrays = self.means, self.covariances, self.precision_factors, np.zeros_like(self.floored)
        family = Gaussian(self.family.covariance_type)
        return ConjugateGaussians(prior, GaussianTerm(family, self.floors, None, *arrays))
