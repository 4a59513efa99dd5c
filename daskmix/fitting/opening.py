"""Initialisation: the work on the sample that comes before any full pass."""

import numpy as np

from daskmix.fitting.accelerated import Accelerated
from daskmix.fitting.corrected import stand_in
from daskmix.fitting.crowds import crowded_start, is_crowded
from daskmix.fitting.growths import Growth
from daskmix.fitting.loop import converge
from daskmix.fitting.moves import Moves
from daskmix.fitting.points import evaluate
from daskmix.fitting.projection import projected
from daskmix.fitting.pruning import pruned
from daskmix.fitting.search import improve, search
from daskmix.fitting.settings import Settings
from daskmix.fitting.starts import named_start
from daskmix.fitting.subset import MOST_RESPONSIBILITIES, Subset
from daskmix.fitting.tournament import tournament
from daskmix.mixture.model import Model

_FEWEST_ROWS, _FEW_FEATURES = 8192, 10
_ROWS_A_FEATURE = 4
_FINALISTS = 3
_SAMPLE_STEPS = 100


def sample_size(components: int, features: int) -> int:
    """The number of rows to sample: enough to show the likelihood's curvature, in tens of MB."""
    usual = min(2**18, 2**21 // features)
    return max(usual, min(40 * components * features, 2**24 // features), 4 * components)


def search_subset(sample: Subset, components: int) -> Subset:
    """The part of the sample that is searched. With more rows, a pass pays for a wider search."""
    features, rows = len(sample.tile.x), sample.profile.rows
    if features > _FEW_FEATURES and 20 * components * features > _FEWEST_ROWS:
        # Only covariances need more rows with every feature.
        features = min(features, max(2 * sample.component_size // features, _FEW_FEATURES))
    wanted = max(_FEWEST_ROWS, 20 * components * features, rows // 200)
    return sample.first(max(min(wanted, MOST_RESPONSIBILITIES // components), 8 * components))


def opening(sample: Subset, settings: Settings, rng: np.random.Generator) -> Model:
    """Find the model from which to start on all the rows, when the user gives none."""
    return assured_opening(sample, settings, rng)[0]


def assured_opening(
    sample: Subset, settings: Settings, rng: np.random.Generator
) -> tuple[Model, float]:
    """Find the initial model, and return it with the search's ``StoppingRule.margin``."""
    model, margin = _large_model_start(sample, settings, rng) or _best_start(sample, settings, rng)
    if settings.algorithm == "em":
        return model, margin
    few = sample if settings.min_weight or settings.merge_within else stand_in(sample, model)
    if few and not margin:  # a spare component may need rows that the smaller part lacks
        few = sample
    if few is None or few.is_all:
        return model, margin
    # A small component may only be rare in the sample, so close calls are left to all the rows.
    limits = (settings.min_weight or 0) / 2, settings.merge_within
    return _converge_on_sample(model, few, settings.max_iter, *limits), margin


def _large_model_start(
    sample: Subset, settings: Settings, rng: np.random.Generator
) -> tuple[Model, float] | None:
    """Initialise a model with very many components or features. None for any other model."""
    components = settings.n_components
    if settings.init_params != "auto" or components == 1:
        return None
    if is_crowded(settings):
        return crowded_start(sample, search_subset(sample, components), components, rng), 0.0
    if (narrow := projected(sample, components)) is None:
        return None
    found, margin = _best_start(narrow, settings, rng)
    responsibilities, counts = found.posterior(narrow.tile).assignment
    if not margin and counts.min() < _ROWS_A_FEATURE * len(sample.tile.x) * sample.unit:
        return None  # with all the features, that component would collapse
    model = sample.model_from(responsibilities)
    if not margin:  # a component is hardly needed on these axes, so it may belong on others
        small, max_iter = search_subset(sample, components), settings.max_iter
        runs = small.drive(tournament([model], small, max_iter))
        model = improve(small, runs, max_iter, rng, persevere=False)[0].point.model
    return model, margin


def _best_start(
    sample: Subset, settings: Settings, rng: np.random.Generator
) -> tuple[Model, float]:
    """Search a subsample or run the named starts, and choose the best on the whole sample."""
    components, max_iter, name = settings.n_components, settings.max_iter, settings.init_params
    small, starts, margin = search_subset(sample, components), settings.starts, 0.0
    if name != "auto":
        models = [named_start(name, small, components, rng) for _ in range(starts or 1)]
    else:
        best, *others = search(small, components, starts, max_iter, rng)[:_FINALISTS]
        # Maxima within the subsample's sampling error are compared on the whole sample.
        margin, error = best.margin, small.doubt(best.point.model)
        close = [each.point.model for each in others if each.merit + error >= best.merit]
        models = [best.point.model, *(close if len(small.tile) < len(sample.tile) else [])]
    # Moves on the whole sample are needed only if the search left some component in question.
    refine = name == "auto" and components > 1 and len(small.tile) < len(sample.tile)
    refine &= not margin and (len(models) > 1 or not sample.is_all)
    refine &= components * len(sample.tile) <= MOST_RESPONSIBILITIES
    if len(models) > 1 or refine:
        found = sample.drive(tournament(models, sample, max_iter))
        if refine:
            found = improve(sample, found, max_iter, rng, False, _significant_splits)
        models = [found[0].point.model]
    return models[0], margin


def _significant_splits(moves: Moves) -> list[Growth]:
    """The significant splits. Groups that overlap may show only in the larger sample."""
    return [growth for growth in moves.splits() if growth.clear]


def _converge_on_sample(
    model: Model,
    sample: Subset,
    max_iter: int,
    min_weight: float | None = None,
    merge_within: float | None = None,
) -> Model:
    """Converge on the sample to within its precision, and prune there."""
    while True:
        solver = Accelerated(sample.drive(evaluate(model)))
        sample.drive(converge(solver, sample.unit, min(max_iter, _SAMPLE_STEPS)))
        if (smaller := pruned(solver.point, sample, min_weight, merge_within)) is None:
            return solver.point.model
        model = smaller
