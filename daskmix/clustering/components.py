"""Choosing a mixture that is fine enough to tell clusters apart, and no finer.

On a few rows, it grows by BIC, which outlines the large clusters. On more rows, it makes only the
splits that set rows well apart, which finds the small ones. Further rows would only refine the
shapes, so the choice is the same however many there are.
"""

import math

import numpy as np

from daskmix.clustering.births import with_births
from daskmix.clustering.linkage import link
from daskmix.clustering.rows import log_probabilities, memberships
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search.growth import FIRST_ROWS, Grown, Growth
from daskmix.search.race import race

_ROWS = 2**15
_ROUNDS = 3
_OUTLINE_NATS_A_ROW, _NATS_A_ROW = 2e-3, 5e-4  # of the data, that each component must gain
_NATS_A_PARAMETER = 1.25  # BIC would refuse a cluster of 200 rows in 30 features
_SPLIT_NATS, _BIRTH_NATS = 0.5, 1.0  # for each row that a new component takes
_SHARED, _LEAST_TAIL = 0.15, 2e-3  # of a component, and of the data
_STEPS = 6
_ROWS_A_PARAMETER = 30  # of one component; with fewer, other covariance types are tried
_OTHER_TYPES = ("diag", "spherical", "tied")


def components_for_clusters(
    sample: Subsample, rng: np.random.Generator, at_least: int, choose_type: bool
) -> tuple[Subsample, Model]:
    """The sample, with the family that was chosen, and a model to start from."""
    rows = sample if len(sample.tile) <= _ROWS else sample.first(_ROWS)
    best = _grow(rows, rng, -math.inf)
    if (
        choose_type
        and len(sample.tile.x) > 1
        and len(rows.tile) < _ROWS_A_PARAMETER * rows.component_size
    ):
        for name in _OTHER_TYPES:
            other = rows.with_parts((rows.parts[0], rows.family.with_covariance_type(name)))
            if (found := _grow(other, rng, best.score)).score > best.score:
                best, rows = found, other
    model = _with_own_tails(best.model, rows) if len(rows.tile) > FIRST_ROWS else best.model
    return sample.with_parts(rows.parts), Growth(rows, rng).with_at_least(at_least, model)


def _grow(rows: Subsample, rng: np.random.Generator, goal: float) -> Grown:
    if len(rows.tile) <= FIRST_ROWS:
        return Growth(rows, rng, nats_a_row=_OUTLINE_NATS_A_ROW, goal=goal).from_one()
    outline = Growth(rows.first(FIRST_ROWS), rng, nats_a_row=_OUTLINE_NATS_A_ROW).from_one()
    growth = Growth(rows, rng, _NATS_A_PARAMETER, _NATS_A_ROW)
    if outline.model.n_components <= 2:  # BIC on few rows may have refused a ring
        outline = growth.tiled(growth.scored(outline.model)) or outline
    price = growth.component_price(outline.model)
    model = with_births(outline.model, rows, price, _BIRTH_NATS, rng)
    return growth.with_clear_splits(model, _SPLIT_NATS, _ROUNDS)


def _with_own_tails(model: Model, rows: Subsample) -> Model:
    """Divide each wide component that holds the tails of several clusters, a part for each.

    That gains little likelihood, but labels many rows rightly. A row's part is that of the cluster
    that would take it without the component.
    """
    tile, (responsibilities, counts) = rows.tile, model.posterior(rows.tile).assignment
    shares = counts / counts.sum()
    clusters = link(memberships(model, rows.family, shares, tile, tile.frequencies, False)).clusters
    if not clusters.any():
        return model
    logs, born = log_probabilities(model, shares, tile)[: len(clusters)], []
    second, first = np.argpartition(logs, -2, axis=0)[-2:]
    for k, cluster in enumerate(clusters):
        heirs = clusters[np.where(first == k, second, first)]
        taken = np.bincount(heirs, responsibilities[k], clusters.max() + 1)
        if taken[cluster] > _SHARED * counts[k]:
            large = taken > max(_SHARED * counts[k], _LEAST_TAIL * counts.sum())
            for other in np.setdiff1d(np.flatnonzero(large), cluster):
                born.append(responsibilities[k] * (heirs == other))
                responsibilities[k] -= born[-1]
    if not born:
        return model
    divided = rows.model_from(np.insert(responsibilities, [len(clusters)], born, axis=0))
    return next((run.state.model for run in race([divided], rows, _STEPS)), model)
