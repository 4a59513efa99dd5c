"""Ways to find where the best of some starts leads, from the dearest to the cheapest."""

from collections.abc import Callable

from daskmix.core.queries import together
from daskmix.fitting.subset import Subset
from daskmix.fitting.tournament import Entrant, entrants, tournament
from daskmix.mixture.model import Model

Runner = Callable[[list[Model], Subset, int], Entrant | None]


def by_tournament(models: list[Model], subset: Subset, steps: int) -> Entrant | None:
    """Where the best of the models leads."""
    return next(iter(subset.drive(tournament(models, subset, steps))), None) if models else None


def by_halving(models: list[Model], subset: Subset, steps: int) -> Entrant | None:
    """Much the same in a few plain steps, which on few rows cost half as much as others."""
    running = subset.drive(entrants(models))
    for stage in (steps // 3, steps // 3, steps - steps // 3 * 2):
        subset.drive(together([each.advance(stage, subset, False) for each in running]))
        running = sorted(running, key=lambda each: -each.merit)[: (len(running) + 2) // 3]
    return next(iter(running), None)


def by_likeliest(models: list[Model], subset: Subset, steps: int) -> Entrant | None:
    """Where the model that is best at the start leads."""
    entered = subset.drive(entrants(models))
    entrant = max(entered, key=lambda each: each.point.objective, default=None)
    if entrant is not None:
        subset.drive(entrant.advance(steps, subset, False))
    return entrant
