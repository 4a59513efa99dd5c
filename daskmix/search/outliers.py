"""Looking for a better model among the rows that a full pass collected.

The search sees only a sample, which may lack a rare cluster. The worst rows of a pass contain it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import together
from daskmix.core.tile import join
from daskmix.em.row_collection import WORST_ROWS, WorstRows
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import MOST_RESPONSIBILITIES, Subsample, pieces_of
from daskmix.mixture.model import Model
from daskmix.search.halving import ShortRun
from daskmix.search.moves import Moves
from daskmix.search.proposals import Proposal

_MOVES = 4
_FEW_ROWS = 200  # rows for each feature, below which a component counts as small


def _log_densities(model: Model, subsample: Subsample) -> Floats:
    pieces = list(pieces_of(subsample.tile))
    return np.concatenate(
        subsample.map(lambda own: model.posterior(own, True).log_densities, pieces)
    )


def stratify(sample: Subsample, model: Model, worst: WorstRows) -> Subsample:
    """Join the sample and the worst rows into a stratified sample.

    Each of the worst rows stands for itself, and the sample is reweighted to stand for the rest.
    """
    tile, total = sample.tile, sample.data_summary.total_weight
    if (step := math.ceil(len(tile) * model.n_components / MOST_RESPONSIBILITIES)) > 1:
        tile = tile.take(slice(None, None, step)).with_total_weight(total)
        sample = replace(sample, tile=tile, unit=total / len(tile))
    if sample.is_all_rows or not worst.tiles:
        return sample
    (extremes,), threshold = worst.tiles, worst.log_densities[-1]
    # More rows may be tied at the threshold than were kept, so the sample stands for those.
    if len(worst.log_densities) == WORST_ROWS:
        extremes = extremes.take(worst.log_densities < threshold)
        threshold = np.nextafter(threshold, -np.inf)
    others = tile.take(_log_densities(model, sample) > threshold)
    rest = total - extremes.frequencies.sum()
    return (
        replace(sample, tile=join([others.with_total_weight(rest), extremes]))
        if len(others)
        else sample
    )


def find_better_model(
    model: Model,
    subsample: Subsample,
    rng: np.random.Generator,
    proposals: Callable[[Moves], list[Proposal]] = Moves.proposals,
) -> Model | None:
    """Return a model that may beat this one on all the rows, from significant moves only."""
    alternative = None
    for _ in range(2 * (model.n_components - 1)):
        if (better := _best_move(alternative or model, subsample, rng, proposals)) is None:
            break
        alternative = better
    return alternative


def _stratified_objective(state: EMState, subsample: Subsample) -> float:
    """The adjusted objective, allowing for the number of rows behind the smallest component.

    That component may consist of the worst rows, which are all present, or of a few sampled rows
    with large weights, which is weaker evidence.
    """
    counts, unit = state.expectation.counts, subsample.data_summary.unit
    if subsample.is_all_rows or counts.min() > _FEW_ROWS * len(subsample.tile.x) * subsample.unit:
        return state.adjusted_objective(unit)
    unweighted = (replace(each, weights=None) for each in pieces_of(subsample.tile))
    rows = np.sum([state.model.posterior(each).assignment.counts for each in unweighted], axis=0)
    own = max(unit, counts.min() / max(rows[counts.argmin()], 1))
    penalty = subsample.chance_gain(rows[counts.argmin(), None]) * (own - unit)
    return state.adjusted_objective(own) - penalty


def _best_move(
    model: Model,
    subsample: Subsample,
    rng: np.random.Generator,
    proposals: Callable[[Moves], list[Proposal]],
) -> Model | None:
    """Try the best few significant moves, and return one that clearly beats the model, if any."""
    moves, data_summary = Moves(subsample, model, rng), subsample.data_summary
    significant = [proposal for proposal in proposals(moves) if proposal.significant]
    if not significant or not (makers := moves.pairings(significant)[:_MOVES]):
        return None
    models = [model, *subsample.map(lambda make: make(), makers)]
    incumbent, *alternatives = map(
        ShortRun, subsample.drive(together([evaluate(each) for each in models]))
    )
    error = subsample.sampling_error(model)
    cost = (
        model.n_parameters / model.n_components * math.log(data_summary.rows) / 2
    )  # of a component

    def lead(alternative: ShortRun) -> float:
        """How far a run is ahead of the incumbent, beyond what sampling error could explain.

        A change to some rows that is worth more than a component is not noise. So the sampling
        error counts for a run that explains rows far better, and against one that explains rows far
        worse.
        """
        gains = _log_densities(alternative.state.model, subsample) - moves.log_densities
        helps, harms = (np.maximum(each - 1.5, 0).sum() > cost for each in (gains, -gains))
        threshold = data_summary.unit - 3 * error if helps else subsample.unit + error
        difference = alternative.adjusted_objective - incumbent.adjusted_objective
        return difference - threshold - (2 * error if harms else 0.0)

    for stage, steps in enumerate((3, 6, 12)):
        subsample.drive(
            together(
                [each.advance(steps, subsample, stage > 0) for each in (incumbent, *alternatives)]
            )
        )
        for each in (incumbent, *alternatives):
            each.adjusted_objective = _stratified_objective(each.state, subsample)
        near = [
            each
            for each in alternatives
            if each.adjusted_objective + 3 * error + 10 * each.recent_gain
            > incumbent.adjusted_objective
        ]
        ranked = sorted(zip(map(lead, near), near, strict=True), key=itemgetter(0), reverse=True)
        if not (alternatives := [each for _, each in ranked[: 1 if stage else 2]]):
            return None
    return alternatives[0].state.model if ranked[0][0] > 0 else None
