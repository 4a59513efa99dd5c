"""What is compared between periods: sums over the rows, and the parameters as one vector.

All of it is by group, so K counts the clusters of a model that has any.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Comparable, Components
from daskmix.core.tile import Tile
from daskmix.data.encoding.encoder import Encoding
from daskmix.kernels import kernels_for
from daskmix.kernels.design import Design
from daskmix.mixture.grouping import Grouping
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
    """It alone is by component."""
    counts: Floats
    """(K,) sums of r."""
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
    information: Floats
    """(K - 1, q) sums of p (1 - p) times the squared columns, if components are joined."""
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
        return (self.counts - self.expected) / self.rows

    @property
    def fit(self) -> float:
        """The mean log-likelihood."""
        return self.expectation.log_likelihood / self.rows


@dataclass(frozen=True)
class SumsQuery:
    """The query for a ``PeriodSums``."""

    model: Model
    grouping: Grouping
    shares: Floats | None
    """Each component's share of the training rows, or None if the gate gives the weights."""

    @property
    def width(self) -> int:
        return self.model.width + self.model.n_components

    def priors(self, tile: Tile) -> Floats:
        """(K, rows) the weights before the features are seen, or (K, 1) if all rows share them."""
        return self.grouping.sum(self.component_priors(tile))

    def component_priors(self, tile: Tile) -> Floats:
        if self.shares is not None:
            return self.shares[:, None]
        return gate_weights(self.model, replace(tile, weights=None))

    def __call__(self, tile: Tile) -> PeriodSums:
        posterior, weights = self.model.posterior(tile), tile.weights
        weighted, counts = map(self.grouping.sum, posterior.assignment)
        own = weighted if weights is None else weighted / weights
        squares, priors = np.vecdot(weighted, own), self.priors(tile)
        total, information = counts.sum(), np.zeros(0)
        if self.shares is None:
            expected = priors if weights is None else priors * weights
            crossed, prior_squares = np.vecdot(weighted, priors), np.vecdot(expected, priors)
            uncertain = tile.frequencies * (priors.max(axis=0) < 1)
            if self.grouping.joins:
                squared = None if tile.covariates is None else tile.covariates**2
                columns = Design(replace(tile, covariates=squared))
                information = columns.sums(expected * (1 - priors))[1:]
            expected, design = expected.sum(axis=1), Design(tile).sums(uncertain[None])[0]
        else:
            shares = priors[:, 0]
            crossed, prior_squares = counts * shares, total * shares**2
            expected, design = total * shares, np.array([total])
        bands, best = len(CONFIDENCES) + 1, own.max(axis=0)
        cells = kernels_for(own).most_likely(own, np.zeros(len(own)))
        cells *= bands
        for edge in CONFIDENCES:
            cells += best >= edge
        return PeriodSums(
            self.model.collect(tile, posterior),
            counts,
            expected,
            np.maximum(expected - prior_squares, 0),
            np.maximum(squares - 2 * crossed + prior_squares, 0),
            np.maximum(counts - squares, 0),
            np.bincount(cells, weights, len(own) * bands).reshape(-1, bands).astype(np.float64),
            design,
            information,
            total if weights is None else float(weights @ weights),
            0 if weights is None else int(np.count_nonzero(weights != np.floor(weights))),
        )


class ParameterVector:
    """The parameters that can be compared between fits: each once, and free of any rotation.

    A cluster's are the moments of its rows, which stay put when its components trade rows.
    """

    def __init__(
        self, components: Components, grouping: Grouping, encoding: Encoding, training_rows: float
    ) -> None:
        self._components, self._training_rows = components, training_rows
        self._grouping, self._encoding = grouping, encoding
        coordinates = components.coordinates(encoding.features, encoding.levels)
        self._places, owners, sources = [], [], []
        self.labels: list[str] = []
        for name, own in self._comparable(components, grouping.weights).items():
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
                sources.append((-1 if features is None else features[at[0] if at else 0], bounded))
        self.owners = np.array(owners)
        """The group of each entry."""
        self.features = np.array([feature for feature, _ in sources])
        """The feature whose events each entry counts, or -1."""
        self.bounded = np.array([bounded for _, bounded in sources])
        """Whether each is a probability."""
        self.counted = self.features >= 0
        """Whether each is a rate or probability of events. It may lie on the boundary, at zero."""

    def _comparable(self, components: Components, counts: Floats) -> dict[str, Comparable]:
        grouping, encoding = replace(self._grouping, weights=counts), self._encoding
        if not grouping.joins or encoding.schema.predictors:  # moments would follow the predictors
            own = components.comparable_parameters()
            return {k: each._replace(values=grouping.mean(each.values)) for k, each in own.items()}
        own_components, found = components.foreground(), {}
        means, spreads = grouping.moments(*own_components.marginals())
        for j, (name, levels) in enumerate(zip(encoding.features, encoding.levels, strict=True)):
            marginal, events = own_components.marginal_distribution(j), np.array([j])
            if levels and marginal:
                shares = grouping.mean(marginal.pdf(range(len(levels))))
                for level, values in zip(levels, shares.T, strict=True):
                    found[f"share[{name}={level}]"] = Comparable((), values, False, events, True)
            elif marginal and marginal.discrete:
                found[f"mean[{name}]"] = Comparable((), means[:, j], False, events)
            else:
                found[f"mean[{name}]"] = Comparable((), means[:, j])
                found[f"variance[{name}]"] = Comparable((), spreads[:, j] ** 2)
        return found

    def of(self, components: Components, counts: Floats) -> Floats:
        """The entries of components that have so many rows each."""
        pairs = zip(self._comparable(components, counts).values(), self._places, strict=True)
        return np.concatenate([own.values.ravel()[places] for own, places in pairs])

    def implied_by(self, expectation: Expectation) -> Floats:
        """The entries after one M-step. For the training rows, they are the model's own.

        The statistics are scaled to as many rows, so that a prior weighs what it did in the fit.
        """
        scale = self._training_rows / expectation.counts.sum()
        updated = self._components.update(expectation.statistics[1] * scale)
        return self.of(updated, expectation.counts)
