"""What is compared between periods: sums over the rows, and the parameters as one vector."""

from dataclasses import dataclass, fields, replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Components
from daskmix.core.tile import Tile
from daskmix.data.encoding.encoder import Encoding
from daskmix.kernels import kernels_for
from daskmix.kernels.design import Design
from daskmix.mixture.model import Expectation, Model
from daskmix.mixture.simulation import gate_weights

CONFIDENCES = (0.7, 0.95)
"""Predictions are counted by their label, and by where its probability lies among these."""
MOST_FEATURES_TO_PAIR = 64
"""With more features, the variances are compared but not the covariances."""


@dataclass(slots=True)
class PeriodSums:
    """Weighted sums over rows, whose responsibilities are r and whose mixing weights are p."""

    expectation: Expectation
    expected: Floats
    """(K,) sums of p."""
    variances: Floats
    """(K,) sums of p (1 - p)."""
    residual_squares: Floats
    """(K,) sums of (r - p)^2."""
    ambiguity: Floats
    """(K,) sums of r (1 - r)."""
    predictions: Floats
    """(K, bands of confidence) how many rows have each label."""
    design: Floats
    """(q,) sums of the gate's columns, over the rows of which the gate is not certain."""
    squared_weights: float
    fractional: int
    """How many of the weights are not whole numbers."""

    def __add__(self, other: "PeriodSums") -> "PeriodSums":
        return PeriodSums(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def rows(self) -> float:
        return float(self.expectation.counts.sum())

    @property
    def excess(self) -> Floats:
        """(K,) the mean of r - p."""
        return (self.expectation.counts - self.expected) / self.rows

    @property
    def fit(self) -> float:
        """The mean log-likelihood."""
        return self.expectation.log_likelihood / self.rows


@dataclass(frozen=True)
class SumsQuery:
    """The query for a ``PeriodSums``."""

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

    def __call__(self, tile: Tile) -> PeriodSums:
        posterior, weights = self.model.posterior(tile), tile.weights
        weighted, counts = posterior.assignment
        own = weighted if weights is None else weighted / weights
        squares, priors = np.vecdot(weighted, own), self.priors(tile)
        total = counts.sum()
        if self.shares is None:
            expected = priors if weights is None else priors * weights
            crossed, prior_squares = np.vecdot(weighted, priors), np.vecdot(expected, priors)
            uncertain = tile.frequencies * (priors.max(axis=0) < 1)
            expected, design = expected.sum(axis=1), Design(tile).sums(uncertain[None])[0]
        else:
            crossed, prior_squares = counts * self.shares, total * self.shares**2
            expected, design = total * self.shares, np.array([total])
        bands, best = len(CONFIDENCES) + 1, own.max(axis=0)
        cells = kernels_for(own).most_likely(own, np.zeros(len(own)))
        cells *= bands
        for edge in CONFIDENCES:
            cells += best >= edge
        return PeriodSums(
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


class ParameterVector:
    """The parameters that can be compared between fits: each once, and free of any rotation."""

    def __init__(self, components: Components, encoding: Encoding, training_rows: float) -> None:
        self._components, self._training_rows = components, training_rows
        coordinates = components.coordinates(encoding.features, encoding.levels)
        self._places, owners, sources = [], [], []
        self.labels: list[str] = []
        for name, own in components.comparable_parameters().items():
            dims, values, symmetric, features, bounded = own
            chosen = np.ones(values.shape, bool)
            if symmetric:
                chosen = np.triu(values != 0, 1) & (values.shape[1] <= MOST_FEATURES_TO_PAIR)
                chosen |= np.eye(values.shape[1], dtype=bool)
            self._places.append(np.flatnonzero(chosen))
            for owner, *at in np.argwhere(chosen).tolist():
                where = ", ".join(coordinates[dim][i] for dim, i in zip(dims, at, strict=True))
                self.labels.append(f"{name}[{where}]" if dims else name)
                owners.append(owner)
                sources.append((-1 if features is None else features[at[0]], bounded))
        self.owners = np.array(owners)
        """The component of each entry."""
        self.features = np.array([feature for feature, _ in sources])
        """The feature whose events each entry counts, or -1."""
        self.bounded = np.array([bounded for _, bounded in sources])
        """Whether each is a probability."""
        self.counted = self.features >= 0
        """Whether each is a rate or probability of events. It may lie on the boundary, at zero."""

    def of(self, components: Components) -> Floats:
        pairs = zip(components.comparable_parameters().values(), self._places, strict=True)
        return np.concatenate([own.values.ravel()[places] for own, places in pairs])

    def implied_by(self, expectation: Expectation) -> Floats:
        """The entries after one M-step. For the training rows, they are the model's own.

        The statistics are scaled to as many rows, so that a prior weighs what it did in the fit.
        """
        scale = self._training_rows / expectation.counts.sum()
        return self.of(self._components.update(expectation.statistics[1] * scale))
