"""Clusterings that need no model, to compare with a mixture's: k-means and DBSCAN."""

import math
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import DBSCAN, KMeans
from sklearn.metrics import silhouette_score
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from daskmix.core.arrays import Floats, Integers
from daskmix.core.protocols import Levels
from daskmix.core.queries import Engine
from daskmix.core.tile import Tile
from daskmix.diagnostics.agreement import crossed, labels_of
from daskmix.engine.devices import on_host
from daskmix.engine.reduction import Answers
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model
from daskmix.search.starts import nearest

_MOST_INDICATORS = 16
_MOST_PASSES = 5
_SETTLED = 0.02  # standard deviations
_CORE_SHARE = 0.9
_ROWS_FOR_SILHOUETTE = 2000


@dataclass(frozen=True)
class Space:
    """Standardised features with gaps at the mean, and indicators of the commonest levels."""

    features: Integers
    levels: Floats
    """For each axis, the level that it indicates, or NaN."""
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, sample: Tile, levels: Levels) -> "Space":
        axes: list[tuple[int, float]] = []
        for j, (values, own) in enumerate(zip(sample.x, levels, strict=True)):
            if own:
                counts = np.bincount(values[values == values].astype(int))
                axes += [(j, at) for at in np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]]
            else:
                axes.append((j, np.nan))
        features, marks = map(np.array, zip(*axes, strict=True))
        raw = cls(features, marks, np.zeros(1), np.ones(1))._raw(sample)
        spreads = np.nanstd(raw, axis=1)
        # Two different levels lie as far apart as two random values of a number do.
        return cls(
            features,
            marks,
            np.nanmean(raw, axis=1),
            np.where((spreads > 0) & np.isnan(marks), spreads, 1),
        )

    def _raw(self, tile: Tile) -> Floats:
        x, coded = tile.x[self.features], self.levels == self.levels
        x[coded] = (x[coded] == self.levels[coded, None]) + 0 * x[coded]
        return x

    def __call__(self, tile: Tile) -> Floats:
        """(axes, rows)"""
        z = self._raw(tile)
        z -= self.centre[:, None]
        z /= self.scale[:, None]
        return np.nan_to_num(z, copy=False) if tile.gaps else z


def k_means(z: Floats, groups: int, starts: int, rng: np.random.Generator) -> Floats:
    """(groups, axes) centres of (axes, rows) points."""
    _, firsts = np.unique(rng.random(len(z)) @ z, return_index=True)
    if len(firsts) < groups:
        return np.resize(z.T[firsts], (groups, len(z)))  # the repeated centres stay empty
    with threadpool_limits(1, "openmp"):  # the resamples have the cores
        found = KMeans(groups, n_init=starts, random_state=rng.integers(2**31)).fit(z.T)
    return found.cluster_centers_


@dataclass(frozen=True)
class _Lloyd:
    """A query for the rows in each component and group, and for the sums of each group's points."""

    model: Model
    space: Space
    centres: Floats

    @property
    def width(self) -> int:
        return self.model.width + sum(self.centres.shape)

    def __call__(self, tile: Tile) -> Answers:
        z, count = self.space(tile := on_host(tile)), len(self.centres)
        groups, shape = nearest(z, self.centres), (self.model.n_components, count)
        sums = kernels_for(z).group_sums(z, tile.frequencies[None], groups, count)[:, 0].T
        return Answers([crossed(labels_of(self.model, tile), groups, shape, tile.weights), sums])


def against_k_means(
    model: Model, space: Space, centres: Floats, engine: Engine
) -> tuple[Floats, Floats]:
    """Lloyd's steps on all the rows. Gives the (K, groups) table of rows, and its centres."""
    moved = centres
    for _ in range(_MOST_PASSES):
        centres = moved
        ((table, sums),) = engine.answer([_Lloyd(model, space, centres)])
        sizes = table.sum(axis=0)[:, None]
        moved = np.where(sizes > 0, sums / np.maximum(sizes, 1e-300), centres)
        if np.abs(moved - centres).max() < _SETTLED:
            break
    return table, centres


def dbscan(z: Floats, eps: float | None, min_samples: int | None) -> tuple[Integers, float, int]:
    """Labels of (axes, rows) points, with -1 for noise, and the two settings that were used."""
    axes, rows = z.shape
    least = min_samples or max(min(2 * axes, rows // 20), round(math.sqrt(rows) / 2), 2)
    if eps is None:
        reaches = NearestNeighbors(n_neighbors=min(least, rows)).fit(z.T).kneighbors(z.T)[0][:, -1]
        eps = max(float(np.quantile(reaches, _CORE_SHARE)), 1e-6) * (1 + 1e-9)
    # Repeated points would each list all the others as neighbours.
    points, places, copies = np.unique(z.T, axis=0, return_inverse=True, return_counts=True)
    labels = DBSCAN(eps, min_samples=least).fit_predict(points, sample_weight=copies)
    return labels[places], eps, least


def silhouette(z: Floats, labels: Integers) -> float:
    """Of the first rows that are not noise."""
    rows = np.flatnonzero(labels >= 0)[:_ROWS_FOR_SILHOUETTE]
    if not 1 < len(np.unique(labels[rows])) < len(rows):
        return np.nan
    return float(silhouette_score(z.T[rows], labels[rows]))
