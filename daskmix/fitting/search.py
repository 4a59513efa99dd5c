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

import os

PAT = int(os.environ.get("PAT", 1))
_STARTS = int(os.environ.get("ST", 10))
_MOVES_A_ROUND = 6
_STAGES = (4, 8, 16, 48)
"""Steps in each stage of a tournament. After each, the weaker half leaves."""
_TOLERANCE = 0.1  # nats of the sample's own likelihood


def tournament(
    models: Sequence[Model], subset: Subset, max_iter: int, bar: float = -math.inf
) -> Run[list[Point]]:
    """The best maxima that the models lead to, in order, less those with no hope of ``bar``."""
    unit = subset.unit
    points = yield from together([evaluate(model) for model in models])
    running = [Accelerated(point) for point in points if math.isfinite(point.objective)]
    finished: list[Point] = []
    for steps in _STAGES:
        steps, max_iter = min(steps, max_iter), max(max_iter - steps, 0)
        done = yield from together([converge(each, _TOLERANCE * unit, steps) for each in running])
        merits = [subset.merit(solver.point) for solver in running]
        best = max([bar, *merits, *map(subset.merit, finished)])
        hopeful = []
        for i in np.argsort(merits)[::-1]:
            if done[i]:
                finished.append(running[i].point)
            elif merits[i] + 20 * sum(list(running[i].gains)[-2:]) >= best or merits[i] == best:
                hopeful.append(running[i])
        running = hopeful[: max(len(running) // 2, 2 if steps < _STAGES[-2] else 1)]
    finished += [solver.point for solver in running]
    return sorted(finished, key=lambda point: -subset.merit(point))


def search(
    subset: Subset, components: int, starts: int | None, max_iter: int, rng: np.random.Generator
) -> list[Point]:
    """The best maxima found on the subset, in order."""
    if components == 1:
        return [subset.drive(evaluate(subset.model_from(subset.tile.frequencies[None])))]
    models = varied_starts(subset, components, starts or _STARTS, rng)
    return improve(subset, subset.drive(tournament(models, subset, max_iter)), max_iter, rng)


def improve(
    subset: Subset, found: list[Point], max_iter: int, rng: np.random.Generator
) -> list[Point]:
    """Make moves from the best of the maxima, until they stop finding better ones."""
    best, untried, margin = found[0], None, 3 * _TOLERANCE * subset.unit
    patience = PAT
    for _ in range(10 + best.model.n_components):
        if untried is None:
            moves = Moves(subset, best.model, rng)
            untried = moves.pairings(moves.growths())
        batch, untried = untried[:_MOVES_A_ROUND], untried[_MOVES_A_ROUND:]
        bar, models = subset.merit(best), subset.map(lambda make: make(), batch)
        reached = subset.drive(tournament(models, subset, max_iter, bar))
        found = found + reached[:1]
        if reached and subset.merit(reached[0]) > bar + margin:
            best, untried, patience = reached[0], None, PAT + 1
        elif not (patience := patience - 1) or not untried:
            break
    found = sorted(found, key=subset.merit, reverse=True)
    merits = [math.inf, *map(subset.merit, found)]
    return [point for i, point in enumerate(found) if merits[i] - merits[i + 1] > margin]
