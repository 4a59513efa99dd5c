"""Families that change a little of another family, and pass the rest through.

No family that holds others can forget a member of the protocol. Either the member is passed
through, or the class fails at its creation until it says what the member should do.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self, TypeVar, cast

import numpy as np

from daskmix.core.arrays import Array, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.protocols import Assignment, Components, Family, Given, LogDensity, Parameters
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile

_Class = TypeVar("_Class", bound=type)


def protocol_members(protocol: type) -> set[str]:
    return {name for name in dir(protocol) if not name.startswith("_")} - {"stored_name"}


def exhaustive(protocol: type, inherited: str) -> Callable[[_Class], _Class]:
    """The class must define every member of the protocol, or list it as rightly ``inherited``."""

    def check(cls: _Class) -> _Class:
        if omitted := protocol_members(protocol) - {*vars(cls), *inherited.split()}:
            raise TypeError(f"{cls.__name__} must define {sorted(omitted)}, or list as inherited")
        return cls

    return check


def forwarding(protocol: type) -> Callable[[_Class], _Class]:
    """Every member of the protocol that the class does not define is that of its ``inner``."""

    def forward(cls: _Class) -> _Class:
        for name in protocol_members(protocol) - vars(cls).keys():
            member = getattr(protocol, name)
            if getattr(member, "__isabstractmethod__", False):
                continue
            if getattr(member, "__annotations__", {}).get("return") in (Self, "Family", "Part"):
                raise TypeError(f"{cls.__name__} must define {name}, whose result needs wrapping")
            setattr(cls, name, property(attrgetter(f"inner.{name}")))
        return cls

    return forward


@forwarding(Family)
@dataclass(frozen=True)
class Wrapper(Family):
    inner: Family

    def without_fixed(self) -> Family:
        return replace(self, inner=cast(Family, self.inner.without_fixed()))

    def without_posterior(self) -> Family:
        return replace(self, inner=cast(Family, self.inner.without_posterior()))

    def with_covariance_type(self, name: str) -> Family:
        return replace(self, inner=self.inner.with_covariance_type(name))

    def with_background_volume(self, volume: float) -> Family:
        return replace(self, inner=self.inner.with_background_volume(volume))

    def foreground(self) -> Family:
        return self.inner.foreground()

    def complete_parameters(self, like: Components, given: Given) -> Given:
        return self.foreground().complete_parameters(like.foreground(), given)

    def with_parameters(self, like: Components, values: Mapping[str, Floats]) -> Components:
        return like.with_foreground(self.foreground().with_parameters(like.foreground(), values))


@forwarding(Components)
@dataclass(frozen=True)
class Wrapped(Components):
    inner: Components

    @property
    def n_components(self) -> int:
        return self.inner.n_components

    @property
    def n_parameters(self) -> int:
        return self.inner.n_parameters

    def log_density(self, tile: Tile) -> LogDensity:
        return self.inner.log_density(tile)

    def collect(self, tile: Tile, assignment: Assignment, memo: object) -> Statistics:
        return self.inner.collect(tile, assignment, memo)

    def natural(self, like: Statistics) -> Floats:
        return self.inner.natural(like)

    def state(self) -> State:
        return self.inner.state()

    def parameters(self) -> Parameters:
        return self.inner.parameters()

    def marginals(self) -> tuple[Floats, Floats]:
        return self.inner.marginals()

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Array:
        return self.inner.draw(component, rows, rng)

    def update(self, statistics: Statistics) -> Self:
        return replace(self, inner=self.inner.update(statistics))

    def update_holding(self, statistics: Statistics, name: str) -> Self:
        return replace(self, inner=self.inner.update_holding(statistics, name))

    def toward(self, other: Self, fraction: float) -> Self:
        return replace(self, inner=self.inner.toward(other.inner, fraction))

    def smoothed(self, counts: Floats) -> Self:
        inner = self.inner.smoothed(counts[: self.inner.n_components])
        return self if inner is self.inner else replace(self, inner=inner)

    def with_row_weights(self, weights: Floats) -> Self:
        inner = self.inner.with_row_weights(weights[: self.inner.n_components])
        return self if inner is self.inner else replace(self, inner=inner)

    def with_fixed_limits(self, counts: Floats | None) -> Self:
        own = None if counts is None else counts[: self.inner.n_components]
        return replace(self, inner=self.inner.with_fixed_limits(own))

    def take(self, components: Integers) -> Self:
        own = components[components < self.inner.n_components]
        return replace(self, inner=self.inner.take(own))

    def with_foreground(self, foreground: Components) -> Self:
        return replace(self, inner=self.inner.with_foreground(foreground))


@dataclass(frozen=True)
class Fixed(Wrapper):
    """Components with parameters that keep their starting values."""

    only: str | None
    """The one parameter to fix, of the family's two; or None for all of them."""

    def without_fixed(self) -> Family:
        return self.inner

    def start(self, tile: Tile, assignment: Assignment, data_summary: DataSummary) -> "FixedTerm":
        return self.restore(self.inner.start(tile, assignment, data_summary).state())

    def restore(self, state: State) -> "FixedTerm":
        return FixedTerm(cast(Components, self.inner.restore(state)), self)

    @classmethod
    def stored_name(cls) -> str:
        return "Held"


@dataclass(frozen=True)
class FixedTerm(Wrapped):
    family: Fixed

    @property
    def n_parameters(self) -> int:
        """The first parameter is a location, and no constraint ties its entries."""
        if self.family.only is None:
            return 0
        first = self.family.inner.names[0]
        locations = self.inner.parameters()[first][1].size
        return self.inner.n_parameters - locations if self.family.only == first else locations

    def update(self, statistics: Statistics) -> Self:
        if self.family.only is None:
            return self
        return replace(self, inner=self.inner.update_holding(statistics, self.family.only))

    @property
    def exact(self) -> bool:
        return self.family.only is None or self.inner.exact

    def toward(self, other: Self, fraction: float) -> Self:
        return self if self.family.only is None else super().toward(other, fraction)

    def smoothed(self, counts: Floats) -> Self:
        """A fixed zero stays."""
        return self

    def fixed_parameters(self) -> Collection[str]:
        return [name for name in self.parameters() if self.family.only in (None, name)]
