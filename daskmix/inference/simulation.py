"""Rows drawn from a model, in the likeness of rows that were observed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.profile import Profile
from daskmix.core.tile import Tile
from daskmix.inference.marginals import marginal
from daskmix.mixture.model import Model

_OFF_GRID = 0.05  # steps


def gate_weights(model: Model, tile: Tile) -> Floats:
    """(K, rows) the components' weights at each row, times the row's own weight."""
    return Model((model.gate,)).posterior(tile).assignment.responsibilities


@dataclass(frozen=True)
class Simulator:
    """Draws new features for the profile's unweighted sample.

    Rows keep their covariates, their gaps and the ``given`` features, and are rounded as before.
    """

    model: Model
    like: Profile
    given: Sequence[int]

    @cached_property
    def rounded(self) -> dict[int, float]:
        """The step of each feature that the model takes for continuous, but that lies on a grid."""
        found = {}
        for j in np.flatnonzero(self.like.gridded).tolist():
            law, values = marginal(self.model.components, j), self.like.sample.x[j]
            off = np.abs(self._snapped(values, j) - values) > _OFF_GRID * self.like.resolution[j]
            if j not in self.given and not (law and law.discrete) and off.mean() < 0.1:
                found[j] = float(self.like.resolution[j])
        return found

    def _snapped(self, values: Floats, j: int) -> Floats:
        """Only within the observed range, as the grid may go on outside the family's support."""
        low, high, step = self.like.low[j], self.like.high[j], self.like.resolution[j]
        steps = round((high - low) / step)
        places = np.round((values - low) * (steps / (high - low)))
        return np.where(
            (places >= 0) & (places <= steps), low + places / steps * (high - low), values
        )

    def __call__(self, rng: np.random.Generator) -> Tile:
        like, given = self.like.sample, list(self.given)
        labels = (rng.random(len(like)) >= gate_weights(self.model, like).cumsum(axis=0)[:-1]).sum(
            axis=0
        )
        x = np.full(like.x.shape, np.nan)
        x[given] = like.x[given]
        for k in np.unique(labels):
            rows = np.flatnonzero(labels == k)
            x[:, rows] = self.model.components.draw_given(int(k), x[:, rows].T, rng).T
        for j in self.rounded:
            x[j] = self._snapped(x[j], j)
        x[self.like.constant] = like.x[self.like.constant]
        x[np.isnan(like.x)] = np.nan
        return replace(like, x=x)
