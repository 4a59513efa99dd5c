"""How far two partitions of the same rows agree, and how far a refit has moved from a model."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from daskmix.core.arrays import Floats, Integers
from daskmix.core.tile import Tile
from daskmix.mixture.model import Model
from daskmix.mixture.predictions import Prediction
from daskmix.model.fitted import FittedMixture
from daskmix.model.summary import numeric_features
from daskmix.model.tables import family_figures


def labels_of(model: Model, tile: Tile) -> Integers:
    return Prediction(model, ("label",))(tile)[0]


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
    """A refit, with its components in the model's order. One with no match has NaN values."""

    figures: Floats
    """(K, figures) the mixing weight, and then the family's figures in the summary."""
    shifts: Floats
    jaccard: Floats
    adjusted_rand: float
    changed: float
    """The fraction of the rows whose label changed."""


def match_refit(
    fitted: FittedMixture, tile: Tile, assigned: Integers, other: Model, counts: Floats
) -> MatchedRefit:
    """Match a refit's components to the model's by the rows that they share, and compare them."""
    model, own, noise = fitted.model, fitted.components.n_components, int(fitted.noisy)
    mine, theirs = (
        each.posterior(tile).assignment[0][: each.n_components - noise] for each in (model, other)
    )
    overlap = mine @ theirs.T
    # As a cosine, so that a small component is not drawn to a large one that covers it.
    overlap /= np.sqrt(np.outer((mine**2).sum(axis=1), (theirs**2).sum(axis=1))) + 1e-300
    old, new = linear_sum_assignment(overlap, maximize=True)
    if noise:
        old, new = np.append(old, own), np.append(new, len(theirs))
    table = contingency_table(
        assigned, labels_of(other, tile), (model.n_components, other.n_components)
    )
    both, jaccard = table[old, new], np.zeros(model.n_components)
    either = table.sum(axis=1)[old] + table.sum(axis=0)[new] - both
    jaccard[old] = both / np.where(either > 0, either, np.nan)
    lines = family_figures(replace(fitted, model=other))
    found = np.column_stack([counts / counts.sum(), *lines.values()])
    figures = np.full((model.n_components, found.shape[1]), np.nan)
    figures[:, 0] = 0
    figures[old] = found[new]
    shifts, pairs = np.full(model.n_components, np.nan), slice(len(old) - noise)
    shifts[old[pairs]] = _shifts(fitted, other, old[pairs], new[pairs])
    return MatchedRefit(figures, shifts, jaccard, adjusted_rand(table), 1 - both.sum() / len(tile))


def _shifts(fitted: FittedMixture, other: Model, old: Integers, new: Integers) -> Floats:
    """The mean square change in the means of numeric features, in standard deviations."""
    if not (numeric := numeric_features(fitted.encoding)):
        return np.full(len(old), np.nan)
    means, spreads = (each[old][:, numeric] for each in fitted.components.marginals())
    moved = other.components.marginals()[0][new][:, numeric]
    return (((moved - means) / np.maximum(spreads, 1e-100)) ** 2).mean(axis=1)
