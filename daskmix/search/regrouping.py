"""Starts that free rows from components that have fitted them too closely.

A component with few rows for its parameters explains its own rows far better than any others, so
EM never moves a row that it was given by mistake.
"""

from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.core.data_summary import DataSummary
from daskmix.core.tile import Tile
from daskmix.em.subsample import Subsample
from daskmix.families.gaussian.family import Gaussian
from daskmix.gates.constant import Constant
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.starts import centres_of


def by_folds(subsample: Subsample, responsibilities: Floats, rng: np.random.Generator) -> Model:
    """The model after each fold of the rows is reassigned by components fitted without it."""
    responsibilities = responsibilities.copy()
    folds = rng.permutation(len(subsample.tile)) % tuning.FOLDS
    for fold in [*range(tuning.FOLDS)] * 2:
        rows = np.flatnonzero(folds == fold)
        responsibilities[:, rows] = 0
        posterior = subsample.model_from(responsibilities, 1).posterior(subsample.tile.take(rows))
        responsibilities[:, rows] = posterior.assignment.responsibilities
    return subsample.model_from(responsibilities)


def by_distance(subsample: Subsample, responsibilities: Floats, y: Floats, small: Flags) -> Model:
    """The model after the ``small`` components trade rows as if they had the typical shape.

    ``y`` holds the rows, whitened by that shape. Each goes to the component that predicts it best
    from its other rows.
    """
    weights, own = subsample.tile.frequencies, len(small) - subsample.family.background
    responsibilities, owners = responsibilities.copy(), responsibilities.argmax(axis=0)
    inside = np.flatnonzero(owners < own)
    y, weights, owners = y.take(inside, axis=1), weights[inside], owners[inside]
    for _ in range(tuning.REGROUPINGS * bool(len(inside))):
        counts = np.bincount(owners, weights, own) + 1e-300
        centres = np.ascontiguousarray(centres_of(y, weights, owners, own))
        distances = kernels_for(y).squared_distances(y, centres, np.ones(centres.shape), 1.0)
        others = np.maximum(1 - weights / counts[owners], 0.5)
        distances[owners, np.arange(len(owners))] /= others**2
        variances = 1 + 1 / np.maximum(np.bincount(owners, minlength=own), 1)[:, None]
        costs = distances / variances + len(y) * np.log(variances) - 2 * np.log(counts)[:, None]
        nearest = costs.argmin(axis=0)
        moved = small[owners] | small[nearest]
        owners = np.where(moved, nearest, owners)
        responsibilities[:, inside[moved]] = 0
        responsibilities[owners[moved], inside[moved]] = weights[moved]
    return subsample.model_from(responsibilities)


def simplified(subsample: Subsample, covariance_type: str) -> Subsample:
    """The embedded rows, for Gaussians with too few parameters to fit their own rows closely."""
    z, whole = subsample.embedding, subsample.data_summary
    tile = Tile(z, subsample.foreground_weights)
    summary = DataSummary(tile, whole.rows, whole.total_weight, z.min(axis=1), z.max(axis=1))
    parts = Constant(), Gaussian(covariance_type)
    return replace(subsample, parts=parts, data_summary=summary, tile=tile)
