"""Starting models, each made by an M-step from a partition of a subsample."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, islice

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.em.embedding import scale_by_quartiles, scale_by_range, whiten
from daskmix.em.normality import non_normal_directions
from daskmix.em.subsample import MOST_RESPONSIBILITIES, Subsample
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model
from daskmix.process import keep_start_method

NAMED_STARTS = ("kmeans", "k-means++", "random", "random_from_data", "quantile", "spectral")
_ROWS_FOR_SEEDS, _ROWS_A_CENTRE = 4096, 100
_ROWS_FOR_SPECTRUM = 2000

Partitioner = Callable[[Floats, Floats, int, np.random.Generator], Integers]
"""A function from (r, rows) points, weights, a number of groups and a generator to labels."""


def nearest(z: Floats, centres: Floats) -> Integers:
    """The closest of (K, r) centres to each of (r, rows) points."""
    kernels, centres = kernels_for(z), np.ascontiguousarray(centres)
    if (count := math.ceil(z.shape[1] * len(centres) / MOST_RESPONSIBILITIES)) > 1:
        pieces = np.array_split(z, count + 1, axis=1)
        return np.concatenate([nearest(np.ascontiguousarray(each), centres) for each in pieces])
    closeness = kernels.squared_distances(z, centres, np.ones(centres.shape), -1.0)
    return kernels.most_likely(closeness, np.zeros(len(centres)))


def _k_means_plus_plus(
    z: Floats, weights: Floats, groups: int, rng: np.random.Generator
) -> Integers:
    """Partition by greedy k-means++ seeding: each centre is the best of a few draws."""
    rows = max(_ROWS_FOR_SEEDS, 20 * groups)
    few, mass = np.ascontiguousarray(z[:, :rows]), weights[:rows]
    kernels, trials = kernels_for(few), 2 + int(np.log(groups))
    ones, distances, chosen = np.ones((trials, len(z))), None, []
    for _ in range(groups):
        odds = np.cumsum(mass if distances is None else mass * distances)
        drawn = np.minimum(odds.searchsorted(rng.random(trials) * odds[-1]), len(odds) - 1)
        options = kernels.squared_distances(few, few.T[drawn], ones, 1.0)
        best = (
            0
            if distances is None
            else (np.minimum(options, distances, out=options) @ mass).argmin()
        )
        distances = options[best]
        chosen.append(drawn[best])
    return nearest(z, few.T[chosen])


def centres_of(z: Floats, weights: Floats, labels: Integers, groups: int) -> Floats:
    """(groups, r) weighted means of (r, rows) points."""
    sums = kernels_for(z).group_sums(z, weights[None], labels, groups)[:, 0]
    return (sums / np.maximum(np.bincount(labels, weights, groups), 1e-300)).T


def k_means_of(steps: int) -> Partitioner:
    """A partitioner that runs at most ``steps`` of Lloyd's algorithm from k-means++ seeds."""

    def partition(z: Floats, weights: Floats, groups: int, rng: np.random.Generator) -> Integers:
        rows = max(2 * _ROWS_FOR_SEEDS, _ROWS_A_CENTRE * groups)
        few, mass = np.ascontiguousarray(z[:, :rows]), weights[:rows]
        labels = _k_means_plus_plus(few, mass, groups, rng)
        for _ in range(steps):
            previous = labels
            labels = nearest(few, centres := centres_of(few, mass, labels, groups))
            if (previous == labels).all():
                break
        return labels if rows >= len(weights) else nearest(z, centres)

    return partition


def with_spares(partitioner: Partitioner, fraction: float) -> Partitioner:
    """Wrap a partitioner so that it finds a ``fraction`` more groups, and merges the closest.

    With spare centres, few clusters are left without one. Ward's method does the merging.
    """

    def partition(z: Floats, weights: Floats, groups: int, rng: np.random.Generator) -> Integers:
        from scipy.cluster.hierarchy import fcluster, ward

        found = partitioner(z, weights, groups + int(fraction * groups), rng)
        used = np.bincount(found) > 0
        labels, count = (used.cumsum() - 1)[found], int(used.sum())
        if count <= groups:
            return labels
        tree = ward(centres_of(z, weights, labels, count))
        return (fcluster(tree, groups, "maxclust") - 1).astype(np.int64)[labels]

    return partition


def _around_rows(z: Floats, weights: Floats, groups: int, rng: np.random.Generator) -> Integers:
    """Partition around centres that are rows drawn at random."""
    drawn = rng.choice(
        len(weights), groups, replace=len(weights) < groups, p=weights / weights.sum()
    )
    return nearest(z, z.T[drawn])


def _slices(values: Floats, weights: Floats, groups: int) -> Integers:
    """Groups of equal weight, in order of the values."""
    order, labels = values.argsort(kind="stable"), np.empty(len(values), np.int64)
    below = np.cumsum(weights[order]) - weights[order] / 2
    labels[order] = np.minimum(below * (groups / weights.sum()), groups - 1)
    return labels


def _quantiles(z: Floats, weights: Floats, groups: int, rng: np.random.Generator) -> Integers:
    """Partition by the quantiles of the first principal component."""
    return _slices(whiten(z)[-1], weights, groups)


def _shells(z: Floats, weights: Floats, groups: int, rng: np.random.Generator) -> Integers:
    """Nested groups, for components that differ in spread and not in place."""
    return _slices((whiten(z) ** 2).sum(axis=0), weights, groups)


def _least_normal(z: Floats, weights: Floats, groups: int, rng: np.random.Generator) -> Integers:
    """k-means along the two directions in which the rows look least like one Gaussian."""
    directions, scores, _ = non_normal_directions(y := whiten(z), weights)
    projections = directions @ y
    return k_means_of(10)(
        projections[np.argsort(-scores)[: min(2, groups - 1)]], weights, groups, rng
    )


@keep_start_method()
def _spectral(z: Floats, weights: Floats, groups: int, rng: np.random.Generator) -> Integers:
    """Partition by spectral clustering of the nearest-neighbour graph of a few rows."""
    from sklearn.cluster import spectral_clustering
    from sklearn.neighbors import NearestNeighbors

    few = z.T[: max(_ROWS_FOR_SPECTRUM, 2 * groups)]
    if len(few) <= groups + 1:
        return _k_means_plus_plus(z, weights, groups, rng)
    index = NearestNeighbors(n_neighbors=min(10, len(few))).fit(few)
    links = index.kneighbors_graph(few).toarray()
    affinity = links + links.T + 1e-6  # faint links everywhere keep the graph connected
    seed = int(rng.integers(2**31))
    labels = spectral_clustering(affinity, n_clusters=groups, random_state=seed)
    return labels[index.kneighbors(z.T, 1, return_distance=False)[:, 0]]


def named_start(
    name: str, subsample: Subsample, components: int, rng: np.random.Generator
) -> Model:
    """The start that ``init_params`` names. Those of scikit-learn use the columns' own units."""
    weights, z = subsample.foreground_weights, subsample.embedding
    if name == "random":
        memberships = rng.random((components, len(weights)))
        return subsample.model_from_memberships(memberships / memberships.sum(axis=0))
    if name not in ("quantile", "spectral"):
        z = np.nan_to_num(
            subsample.tile.x
            - (subsample.data_summary.low + subsample.data_summary.high)[:, None] / 2
        )
    partitioners = {
        "kmeans": k_means_of(100),
        "k-means++": _k_means_plus_plus,
        "random_from_data": _around_rows,
        "quantile": _quantiles,
        "spectral": _spectral,
    }
    return subsample.model_from_labels(partitioners[name](z, weights, components, rng), components)


def _recipes(z: Floats) -> Iterator[tuple[Floats, Partitioner]]:
    """An endless sequence of ways to partition, each a rescaling of ``z`` and a partitioner."""
    k_means = k_means_of(10)
    spaces = [z, scale_by_range(z), whiten(z), scale_by_quartiles(z)] if len(z) > 1 else [z]
    yield z, with_spares(k_means, 0.5)
    yield from ((space, k_means) for space in [*spaces[2:], *spaces[:2]])
    yield from ((z, each) for each in (_quantiles, _least_normal, _shells))
    for turn in count():
        yield spaces[turn // 3 % len(spaces)], (k_means, _around_rows, _k_means_plus_plus)[turn % 3]


def varied_starts(
    subsample: Subsample, components: int, number: int, rng: np.random.Generator, skip: int = 0
) -> list[Model]:
    """Distinct starts from ``number`` recipes after the first ``skip``, all free of units."""
    weights = subsample.foreground_weights
    recipes = list(
        zip(islice(_recipes(subsample.embedding), skip, None), rng.spawn(number), strict=False)
    )

    def partition(item: tuple[tuple[Floats, Partitioner], np.random.Generator]) -> Integers:
        (space, partitioner), own = item
        labels = partitioner(space, weights, components, own)
        first_seen = np.full(components, len(labels))
        first_seen[labels[::-1]] = np.arange(len(labels))[::-1]
        return first_seen.argsort().argsort()[labels]

    distinct = {labels.tobytes(): labels for labels in subsample.map(partition, recipes)}
    models = subsample.map(
        lambda labels: subsample.model_from_labels(labels, components), [*distinct.values()]
    )
    if subsample.family.conditions or any(subsample.data_summary.levels):
        models += subsample.map(
            lambda own: _random_subset_start(subsample, components, own), rng.spawn(number)
        )
    return models


def _random_subset_start(subsample: Subsample, components: int, rng: np.random.Generator) -> Model:
    """Fit each component to a few random rows, which suits regressions and categories."""
    rows = len(subsample.tile)
    memberships = np.full((components, rows), 0.01 / rows)
    for own in memberships:
        own[rng.integers(rows, size=min(len(subsample.embedding), 8) + 1)] = 1
    model = subsample.model_from(memberships * subsample.tile.frequencies, rounds=0)
    found = model.posterior(replace(subsample.tile.without(KNOWN_LABELS), weights=None)).assignment[
        0
    ]
    return subsample.model_from_memberships(0.999 * found + 0.001 / components)
