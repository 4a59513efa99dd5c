"""What one pass gathers about rows, in order to compare them with a model."""

from dataclasses import dataclass, fields, replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.design import Design
from daskmix.mixture.model import Expectation, Model
from daskmix.mixture.simulation import gate_weights

CONFIDENCES = (0.7, 0.95)
"""Predictions are counted by their label, and by where its probability lies among these."""


@dataclass(slots=True)
class Tally:
    """Weighted sums over rows, whose responsibilities are r and whose prior weights are p."""

    expectation: Expectation
    expected: Floats
    """(K,) of p."""
    variances: Floats
    """(K,) of p (1 - p)."""
    surprises: Floats
    """(K,) of (r - p)^2."""
    doubts: Floats
    """(K,) of r (1 - r)."""
    predictions: Floats
    """(K, bands of confidence) of 1."""
    design: Floats
    """(q,) of the gate's columns, where it is in any doubt. An error in it changes no other row."""
    squared_weights: float
    fractional: int
    """How many of the weights are not whole numbers."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def rows(self) -> float:
        return float(self.expectation.counts.sum())

    @property
    def excess(self) -> Floats:
        """(K,) the mean of r - p."""
        return (self.expectation.counts - self.expected) / self.rows

    @property
    def fit(self) -> float:
        return self.expectation.log_likelihood / self.rows


@dataclass(frozen=True)
class Tallying:
    """The query for a ``Tally``."""

    model: Model
    shares: Floats | None
    """(K,) each component's share of the training rows, or None if the gate gives the weights."""

    @property
    def width(self) -> int:
        return self.model.width + self.model.n_components

    def priors(self, tile: Tile) -> Floats:
        """(K, rows) the weights before the features are seen, or (K, 1) if all rows share them."""
        if self.shares is not None:
            return self.shares[:, None]
        return gate_weights(self.model, replace(tile, weights=None))

    def __call__(self, tile: Tile) -> Tally:
        posterior, weights = self.model.posterior(tile), tile.weights
        weighted, counts = posterior.assignment
        own = weighted if weights is None else weighted / weights
        squares, priors = np.vecdot(weighted, own), self.priors(tile)
        total = counts.sum()
        if self.shares is None:
            expected = priors if weights is None else priors * weights
            crossed, prior_squares = np.vecdot(weighted, priors), np.vecdot(expected, priors)
            doubtful = tile.frequencies * (priors.max(axis=0) < 1)
            expected, design = expected.sum(axis=1), Design(tile).sums(doubtful[None])[0]
        else:
            crossed, prior_squares = counts * self.shares, total * self.shares**2
            expected, design = total * self.shares, np.array([total])
        bands, best = len(CONFIDENCES) + 1, own.max(axis=0)
        cells = kernels_for(own).most_likely(own, np.zeros(len(own)))
        cells *= bands
        for edge in CONFIDENCES:
            cells += best >= edge
        return Tally(
            self.model.collect(tile, posterior),
            expected,
            np.maximum(expected - prior_squares, 0),
            np.maximum(squares - 2 * crossed + prior_squares, 0),
            np.maximum(counts - squares, 0),
            np.bincount(cells, weights, len(own) * bands).reshape(-1, bands).astype(np.float64),
            design,
            total if weights is None else float(weights @ weights),
            0 if weights is None else int(np.count_nonzero(weights != np.floor(weights))),
        )
