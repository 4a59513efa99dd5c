"""Rows in memory that stand for all the data, and the models that can be started from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.profile import Profile
from daskmix.core.protocols import Assignment, Family, Part
from daskmix.core.queries import Engine, Run, T, drive
from daskmix.core.tile import Tile
from daskmix.fitting.embedding import embed
from daskmix.mixture.model import Model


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

    def drive(self, run: Run[T]) -> T:
        return drive(run, self.engine)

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

    def model_from_labels(self, labels: Integers, components: int, rounds: int = 2) -> Model:
        indicators = np.arange(components)[:, None] == labels
        return self.model_from(indicators * self.tile.frequencies, rounds)
