"""Rows as points without units or missing values, in which starts and moves measure distance."""

from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.core.data_summary import DataSummary
from daskmix.core.tile import Tile
from daskmix.em.normality import non_normality
from daskmix.kernels.eigen import eigh

_MOST_DIMENSIONS = 64
_MOST_INDICATORS = 8
_DONORS = 256
_ROWS_FOR_AXES = 4096
# Nats by which an axis must depart from a Gaussian to be kept as it is.
_CLEARLY_NON_NORMAL = 20.0


def embed(
    tile: Tile,
    data_summary: DataSummary,
    shared_units: bool,
    skewed: Flags,
    responsibilities: Floats | None,
) -> Floats:
    """(r, rows) standardised features, or their leading axes if they are many.

    With ``shared_units`` all the features get the same scale. Amounts and counts that are marked as
    ``skewed`` are put on a log scale. A missing value becomes its component's mean if there are
    ``responsibilities``, and is otherwise taken from a similar row.
    """
    if (skewed := skewed & (data_summary.low >= 0)).any():
        x, amounts = tile.x.copy(), tile.x[skewed]
        least = np.where(amounts > 0, amounts, np.inf).min(axis=1, keepdims=True)
        x[skewed] = np.arcsinh(
            amounts / np.maximum(least, 1e-300 * data_summary.high[skewed, None])
        )
        tile = replace(tile, x=x)
    x, varying = tile.x, ~data_summary.constant
    if any(data_summary.levels) and varying.any():
        x = _with_indicators(tile, data_summary)
    elif varying.any() and not varying.all():
        x = x[varying]
    middle = np.sort(x[:, :_ROWS_FOR_AXES], axis=1)
    present = (~np.isnan(middle)).sum(axis=1)
    z = x - middle[np.arange(len(x)), present // 2 - (present > 1)][:, None]
    if tile.gaps and responsibilities is not None:
        missing, shares = np.isnan(z), responsibilities / responsibilities.sum(axis=0)
        z[missing] = 0
        means = z @ responsibilities.T / np.maximum(~missing @ responsibilities.T, 1e-300)
        z[missing] = (means @ shares)[missing]
    elif tile.gaps:
        _fill_from_neighbours(z)
    # About the median, which is within a standard deviation of the mean, little cancels.
    means, squares = z.mean(axis=1), np.vecdot(z, z) / z.shape[1]
    variances = (
        squares.mean() - means.mean() ** 2 if shared_units else (squares - means**2)[:, None]
    )
    z /= _nonzero(np.sqrt(np.maximum(variances, 0)))
    return np.ascontiguousarray(leading_axes(z, _MOST_DIMENSIONS))


def _fill_from_neighbours(z: Floats) -> None:
    """Give each missing value that of the nearest of a few rows that have one, in place.

    A common value, such as the median, would make clusters of its own between the real ones.
    """
    missing = np.isnan(z)
    z[missing] = 0
    incomplete, seen = np.flatnonzero(missing.any(axis=0)), 1.0 * ~missing
    scaled = scale_by_quartiles(z).clip(-1e6, 1e6)
    donors, given, values = scaled[:, :_DONORS].T, seen[:, :_DONORS].T, z[:, :_DONORS].copy()
    for rows in np.array_split(incomplete, len(incomplete) // _ROWS_FOR_AXES + 1):
        own, known = scaled[:, rows], seen[:, rows]
        squares = known.T @ (donors * donors).T - 2 * own.T @ donors.T + (own * own).T @ given.T
        shared = known.T @ given.T
        distances = np.where(shared > 0, squares / np.maximum(shared, 1), 1e100)
        for j, lacking in enumerate(missing[:, rows]):
            nearest = (distances[lacking] + 1e200 * (1 - given[:, j])).argmin(axis=1)
            z[j, rows[lacking]] = values[j, nearest]


def leading_axes(z: Floats, count: int) -> Floats:
    """Reduce to ``count`` axes: the least Gaussian ones of ``z``, and principal axes of the rest.

    Principal axes alone would miss groups that differ in only one standardised column.
    """
    if len(z) <= count:
        return z
    from sklearn.utils.extmath import randomized_svd

    few = z[:, :_ROWS_FOR_AXES] - z[:, :_ROWS_FOR_AXES].mean(axis=1, keepdims=True)
    rows = few.shape[1]
    scores, _ = non_normality(
        few / _nonzero(few.std(axis=1, keepdims=True)), np.full(rows, 1 / rows)
    )
    non_normal = np.argsort(-scores, kind="stable")[: count // 4]
    non_normal = non_normal[scores[non_normal] * rows > _CLEARLY_NON_NORMAL]
    few[non_normal] = 0
    axes, lengths, _ = randomized_svd(few, count - len(non_normal), n_iter=3, random_state=0)
    return np.vstack([z[non_normal], axes.T[lengths >= 1e-7 * lengths[0]][::-1] @ z])


def _with_indicators(tile: Tile, data_summary: DataSummary) -> Floats:
    """The features, with each categorical one as indicators of its commonest levels."""
    columns = []
    for values, levels, constant in zip(
        tile.x, data_summary.levels, data_summary.constant, strict=True
    ):
        if levels and not constant:
            counts = np.bincount(values[~np.isnan(values)].astype(int), minlength=len(levels))
            chosen = np.argsort(-counts, kind="stable")[
                : _MOST_INDICATORS if len(levels) > 2 else 1
            ]
            columns += [np.where(np.isnan(values), np.nan, values == level) for level in chosen]
        elif not constant:
            columns.append(values)
    return np.array(columns)


def _nonzero(scale: Floats) -> Floats:
    return np.where(scale > 0, scale, 1)


def scale_by_range(z: Floats) -> Floats:
    """Rescale each axis to the same range, which plays down those that are mostly constant."""
    return z / _nonzero(np.ptp(z, axis=1, keepdims=True))


def scale_by_quartiles(z: Floats) -> Floats:
    """Rescale each axis by the spread of its middle half, which no outlier changes."""
    rows = min(z.shape[1], _ROWS_FOR_AXES)
    ordered = np.sort(z[:, :rows], axis=1)
    spread = ordered[:, rows * 3 // 4] - ordered[:, rows // 4]
    return z / np.where(spread > 0, spread, 1)[:, None]


def whitening_matrix(covariance: Floats) -> Floats:
    """The (s, r) matrix that whitens a covariance, with the widest axis last and none flat."""
    values, vectors = eigh(covariance)
    kept = values > max(1e-13 * values[-1], 1e-250)
    return (vectors[:, kept] / np.sqrt(values[kept])).T if kept.any() else vectors.T


def whiten(z: Floats) -> Floats:
    """Centre (r, rows) points, and transform them to have the identity as their covariance."""
    centred = z - z.mean(axis=1, keepdims=True)
    return whitening_matrix(centred @ centred.T / z.shape[1]) @ centred
