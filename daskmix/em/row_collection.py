"""An E-step over all the rows that also collects some of them.

It collects the rows that the model explains worst, which reveal a cluster too rare to be in any
sample. It also draws an importance sample that favours small components, overlaps and tails, and so
shows the curvature of the likelihood better than a uniform sample of the same size.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.queries import Run
from daskmix.core.tile import Tile, join
from daskmix.em.state import EMState
from daskmix.em.subsample import Subsample
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Expectation, Model, TilePosterior
from daskmix.row_sampling import RowNumbers

WORST_ROWS = 2048
_CALIBRATION_ROWS = 16_384
# This part of the new sample is drawn uniformly, which bounds the rows' weights.
_UNIFORM_FRACTION = 0.2
_MOST_IMPORTANCE = 300.0


@dataclass
class WorstRows:
    """The rows of lowest log density, on the host. Adding two sets keeps only the lowest."""

    tiles: list[Tile]
    log_densities: Floats

    def __add__(self, other: "WorstRows") -> "WorstRows":
        densities = np.concatenate([self.log_densities, other.log_densities])
        both = WorstRows(self.tiles + other.tiles, densities)
        return both.trim() if len(densities) > 2 * WORST_ROWS else both

    def trim(self) -> "WorstRows":
        """Keep the ``WORST_ROWS`` lowest rows, in ascending order of log density."""
        order = self.log_densities.argsort(kind="stable")[:WORST_ROWS]
        return (
            WorstRows([join(self.tiles).take(order)], self.log_densities[order])
            if self.tiles
            else self
        )


@dataclass
class _Collection:
    """The answer to a ``_CollectionQuery`` for some of the rows."""

    expectation: Expectation
    worst: WorstRows
    drawn: list[Tile]

    def __add__(self, other: "_Collection") -> "_Collection":
        drawn = self.drawn + other.drawn
        drawn = [join(drawn)] if len(drawn) > 64 else drawn  # on large data, most are tiny
        return _Collection(self.expectation + other.expectation, self.worst + other.worst, drawn)


class _Importance(NamedTuple):
    """Estimates each row's part of the missing information, which the unknown labels cause."""

    inverse_weights: Floats
    """(K,) the reciprocals of the mixing weights."""
    mean_log_densities: Floats
    """(K,) the mean log density of each component's rows."""

    def __call__(self, tile: Tile, posterior: TilePosterior) -> Array:
        xp = kernels_for(tile.x).namespace(tile.x)
        responsibilities = posterior.assignment.responsibilities
        weights = 1.0 if tile.weights is None else tile.weights
        uncertainty = (
            xp.asarray(self.inverse_weights)
            @ (responsibilities * (1.02 * weights - responsibilities))
            / weights
        )
        deficit = (
            xp.asarray(self.mean_log_densities) @ responsibilities / weights
            - posterior.log_densities
        )
        return uncertainty * xp.clip(1 + deficit * (2 / (1 + tile.x.shape[0])), 0.5, 30.0) ** 2


@dataclass(frozen=True)
class _CollectionQuery:
    """A query for the E-step, the worst rows and an importance sample."""

    model: Model
    threshold: float
    """The log density below which a row may be among the worst."""
    importance: _Importance
    usual_importance: float
    fraction: float
    """The fraction of the rows to draw."""
    seed: int

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> _Collection:
        kernels, posterior = kernels_for(tile.x), self.model.posterior(tile, by_row=True)
        xp = kernels.namespace(tile.x)
        (rows,) = xp.nonzero(posterior.log_densities < self.threshold)
        tiles = [tile.take(rows, kernels.to_host)] if rows.shape[0] else []
        worst = WorstRows(tiles, kernels.to_host(posterior.log_densities[rows]))
        drawn = self._draw(tile, posterior) if self.fraction else []
        return _Collection(self.model.collect(tile, posterior), worst, drawn)

    def _draw(self, tile: Tile, posterior: TilePosterior) -> list[Tile]:
        """Draw rows independently, and weight each by the inverse of its chance of inclusion."""
        kernels = kernels_for(tile.x)
        relative = kernels.to_host(self.importance(tile, posterior)) / self.usual_importance
        inclusion = self.fraction * (
            _UNIFORM_FRACTION + (1 - _UNIFORM_FRACTION) * np.minimum(relative, _MOST_IMPORTANCE)
        )
        rows = RowNumbers.of(tile).draw(self.seed, inclusion)
        drawn = tile.take(kernels.namespace(tile.x).asarray(rows), kernels.to_host)
        return [replace(drawn, weights=drawn.frequencies / np.minimum(inclusion[rows], 1))]


def collect_rows(
    model: Model, sample: Subsample, rng: np.random.Generator
) -> Run[tuple[EMState, WorstRows, Subsample]]:
    """Make one pass, and return the model's state, its worst rows and an importance sample."""
    data_summary, few = (
        sample.data_summary,
        sample.data_summary.sample.take(slice(_CALIBRATION_ROWS)),
    )
    posterior = model.posterior(few, by_row=True)
    responsibilities, counts = posterior.assignment
    counts = counts + counts.sum() / len(few)  # one more row, for a component that has none here
    importance = _Importance(
        counts.sum() / counts, responsibilities @ posterior.log_densities / counts
    )
    rank = min(math.ceil(1.5 * WORST_ROWS * len(few) / data_summary.rows) + 2, len(few) // 8)
    threshold = float(np.partition(posterior.log_densities, rank)[rank])
    fraction = (
        len(data_summary.sample) / data_summary.rows
        if len(data_summary.sample) < data_summary.rows
        else 0.0
    )
    usual = float(importance(few, posterior).mean())
    (collection,) = yield [
        _CollectionQuery(model, threshold, importance, usual, fraction, int(rng.integers(2**62)))
    ]
    drawn = replace(sample, tile=join(collection.drawn)) if fraction else sample
    return EMState.of(model, collection.expectation), collection.worst.trim(), drawn
