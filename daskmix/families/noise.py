"""A last, uniform component for outliers (Banfield and Raftery 1993)."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.marginals import Marginal
from daskmix.core.protocols import Assignment, Components, LogDensity, Term
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.families.floors import numerical_floors
from daskmix.families.gaussian.covariances import diagonals
from daskmix.families.gaussian.family import GaussianTerm
from daskmix.families.wrappers import Wrapped, Wrapper, exhaustive
from daskmix.kernels import kernels_for

_ROWS = 4096


@dataclass(frozen=True)
class Noisy(Wrapper):
    hypervolume: float | None = None
    """By default, that of the smaller box around the rows: on the columns' or principal axes."""

    background = 1

    @property
    def wants(self) -> Collection[str]:
        return [*self.inner.wants, *(["volume"] if self.hypervolume is None else [])]

    def start(self, tile: Tile, assignment: Assignment, data_summary: DataSummary) -> "NoisyTerm":
        inner = self.inner.start(tile, _own(assignment), data_summary)
        return self.with_background(cast(Components, inner), data_summary)

    def with_background(self, foreground: Components, data_summary: DataSummary) -> "NoisyTerm":
        sides, floors = data_summary.high - data_summary.low, numerical_floors(data_summary)
        own = getattr(_core(foreground), "floors", floors)
        floors = own if (own.redundant & ~floors.redundant).any() else floors
        if floors.redundant.any():
            # Along a column with no variance of its own, the noise is as dense as the components.
            variances = np.maximum(floors.variances, self._variances_of_one(data_summary))
            sides = np.where(floors.redundant, np.sqrt(2 * math.pi * variances), sides)
        logs = np.log(sides)
        if self.hypervolume is not None:
            logs += (math.log(self.hypervolume) - logs.sum()) / len(logs)
        elif data_summary.log_volume is not None:
            logs += min(data_summary.log_volume - logs.sum(), 0) / len(logs)
        return NoisyTerm(foreground, (data_summary.low + data_summary.high) / 2, logs)

    def _variances_of_one(self, data_summary: DataSummary) -> Floats:
        """(d,) each feature's variance, given those before it, in one component for all the rows.

        A constraint or a prior may hold them far above the floors. Every start gets the same ones,
        so that the starts' likelihoods compare.
        """
        tile = data_summary.sample.take(slice(_ROWS))
        if (complete := ~np.isnan(tile.x).any(axis=0)).sum() > 2 * len(tile.x):
            tile = tile.take(complete)  # filled values would break a linear relation
        tile = tile.with_total_weight(data_summary.total_weight)
        whole = Assignment(tile.frequencies[None], np.array([data_summary.total_weight]))
        one = _core(self.inner.start(tile, whole, data_summary))
        if isinstance(one, GaussianTerm):
            return diagonals(one.precision_factors)[0] ** -2
        return one.marginals()[1][0] ** 2

    def restore(self, state: State) -> "NoisyTerm":
        rest = dict(state)
        box = rest.pop("noise_centre"), rest.pop("noise_log_sides")
        return NoisyTerm(cast(Components, self.inner.restore(rest)), *box)

    def with_background_volume(self, volume: float) -> "Noisy":
        return replace(self, hypervolume=volume)


def _core(term: Term) -> Components:
    """The term without its wrappers, or the Gaussian within a Student's t."""
    own = cast(Components, term).foreground()
    return getattr(own, "core", own)


def _own(assignment: Assignment) -> Assignment:
    return Assignment(assignment.responsibilities[:-1], assignment.counts[:-1])


@exhaustive(
    Components,
    # These either describe the family's own components alone, or do not depend on their number.
    inherited="""attributes column_groups comparable_parameters conjugate constant_features
    coordinates derivatives ellipses error exact fixed_parameters foreground
    has_independent_features invalid_parameters n_cells n_parameters natural parameter_ranges
    parameters redundant_features response_distribution smoothed table take tallies toward
    update_holding with_fixed_limits with_foreground with_row_weights without_group""",
)
@dataclass(frozen=True)
class NoisyTerm(Wrapped):
    """The noise has one density everywhere. Its box only serves missing values and draws."""

    centre: Floats
    log_sides: Floats
    """(d,) in proportion to the columns' ranges, and with the hypervolume as their product."""

    @property
    def n_components(self) -> int:
        return self.inner.n_components + 1

    @property
    def width(self) -> int:
        return self.inner.width + self.n_components

    @property
    def degenerate(self) -> Flags:
        return np.append(self.inner.degenerate, False)

    @cached_property
    def _relations(self) -> list[tuple[int, Floats, float]]:
        """Each column that is a linear function of others, (d,) indicators of those, and by how
        much the logarithm of its range exceeds that of its side."""
        core, found = _core(self.inner), []
        if isinstance(core, GaussianTerm) and core.precision_factors.ndim == 3:
            factor, sides = core.precision_factors[core.floored.argmin()], np.exp(self.log_sides)
            for j in np.flatnonzero(core.floors.redundant).tolist():
                reach = np.abs(factor[j] / factor[j, j]) * sides * ~core.floors.redundant
                if reach.sum() > sides[j]:
                    parts = 1.0 * (reach > max(sides[j], 1e-3 * reach.max()))
                    found.append((j, parts, math.log(reach.sum() / sides[j])))
        return found

    def _gain_from_missing(self, missing: Array) -> Array:
        """(rows,) a missing value takes a side from the box; a total that lacks a part gets one."""
        xp = kernels_for(missing).namespace(missing)
        gains = xp.asarray(self.log_sides) @ missing
        for j, parts, excess in self._relations:
            gains -= excess * (1 - missing[j]) * (xp.asarray(parts) @ missing > 0)
        return gains

    def log_density(self, tile: Tile) -> LogDensity:
        xp, own = kernels_for(tile.x).namespace(tile.x), self.inner.log_density(tile)
        values, offsets = xp.empty((self.n_components, len(tile))), np.zeros(self.n_components)
        values[:-1] = own.by_both
        values[-1] = self._gain_from_missing(1.0 * xp.isnan(tile.x)) if tile.gaps else 0
        if own.by_row is not None:
            values[-1] -= own.by_row
        offsets[:-1] = 0 if own.by_component is None else own.by_component
        offsets[-1] = -self.log_sides.sum()
        return LogDensity(values, offsets, own.by_row, own.memo)

    def collect(self, tile: Tile, assignment: Assignment, memo: object) -> Statistics:
        return self.inner.collect(tile, _own(assignment), memo)

    def update(self, statistics: Statistics) -> Self:
        return type(self)(self.inner.update(statistics), self.centre, self.log_sides)

    def state(self) -> State:
        return self.inner.state() | {"noise_centre": self.centre, "noise_log_sides": self.log_sides}

    def marginals(self) -> tuple[Floats, Floats]:
        """The noise has no mean, and so sorts last."""
        means, spreads = self.inner.marginals()
        sides = np.exp(self.log_sides)
        return np.vstack([means, sides * np.inf]), np.vstack([spreads, sides / math.sqrt(12)])

    def fills(self, tile: Tile, responsibilities: Array, memo: object) -> Array:
        centre = kernels_for(tile.x).namespace(tile.x).asarray(self.centre[:, None])
        return self.inner.fills(tile, responsibilities[:-1], memo) + centre * responsibilities[-1]

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Array:
        if component < self.inner.n_components:
            return self.inner.draw(component, rows, rng)
        return self.centre + np.exp(self.log_sides) * (rng.random((rows, len(self.centre))) - 0.5)

    def draw_given(self, component: int, given: Floats, rng: np.random.Generator) -> Array:
        return self.draw(component, len(given), rng)

    def draw_like(self, component: int, tile: Tile, rng: np.random.Generator) -> Array:
        if component < self.inner.n_components:
            return self.inner.draw_like(component, tile, rng)
        return self.draw(component, len(tile), rng)

    def penalty(self, counts: Floats) -> float:
        return self.inner.penalty(counts[: self.inner.n_components])

    def unearned(self, counts: Floats, unit: float) -> float:
        return self.inner.unearned(counts[: self.inner.n_components], unit)

    def expected_statistics(self, counts: Floats, like: Statistics) -> Statistics:
        return self.inner.expected_statistics(counts[:-1], like)

    def components_in_use(self) -> Flags:
        return np.append(self.inner.components_in_use(), True)

    def marginal_distribution(self, feature: int) -> Marginal | None:
        own, side = self.inner.marginal_distribution(feature), np.exp(self.log_sides[feature])
        return own and _with_noise(own, self.centre[feature] - side / 2, side)

    def background_log_volume(self) -> float:
        return float(self.log_sides.sum())


def _with_noise(own: Marginal, low: float, side: float) -> Marginal:
    """The noise is uniform on its box. For a discrete feature, on the whole numbers within it."""
    if own.discrete:
        first = math.ceil(low - 1e-9)
        low, side = first, max(math.floor(low + side + 1e-9) - first, 0) + 1

    def pdf(x: Floats) -> Floats:
        inside = (x >= low) & (x <= low + side - own.discrete)
        inside = inside & (x == np.floor(x)) if own.discrete else inside
        return np.vstack([own.pdf(x), inside / side])

    def cdf(x: Floats) -> Floats:
        reach = np.floor(x) + 1 if own.discrete else x
        return np.vstack([own.cdf(x), np.clip((reach - low) / side, 0, 1)])

    return Marginal(pdf, cdf, own.discrete)
