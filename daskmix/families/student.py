"""Student's t components: Gaussians whose precision each row multiplies by a hidden gamma u."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, cast

import numpy as np
import scipy
from scipy import special

from daskmix.core.arrays import Array, Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import Chart, Derivatives, Piece, Range, Reported
from daskmix.core.marginals import Ellipses, Marginal
from daskmix.core.options import check_number
from daskmix.core.protocols import Assignment, Components, Family, Given, LogDensity, Parameters
from daskmix.core.statistics import Moments, Statistics
from daskmix.core.tile import Tile
from daskmix.families.gaussian.family import Gaussian, GaussianTerm
from daskmix.families.independent.gamma import gamma_shapes
from daskmix.families.missing import completed_moments, weighted_fills
from daskmix.kernels import kernels_for
from daskmix.kernels.interface import Conditionals
from daskmix.kernels.missing import condition

LEAST_DF, FIRST_DF, MOST_DF = 0.5, 10.0, 200.0
_Memo = tuple[Array, Array, Conditionals | None]  # the stretches, and their logarithms
_AT_A_LIMIT = f"on a boundary: df is at its limit of {LEAST_DF:g} or {MOST_DF:g}"


@dataclass(frozen=True)
class StudentT(Family):
    """Components with heavy tails, which outliers move little.

    Parameters
    ----------
    df : float, "shared" or "free", default=4
        The degrees of freedom: fixed, or estimated for all components together or for each.
        Estimates stay between 0.5 and 200.
    covariance_type : str, default="full"
        The structure of the scale matrices, as for the covariances of a ``Gaussian``.
    reg_covar : "auto" or float, default="auto"
        As for ``Gaussian``. It applies to the scale matrices.

    Notes
    -----
    The covariance is ``scales * df / (df - 2)``. If ``df`` is 2 or less there is no variance, and
    the summary shows the scale in place of the standard deviation.
    """

    df: float | str = 4
    covariance_type: str = "full"
    reg_covar: float | str = "auto"

    names = ("means", "scales", "df")

    def __post_init__(self) -> None:
        check_number("df", self.df, least=0.1, below=1e6, or_one_of=["shared", "free"])
        Gaussian(self.covariance_type, self.reg_covar)

    @cached_property
    def gaussian(self) -> Gaussian:
        return Gaussian(self.covariance_type, self.reg_covar)

    @property
    def shares_units(self) -> bool:
        return self.gaussian.shares_units

    def check_features(self, count: int) -> None:
        self.gaussian.check_features(count)

    def start(self, tile: Tile, assignment: Assignment, data_summary: DataSummary) -> "StudentTerm":
        df = np.full(len(assignment.counts), FIRST_DF if isinstance(self.df, str) else self.df)
        return StudentTerm(self, self.gaussian.start(tile, assignment, data_summary), df * 1.0)

    def restore(self, state: State) -> "StudentTerm":
        return StudentTerm(self, self.gaussian.restore(state), state["df"])

    def complete_parameters(self, like: Components, given: Given) -> Given:
        """One ``df`` may serve all the components, and a fixed one may be left out."""
        df = given.get("df", self.df)
        if isinstance(df, str) or np.ndim(df):
            return given
        return {**given, "df": np.full(like.n_components, df)}

    def with_parameters(self, like: Components, values: Mapping[str, Floats]) -> "StudentTerm":
        df = values["df"]
        if self.df != "free" and (df != (df[0] if self.df == "shared" else self.df)).any():
            raise ValueError(f"df is {df.tolist()}, but the family has df={self.df!r}; use 'free'")
        given = {"means": values["means"], "covariances": values["scales"]}
        core = self.gaussian.with_parameters(cast(StudentTerm, like).core, given)
        return StudentTerm(self, core, df)

    def n_statistics(self, levels: Sequence[int]) -> int:
        return self.gaussian.n_statistics(levels)

    def n_saved(self, features: int, predictors: Sequence[int]) -> int:
        return self.gaussian.n_saved(features, predictors)


class StudentStatistics(Statistics):
    """For each component: the count, the sum of u - log u - 1, and flat moments weighted by u."""

    __slots__ = ()
    anchor: Floats

    @property
    def moments(self) -> Moments:
        components, groups, size = self.anchor.shape
        return Moments(self.values[:, 2:].reshape(components, groups, size + 1, -1), self.anchor)

    def _shifted(self, offset: Floats) -> Floats:
        return _pack(self.values[:, 0], self.values[:, 1], self.moments._shifted(offset))


def _pack(counts: Floats, excess: Floats, moments: Floats) -> Floats:
    return np.concatenate([counts[:, None], excess[:, None], moments.reshape(len(counts), -1)], 1)


@dataclass(frozen=True)
class StudentTerm(Components):
    """With p cells observed at squared distance D, u is gamma: shape (df + p) / 2, rate df t / 2.

    The stretch t is 1 + D / df.
    """

    family: StudentT
    core: GaussianTerm
    """The means, with the scale matrices as covariances."""
    df: Floats

    @property
    def n_components(self) -> int:
        return len(self.df)

    @property
    def n_parameters(self) -> int:
        counted: dict[float | str, int] = {"shared": 1, "free": len(self.df)}
        return self.core.n_parameters + counted.get(self.family.df, 0)

    @property
    def width(self) -> int:
        return 2 * len(self.df)

    @property
    def degenerate(self) -> Flags:
        return self.core.degenerate

    @cached_property
    def _tables(self) -> Floats:
        """(3, K, d + 1) by p: the shape of u, the log density's constant, and E log u + log t."""
        half, cells = self.df[:, None] / 2, np.arange(self.core.means.shape[1] + 1) / 2
        shapes, log_half = half + cells, np.log(half)
        constants = special.gammaln(shapes) - special.gammaln(half) - cells * log_half
        return np.array([shapes, constants, special.digamma(shapes) - log_half])

    @cached_property
    def _precision_factors(self) -> Floats:
        """The factors that give D / df as the squared distance."""
        return (self.core.precision_factors.T / np.sqrt(self.df)).T.copy()

    def log_density(self, tile: Tile) -> LogDensity:
        core, kernels = self.core, kernels_for(tile.x)
        if not tile.gaps:
            shapes, constants, _ = self._tables[:, :, -1]
            stretches = kernels.squared_distances(tile.x, core.means, self._precision_factors, 1.0)
            logs, densities = kernels_for(stretches).stretch(stretches, -shapes)
            return LogDensity(densities, core.log_heights + constants, memo=(stretches, logs, None))
        xp = kernels.namespace(tile.x)
        given = condition(tile.x, core.means, core.precision_factors, 1.0)
        stretches = given.distances / xp.asarray(self.df[:, None])
        logs, densities = kernels_for(stretches).stretch(stretches, -np.ones(len(self.df)))
        shapes, constants = xp.take(xp.asarray(self._tables[:2]), _count_observed(tile), axis=2)
        densities *= shapes
        densities += constants + given.log_volumes
        return LogDensity(densities, core.log_heights, memo=(stretches, logs, given))

    def collect(self, tile: Tile, assignment: Assignment, memo: _Memo) -> StudentStatistics:
        (responsibilities, counts), (stretches, logs, given) = assignment, memo
        core, (shapes, _, expected_logs) = self.core, self._tables
        boosts = shapes / shapes[:, :1]
        if given is None:
            weights, excess = kernels_for(stretches).damp(responsibilities, stretches, logs)
            moments = core.family.moments(tile.x, weights, core.means)
            moments.values *= boosts[:, -1, None, None, None]
            excess -= counts * expected_logs[:, -1]
        else:
            xp = kernels_for(tile.x).namespace(tile.x)
            tables = xp.asarray(np.array([boosts, expected_logs]))
            boosts, expected_logs = xp.take(tables, _count_observed(tile), axis=2)
            stretches, logs = stretches / boosts, logs - expected_logs
            weights, excess = kernels_for(stretches).damp(responsibilities, stretches, logs)
            moments = completed_moments(weights, responsibilities, core.means, given)
        excess += moments.counts - counts
        return StudentStatistics(_pack(counts, excess, moments.values), moments.anchor)

    def update(self, statistics: StudentStatistics) -> "StudentTerm":
        moments, (counts, excess), df = statistics.moments, statistics.values.T[:2], self.df
        counts = np.where(moments.counts > 0, counts, 0)
        divisors = np.where(counts > 0, counts, np.inf)
        means, covariances = moments.central()
        covariances *= (moments.counts / divisors)[:, None, None, None]
        if isinstance(self.family.df, str):
            averages = excess / divisors
            if self.family.df == "shared":
                averages[:] = excess.sum() / (counts.sum() or np.inf)
            df = np.clip(2 * gamma_shapes(averages), LEAST_DF, MOST_DF)
        return StudentTerm(self.family, self.core.fitted_to(means, covariances, counts), df)

    def natural(self, like: StudentStatistics) -> Floats:
        half, heights = self.df / 2, self.core.log_heights
        quadratic = self.core.natural(like.moments)
        quadratic[:, 0, 0, 0] -= heights
        return _pack(heights + half * (np.log(half) - 1) - special.gammaln(half), -half, quadratic)

    def penalty(self, counts: Floats) -> float:
        return self.core.penalty(counts)

    def unearned(self, counts: Floats, unit: float) -> float:
        return self.core.unearned(counts, unit)

    def with_row_weights(self, weights: Floats) -> Self:
        core = self.core.with_row_weights(weights)
        return self if core is self.core else replace(self, core=core)

    def with_fixed_limits(self, counts: Floats | None) -> Self:
        return replace(self, core=self.core.with_fixed_limits(counts))

    def take(self, components: Integers) -> Self:
        return replace(self, core=self.core.take(components), df=self.df[components])

    def state(self) -> State:
        return self.core.state() | {"df": self.df}

    def parameters(self) -> Parameters:
        core = self.core.parameters()
        return {"means": core["means"], "scales": core["covariances"], "df": ((), self.df)}

    def marginals(self) -> tuple[Floats, Floats]:
        """Where the variance is infinite, the scale stands in for the standard deviation."""
        (means, scales), df = self.core.marginals(), self.df[:, None]
        return means, scales * np.sqrt(df / np.where(df > 2, df - 2, df))

    def fills(self, tile: Tile, responsibilities: Array, memo: _Memo) -> Array:
        return weighted_fills(tile.x, responsibilities, cast(Conditionals, memo[2]))

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Floats:
        u = rng.chisquare(self.df[component], (rows, 1)) / self.df[component]
        return self.core.means[component] + self.core.deviations(component, rows, rng) / np.sqrt(u)

    def expected_statistics(self, counts: Floats, like: StudentStatistics) -> StudentStatistics:
        moments, half = self.core.expected_statistics(counts, like.moments), self.df / 2
        excess = counts * (np.log(half) - special.digamma(half))
        return StudentStatistics(_pack(counts, excess, moments.values), moments.anchor)

    def parameter_ranges(self) -> dict[str, Range]:
        return {"df": Range.POSITIVE}

    def invalid_parameters(self) -> list[str]:
        return self.core.invalid_parameters() + ([] if self.df.min() > 0 else ["df"])

    def derivatives(self, component: int, counts: Floats, family: Family) -> Piece:
        return StudentPiece(self, component, counts)

    def marginal_distribution(self, feature: int) -> Marginal:
        means, scales = (each[:, feature, None] for each in self.core.marginals())
        df = self.df[:, None]
        pdf, cdf = partial(_student_pdf, df), partial(special.stdtr, df)
        return Marginal.from_standard(pdf, cdf, means, scales)

    def ellipses(self, pair: list[int]) -> Ellipses:
        return self.core.ellipses(pair)._replace(df=self.df)

    def redundant_features(self) -> Flags:
        return self.core.floors.redundant

    def constant_features(self) -> Flags:
        return self.core.floors.sole_spread(self.marginals()[1])


def _count_observed(tile: Tile) -> Array:
    """(rows,) how many cells of each row were observed."""
    xp = kernels_for(tile.x).namespace(tile.x)
    return xp.sum(~xp.isnan(tile.x), axis=0)


class StudentPiece(Piece):
    """The coordinates of a Gaussian, and then the degrees of freedom."""

    def __init__(self, term: StudentTerm, k: int, counts: Floats) -> None:
        from daskmix.families.gaussian.derivatives import GaussianPiece

        self._df, self._option = float(term.df[k]), term.family.df
        self._core = GaussianPiece(term.core, k, counts, self._df)
        self._fitted = isinstance(self._option, str)
        self._bounded = self._fitted and bool(
            term.degenerate[k] or not 1.001 * LEAST_DF < self._df < 0.999 * MOST_DF
        )
        self.size = self._core.size + 1

    def derivatives(self, x: Floats, has_nan: bool, weights: Floats, wanted: int) -> Derivatives:
        return self._core.derivatives(x, has_nan, weights, wanted)

    def chart(self) -> Chart:
        basis, owners, shared, blocked = self._core.chart()
        return Chart(
            scipy.linalg.block_diag(basis, self._df),
            np.append(owners, 2),
            np.append(shared, self._option == "shared"),
            np.append(blocked, self._bounded or not self._fitted),
        )

    def bend(self, gradient: Floats) -> Floats:
        return scipy.linalg.block_diag(self._core.bend(gradient[:-1]), self._df * gradient[-1])

    def prior(self, count: float) -> tuple[Floats, Floats]:
        gradient, information = self._core.prior(count)
        return np.append(gradient, 0), np.pad(information, (0, 1))

    def reported(self) -> list[Reported]:
        core = [
            each._replace(jacobian=np.pad(each.jacobian, [(0, 0), (0, 1)]))
            for each in self._core.reported()
        ]
        df = Reported(np.eye(1, self.size, self.size - 1), Range.POSITIVE, self._bounded)
        return [*core, df if LEAST_DF < self._df < MOST_DF else df._replace(reason=_AT_A_LIMIT)]


def _student_pdf(df: Floats, z: Floats) -> Floats:
    return np.exp(-(df + 1) / 2 * np.log1p(z * z / df) - special.betaln(df / 2, 0.5)) / np.sqrt(df)
