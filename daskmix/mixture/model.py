"""A mixture is a tuple of terms. This is the only E-step."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, is_, or_
from typing import NamedTuple, cast

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers
from daskmix.core.protocols import Assignment, Components, GateTerm, Term, sum_log_densities
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.statistics import Statistics, row_weights
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for

NEGLIGIBLE = -40.0
"""A responsibility this far below the row's best, in logs, is lost in rounding. It is set to zero,
and the kernels skip it."""
_BARRED = -1e300  # the log density of a row in a component that its known label rules out


@dataclass(slots=True)
class Expectation:
    """What one E-step finds. The expectations of two sets of rows add up to that of their union."""

    log_likelihood: float
    counts: Floats
    statistics: Sequence[Statistics]
    """One for each term."""
    squares: Floats | None = None
    """(K,) each component's sum of squared weights, if the rows have weights."""

    @property
    def row_weights(self) -> Floats:
        """(K,) the weight of an effective row of each component."""
        return row_weights(self.counts, self.squares)

    def __add__(self, other: "Expectation") -> "Expectation":
        return Expectation(
            self.log_likelihood + other.log_likelihood,
            self.counts + other.counts,
            list(map(add, self.statistics, other.statistics)),
            None if self.squares is None or other.squares is None else self.squares + other.squares,
        )


class LogJoint(NamedTuple):
    """The ``LogDensity`` of a whole model, which always has its first two pieces."""

    by_both: Array
    by_component: Floats
    by_row: Array | None
    memo: list[object]


class TilePosterior(NamedTuple):
    """The E-step on one tile, before statistics are gathered."""

    assignment: Assignment
    log_likelihood: float
    log_densities: Array
    """(rows,), only if asked for."""
    memos: list[object]


@dataclass(frozen=True)
class Model:
    """The gate's term, then the family's. As a query, it gives its ``Expectation``."""

    terms: tuple[Term, ...]
    origin: Sequence[Statistics] | None = None
    """The statistics whose M-step gave this model, if any did."""

    only_weighs = True

    def __reduce__(self) -> tuple[type["Model"], tuple[tuple[Term, ...]]]:
        return Model, (self.terms,)  # workers have no use for the origin

    @property
    def gate(self) -> GateTerm:
        return cast(GateTerm, self.terms[0])

    @property
    def components(self) -> Components:
        return cast(Components, self.terms[1])

    @property
    def n_components(self) -> int:
        return self.gate.n_components

    @property
    def n_parameters(self) -> int:
        return sum(term.n_parameters for term in self.terms)

    @property
    def width(self) -> int:
        return sum(term.width for term in self.terms)

    @property
    def exact(self) -> bool:
        return all(term.exact for term in self.terms)

    @property
    def degenerate(self) -> Flags:
        return reduce(or_, [term.degenerate for term in self.terms])

    @property
    def error(self) -> float:
        return sum(term.error for term in self.terms)

    def order_by_means(self) -> Integers:
        """The components by the mean of the first feature, then of the next, and so on."""
        return np.lexsort(self.components.marginals()[0].T[::-1])

    def log_joint(self, tile: Tile) -> LogJoint:
        """The sum of the terms' log densities."""
        pieces = [term.log_density(tile) for term in self.terms]
        by_both, by_component, by_row, memos = sum_log_densities(pieces, self.n_components)
        if by_both is None:
            xp = kernels_for(tile.x).namespace(tile.x)
            by_both = xp.zeros((self.n_components, len(tile)), dtype=xp.float64)
        if (known := tile.inputs.get(KNOWN_LABELS.name)) is not None:
            places = kernels_for(known).namespace(known).arange(self.n_components)[:, None]
            by_both += _BARRED * ((places != known) & (known >= 0))
        return LogJoint(by_both, cast(Floats, by_component), by_row, memos)

    def posterior(
        self, tile: Tile, by_row: bool = False, cutoff: float = NEGLIGIBLE
    ) -> TilePosterior:
        """Add the terms, normalise in log space, and apply the rows' weights."""
        kernels = kernels_for(tile.x)
        values, offsets, common, memos = self.log_joint(tile)
        densities, counts, total = kernels.normalize(values, offsets, tile.weights, cutoff, by_row)
        if common is not None:
            xp = kernels.namespace(common)
            total += float(xp.sum(common) if tile.weights is None else common @ tile.weights)
            densities = densities + common if by_row else densities
        return TilePosterior(Assignment(values, counts), total, densities, memos)

    def collect(self, tile: Tile, posterior: TilePosterior) -> Expectation:
        assignment, log_likelihood, _, memos = posterior
        pairs = zip(self.terms, memos, strict=True)
        statistics = [term.collect(tile, assignment, memo) for term, memo in pairs]
        if (squares := assignment.squares(tile)) is not None:
            squares = kernels_for(squares).to_host(squares)
        return Expectation(log_likelihood, assignment.counts, statistics, squares)

    def __call__(self, tile: Tile) -> Expectation:
        return self.collect(tile, self.posterior(tile))

    def update(self, statistics: Sequence[Statistics]) -> "Model":
        """The M-step."""
        pairs = zip(self.terms, statistics, strict=True)
        return Model(tuple(term.update(each) for term, each in pairs), statistics)

    def toward(self, other: "Model", fraction: float) -> "Model":
        pairs = zip(self.terms, other.terms, strict=True)
        return Model(tuple(term.toward(target, fraction) for term, target in pairs))

    def smoothed(self, counts: Floats) -> "Model":
        terms = tuple(term.smoothed(counts) for term in self.terms)
        return self if all(map(is_, terms, self.terms)) else Model(terms)

    def with_row_weights(self, weights: Floats) -> "Model":
        components = self.components.with_row_weights(weights)
        return (
            self if components is self.components else Model((self.gate, components), self.origin)
        )

    def take(self, components: Integers) -> "Model":
        return Model(tuple(term.take(components) for term in self.terms))

    def penalty(self, counts: Floats) -> float:
        return sum(term.penalty(counts) for term in self.terms)

    def unearned(self, counts: Floats, unit: float) -> float:
        return sum(term.unearned(counts, unit) for term in self.terms)
