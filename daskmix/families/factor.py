"""Factor analysers: x = intercept + loadings z + noise, with q hidden factors z in each component.

The factors have a mean and a covariance of their own, which the M-step fits too. That changes no
density, but speeds EM up (parameter expansion). Users see the equivalent standard normal factors.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy

from daskmix.core.arrays import Array, Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import AT_THE_EDGE, Chart, Derivatives, Piece, Range, Reported
from daskmix.core.marginals import Ellipses, Marginal
from daskmix.core.options import check_number
from daskmix.core.protocols import (
    Assignment,
    Comparable,
    Components,
    Family,
    LogDensity,
    Parameters,
)
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.families.floors import Floors, floors_for
from daskmix.families.missing import fill_with_means
from daskmix.kernels import kernels_for
from daskmix.kernels.cholesky import floored_precision_factors
from daskmix.kernels.eigen import eigh
from daskmix.kernels.factors import Factors, factor_posterior, factor_sums

if TYPE_CHECKING:
    from daskmix.families.gaussian.elliptical import Ellipsoid

_NOISELESS = 1e-6  # below this fraction of a feature's variance, derivatives lose their digits
_LEAST_UNIQUENESS = 1e-9  # a smaller fraction of a feature's variance is lost in rounding
_POWER_STEPS = 3
_ARRAYS = ("coefficients", "noise", "factor_means", "factor_roots", "floored")


@dataclass(frozen=True)
class FactorAnalyzer(Family):
    """Gaussian components whose covariance is ``loadings loadings' + diag(noise_variances)``.

    Time and memory grow as features times factors, so it suits hundreds of features.

    Parameters
    ----------
    n_factors : int, default=1
        How many factors each component has. They must be fewer than the features.

    Notes
    -----
    Each component has its own loadings and noise variances, with the strongest factor first. With
    one component, this is ordinary factor analysis.
    """

    n_factors: int = 1

    names = ("means", "loadings", "noise_variances")

    def __post_init__(self) -> None:
        check_number("n_factors", self.n_factors, least=1, whole=True)

    def check_features(self, count: int) -> None:
        if self.n_factors >= count:
            raise ValueError(
                f"n_factors={self.n_factors} must be below the number of features, which is "
                f"{count}; use fewer factors, or Gaussian components"
            )

    def start(self, tile: Tile, assignment: Assignment, data_summary: DataSummary) -> "FactorTerm":
        self.check_features(len(tile.x))
        x, (responsibilities, counts) = fill_with_means(tile, assignment, data_summary), assignment
        floors, q = floors_for(data_summary, tile, assignment), self.n_factors
        found = [_principal(x, weights, q, floors.variances) for weights in responsibilities]
        coefficients, noise = map(np.array, zip(*found, strict=True))
        standard = np.zeros((len(counts), q)), np.eye(q)[None].repeat(len(counts), 0)
        noise, floored = floors.bound(noise, coefficients[:, :, 0], counts, q + 1)
        floored |= ((noise <= floors.variances) & ~floors.redundant).any(axis=1)
        return FactorTerm(floors, coefficients, noise, *standard, floored | (counts <= 0))

    def restore(self, state: State) -> "FactorTerm":
        floors = Floors.restore(state)
        return FactorTerm(floors, *(state[name] for name in _ARRAYS))

    def with_parameters(self, like: Components, values: Mapping[str, Floats]) -> "FactorTerm":
        count, _, q = values["loadings"].shape
        coefficients = np.concatenate([values["means"][:, :, None], values["loadings"]], axis=2)
        standard = np.zeros((count, q)), np.eye(q)[None].repeat(count, 0)
        floors, noise = Floors.restore(like.state()), values["noise_variances"]
        return FactorTerm(floors, coefficients, noise, *standard, np.zeros(count, bool))

    def n_statistics(self, levels: Sequence[int]) -> int:
        return len(levels) * (int(self.n_factors) + 1)

    def n_saved(self, features: int, predictors: Sequence[int]) -> int:
        return features * self.n_factors


def _principal(x: Floats, weights: Floats, q: int, least: Floats) -> tuple[Floats, Floats]:
    """Coefficients and noise from the leading correlations, found by subspace iteration."""
    if not weights.any():
        return np.column_stack([x[:, 0], np.zeros((len(x), q))]), least
    rows = np.flatnonzero(weights > 1e-6 * weights.max())
    y, weights = x.take(rows, axis=1), weights[rows] / weights[rows].sum()
    mean = y @ weights
    y -= mean[:, None]
    y *= np.sqrt(weights)
    deviations = np.sqrt(np.maximum(np.einsum("ij,ij->i", y, y), least))[:, None]
    y /= deviations
    basis = np.random.default_rng(0).standard_normal((len(x), min(q + 8, len(x))))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(y @ (y.T @ basis))[0]
    scores = basis.T @ y
    values, vectors = (each[..., ::-1][..., :q] for each in eigh(scores @ scores.T))
    rest = (len(x) - values.sum()) / (len(x) - q)
    loadings = basis @ vectors * np.sqrt(np.maximum(values - rest, 0.01 * np.abs(values)))
    unique = np.maximum(1 - (loadings**2).sum(axis=1), 1e-3)
    noise = np.maximum(unique * deviations[:, 0] ** 2, least)
    return np.column_stack([mean, loadings * deviations]), noise


class FactorStatistics(Statistics):
    """With u = [1, z] and c = x - anchor, (K, d + q + 1, q + 2) blocks [[c u', c^2], [u u', 0]]."""

    __slots__ = ()
    anchor: Floats

    def _shifted(self, offset: Floats) -> Floats:
        values, d = self.values.copy(), offset.shape[1]
        values[:, :d, -1] += offset * (2 * values[:, :d, 0] + offset * values[:, d, :1])
        values[:, :d, :-1] += offset[:, :, None] * values[:, d, None, :-1]
        return values


@dataclass(frozen=True)
class FactorTerm(Components):
    floors: Floors
    coefficients: Floats
    """(K, d, 1 + q) the intercept and the loadings."""
    noise: Floats
    """(K, d) variances."""
    factor_means: Floats
    factor_roots: Floats
    """(K, q, q) lower Cholesky factors of the factors' covariances."""
    floored: Flags

    @property
    def n_components(self) -> int:
        return len(self.noise)

    @property
    def n_parameters(self) -> int:
        components, d, q = self.loadings.shape
        return components * min(d * (q + 2) - q * (q - 1) // 2, d * (d + 3) // 2)

    @property
    def width(self) -> int:
        components, d, q = self.loadings.shape
        return components * (q + 1) + d

    @property
    def degenerate(self) -> Flags:
        return self.floored

    @cached_property
    def _from_standard(self) -> Floats:
        """(K, 1 + q, 1 + q) maps [1, standard factors] to [1, z]."""
        size = self.coefficients.shape[2]
        maps = np.zeros((len(self.noise), size, size))
        maps[:, 0, 0], maps[:, 1:, 0], maps[:, 1:, 1:] = 1, self.factor_means, self.factor_roots
        return maps

    @cached_property
    def means(self) -> Floats:
        return (self.coefficients @ self._from_standard[:, :, :1])[:, :, 0]

    @cached_property
    def loadings(self) -> Floats:
        """(K, d, q) for standard normal factors."""
        return self.coefficients[:, :, 1:] @ self.factor_roots

    def log_density(self, tile: Tile) -> LogDensity:
        densities, memo = factor_posterior(tile.x, tile.gaps, self.means, self.loadings, self.noise)
        return LogDensity(densities, memo=memo)

    def collect(self, tile: Tile, assignment: Assignment, memo: Factors) -> FactorStatistics:
        parameters, d = (self.means, self.loadings, self.noise), len(tile.x)
        values = factor_sums(tile.x, assignment.responsibilities, *parameters, memo)
        values[:, :, :-1] = values[:, :, :-1] @ self._from_standard.mT
        values[:, d:] = self._from_standard @ values[:, d:]
        return FactorStatistics(values, self.means)

    def update(self, statistics: FactorStatistics) -> "FactorTerm":
        """Regress each feature on the factors."""
        d, q = self.loadings.shape[1:]
        counts = statistics.values[:, d, :1, None]
        averages = statistics.values / np.where(counts > 0, counts, np.inf)
        shift, centres = averages[:, :d, :1], averages[:, d, None, 1:-1]
        spread = averages[:, d + 1 :, 1:-1] - centres.mT * centres
        precision_factors, flat = floored_precision_factors(spread, np.full(q, 1e-100))
        loadings = (averages[:, :d, 1:-1] - shift * centres) @ precision_factors.mT
        loadings[flat.any(axis=1)] = 0
        variances = averages[:, :d, -1] - shift[:, :, 0] ** 2
        noise = variances - (loadings**2).sum(axis=2)
        means = statistics.anchor + shift[:, :, 0]
        noise, floored = self.floors.bound(noise, means, counts[:, 0, 0], q + 1)
        least = np.maximum(self.floors.variances, _LEAST_UNIQUENESS * variances)
        floored |= ((noise < least) & ~self.floors.redundant).any(axis=1) | flat.any(axis=1)
        precision_factors[flat.any(axis=1)] = np.eye(q)
        slopes = loadings @ precision_factors
        intercepts = statistics.anchor[:, :, None] + shift - slopes @ centres.mT
        return FactorTerm(
            self.floors,
            np.concatenate([intercepts, slopes], axis=2),
            np.maximum(noise, least),
            centres[:, 0],
            np.asarray(np.linalg.inv(precision_factors), np.float64),
            floored,
        )

    def natural(self, like: FactorStatistics) -> Floats:
        d, natural = self.noise.shape[1], np.zeros(like.values.shape)
        coefficients = self.coefficients.copy()
        coefficients[:, :, 0] -= like.anchor
        natural[:, :d, :-1] = scaled = coefficients / self.noise[:, :, None]
        natural[:, :d, -1] = -0.5 / self.noise
        factors = np.linalg.inv(self._from_standard)[:, 1:]
        natural[:, d:, :-1] = -0.5 * (coefficients.mT @ scaled + factors.mT @ factors)
        natural[:, d, 0] -= 0.5 * np.log(2 * math.pi * self.noise).sum(axis=1)
        natural[:, d, 0] -= np.log(self.factor_roots.diagonal(0, 1, 2)).sum(axis=1)
        return natural

    def penalty(self, counts: Floats) -> float:
        return self.floors.penalty(self.noise, counts, self.coefficients.shape[2])

    def unearned(self, counts: Floats, unit: float) -> float:
        return self.floors.surplus(self.marginals()[1] ** 2, self.means, counts)

    def with_row_weights(self, weights: Floats) -> Self:
        floors = self.floors.with_row_weights(weights)
        return self if floors is self.floors else replace(self, floors=floors)

    def with_fixed_limits(self, counts: Floats | None) -> Self:
        return replace(self, floors=self.floors.fixed_at(counts, self.means))

    def take(self, components: Integers) -> Self:
        arrays = {name: getattr(self, name)[components] for name in _ARRAYS}
        return replace(self, floors=self.floors.take(components), **arrays)

    def state(self) -> State:
        return {name: getattr(self, name) for name in _ARRAYS} | self.floors.state()

    def parameters(self) -> Parameters:
        """Factors are turned to be independent given x, strongest first, and mostly positive."""
        scaled = self.loadings / np.sqrt(self.noise)[:, :, None]
        turn = np.linalg.svd(scaled, full_matrices=False)[2].mT
        signs = np.where((scaled @ turn).sum(axis=1, keepdims=True) < 0, -1, 1)
        return {
            "means": (("feature",), self.means),
            "loadings": (("feature", "factor"), self.loadings @ turn * signs),
            "noise_variances": (("feature",), self.noise),
        }

    @property
    def n_cells(self) -> int:
        return int(self.loadings.shape[1])

    def marginals(self) -> tuple[Floats, Floats]:
        return self.means, np.sqrt(self.noise + (self.loadings**2).sum(axis=2))

    def fills(self, tile: Tile, responsibilities: Array, memo: Factors) -> Array:
        xp = kernels_for(tile.x).namespace(tile.x)
        weighted = xp.reshape(memo.scores * responsibilities[:, None, :], (-1, len(tile)))
        loadings = xp.asarray(np.hstack(list(self.loadings)))
        return super().fills(tile, responsibilities, memo) + loadings @ weighted

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Floats:
        d, q = self.loadings.shape[1:]
        common = rng.standard_normal((rows, q)) @ self.loadings[component].T
        return rng.normal(self.means[component], np.sqrt(self.noise[component]), (rows, d)) + common

    def expected_statistics(self, counts: Floats, like: FactorStatistics) -> FactorStatistics:
        values, d, roots = np.zeros_like(like.values), self.noise.shape[1], self.factor_roots
        centres = np.column_stack([np.ones(len(counts)), self.factor_means])
        values[:, :d, 1:-1] = self.loadings @ roots.mT
        values[:, :d, -1] = self.marginals()[1] ** 2
        values[:, d:, :-1] = centres[:, :, None] * centres[:, None, :]
        values[:, d + 1 :, 1:-1] += roots @ roots.mT
        return FactorStatistics(values * counts[:, None, None], self.means)

    def parameter_ranges(self) -> dict[str, Range]:
        return {"noise_variances": Range.POSITIVE}

    def invalid_parameters(self) -> list[str]:
        return [] if self.noise.min() > 0 else ["noise"]

    def comparable_parameters(self) -> dict[str, Comparable]:
        """Loadings can turn, and a noise variance can be on the boundary. These sums cannot."""
        common = (self.loadings**2).sum(axis=2)
        found = {
            "means": self.means,
            "common_variances": common,
            "total_variances": self.noise + common,
        }
        return {name: Comparable(("feature",), values) for name, values in found.items()}

    def derivatives(self, component: int, counts: Floats, family: Family) -> Piece:
        return FactorPiece(self, component)

    def marginal_distribution(self, feature: int) -> Marginal:
        return Marginal.normal(*(each[:, feature] for each in self.marginals()))

    def ellipses(self, pair: list[int]) -> Ellipses:
        means, spreads = (each[:, pair] for each in self.marginals())
        return Ellipses.of(means, spreads, self.loadings[:, pair].prod(axis=1).sum(axis=1))

    def redundant_features(self) -> Flags:
        return self.floors.redundant

    def constant_features(self) -> Flags:
        return self.floors.sole_spread(self.marginals()[1])


class FactorPiece(Piece):
    """The coordinates are the means, the loadings and half the noise variances, with each feature
    in its standard deviations."""

    def __init__(self, term: FactorTerm, k: int) -> None:
        self._mean, self._deviations = (each[k] for each in term.marginals())
        self._loadings = term.parameters()["loadings"][1][k] / self._deviations[:, None]
        self._noise = term.noise[k] / self._deviations**2
        d, q = self._loadings.shape
        floors = term.floors.variances / self._deviations**2
        self._noiseless = self._noise < np.maximum(1.001 * floors, _NOISELESS)
        flat = floors > 0.25
        self._flat = flat | ((self._noiseless & ~flat).sum() > q)  # or the covariance is singular
        self._noiseless |= self._flat
        self.size = d * (q + 2)

    @cached_property
    def _ellipsoid(self) -> "Ellipsoid":
        """The directions are the features, and then the factors."""
        from daskmix.families.gaussian.elliptical import Ellipsoid

        (d, q), loadings = self._loadings.shape, self._loadings
        root = np.linalg.cholesky(loadings @ loadings.T + np.diag(self._noise))
        factor = np.ascontiguousarray(scipy.linalg.solve_triangular(root, np.eye(d), lower=True))
        features = np.arange(d)
        first = np.append(features.repeat(q), features)
        second = np.append(np.tile(d + np.arange(q), d), features)
        frame = np.ascontiguousarray(np.vstack([factor.T, loadings.T @ factor.T]))
        pairs = np.column_stack([first, second])
        return Ellipsoid(self._mean, factor / self._deviations, pairs, frame)

    def derivatives(self, x: Floats, has_nan: bool, weights: Floats, wanted: int) -> Derivatives:
        found, excess = self._ellipsoid.derivatives(x, has_nan, weights, wanted)
        d, q = self._loadings.shape
        # The covariance is quadratic in the loadings.
        found.information[d:-d, d:-d] -= np.kron(excess[:d, :d], np.eye(q))
        return found

    def chart(self) -> Chart:
        """Turning the factors changes no density, so those directions are left out."""
        (d, q), live = self._loadings.shape, ~self._flat
        f, g = np.tril_indices(q, -1)
        turns = np.zeros((len(f), d, q))
        turns[np.arange(len(f)), :, f] = self._loadings[:, g].T
        turns[np.arange(len(f)), :, g] = -self._loadings[:, f].T
        moves = np.eye(d * q)[:, live.repeat(q)]
        if q > 1 and live.any():
            moves = moves @ scipy.linalg.null_space(turns.reshape(len(f), d * q) @ moves)
        return Chart(
            scipy.linalg.block_diag(np.eye(d), moves, np.diag(self._noise / 2)),
            np.repeat([0, 1, 2], [d, moves.shape[1], d]),
            blocked=np.concatenate([self._flat, np.zeros(moves.shape[1], bool), self._noiseless]),
        )

    def bend(self, gradient: Floats) -> Floats:
        d, size = len(self._noise), len(self.chart().owners)
        return np.diag(np.append(np.zeros(size - d), gradient[-d:] * self._noise / 2))

    def reported(self) -> list[Reported]:
        """Users see loadings L that are turned so that L' L / noise stays diagonal."""
        (d, q), loadings, deviations = self._loadings.shape, self._loadings, self._deviations
        means, moves, halves = np.split(np.eye(self.size), [d, self.size - d])
        moves, pulls = moves.reshape(d, q, -1), loadings / self._noise[:, None]
        skews = np.einsum("jf,jgm->fgm", pulls, moves - pulls[:, :, None] * halves[:, None])
        strengths = (pulls * loadings).sum(axis=0)
        apart = strengths - strengths[:, None]
        turns = (skews + skews.swapaxes(0, 1)) / np.where(apart == 0, np.inf, apart)[:, :, None]
        moves = (moves + np.einsum("jf,fgm->jgm", loadings, turns)) * deviations[:, None, None]
        variances = 2 * halves * deviations[:, None] ** 2
        return [
            Reported(means * deviations[:, None], bounded=self._flat),
            Reported(moves.reshape(d * q, -1), bounded=self._flat.repeat(q)),
            Reported(variances, Range.POSITIVE, self._noiseless, AT_THE_EDGE),
        ]
