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
from daskmix.search.halving import successive_halving
from daskmix.search.labels import update_from_labels
from daskmix.search.moves import Moves
from daskmix.search.multistart import improve, search
from daskmix.search.projection import project
from daskmix.search.proposals import Proposal
from daskmix.search.pruning import prune
from daskmix.search.settings import Settings
from daskmix.search.starts import k_means_of, named_start, with_spares

_FEWEST_ROWS, _FEW_FEATURES = 8192, 10
_ROWS_A_FEATURE = 4
_FINALISTS = 3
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
    if features > _FEW_FEATURES and 20 * components * features > _FEWEST_ROWS:
        # Only covariances need more rows with every feature.
        features = min(features, max(2 * sample.component_size // features, _FEW_FEATURES))
    wanted = max(_FEWEST_ROWS, 20 * components * features, rows // 200)
    return sample.first(max(min(wanted, MOST_RESPONSIBILITIES // components), 8 * components))


def find_start(sample: Subsample, settings: Settings, rng: np.random.Generator) -> Model:
    """Find the model from which to start on all the rows, when the user gives none."""
    return find_start_and_margin(sample, settings, rng)[0]


def find_start_and_margin(
    sample: Subsample, settings: Settings, rng: np.random.Generator
) -> tuple[Model, float]:
    """Find the initial model, and return it with the search's ``StoppingRule.margin``."""
    model, margin = _large_model_start(sample, settings, rng) or _best_start(sample, settings, rng)
    if settings.algorithm == "em":
        return model, margin
    few = (
        sample if settings.min_weight or settings.merge_within else surrogate_sample(sample, model)
    )
    if few and not margin:  # a spare component may need rows that the smaller part lacks
        few = sample
    if few is None or few.is_all_rows:
        return model, margin
    # A small component may only be rare in the sample, so close calls are left to all the rows.
    limits = (settings.min_weight or 0) / 2, settings.merge_within
    return _converge_on_sample(model, few, settings.max_iter, *limits), margin


def _large_model_start(
    sample: Subsample, settings: Settings, rng: np.random.Generator
) -> tuple[Model, float] | None:
    """Initialise a model with very many components or features. None for any other model."""
    components = settings.n_components
    if settings.init_params != "auto" or components == 1:
        return None
    if is_large_k(settings):
        return large_k_start(sample, search_subsample(sample, components), components, rng), 0.0
    if (narrow := project(sample, components)) is None:
        return None
    found, margin = _best_start(narrow, settings, rng)
    responsibilities, counts = found.posterior(narrow.tile).assignment
    if not margin and counts.min() < _ROWS_A_FEATURE * len(sample.tile.x) * sample.unit:
        return None  # with all the features, that component would collapse
    model = sample.model_from(responsibilities)
    if not margin:  # a component is hardly needed on these axes, so it may belong on others
        small, max_iter = search_subsample(sample, components), settings.max_iter
        runs = small.drive(successive_halving([model], small, max_iter))
        model = improve(small, runs, max_iter, rng, persevere=False)[0].state.model
    return model, margin


def _best_start(
    sample: Subsample, settings: Settings, rng: np.random.Generator
) -> tuple[Model, float]:
    """Search a subsample or run the named starts, and choose the best on the whole sample."""
    components, max_iter, name = settings.n_components, settings.max_iter, settings.init_params
    small, starts, margin = search_subsample(sample, components), settings.starts, 0.0
    if name != "auto":
        models = [named_start(name, small, components, rng) for _ in range(starts or 1)]
    else:
        best, *others = search(small, components, starts, max_iter, rng)[:_FINALISTS]
        # Maxima within the subsample's sampling error are compared on the whole sample.
        margin, error = best.margin, small.sampling_error(best.state.model)
        close = [
            each.state.model
            for each in others
            if each.adjusted_objective + error >= best.adjusted_objective
        ]
        models = [best.state.model, *(close if len(small.tile) < len(sample.tile) else [])]
    # Moves on the whole sample are needed only if the search left some component in question.
    refine = name == "auto" and components > 1 and len(small.tile) < len(sample.tile)
    refine &= not margin and (len(models) > 1 or not sample.is_all_rows)
    refine &= components * len(sample.tile) <= MOST_RESPONSIBILITIES
    if len(models) > 1 or refine:
        found = sample.drive(successive_halving(models, sample, max_iter))
        if refine:
            found = improve(sample, found, max_iter, rng, False, _significant_splits)
        models = [found[0].state.model]
    return models[0], margin


def _significant_splits(moves: Moves) -> list[Proposal]:
    """The significant splits. Groups that overlap may show only in the larger sample."""
    return [proposal for proposal in moves.splits() if proposal.significant]


def _converge_on_sample(
    model: Model,
    sample: Subsample,
    max_iter: int,
    min_weight: float | None = None,
    merge_within: float | None = None,
) -> Model:
    """Converge on the sample to within its precision, and prune there."""
    while True:
        solver = AcceleratedEM(sample.drive(evaluate(model)))
        sample.drive(converge(solver, sample.unit, min(max_iter, _SAMPLE_STEPS)))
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
