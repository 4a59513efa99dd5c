"""Choosing a mixture that is fine enough to tell clusters apart, and no finer.

On a few rows, it grows by BIC, which outlines the large clusters. On more rows, it makes only the
splits that set rows well apart, which finds the small ones. Further rows would only refine the
shapes, so the choice is the same however many there are.
"""

import math

import numpy as np
from scipy.ndimage import maximum

from daskmix.clustering.births import with_births
from daskmix.clustering.linkage import link
from daskmix.clustering.rows import log_probabilities, memberships
from daskmix.core.arrays import Floats
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search.growth import FIRST_ROWS, Grown, Growth

_ROWS = 2**15
_ROUNDS = 3
_OUTLINE_NATS_A_ROW, _NATS_A_ROW = 2e-3, 5e-4  # of the data, that each component must gain
_NATS_A_PARAMETER = 1.25  # BIC would refuse a cluster of 200 rows in 30 features
_SPLIT_NATS, _BIRTH_NATS = 0.5, 1.0  # for each row that a new component takes
_SHARED, _LEAST_TAIL = 0.05, 1e-3  # of a component, and of the data
_TAIL_ROUNDS = 2
_DEGREES = 4  # of freedom
_CONCERNED = 0.01  # the least probability of being in a component, for a row to count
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

    That gains little likelihood, but labels many rows rightly.
    """
    for _ in range(_TAIL_ROUNDS):
        if rows.clock.expired or (divided := _divided_tails(model, rows)) is None:
            break
        model = divided
    return model


def _divided_tails(model: Model, rows: Subsample) -> Model | None:
    """A row of a component goes to the cluster whose denser components are nearest to it."""
    tile, posterior = rows.tile, model.posterior(rows.tile, by_row=True)
    (responsibilities, counts), densities = posterior.assignment, posterior.log_densities
    shares, levels = counts / counts.sum(), rows.data_summary.levels
    tree = link(memberships(model, rows.family, shares, tile, tile.frequencies, levels))
    if not (clusters := tree.clusters).any():
        return None
    logs = log_probabilities(model, shares, tile)[: len(clusters)] + densities
    reach, born = _with_heavy_tails(logs, len(tile.x)), []
    usual = (responsibilities @ densities / np.maximum(counts, 1e-300))[: len(clusters)]
    cores = usual == maximum(usual, clusters, clusters)
    for k in np.flatnonzero(~cores):
        denser, own = np.flatnonzero(cores | (usual > usual[k])), responsibilities[k]
        at = np.flatnonzero(own > _CONCERNED * tile.frequencies)
        heirs = np.full(len(tile), clusters[k])
        heirs[at] = clusters[denser[reach[np.ix_(denser, at)].argmax(axis=0)]]
        taken = np.bincount(heirs, own)
        large = taken > max(_SHARED * counts[k], _LEAST_TAIL * counts.sum())
        large[taken.argmax()] = False
        for other in np.flatnonzero(large):
            born.append(own * (heirs == other))
            own -= born[-1]
    if not born:
        return None
    return rows.model_from(np.insert(responsibilities, [len(clusters)], born, axis=0))


def _with_heavy_tails(logs: Floats, features: int) -> Floats:
    """(K, rows) log densities that fall from their peaks as Student's t does, not as a Gaussian."""
    peaks = logs.max(axis=1, keepdims=True)
    return peaks - (_DEGREES + features) / 2 * np.log1p(2 * (peaks - logs) / _DEGREES)
