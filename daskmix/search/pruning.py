"""Dropping components that are small, needless or made of clipped values; merging close ones."""

from itertools import combinations
from typing import cast

import numpy as np

from daskmix.core.arrays import Flags
from daskmix.core.data_summary import DataSummary
from daskmix.core.protocols import Gate
from daskmix.core.queries import together
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.embedding import whitening_matrix
from daskmix.em.loop import converge
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search.moves import Merge, Moves


def prune(
    state: EMState, sample: Subsample, min_weight: float | None, merge_within: float | None
) -> Model | None:
    """Return the model less one component that breaks a rule, or None. The order is kept."""
    model, counts = state.model, state.expectation.counts
    own = model.n_components - sample.family.background
    if own == 1:
        return None
    if (
        not sample.tile.has(KNOWN_LABELS)
        and (clipped := _is_clipped(model, sample.data_summary)[:own]).any()
    ):
        return model.take(np.delete(np.arange(len(counts)), clipped.argmax()))
    if min_weight and counts[:own].min() < min_weight * counts.sum():
        return model.take(np.delete(np.arange(len(counts)), counts[:own].argmin()))
    if cast(Gate, sample.parts[0]).empties and (fewer := _without_needless(model, sample)):
        return fewer
    if merge_within:
        moves = Moves(sample, model, np.random.default_rng(0))
        means, covariances = moves.shapes

        def distance(pair: tuple[int, int]) -> float:
            """Between two means, in the pair's pooled standard deviations."""
            both, offset = list(pair), means[pair[0]] - means[pair[1]]
            pooled = np.average(covariances[both], axis=0, weights=counts[both] + 1e-300)
            # Where the pair has no spread at all, any offset is a long way.
            return float(
                np.linalg.norm(whitening_matrix(pooled + 1e-12 * np.outer(offset, offset)) @ offset)
            )

        recipient, removed = closest = min(combinations(range(own), 2), key=distance)
        if distance(closest) < merge_within:
            return moves.without_component(Merge(removed, recipient, 0.0))
    return None


def _is_clipped(model: Model, data_summary: DataSummary) -> Flags:
    """(K,) whether the rows clipped at one limit make up most of a component."""
    if data_summary.clipped is None:
        return np.zeros(model.n_components, bool)
    responsibilities, counts = model.posterior(data_summary.sample).assignment
    return (responsibilities @ data_summary.clipped.T).max(axis=1, initial=0) > counts / 2


def _without_needless(model: Model, sample: Subsample) -> Model | None:
    """The model less a component, if the prior on the weights makes that objective no lower."""
    moves = Moves(sample, model, np.random.default_rng(0))
    smaller = [moves.without_component(merge) for merge in moves.merges[:4]]
    states = sample.drive(together([evaluate(each) for each in (model, *smaller)]))
    solvers = [AcceleratedEM(state) for state in states[1:]]
    sample.drive(together([converge(each, 0.1 * sample.unit, 30) for each in solvers]))
    best = max((each.state for each in solvers), key=sample.adjusted_objective)
    # A component gains about this much by fitting the noise of a sample.
    slack = 0.01 if sample.is_all_rows else 2 * model.n_parameters / model.n_components
    return (
        best.model
        if sample.adjusted_objective(best) + slack * sample.unit
        > sample.adjusted_objective(states[0])
        else None
    )
