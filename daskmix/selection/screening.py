"""Screening: fitting many sizes and families to a sample, each from its neighbours in the grid.

Responsibilities mean the same to every family, so a candidate takes those of another family of its
size as they are. From its own family it takes a smaller fit with a component split, or a larger one
with two merged. The starts, moves and races are those of the search.

``benchmarks.studies.selection`` measures how far the table's rows are above plain fits. Without the
search's moves, or on only 4,096 rows, their mean excess in BIC doubles, and without the
way back down it grows by a quarter.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from daskmix.core.protocols import Family
from daskmix.core.queries import Run
from daskmix.em.row_collection import collect_rows
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search import tuning
from daskmix.search.initialisation import best_start, search_subsample
from daskmix.search.moves import Moves
from daskmix.search.multistart import Search
from daskmix.search.race import ShortRun, race
from daskmix.search.rare_rows import coreset, coreset_size, stratify
from daskmix.search.settings import Settings
from daskmix.selection.criteria import Criterion

FAILURES = (ValueError, ArithmeticError)
"""The errors that end one candidate but not the selection. ``LinAlgError`` is among them."""

_SPLITS = 2  # that are raced to grow a fit
Starts = Callable[[], list[Model]]
_loss = attrgetter("loss")


@dataclass(eq=False)
class Candidate:
    """One family with one number of components, and its best fit on the sample so far."""

    sample: Subsample
    """The whole sample, with this candidate's family."""
    components: int
    rows: Subsample
    """The rows that ``best`` is fitted to."""
    best: ShortRun | None = None
    loss: float = math.inf
    """The criterion that ``best`` is expected to have on all the rows."""
    error: Exception | None = None

    @property
    def model(self) -> Model:
        assert self.best is not None
        return self.best.state.model

    @contextmanager
    def catch_failure(self) -> Iterator[None]:
        """Record a failure as this candidate's ``error``, instead of raising it."""
        try:
            yield
        except FAILURES as error:
            self.error = error


def screen(
    sample: Subsample,
    families: Sequence[Family],
    sizes: Sequence[int],
    criterion: Criterion,
    settings: Settings,
    rng: np.random.Generator,
) -> Run[list[Candidate]]:
    """Fit a candidate for each of the ascending ``sizes`` and, within a size, for each family."""
    rows = max(sample.data_summary.rows, sample.data_summary.total_weight)
    largest = max([1, *(size for size in sizes if size <= rows)])
    small = search_subsample(sample, largest)
    models = [(sample.parts[0], family) for family in families]
    subsamples = [(sample.with_parts(parts), small.with_parts(parts)) for parts in models]
    grid = {size: [Candidate(whole, size, part) for whole, part in subsamples] for size in sizes}
    possible = {size: same_size for size, same_size in grid.items() if size <= rows}
    for size in grid.keys() - possible.keys():
        for each in grid[size]:
            each.error = ValueError("more components than rows")
    yield from _Screening(possible, criterion, settings, rng).run()
    return [each for same_size in grid.values() for each in same_size]


@dataclass
class _Screening:
    """One screening. ``grid`` has, for each number of components, a candidate for each family."""

    grid: dict[int, list[Candidate]]
    criterion: Criterion
    settings: Settings
    rng: np.random.Generator
    _latest: tuple[ShortRun | None, Moves] | None = None

    def run(self) -> Run[None]:
        """Go up the sizes and back down on a subsample, and then up again on the whole sample."""
        for size in self.grid:
            self._fit_size(size)
        for each in reversed(self._up_to(math.inf)):
            if self._searches and self._matters(each):
                self._race(each, partial(self._merges, self._neighbour(each, 1)))
        leader = min(self._up_to(math.inf), key=_loss, default=None)
        if leader is None or leader.best is None or leader.rows.is_all_rows:
            return
        rows, family = leader.sample, self.grid[leader.components].index(leader)
        if not rows.is_all_rows:  # a pass finds the clusters that are too rare for the sample
            _, worst, drawn = yield from collect_rows(leader.model, rows, self.rng)
            rows = stratify(drawn, leader.model, worst)
        for same_size in self.grid.values():
            for each in dict.fromkeys([same_size[family], *same_size]):
                self._widen(each, rows, same_size[family])

    @property
    def _searches(self) -> bool:
        return self.settings.init_params == "auto"

    def _up_to(self, size: float) -> list[Candidate]:
        return [each for own, same_size in self.grid.items() if own <= size for each in same_size]

    def _matters(self, candidate: Candidate) -> bool:
        """Whether it is at most one size above the best so far. Larger ones get less effort."""
        leader = min(self._up_to(candidate.components), key=_loss)
        return candidate.components <= leader.components + 1

    def _fit_size(self, size: int) -> None:
        """The family that led at the size below goes first, is searched, and guides the others."""
        same_size = self.grid[size]
        below = min(self.grid.get(size - 1, []), key=_loss, default=None)
        guide = (below and self._neighbour(below, 1)) or same_size[-1]
        for each in dict.fromkeys([guide, *same_size]):
            smaller = self._neighbour(each, -1)
            if self._searches and guide.best:
                sources = dict.fromkeys([guide, min(same_size, key=_loss)])
                borrowed = [partial(self._borrowed, source, each) for source in sources]
                self._race(each, *borrowed, partial(self._splits, smaller, 1))
            elif self._searches and smaller and smaller.best:
                self._race(each, partial(self._splits, smaller, _SPLITS))
                self._improve(each)
            else:
                self._race(each, partial(self._from_scratch, each))

    def _widen(self, candidate: Candidate, rows: Subsample, guide: Candidate) -> None:
        """Move a fit to more rows, where the leading family looks for fainter components."""
        if candidate.best is None:
            return
        own, smaller = candidate.model, self._neighbour(candidate, -1)
        candidate.rows = rows.with_parts(candidate.sample.parts)
        candidate.best, candidate.loss = None, math.inf
        starts: list[Starts] = [lambda: [own]]
        if self._searches and self._matters(candidate):
            grown = partial(self._splits, smaller, _SPLITS)
            starts.append(
                grown if candidate is guide else partial(self._borrowed, guide, candidate)
            )
        self._race(candidate, *starts, brief=True)

    def _neighbour(self, candidate: Candidate, step: int) -> Candidate | None:
        """The candidate of the same family with ``step`` more components, if there is one."""
        same_size = self.grid.get(candidate.components + step)
        return same_size[self.grid[candidate.components].index(candidate)] if same_size else None

    def _from_scratch(self, candidate: Candidate) -> list[Model]:
        settings = replace(self.settings, n_components=candidate.components)
        return [best_start(candidate.rows, settings, Search(self.rng, settings.max_iter))]

    def _few_rows(self, source: Candidate) -> Subsample:
        rows, model = source.rows, source.model
        return coreset(rows, model, self.rng, coreset_size(rows, model, 0))

    def _moves(self, source: Candidate) -> Moves:
        """The moves from a fit. They are costly, and those of one size are next used to grow it."""
        if self._latest is None or self._latest[0] is not source.best:
            self._latest = source.best, Moves(self._few_rows(source), source.model, self.rng)
        return self._latest[1]

    def _splits(self, source: Candidate | None, number: int) -> list[Model]:
        """Starts that each add one component to the fit of ``source``."""
        if source is None or source.best is None:
            return []
        moves = self._moves(source)
        return [moves.with_component(split) for split in moves.splits[:number]]

    def _merges(self, source: Candidate | None) -> list[Model]:
        """A start that removes one component from the fit of ``source``."""
        if source is None or source.best is None or source.components == 2:
            return []
        moves = self._moves(source)
        return [moves.without_component(merge) for merge in moves.merges[:1]]

    def _borrowed(self, source: Candidate, candidate: Candidate) -> list[Model]:
        """A start from the responsibilities of another family of the same size."""
        if source.best is None:
            return []
        few = replace(self._few_rows(source), parts=candidate.rows.parts)
        return [few.model_from(source.model.posterior(few.tile).assignment[0])]

    def _improve(self, candidate: Candidate) -> None:
        """Make the search's split-and-merge moves, if any is promising."""
        with candidate.catch_failure():
            if candidate.best and self._matters(candidate) and self._moves(candidate).promising():
                search = Search(self.rng, self.settings.max_iter)
                self._keep(candidate, search.improve(candidate.rows, [candidate.best])[0])

    def _race(self, candidate: Candidate, *starts: Starts, brief: bool = False) -> None:
        """Race the starts against the candidate's best run, and keep the winner."""
        steps = tuning.RARE_STEPS if brief or not self._matters(candidate) else tuning.STEPS
        steps = min(steps, self.settings.max_iter)
        incumbents = [candidate.best] if candidate.best else []
        with candidate.catch_failure():
            models = [model for make in starts for model in make()]
            for found in race(models, candidate.rows, steps, incumbents)[:1] if models else ():
                self._keep(candidate, found)

    def _keep(self, candidate: Candidate, found: ShortRun) -> None:
        """Make the run the candidate's best, and estimate its loss on all the rows."""
        if found is candidate.best or not math.isfinite(found.adjusted_objective):
            return
        rows, state, criterion = candidate.rows, found.state, self.criterion
        query = None if criterion.held_out else criterion.query(state.model)
        score = None if query is None else rows.engine.answer([query])[0]
        loss = criterion.loss(state, score) + state.objective - found.adjusted_objective
        candidate.best = found
        candidate.loss = loss + criterion.singularity_penalty(state, rows.unit)
