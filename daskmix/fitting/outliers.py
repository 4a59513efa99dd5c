"""A second opinion on a searched model, from the rows that a full pass gathered."""

import math
from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import together
from daskmix.core.tile import join
from daskmix.fitting.gathering import WORST_ROWS, Worst
from daskmix.fitting.growths import Growth
from daskmix.fitting.moves import Moves
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.subset import MOST_RESPONSIBILITIES, Subset, pieces_of
from daskmix.fitting.tournament import Entrant
from daskmix.mixture.model import Model

_MOVES = 4
_HANDFUL = 200  # rows for each feature, generously


def _log_densities(model: Model, subset: Subset) -> Floats:
    pieces = list(pieces_of(subset.tile))
    return np.concatenate(subset.map(lambda own: model.posterior(own, True).log_densities, pieces))


def stratified(sample: Subset, model: Model, worst: Worst) -> Subset:
    """The worst rows, each standing for itself, after the sample's, which stand for the others."""
    tile, total = sample.tile, sample.profile.total_weight
    if (step := math.ceil(len(tile) * model.n_components / MOST_RESPONSIBILITIES)) > 1:
        tile = tile.take(slice(None, None, step)).weighing(total)
        sample = replace(sample, tile=tile, unit=total / len(tile))
    if sample.is_all or not worst.tiles:
        return sample
    (extremes,), bar = worst.tiles, worst.log_densities[-1]
    # Rows tied at the bar may be many more than were kept, so the sample speaks for them.
    if len(worst.log_densities) == WORST_ROWS:
        extremes = extremes.take(worst.log_densities < bar)
        bar = np.nextafter(bar, -np.inf)
    others = tile.take(_log_densities(model, sample) > bar)
    rest = total - extremes.frequencies.sum()
    return replace(sample, tile=join([others.weighing(rest), extremes])) if len(others) else sample


def challenger(
    model: Model,
    subset: Subset,
    rng: np.random.Generator,
    growths: Callable[[Moves], list[Growth]] = Moves.growths,
) -> Model | None:
    """A model that might beat this one on all rows, by moves for which there is clear cause."""
    rival = None
    for _ in range(2 * (model.n_components - 1)):
        if (better := _moved(rival or model, subset, rng, growths)) is None:
            break
        rival = better
    return rival


def _merit(point: Point, subset: Subset) -> float:
    """A small component may rest on the worst rows, which are all here, or on a few heavy ones."""
    counts, unit = point.expectation.counts, subset.profile.unit
    if subset.is_all or counts.min() > _HANDFUL * len(subset.tile.x) * subset.unit:
        return point.merit(unit)
    bare = (replace(each, weights=None) for each in pieces_of(subset.tile))
    rows = np.sum([point.model.posterior(each).assignment.counts for each in bare], axis=0)
    own = max(unit, counts.min() / max(rows[counts.argmin()], 1))
    return point.merit(own) - subset.price(rows[counts.argmin(), None]) * (own - unit)


def _moved(
    model: Model, subset: Subset, rng: np.random.Generator, growths: Callable[[Moves], list[Growth]]
) -> Model | None:
    moves, profile = Moves(subset, model, rng), subset.profile
    clear = [growth for growth in growths(moves) if growth.clear]
    if not clear or not (makers := moves.pairings(clear)[:_MOVES]):
        return None
    models = [model, *subset.map(lambda make: make(), makers)]
    holder, *rivals = map(Entrant, subset.drive(together([evaluate(each) for each in models])))
    doubt = subset.doubt(model)
    cost = model.n_parameters / model.n_components * math.log(profile.rows) / 2  # of a component

    def lead(rival: Entrant) -> float:
        """Beyond what the sample's noise could give it.

        A change to some rows that is worth more than a component is no noise. So the doubt counts
        for a rival that explains rows far better, and against one that explains rows far worse.
        """
        gains = _log_densities(rival.point.model, subset) - moves.log_densities
        relieves, burdens = (np.maximum(each - 1.5, 0).sum() > cost for each in (gains, -gains))
        bar = profile.unit - 3 * doubt if relieves else subset.unit + doubt
        return rival.merit - holder.merit - bar - 2 * doubt * burdens

    for stage, steps in enumerate((3, 6, 12)):
        subset.drive(
            together([each.advance(steps, subset, stage > 0) for each in (holder, *rivals)])
        )
        for each in (holder, *rivals):
            each.merit = _merit(each.point, subset)
        near = [each for each in rivals if each.merit + 3 * doubt + 10 * each.pace > holder.merit]
        ranked = sorted(zip(map(lead, near), near, strict=True), key=itemgetter(0), reverse=True)
        if not (rivals := [each for _, each in ranked[: 2 - (stage > 0)]]):
            return None
    return rivals[0].point.model if ranked[0][0] > 0 else None
