"""Statistics of rows with missing values."""

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.data_summary import DataSummary
from daskmix.core.statistics import Assignment, Moments
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.interface import Conditionals
from daskmix.kernels.missing import completed_rows


def fill_with_means(tile: Tile, assignment: Assignment, data_summary: DataSummary) -> Floats:
    """The features of a tile on the host, with its components' mean for each missing value."""
    if not tile.gaps:
        return tile.x
    missing, low = np.isnan(tile.x), data_summary.low[:, None]
    # A trace of every row serves a component, or a row, that has nothing else.
    shares = (assignment.responsibilities + 1e-30 * tile.frequencies).T
    shares = tile.frequencies[:, None] if data_summary.pooled_fills else shares
    above = np.where(missing, 0, tile.x - low) @ shares / np.maximum(~missing @ shares, 1e-300)
    return np.where(missing, low + above @ shares.T / shares.sum(axis=1), tile.x)


def completed_moments(
    weights: Array, responsibilities: Array, means: Floats, given: Conditionals
) -> Moments:
    anchor = means[:, :, None] if given.cells is None else means[:, None, :]
    return Moments(given.moments(weights, responsibilities), anchor)


def weighted_fills(x: Array, responsibilities: Array, given: Conditionals) -> Array:
    """(d, rows) with the components' conditional means, averaged, for the missing values."""
    xp, fills = kernels_for(x).namespace(x), given.fills()
    if given.cells is None:
        return xp.where(xp.isnan(x), xp.asarray(fills.T) @ responsibilities, x)
    own = xp.take(responsibilities, given.cells % x.shape[1], axis=1)
    return next(completed_rows(x, given.cells, xp.sum(own * fills, axis=0, keepdims=True)))[1]
