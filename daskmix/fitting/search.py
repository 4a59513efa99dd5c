"""Looking for the best maximum on a sample: varied starts, then moves, with early elimination."""

import math
from collections.abc import Sequence

import numpy as np

from daskmix.core.queries import Run, together
from daskmix.fitting.accelerated import Accelerated
from daskmix.fitting.loop import converge
from daskmix.fitting.moves import Moves
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.starts import varied_starts
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model

_STARTS = 10
_MOVES_A_ROUND = 6
_STAGES = (4, 8, 16, 48)
"""Steps in each stage of a tournament. After each, the weaker half leaves."""
_TOLERANCE = 0.1  # nats of the sample's own likelihood


def tournament(
    models: Sequence[Model], unit: float, max_iter: int, bar: float = -math.inf
) -> Run[list[Point]]:
    """The best maxima that the models lead to, in order, less those with no hope of ``bar``."""
    points = yield from together([evaluate(model) for model in models])
    running = [Accelerated(point) for point in points if math.isfinite(point.objective)]
    finished: list[Point] = []
    for steps in _STAGES:
        steps, max_iter = min(steps, max_iter), max(max_iter - steps, 0)
        done = yield from together([converge(each, _TOLERANCE * unit, steps) for each in running])
        merits = [solver.point.merit(unit) for solver in running]
        bar = max([bar, *merits])
        hopeful = []
        for i in np.argsort(merits)[::-1]:
            if done[i]:
                finished.append(running[i].point)
            elif merits[i] + 20 * sum(list(running[i].gains)[-2:]) >= bar or merits[i] == bar:
                hopeful.append(running[i])
        running = hopeful[: max(len(running) // 2, 2 if steps < _STAGES[-2] else 1)]
    finished += [solver.point for solver in running]
    return sorted(finished, key=lambda point: -point.merit(unit))


def search(
    subset: Subset, components: int, starts: int | None, max_iter: int, rng: np.random.Generator
) -> list[Point]:
    """The best maxima found on the subset, in order."""
    unit = subset.unit
    if components == 1:
        return [subset.drive(evaluate(subset.model_from(subset.tile.frequencies[None])))]
    models = varied_starts(subset, components, starts or _STARTS, rng)
    found = subset.drive(tournament(models, unit, max_iter))
    best, untried, patience = found[0], None, 1
    for _ in range(10 + components):
        if untried is None:
            moves = Moves(subset, best.model, rng)
            untried = moves.pairings(moves.growths())
        batch, untried = untried[:_MOVES_A_ROUND], untried[_MOVES_A_ROUND:]
        bar = best.merit(unit)
        reached = subset.drive(
            tournament(subset.map(lambda make: make(), batch), unit, max_iter, bar)
        )
        found += reached[:1]
        if reached and reached[0].merit(unit) > bar + 3 * _TOLERANCE * unit:
            best, untried, patience = reached[0], None, 2
        elif not (patience := patience - 1) or not untried:
            break
    return _distinct(sorted(found, key=lambda point: -point.merit(unit)), unit)


def _distinct(points: Sequence[Point], unit: float) -> list[Point]:
    """Drop each point that is at nearly the height of the one before it."""
    merits = [math.inf, *(point.merit(unit) for point in points)]
    return [
        point for i, point in enumerate(points) if merits[i] - merits[i + 1] > 3 * _TOLERANCE * unit
    ]
