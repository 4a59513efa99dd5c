"""How far two partitions of the same rows agree, and how far a refit has moved from a model."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from daskmix.core.arrays import Floats, Integers
from daskmix.core.tile import Tile
from daskmix.mixture.grouping import Grouping
from daskmix.mixture.model import Model
from daskmix.mixture.predictions import Prediction
from daskmix.model.fitted import FittedMixture
from daskmix.model.summary import numeric_features
from daskmix.model.tables import family_figures


def labels_of(model: Model, tile: Tile, grouping: Grouping | None = None) -> Integers:
    return Prediction(model, ("label",), grouping)(tile)[0]


def contingency_table(
    first: Integers, second: Integers, shape: tuple[int, int], weights: Floats | None = None
) -> Floats:
    """How many rows have each pair of labels."""
    cells = np.bincount(first * shape[1] + second, weights, math.prod(shape))
    return cells.reshape(shape).astype(float)


def adjusted_rand(table: Floats) -> float:
    """Hubert and Arabie's index, from a table of counts: 1 for the same partition, 0 by chance."""
    both, first, second, pairs = (
        float((each * (each - 1)).sum())
        for each in (table, table.sum(axis=1), table.sum(axis=0), table.sum())
    )
    chance, most = first * second / pairs, (first + second) / 2
    return 1.0 if math.isclose(most, chance, rel_tol=1e-12) else (both - chance) / (most - chance)


class MatchedRefit(NamedTuple):
    """A refit, with its groups in the model's order. One with no match has NaN values."""

    figures: Floats
    """(K, figures) the mixing weight, and then the family's figures in the summary."""
    shifts: Floats
    jaccard: Floats
    adjusted_rand: float
    changed: float
    """The fraction of the rows whose label changed."""
    n_groups: int


def match_refit(
    fitted: FittedMixture, tile: Tile, assigned: Integers, other: FittedMixture
) -> MatchedRefit:
    """Match a refit's groups to the model's by the rows that they share, and compare them."""
    grouping, regrouping = fitted.grouping, other.grouping
    mine, theirs = (
        each.prediction("probability")(tile)[0][: each.grouping.n_groups]
        for each in (fitted, other)
    )
    overlap = mine @ theirs.T
    # As a cosine, so that a small group is not drawn to a large one that covers it.
    overlap /= np.sqrt(np.outer((mine**2).sum(axis=1), (theirs**2).sum(axis=1))) + 1e-300
    old, new = linear_sum_assignment(overlap, maximize=True)
    count = len(grouping.labels)
    shifts, jaccard = np.full(count, np.nan), np.zeros(count)
    shifts[old] = _shifts(fitted, other, old, new)
    if fitted.noisy:
        old, new = np.append(old, len(mine)), np.append(new, len(theirs))
    relabelled = labels_of(other.model, tile, regrouping)
    table = contingency_table(assigned, relabelled, (count, len(regrouping.labels)))
    both = table[old, new]
    either = table.sum(axis=1)[old] + table.sum(axis=0)[new] - both
    jaccard[old] = both / np.where(either > 0, either, np.nan)
    counts = regrouping.sum(np.array(other.report.counts))
    found = np.column_stack([counts / counts.sum(), *family_figures(other).values()])
    figures = np.full((count, found.shape[1]), np.nan)
    figures[:, 0] = 0
    figures[old] = found[new]
    changed = 1 - both.sum() / len(tile)
    return MatchedRefit(figures, shifts, jaccard, adjusted_rand(table), changed, len(theirs))


def _shifts(fitted: FittedMixture, other: FittedMixture, old: Integers, new: Integers) -> Floats:
    """The mean square change in the means of numeric features, in standard deviations."""
    if not (numeric := numeric_features(fitted.encoding)):
        return np.full(len(old), np.nan)
    (means, spreads), (moved, _) = (
        each.grouping.moments(*each.components.marginals()) for each in (fitted, other)
    )
    steps = (moved[new] - means[old]) / np.maximum(spreads[old], 1e-100)
    return (steps[:, numeric] ** 2).mean(axis=1)
