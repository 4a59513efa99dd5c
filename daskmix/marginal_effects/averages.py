"""The average shares and slopes over the rows, and their derivatives in the gate's coefficients.

With p a row's weights and v the change in its logits along a covariate, the weights change by
s = p (v - p . v). A group's share P and slope S are sums of those of its components.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from daskmix.core.arrays import Floats
from daskmix.core.tile import Tile
from daskmix.engine.reduction import Answers
from daskmix.gates.averaging import average_softmax, only
from daskmix.kernels.design import Design
from daskmix.marginal_effects.sweeps import Sweep
from daskmix.mixture.grouping import Grouping

_MOST_WORK, _MOST_VALUES = 2**26, 2**22  # of derivatives: for one sweep, and held at once
_FEWEST_ROWS = 1024


@dataclass(frozen=True)
class Averages:
    """The query for each sweep's (K, m + 1) weighted sums: of the weights, and lastly the slope."""

    coefficients: Floats
    sweeps: Sequence[Sweep]

    @property
    def width(self) -> int:
        return 4 * len(self.coefficients)

    def __call__(self, tile: Tile) -> Answers:
        design, weights = Design(tile), tile.frequencies
        priors = special.softmax(design.apply(self.coefficients), axis=0)

        def sums(sweep: Sweep) -> Floats:
            others = design.apply(self.coefficients - only(self.coefficients, sweep.columns))
            shares = average_softmax(sweep.logits(self.coefficients), others, weights)
            slopes = np.zeros(len(shares))
            if sweep.slope:
                moves = self.coefficients[:, sweep.columns] @ sweep.slope.change(tile)
                slopes = _slopes(priors, moves) @ weights
            return np.column_stack([shares, slopes])

        return Answers(map(sums, self.sweeps))


def _slopes(priors: Floats, moves: Floats) -> Floats:
    return priors * (moves - (priors * moves).sum(axis=0))


class Jacobians:
    """(G, K, q) derivatives of the groups' averages, over as much of a sample as is affordable."""

    def __init__(self, coefficients: Floats, grouping: Grouping, sweep: Sweep, sample: Tile):
        self._coefficients, self._sum, self._sweep = coefficients, grouping.sum, sweep
        self._members = grouping.sum(np.eye(len(coefficients)))[:, :, None]
        values = min(_MOST_WORK // len(sweep.values), _MOST_VALUES)
        rows = max(values // self._members.size, _FEWEST_ROWS)
        self._tile = sample.take(slice(rows)).with_total_weight(1)
        self._design = Design(self._tile)

    def _moves(self, priors: Floats) -> Floats:
        """(G, K, rows) the derivatives of P in the logits, times the rows' weights."""
        return (self._members - self._sum(priors)[:, None]) * (priors * self._tile.frequencies)

    def _sums(self, values: Floats) -> Floats:
        sums = self._design.sums(values.reshape(-1, len(self._tile)))
        return sums.reshape(*values.shape[:2], -1)

    def of_shares(self, places: Sequence[int]) -> Iterator[Floats]:
        """Those of the shares, at each of the given places among the sweep's values."""
        sweep, coefficients = self._sweep, self._coefficients
        others = self._design.apply(coefficients - only(coefficients, sweep.columns))
        logits = sweep.logits(coefficients)
        for place in places:
            sums = self._sums(self._moves(special.softmax(others + logits[:, place, None], axis=0)))
            sums[:, :, sweep.columns] = sums[:, :, :1] * sweep.design_at(place)
            yield sums

    def of_slopes(self) -> Floats:
        sweep, weights = self._sweep, self._tile.frequencies
        assert sweep.slope is not None
        change = sweep.slope.change(self._tile)
        priors = special.softmax(self._design.apply(self._coefficients), axis=0)
        slopes = _slopes(priors, self._coefficients[:, sweep.columns] @ change) * weights
        bends = (self._members - self._sum(priors)[:, None]) * slopes
        sums = self._sums(bends - self._sum(slopes)[:, None] * priors)
        sums[:, :, sweep.columns] += self._moves(priors) @ change.T
        return sums
