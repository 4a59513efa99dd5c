"""Rows in memory that stand for all the data, and the models that can be started from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers
from daskmix.core.profile import Profile
from daskmix.core.protocols import Assignment, Family, Part
from daskmix.core.queries import Engine, Run, T, drive
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.fitting.embedding import embed
from daskmix.fitting.points import Point
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model

MOST_RESPONSIBILITIES = 2**22  # starts and moves hold one for each row and component
_PIECE = 8200
_LANDMARKS = 256
_BARRED = 50.0  # nats a row: more than any spike gains


@dataclass(frozen=True)
class Subset:
    parts: tuple[Part, ...]
    profile: Profile
    tile: Tile
    engine_for: Callable[[Tile], Engine]
    map: Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
    """Like ``map``, but free to use every core."""
    unit: float
    """The weight of one typical row."""

    @property
    def family(self) -> Family:
        return cast(Family, self.parts[1])

    @cached_property
    def engine(self) -> Engine:
        return self.engine_for(self.tile)

    @cached_property
    def embedding(self) -> Floats:
        return embed(self.tile, self.profile, self.family.shares_units)

    @cached_property
    def component_size(self) -> int:
        """How many parameters one component has."""
        few = self.first(256)
        shares = np.tile(few.tile.frequencies, (1 + self.family.background, 1))
        return few.model_from(shares, 0).components.n_parameters

    @property
    def is_all(self) -> bool:
        return len(self.tile) == self.profile.rows

    def merit(self, point: Point) -> float:
        """The point's merit, less a price for each component that has few of a sample's rows.

        Such a component is likely to be chance. If it is real, all the rows will bring it back.
        """
        merit = point.merit(self.unit)
        if self.profile.piles is not None:
            merit -= _BARRED * float(point.expectation.counts @ self._piled(point))
        if self.is_all:
            return merit
        return merit - self.price(point.expectation.counts / self.unit) * self.unit

    def price(self, rows: Floats) -> float:
        """What chance could give components that have so many rows each, in nats of those rows."""
        dimensions = len(self.tile.x)
        few = np.clip(1 - rows / (40 + 20 * min(dimensions, 8)), 0, 1).sum()
        return float(few * (dimensions + 1) * math.log(len(self.tile)))

    def doubt(self, model: Model) -> float:
        """By about how much these rows flatter a component that fits their noise."""
        return 0.0 if self.is_all else (10 + model.n_parameters / model.n_components) * self.unit

    def _piled(self, point: Point) -> Flags:
        """(K,) whether clipped values may make up half of a component.

        Then it is at most twice their size, and within a standard deviation of them (Cantelli).
        """
        profile, counts = self.profile, point.expectation.counts
        if profile.piles is None:
            return np.zeros(len(counts), bool)
        means, spreads = (each[:, None] for each in point.model.components.marginals())
        near = np.abs(means - [profile.low, profile.high]) <= spreads
        return (near & (counts[:, None, None] < 2 * counts.sum() * profile.piles)).any(axis=(1, 2))

    def drive(self, run: Run[T]) -> T:
        return drive(run, self.engine)

    def under(self, parts: tuple[Part, ...]) -> "Subset":
        """The same rows for other parts. They keep their engine, which counts its passes."""

        def engine_for(tile: Tile) -> Engine:
            return self.engine if tile is self.tile else self.engine_for(tile)

        return replace(self, parts=parts, engine_for=engine_for)

    def first(self, rows: int) -> "Subset":
        """The first rows of the uniform sample, weighted to stand for all the data."""
        sample, total = self.profile.sample, self.profile.total_weight
        if self.tile is sample and rows >= len(sample) == self.profile.rows:
            return self
        tile = sample if rows >= len(sample) else sample.take(slice(rows))
        if len(tile) < self.profile.rows:
            tile = tile.weighing(total)
        return replace(self, tile=tile, unit=total / len(tile))

    def model_from(self, responsibilities: Floats, rounds: int = 2) -> Model:
        """One M-step from (K, rows) weighted responsibilities; ``rounds`` if a term only steps."""
        responsibilities = np.ascontiguousarray(responsibilities)
        assignment, terms = Assignment(responsibilities, responsibilities.sum(axis=1)), []
        for part in self.parts:
            term = part.start(self.tile, assignment, self.profile)
            for _ in range(0 if term.exact else rounds):
                memo = term.log_density(self.tile).memo
                term = term.update(term.collect(self.tile, assignment, memo))
            terms.append(term)
        return Model(tuple(terms))

    @cached_property
    def clustered(self) -> Floats:
        """(rows,) the weights, less what a background component takes at first: the sparse rows."""
        weights, z = self.tile.frequencies, self.embedding
        if not self.family.background:
            return weights
        marks = np.ascontiguousarray(z.T[:_LANDMARKS])
        rank, measure = min(3, len(marks) - 1), kernels_for(z).squared_distances
        pieces, ones = np.array_split(z, len(weights) // 8192 + 1, axis=1), np.ones(marks.shape)
        distances = (measure(each.copy(), marks, ones, 1.0) for each in pieces)
        radii = np.concatenate([np.partition(each, rank, axis=0)[rank] for each in distances])
        return weights * np.where(radii > np.quantile(radii, 0.8), 1e-6, 0.99)

    def model_from_shares(self, shares: Floats) -> Model:
        """A start from each row's (K, rows) shares among the family's own components."""
        responsibilities = shares * self.clustered
        if (known := self.tile.inputs.get(KNOWN_LABELS.name)) is not None:
            agreement = responsibilities @ indicators(known, len(shares)).T
            responsibilities = responsibilities[matching(agreement)]
        if self.family.background:
            responsibilities = np.vstack([responsibilities, self.tile.frequencies - self.clustered])
        if known is not None:
            labelled = indicators(known, len(responsibilities)) * self.tile.frequencies
            responsibilities = np.where(known >= 0, labelled, responsibilities)
        return self.model_from(responsibilities)

    def model_from_labels(self, labels: Integers, components: int) -> Model:
        return self.model_from_shares(indicators(labels, components))


def pieces_of(tile: Tile) -> Iterator[Tile]:
    """The rows, in runs that stay in cache."""
    return (tile.take(slice(first, first + _PIECE)) for first in range(0, len(tile), _PIECE))


def indicators(labels: Array, components: int) -> Array:
    """(K, rows) ones where a row has the component's label."""
    xp = kernels_for(labels).namespace(labels)
    return xp.astype(xp.arange(components)[:, None] == labels, xp.float64)


def matching(agreement: Floats) -> Integers:
    """For each label, the component to give it, from their (components, labels) overlap."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(agreement.T, maximize=True)[1]
