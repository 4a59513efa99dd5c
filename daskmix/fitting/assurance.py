"""Knowing when a search can stop.

A move takes one component away and adds another. If every component is worth several times what
another would add, no move can help, and the model leaves little for any other maximum to explain.
"""

import numpy as np

from daskmix.core.queries import together
from daskmix.fitting.moves import Moves
from daskmix.fitting.points import Point
from daskmix.fitting.subset import Subset
from daskmix.fitting.tournament import entrants
from daskmix.mixture.model import Model

_TRIED = 3
_SAFETY = 4.0  # squared if the model misfits, as other maxima may then be close
_UNSEEN = 150.0  # nats of the subset: what a cluster with only a few rows in it might gain


def margin(subset: Subset, point: Point, rng: np.random.Generator) -> float:
    """The nats that the least needed component is worth, or 0 if that assures nothing."""
    if point.model.degenerate.any() or subset.tile.known_labels is not None:
        return 0.0

    def change(models: list[Model], steps: int) -> float:
        found = subset.drive(entrants(models))
        subset.drive(together([each.advance(steps, subset, False) for each in found]))
        return max((each.merit for each in found), default=np.inf) - subset.merit(point)

    moves, size = (
        Moves(subset, point.model, rng),
        point.model.n_parameters / point.model.n_components,
    )
    worth = -change(subset.map(moves.shrunk, moves.removals[:_TRIED]), 1)
    spare = worth - (2 * size + (0 if subset.is_all else _UNSEEN)) * subset.unit
    if not spare > 0:
        return 0.0
    gain = change(subset.map(moves.grown, moves.growths()[:_TRIED]), 3)
    chance = gain < (1.5 * size + 5) * subset.unit
    return worth if spare > (_SAFETY if chance else _SAFETY**2) * gain else 0.0
