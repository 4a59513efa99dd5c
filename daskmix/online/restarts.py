"""Searching a stream's sample again, so that a late cluster can take over a spare component."""

from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import together
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.em.accelerated import AcceleratedEM
from daskmix.em.loop import converge
from daskmix.em.plain import PlainEM
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample, match_labels
from daskmix.mixture.model import Model
from daskmix.search.initialisation import search_subsample
from daskmix.search.multistart import Search
from daskmix.search.race import race
from daskmix.search.settings import Settings
from daskmix.search.starts import named_start, varied_starts

_CLOSE_ENOUGH = 0.01  # the tolerance, in nats of the sample's own rows
_MOST_STEPS = 100
_BRIEF_STARTS, _BRIEF_STEPS = 4, 16
_LABELLED = 1e9  # a labelled row outweighs all the others, when components are matched


def converge_on_sample(model: Model, sample: Subsample, settings: Settings) -> EMState:
    """Converge on the sample from a model, to its own local maximum."""
    state = sample.drive(evaluate(model))
    # Where all the rows are the same, there is no slope to extrapolate.
    solver = PlainEM(state) if sample.data_summary.constant.all() else AcceleratedEM(state)
    sample.drive(converge(solver, _CLOSE_ENOUGH * sample.unit, min(settings.max_iter, _MOST_STEPS)))
    return solver.state


def fresh_start(sample: Subsample, settings: Settings, rng: np.random.Generator) -> Model:
    """Find a start as a fit does, but without pruning any component."""
    components, name, starts = settings.n_components, settings.init_params, settings.starts
    small = search_subsample(sample, components)
    if name == "auto":
        return Search(rng, settings.max_iter).from_scratch(small, components, starts)[0].state.model
    models = [named_start(name, small, components, rng) for _ in range(starts or 1)]
    return race(models, small, settings.max_iter)[0].state.model


def search_again(
    incumbent: Model, sample: Subsample, settings: Settings, rng: np.random.Generator, brief: bool
) -> Model:
    """The best model from the incumbent, from new starts, and from moves on the best of those.

    With ``brief`` there are fewer starts and steps.
    """
    components = settings.n_components
    small = search_subsample(sample, components)
    if brief:
        settings = replace(settings, max_iter=min(settings.max_iter, _BRIEF_STEPS))
        models = [incumbent, *varied_starts(small, components, _BRIEF_STARTS, rng)]
    else:
        models = [incumbent, fresh_start(sample, replace(settings, init_params="auto"), rng)]
    found = race(models, small, settings.max_iter)
    search = Search(rng, settings.max_iter)
    best = search.improve(small, found)[0].state.model
    # A rare group may be missing from the small sample, though the incumbent has found it.
    states = sample.drive(together([evaluate(best), evaluate(incumbent)]))
    best = max(states, key=sample.adjusted_objective).model
    return converge_on_sample(search.among_more_rows(best, sample) or best, sample, settings).model


def number_like(model: Model, tile: Tile, earlier: Floats, own: int) -> Model:
    """Number the first ``own`` components so that most rows stay where they were.

    ``earlier`` are (K, rows) weighted responsibilities for the tile's rows.
    """
    if tile.has(KNOWN_LABELS):
        earlier = earlier * np.where(tile.input(KNOWN_LABELS) < 0, 1, _LABELLED)
    responsibilities = model.posterior(replace(tile, weights=None)).assignment.responsibilities
    return model.take(
        np.r_[match_labels(responsibilities[:own] @ earlier[:own].T), own : model.n_components]
    )


def number_by_means(model: Model) -> Model:
    return model.take(model.order_by_means())
