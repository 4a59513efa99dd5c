"""The rows that a model explains worst: gathered from all the data, and offered to the search.

They reveal a cluster that is too rare to be in any sample.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.queries import Run, together
from daskmix.core.tile import Tile, join
from daskmix.fitting.accelerated import Accelerated
from daskmix.fitting.loop import converge
from daskmix.fitting.moves import Moves
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.subset import Subset
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Expectation, Model

_KEPT = 2048
_MOVES = 4


@dataclass
class Worst:
    """Rows on the host, with their log densities. A sum keeps only the lowest."""

    tiles: list[Tile]
    log_densities: Floats

    def __add__(self, other: "Worst") -> "Worst":
        densities = np.concatenate([self.log_densities, other.log_densities])
        both = Worst(self.tiles + other.tiles, densities)
        return both.trimmed() if len(densities) > 2 * _KEPT else both

    def trimmed(self) -> "Worst":
        order = self.log_densities.argsort(kind="stable")[:_KEPT]
        return Worst([join(self.tiles).take(order)], self.log_densities[order])


@dataclass
class _Inspection:
    expectation: Expectation
    worst: Worst

    def __add__(self, other: "_Inspection") -> "_Inspection":
        return _Inspection(self.expectation + other.expectation, self.worst + other.worst)


@dataclass(frozen=True)
class _Inspect:
    """A query for the E-step, and for the rows whose log density is below a bar."""

    model: Model
    bar: float

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> _Inspection:
        kernels, posterior = kernels_for(tile.x), self.model.posterior(tile, by_row=True)
        (rows,) = kernels.namespace(tile.x).nonzero(posterior.log_densities < self.bar)
        tiles = [tile.take(rows, kernels.to_host)] if len(rows) else []
        worst = Worst(tiles, kernels.to_host(posterior.log_densities[rows]))
        return _Inspection(self.model.collect(tile, posterior), worst)


def inspect(model: Model, sample: Subset) -> Run[tuple[Point, Worst]]:
    """One E-step over all rows, which also brings back those that are explained worst."""
    densities = _log_densities(model, sample.tile)
    place = min(
        math.ceil(1.5 * _KEPT * len(densities) / sample.profile.rows) + 2, len(densities) // 8
    )
    (found,) = yield [_Inspect(model, float(np.partition(densities, place)[place]))]
    return Point(
        model, found.expectation
    ), found.worst.trimmed() if found.worst.tiles else found.worst


def _log_densities(model: Model, tile: Tile) -> Floats:
    pieces = (tile.take(slice(first, first + 8200)) for first in range(0, len(tile), 8200))
    return np.concatenate([model.posterior(piece, by_row=True).log_densities for piece in pieces])


def stratified(sample: Subset, model: Model, worst: Worst) -> Subset:
    """The worst rows, each standing for itself, after the sample's, which stand for the others."""
    if not worst.tiles:
        return sample
    (extremes,), bar = worst.tiles, worst.log_densities[-1]
    # Rows tied at the bar may be many more than were kept, so the sample speaks for them.
    if len(worst.log_densities) == _KEPT:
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
    price, before = (
        size * unit * math.log(small.profile.rows) / 2,
        worst.log_densities @ extremes.frequencies,
    )
    for steps in (3, 12):
        subset.drive(
            together([converge(each, subset.unit, min(steps, max_iter)) for each in solvers])
        )
        # The sample flatters a component that fits its noise by about this much.
        bar = solvers[0].point.merit(unit) - (size + 10) * subset.unit
        solvers[1:] = [
            each
            for each in solvers[1:]
            if each.point.model.posterior(extremes).log_likelihood > before + price
            and each.point.merit(unit) + 20 * (steps < 12) * each.gains[-1] > bar
        ]
        if len(solvers) == 1:
            return None
    return max((each.point for each in solvers[1:]), key=lambda point: point.merit(unit)).model
