"""Finding how many components the variational bound supports, by moves on rows in memory.

Coordinate ascent takes thousands of steps to empty a needless component. Deleting it, or merging it
with another, shows in a few steps whether the bound is higher without it.
"""

from collections.abc import Sequence

import numpy as np

from daskmix.em.subsample import Subsample
from daskmix.families.gaussian.variational import in_use
from daskmix.mixture.model import Model
from daskmix.search.moves import Moves
from daskmix.search.multistart import Search
from daskmix.search.race import ShortRun, race
from daskmix.search.rare_rows import coreset

_FEW_STEPS, _STEPS = 4, 70
_CANDIDATES = 6
_LEAST_GAIN = 0.1  # nats


def best_run(models: Sequence[Model], subsample: Subsample, steps: int = _STEPS) -> ShortRun:
    """The best of the short runs from these models."""
    return race(models, subsample, steps)[0]


def remove_components(
    incumbent: ShortRun, subsample: Subsample, rng: np.random.Generator
) -> ShortRun:
    """Delete and merge components for as long as that raises the objective."""
    while incumbent.state.model.n_components > 1:
        if not (used := in_use(incumbent.state.expectation.counts)).all():
            incumbent = best_run(
                [incumbent.state.model.take(np.flatnonzero(used))], subsample, _FEW_STEPS
            )
            continue
        moves = Moves(subsample, incumbent.state.model, rng)
        first, *others = moves.merges[:_CANDIDATES]
        alternative = best_run([moves.without_component(first)], subsample, _FEW_STEPS)
        if alternative.adjusted_objective <= incumbent.adjusted_objective:
            alternative = best_run(
                [alternative.state.model, *map(moves.without_component, others)], subsample
            )
            # The incumbent gets as many steps, so that the comparison is fair.
            incumbent = best_run([incumbent.state.model], subsample)
        if alternative.adjusted_objective <= incumbent.adjusted_objective:
            break
        incumbent = alternative
    return incumbent


def add_component(model: Model, subsample: Subsample, rng: np.random.Generator) -> ShortRun:
    """The best of the likely ways to add one component, which comes last."""
    moves = Moves(coreset(subsample, model, rng), model, rng)
    proposals = moves.splits[:_CANDIDATES]
    return best_run(subsample.map(moves.with_component, proposals), subsample)


def adjust_components(
    incumbent: ShortRun, subsample: Subsample, most: int, rng: np.random.Generator, swaps: bool
) -> ShortRun:
    """Add components up to ``most``, and remove them, until neither helps.

    With ``swaps``, also try to move a component from one place to another.
    """
    for _ in range(2 * most):
        model = incumbent.state.model
        alternative = incumbent
        threshold = incumbent.adjusted_objective + _LEAST_GAIN * subsample.unit
        if model.n_components < most:
            alternative = add_component(model, subsample, rng)
        if swaps and alternative.adjusted_objective <= threshold and model.n_components > 1:
            alternative = Search(rng, _STEPS).improve(subsample, [incumbent])[0]
        if alternative.adjusted_objective <= threshold:
            break
        incumbent = remove_components(alternative, subsample, rng)
    return incumbent
