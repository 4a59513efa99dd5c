"""Gaussian components whose parameters have a variational posterior.

The term adds the expected log density, and its penalty is the posterior's divergence from the
prior. EM on such terms is coordinate ascent, and its objective is the evidence lower bound.

As in scikit-learn, every covariance type has the bound of K full Wisharts, whose scales are kept
diagonal, spherical or equal.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln

from daskmix.core.arrays import Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import Range
from daskmix.core.protocols import Assignment
from daskmix.core.statistics import Moments
from daskmix.core.tile import Tile
from daskmix.families.floors import Floors, floors_for
from daskmix.families.gaussian.conjugate import NormalWishart, conjugate_structure
from daskmix.families.gaussian.covariances import diagonals, factorize, matrices
from daskmix.families.gaussian.family import Gaussian, GaussianTerm, weighted_means
from daskmix.families.gaussian.prior import ConjugatePrior, checked_prior
from daskmix.families.missing import fill_with_means


def in_use(counts: Floats) -> Flags:
    """(K,) whether each component holds at least half a row. The largest always counts."""
    return counts >= min(0.5, counts.max())


@dataclass(frozen=True)
class VariationalGaussian(Gaussian):
    """``belief`` is the prior. What it leaves out takes scikit-learn's default."""

    belief: ConjugatePrior = field(default_factory=lambda: ConjugatePrior(1.0))
    n_components: int = 1
    """A shared covariance takes the prior once for each, whether it is in use or not."""

    variational = True

    def __post_init__(self) -> None:
        super().__post_init__()
        conjugate_structure(self.covariance_type, "variational Bayes")
        object.__setattr__(self, "belief", checked_prior(self.belief))

    @property
    def copies(self) -> int:
        return self.n_components if self.structure.shared else 1

    @property
    def wants(self) -> tuple[str, ...]:
        if self.belief.scale is None and not self.structure.diagonal:
            return ("covariance",)
        return ("variances",) if self.belief.scale is None or self.belief.mean is None else ()

    def check_features(self, count: int) -> None:
        super().check_features(count)
        _, mean, dof, scale = self.belief
        for name, value in (("mean_prior", mean), ("covariance_prior", scale)):
            if value is not None and set(np.shape(value)) - {count}:
                raise ValueError(
                    f"{name} has shape {np.shape(value)}, but there are {count} features"
                )
        if dof is not None and dof <= count - 1:
            raise ValueError(
                f"degrees_of_freedom_prior must be above {count - 1} for {count} features, "
                f"not {dof!r}"
            )

    @cached_property
    def bounded(self) -> bool:
        """The posterior has a prior of its own, and no floor."""
        return False

    def ridges(self, floors: Floors) -> Floats | None:
        if self.ridge:
            return super().ridges(floors)
        # Without one, a redundant feature would be narrowest in the largest component.
        return floors.variances * floors.redundant if floors.redundant.any() else None

    def start(
        self, tile: Tile, assignment: Assignment, data_summary: DataSummary
    ) -> "VariationalTerm":
        floors = floors_for(data_summary, tile, assignment, self.structure)
        x = fill_with_means(tile, assignment, data_summary)
        centre, spread = data_summary.moments or (data_summary.low, np.ones(len(x)))
        _, mean, _, scale = self.belief
        prior = self._prior(
            centre if mean is None else np.add(np.zeros(len(x)), mean),
            self.copies * np.array(spread if scale is None else scale),
        )
        if scale is None:
            least = prior.dofs[0] * np.maximum(floors.variances, self.ridge * floors.redundant)
            prior = replace(prior, scatters=_definite(prior.scatters, least, floors.redundant))
        anchor = weighted_means(x, assignment, prior.means)
        return self.posterior(prior, floors, self.moments(x, assignment[0], anchor))

    def restore(self, state: State) -> "VariationalTerm":
        floors = Floors.restore(state)
        prior = self._prior(state["prior_mean"], state["prior_scale"])
        arrays = (state[name] for name in ("means", "covariances", "whiteners", "degenerate"))
        sizes = {name: state[name] for name in ("strengths", "dofs")}
        return VariationalTerm(self, floors, None, *arrays, before=prior, **sizes)

    def posterior(
        self, prior: NormalWishart, floors: Floors, moments: Moments
    ) -> "VariationalTerm":
        if floors.row_weights is not None and len(floors.row_weights) != len(moments.counts):
            floors = floors.with_row_weights(
                np.full(len(moments.counts), floors.row_weights.mean())
            )
        after = prior.posterior(moments, self.ridges(floors))
        arrays = after.means, *after.point_estimates(prior)
        return VariationalTerm(
            self, floors, None, *arrays, before=prior, strengths=after.strengths, dofs=after.dofs
        )

    def _prior(self, mean: Floats, scale: Floats) -> NormalWishart:
        dof = self.copies * (len(mean) if self.belief.dof is None else self.belief.dof)
        return NormalWishart.prior(self.structure, mean, self.belief.shrinkage, dof, scale)

    def display_name(self) -> str:
        return "Bayesian Gaussian"

    def without_posterior(self) -> Gaussian:
        return Gaussian(self.covariance_type, self.reg_covar)


def _definite(scatters: Floats, least: Floats, redundant: Flags) -> Floats:
    """The data's own covariance, made fit for a prior. Too few rows give only its diagonal."""
    floored, _, raised = factorize(scatters.copy(), least)
    if scatters.ndim == 3 and (raised & ~redundant).any():
        return matrices(np.maximum(diagonals(scatters), least))
    return floored


@dataclass(frozen=True, kw_only=True)
class VariationalTerm(GaussianTerm):
    """``covariances`` are the inverses of the mean precisions."""

    family: VariationalGaussian = field(kw_only=False)
    before: NormalWishart
    strengths: Floats
    dofs: Floats

    @property
    def after(self) -> NormalWishart:
        """The posterior."""
        scatters = (self.covariances.T * self.dofs).T
        return NormalWishart(self.family.structure, self.means, self.strengths, self.dofs, scatters)

    @property
    def counts(self) -> Floats:
        return self.strengths - self.before.strengths

    @property
    def n_parameters(self) -> int:
        used, d = int(in_use(self.counts).sum()), self.means.shape[1]
        return used * d + self.family.structure.n_parameters(used, d)

    def _halves(self, dofs: Floats) -> Floats:
        """(K, d) the arguments of the multivariate gamma function's factors."""
        return (dofs[:, None] / self.family.copies - np.arange(self.means.shape[1])) / 2

    @cached_property
    def log_heights(self) -> Floats:
        """(K,) the expected log density of each component at its expected mean."""
        corrections = digamma(self._halves(self.dofs)) - 1 / self.strengths[:, None]
        dofs = self.dofs[:, None] / self.family.copies
        heights = diagonals(self.precision_factors) / np.sqrt(np.pi * dofs)
        return (np.log(heights) + corrections / 2).sum(axis=1)

    def update(self, statistics: Moments) -> "VariationalTerm":
        return self.family.posterior(self.before, self.floors, statistics)

    @cached_property
    def _divergence(self) -> float:
        """The Kullback-Leibler divergence of the posterior from the prior."""
        prior, d = self.before, self.means.shape[1]
        own = slice(1 if self.family.structure.shared else None)
        dofs, ratios = self.dofs[own, None], prior.strengths / self.strengths
        halves = self._halves(self.dofs[own])
        growth = diagonals(prior.precision_factors) * np.sqrt(dofs)
        wisharts = (dofs - prior.dofs) / 2 * digamma(halves) - dofs / 2
        wisharts += self.family.copies * (gammaln(self._halves(prior.dofs)) - gammaln(halves))
        wisharts += prior.dofs * np.log(growth / diagonals(self.precision_factors[own]))
        normals = d / 2 * (ratios - 1 - np.log(ratios))
        spread = prior.spread(self.means, self.precision_factors)
        return float(wisharts.sum() + normals.sum()) + spread

    def penalty(self, counts: Floats) -> float:
        return super().penalty(counts) + self._divergence

    def inflation(self) -> Floats:
        """(K, d) how many times wider each variance is for the prior's scatter and its pull."""
        prior, counts = self.before, np.maximum(self.counts, 1e-100)
        offsets = self.means - prior.means
        pulls = (prior.strengths * self.strengths / counts)[:, None] * offsets**2
        if self.family.structure.spherical:
            pulls = pulls.mean(axis=1, keepdims=True)
        if self.family.structure.shared:
            pulls = pulls[in_use(counts)].sum(axis=0)
        totals = diagonals(self.after.scatters)
        return totals / np.maximum(totals - diagonals(prior.scatters) - pulls, 1e-12 * totals)

    def take(self, components: Integers) -> Self:
        strengths, dofs = self.strengths[components], self.dofs[components]
        return replace(super().take(components), strengths=strengths, dofs=dofs)

    def state(self) -> State:
        prior = {"prior_mean": self.before.means[0], "prior_scale": self.before.scatters[0]}
        return super().state() | prior | {"strengths": self.strengths, "dofs": self.dofs}

    def attributes(self) -> dict[str, Floats]:
        """scikit-learn counts the degrees of freedom of a shared covariance for each component."""
        prior, structure, copies = self.before, self.family.structure, self.family.copies
        scale = prior.scatters[0] / copies
        return super().attributes() | {
            "mean_precision": self.strengths,
            "degrees_of_freedom": self.dofs[0] / copies if structure.shared else self.dofs,
            "mean_prior": prior.means[0],
            "mean_precision_prior": prior.strengths[0],
            "degrees_of_freedom_prior": prior.dofs[0] / copies,
            "covariance_prior": scale[0] if structure.spherical else scale,
        }

    def components_in_use(self) -> Flags:
        return in_use(self.counts)

    def invalid_parameters(self) -> list[str]:
        sizes = {"strengths": self.strengths, "dofs": self.dofs}
        return super().invalid_parameters() + [name for name in sizes if sizes[name].min() <= 0]

    def sampling_prior(self, weights: Floats, given: ConjugatePrior | None) -> NormalWishart:
        return self.before if given is None else super().sampling_prior(weights, given)

    def entry_ranges(self) -> dict[str, Integers]:
        """The ``Range`` of each entry of one component's parameters."""
        variances = np.where(np.eye(self.means.shape[1]), Range.POSITIVE, Range.REAL)
        return {"means": np.array(Range.REAL), "covariances": variances}
