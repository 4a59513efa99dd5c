"""The criteria that compare models of different sizes, each as a loss in nats to be minimised."""

import math
from dataclasses import dataclass

from daskmix.core.arrays import Floats
from daskmix.em.state import EMState
from daskmix.mixture.model import Model
from daskmix.mixture.predictions import Score

HELD_OUT = ("cv", "holdout")
HIGHER_IS_BETTER = (*HELD_OUT, "stability")
CRITERIA = ("bic", "aic", "icl", *HIGHER_IS_BETTER)
# Nats for each row and feature, which is more than a variance floor can gain.
_SINGULAR_PENALTY = 50.0


@dataclass(frozen=True)
class Criterion:
    """A criterion of likelihood, for data of a given size. Its losses are half the usual BIC."""

    name: str
    rows: float
    """The total weight of the rows."""
    features: int

    @property
    def held_out(self) -> bool:
        return self.name in HELD_OUT

    @property
    def parameter_penalty(self) -> float:
        """The penalty for one parameter. With held-out rows, it only guides the screening."""
        return 2.0 if self.held_out else 1.0 if self.name == "aic" else math.log(self.rows) / 2

    def query(self, model: Model) -> Score | None:
        """The query for what the criterion needs beyond the E-step, or None if that suffices."""
        return None if self.name in ("bic", "aic") else Score(model, classify=self.name == "icl")

    def loss(self, state: EMState, score: Floats | None) -> float:
        """The loss, given the answer to ``query``. Without an answer it uses the training rows."""
        if self.held_out and score is not None:
            return -float(score[0])
        certainty = 0.0 if score is None else float(score[2])
        return (
            self.parameter_penalty * state.model.n_parameters
            - state.expectation.log_likelihood
            - certainty
        )

    def degeneracy_penalty(self, state: EMState, score: Floats | None, unit: float) -> float:
        """The part of the likelihood in ``loss`` that is due to rounded values or to chance."""
        counts = state.expectation.counts
        if self.held_out and score is not None:
            # New rows are on the same grid, but do not repeat a chance handful.
            return state.model.unearned(counts, 1e-9 * unit) * float(score[1] / counts.sum())
        return state.model.unearned(counts, unit) + self.singularity_penalty(state, unit)

    def singularity_penalty(self, state: EMState, unit: float) -> float:
        """A penalty that ranks a fit last if much of it is singular for lack of rows."""
        model, counts = state.model, state.expectation.counts
        singular = model.degenerate & (counts < (self.features + 0.5) * unit)
        # If nothing holds it up, as for categories, a floor does not raise the likelihood.
        if (
            counts @ singular > counts.sum() / 4
            and model.components.penalty(counts) + model.unearned(counts, unit) > 0
        ):
            return _SINGULAR_PENALTY * self.features * self.rows
        return 0.0
