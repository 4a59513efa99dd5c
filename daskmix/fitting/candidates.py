"""One size of one family in a sweep, and the starts that its fit offers to others."""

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
"""What ends one candidate, and not the sweep. Linear algebra's errors are among them."""
REACH = 6.0
"""How far behind a candidate may be and yet lead, in nats of the sample's own likelihood."""

_HOPE = 5  # how many times its present pace a short run is expected to gain
_HEADROOM = 0.05  # nats for each row and feature

Starts = Callable[[Subset], list[Model]]


@dataclass(eq=False)
class Candidate:
    """One size of one family, and the best fit found so far."""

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
    def outlook(self) -> float:
        """The loss that more steps may lead to."""
        pace = self.best.pace if self.best else 0.0
        return self.loss - min(_HOPE * pace, 4 * REACH * self.subset.unit)

    @property
    def headroom(self) -> float:
        """Generously, the most that its short runs have left to gain."""
        return self.subset.unit * max(4 * REACH, _HEADROOM * self.subset.tile.x.size)

    def responsibilities(self) -> Floats:
        return self.point.model.posterior(self.subset.tile).assignment.responsibilities

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            self.error = error


def flattery(subset: Subset, model: Model) -> float:
    """Roughly how much better a model fitted to a subset looks there than it is on all the rows."""
    return (subset.unit - subset.profile.unit) * model.n_parameters


def joined(*several: Starts) -> Starts:
    return lambda subset: [model for starts in several for model in starts(subset)]


def own_fit(candidate: Candidate) -> Starts:
    return lambda _: [candidate.point.model] if candidate.best else []


def taken_from(sources: Sequence[Candidate | None]) -> Starts:
    """Distinct starts from the responsibilities of other candidates of the same size."""
    fitted = [each for each in dict.fromkeys(sources) if each and each.best]

    def starts(subset: Subset) -> list[Model]:
        shares = [each.responsibilities() for each in reversed(fitted)]
        return list(map(subset.model_from, {partition(each): each for each in shares}.values()))

    return starts


def shrunk_from(source: Candidate | None, number: int, rng: np.random.Generator) -> Starts:
    """Starts with one component fewer."""

    def starts(subset: Subset) -> list[Model]:
        if source is None or source.best is None:
            return []
        moves = Moves(subset, source.point.model, rng)
        return [moves.shrunk(removal) for removal in moves.removals[:number]]

    return starts


def partition(responsibilities: Floats) -> bytes:
    """Equal for fits of one size that give every row the same label."""
    return np.append(responsibilities.argmax(axis=0), len(responsibilities)).tobytes()
