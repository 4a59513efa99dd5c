"""Finding how many components the bound supports, by moves on rows in memory.

Coordinate ascent takes thousands of steps to empty a needless component. Deleting it, or merging
it with another, shows in a few steps whether the bound is higher without it.
"""

from collections.abc import Sequence

import numpy as np

from daskmix.families.gaussian.variational import in_use
from daskmix.fitting.moves import Moves
from daskmix.fitting.search import improve
from daskmix.fitting.subset import Subset
from daskmix.fitting.tournament import Entrant, tournament
from daskmix.mixture.model import Model

_GLANCE, _STEPS = 4, 70
_CANDIDATES = 6
_WORTHWHILE = 0.1  # nats


def best_of(models: Sequence[Model], subset: Subset, steps: int = _STEPS) -> Entrant:
    return subset.drive(tournament(models, subset, steps))[0]


def thinned(holder: Entrant, subset: Subset, rng: np.random.Generator) -> Entrant:
    """Delete and merge components, for as long as that raises the merit."""
    while holder.point.model.n_components > 1:
        if not (used := in_use(holder.point.expectation.counts)).all():
            holder = best_of([holder.point.model.take(np.flatnonzero(used))], subset, _GLANCE)
            continue
        moves = Moves(subset, holder.point.model, rng)
        first, *others = moves.removals[:_CANDIDATES]
        rival = best_of([moves.shrunk(first)], subset, _GLANCE)
        if rival.merit <= holder.merit:
            rival = best_of([rival.point.model, *map(moves.shrunk, others)], subset)
            holder = best_of([holder.point.model], subset)  # both have then had their steps
        if rival.merit <= holder.merit:
            break
        holder = rival
    return holder


def enlarged(model: Model, subset: Subset, rng: np.random.Generator) -> Entrant:
    """The best of the likely ways to add one component, which comes last."""
    moves = Moves(subset, model, rng)
    growths = moves.growths()[:_CANDIDATES]
    return best_of(subset.map(moves.grown, growths), subset)


def resized(
    holder: Entrant, subset: Subset, most: int, rng: np.random.Generator, swaps: bool
) -> Entrant:
    """Add components up to ``most``, and remove them, until neither helps.

    With ``swaps``, try also to move a component from one place to another.
    """
    for _ in range(2 * most):
        model, rival, bar = holder.point.model, holder, holder.merit + _WORTHWHILE * subset.unit
        if model.n_components < most:
            rival = enlarged(model, subset, rng)
        if swaps and rival.merit <= bar and model.n_components > 1:
            rival = improve(subset, [holder], _STEPS, rng, persevere=False)[0]
        if rival.merit <= bar:
            break
        holder = thinned(rival, subset, rng)
    return holder
