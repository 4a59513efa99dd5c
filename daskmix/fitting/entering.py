"""The rows that the best candidate explains worst in the first pass may reveal clusters that the
sample lacks, and so give new starts.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.core.queries import Run, together
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.fitting.candidates import Candidate
from daskmix.fitting.gathering import gather
from daskmix.fitting.labels import numbered_by_known
from daskmix.fitting.moves import Moves
from daskmix.fitting.outliers import challenger, stratified
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.settings import Settings
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model


def first_points(
    candidates: list[Candidate], settings: Settings, rng: np.random.Generator
) -> Run[list[Point]]:
    """Evaluate the screened candidates on all the rows, with any better starts that turn up."""
    models = [each.point.model for each in candidates]
    if candidates[0].sample.tile.has(KNOWN_LABELS):
        samples = [each.sample for each in candidates]
        models = yield from together(list(map(numbered_by_known, models, samples)))
    # Only the candidates that led the screening were fitted to the whole sample.
    leader = min(candidates, key=lambda each: (-len(each.subset.tile), each.loss))
    model = models[candidates.index(leader)]
    runs: list[Run[Any]] = [gather(model, leader.sample, rng), *map(evaluate, models)]
    (_, worst, drawn), *points = yield from together(runs)
    if settings.init_params != "auto" or not settings.max_iter:
        return points
    rows = stratified(drawn, model, worst)
    starts = list(_new_starts(dict(zip(candidates, models, strict=True)), leader, rows, rng))
    found = yield from together([evaluate(start) for _, start in starts])
    for (candidate, _), point in zip(starts, found, strict=True):
        index = candidates.index(candidate)
        points[index] = max(points[index], point, key=lambda each: each.merit(rows.profile.unit))
    return points


def _new_starts(
    models: dict[Candidate, Model], leader: Candidate, rows: Subset, rng: np.random.Generator
) -> Iterator[tuple[Candidate, Model]]:
    """New starts for the best candidate, and for its larger sizes while any are found.

    The other families of each size start from the same responsibilities.
    """
    below = None
    for each, model in models.items():
        if each.sample is not leader.sample or each.components < leader.components:
            continue
        found = []
        with each.catch_failure():
            if start := challenger(model, rows, rng):
                found.append(start)
            if below and below.n_components + 1 == model.n_components:
                moves = Moves(rows, below, rng)  # rare clusters may share a component
                cuts = [cut for cut in moves.splits() if cut.clear]
                found += [moves.grown(cut) for cut in cuts[:2]]
        if not found and each is not leader:
            return
        yield from ((each, start) for start in found)
        below = found[0] if found else model
        others = [c for c in models if c.components == each.components and c is not each]
        for other in others if found else ():
            with other.catch_failure():
                responsibilities = found[0].posterior(rows.tile).assignment.responsibilities
                yield other, replace(rows, parts=other.sample.parts).model_from(responsibilities)
