"""Where, and how much, a set of rows departs from one Gaussian."""

import numpy as np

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
    stacked = np.vstack([*directions, np.eye(len(y))[-1]])
    projections = stacked @ y
    squares = projections * projections
    skewness, kurtosis = (squares * projections) @ shares, (squares * squares) @ shares - 3
    # Two groups side by side flatten the top, and can gain far more than the statistic says.
    flatness = np.maximum(skewness**2 - kurtosis, 0) / 2
    scores = np.log1p(skewness**2 / 12 + kurtosis**2 / 48) - np.log1p(
        -0.999 * np.minimum(flatness, 1) ** 4
    )
    return stacked, scores, kurtosis
