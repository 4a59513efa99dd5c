"""Clusterings that need no model, to compare with a mixture's: k-means and DBSCAN."""

import math
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.metrics import silhouette_score
from sklearn.neighbors import NearestNeighbors

from daskmix.core.arrays import Floats, Integers
from daskmix.core.protocols import Levels
from daskmix.core.queries import Engine
from daskmix.core.tile import Tile
from daskmix.diagnostics.agreement import contingency_table, labels_of
from daskmix.engine.devices import on_host
from daskmix.engine.reduction import Answers
from daskmix.kernels import kernels_for
from daskmix.mixture.grouping import Grouping
from daskmix.mixture.model import Model
from daskmix.process import keep_start_method
from daskmix.search.starts import centres_of, k_means_of, nearest

_MOST_INDICATORS = 16
_MOST_STEPS, _MOST_PASSES = 100, 5  # of k-means on a sample, and then on all the rows
_TOL = 0.02  # on the movement of a centre, in standard deviations
_CORE_FRACTION = 0.9
_ROWS_FOR_SILHOUETTE = 2000


@dataclass(frozen=True)
class StandardisedSpace:
    """Standardised features, missing values at the mean, and indicators of the common levels."""

    features: Integers
    levels: Floats
    """For each axis, the level that it indicates, or NaN."""
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, sample: Tile, levels: Levels) -> "StandardisedSpace":
        axes: list[tuple[int, float]] = []
        for j, (values, own) in enumerate(zip(sample.x, levels, strict=True)):
            if own:
                counts = np.bincount(values[~np.isnan(values)].astype(int))
                axes += [(j, at) for at in np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]]
            else:
                axes.append((j, np.nan))
        features, marks = map(np.array, zip(*axes, strict=True))
        raw = cls(features, marks, np.zeros(1), np.ones(1))._raw(sample)
        spreads = np.nanstd(raw, axis=1)
        # Two different levels lie as far apart as two random values of a number do.
        scale = np.where((spreads > 0) & np.isnan(marks), spreads, 1)
        return cls(features, marks, np.nanmean(raw, axis=1), scale)

    def _raw(self, tile: Tile) -> Floats:
        x, coded = tile.x[self.features], ~np.isnan(self.levels)
        x[coded] = (x[coded] == self.levels[coded, None]) + 0 * x[coded]  # NaN stays NaN
        return x

    def __call__(self, tile: Tile) -> Floats:
        """(axes, rows) the tile's rows as points in this space."""
        z = self._raw(tile)
        z -= self.centre[:, None]
        z /= self.scale[:, None]
        return np.nan_to_num(z, copy=False) if tile.gaps else z


def k_means(z: Floats, groups: int, starts: int, rng: np.random.Generator) -> Floats:
    """(groups, axes) centres of (axes, rows) points: the best of several runs of k-means."""
    weights = np.ones(z.shape[1])
    runs = [k_means_of(_MOST_STEPS)(z, weights, groups, rng) for _ in range(starts)]
    centres = [centres_of(z, weights, labels, groups) for labels in runs]
    inertias = [((z.T - own[labels]) ** 2).sum() for own, labels in zip(centres, runs, strict=True)]
    return centres[np.argmin(inertias)]


@dataclass(frozen=True)
class _LloydStep:
    """A query for the rows of each label in each k-means group, and for the sums of its points."""

    model: Model
    grouping: Grouping
    space: StandardisedSpace
    centres: Floats

    @property
    def width(self) -> int:
        return self.model.width + sum(self.centres.shape)

    def __call__(self, tile: Tile) -> Answers:
        z, count = self.space(tile := on_host(tile)), len(self.centres)
        groups, shape = nearest(z, self.centres), (len(self.grouping.labels), count)
        sums = kernels_for(z).group_sums(z, tile.frequencies[None], groups, count)[:, 0].T
        table = contingency_table(
            labels_of(self.model, tile, self.grouping), groups, shape, tile.weights
        )
        return Answers([table, sums])


def compare_with_k_means(
    model: Model, grouping: Grouping, space: StandardisedSpace, centres: Floats, engine: Engine
) -> tuple[Floats, Floats]:
    """Continue k-means on all the rows. Return the (K, groups) table of rows, and the centres."""
    moved = centres
    for _ in range(_MOST_PASSES):
        centres = moved
        ((table, sums),) = engine.answer([_LloydStep(model, grouping, space, centres)])
        sizes = table.sum(axis=0)[:, None]
        moved = np.where(sizes > 0, sums / np.maximum(sizes, 1e-300), centres)
        if np.abs(moved - centres).max() < _TOL:
            break
    return table, centres


@keep_start_method()
def dbscan(z: Floats, eps: float | None, min_samples: int | None) -> tuple[Integers, float, int]:
    """Labels of (axes, rows) points, with -1 for noise, and the two settings that were used."""
    axes, rows = z.shape
    least = min_samples or max(min(2 * axes, rows // 20), round(math.sqrt(rows) / 2), 2)
    if eps is None:
        reaches = NearestNeighbors(n_neighbors=min(least, rows)).fit(z.T).kneighbors(z.T)[0][:, -1]
        eps = max(float(np.quantile(reaches, _CORE_FRACTION)), 1e-6) * (1 + 1e-9)
    # Repeated points would each list all the others as neighbours.
    points, places, copies = np.unique(z.T, axis=0, return_inverse=True, return_counts=True)
    labels = DBSCAN(eps, min_samples=least).fit_predict(points, sample_weight=copies)
    return labels[places], eps, least


def silhouette(z: Floats, labels: Integers) -> float:
    """The mean silhouette of the first rows that are not noise."""
    rows = np.flatnonzero(labels >= 0)[:_ROWS_FOR_SILHOUETTE]
    if not 1 < len(np.unique(labels[rows])) < len(rows):
        return np.nan
    return float(silhouette_score(z.T[rows], labels[rows]))
