"""Statistics and parameters as plain vectors, so that solvers need know nothing of families.

With s the statistics and n(model) the natural parameters, n . s is the expected log joint density.
Solvers use only such products, which no change of the columns' units alters.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.statistics import Counts, Statistics
from daskmix.em.state import EMState
from daskmix.mixture.model import Model


class Coordinates:
    """Converts statistics and parameters to vectors, with moments about one state's anchors."""

    def __init__(self, origin: EMState) -> None:
        self._like = origin.expectation.statistics
        ends = accumulate((each.values.size for each in self._like), initial=0)
        self._places = [slice(*pair) for pair in pairwise(ends)]
        self.size = self._places[-1].stop
        self._magnitude = 0.0
        leaves = [leaf for each in self._like for leaf in each.leaves()]
        # The statistics of a user's discrete family may be of either sign.
        counted = [isinstance(each, Counts) and each.values.min(initial=0) >= 0 for each in leaves]
        self.counts = np.flatnonzero(np.repeat(counted, [each.values.size for each in leaves]))
        """The places of the statistics that are ``Counts``."""

    def flatten(self, statistics: Sequence[Statistics]) -> Floats:
        """The statistics of all the terms as one vector."""
        pairs = zip(statistics, self._like, strict=True)
        return np.concatenate([each.about(like).ravel() for each, like in pairs])

    def unflatten(self, vector: Floats) -> list[Statistics]:
        pairs = zip(self._like, self._places, strict=True)
        return [like.with_values(vector[place]) for like, place in pairs]

    def natural(self, model: Model) -> Floats:
        """The model's natural parameters as one vector, laid out like the statistics."""
        pairs = zip(model.terms, self._like, strict=True)
        return np.concatenate([term.natural(like).ravel() for term, like in pairs])

    def is_too_far(self, natural: Floats, statistics: Floats) -> bool:
        """Whether a state lies so far from the anchors that its products would lose digits."""
        magnitude = float(np.abs(natural) @ np.abs(statistics))
        self._magnitude = min(self._magnitude or magnitude, magnitude)
        return not magnitude <= 100 * self._magnitude
