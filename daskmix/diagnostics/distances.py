"""How far each feature's distribution is from the model's, over any number of rows.

- For a number or a count, it is the Kolmogorov-Smirnov distance, at the values in a sample.
- For a regression's response, it is that distance between its conditional CDF and the uniform.
- For a category, it is the largest error in a cell's proportion, in its two-way tables with the
  others. Its own proportions would say nothing, because every fit reproduces them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.marginals import Response
from daskmix.core.protocols import Components
from daskmix.core.queries import Run
from daskmix.core.tile import Tile
from daskmix.engine.devices import on_host
from daskmix.mixture.model import Model
from daskmix.mixture.simulation import gate_weights

MOST_LEVELS = 512
"""The most levels, over all categorical features, whose two-way tables are compared."""
_FEWEST_TO_SORT = 2**14
_DRAWS_A_VALUE = 16  # for a distribution with no closed form


@dataclass(frozen=True)
class FeatureKinds:
    """The features that a model explains, by the kind of distance that each gets."""

    numeric: list[int]
    responses: list[int]
    coded: dict[int, int]
    """The categorical features, with the number of levels of each."""

    @classmethod
    def of(cls, components: Components, sizes: Mapping[int, int]) -> "FeatureKinds":
        """``sizes`` has each feature's number of levels, or 0. Some may not fit ``MOST_LEVELS``."""
        responses = [at[0] for _, _, at in _regressions(components)]
        coded = sorted(
            (j for j in sizes if sizes[j] and components.marginal_distribution(j)),
            key=sizes.__getitem__,
        )
        totals = np.cumsum([sizes[j] for j in coded])
        return cls(
            [j for j in sizes if j not in {*coded, *responses}],
            responses,
            {j: sizes[j] for j, total in zip(coded, totals, strict=True) if total <= MOST_LEVELS},
        )

    @property
    def tested(self) -> list[int]:
        """The features that get a distance, in the order in which the distances are given."""
        return [*self.numeric, *self.responses, *self.coded]


def _regressions(components: Components) -> Iterator[tuple[int, Response, list[int]]]:
    """For each regression: the number of its column group, its response and its features."""
    for group, (term, features, _) in enumerate(components.column_groups()):
        if response := term.response_distribution():
            yield group, response, features


def _conditional_cdfs(model: Model, tile: Tile) -> Floats:
    """(responses, rows) the probability of a lower response, given the rest of its row."""
    found = []
    for group, response, at in _regressions(model.components):
        others = model.components.without_group(group)
        rest = Model((model.gate,) if others is None else (model.gate, others))
        responsibilities = rest.posterior(replace(tile, weights=None)).assignment[0]
        cdf = (responsibilities * response.cdf(tile.columns(at))).sum(axis=0)
        found.append(np.where(np.isnan(tile.x[at[0]]), np.nan, cdf))
    return np.array(found)


@dataclass
class _Ranks:
    """How many rows lie below each edge. Rows wait until there are enough to be worth a sort."""

    edges: list[Floats]
    waiting: list[Tile]
    counts: list[Floats] = field(default_factory=list)

    def __add__(self, other: "_Ranks") -> "_Ranks":
        counts = list(map(np.add, self.counts, other.counts)) or self.counts or other.counts
        total = _Ranks(self.edges, self.waiting + other.waiting, counts)
        if sum(map(len, total.waiting)) < max(2 * max(map(len, self.edges)), _FEWEST_TO_SORT):
            return total
        return _Ranks(self.edges, [], total.totals())

    def totals(self) -> list[Floats]:
        """For each feature, (2, edges + 1) weights below and up to each edge, and then infinity."""
        if not self.waiting:
            return self.counts
        weighted, found = self.waiting[0].weights is not None, []
        weights = np.concatenate([tile.frequencies for tile in self.waiting])
        for j, edges in enumerate(self.edges):
            values = np.concatenate([tile.x[j] for tile in self.waiting])
            if weighted:
                order = values.argsort()
                values, below = values[order], np.append(0, weights[order].cumsum())
            else:
                values.sort()
            ends = np.append(edges, np.inf)
            ranks = np.array([values.searchsorted(ends), values.searchsorted(ends, "right")])
            found.append(below[ranks] if weighted else ranks * 1.0)
        return list(map(np.add, found, self.counts)) or found


@dataclass(frozen=True)
class _RankQuery:
    """A query for the ranks of some features or, given a model, of its responses' CDFs."""

    source: list[int] | Model
    edges: list[Floats] = field(default_factory=list)

    @property
    def width(self) -> int:
        return self.source.width if isinstance(self.source, Model) else 1

    def values(self, tile: Tile) -> Floats:
        if isinstance(self.source, Model):
            return _conditional_cdfs(self.source, tile)
        return tile.x if len(self.source) == len(tile.x) else tile.x[self.source]

    def at(self, sample: Tile) -> "_RankQuery":
        return replace(self, edges=[np.unique(own[~np.isnan(own)]) for own in self.values(sample)])

    def __call__(self, tile: Tile) -> _Ranks | None:
        tile = on_host(tile)
        return _Ranks(self.edges, [Tile(self.values(tile), tile.weights)]) if self.edges else None


@dataclass(frozen=True)
class _ExposureQuery:
    """A query for the (K, d) sums of the mixing weights over the rows that have each feature."""

    model: Model

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> Floats:
        mixing_weights = gate_weights(self.model, tile := on_host(tile))
        if tile.gaps:
            return mixing_weights @ ~np.isnan(tile.x).T
        return mixing_weights.sum(axis=1, keepdims=True).repeat(len(tile.x), axis=1)


@dataclass
class _TwoWayTables:
    cells: Floats
    """(levels, levels) how many rows have each pair of levels."""
    exposure: Floats
    """(K, c, c) sums of the mixing weights over the rows that have each pair of features."""

    def __add__(self, other: "_TwoWayTables") -> "_TwoWayTables":
        return _TwoWayTables(self.cells + other.cells, self.exposure + other.exposure)

    def distances(self, components: Components, coded: dict[int, int]) -> list[float]:
        """For each feature, the largest error in the proportion of a cell."""
        marginals = ((components.marginal_distribution(j), size) for j, size in coded.items())
        probabilities = np.hstack([own.pdf(np.arange(size)) for own, size in marginals if own])
        owner: Integers = np.repeat(np.arange(len(coded)), list(coded.values()))
        spread, expected = np.ix_(owner, owner), np.zeros_like(self.cells)
        together = owner == owner[:, None]
        for own, rows in zip(probabilities, self.exposure, strict=True):
            expected += rows[spread] * np.where(together, np.diag(own), np.outer(own, own))
        totals = np.maximum(self.exposure.sum(axis=0), 1e-300)[spread]
        errors = np.abs(self.cells - expected) / totals
        return [float(errors[owner == at].max()) for at in range(len(coded))]


@dataclass(frozen=True)
class _TwoWayQuery:
    """A query for the two-way tables of all the categorical features."""

    model: Model
    coded: dict[int, int]
    """The number of levels of each feature."""

    @property
    def width(self) -> int:
        return self.model.width + sum(self.coded.values())

    def __call__(self, tile: Tile) -> _TwoWayTables | None:
        if not self.coded:
            return None
        mixing_weights = gate_weights(self.model, tile := on_host(tile))
        marks = [tile.x[j] == np.arange(size)[:, None] for j, size in self.coded.items()]
        indicators, seen = np.vstack(marks) * 1.0, 1.0 - np.isnan(tile.x[list(self.coded)])
        exposure = np.array([(seen * own) @ seen.T for own in mixing_weights])
        return _TwoWayTables((indicators * tile.frequencies) @ indicators.T, exposure)


@dataclass(frozen=True)
class DistanceSums:
    """The sums from one pass. They give the distances even after an M-step of the components."""

    columns: FeatureKinds
    numeric: _Ranks | None
    responses: _Ranks | None
    exposure: Floats
    tables: _TwoWayTables | None

    @property
    def rows(self) -> Floats:
        """How many rows have each of the tested features."""
        return self.exposure.sum(axis=0)[self.columns.tested]

    def distances(self, components: Components, steps: Mapping[int, float] | None = None) -> Floats:
        """Each tested feature's distance. ``steps`` has the spacing of any that are rounded."""
        found = [*self._numeric(components, self.numeric, steps or {})] if self.numeric else []
        if self.responses:
            pairs = zip(self.responses.totals(), self.responses.edges, strict=True)
            found += [_largest_difference(counts, edges) for counts, edges in pairs]
        if self.tables:
            found += self.tables.distances(components, self.columns.coded)
        return np.array(found)

    def _numeric(
        self, components: Components, ranks: _Ranks, steps: Mapping[int, float]
    ) -> Iterator[float]:
        @cache
        def draws() -> Floats:
            """(K, d, rows) sorted draws from each component."""
            rows = _DRAWS_A_VALUE * max(*map(len, ranks.edges), 1024)
            rng, count = np.random.default_rng(0), components.n_components
            return np.sort([components.draw(k, rows, rng).T for k in range(count)])

        for j, counts, edges in zip(self.columns.numeric, ranks.totals(), ranks.edges, strict=True):
            marginal = components.marginal_distribution(j)
            points = np.array([np.nextafter(edges, -np.inf), edges])
            if j in steps:
                points = edges + np.array([[-0.5], [0.5]]) * steps[j]
            if marginal is None:
                own = draws()[:, j]
                ranked = [each.searchsorted(points.ravel(), "right") for each in own]
                cdf = np.array(ranked) / own.shape[1]
            else:
                cdf = marginal.cdf(points if marginal.discrete or j in steps else edges)
            mixing_weights = self.exposure[:, j] / self.exposure[:, j].sum()
            yield _largest_difference(counts, (mixing_weights @ cdf).reshape(-1, len(edges)))


def _largest_difference(counts: Floats, cdf: Floats) -> float:
    return float(np.abs(counts[:, :-1] / counts[1, -1] - cdf).max())


def sum_for_distances(
    model: Model, columns: FeatureKinds, sample: Tile, single: Model | None = None
) -> Run[list[DistanceSums]]:
    """Make one pass for a model and for ``single``, if given. The sample sets the edges."""
    numeric, exposure, tables, own, *other = yield [
        _RankQuery(columns.numeric).at(sample),
        _ExposureQuery(model),
        _TwoWayQuery(model, columns.coded),
        *(_RankQuery(each).at(sample) for each in (model, single) if each),
    ]
    pooled = tables and replace(tables, exposure=tables.exposure.sum(axis=0, keepdims=True))
    total = exposure.sum(axis=0, keepdims=True)
    return [
        DistanceSums(columns, numeric, own, exposure, tables),
        *(DistanceSums(columns, numeric, ranks, total, pooled) for ranks in other),
    ]
