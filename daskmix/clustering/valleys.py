"""Whether the rows thin out between two groups of components.

Each row of the two groups is placed by its log odds of belonging to one and not the other. That is
one axis whatever the family, the number of features and the shape of the boundary. If the groups
are parts of one cluster, the rows of at least one of them are densest at the boundary, where the
log odds are zero. If they are two clusters, both have a peak away from it.
"""

import numpy as np

from daskmix.core.arrays import Floats

_PLACES = 32  # at which a peak is looked for


def valley_ratio(log_odds: Floats, weights: Floats, unit: float | None, doubt: float) -> float:
    """The density at the boundary over that at the lower peak: 0 for a gap, and 1 for no valley.

    ``doubt`` rows are added at the boundary, so that a few rows cannot make a cluster. A row weighs
    ``unit``, or by default as much as an effective one of its side.
    """
    sides = log_odds > 0, log_odds <= 0
    return max(_side_ratio(np.abs(log_odds[own]), weights[own], unit, doubt) for own in sides)


def _side_ratio(distances: Floats, weights: Floats, unit: float | None, doubt: float) -> float:
    """The least ratio, over all widths, of the rows in the first window to those in the fullest."""
    if not len(distances):
        return 1.0
    order = distances.argsort()
    distances = distances[order]
    below = np.append(0, weights[order].cumsum()) / (unit or weights @ weights / weights.sum())
    widths = 2 ** np.arange(0, np.log2(max(distances[-1], 1)) + 2, 0.5)
    starts = distances[below[1:].searchsorted(below[-1] * np.arange(_PLACES) / _PLACES, "right")]
    ends = distances.searchsorted(starts + widths[:, None], "right")
    peaks = (below[ends] - below[distances.searchsorted(starts)]).max(axis=1)
    return min(float(((below[distances.searchsorted(widths)] + doubt) / peaks).min()), 1.0)
