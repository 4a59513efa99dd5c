"""The candidates of model selection, and the starts that the fit of one offers to the others."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.fitting.moves import Moves
from daskmix.fitting.points import Point
from daskmix.fitting.subset import Subset
from daskmix.fitting.tournament import Entrant
from daskmix.mixture.model import Model

FAILURES = (ValueError, ArithmeticError)
"""The errors that end one candidate but not the selection. ``LinAlgError`` is among them."""
REACH = 6.0
"""How far behind a candidate may be and still get effort, in nats of the subsample's own rows."""

_GAIN_FACTOR = 5  # a short run is expected to have this many times its recent gain left
_HEADROOM = 0.05  # nats for each row and feature

Starts = Callable[[Subset], list[Model]]
"""A function that makes starting models for the family of the subsample that it is given."""


@dataclass(eq=False)
class Candidate:
    """One family with one number of components, and its best fit on the sample so far."""

    sample: Subset
    """The whole sample, with this candidate's family."""
    components: int
    subset: Subset
    """The rows that ``best`` is fitted to."""
    best: Entrant | None = None
    loss: float = math.inf
    """The criterion that ``best`` is expected to have on all the rows."""
    error: Exception | None = None

    @property
    def point(self) -> Point:
        assert self.best is not None
        return self.best.point

    @property
    def optimistic_loss(self) -> float:
        """The lowest loss that further steps are expected to reach."""
        pace = self.best.pace if self.best else 0.0
        return self.loss - min(_GAIN_FACTOR * pace, 4 * REACH * self.subset.unit)

    @property
    def gain_bound(self) -> float:
        """A generous bound on what its short runs have left to gain."""
        return self.subset.unit * max(4 * REACH, _HEADROOM * self.subset.tile.x.size)

    def responsibilities(self) -> Floats:
        return self.point.model.posterior(self.subset.tile).assignment.responsibilities

    @contextmanager
    def catch_failure(self) -> Iterator[None]:
        """Record a failure as this candidate's ``error``, instead of raising it."""
        try:
            yield
        except FAILURES as error:
            self.error = error


def flattery(subset: Subset, model: Model) -> float:
    """Roughly how much higher the likelihood is on the fitted subsample than on all the rows."""
    return (subset.unit - subset.profile.unit) * model.n_parameters


def joined(*several: Starts) -> Starts:
    """The starts of several sources, one after another."""
    return lambda subset: [model for starts in several for model in starts(subset)]


def own_fit(candidate: Candidate) -> Starts:
    """The candidate's own best model, if it has one."""
    return lambda _: [candidate.point.model] if candidate.best else []


def taken_from(sources: Sequence[Candidate | None]) -> Starts:
    """Distinct starts from the responsibilities of other candidates of the same size."""
    fitted = [each for each in dict.fromkeys(sources) if each and each.best]

    def starts(subset: Subset) -> list[Model]:
        responsibilities = [each.responsibilities() for each in reversed(fitted)]
        return list(
            map(subset.model_from, {partition(each): each for each in responsibilities}.values())
        )

    return starts


def shrunk_from(source: Candidate | None, number: int, rng: np.random.Generator) -> Starts:
    """Starts that each remove one component from the fit of ``source``."""

    def starts(subset: Subset) -> list[Model]:
        if source is None or source.best is None:
            return []
        moves = Moves(subset, source.point.model, rng)
        return [moves.shrunk(removal) for removal in moves.removals[:number]]

    return starts


def partition(responsibilities: Floats) -> bytes:
    """A key that is equal for fits of one size that give every row the same label."""
    return np.append(responsibilities.argmax(axis=0), len(responsibilities)).tobytes()
