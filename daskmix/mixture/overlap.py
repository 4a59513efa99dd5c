"""How far the components of a mixture overlap, two at a time."""

import numpy as np
from scipy import special

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Components
from daskmix.core.tile import Tile
from daskmix.mixture.grouping import Grouping
from daskmix.mixture.model import Model

_FEWEST_DRAWS, _MOST_DRAWS = 256, 8192
_WORK = 10**9  # multiplications
_CELLS = 4096


def overlaps(components: Components, grouping: Grouping) -> tuple[Floats, Floats]:
    """For groups with densities f, g and shares a, b: integrals of min(f, g), and of min(a f, b g).

    Each is (G, G), without the noise. With one feature they are sums over thin cells. With more,
    averages over seeded draws.
    """
    count, rng = components.n_components, np.random.default_rng(0)
    weights = np.maximum(grouping.weights[:count], 1e-100)
    shares = grouping.sum(weights)
    rows = int(
        np.clip(_WORK // (count * max(components.n_parameters, 1)), _FEWEST_DRAWS, _MOST_DRAWS)
    )
    draws = (components.draw(k, rows, rng) for k in range(count))
    if components.marginals()[0].shape[1] == 1 and (own := components.marginal_distribution(0)):
        edges = np.unique([each[: max(_CELLS // count, 32), 0] for each in draws])
        masses = grouping.mean(np.diff(own.cdf(edges), prepend=0, append=1))
        return _common(masses), _common(masses * shares[:, None])
    # The integral is the mean of min(f, g) / (f + g) under f, plus its mean under g.
    plain, weighted = np.empty((2, count, len(shares)))
    groups = grouping.of_component[:count]
    within = np.log(weights / shares[groups])
    for k, drawn in enumerate(draws):
        joint = Model((components,)).log_joint(Tile(np.array(drawn.T, float, order="C")))
        logs = joint.by_both + (joint.by_component + within)[:, None]
        if grouping.joins:
            logs = np.array(
                [special.logsumexp(logs[at], 0) for at in grouping.members[: len(shares)]]
            )
        odds = logs - logs[groups[k]]
        plain[k] = special.expit(-np.abs(odds)).mean(axis=1)
        odds += np.log(shares / shares[groups[k]])[:, None]
        weighted[k] = weights[k] * special.expit(-np.abs(odds)).mean(axis=1)
    plain, weighted = grouping.mean(plain), grouping.sum(weighted)
    return plain + plain.T, weighted + weighted.T


def _common(masses: Floats) -> Floats:
    return np.array([np.minimum(own, masses).sum(axis=1) for own in masses])
