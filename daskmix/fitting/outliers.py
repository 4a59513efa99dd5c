"""Offering the search the rows that a model explains worst."""

import math
from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import together
from daskmix.core.tile import Tile, join
from daskmix.fitting.accelerated import Accelerated
from daskmix.fitting.gathering import WORST_ROWS, Worst
from daskmix.fitting.loop import converge
from daskmix.fitting.moves import Moves
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model

_MOVES = 4


def _log_densities(model: Model, tile: Tile) -> Floats:
    pieces = (tile.take(slice(first, first + 8200)) for first in range(0, len(tile), 8200))
    return np.concatenate([model.posterior(piece, by_row=True).log_densities for piece in pieces])


def stratified(sample: Subset, model: Model, worst: Worst) -> Subset:
    """The worst rows, each standing for itself, after the sample's, which stand for the others."""
    if not worst.tiles:
        return sample
    (extremes,), bar = worst.tiles, worst.log_densities[-1]
    # Rows tied at the bar may be many more than were kept, so the sample speaks for them.
    if len(worst.log_densities) == WORST_ROWS:
        extremes = extremes.take(worst.log_densities < bar)
        bar = np.nextafter(bar, -np.inf)
    others = sample.tile.take(_log_densities(model, sample.tile) > bar)
    rest = sample.profile.total_weight - extremes.frequencies.sum()
    return replace(sample, tile=join([others.weighing(rest), extremes])) if len(others) else sample


def challenger(
    model: Model, worst: Worst, small: Subset, max_iter: int, rng: np.random.Generator
) -> Model | None:
    """A model that gives the worst rows a component, if that might beat the given one."""
    if not worst.tiles or model.n_components == 1:
        return None
    subset, (extremes,) = stratified(small, model, worst), worst.tiles
    moves, rows = Moves(subset, model, rng), len(subset.tile)
    births = [
        moves.outlying_birth(),
        *moves.dense_births(np.arange(max(rows - len(extremes), 0), rows), 1),
    ]
    models = [model, *subset.map(lambda make: make(), moves.pairings(births)[:_MOVES])]
    solvers = [
        Accelerated(point) for point in subset.drive(together([evaluate(m) for m in models]))
    ]
    size, unit = (
        model.n_parameters / model.n_components,
        small.profile.total_weight / small.profile.rows,
    )
    price = size * unit * math.log(small.profile.rows) / 2

    def relief(point: Point) -> float:
        """The gain on the worst rows. Any other model explains those a little better."""
        gains = point.model.posterior(extremes, by_row=True).log_densities - worst.log_densities
        return float(np.maximum(gains - 1.5, 0) @ extremes.frequencies)

    for steps in (3, 12):
        subset.drive(
            together([converge(each, subset.unit, min(steps, max_iter)) for each in solvers])
        )
        # The sample flatters a component that fits its noise by about this much.
        bar = solvers[0].point.merit(unit) - (size + 10) * subset.unit
        solvers[1:] = [
            each
            for each in solvers[1:]
            if relief(each.point) > price
            and each.point.merit(unit) + 20 * (steps < 12) * each.gains[-1] > bar
        ]
        if len(solvers) == 1:
            return None
    return max((each.point for each in solvers[1:]), key=lambda point: point.merit(unit)).model
