"""The first pass of screened candidates over all the rows, and the new starts that it suggests."""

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
    """The rows that the leader explains worst may show clusters that the sample lacks."""
    models = [each.point.model for each in candidates]
    if candidates[0].sample.tile.has(KNOWN_LABELS):
        samples = [each.sample for each in candidates]
        models = yield from together(list(map(numbered_by_known, models, samples)))
    # A loss on the whole sample shows that the candidate led on the rows that were searched.
    leader = min(candidates, key=lambda each: (-len(each.subset.tile), each.loss))
    model = models[candidates.index(leader)]
    runs: list[Run[Any]] = [gather(model, leader.sample, rng), *map(evaluate, models)]
    (_, worst, drawn), *points = yield from together(runs)
    if settings.init_params != "auto" or not settings.max_iter:
        return points
    rows = stratified(drawn, model, worst)
    rivals = list(_rivals(dict(zip(candidates, models, strict=True)), leader, rows, rng))
    found = yield from together([evaluate(rival) for _, rival in rivals])
    for (candidate, _), point in zip(rivals, found, strict=True):
        place = candidates.index(candidate)
        points[place] = max(points[place], point, key=lambda each: each.merit(rows.profile.unit))
    return points


def _rivals(
    models: dict[Candidate, Model], leader: Candidate, rows: Subset, rng: np.random.Generator
) -> Iterator[tuple[Candidate, Model]]:
    """New starts for the leader, and for its larger sizes for as long as those find any.

    The other families of each size are given the same responsibilities.
    """
    below = None
    for each, model in models.items():
        if each.sample is not leader.sample or each.components < leader.components:
            continue
        found = []
        with each.guarded():
            if rival := challenger(model, rows, rng):
                found.append(rival)
            if below and below.n_components + 1 == model.n_components:
                moves = Moves(rows, below, rng)  # rare clusters may share a component
                cuts = [cut for cut in moves.splits() if cut.clear]
                found += [moves.grown(cut) for cut in cuts[:2]]
        if not found and each is not leader:
            return
        yield from ((each, rival) for rival in found)
        below = found[0] if found else model
        others = [c for c in models if c.components == each.components and c is not each]
        for other in others if found else ():
            with other.guarded():
                shares = found[0].posterior(rows.tile).assignment.responsibilities
                yield other, replace(rows, parts=other.sample.parts).model_from(shares)
