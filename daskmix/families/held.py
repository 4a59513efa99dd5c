"""Components with parameters that keep their starting values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

from daskmix.core.profile import Profile
from daskmix.core.protocols import Assignment, Components, Family
from daskmix.core.tile import Tile
from daskmix.families.wrapping import Wrapped, Wrapper


@dataclass(frozen=True)
class Held(Wrapper):
    only: str | None
    """The one parameter to hold, of the family's two; or None for all of them."""

    def freed(self) -> Family:
        return self.inner

    def start(self, tile: Tile, assignment: Assignment, profile: Profile) -> "HeldTerm":
        return self.restore(self.inner.start(tile, assignment, profile).state())

    def restore(self, state: Mapping[str, Any]) -> "HeldTerm":
        return HeldTerm(cast(Components, self.inner.restore(state)), self)


@dataclass(frozen=True)
class HeldTerm(Wrapped):
    family: Held

    @property
    def n_parameters(self) -> int:
        """The first parameter is a location, and no constraint ties its entries."""
        if self.family.only is None:
            return 0
        first = self.family.inner.names[0]
        locations = self.inner.parameters()[first][1].size
        return self.inner.n_parameters - locations if self.family.only == first else locations

    def update(self, statistics: Any) -> Self:
        if self.family.only is None:
            return self
        return replace(self, inner=self.inner.update_holding(statistics, self.family.only))
