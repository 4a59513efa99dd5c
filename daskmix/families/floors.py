"""Keeping variances above zero without depending on the columns' units."""

from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Flags, Floats, State
from daskmix.core.data_summary import DataSummary
from daskmix.families.gaussian.structures import Structure
from daskmix.kernels.degeneracy import sum_penalties

NARROWEST = 1e-10
"""A variance below this fraction of the squared mean is lost in the rounding of the statistics."""

_SMALLEST = 1e-200
_DIAGONAL = Structure("VVI")


class Floors(NamedTuple):
    """(d,) limits on each feature's variance, given the features before it."""

    variances: Floats
    """The floor itself: so far below the data's resolution that it lifts only what is zero."""
    redundant: Flags
    """Features with no variance of their own in all the data. Their floor is no degeneracy."""
    resolution: Floats
    """The typical step between distinct values."""
    gridded: Flags
    """Features that are rounded to that step."""
    discrete: Flags
    """Those, and the features with only two or three values."""

    def state(self) -> State:
        """Their entries in a term's state."""
        return {f"floor_{name}": array for name, array in self._asdict().items()}

    @classmethod
    def restore(cls, state: State) -> "Floors":
        if not (state["floor_variances"] > 0).all():
            raise ValueError("floor_variances must be positive")
        return cls(*(state[f"floor_{name}"] for name in cls._fields))

    def sole_spread(self, spreads: Floats) -> Flags:
        """(d,) the features whose (K, d) standard deviations are nothing but their floor."""
        return self.redundant & (spreads**2 <= 4 * self.variances).all(axis=0)


def floors_for(data_summary: DataSummary, structure: Structure = _DIAGONAL) -> Floors:
    redundant = data_summary.constant if structure.diagonal else data_summary.redundant
    # A redundant feature's floor stands well clear of rounding, and is the same in every
    # component, so that it favours none of them.
    deviations = np.where(redundant, 1e-4 * data_summary.spread, 1e-3 * data_summary.finest)
    resolution = data_summary.resolution
    if data_summary.coarse:
        deviations = np.where(data_summary.discrete & ~redundant, resolution / 2, deviations)
    if structure.spherical and not redundant.all():
        deviations = np.full_like(deviations, deviations[~redundant].min())
        resolution = np.where(redundant, resolution[~redundant].min(), resolution)
        redundant = np.zeros_like(redundant)
    variances = np.maximum(deviations**2, _SMALLEST)
    return Floors(variances, redundant, resolution, data_summary.gridded, data_summary.discrete)


def degeneracy_penalty(
    variances: Floats, counts: Floats, floors: Floors, floored: Flags, unit: float, handful: int
) -> float:
    """The log-likelihood that (K, d) conditional variances gain from rounding or by chance.

    - On a grid, a narrow density sums to more than one. The surplus is taken back.
    - Fewer than ``handful`` rows can be close together by chance, so they gain nothing for being
      narrower than the other components, only for being far from them.
    - A component on a floor or finer than the grid must gain clearly more than it costs by BIC.
    - An empty component is worse than almost any use of it.
    """
    few, own = counts < handful * unit, ~floors.redundant
    ratios = variances / floors.resolution**2
    # Given the other features, many rows of a continuous one may truly lie closer than its steps.
    genuine = (variances > 4 * floors.variances) & ~(floors.discrete | few[:, None])
    ratios = np.maximum(ratios, 4 * genuine).compress(own, axis=1)
    # Fresh arrays all have one layout, so the kernel is compiled once.
    return sum_penalties(
        ratios, floors.gridded[own], counts + 0.0, few, floored.copy(), float(unit)
    )
