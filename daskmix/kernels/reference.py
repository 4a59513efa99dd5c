"""Every kernel, written plainly for any array namespace. The others are tested against these.

Arrays with a ``rows`` axis live wherever the data does. Parameters, and results without a
``rows`` axis, are NumPy arrays on the host.
"""

import sys
from typing import Any

import numpy as np
from scipy import special

from daskmix.core.arrays import LARGEST_VALUE, Array, Floats
from daskmix.kernels import kernels_for
from daskmix.kernels.missing import condition_in_batches

condition_correlated = condition_in_batches


def namespace(array: Array) -> Any:
    """The module whose functions work on ``array``."""
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules[type(array).__module__.partition(".")[0]]  # CuPy does not declare its own


def to_host(array: Array) -> Any:
    """The array as a NumPy array."""
    return array.get() if hasattr(array, "get") else np.from_dlpack(array, device="cpu")


def feature_major(rows: Array) -> tuple[Array, bool]:
    """Copy (rows, d) values to (d, rows) float64. True says that none is NaN or too large."""
    xp = namespace(rows)
    x = xp.astype(rows.T, xp.float64)
    return x, bool(xp.all(xp.abs(x) < LARGEST_VALUE))


def squared_distances(x: Array, centres: Floats, precision_factors: Floats, scale: float) -> Array:
    """(K, rows) values of ``scale * |W (x - centre)|^2``.

    ``precision_factors`` holds each W: (K, d, d) and lower triangular, or (K, d) for a diagonal.
    """
    xp = namespace(x)
    distances = []
    for centre, precision_factor in zip(centres, precision_factors, strict=True):
        centred, factor = x - xp.asarray(centre[:, None]), xp.asarray(precision_factor)
        whitened = factor @ centred if precision_factor.ndim == 2 else factor[:, None] * centred
        distances.append(scale * xp.sum(whitened * whitened, axis=0))
    return xp.stack(distances)


def normalize(
    values: Array, offsets: Floats, weights: Array | None, cutoff: float, by_row: bool
) -> tuple[Array, Floats, float]:
    """Turn the (K, rows) log joint ``values + offsets`` into weighted responsibilities, in place.

    A component whose log joint is not above the row's best plus ``cutoff`` gets exactly zero.
    Returns each row's log density (only if ``by_row``), the (K,) sums of the responsibilities,
    and the weighted sum of the log densities.
    """
    xp = namespace(values)
    joint = values + xp.asarray(offsets[:, None])
    peak = xp.max(joint, axis=0)
    possible = peak > -np.inf
    gaps = joint - xp.where(possible, peak, 0.0)
    shares = xp.where(gaps > cutoff, xp.exp(gaps), 0.0)
    norm = xp.where(possible, xp.sum(shares, axis=0), 1.0)
    log_norm = peak + xp.log(norm)
    weights = xp.ones_like(norm) if weights is None else weights
    values[...] = shares * (weights / norm)
    return log_norm, to_host(xp.sum(values, axis=1)), float(xp.sum(log_norm * weights))


def most_likely(values: Array, offsets: Floats) -> Array:
    """(rows,) int64 positions of the first largest of the (K, rows) ``values + offsets``."""
    xp = namespace(values)
    return xp.argmax(values + xp.asarray(offsets[:, None]), axis=0)


def moments(x: Array, weights: Array, anchors: Floats) -> Floats:
    """The values of ``Moments`` for (K, rows) weights and (K, 1, d) or (K, d, 1) anchors."""
    xp = namespace(x)
    grouped = xp.reshape(x, (*anchors.shape[1:], x.shape[1]))
    ones = xp.ones_like(grouped[:, :1, :])
    sums = []
    for k, anchor in enumerate(anchors):
        u = xp.concat([ones, grouped - xp.asarray(anchor[..., None])], axis=1)
        sums.append((u * weights[k, :]) @ xp.matrix_transpose(u))
    return to_host(xp.stack(sums))


def add_lookup(values: Array, table: Floats, codes: Array) -> None:
    """Add to (K, rows) values the column of a (K, levels) table that each row's code names.

    Here and in ``group_sums``, ``codes`` is (rows,), or (c, rows) if each row has several.
    """
    xp = namespace(values)
    lines, table = xp.reshape(codes, (-1, values.shape[1])), xp.asarray(table)
    for line in range(lines.shape[0]):
        values += xp.take(table, lines[line, :], axis=1)


def group_sums(weights: Array, basis: Array, codes: Array, levels: int) -> Floats:
    """(m, p, levels) sums of (m, rows) weights times a (p, rows) basis, over each code's rows."""
    xp = namespace(weights)
    matches = xp.reshape(codes, (-1, weights.shape[1], 1)) == xp.arange(levels)
    indicators = xp.sum(xp.astype(matches, xp.float64), axis=0)
    return to_host((weights[:, None, :] * basis) @ indicators)


def log_factorials(x: Array) -> Array:
    """(rows,) sums of log(x!) over the features of (d, rows) counts."""
    return namespace(x).asarray(special.gammaln(to_host(x) + 1).sum(axis=0))


def factor_distances(
    x: Array, means: Floats, loadings: Floats, precisions: Floats, gains: Floats
) -> tuple[Array, Array]:
    """(K, rows) squared distances of complete rows, and the scores that (K, q, d) gains give."""
    xp, distances, scores = namespace(x), [], []
    for k, mean in enumerate(means):
        centred = x - xp.asarray(mean[:, None])
        scores.append(xp.asarray(gains[k]) @ centred)
        centred -= xp.asarray(loadings[k]) @ scores[k]
        distances.append(xp.asarray(precisions[k]) @ centred**2 + xp.sum(scores[k] ** 2, axis=0))
    return xp.stack(distances), xp.stack(scores)


def stretch(ratios: Array, slopes: Floats) -> tuple[Array, Array]:
    """For Student's t: add 1 to the (K, rows) ratios in place.

    Returns their logarithms, and those times the (K,) slopes.
    """
    xp = namespace(ratios)
    ratios += 1
    logs = xp.log(ratios)
    return logs, logs * xp.asarray(slopes[:, None])


def damp(responsibilities: Array, stretches: Array, logs: Array) -> tuple[Array, Floats]:
    """The responsibilities over the stretches, and the (K,) sums of them times the logs."""
    sums = (responsibilities * logs).sum(axis=1)
    return responsibilities / stretches, kernels_for(logs).to_host(sums)


def observed_distances(x: Array, centres: Floats, precision_factors: Floats, scale: float) -> Array:
    """``squared_distances`` for (K, d) precision factors, over the cells that are not NaN."""
    xp, distances = namespace(x), kernels_for(x).squared_distances
    missing, pairs = xp.isnan(x), zip(centres[:, None], precision_factors[:, None], strict=True)
    return xp.concatenate(
        [distances(xp.where(missing, xp.asarray(c.T), x), c, w, scale) for c, w in pairs]
    )


def observed_moments(x: Array, weights: Array, centres: Floats) -> Floats:
    """Diagonal ``moments`` about (K, d) centres, for which a NaN counts as the centre."""
    xp, anchors = namespace(x), centres[:, :, None]
    versions = (xp.where(xp.isnan(x), xp.asarray(anchor), x) for anchor in anchors)
    return np.concatenate(
        [
            kernels_for(x).moments(each, weights[k : k + 1], anchors[k : k + 1])
            for k, each in enumerate(versions)
        ]
    )
