"""Families that change a little of another family, and pass the rest through."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers
from daskmix.core.protocols import Assignment, Components, Family, LogDensity
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile


@dataclass(frozen=True)
class Wrapper(Family):
    inner: Family

    @property
    def shares_units(self) -> bool:
        return self.inner.shares_units

    @property
    def conditions(self) -> tuple[str, ...]:
        return self.inner.conditions

    @property
    def members(self) -> Sequence[tuple[tuple[str, ...], Family]]:
        return self.inner.members

    @property
    def wants(self) -> Collection[str]:
        return self.inner.wants

    def check_features(self, count: int) -> None:
        self.inner.check_features(count)


def unwrapped(outer: Any) -> Any:
    """The family or term at the heart of any wrappers."""
    return unwrapped(outer.inner) if isinstance(outer, Wrapper | Wrapped) else outer


@dataclass(frozen=True)
class Wrapped(Components):
    """What users see of the components comes from ``unwrapped``."""

    inner: Components

    @property
    def n_components(self) -> int:
        return self.inner.n_components

    @property
    def n_parameters(self) -> int:
        return self.inner.n_parameters

    @property
    def width(self) -> int:
        return self.inner.width

    @property
    def degenerate(self) -> Flags:
        return self.inner.degenerate

    @property
    def error(self) -> float:
        return self.inner.error

    def log_density(self, tile: Tile) -> LogDensity:
        return self.inner.log_density(tile)

    def collect(self, tile: Tile, assignment: Assignment, memo: Any) -> Statistics:
        return self.inner.collect(tile, assignment, memo)

    def natural(self, like: Any) -> Floats:
        return self.inner.natural(like)

    def penalty(self, counts: Floats) -> float:
        return self.inner.penalty(counts[: self.inner.n_components])

    def unearned(self, counts: Floats, unit: float) -> float:
        return self.inner.unearned(counts[: self.inner.n_components], unit)

    def take(self, components: Integers) -> Self:
        own = components[components < self.inner.n_components]
        return replace(self, inner=self.inner.take(own))

    def state(self) -> dict[str, Any]:
        return self.inner.state()

    def parameters(self) -> dict[str, tuple[tuple[str, ...], Floats]]:
        return self.inner.parameters()

    def marginals(self) -> tuple[Floats, Floats]:
        return self.inner.marginals()

    def fills(self, tile: Tile, responsibilities: Array, memo: Any) -> Array:
        return self.inner.fills(tile, responsibilities, memo)

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Array:
        return self.inner.draw(component, rows, rng)

    def draw_given(self, component: int, given: Floats, rng: np.random.Generator) -> Array:
        return self.inner.draw_given(component, given, rng)
