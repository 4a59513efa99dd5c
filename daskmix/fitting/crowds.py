"""The start for very many components.

A search would have too few rows for each, and its moves would mend one component at a time. So
there is one start: k-means with spare centres.
"""

from dataclasses import replace

import numpy as np

from daskmix.core.row_inputs import INIT_LABELS, KNOWN_LABELS
from daskmix.fitting.labels import relabelled
from daskmix.fitting.settings import Settings
from daskmix.fitting.starts import k_means_of, with_spares
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model

_MOST_SEARCHED = 512
_ROWS_A_COMPONENT = 48
_STEPS = 4


def is_crowded(settings: Settings) -> bool:
    searches = settings.init_params == "auto" and settings.starts is None
    return searches and settings.n_components > _MOST_SEARCHED


def crowded_start(
    sample: Subset, small: Subset, components: int, rng: np.random.Generator
) -> Model:
    """``small`` is the first part of the sample: few enough rows to hold every responsibility."""
    rows = sample.first(_ROWS_A_COMPONENT * components)
    partition = with_spares(k_means_of(_STEPS), 0.25)
    labels = partition(rows.embedding, rows.tile.frequencies, components, rng)
    model = small.model_from_labels(labels[: len(small.tile)], components)
    if sample.family.background or sample.tile.has(KNOWN_LABELS):
        return model  # its noise, or its numbering, is not that of the labels
    return replace(rows, tile=rows.tile.with_input(INIT_LABELS, labels)).drive(relabelled(model))
