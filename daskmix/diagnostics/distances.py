"""How far each feature's distribution is from what a model says, over any number of rows.

- A numeric feature: the Kolmogorov-Smirnov distance, taken at the values that a sample holds.
- A regression's response: the same, of its conditional probability from the uniform.
- A categorical feature: the largest error in the share of a cell of its two-way tables. Its own
  shares would say nothing, as every fit reproduces them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.marginals import Response
from daskmix.core.protocols import Components
from daskmix.core.queries import Run
from daskmix.core.tile import Tile
from daskmix.diagnostics.two_way_tables import Tables, Tabulating
from daskmix.engine.devices import on_host
from daskmix.mixture.model import Model
from daskmix.mixture.simulation import gate_weights

MOST_LEVELS = 512
"""Of all the categorical features whose tables are compared."""
_FEWEST_TO_SORT = 2**14
_DRAWS_A_VALUE = 16  # for a distribution with no closed form


@dataclass(frozen=True)
class Columns:
    """The features that a model explains, by how each is judged."""

    numeric: list[int]
    responses: list[int]
    coded: dict[int, int]
    """With the number of levels of each."""

    @classmethod
    def of(cls, components: Components, sizes: Mapping[int, int]) -> "Columns":
        """From each feature's number of levels, or 0. Those past ``MOST_LEVELS`` are left out."""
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
    def judged(self) -> list[int]:
        """In the order of their distances."""
        return [*self.numeric, *self.responses, *self.coded]


def _regressions(components: Components) -> Iterator[tuple[int, Response, list[int]]]:
    """Each regression, after the number of its group, with the features that it reads."""
    for group, (term, features, _) in enumerate(components.column_groups()):
        if response := term.response_distribution():
            yield group, response, features


def _transformed(model: Model, tile: Tile) -> Floats:
    """(responses, rows) the probability of a lower response, given the rest of its row."""
    found = []
    for group, response, at in _regressions(model.components):
        others = model.components.without_group(group)
        rest = Model((model.gate,) if others is None else (model.gate, others))
        shares = rest.posterior(replace(tile, weights=None)).assignment[0]
        found.append((shares * response.cdf(tile.columns(at))).sum(axis=0) + 0 * tile.x[at[0]])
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
        return _Ranks(self.edges, [], total.settled())

    def settled(self) -> list[Floats]:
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
class _Ranking:
    """A query for the ranks of some features or, given a model, of its transformed responses."""

    source: list[int] | Model
    edges: list[Floats] = field(default_factory=list)

    @property
    def width(self) -> int:
        return self.source.width if isinstance(self.source, Model) else 1

    def values(self, tile: Tile) -> Floats:
        if isinstance(self.source, Model):
            return _transformed(self.source, tile)
        return tile.x if len(self.source) == len(tile.x) else tile.x[self.source]

    def at(self, sample: Tile) -> "_Ranking":
        return replace(self, edges=[np.unique(own[own == own]) for own in self.values(sample)])

    def __call__(self, tile: Tile) -> _Ranks | None:
        tile = on_host(tile)
        return _Ranks(self.edges, [Tile(self.values(tile), tile.weights)]) if self.edges else None


@dataclass(frozen=True)
class _Exposure:
    """A query for (K, d): how many of the rows that have a feature the gate gives a component."""

    model: Model

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> Floats:
        shares = gate_weights(self.model, tile := on_host(tile))
        if tile.gaps:
            return shares @ (tile.x == tile.x).T
        return shares.sum(axis=1, keepdims=True).repeat(len(tile.x), axis=1)


@dataclass(frozen=True)
class Tally:
    """What one pass found, for a model whose components may yet change."""

    columns: Columns
    numeric: _Ranks | None
    responses: _Ranks | None
    exposure: Floats
    """(K, d)"""
    tables: Tables | None

    @property
    def rows(self) -> Floats:
        """How many rows have each of the judged features."""
        return self.exposure.sum(axis=0)[self.columns.judged]

    def distances(self, components: Components, steps: Mapping[int, float] | None = None) -> Floats:
        """One for each judged feature. A value with a step stands for all that round to it."""
        found = [*self._numeric(components, self.numeric, steps or {})] if self.numeric else []
        if self.responses:
            pairs = zip(self.responses.settled(), self.responses.edges, strict=True)
            found += [_largest(counts, edges) for counts, edges in pairs]
        if self.tables:
            found += self.tables.distances(components, self.columns.coded)
        return np.array(found)

    def _numeric(
        self, components: Components, ranks: _Ranks, steps: Mapping[int, float]
    ) -> Iterator[float]:
        @cache
        def draws() -> Floats:
            """(K, d, rows) sorted."""
            rows = _DRAWS_A_VALUE * max(*map(len, ranks.edges), 1024)
            rng, count = np.random.default_rng(0), components.n_components
            return np.sort([components.draw(k, rows, rng).T for k in range(count)])

        for j, counts, edges in zip(
            self.columns.numeric, ranks.settled(), ranks.edges, strict=True
        ):
            law, points = (
                components.marginal_distribution(j),
                np.array([np.nextafter(edges, -np.inf), edges]),
            )
            if j in steps:
                points = edges + np.array([[-0.5], [0.5]]) * steps[j]
            if law is None:
                own = draws()[:, j]
                ranked = [each.searchsorted(points.ravel(), "right") for each in own]
                cdf = np.array(ranked) / own.shape[1]
            else:
                cdf = law.cdf(points if law.discrete or j in steps else edges)
            shares = self.exposure[:, j] / self.exposure[:, j].sum()
            yield _largest(counts, (shares @ cdf).reshape(-1, len(edges)))


def _largest(counts: Floats, cdf: Floats) -> float:
    return float(np.abs(counts[:, :-1] / counts[1, -1] - cdf).max())


def tally(
    model: Model, columns: Columns, sample: Tile, single: Model | None = None
) -> Run[list[Tally]]:
    """One pass for a model, and for any model of one component. The sample sets the edges."""
    numeric, exposure, tables, own, *other = yield [
        _Ranking(columns.numeric).at(sample),
        _Exposure(model),
        Tabulating(model, columns.coded),
        *(_Ranking(each).at(sample) for each in (model, single) if each),
    ]
    pooled = tables and replace(tables, exposure=tables.exposure.sum(axis=0, keepdims=True))
    total = exposure.sum(axis=0, keepdims=True)
    return [
        Tally(columns, numeric, own, exposure, tables),
        *(Tally(columns, numeric, ranks, total, pooled) for ranks in other),
    ]
