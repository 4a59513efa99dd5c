"""The pass that draws the rows on which components are compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.core.data_summary import DataSummary
from daskmix.core.errors import no_usable_rows
from daskmix.core.protocols import Family
from daskmix.core.queries import Run
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model
from daskmix.model.fitted import FittedMixture
from daskmix.row_sampling import RowNumbers, RowSample
from daskmix.search.growth import is_table_of_counts

_ROWS, _MOST_VALUES = 2**15, 2**23
_CLUMP = 12  # rows that may lie together by chance, in the tails of many
_KEY = 0x5EED
_MOST_CHANGE = 1e3  # nats, for a step that leaves a component's support
_COPIES = 16  # of a single row with rounded values
_MOST_COMPLETE = 1 / 3  # of each component's rows


class Memberships(NamedTuple):
    """Weighted rows, and the components that their features suggest."""

    logs: Floats
    """(K, rows) log probabilities. Any noise has the rest."""
    weights: Floats
    unit: float | None
    """The weight of one observation, if the weights are counts or the rows are copies."""
    doubt: float
    """About how many rows a component can set apart by chance."""
    conditional: bool
    """Whether the components are regressions."""


@dataclass(frozen=True)
class _BalancedSample:
    """A query for rows of which each component has about as many, however small it is."""

    model: Model
    inverse_weights: Floats
    size: int
    limit: float

    @property
    def width(self) -> int:
        return self.model.width

    def importance(self, tile: Tile) -> Floats:
        """(rows,) in proportion to the chance that each row is drawn, and at least 1."""
        kernels, responsibilities = kernels_for(tile.x), self.model.posterior(tile).assignment[0]
        found = kernels.namespace(tile.x).asarray(self.inverse_weights) @ responsibilities
        return kernels.to_host(found if tile.weights is None else found / tile.weights)

    def __call__(self, tile: Tile) -> RowSample:
        kernels = kernels_for(tile.x)
        chances = RowNumbers.of(tile).chances(_KEY) / self.importance(tile)
        rows = np.flatnonzero(chances < self.limit)
        drawn = tile.take(kernels.namespace(tile.x).asarray(rows), kernels.to_host)
        return RowSample(self.size, chances[rows], drawn)


def draw_memberships(fitted: FittedMixture, rows: int) -> Run[Memberships]:
    """Make one pass over so many rows. The result does not depend on how they are chunked."""
    model, shares = fitted.model, np.maximum(fitted.weights, 1e-100)
    size = min(_ROWS, _MOST_VALUES // len(shares))
    limit = size / rows / 2 if rows > 2 * size else 1.0  # the mean importance is 2
    query = _BalancedSample(model, 1 + 1 / (len(shares) * shares), 2 * size, limit)
    (sample,) = yield [query]
    if not len(sample.tile):
        raise no_usable_rows(rows)
    sample = sample + RowSample(0, sample.chances[:0], sample.tile.take(slice(0)))  # sorts and cuts
    limit = sample.chances[-1] if rows > len(sample.tile) == query.size else limit
    tile = sample.tile
    weights = tile.frequencies / np.minimum(limit * query.importance(tile), 1)
    counted = limit == 1 and is_table_of_counts(tile)
    levels = fitted.encoding.levels
    return memberships(model, fitted.family, shares, tile, weights, levels, counted)


def log_probabilities(model: Model, shares: Floats, tile: Tile) -> Floats:
    """(K, rows) by the features alone. Covariates explain shares, and tell no clusters apart."""
    return np.maximum(log_softmax(_log_joint(model, shares, tile), axis=0), -1e100)


def _log_joint(model: Model, shares: Floats, tile: Tile) -> Floats:
    joint = Model((model.components,)).log_joint(tile.without(KNOWN_LABELS))
    offsets = joint.by_component + np.log(np.maximum(shares, 1e-100))
    return np.maximum(joint.by_both + offsets[:, None], -1e100)


def memberships(
    model: Model,
    family: Family,
    shares: Floats,
    tile: Tile,
    weights: Floats,
    levels: Sequence[Sequence[object]],
    counted: bool = False,
) -> Memberships:
    """Those of rows in memory. If they are ``counted``, each weight is a number of repeats."""
    own, size = model.components.foreground(), len(tile)
    unit = 1.0 if counted else None
    rounded = _rounded_columns(tile.take(np.arange(size).repeat(2)) if counted else tile, levels)
    copies = min(_ROWS // size, _ROWS if counted else _COPIES)
    if rounded.any() and copies > 1:  # to fill each cell evenly
        unit, rows = unit or weights @ weights / weights.sum(), np.tile(np.arange(size), copies)
        tile, weights = tile.take(rows), weights[rows] / copies
    logs = _unrounded_log_probabilities(model, shares, tile, rounded)
    if tile.gaps:
        weights = _on_complete_rows(weights, np.isnan(tile.x).sum(axis=0), logs.argmax(axis=0))
    used = weights > 0
    return Memberships(
        np.ascontiguousarray(logs[: own.n_components, used]),
        weights[used],
        unit,
        max(math.sqrt(2 * own.n_parameters / own.n_components), min(size / 1000, _CLUMP)),
        bool(family.conditions),
    )


def _rounded_columns(tile: Tile, levels: Sequence[Sequence[object]]) -> Flags:
    """(d,) the numeric features that have several values on a grid."""
    low, high = (end.reduce(tile.x, axis=1) for end in (np.fmin, np.fmax))
    grids = DataSummary(tile, len(tile), 1, low, high).grids
    return grids.graded & grids.steps.any(axis=1) & [not own for own in levels]


def _unrounded_log_probabilities(
    model: Model, shares: Floats, tile: Tile, rounded: Flags
) -> Floats:
    """(K, rows) as if each rounded value lay anywhere in its cell, so that a step is no valley.

    A family may allow only whole values, so they are interpolated towards a neighbouring cell.
    """
    logs = log_probabilities(model, shares, tile)
    if not rounded.any():
        return logs
    moved, rng = tile.x.copy(), np.random.default_rng(_KEY)
    moved[rounded] += [_steps_to_neighbours(values, rng) for values in tile.x[rounded]]
    changes = _log_joint(model, shares, replace(tile, x=moved)) - _log_joint(model, shares, tile)
    changes, own = changes.clip(-_MOST_CHANGE, _MOST_CHANGE), np.exp(logs) + 1e-300
    # Any move costs a narrow component more than a wide one, which must not shift their boundary.
    changes -= np.average(changes, axis=1, weights=own, keepdims=True)
    return log_softmax(logs + rng.uniform(0, 0.5, len(tile)) * changes, axis=0)


def _steps_to_neighbours(values: Floats, rng: np.random.Generator) -> Floats:
    """A step up or down for each value of a rounded column, within its range."""
    grid = np.unique(values[~np.isnan(values)])
    gaps, at = np.pad(np.diff(grid), 1, "reflect"), grid[:-1].searchsorted(values)
    upwards = (at == 0) | (at < len(grid) - 1) & (rng.random(len(values)) < 0.5)
    return np.where(upwards, 1, -1) * np.minimum(gaps[at], gaps[at + 1])  # a void is no step


def _on_complete_rows(weights: Floats, n_missing: Integers, owners: Integers) -> Floats:
    """Move each component's weight to its rows with the fewest missing values.

    Rows that lack the telling features lie on every boundary, and would fill any valley.
    """
    kept = np.zeros(len(weights))
    for owner in np.unique(owners):
        own = owners == owner
        best = own & (n_missing <= np.quantile(n_missing[own], _MOST_COMPLETE, method="lower"))
        kept[best] = weights[best] * (weights[own].sum() / weights[best].sum())
    return kept
