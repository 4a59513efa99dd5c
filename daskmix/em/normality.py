"""Measures of how, and in which directions, a set of rows departs from one Gaussian."""

import math

import numpy as np
from scipy.special import expit, logit

from daskmix.core.arrays import Floats
from daskmix.kernels.eigen import eigh


def non_normal_directions(y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Find the directions in which whitened (r, rows) points show skewness or kurtosis.

    Returns the (m, r) directions, of which the last is the last axis; the log-likelihood for each
    row that a better shape along each could gain (Jarque and Bera's statistic); and the excess
    kurtosis along each.
    """
    probabilities = weights / weights.sum()
    weighted = y * (probabilities * (y * y).sum(axis=0))
    skew = weighted.sum(axis=1)
    directions = [eigh(weighted @ y.T)[1].T, skew / max(np.linalg.norm(skew), 1e-300)]
    lowest_kurtosis = directions[0][0]
    for _ in range(3 if len(y) > 2 else 0):  # eigenvectors are rough; FastICA's step sharpens one
        lowest_kurtosis = (
            y @ (probabilities * (lowest_kurtosis @ y) ** 2 * (lowest_kurtosis @ y))
            - 3 * lowest_kurtosis
        )
        lowest_kurtosis /= max(np.linalg.norm(lowest_kurtosis), 1e-300)
    stacked = np.vstack([*directions, lowest_kurtosis, np.eye(len(y))[-1]])
    return stacked, *non_normality(stacked @ y, probabilities)


def non_normality(projections: Floats, probabilities: Floats) -> tuple[Floats, Floats]:
    """The non-normality scores and excess kurtoses of (m, rows) standardised values."""
    squares = projections * projections
    skewness = (squares * projections) @ probabilities
    kurtosis = (squares * squares) @ probabilities - 3
    # Two groups side by side flatten the top, and can gain far more than the statistic says.
    flatness = np.maximum(skewness**2 - kurtosis, 0) / 2
    scores = np.log1p(skewness**2 / 12 + kurtosis**2 / 48) - np.log1p(
        -0.999 * np.minimum(flatness, 1) ** 4
    )
    return scores, kurtosis


def overlapping_pair(values: Floats, weights: Floats) -> tuple[Floats, float]:
    """Fit two Gaussians of one variance to standardised values, by their first four moments.

    Returns each row's responsibility for the smaller, and the rough log-likelihood gain per row.
    The variance a between them solves 2 a^3 + kurtosis a = skewness^2 (Pearson 1894).
    """
    cubes = values * values * values * (weights / weights.sum())
    skewness, kurtosis = float(cubes.sum()), float(cubes @ values) - 3
    between = min(max(np.roots([2, 0, kurtosis, -(skewness**2)]).real.max(), 0.3), 0.95)
    asymmetry = skewness / between**1.5
    small = (1 - abs(asymmetry) / math.hypot(asymmetry, 2)) / 2
    separation = math.copysign(math.sqrt(between / max(small * (1 - small), 1e-12)), asymmetry)
    odds = separation * (values - separation * (0.5 - small)) / (1 - between) + logit(
        max(small, 1e-12)
    )
    return expit(odds), skewness**2 / 12 + kurtosis**2 / 48 if kurtosis < 0 else 0.0
