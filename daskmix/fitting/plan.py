"""A whole fit: from a start or a search, through the sample, to all the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmix.core.options import check_choice, check_number
from daskmix.core.queries import Run
from daskmix.fitting.accelerated import Accelerated
from daskmix.fitting.corrected import Corrected
from daskmix.fitting.gathering import gather
from daskmix.fitting.loop import Observer, Race, Solver, converge
from daskmix.fitting.outliers import challenger, stratified
from daskmix.fitting.points import Point, evaluate
from daskmix.fitting.pruning import pruned
from daskmix.fitting.search import improve, search, tournament
from daskmix.fitting.starts import NAMED_STARTS, named_start
from daskmix.fitting.subset import Subset
from daskmix.fitting.textbook import Textbook
from daskmix.mixture.model import Model

_FINALISTS = 3


@dataclass(frozen=True)
class Settings:
    """The estimator's arguments of the same names."""

    n_components: int
    init_params: str
    n_init: int | str
    algorithm: str
    tol: float
    max_iter: int
    min_weight: float | None
    merge_within: float | None

    def __post_init__(self) -> None:
        check_number("n_components", self.n_components, least=1, whole=True)
        check_choice("init_params", self.init_params, ["auto", *NAMED_STARTS])
        check_number("n_init", self.n_init, least=1, whole=True, or_one_of=["auto"])
        check_choice("algorithm", self.algorithm, ["auto", "em"])
        check_number("tol", self.tol)
        check_number("max_iter", self.max_iter, whole=True)
        check_number("min_weight", self.min_weight, below=1, or_one_of=[None])
        check_number("merge_within", self.merge_within, or_one_of=[None])


class Outcome(NamedTuple):
    point: Point
    converged: bool


def sample_size(components: int, features: int) -> int:
    """Rows enough to stand for the curvature of the likelihood, in some tens of megabytes."""
    return max(
        min(2**18, 2**21 // features),
        min(40 * components * features, 2**24 // features),
        4 * components,
    )


def _search_size(components: int, features: int, rows: int) -> int:
    return max(8192, 20 * components * features, rows // 200)


def fit(
    sample: Subset,
    settings: Settings,
    start: Model | None,
    rng: np.random.Generator,
    observe: Observer,
) -> Run[Outcome]:
    """Fit from the user's start, which keeps its numbering, or else from one that is found."""
    searched = start is None and settings.init_params == "auto"
    model = _found_start(sample, settings, rng) if start is None else start
    while True:
        solver = yield from _contest(model, sample, settings, rng, searched)
        converged = yield from converge(solver, settings.tol, settings.max_iter, observe)
        smaller = pruned(solver.point, sample, settings.min_weight, settings.merge_within)
        if smaller is None:
            break
        model, searched = smaller, False
    return Outcome(solver.point if start is not None else _numbered(solver.point), converged)


def _small(sample: Subset, components: int) -> Subset:
    return sample.first(_search_size(components, len(sample.tile.x), sample.profile.rows))


def _found_start(sample: Subset, settings: Settings, rng: np.random.Generator) -> Model:
    components, max_iter = settings.n_components, settings.max_iter
    small, starts = (
        _small(sample, components),
        None if settings.n_init == "auto" else int(settings.n_init),
    )
    if settings.init_params == "auto":
        points = search(small, components, starts, max_iter, rng)
        # Closer than this, the small sample cannot tell which is better.
        noise = (10 + points[0].model.n_parameters / 2) * small.unit * (not small.is_all)
        bar = small.merit(points[0]) - noise
        models = [point.model for point in points[:_FINALISTS] if small.merit(point) >= bar]
        models = models[:1] if small.is_all else models
    else:
        models = [
            named_start(settings.init_params, small, components, rng) for _ in range(starts or 1)
        ]
    if len(models) > 1:
        points = sample.drive(tournament(models, sample, max_iter))
        if settings.init_params == "auto":
            points = improve(sample, points, max_iter, rng)
        models = [points[0].model]
    if settings.algorithm == "em" or sample.is_all:
        return models[0]
    return _settled(models[0], sample, settings)


def _settled(model: Model, sample: Subset, settings: Settings) -> Model:
    """Converge on the sample, as far as it can speak for all rows, and prune there."""
    while True:
        solver = Accelerated(sample.drive(evaluate(model)))
        sample.drive(converge(solver, sample.unit, min(settings.max_iter, 100)))
        # A small component may only be rare in the sample, so weights are left to all rows.
        smaller = pruned(
            solver.point, sample, (settings.min_weight or 0) / 2, settings.merge_within
        )
        if smaller is None:
            return solver.point.model
        model = smaller


def _contest(
    model: Model, sample: Subset, settings: Settings, rng: np.random.Generator, searched: bool
) -> Run[Solver]:
    """A solver for the model. After a search, it races any that the worst rows suggest."""
    small, solvers = _small(sample, model.n_components), []
    if settings.algorithm == "em" or (small if searched else sample).is_all:
        point = yield from evaluate(model)
        return Textbook(point) if settings.algorithm == "em" else Accelerated(point)
    for _ in range(model.n_components):
        point, worst, drawn = yield from gather(model, sample, rng)
        solvers.append(Accelerated(point) if sample.is_all else Corrected(point, drawn, rng))
        if not searched or point.objective < solvers[0].point.objective:
            break
        if (rival := challenger(model, worst, small, settings.max_iter, rng)) is None:
            break
        unpruned = replace(settings, min_weight=None, merge_within=None)
        model = _settled(rival, stratified(sample, model, worst), unpruned)
    unit = sample.profile.total_weight / sample.profile.rows
    return solvers[0] if len(solvers) == 1 else Race(solvers, unit)


def _numbered(point: Point) -> Point:
    """Order the components by the mean of the first feature, then of the next, and so on."""
    order = np.lexsort(point.model.components.marginals()[0].T[::-1])
    expectation = replace(point.expectation, counts=point.expectation.counts[order], statistics=())
    return Point(point.model.take(order), expectation)
