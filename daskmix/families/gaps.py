"""Statistics of rows with missing cells."""

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.profile import Profile
from daskmix.core.statistics import Moments
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.gaps import Conditionals, completed, independent_moments


def filled_with_means(tile: Tile, profile: Profile) -> Floats:
    """The features of a tile on the host, with each column's observed mean in its gaps."""
    if not tile.gaps:
        return tile.x
    missing, low = np.isnan(tile.x), profile.low[:, None]
    weights = tile.frequencies[:, None]
    above = np.where(missing, 0, tile.x - low) @ weights / np.maximum(~missing @ weights, 1e-300)
    return np.where(missing, low + above, tile.x)


def completed_moments(
    x: Array, weights: Array, responsibilities: Array, means: Floats, given: Conditionals
) -> Moments:
    """Expected moments about the means. The gaps' own covariance counts by ``responsibilities``."""
    scatter, moments = given.scatter(responsibilities), kernels_for(x).moments
    anchor = means[:, :, None] if scatter.ndim == 2 else means[:, None, :]
    if given.cells is None:
        values = independent_moments(x, weights, means)
    else:
        versions = completed(x, given.cells, given.fills)
        values = np.concatenate([moments(filled, weights[k], anchor[k]) for k, filled in versions])
    values[..., 1:, 1:] += scatter.reshape(*anchor.shape, -1)
    return Moments(values, anchor)


def weighted_fills(x: Array, responsibilities: Array, given: Conditionals) -> Array:
    """(d, rows) with the components' conditional means, averaged, in the gaps."""
    xp = kernels_for(x).namespace(x)
    if given.cells is None:
        return xp.where(xp.isnan(x), xp.asarray(given.fills.T) @ responsibilities, x)
    shares = xp.take(responsibilities, given.cells % x.shape[1], axis=1)
    return next(completed(x, given.cells, xp.sum(shares * given.fills, axis=0, keepdims=True)))[1]
