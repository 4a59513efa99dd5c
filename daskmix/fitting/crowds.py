"""With very many components, a search would have too few rows for each, and its moves would repair
only one component at a time. Such a model gets one start: k-means with spare centres.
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
_K_MEANS_STEPS = 4


def is_crowded(settings: Settings) -> bool:
    """Whether there are too many components to search, and the user left the choice to us."""
    searches = settings.init_params == "auto" and settings.starts is None
    return searches and settings.n_components > _MOST_SEARCHED


def crowded_start(
    sample: Subset, small: Subset, components: int, rng: np.random.Generator
) -> Model:
    """Start from k-means with spare centres.

    ``small`` is the first part of the sample, with few enough rows to hold every responsibility.
    """
    rows = sample.first(_ROWS_A_COMPONENT * components)
    partition = with_spares(k_means_of(_K_MEANS_STEPS), 0.25)
    labels = partition(rows.embedding, rows.tile.frequencies, components, rng)
    model = small.model_from_labels(labels[: len(small.tile)], components)
    if sample.family.background or sample.tile.has(KNOWN_LABELS):
        return model  # its noise, or its numbering, is not that of the labels
    return replace(rows, tile=rows.tile.with_input(INIT_LABELS, labels)).drive(relabelled(model))
