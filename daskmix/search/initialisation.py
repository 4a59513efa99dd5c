"""Initialisation: the work on the sample that comes before any full pass.

With very many components, a search would have too few rows for each, and its moves would repair
only one component at a time. Such a model gets one start: k-means with spare centres.
"""

from dataclasses import replace

import numpy as np

from daskmix.core.row_inputs import INIT_LABELS, KNOWN_LABELS
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.corrected import surrogate_sample
from daskmix.em.loop import converge
from daskmix.em.state import evaluate
from daskmix.em.subsample import MOST_RESPONSIBILITIES, Subsample
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.labels import update_from_labels
from daskmix.search.multistart import Search
from daskmix.search.pruning import prune
from daskmix.search.race import race
from daskmix.search.settings import Settings
from daskmix.search.starts import k_means_of, named_start, with_spares

_FEW_FEATURES = 10
_SAMPLE_STEPS = 100
_MOST_SEARCHED = 512
_ROWS_A_COMPONENT = 48
_K_MEANS_STEPS = 4


def sample_size(components: int, features: int) -> int:
    """The number of rows to sample: enough to show the likelihood's curvature, in tens of MB."""
    usual = min(2**18, 2**21 // features)
    return max(usual, min(40 * components * features, 2**24 // features), 4 * components)


def search_subsample(sample: Subsample, components: int) -> Subsample:
    """The part of the sample that is searched. With more rows, a pass pays for a wider search."""
    features, rows = len(sample.tile.x), sample.data_summary.rows
    if features > _FEW_FEATURES and tuning.ROWS_A_FEATURE * components * features > tuning.ROWS:
        # Only covariances need more rows with every feature.
        features = min(features, max(2 * sample.component_size // features, _FEW_FEATURES))
    wanted = max(tuning.ROWS, tuning.ROWS_A_FEATURE * components * features, rows // 2000)
    wanted = rows if rows < 2.5 * wanted else wanted  # a second stage would cost as much
    return sample.first(max(min(wanted, MOST_RESPONSIBILITIES // components), 8 * components))


def find_start(sample: Subsample, settings: Settings, search: Search) -> Model:
    """Find the model from which to start on all the rows, when the user gives none."""
    model = best_start(sample, settings, search)
    if settings.algorithm == "em":
        return model
    prunes = settings.min_weight or settings.merge_within
    few = sample if prunes else surrogate_sample(sample, model)
    if few is None or few.is_all_rows:
        return model
    # A small component may only be rare in the sample, so close calls are left to all the rows.
    limits = (settings.min_weight or 0) / 2, settings.merge_within
    return _converge_on_sample(model, sample, settings.max_iter, *limits)


def best_start(sample: Subsample, settings: Settings, search: Search) -> Model:
    """Search a subsample, and then the rest of the sample; or else race the named starts."""
    components, max_iter, name = settings.n_components, settings.max_iter, settings.init_params
    small, starts, rng = search_subsample(sample, components), settings.starts, search.rng
    if is_large_k(settings):
        return large_k_start(sample, small, components, rng)
    if name != "auto":
        models = [named_start(name, small, components, rng) for _ in range(starts or 1)]
        return race(models, sample, max_iter)[0].state.model if len(models) > 1 else models[0]
    model = search.from_scratch(small, components, starts)[0].state.model
    if len(small.tile) == len(sample.tile) or components == 1 or not max_iter:
        return model
    model = race([model], sample, min(max_iter, 2))[0].state.model
    return search.among_more_rows(model, sample) or model


def _converge_on_sample(
    model: Model,
    sample: Subsample,
    max_iter: int,
    min_weight: float | None = None,
    merge_within: float | None = None,
) -> Model:
    """Converge on the sample to within its precision, and prune there."""
    while True:
        sample.clock.announce("converging on the sample", 0.5)
        solver = AcceleratedEM(sample.drive(evaluate(model)))
        sample.drive(
            converge(
                solver,
                sample.unit * max(model.n_parameters / 500, 1),
                min(max_iter, _SAMPLE_STEPS),
                clock=sample.clock,
            )
        )
        if (smaller := prune(solver.state, sample, min_weight, merge_within)) is None:
            return solver.state.model
        model = smaller


def is_large_k(settings: Settings) -> bool:
    """Whether there are too many components to search, and the user left the choice to us."""
    searches = settings.init_params == "auto" and settings.starts is None
    return searches and settings.n_components > _MOST_SEARCHED


def large_k_start(
    sample: Subsample, small: Subsample, components: int, rng: np.random.Generator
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
    return replace(rows, tile=rows.tile.with_input(INIT_LABELS, labels)).drive(
        update_from_labels(model)
    )
