"""The state of an EM iteration, which is a model together with its E-step."""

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
class EMState:
    """A model and the result of its E-step. Solvers move from one state to the next."""

    model: Model
    expectation: Expectation

    @classmethod
    def of(cls, model: Model, expectation: Expectation) -> "EMState":
        """The state after a pass, which also tells the model how many effective rows it has."""
        return cls(model.with_row_weights(expectation.row_weights), expectation)

    @cached_property
    def next_model(self) -> Model:
        """The model that one plain EM step gives."""
        return self.model.update(self.expectation.statistics)

    @cached_property
    def objective(self) -> float:
        """The log-likelihood less the penalties."""
        return self.expectation.log_likelihood - self.model.penalty(self.expectation.counts)

    @cached_property
    def rounding_error(self) -> float:
        """A bound on the floating-point error of the objective."""
        rows = float(self.expectation.counts.sum())
        size = abs(self.expectation.log_likelihood) + 4 * rows
        # The rows' errors mostly cancel, but not where rows repeat.
        return 8 * sys.float_info.epsilon * size + self.model.error * (4 * rows**0.5 + rows / 300)

    @cached_property
    def guaranteed_gain(self) -> float:
        """A lower bound on the gain of one EM step, which is the rise in the Q function.

        It is more precise than a difference of two log-likelihoods.
        """
        counts, terms = self.expectation.counts, (self.model.terms, self.next_model.terms)
        rise = sum(
            float(np.vdot(new.natural(statistics) - old.natural(statistics), statistics.values))
            for old, new, statistics in zip(*terms, self.expectation.statistics, strict=True)
        )
        return rise - self.next_model.penalty(counts) + self.model.penalty(counts)

    def gain_over(self, earlier: "EMState") -> float:
        """The rise in the objective since an earlier state.

        A ridge penalty depends on the counts, so both are evaluated at the earlier counts.
        """
        penalty = self.model.penalty(earlier.expectation.counts)
        return self.expectation.log_likelihood - penalty - earlier.objective

    def with_fixed_limits(self, fixed: bool) -> "EMState":
        """The same state, with limits on the variances that stay as they are now, or that move."""
        model, counts = self.model, self.expectation.counts if fixed else None
        terms = model.gate, model.components.with_fixed_limits(counts)
        return EMState(Model(terms, model.origin), self.expectation)

    def reorder(self, order: Integers) -> "EMState":
        """Put the components in another order.

        The statistics are dropped, so no step can follow.
        """
        counts = self.expectation.counts[order]
        expectation = replace(self.expectation, counts=counts, statistics=(), squares=None)
        return EMState(self.model.take(order), expectation)

    def adjusted_objective(self, unit: float) -> float:
        """The objective less the degeneracy penalty, by which local maxima are ranked.

        ``unit`` is the weight of one row.
        """
        return self.objective - self.model.unearned(self.expectation.counts, unit)


Evaluate: TypeAlias = Callable[[Model], Run[EMState]]


def evaluate(model: Model) -> Run[EMState]:
    """Run one E-step over all the rows."""
    (expectation,) = yield [model]
    return EMState.of(model, expectation)
