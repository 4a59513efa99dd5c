"""The pass that draws the rows on which components are compared."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from daskmix.core.arrays import Floats, Integers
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
_MOST_COMPLETE = 1 / 3  # of each component's rows


class Memberships(NamedTuple):
    """Weighted rows, and the components that their features suggest."""

    logs: Floats
    """(K, rows) log probabilities. Any noise has the rest."""
    weights: Floats
    unit: float | None
    """The weight of one observation, if the weights are counts."""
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
    return memberships(model, fitted.family, shares, tile, weights, counted)


def log_probabilities(model: Model, shares: Floats, tile: Tile) -> Floats:
    """(K, rows) by the features alone. Covariates explain shares, and tell no clusters apart."""
    joint = Model((model.components,)).log_joint(tile.without(KNOWN_LABELS))
    offsets = joint.by_component + np.log(np.maximum(shares, 1e-100))
    return np.maximum(log_softmax(joint.by_both + offsets[:, None], axis=0), -1e100)


def memberships(
    model: Model, family: Family, shares: Floats, tile: Tile, weights: Floats, counted: bool
) -> Memberships:
    """Those of rows in memory. If they are ``counted``, each weight is a number of repeats."""
    logs, own = log_probabilities(model, shares, tile), model.components.foreground()
    if tile.gaps:
        weights = _on_complete_rows(weights, np.isnan(tile.x).sum(axis=0), logs.argmax(axis=0))
    used = weights > 0
    return Memberships(
        np.ascontiguousarray(logs[: own.n_components, used]),
        weights[used],
        1.0 if counted else None,
        max(math.sqrt(2 * own.n_parameters / own.n_components), min(len(tile) / 1000, _CLUMP)),
        bool(family.conditions),
    )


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
