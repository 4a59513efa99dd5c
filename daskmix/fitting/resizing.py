"""Finding how many components the variational bound supports, by moves on rows in memory.

Coordinate ascent takes thousands of steps to empty a needless component. Deleting it, or merging it
with another, shows in a few steps whether the bound is higher without it.
"""

from collections.abc import Sequence

import numpy as np

from daskmix.families.gaussian.variational import in_use
from daskmix.fitting.moves import Moves
from daskmix.fitting.search import improve
from daskmix.fitting.subset import Subset
from daskmix.fitting.tournament import Entrant, tournament
from daskmix.mixture.model import Model

_FEW_STEPS, _STEPS = 4, 70
_CANDIDATES = 6
_LEAST_GAIN = 0.1  # nats


def best_of(models: Sequence[Model], subset: Subset, steps: int = _STEPS) -> Entrant:
    """The best of the short runs from these models."""
    return subset.drive(tournament(models, subset, steps))[0]


def thinned(incumbent: Entrant, subset: Subset, rng: np.random.Generator) -> Entrant:
    """Delete and merge components for as long as that raises the objective."""
    while incumbent.point.model.n_components > 1:
        if not (used := in_use(incumbent.point.expectation.counts)).all():
            incumbent = best_of(
                [incumbent.point.model.take(np.flatnonzero(used))], subset, _FEW_STEPS
            )
            continue
        moves = Moves(subset, incumbent.point.model, rng)
        first, *others = moves.removals[:_CANDIDATES]
        alternative = best_of([moves.shrunk(first)], subset, _FEW_STEPS)
        if alternative.merit <= incumbent.merit:
            alternative = best_of([alternative.point.model, *map(moves.shrunk, others)], subset)
            # The incumbent gets as many steps, so that the comparison is fair.
            incumbent = best_of([incumbent.point.model], subset)
        if alternative.merit <= incumbent.merit:
            break
        incumbent = alternative
    return incumbent


def enlarged(model: Model, subset: Subset, rng: np.random.Generator) -> Entrant:
    """The best of the likely ways to add one component, which comes last."""
    moves = Moves(subset, model, rng)
    growths = moves.growths()[:_CANDIDATES]
    return best_of(subset.map(moves.grown, growths), subset)


def resized(
    incumbent: Entrant, subset: Subset, most: int, rng: np.random.Generator, swaps: bool
) -> Entrant:
    """Add components up to ``most``, and remove them, until neither helps.

    With ``swaps``, also try to move a component from one place to another.
    """
    for _ in range(2 * most):
        model = incumbent.point.model
        alternative = incumbent
        threshold = incumbent.merit + _LEAST_GAIN * subset.unit
        if model.n_components < most:
            alternative = enlarged(model, subset, rng)
        if swaps and alternative.merit <= threshold and model.n_components > 1:
            alternative = improve(subset, [incumbent], _STEPS, rng, persevere=False)[0]
        if alternative.merit <= threshold:
            break
        incumbent = thinned(alternative, subset, rng)
    return incumbent
