"""Where, and how much, a set of rows departs from one Gaussian."""

import math

import numpy as np
from scipy.special import expit, logit

from daskmix.core.arrays import Floats


def departures(y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The directions in which whitened (r, rows) points show skewness or kurtosis.

    Returns (m, r) directions, of which the last is the last axis; the log-likelihood a row that a
    better shape along each could gain (Jarque and Bera's statistic); and their excess kurtosis.
    """
    shares = weights / weights.sum()
    pull = y * (shares * (y * y).sum(axis=0))
    skew = pull.sum(axis=1)
    directions = [np.linalg.eigh(pull @ y.T)[1].T, skew / max(np.linalg.norm(skew), 1e-300)]
    flattest = directions[0][0]
    for _ in range(3 * (len(y) > 2)):  # eigenvectors are rough; FastICA's step sharpens one
        flattest = y @ (shares * (flattest @ y) ** 2 * (flattest @ y)) - 3 * flattest
        flattest /= max(np.linalg.norm(flattest), 1e-300)
    stacked = np.vstack([*directions, flattest, np.eye(len(y))[-1]])
    return stacked, *abnormality(stacked @ y, shares)


def abnormality(projections: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """The scores and excess kurtoses of ``departures``, for (m, rows) standardised values."""
    squares = projections * projections
    skewness, kurtosis = (squares * projections) @ shares, (squares * squares) @ shares - 3
    # Two groups side by side flatten the top, and can gain far more than the statistic says.
    flatness = np.maximum(skewness**2 - kurtosis, 0) / 2
    scores = np.log1p(skewness**2 / 12 + kurtosis**2 / 48) - np.log1p(
        -0.999 * np.minimum(flatness, 1) ** 4
    )
    return scores, kurtosis


def overlapping_pair(values: Floats, weights: Floats) -> tuple[Floats, float]:
    """Fit two Gaussians of one variance to standardised values, by their first four moments.

    Returns each row's share in the smaller, and roughly the log-likelihood a row that they gain.
    The variance a between them solves 2 a^3 + kurtosis a = skewness^2 (Pearson 1894).
    """
    cubes = values * values * values * (weights / weights.sum())
    skewness, kurtosis = float(cubes.sum()), float(cubes @ values) - 3
    between = min(max(np.roots([2, 0, kurtosis, -(skewness**2)]).real.max(), 0.3), 0.95)
    lean = skewness / between**1.5
    small = (1 - abs(lean) / math.hypot(lean, 2)) / 2
    apart = math.copysign(math.sqrt(between / max(small * (1 - small), 1e-12)), lean)
    odds = apart * (values - apart * (0.5 - small)) / (1 - between) + logit(max(small, 1e-12))
    return expit(odds), (skewness**2 / 12 + kurtosis**2 / 48) * (kurtosis < 0)
