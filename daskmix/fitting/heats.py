"""Model selection needs only the best run, and has three ways to find it at different costs."""

from collections.abc import Callable

from daskmix.core.queries import together
from daskmix.fitting.subset import Subset
from daskmix.fitting.tournament import Entrant, entrants, tournament
from daskmix.mixture.model import Model

Runner = Callable[[list[Model], Subset, int], Entrant | None]
"""A function from starts, their subsample and a number of steps to the best run."""


def by_tournament(models: list[Model], subset: Subset, steps: int) -> Entrant | None:
    """The best run of a full successive halving. This is the most thorough way."""
    return next(iter(subset.drive(tournament(models, subset, steps))), None) if models else None


def by_halving(models: list[Model], subset: Subset, steps: int) -> Entrant | None:
    """The best run after three stages of plain EM, each of which keeps a third of the runs.

    On few rows, a plain step costs half as much as an accelerated one.
    """
    running = subset.drive(entrants(models))
    for stage in (steps // 3, steps // 3, steps - steps // 3 * 2):
        subset.drive(together([each.advance(stage, subset, False) for each in running]))
        running = sorted(running, key=lambda each: -each.merit)[: (len(running) + 2) // 3]
    return next(iter(running), None)


def by_likeliest(models: list[Model], subset: Subset, steps: int) -> Entrant | None:
    """A run from only the start with the highest objective. This is the cheapest way."""
    entered = subset.drive(entrants(models))
    entrant = max(entered, key=lambda each: each.point.objective, default=None)
    if entrant is not None:
        subset.drive(entrant.advance(steps, subset, False))
    return entrant
