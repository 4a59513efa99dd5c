"""New components for small clusters that hide among the far rows of large ones.

No split of a wide component isolates such a cluster, but it is a cell of a fine k-means partition
of the rows that the model explains worst.
"""

import math

import numpy as np
from scipy.special import expit

from daskmix.core.arrays import Floats, Integers
from daskmix.core.protocols import Assignment
from daskmix.em.subsample import Subsample, indicators
from daskmix.mixture.model import Model
from daskmix.search.moves import log_add
from daskmix.search.starts import k_means_of

_WORST = 0.15  # of the rows
_CELLS, _K_MEANS_STEPS, _EM_STEPS = 32, 4, 4


def with_births(
    model: Model, rows: Subsample, price: float, nats_a_new_row: float, rng: np.random.Generator
) -> Model:
    """Add each cell that gains more than the price, and so many nats for each of its rows."""
    posterior, weights = model.posterior(rows.tile, by_row=True), rows.tile.frequencies
    (responsibilities, counts), densities = posterior.assignment, posterior.log_densities
    usual = responsibilities @ densities / np.maximum(counts, 1e-300)
    deficits = densities - usual @ responsibilities / weights
    worst = np.flatnonzero(
        (densities <= np.quantile(densities, _WORST)) | (deficits <= np.quantile(deficits, _WORST))
    )
    odds, born = _log_odds_of_cells(model, rows, worst, rng), []
    shares = expit(odds) @ weights[worst]
    gained = np.zeros(len(worst))  # the log of the factor by which each row's density has risen
    for _ in range(len(odds)):
        # A birth takes its weight from the other components, which costs one nat a row.
        gains = (log_add(odds, gained) - gained) @ weights[worst] - (1 + nats_a_new_row) * shares
        if not gains[best := gains.argmax()] > price:
            break
        gained = log_add(odds[best], gained)
        born.append(odds[best].copy())
        odds[best] = -math.inf
    if not born:
        return model
    added = np.zeros((len(born), len(weights)))
    added[:, worst] = np.exp(born - gained) * weights[worst]
    responsibilities[:, worst] *= np.exp(-gained)
    own = model.n_components - rows.family.background
    return rows.model_from(np.insert(responsibilities, [own], added, axis=0))


def _log_odds_of_cells(
    model: Model, rows: Subsample, worst: Integers, rng: np.random.Generator
) -> Floats:
    """(cells, worst rows) the log odds of a component at each cell, against the model as it is."""
    tile, family = rows.tile.take(worst), rows.family.foreground()
    weights, densities = tile.frequencies, model.posterior(tile, by_row=True).log_densities
    points = np.ascontiguousarray(rows.embedding[:, worst])
    memberships = indicators(k_means_of(_K_MEANS_STEPS)(points, weights, _CELLS, rng), _CELLS)
    for _ in range(_EM_STEPS):
        masses = (memberships + 1e-12) * weights
        counts = masses.sum(axis=1)
        term = family.start(tile, Assignment(masses, counts), rows.data_summary)
        joint = Model((term,)).log_joint(tile)
        offsets = joint.by_component + np.log(counts / rows.data_summary.total_weight)
        common = densities if joint.by_row is None else densities - joint.by_row
        odds = np.maximum(joint.by_both + offsets[:, None] - common, -1e100)
        memberships = expit(odds)
    return odds
