"""Keeping variances above zero without depending on the columns' units."""

import math
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.core.profile import Profile
from daskmix.families.structures import Structure

_SMALLEST = 1e-200
_SPIKE_MARGIN = 0.5  # nats a row


class Floors(NamedTuple):
    """(d,) limits on each feature's variance, given the features before it."""

    variances: Floats
    """The floor itself: so far below the data's resolution that it lifts only what is zero."""
    redundant: Flags
    """Features with no variance of their own in all the data. Their floor is no degeneracy."""
    resolution: Floats
    """The typical gap between distinct values."""
    gridded: Flags
    """Features that are rounded to that gap."""
    discrete: Flags
    """Those, and the features with only two or three values."""


def floors_for(profile: Profile, structure: Structure) -> Floors:
    redundant = profile.constant if structure.diagonal else profile.redundant
    # A redundant feature's floor stands well clear of rounding, and is the same in every
    # component, so that it favours none of them.
    deviations = np.where(redundant, 1e-4 * profile.spread, 1e-3 * profile.finest)
    resolution = profile.resolution
    if profile.coarse:
        deviations = np.where(profile.discrete & ~redundant, resolution / 2, deviations)
    if structure.spherical and not redundant.all():
        deviations = np.full_like(deviations, deviations[~redundant].min())
        resolution = np.where(redundant, resolution[~redundant].min(), resolution)
        redundant = np.zeros_like(redundant)
    return Floors(
        np.maximum(deviations**2, _SMALLEST),
        redundant,
        resolution,
        profile.gridded,
        profile.discrete,
    )


def unearned(
    variances: Floats, counts: Floats, floors: Floors, floored: Flags, unit: float, handful: int
) -> float:
    """The log-likelihood that components with these (K, d) conditional variances do not deserve.

    - On a grid, a narrow density sums to more than one. The surplus is taken back.
    - Fewer than ``handful`` rows can be close together by chance, so they earn nothing for being
      narrower than the other components, only for being far from them.
    - A component on a floor or finer than the grid must gain clearly more than it costs by BIC.
    - An empty component is worse than almost any use of it.
    """
    own = ~floors.redundant
    ratio = variances[:, own] / floors.resolution[own] ** 2
    few = counts < handful * unit
    # Given the other features, many rows of a continuous one may truly lie closer than its gaps.
    earned = (variances > 4 * floors.variances) & ~floors.discrete & ~few[:, None]
    ratio = np.where(earned[:, own], np.maximum(ratio, 4), ratio)
    with np.errstate(under="ignore"):
        surplus = np.where(
            ratio < 1 / (2 * math.pi),  # the two quickly converging forms of a theta function
            np.log1p(2 * np.exp(-0.5 / ratio)) - 0.5 * np.log(2 * math.pi * ratio),
            np.log1p(2 * np.exp(-2 * math.pi**2 * ratio)),
        )
    finest = ratio.min(axis=1, initial=np.inf)
    spike = (finest < 1 / 16) | floored & ((finest < 1 / 5) | (counts < handful * unit))
    # On one point that no rounding explains, the rows are a true point mass.
    point = ((ratio < 1e-3) & ~floors.gridded[own]).all(axis=1)
    slab = ((ratio < 1e-3) | (ratio < 1 / 16) & floors.gridded[own]).any(axis=1)
    surplus = surplus.sum(axis=1) + _SPIKE_MARGIN * np.where(point, -2, slab)
    price = unit * (own.sum() + 1) * math.log(max(counts.sum() / unit, 1)) * spike
    if few.any() and not few.all():
        logs = np.log(np.maximum(ratio, 1 / (2 * math.pi)))
        typical = np.average(logs[~few], axis=0, weights=counts[~few])
        narrowness = 0.5 * (np.maximum(typical, logs) - np.log(ratio)).sum(axis=1)
        surplus, price = np.where(few, narrowness, surplus), np.where(few, price / 4, price)
    return float(counts @ surplus + price.sum() + counts.sum() * (counts < 1e-3 * unit).sum())
