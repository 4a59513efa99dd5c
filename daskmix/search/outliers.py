"""Looking for a better model among more rows than were searched.

A subsample may lack a rare cluster. The worst rows of the whole sample, or of a pass, contain it.
"""

import math
from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.tile import Tile, join
from daskmix.em.row_collection import WORST_ROWS, WorstRows
from daskmix.em.subsample import MOST_RESPONSIBILITIES, Subsample, pieces_of
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.moves import Moves
from daskmix.search.multistart import least_gain
from daskmix.search.race import race

_STEPS = 21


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


def coreset(sample: Subsample, model: Model, rng: np.random.Generator) -> Subsample:
    """A few of the sample's rows, weighted to stand for it, in which rare clusters show.

    They are the rows that their components explain worst, and a draw from the rest that favours
    small components and heavy rows.
    """
    size = max(tuning.ROWS, 20 * model.n_components * min(len(sample.tile.x), 16))
    if len(sample.tile) <= 2 * size:
        return sample

    def look(piece: Tile) -> tuple[Floats, Integers]:
        posterior = model.posterior(piece, by_row=True)
        responsibilities = posterior.assignment.responsibilities
        owners = kernels_for(piece.x).most_likely(responsibilities, np.zeros(model.n_components))
        return posterior.log_densities, owners

    densities, owners = map(np.concatenate, zip(*sample.map(look, [*pieces_of(sample.tile)])))
    weights = sample.tile.frequencies
    counts = np.maximum(np.bincount(owners, weights, model.n_components), 1e-300)
    usual = np.bincount(owners, weights * densities, model.n_components) / counts
    chances = (
        weights * (1 / counts.sum() + 1 / (model.n_components * counts))[owners] * size * 3 / 8
    )
    chances[np.argpartition(densities - usual[owners], size // 4)[: size // 4]] = 1
    rows = rng.permutation(np.flatnonzero(rng.random(len(chances)) < chances))
    tile = replace(sample.tile.take(rows), weights=weights[rows] / np.minimum(chances[rows], 1))
    return replace(sample, tile=tile, unit=float(weights.sum()) / len(tile))


def find_better_model(model: Model, sample: Subsample, rng: np.random.Generator) -> Model | None:
    """Return a model that beats this one on a large sample, by moves that a coreset suggests."""
    best, incumbent = None, []
    for _ in range(tuning.RARE_ROUNDS * (model.n_components > 1)):
        if sample.clock.expired:
            break
        sample.clock.announce("looking for rare clusters", 0.0)
        moves = Moves(few := coreset(sample, model, rng), model, rng)
        # A merge on these rows is uncertain by the noise of their heaviest.
        heaviest = few.tile.frequencies.max(keepdims=True)
        slack = float(few.sampling_noise(model, heaviest)[0])
        least = model.n_parameters / model.n_components / 2 * sample.data_summary.unit
        singles = [
            move
            for move in moves.promising(0.0)
            if move.split.gain > least and move.split.gain > move.merge.loss / 2 - slack
        ]
        if not singles:
            break
        together = [
            move for move in moves.independent(0.0) if move.split.gain > least and move.gain > 0
        ]
        batch = [together] * (len(together) > 1) + [[move] for move in singles]
        incumbent = incumbent or race([model], sample, _STEPS)
        found = race(few.map(moves.after, batch[:2]), sample, _STEPS, incumbent)[0]
        if found.adjusted_objective < incumbent[0].adjusted_objective + least_gain(sample, model):
            break
        incumbent, model = [found], found.state.model
        best = model
    return best
