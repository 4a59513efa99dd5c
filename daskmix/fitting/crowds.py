"""The start for very many components.

A search would have too few rows for each, and its moves would mend one component at a time. So
k-means is given spare centres, which leaves few clusters without one, and the closest are joined.
"""

from dataclasses import replace

import numpy as np

from daskmix.fitting.labels import relabelled
from daskmix.fitting.starts import centres_of, k_means_of
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model

MOST_SEARCHED = 512
_ROWS_A_COMPONENT = 48
_STEPS = 4


def crowded_start(
    sample: Subset, small: Subset, components: int, rng: np.random.Generator
) -> Model:
    """``small`` is the first part of the sample: few enough rows to hold every responsibility."""
    from sklearn.cluster import AgglomerativeClustering

    rows = sample.first(_ROWS_A_COMPONENT * components)
    z, weights = rows.embedding, rows.tile.frequencies
    labels = k_means_of(_STEPS)(z, weights, components + components // 4, rng)
    used, labels = np.unique(labels, return_inverse=True)
    if len(used) > components:
        centres = centres_of(z, weights, labels, len(used))
        labels = AgglomerativeClustering(components).fit_predict(centres)[labels]
    model = small.model_from_labels(labels[: len(small.tile)], components)
    if sample.family.background or sample.tile.known_labels is not None:
        return model  # its noise, or its numbering, is not that of the labels
    return replace(rows, tile=replace(rows.tile, init_labels=labels)).drive(relabelled(model))
