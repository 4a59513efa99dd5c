"""Every kernel, written plainly for any array namespace. The others are tested against these."""

import sys
from types import ModuleType

import numpy as np
from scipy import special

from daskmix.core.arrays import LARGEST_VALUE, Array, Floats
from daskmix.kernels import kernels_for
from daskmix.kernels.missing import condition_in_batches

HAS_FLOAT32 = False
condition_correlated = condition_in_batches


def namespace(array: Array) -> ModuleType:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules[type(array).__module__.partition(".")[0]]  # CuPy does not declare its own


def to_host(array: Array) -> np.ndarray:
    return array.get() if hasattr(array, "get") else np.from_dlpack(array, device="cpu")


def feature_major(rows: Array) -> tuple[Array, bool]:
    xp = namespace(rows)
    x = xp.astype(rows.T, xp.float64)
    return x, bool(xp.all(xp.abs(x) < LARGEST_VALUE))


def squared_distances(x: Array, centres: Floats, precision_factors: Floats, scale: float) -> Array:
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
    xp = namespace(values)
    joint = values + xp.asarray(offsets[:, None])
    peak = xp.max(joint, axis=0)
    possible = peak > -np.inf
    below_peak = joint - xp.where(possible, peak, 0.0)
    ratios = xp.where(below_peak > cutoff, xp.exp(below_peak), 0.0)
    norm = xp.where(possible, xp.sum(ratios, axis=0), 1.0)
    log_norm = peak + xp.log(norm)
    weights = xp.ones_like(norm) if weights is None else weights
    values[...] = ratios * (weights / norm)
    return log_norm, to_host(xp.sum(values, axis=1)), float(xp.sum(log_norm * weights))


def most_likely(values: Array, offsets: Floats) -> Array:
    xp = namespace(values)
    return xp.argmax(values + xp.asarray(offsets[:, None]), axis=0)


def moments(x: Array, weights: Array, anchors: Floats) -> Floats:
    xp = namespace(x)
    grouped = xp.reshape(x, (*anchors.shape[1:], x.shape[1]))
    ones = xp.ones_like(grouped[:, :1, :])
    sums = []
    for k, anchor in enumerate(anchors):
        u = xp.concat([ones, grouped - xp.asarray(anchor[..., None])], axis=1)
        sums.append((u * weights[k, :]) @ xp.matrix_transpose(u))
    return to_host(xp.stack(sums))


def add_lookup(values: Array, table: Floats, codes: Array) -> None:
    xp = namespace(values)
    lines, table = xp.reshape(codes, (-1, values.shape[1])), xp.asarray(table)
    for line in range(lines.shape[0]):
        values += xp.take(table, lines[line, :], axis=1)


def group_sums(weights: Array, basis: Array, codes: Array, levels: int) -> Floats:
    xp = namespace(weights)
    matches = xp.reshape(codes, (-1, weights.shape[1], 1)) == xp.arange(levels)
    indicators = xp.sum(xp.astype(matches, xp.float64), axis=0)
    return to_host((weights[:, None, :] * basis) @ indicators)


def log_factorials(x: Array) -> Array:
    return namespace(x).asarray(special.gammaln(to_host(x) + 1).sum(axis=0))


def factor_distances(
    x: Array, means: Floats, loadings: Floats, precisions: Floats, gains: Floats
) -> tuple[Array, Array]:
    xp, distances, scores = namespace(x), [], []
    for k, mean in enumerate(means):
        centred = x - xp.asarray(mean[:, None])
        scores.append(xp.asarray(gains[k]) @ centred)
        centred -= xp.asarray(loadings[k]) @ scores[k]
        distances.append(xp.asarray(precisions[k]) @ centred**2 + xp.sum(scores[k] ** 2, axis=0))
    return xp.stack(distances), xp.stack(scores)


def stretch(ratios: Array, slopes: Floats) -> tuple[Array, Array]:
    xp = namespace(ratios)
    ratios += 1
    logs = xp.log(ratios)
    return logs, logs * xp.asarray(slopes[:, None])


def damp(responsibilities: Array, stretches: Array, logs: Array) -> tuple[Array, Floats]:
    sums = (responsibilities * logs).sum(axis=1)
    return responsibilities / stretches, kernels_for(logs).to_host(sums)


def observed_distances(x: Array, centres: Floats, precision_factors: Floats, scale: float) -> Array:
    xp, distances = namespace(x), kernels_for(x).squared_distances
    missing, pairs = xp.isnan(x), zip(centres[:, None], precision_factors[:, None], strict=True)
    return xp.concatenate(
        [distances(xp.where(missing, xp.asarray(c.T), x), c, w, scale) for c, w in pairs]
    )


def observed_moments(x: Array, weights: Array, centres: Floats) -> Floats:
    xp, anchors = namespace(x), centres[:, :, None]
    versions = (xp.where(xp.isnan(x), xp.asarray(anchor), x) for anchor in anchors)
    return np.concatenate(
        [
            kernels_for(x).moments(each, weights[k : k + 1], anchors[k : k + 1])
            for k, each in enumerate(versions)
        ]
    )
