"""Rows drawn from a model, in the likeness of rows that were observed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.core.data_summary import DataSummary
from daskmix.core.row_inputs import COMPONENT_LABELS
from daskmix.core.tile import Tile
from daskmix.mixture.model import Model

_FEW_COMPONENTS = 32  # for which comparing with each bound is quicker than a binary search
_OFF_GRID = 0.05  # steps


def gate_weights(model: Model, tile: Tile) -> Floats:
    """(K, rows) the components' weights at each row, times the row's own weight."""
    return Model((model.gate,)).posterior(tile).assignment.responsibilities


def draw_labels(weights: Floats, chances: Floats) -> Integers:
    """A component for each of the uniform chances, under (1, K) or (rows, K) weights."""
    bounds = np.cumsum(weights, axis=1)[:, :-1]
    if len(bounds) == 1 and bounds.size > _FEW_COMPONENTS:
        return bounds[0].searchsorted(chances, "right")
    labels = np.zeros(len(chances), np.int64)
    for bound in bounds.T:
        labels += chances >= bound
    return labels


def draw_rows_like(
    model: Model, weights: Floats, like: Tile, given: Flags, rng: np.random.Generator
) -> Floats:
    """(d, rows) new values under (K, rows) or (K, 1) weights, with a tile's NaNs and inputs.

    The (d,) ``given`` features keep their values.
    """
    x, inputs = like.x, {k: v for k, v in like.inputs.items() if k not in COMPONENT_LABELS}
    labels = draw_labels(weights.T, rng.random(len(x.T)))
    drawn = np.where(given, x.T, np.nan)
    for k in np.unique(labels).tolist():
        rows = labels == k
        if inputs:
            own = Tile(drawn.T, inputs=inputs).take(rows)
            drawn[rows] = model.components.draw_like(k, own, rng)
        else:
            drawn[rows] = model.components.draw_given(k, drawn[rows], rng)
    return np.where(given[:, None] | np.isnan(x), x, drawn.T).copy("C")


@dataclass(frozen=True)
class Simulator:
    """Draws new features for the data summary's unweighted sample.

    Rows keep their covariates, missing values and ``given`` features, and are rounded as before.
    """

    model: Model
    like: DataSummary
    given: Sequence[int]

    @cached_property
    def rounded(self) -> dict[int, float]:
        """The step of each feature that the model takes for continuous, but that lies on a grid."""
        found = {}
        for j in np.flatnonzero(self.like.gridded).tolist():
            own, values = self.model.components.marginal_distribution(j), self.like.sample.x[j]
            off = (
                np.abs(self._snap_to_grid(values, j) - values) > _OFF_GRID * self.like.resolution[j]
            )
            if j not in self.given and not (own and own.discrete) and off.mean() < 0.1:
                found[j] = float(self.like.resolution[j])
        return found

    def _snap_to_grid(self, values: Floats, j: int) -> Floats:
        """Round within the observed range only, as the grid may leave the family's support."""
        low, high, step = self.like.low[j], self.like.high[j], self.like.resolution[j]
        steps = round((high - low) / step)
        places = np.round((values - low) * (steps / (high - low)))
        return np.where(
            (places >= 0) & (places <= steps), low + places / steps * (high - low), values
        )

    def __call__(self, rng: np.random.Generator) -> Tile:
        like = self.like.sample
        given = np.isin(np.arange(len(like.x)), self.given)
        x = draw_rows_like(self.model, gate_weights(self.model, like), like, given, rng)
        for j in self.rounded:
            x[j] = self._snap_to_grid(x[j], j)
        x[self.like.constant] = like.x[self.like.constant]
        return replace(like, x=x)
