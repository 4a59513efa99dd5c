"""The candidates of model selection, and the starts that the fit of one offers to the others."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.em.state import EMState
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search.moves import Moves
from daskmix.search.race import ShortRun

FAILURES = (ValueError, ArithmeticError)
"""The errors that end one candidate but not the selection. ``LinAlgError`` is among them."""
REACH = 6.0
"""How far behind a candidate may be and still get effort, in nats of the subsample's own rows."""

_GAIN_FACTOR = 5  # a short run is expected to have this many times its recent gain left
_HEADROOM = 0.05  # nats for each row and feature

Starts = Callable[[Subsample], list[Model]]
"""A function that makes starting models for the family of the subsample that it is given."""


@dataclass(eq=False)
class Candidate:
    """One family with one number of components, and its best fit on the sample so far."""

    sample: Subsample
    """The whole sample, with this candidate's family."""
    components: int
    subsample: Subsample
    """The rows that ``best`` is fitted to."""
    best: ShortRun | None = None
    loss: float = math.inf
    """The criterion that ``best`` is expected to have on all the rows."""
    error: Exception | None = None

    @property
    def state(self) -> EMState:
        assert self.best is not None
        return self.best.state

    @property
    def optimistic_loss(self) -> float:
        """The lowest loss that further steps are expected to reach."""
        recent_gain = self.best.recent_gain if self.best else 0.0
        return self.loss - min(_GAIN_FACTOR * recent_gain, 4 * REACH * self.subsample.unit)

    @property
    def gain_bound(self) -> float:
        """A generous bound on what its short runs have left to gain."""
        return self.subsample.unit * max(4 * REACH, _HEADROOM * self.subsample.tile.x.size)

    def responsibilities(self) -> Floats:
        return self.state.model.posterior(self.subsample.tile).assignment.responsibilities

    @contextmanager
    def catch_failure(self) -> Iterator[None]:
        """Record a failure as this candidate's ``error``, instead of raising it."""
        try:
            yield
        except FAILURES as error:
            self.error = error


def optimism(subsample: Subsample, model: Model) -> float:
    """Roughly how much higher the likelihood is on the fitted subsample than on all the rows."""
    return (subsample.unit - subsample.data_summary.unit) * model.n_parameters


def chain_starts(*several: Starts) -> Starts:
    """The starts of several sources, one after another."""
    return lambda subsample: [model for starts in several for model in starts(subsample)]


def own_fit(candidate: Candidate) -> Starts:
    """The candidate's own best model, if it has one."""
    return lambda _: [candidate.state.model] if candidate.best else []


def starts_from(sources: Sequence[Candidate | None]) -> Starts:
    """Distinct starts from the responsibilities of other candidates of the same size."""
    fitted = [each for each in dict.fromkeys(sources) if each and each.best]

    def starts(subsample: Subsample) -> list[Model]:
        responsibilities = [each.responsibilities() for each in reversed(fitted)]
        distinct = {partition_key(each): each for each in responsibilities}
        return [subsample.model_from(each) for each in distinct.values()]

    return starts


def removal_starts(source: Candidate | None, number: int, rng: np.random.Generator) -> Starts:
    """Starts that each remove one component from the fit of ``source``."""

    def starts(subsample: Subsample) -> list[Model]:
        if source is None or source.best is None:
            return []
        moves = Moves(subsample, source.state.model, rng)
        return [moves.without_component(merge) for merge in moves.merges[:number]]

    return starts


def partition_key(responsibilities: Floats) -> bytes:
    """A key that is equal for fits of one size that give every row the same label."""
    return np.append(responsibilities.argmax(axis=0), len(responsibilities)).tobytes()
