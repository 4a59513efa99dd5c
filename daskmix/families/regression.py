"""Linear regressions: one response, given predictors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
import scipy

from daskmix.core.arrays import Array, Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import Chart, Derivatives, Piece, Range, Reported
from daskmix.core.design import DesignBuilder, Indicators, Numeric
from daskmix.core.errors import DataError
from daskmix.core.marginals import Response
from daskmix.core.protocols import (
    Assignment,
    Components,
    Family,
    Levels,
    Line,
    LogDensity,
    Parameters,
)
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.families.floors import Floors, floors_for
from daskmix.kernels import kernels_for
from daskmix.kernels.design import Design
from daskmix.kernels.eigen import eigh

MOST_COLUMNS = 2000
_MOST_JOINT, _ROWS_FOR_JOINT = 24, 2048
_CLOSEST = 1e4  # explained over unexplained variance: the factor by which joint moments cancel
_LAYOUT = ("sizes", "centres", "scales", "order")
_BY_COMPONENT = ("slopes", "middles", "variances", "empty")


@dataclass(frozen=True)
class Regression(Family):
    """In each component, the one feature is a linear function of predictors, plus Gaussian error.

    Parameters
    ----------
    predictors : list of str
        Numeric or categorical columns. An array's are x0, x1, ..., or their positions.
    shared_variance : bool, default=False
        Whether all components have the same error variance.

    Notes
    -----
    ``coefficients`` is (K, q), in the predictors' own units, with the intercept first and each
    first level as the baseline; ``params_.predictor`` names its columns. There can be 2,000. The
    likelihood is conditional on the predictors, and a row that lacks one is skipped. Components are
    numbered by their fitted value at the mean of the predictors. ``covariates`` may name the same
    columns.
    """

    predictors: Sequence[str | int]
    shared_variance: bool = False

    names = ("coefficients", "variances")

    def __post_init__(self) -> None:
        given = [self.predictors] if isinstance(self.predictors, str | int) else self.predictors
        object.__setattr__(self, "predictors", tuple(given))
        named = all(isinstance(name, str | int) for name in given)
        if not (named and 0 < len(set(given)) == len(given)):
            raise ValueError(f"predictors must name one or more different columns, not {given!r}")

    @property
    def conditions(self) -> tuple[str, ...]:
        return tuple(map(str, self.predictors))

    @property
    def holds_alone(self) -> tuple[str, ...]:
        return self.names

    def check_features(self, count: int) -> None:
        if (responses := count - len(self.predictors)) != 1:
            raise ValueError(
                f"Regression needs one response besides its predictors, but there are {responses}; "
                "name it with features=, or give a dict with a Regression for each response"
            )

    def start(
        self, tile: Tile, assignment: Assignment, data_summary: DataSummary
    ) -> "RegressionTerm":
        layout, count = Predictors.of(data_summary), len(assignment.counts)
        if len(layout.order) > MOST_COLUMNS:
            raise DataError(
                f"the predictors make {len(layout.order):,} columns, and the limit is "
                f"{MOST_COLUMNS:,}; group rare levels, or use fewer predictors"
            )
        floors = floors_for(data_summary.columns((0,)), tile, assignment)
        zeros, ones = np.zeros((count, len(layout.order))), np.ones(count)
        term = RegressionTerm(self, layout, floors, zeros, zeros, ones, ones > 0)
        for _ in range(2):  # the second fit is about the first, and loses no digits
            term = term.update(term.collect(tile, assignment, term.residuals(tile)))
        return term

    def restore(self, state: State) -> "RegressionTerm":
        layout = Predictors(*(state[name] for name in _LAYOUT))
        floors = Floors.restore(state)
        return RegressionTerm(self, layout, floors, *(state[name] for name in _BY_COMPONENT))

    def with_parameters(self, like: Components, values: Mapping[str, Floats]) -> "RegressionTerm":
        like, variances = cast(RegressionTerm, like), values["variances"]
        if self.shared_variance and (variances != variances[0]).any():
            raise ValueError("variances differ; make them equal, or leave out shared_variance")
        layout, at = like.layout, like.layout.numeric
        slopes = np.ascontiguousarray(values["coefficients"][:, layout.order.argsort()])
        slopes[:, 0] += slopes[:, 1 : 1 + len(at)] @ layout.centres[at] - layout.centres[0]
        slopes[:, 1 : 1 + len(at)] *= layout.scales[at]
        return replace(like, slopes=slopes, variances=variances, empty=np.zeros(len(slopes), bool))

    def n_saved(self, features: int, predictors: Sequence[int]) -> int:
        return min(sum(max(levels - 1, 1) for levels in predictors), MOST_COLUMNS)


@dataclass(frozen=True)
class Predictors:
    """How the d features, the response first, make a standardised design of q columns."""

    sizes: Integers
    """(d,) how many levels each has, or 0 if it is numeric."""
    centres: Floats
    scales: Floats
    order: Integers
    """(q,) the design's columns in the order of the predictors."""

    @classmethod
    def of(cls, data_summary: DataSummary) -> "Predictors":
        sizes = np.array([len(own) for own in data_summary.levels])
        x = data_summary.sample.x[:, :4096]
        seen = np.maximum((~np.isnan(x)).sum(axis=1), 1)
        centres = data_summary.low + np.nansum(x - data_summary.low[:, None], axis=1) / seen
        scales = np.sqrt(np.nansum((x - centres[:, None]) ** 2, axis=1) / seen)
        scales = np.where(scales > 0, scales, data_summary.high - data_summary.low)
        scales[data_summary.constant] = 1.0
        coded = np.repeat(sizes > 0, np.where(sizes > 0, sizes - 1, 1))
        return cls(sizes, centres, scales, coded.argsort(kind="stable").argsort())

    @cached_property
    def numeric(self) -> list[int]:
        return np.flatnonzero(self.sizes == 0)[1:].tolist()

    def named_builder(
        self, names: Sequence[str], levels: Sequence[Sequence[object]]
    ) -> DesignBuilder[Numeric | Indicators]:
        terms: list[Numeric | Indicators] = [
            Indicators(name, own) if own else Numeric(name, centre, scale)
            for name, own, centre, scale in zip(
                names, levels, self.centres, self.scales, strict=True
            )
        ]
        return DesignBuilder(tuple(terms[1:]))

    @cached_property
    def builder(self) -> DesignBuilder[Numeric | Indicators]:
        """For the arithmetic, in which names play no part."""
        return self.named_builder([""] * len(self.sizes), list(map(range, self.sizes)))

    def design(self, tile: Tile) -> Design:
        self.builder.add_to(own := Tile(tile.x), tile.x[1:], kernels_for(tile.x).namespace(tile.x))
        return Design(own)


class Residuals(Statistics):
    """(K, q + 1, q + 1) sums of u u', with u = [z - c, y - b z].

    The anchor is (2, K, q): each component's coefficients b and centre c.
    """

    __slots__ = ()
    anchor: Floats

    def lift(self, change: Floats) -> Floats:
        """(K, q + 1) the weights on u that give the residual of the coefficients b - change."""
        weights = np.column_stack([change, np.ones(len(change))])
        weights[:, 0] += (change * self.anchor[1]).sum(axis=1)
        return weights

    def _shifted(self, offset: Floats) -> Floats:
        maps = np.tile(np.eye(self.values.shape[1]), (len(self.values), 1, 1))
        maps[:, -1] = self.lift(offset[0])
        maps[:, :-1, 0] += offset[1]
        return maps @ self.values @ maps.mT

    def steps(self) -> Floats:
        """(K, q) from b to the best coefficients. A direction that no row informs has no step."""
        squares, products = self.values[:, :-1, :-1], self.values[:, -1, :-1]
        sizes = np.abs(squares.diagonal(0, 1, 2))
        scales = np.where(sizes > 1e-200, 1 / np.sqrt(np.maximum(sizes, 1e-200)), 0)
        values, vectors = eigh(squares * scales[:, :, None] * scales[:, None, :])
        along = np.einsum("kq,kqj->kj", products * scales, vectors)
        along /= np.where(values > 1e-13, values, np.inf)
        steps = scales * np.einsum("kqj,kj->kq", vectors, along)
        steps[:, 0] -= (steps * self.anchor[1]).sum(axis=1)
        return steps


_Rows = tuple[Design, Array, Array | None]


class _Joint(NamedTuple):
    """Each regression as a Gaussian of all d columns, which is flat but across its plane."""

    centres: Floats
    """(K, d) points on the planes."""
    precision_factors: Floats
    maps: Floats
    """(K, q + 1, d + 1), from [1, x - centre] to the u of ``Residuals``."""


@dataclass(frozen=True)
class RegressionTerm(Components):
    family: Regression
    layout: Predictors
    floors: Floors
    slopes: Floats
    """(K, q) coefficients of the centred response on the standardised design."""
    middles: Floats
    """(K, q) where each component's numeric predictors lie, as an anchor for their moments."""
    variances: Floats
    empty: Flags
    """(K,) whether a component has no rows, or too few different ones to show a variance."""

    @property
    def n_components(self) -> int:
        return len(self.slopes)

    @property
    def n_parameters(self) -> int:
        return self.slopes.size + (1 if self.family.shared_variance else self.n_components)

    @property
    def width(self) -> int:
        return 3 * self.n_components + len(self.layout.sizes)

    @property
    def degenerate(self) -> Flags:
        return self.empty | (self.variances <= self.floors.variances) & ~self.floors.redundant

    @cached_property
    def _log_heights(self) -> Floats:
        return -0.5 * np.log(2 * math.pi * self.variances)

    @cached_property
    def _anchor(self) -> Floats:
        return np.array([self.slopes, self.middles])

    def residuals(self, tile: Tile) -> _Rows:
        """The design; (K, rows) residuals, zero where missing; and which rows have a response."""
        design, response = self.layout.design(tile), tile.x[0] - self.layout.centres[0]
        residuals = design.apply(-self.slopes)
        residuals += response
        if not tile.gaps:
            return design, residuals, None
        xp = kernels_for(tile.x).namespace(tile.x)
        seen = ~xp.isnan(response)
        return design, xp.where(seen, residuals, 0.0), seen

    @cached_property
    def _joint(self) -> _Joint | None:
        """The Gaussian's kernels serve a few numeric predictors, unless the fit is very close."""
        layout, own = self.layout, np.abs(self.slopes[:, 1:]).sum(axis=1)
        if layout.sizes.any() or len(layout.sizes) > _MOST_JOINT:
            return None
        if not (own * own < _CLOSEST * self.variances).all():
            return None
        (count, size), scales = self.slopes.shape, layout.scales[1:]
        offsets = self.middles * layout.scales
        offsets[:, 0] = self.slopes[:, 0] + (self.slopes * self.middles).sum(axis=1)
        centres = layout.centres + offsets
        maps = np.zeros((count, size + 1, size + 1))
        maps[:, 0, 0], maps[:, 1:-1, 2:] = 1, np.diag(1 / scales)
        maps[:, -1, 1], maps[:, -1, 2:] = 1, -self.slopes[:, 1:] / scales
        slips = centres - layout.centres - offsets
        if np.abs(maps[:, -1, 1:] * slips).sum(axis=1).max() > 1e-11 * self.variances.min() ** 0.5:
            return None  # so far from zero that rounding moves the centres off their lines
        precision_factors = np.zeros((count, size, size))
        precision_factors[:, -1] = maps[:, -1, 1:] / np.sqrt(self.variances[:, None])
        maps[:, 1:, 0] = (maps[:, 1:, 1:] @ slips[..., None])[..., 0]
        return _Joint(centres, precision_factors, maps)

    def log_density(self, tile: Tile) -> LogDensity:
        if len(tile) >= _ROWS_FOR_JOINT and not tile.gaps and (joint := self._joint):
            measure = kernels_for(tile.x).squared_distances
            return LogDensity(measure(tile.x, *joint[:2], -0.5), self._log_heights, memo=joint)
        xp, memo = kernels_for(tile.x).namespace(tile.x), self.residuals(tile)
        values = memo[1] * memo[1]
        values *= xp.asarray(-0.5 / self.variances[:, None])
        if memo[2] is None:
            return LogDensity(values, self._log_heights, memo=memo)
        return LogDensity(values + xp.asarray(self._log_heights[:, None]) * memo[2], memo=memo)

    def collect(self, tile: Tile, assignment: Assignment, memo: _Joint | _Rows) -> Residuals:
        kernels = kernels_for(tile.x)
        if isinstance(memo, _Joint):
            sums = kernels.moments(tile.x, assignment.responsibilities, memo.centres[:, None])
            return Residuals(memo.maps @ sums[:, 0] @ memo.maps.mT, self._anchor)
        design, residuals, seen = memo
        own = assignment.responsibilities if seen is None else assignment.responsibilities * seen
        weighted = own * residuals
        values = np.empty((self.n_components, design.columns + 1, design.columns + 1))
        values[:, :-1, :-1] = design.squares(own, self.middles)
        sums = design.sums(weighted)
        values[:, -1, :-1] = values[:, :-1, -1] = sums - self.middles * sums[:, :1]
        squares = kernels.namespace(own).einsum("kr,kr->k", weighted, residuals)
        values[:, -1, -1] = kernels.to_host(squares)
        return Residuals(values, self._anchor)

    def update(self, statistics: Residuals) -> Self:
        return self.update_holding(statistics, "")

    def update_holding(self, statistics: Residuals, name: str) -> Self:
        (anchored, anchors), sums, slopes = statistics.anchor, statistics.values, self.slopes
        counts, numeric = np.maximum(sums[:, 0, 0], 0), slice(1, 1 + len(self.layout.numeric))
        middles = anchors.copy()
        middles[:, numeric] += sums[:, 0, numeric] / np.where(counts > 0, counts, np.inf)[:, None]
        if name != "coefficients":
            slopes = anchored + statistics.steps()
        if name == "variances":
            return replace(self, slopes=slopes, middles=middles)
        lift = statistics.lift(anchored - slopes)
        squares = np.einsum("ki,kij,kj->k", lift, sums, lift)
        variances = squares / np.where(counts > 0, counts, np.inf)
        if self.family.shared_variance:
            variances[:] = squares[counts > 0].sum() / (counts.sum() or np.inf)
        centres = self._centres(slopes, middles)
        bounded, flagged = self.floors.bound(variances[:, None], centres, counts, *self._rank)
        variances = np.maximum(bounded[:, 0], self.floors.variances)
        return type(self)(
            self.family,
            self.layout,
            self.floors,
            slopes,
            middles,
            variances,
            flagged | (counts == 0),
        )

    def natural(self, like: Residuals) -> Floats:
        rows = like.lift(like.anchor[0] - self.slopes)
        natural = rows[:, :, None] * (rows * (-0.5 / self.variances[:, None]))[:, None, :]
        natural[:, 0, 0] += self._log_heights
        return natural

    def _centres(self, slopes: Floats, middles: Floats) -> Floats:
        """(K, 1) the response that each component predicts in the middle of its rows."""
        return (self.layout.centres[0] + slopes[:, 0] + (slopes * middles).sum(axis=1))[:, None]

    @property
    def _rank(self) -> tuple[int, bool]:
        """How many rows a line fits exactly, and whether the components pool their residuals."""
        return self.slopes.shape[1], self.family.shared_variance

    def penalty(self, counts: Floats) -> float:
        return self.floors.penalty(self.variances[:, None], counts, *self._rank)

    def unearned(self, counts: Floats, unit: float) -> float:
        centres = self._centres(self.slopes, self.middles)
        return self.floors.surplus(self.variances[:, None], centres, counts)

    def with_row_weights(self, weights: Floats) -> Self:
        floors = self.floors.with_row_weights(weights)
        return self if floors is self.floors else replace(self, floors=floors)

    def with_fixed_limits(self, counts: Floats | None) -> Self:
        centres = self._centres(self.slopes, self.middles)
        return replace(self, floors=self.floors.fixed_at(counts, centres))

    def take(self, components: Integers) -> Self:
        arrays = {name: getattr(self, name)[components] for name in _BY_COMPONENT}
        return replace(self, floors=self.floors.take(components), **arrays)

    def state(self) -> State:
        layout = {name: getattr(self.layout, name) for name in _LAYOUT}
        return {name: getattr(self, name) for name in _BY_COMPONENT} | layout | self.floors.state()

    def parameters(self) -> Parameters:
        coefficients = self.layout.builder.in_own_units(self.slopes)
        coefficients[:, 0] += self.layout.centres[0]
        return {"coefficients": (("predictor",), coefficients), "variances": ((), self.variances)}

    def coordinates(self, names: Sequence[str], levels: Levels) -> dict[str, list[str]]:
        return {"predictor": self.layout.named_builder(names, levels).columns}

    def table(self, names: Sequence[str], levels: Levels) -> list[Line]:
        labels = [f"{names[0]} ~ {each}" for each in self.coordinates(names, levels)["predictor"]]
        lines = map(Line, labels, self.parameters()["coefficients"][1].T)
        return [*lines, Line(f"{names[0]} residual sd", np.sqrt(self.variances))]

    def marginals(self) -> tuple[Floats, Floats]:
        """The response's are at the mean of each numeric predictor and the first of all levels."""
        means, spreads = np.tile(
            [[self.layout.centres], [self.layout.scales]], (self.n_components, 1)
        )
        means[:, 0] += self.slopes[:, 0]
        spreads[:, 0] = np.sqrt(self.variances)
        return means, spreads

    def fills(self, tile: Tile, responsibilities: Array, memo: _Rows) -> Array:
        fills, fitted = tile.x.copy(), memo[0].apply(self.slopes)
        fills[0] = self.layout.centres[0] + (fitted * responsibilities).sum(axis=0)
        return fills

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Floats:
        return self.draw_given(component, np.full((rows, len(self.layout.sizes)), np.nan), rng)

    def draw_given(self, component: int, given: Floats, rng: np.random.Generator) -> Floats:
        """A predictor that is not given is normal with the data's moments, or any of its levels."""
        sizes, centres, scales = self.layout.sizes, self.layout.centres, self.layout.scales
        codes = rng.integers(np.maximum(sizes, 1), size=given.shape)
        x = np.where(sizes > 0, codes, rng.normal(centres, scales, given.shape))
        x = np.where(np.isnan(given), x, given)
        (fitted,) = self.layout.design(Tile(x.T.copy())).apply(self.slopes[[component]])
        x[:, 0] = rng.normal(centres[0] + fitted, math.sqrt(self.variances[component]))
        return x

    def expected_statistics(self, counts: Floats, like: Residuals) -> Residuals:
        """The predictors' moments are those of the random rows."""
        values = like.values * (counts / np.maximum(like.values[:, 0, 0], 1e-300))[:, None, None]
        values[:, -1] = values[:, :, -1] = 0
        values[:, -1, -1] = counts * self.variances
        return Residuals(values, np.array([self.slopes, like.anchor[1]]))

    def parameter_ranges(self) -> dict[str, Range]:
        return {"variances": Range.POSITIVE}

    def invalid_parameters(self) -> list[str]:
        return [] if self.variances.min() > 0 else ["variances"]

    def derivatives(self, component: int, counts: Floats, family: Family) -> Piece:
        return RegressionPiece(self, component)

    def response_distribution(self) -> Response:
        spreads = np.sqrt(self.variances)
        return Response(
            lambda x: -self.residuals(Tile(np.vstack([np.zeros(x.shape[1]), x[1:]])))[1],
            spreads,
            lambda tile: scipy.special.ndtr(self.residuals(tile)[1] / spreads[:, None]),
        )

    def redundant_features(self) -> Flags:
        return self.floors.redundant


class RegressionPiece(Piece):
    """The coordinates are the slopes about the component's own middle, in residual standard
    deviations, and then the log variance."""

    def __init__(self, term: RegressionTerm, component: int) -> None:
        self._term = term.take(np.array([component]))
        self._deviation = math.sqrt(term.variances[component])
        self._centring = np.eye(term.slopes.shape[1])
        self._centring[:, 0] -= term.middles[component]
        self.size = len(self._centring) + 1

    def derivatives(self, x: Floats, has_nan: bool, weights: Floats, wanted: int) -> Derivatives:
        design, (residuals,), seen = self._term.residuals(Tile(x, gaps=has_nan))
        residuals = residuals / self._deviation
        both = np.vstack([design.apply(self._centring), residuals])
        present = np.ones(len(weights)) if seen is None else seen
        information = (both * (weights * present)) @ both.T
        gradient = information[-1].copy()
        gradient[-1] = (gradient[-1] - information[0, 0]) / 2
        information[-1, -1] /= 2
        scores = both[:, :wanted] * residuals[:wanted]
        scores[-1] = (scores[-1] - present[:wanted]) / 2
        return Derivatives(gradient, information, scores.T)

    def chart(self) -> Chart:
        variance = np.arange(self.size) == self.size - 1
        shared = variance & self._term.family.shared_variance
        return Chart(np.eye(self.size), 1 * variance, shared, self._term.degenerate[0])

    def reported(self) -> list[Reported]:
        term, axes = self._term, np.eye(self.size)
        steps = term.layout.builder.in_own_units(self._deviation * self._centring)
        return [
            Reported(steps.T @ axes[:-1], bounded=term.degenerate[0]),
            Reported(term.variances * axes[-1:], Range.POSITIVE, term.degenerate[0]),
        ]
