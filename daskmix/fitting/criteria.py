"""Comparing models of different sizes: each criterion as a loss in nats, where lower is better."""

import math
from dataclasses import dataclass

from daskmix.core.arrays import Floats
from daskmix.fitting.points import Point
from daskmix.mixture.model import Model
from daskmix.mixture.predictions import Score

HELD_OUT = ("cv", "holdout")
CRITERIA = ("bic", "aic", "icl", *HELD_OUT)
_BARRED = 50.0  # nats for each row and feature: more than any floor gains


@dataclass(frozen=True)
class Criterion:
    name: str
    rows: float
    """The total weight of the rows."""
    features: int

    @property
    def held_out(self) -> bool:
        return self.name in HELD_OUT

    @property
    def price(self) -> float:
        """Of one parameter. Held-out rows set their own; this one only directs the search."""
        return 2.0 if self.held_out else 1.0 if self.name == "aic" else math.log(self.rows) / 2

    def query(self, model: Model) -> Score | None:
        """What must be asked of the rows, if the model's E-step does not say enough."""
        return None if self.name in ("bic", "aic") else Score(model, classify=self.name == "icl")

    def loss(self, point: Point, score: Floats | None) -> float:
        """Given the answer to ``query``. Without one, it goes by the rows that were fitted."""
        if self.held_out and score is not None:
            return -float(score[0])
        certainty = 0.0 if score is None else float(score[2])
        return self.price * point.model.n_parameters - point.expectation.log_likelihood - certainty

    def unearned(self, point: Point, score: Floats | None, unit: float) -> float:
        """The part of the likelihood in ``loss`` that rounding or chance supplies."""
        counts = point.expectation.counts
        if self.held_out and score is not None:
            # New rows are on the same grid, but do not repeat a chance handful.
            return point.model.unearned(counts, 1e-9 * unit) * float(score[1] / counts.sum())
        return point.model.unearned(counts, unit) + self.bar(point, unit)

    def bar(self, point: Point, unit: float) -> float:
        """Puts a fit behind all sound ones, if much of it is singular for want of rows."""
        model, counts = point.model, point.expectation.counts
        singular = model.degenerate & (counts < (self.features + 0.5) * unit)
        # Where nothing is unearned, as among categories, a floor does not raise the likelihood.
        if counts @ singular > counts.sum() / 4 and model.unearned(counts, unit) > unit:
            return _BARRED * self.features * self.rows
        return 0.0
