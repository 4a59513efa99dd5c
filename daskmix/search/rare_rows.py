"""Samples in which rare clusters show.

A subsample may lack a rare cluster. The worst rows of the whole sample, or of a pass, contain it.
"""

from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.tile import Tile, join
from daskmix.em.row_collection import WORST_ROWS, WorstRows
from daskmix.em.subsample import MOST_RESPONSIBILITIES, Subsample, pieces_of
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model
from daskmix.search import tuning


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


def coreset_size(sample: Subsample, model: Model, fraction: float) -> int:
    """The rows that the model needs for a search, or that fraction of the sample if it is more."""
    count = model.n_components
    wanted = 2 * tuning.ROWS_A_FEATURE * min(count * len(sample.tile.x), 2 * model.n_parameters)
    wanted = max(wanted, int(len(sample.tile) * fraction))
    return max(tuning.ROWS, min(wanted, MOST_RESPONSIBILITIES // count))


def coreset(sample: Subsample, model: Model, rng: np.random.Generator, size: int = 0) -> Subsample:
    """A few of the sample's rows, weighted to stand for it, in which rare clusters show.

    They are the rows that their components explain worst, and a draw from the rest that favours
    small components and heavy rows.
    """
    size = size or coreset_size(sample, model, tuning.CORESET)
    if len(sample.tile) <= 1.5 * size:
        return sample

    def look(piece: Tile) -> tuple[Floats, Integers]:
        posterior = model.posterior(piece, by_row=True)
        responsibilities = posterior.assignment.responsibilities
        owners = kernels_for(piece.x).most_likely(responsibilities, np.zeros(model.n_components))
        return posterior.log_densities, owners

    looks = sample.map(look, [*pieces_of(sample.tile)])
    densities, owners = map(np.concatenate, zip(*looks, strict=True))
    weights = sample.tile.frequencies
    counts = np.maximum(np.bincount(owners, weights, model.n_components), 1e-300)
    usual = np.bincount(owners, weights * densities, model.n_components) / counts
    chances = size * weights * (0.25 / counts.sum() + 0.5 / (model.n_components * counts))[owners]
    chances[np.argpartition(densities - usual[owners], size // 4)[: size // 4]] = 1
    rows = rng.permutation(np.flatnonzero(rng.random(len(chances)) < chances))
    tile = replace(sample.tile.take(rows), weights=weights[rows] / np.minimum(chances[rows], 1))
    return replace(sample, tile=tile, unit=float(weights.sum()) / len(tile))
