"""Dropping components that are too small or made of clipped values, and merging close ones."""

from itertools import combinations

import numpy as np

from daskmix.fitting.embedding import whitener
from daskmix.fitting.moves import Moves
from daskmix.fitting.points import Point
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model


def pruned(
    point: Point, sample: Subset, min_weight: float | None, merge_within: float | None
) -> Model | None:
    """The model with one component fewer, if one breaks a rule. The others keep their order."""
    model, counts = point.model, point.expectation.counts
    if model.n_components == 1:
        return None
    if (piled := sample.piled(point)).any():
        return model.take(np.delete(np.arange(len(counts)), piled.argmax()))
    if min_weight and counts.min() < min_weight * counts.sum():
        return model.take(np.delete(np.arange(len(counts)), counts.argmin()))
    if merge_within:
        moves = Moves(sample, model, np.random.default_rng(0))
        means, covariances = moves.shapes

        def distance(pair: tuple[int, int]) -> float:
            """Between two means, in the pair's pooled standard deviations."""
            both, offset = list(pair), means[pair[0]] - means[pair[1]]
            pooled = np.average(covariances[both], axis=0, weights=counts[both] + 1e-300)
            # Where the pair has no spread at all, any offset is a long way.
            return float(
                np.linalg.norm(whitener(pooled + 1e-12 * np.outer(offset, offset)) @ offset)
            )

        heir, gone = closest = min(combinations(range(len(counts)), 2), key=distance)
        if distance(closest) < merge_within:
            return sample.model_from(np.delete(moves.without((gone, heir)), gone, axis=0))
    return None
