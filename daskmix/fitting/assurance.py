"""Knowing when a search can stop, and when a move is sure to pay.

A move takes one component away and adds another. If every component is worth much, any move that
repays the loss shows in a small subset. If each is worth several times what another would add, no
move can help, and the model leaves little for any other maximum to explain.
"""

from functools import cached_property

import numpy as np

from daskmix.core.errors import DataError
from daskmix.core.queries import together
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.fitting.growths import Growth
from daskmix.fitting.moves import Moves
from daskmix.fitting.points import Point
from daskmix.fitting.subset import Subset
from daskmix.fitting.tournament import entrants
from daskmix.mixture.model import Model

_TRIED = 3
_DEAR = 10**6  # values times components
_VERY_MANY = 32  # components
_UNSEEN = 150.0  # nats of the subset: what a cluster with only a few rows in it might gain
_NOISE = 20.0  # nats
_AMPLE = 5  # rows of a component, for each feature and four more


class Assurance:
    """Figures are in nats of the subset's own likelihood, except the margin."""

    def __init__(self, subset: Subset, point: Point, rng: np.random.Generator) -> None:
        self._subset, self._point, self.moves = subset, point, Moves(subset, point.model, rng)
        fewer = point.model.take(np.arange(1, point.model.n_components))
        self._size = point.model.n_parameters - fewer.n_parameters
        self._beyond_doubt = _UNSEEN + 4 * self._size
        rows = np.median(point.expectation.counts) / subset.unit
        self._ample = rows >= _AMPLE * (len(subset.tile.x) + 4)

    def _change(self, models: list[Model], steps: int) -> float:
        subset = self._subset
        found = subset.drive(entrants(models))
        subset.drive(together([each.advance(steps, subset, False) for each in found]))
        best = max((each.merit for each in found), default=np.inf)
        return (best - subset.merit(self._point)) / subset.unit

    @cached_property
    def _worth(self) -> float:
        """Of the least needed component."""
        subset, moves = self._subset, self.moves
        if self._point.model.degenerate.any() or subset.tile.has(KNOWN_LABELS):
            return 0.0
        return -self._change(subset.map(moves.shrunk, moves.removals[:_TRIED]), 1)

    @cached_property
    def growths(self) -> list[Growth]:
        return self.moves.growths()

    @cached_property
    def _gain(self) -> float:
        """From one more component."""
        try:
            models = self._subset.map(self.moves.grown, self.growths[:_TRIED])
        except DataError:  # the gate is at its limit of size
            return np.inf
        return self._change(models, 3)

    @property
    def _misfits(self) -> bool:
        """Whether one more component gains more than it would by chance."""
        return self._gain >= 1.5 * self._size + 5

    @property
    def margin(self) -> float:
        """What the least needed component is worth on all rows, beyond what the subset may miss."""
        unseen = (1 if self._ample else 2) * self._size + _UNSEEN * (not self._subset.is_all)
        return max(self._worth - unseen, 0.0) * self._subset.unit

    def is_final(self, agreed: bool) -> bool:
        """``agreed`` says that several starts led here.

        Other maxima may be close if the model misfits, or if few rows let it fit their noise.
        """
        if not self._ample:
            spare = agreed * self.margin / self._subset.unit
            return spare > 0 and spare > (16 if self._misfits else 4) * self._gain
        least = _NOISE + 1.5 * self._size if agreed else self._beyond_doubt
        if self._worth <= least:
            return False
        return self._worth > _NOISE + (6 if self._misfits else 3) * self._gain

    def is_likely_final(self) -> bool:
        """Whether a shorter search will do, where a long one would be dear."""
        count = self._point.model.n_components
        if count * self._subset.tile.x.size < _DEAR:
            return False
        if count >= _VERY_MANY and not self._misfits:  # a start would be lucky to place them all
            return True
        return self._worth > self._beyond_doubt and self._worth > 4 * self._gain

    def is_mendable(self) -> bool:
        """Whether one component is clearly lacking, and another could make way for it."""
        return self._misfits and self._gain > 2 * self._worth
