"""Knowing when a search can stop.

A move takes one component away and adds another. If every component is worth much, any move that
repays the loss shows in a small subset. If each is worth several times what another would add, no
move can help, and the model leaves little for any other maximum to explain.
"""

from functools import cached_property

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


class Assurance:
    def __init__(self, subset: Subset, point: Point, rng: np.random.Generator) -> None:
        self._subset, self._point, self._moves = subset, point, Moves(subset, point.model, rng)
        self._size = point.model.n_parameters / point.model.n_components

    def _change(self, models: list[Model], steps: int) -> float:
        subset = self._subset
        found = subset.drive(entrants(models))
        subset.drive(together([each.advance(steps, subset, False) for each in found]))
        return max((each.merit for each in found), default=np.inf) - subset.merit(self._point)

    @cached_property
    def margin(self) -> float:
        """The nats that the least needed component is worth, beyond what the subset could miss."""
        subset, moves = self._subset, self._moves
        if self._point.model.degenerate.any() or subset.tile.known_labels is not None:
            return 0.0
        worth = -self._change(subset.map(moves.shrunk, moves.removals[:_TRIED]), 1)
        return max(worth - (2 * self._size + _UNSEEN * (not subset.is_all)) * subset.unit, 0.0)

    def is_final(self) -> bool:
        if not self.margin:
            return False
        subset, moves = self._subset, self._moves
        gain = self._change(subset.map(moves.grown, moves.growths()[:_TRIED]), 3)
        chance = gain < (1.5 * self._size + 5) * subset.unit
        return self.margin > (_SAFETY if chance else _SAFETY**2) * gain
