"""A model together with its E-step, and how two of those compare."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from daskmix.core.arrays import Integers
from daskmix.core.queries import Run
from daskmix.mixture.model import Expectation, Model


@dataclass(frozen=True)
class Point:
    model: Model
    expectation: Expectation

    @cached_property
    def successor(self) -> Model:
        """Where a plain EM step leads."""
        return self.model.update(self.expectation.statistics)

    @cached_property
    def objective(self) -> float:
        """The log-likelihood less the penalties."""
        return self.expectation.log_likelihood - self.model.penalty(self.expectation.counts)

    @cached_property
    def rounding(self) -> float:
        """How far the objective can be off for rounding alone."""
        rows = float(self.expectation.counts.sum())
        size = abs(self.expectation.log_likelihood) + 4 * rows
        # The rows' errors mostly cancel, but not where rows repeat.
        return 8 * sys.float_info.epsilon * size + self.model.error * (4 * rows**0.5 + rows / 300)

    @cached_property
    def promise(self) -> float:
        """The least that an EM step gains. Unlike a difference of likelihoods, it is precise."""
        counts, terms = self.expectation.counts, (self.model.terms, self.successor.terms)
        rise = sum(
            float(np.vdot(new.natural(statistics) - old.natural(statistics), statistics.values))
            for old, new, statistics in zip(*terms, self.expectation.statistics, strict=True)
        )
        return rise - self.successor.penalty(counts) + self.model.penalty(counts)

    def gain_over(self, earlier: "Point") -> float:
        """The rise in the objective. A ridge's penalty depends on the counts, so those are held."""
        penalty = self.model.penalty(earlier.expectation.counts)
        return self.expectation.log_likelihood - penalty - earlier.objective

    def renumbered(self, order: Integers) -> "Point":
        """With the components in another order, and without statistics: it is a fit's last."""
        counts = self.expectation.counts[order]
        return Point(
            self.model.take(order), replace(self.expectation, counts=counts, statistics=())
        )

    def merit(self, unit: float) -> float:
        """The objective by which different maxima are ranked. One row weighs ``unit``."""
        return self.objective - self.model.unearned(self.expectation.counts, unit)


Evaluate: TypeAlias = Callable[[Model], Run[Point]]


def evaluate(model: Model) -> Run[Point]:
    """One E-step over all rows."""
    (expectation,) = yield [model]
    return Point(model, expectation)
