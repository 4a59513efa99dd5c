"""What keeps variances above zero, and so bounds the likelihood, whatever the columns' units.

There are three limits, and none of them moves a regular maximum.

- The numerical floor is so far below the data's resolution that it lifts only what is zero.
- On rounded columns, no standard deviation is under half the local step, in any direction.
- A component with few effective rows for its dimension is held by a weak prior. The prior is
  flat above the variance between neighbouring rows, and inverse-Wishart below it. It is worth a
  fraction of the rows that the component lacks, and so nothing once it has enough. A covariance
  can also collapse onto its few complete rows, so a trace of the prior stays while those are few.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from daskmix.core.arrays import Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.statistics import Assignment, row_weights
from daskmix.core.tile import Tile
from daskmix.families.gaussian.structures import Structure

NARROWEST = 1e-10
"""A variance below this fraction of the squared mean is lost in the rounding of the statistics."""
PRIOR_SHARE = 0.25
"""The weak prior is worth this fraction of the rows that a component lacks."""

_TRACE = 0.05  # any weight bounds the likelihood; this keeps a collapse well clear of rounding
_SMALLEST = 1e-200
_DIAGONAL = Structure("VVI")
_SAME_WEIGHT = 1.1  # effective rows are rough, and must hold still for a fit to converge
# The names in model files. Those that the first release wrote lack the last three.
_STORED = {
    "variances": "variances",
    "redundant": "redundant",
    "resolution": "spacing",
    "gridded": "graded",
    "discrete": "rounded",
    "knots": "knots",
    "steps": "steps",
    "row_weights": "row_weights",
}


@dataclass(frozen=True)
class Floors:
    """The limits on the variances of one term's components."""

    variances: Floats
    """(d,) the numerical floor under each feature's variance, given the features before it."""
    redundant: Flags
    """(d,) features with no variance of their own in all the data. Their floor is no fault."""
    spacing: Floats
    """(d,) how far apart neighbouring rows lie, which is the scale of the weak prior."""
    graded: Flags
    """(d,) the rounded features that have more than two values."""
    rounded: Flags
    knots: Floats | None = None
    """(d, m) values of each feature."""
    steps: Floats | None = None
    """(d, m) the step between the values of a rounded feature near each knot, and else zero."""
    row_weights: Floats | None = None
    """(K,) the weight of an effective row. Without them, only the numerical floor applies."""
    fixed_counts: Floats | None = None
    fixed_means: Floats | None = None
    """With ``fixed_counts``, these decide the limits in place of the current counts and means."""
    complete: float = 1.0
    """The share of the rows that have every feature, if the variances depend on that."""

    def state(self) -> State:
        """Their entries in a term's state."""
        arrays = {f"floor_{key}": getattr(self, name) for key, name in _STORED.items()}
        arrays["floor_complete"] = None if self.steps is None else np.array([self.complete])
        return {key: array for key, array in arrays.items() if array is not None}

    @classmethod
    def restore(cls, state: State) -> "Floors":
        keys = list(_STORED)[: None if "floor_steps" in state else 5]
        arrays: dict[str, Any] = {_STORED[key]: state[f"floor_{key}"] for key in keys}
        for key in ("variances", "resolution", "row_weights"):
            if key in keys and not (state[f"floor_{key}"] > 0).all():
                raise ValueError(f"floor_{key} must be positive")
        return cls(**arrays, complete=float(np.clip(state.get("floor_complete", 1.0), 0, 1).min()))

    def take(self, components: Integers) -> "Floors":
        if self.row_weights is None:
            return self
        weights = self.row_weights[components]
        return replace(self, row_weights=weights, fixed_counts=None, fixed_means=None)

    def fixed_at(self, counts: Floats | None, means: Floats) -> "Floors":
        """Limits that stay as they are at these counts and means. Without counts, they move."""
        return replace(self, fixed_counts=counts, fixed_means=None if counts is None else means)

    def with_row_weights(self, weights: Floats) -> "Floors":
        if self.row_weights is None or self.fixed_counts is not None:
            return self
        if len(weights) != len(self.row_weights):
            return replace(self, row_weights=weights)
        ratios = weights / self.row_weights
        same = ratios.max() < _SAME_WEIGHT and ratios.min() > 1 / _SAME_WEIGHT
        return self if same else replace(self, row_weights=weights)

    def sole_spread(self, spreads: Floats) -> Flags:
        """(d,) the features whose (K, d) standard deviations are nothing but their floor."""
        return self.redundant & (spreads**2 <= 4 * self.variances).all(axis=0)

    @cached_property
    def _any_rounded(self) -> bool:
        return self.steps is not None and bool(self.steps.any())

    def grid_variances(self, means: Floats) -> Floats | None:
        """(K, d) the least variances that rounding allows at these means, if any is rounded."""
        if not self._any_rounded:
            return None
        assert self.knots is not None and self.steps is not None
        means = means if self.fixed_means is None else self.fixed_means
        nearest = np.abs(means[:, :, None] - self.knots).argmin(axis=2)
        return self.steps[np.arange(len(self.steps)), nearest] ** 2 / 4

    def on_the_grid(self, variances: Floats, grid: Floats) -> Flags:
        """(K,) whether the step of a graded feature, and not the rows, sets a component's width."""
        return ((variances < grid) & self.graded).any(axis=1)

    def prior_weights(self, counts: Floats, rank: int, shared: bool = False) -> Floats | None:
        """(K,) the weight of the rows that the weak prior is worth, if it holds any component.

        A component's variances are singular unless it has over ``rank`` rows. If all components
        have ``shared`` variances, they cannot choose their rows, so the rows only need to suffice.
        """
        if self.row_weights is None:
            return None
        rows = (counts if self.fixed_counts is None else self.fixed_counts) / self.row_weights
        if shared or len(rows) == 1:
            rows, enough = np.full(len(rows), rows.sum()), rank + len(rows)
        else:
            enough = 2 * rank + 4
        if self.complete * rows.min() >= enough:
            return None
        trace = _TRACE * (enough - self.complete * rows) * (enough / np.maximum(rows, enough)) ** 2
        lacking = np.minimum(np.maximum(np.maximum(enough - rows, trace), 0), enough)
        weights = PRIOR_SHARE * lacking * self.row_weights
        return np.full(len(rows), weights.mean() / len(rows)) if shared else weights

    def bound(
        self, variances: Floats, means: Floats, counts: Floats, rank: int, shared: bool = False
    ) -> tuple[Floats, Flags]:
        """The most probable (K, d) variances, given those of the rows; and which are degenerate."""
        own = variances
        degenerate: Flags = np.zeros(len(counts), bool)
        if (weights := self.prior_weights(counts, rank, shared)) is not None:
            lift = prior_shares(weights, counts, shared)[:, None] * self.shortfalls(variances)
            variances, degenerate = variances + lift, (lift > np.maximum(own, 0)).any(axis=1)
        if (grid := self.grid_variances(means)) is not None:
            grid = grid.min(axis=0) if shared else grid
            variances = np.maximum(variances, grid)
            degenerate |= self.on_the_grid(own, grid)
        return variances, degenerate

    def shortfalls(self, variances: Floats) -> Floats:
        """(K, d) how far the variances are below the prior's scale."""
        return np.clip(self.spacing**2 - variances, 0, self.spacing**2) * ~self.redundant

    def penalty(self, variances: Floats, counts: Floats, rank: int, shared: bool = False) -> float:
        """Minus the log density of the weak prior at (K, d) variances, which ``bound`` gave."""
        if (weights := self.prior_weights(counts, rank, shared)) is None:
            return 0.0
        return prior_penalty(self.spacing**2 * ~self.redundant / variances, weights)

    def excess(
        self, variances: Floats, means: Floats, counts: Floats, rank: int, shared: bool = False
    ) -> float:
        """The log-likelihood that (K, d) variances owe to being below the limits.

        It is zero unless the user, or a family, has set the limits aside.
        """
        least = self.bound(np.zeros_like(variances), means, counts, rank, shared)[0]
        return float(counts @ np.log(np.maximum(least / variances, 1)).sum(axis=1)) / 2

    def surplus(self, variances: Floats, means: Floats, counts: Floats) -> float:
        """The log-likelihood that is owed to densities that sum to more than one over a grid.

        It is 0.014 nat a row at the limit of half a step, and vanishes quickly above it.
        """
        if (grid := self.grid_variances(means)) is None:
            return 0.0
        ratios = np.maximum(
            variances[:, self.graded] / np.maximum(grid[:, self.graded], _SMALLEST), 1
        )
        return float(counts @ np.log1p(2 * np.exp(-(np.pi**2) / 2 * ratios)).sum(axis=1))


def prior_shares(weights: Floats, counts: Floats, shared: bool) -> Floats:
    """(K,) the part of each component's variances that comes from the prior."""
    return weights / np.maximum(
        weights + np.maximum(counts.mean() if shared else counts, 0), 1e-300
    )


def prior_penalty(ratios: Floats, weights: Floats) -> float:
    """The weak prior's penalty, given (K, d) ratios of its scale to the variances on their axes."""
    ratios = np.maximum(ratios, 1)
    return float(weights @ (ratios - 1 - np.log(ratios)).sum(axis=1)) / 2


def numerical_floors(data_summary: DataSummary, structure: Structure = _DIAGONAL) -> Floors:
    """The numerical floors alone."""
    redundant = data_summary.constant if structure.diagonal else data_summary.redundant
    # A redundant feature's floor stands well clear of rounding, and is the same in every
    # component, so that it favours none of them.
    deviations = np.where(redundant, 1e-4 * data_summary.spread, 1e-3 * data_summary.finest)
    if structure.spherical and not redundant.all():
        deviations = np.full_like(deviations, deviations[~redundant].min())
        redundant = np.zeros_like(redundant)
    variances, never = np.maximum(deviations**2, _SMALLEST), np.zeros_like(redundant)
    return Floors(variances, redundant, np.sqrt(variances), never, never)


def floors_for(
    data_summary: DataSummary, tile: Tile, assignment: Assignment, structure: Structure = _DIAGONAL
) -> Floors:
    """All the limits, for components that share the tile's rows as given."""
    floors, (knots, steps, graded) = numerical_floors(data_summary, structure), data_summary.grids
    spacing = np.maximum(data_summary.neighbour_spacing, floors.spacing)
    if structure.spherical:
        spacing = np.full_like(spacing, np.sqrt(np.mean(spacing**2)))
    weights = row_weights(assignment.counts, assignment.squares(tile))
    return Floors(
        floors.variances,
        floors.redundant,
        spacing,
        graded,
        steps.any(axis=1),
        knots,
        steps,
        weights,
        complete=1.0 if structure.diagonal else data_summary.complete_share,
    )
