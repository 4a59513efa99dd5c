"""Exponential families whose features are independent within a component.

The log density of a value x is ``natural[0] + sum(natural[1:] * sufficient(x)) + log_base(x)``.
A family gives those formulas. Gaps, weights, floors and saving come from here.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers
from daskmix.core.profile import Profile
from daskmix.core.protocols import Assignment, Components, Family, LogDensity
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.families.floors import Floors, floors_for, unearned
from daskmix.families.gaps import filled_with_means
from daskmix.kernels import kernels_for

NARROWEST = 1e-10
"""A variance below this share of the squared mean is lost in the rounding of the statistics."""

_ZERO = 1e-100  # but with a finite logarithm
_HANDFUL = 6


class Independent(Family):
    """Parameters are (K, d) arrays, passed in the order of ``names``.

    Each family spells out the arguments that are starred here.
    """

    sharpness: ClassVar[float] = 1.0
    """The height of a narrow component, over that of a Gaussian with the same variance."""

    @abstractmethod
    def sufficient(self, x: Array, xp: Any) -> Sequence[Array]:
        """The sufficient statistics of (d, rows) values, whose array namespace is ``xp``."""

    def log_base(self, x: Array, xp: Any) -> Array | None:
        """(d, rows) the part of the log density that no parameter changes, if there is one."""
        return None

    @abstractmethod
    def natural(self, *parameters: Any, **_: Any) -> Sequence[Floats]:
        """The constant in the log density, and the coefficient of each sufficient statistic."""

    @abstractmethod
    def estimate(self, *averages: Any, **least: Any) -> Sequence[Floats]:
        """The most likely parameters whose variance is at least the (d,) keyword ``least``.

        The averages of the statistics may be impossible ones, as solvers extrapolate them.
        """

    @abstractmethod
    def moments(self, *parameters: Any, **_: Any) -> tuple[Floats, Floats]:
        """Means and variances."""

    @abstractmethod
    def draw(self, *parameters: Any, **rng_and_size: Any) -> Array:
        """Random values for one component's (d,) parameters, by keywords ``rng`` and ``size``."""

    def start(self, tile: Tile, assignment: Assignment, profile: Profile) -> "IndependentTerm":
        floors = floors_for(profile)
        if self.discrete:
            floors = floors._replace(variances=np.full(len(tile.x), _ZERO))
        blank = IndependentTerm(self, floors, np.empty(0))
        x = filled_with_means(tile, profile)
        return blank.update(blank.collect(tile, assignment, (None, self.sufficient(x, np))))

    def restore(self, state: Mapping[str, Any]) -> "IndependentTerm":
        floors = Floors.restore(state)
        return IndependentTerm(self, floors, np.array([state[name] for name in self.names]))


@dataclass(frozen=True)
class IndependentTerm(Components):
    """Statistics are (1 + s, K, d): how many values there were, and their sufficient sums."""

    family: Independent
    floors: Floors
    values: Floats
    """(parameters, K, d)"""

    @property
    def n_components(self) -> int:
        return int(self.values.shape[1])

    @property
    def n_parameters(self) -> int:
        return self.values.size

    @property
    def width(self) -> int:
        return self.n_components + (len(self._natural) - 2) * self.values.shape[2]

    @cached_property
    def degenerate(self) -> Flags:
        means, variances = self.family.moments(*self.values)
        least = self.floors.variances
        least = least if self.family.discrete else np.maximum(least, NARROWEST * means**2)
        return ((variances <= 1.001 * least) > self.floors.redundant).any(axis=1)

    @cached_property
    def _natural(self) -> Floats:
        return np.array(self.family.natural(*self.values))

    def lifted(self, counts: Floats) -> "IndependentTerm":
        if not self.family.discrete:
            return self
        means, least = self.marginals()[0], 0.1 / np.maximum(counts, 1)[:, None]
        stuck = (means < least) & (means.max(axis=0) > least)
        if not stuck.any() or len(self.values) > 1:
            return self
        estimates = self.family.estimate(np.where(stuck, least, means), least=self.floors.variances)
        return replace(self, values=np.array(estimates))

    def log_density(self, tile: Tile) -> LogDensity:
        x, xp = tile.x, kernels_for(tile.x).namespace(tile.x)
        if not tile.gaps:
            observed, base = None, self.family.log_base(x, xp)
            basis = list(self.family.sufficient(x, xp))
        else:  # a gap is given a value in the support, and then counts for nothing
            missing, typical = xp.isnan(x), xp.asarray(self.marginals()[0][0, :, None])
            x, observed = xp.where(missing, typical, x), xp.where(missing, 0.0, 1.0)
            base = self.family.log_base(x, xp)
            base = None if base is None else base * observed
            basis = [observed, *(each * observed for each in self.family.sufficient(x, xp))]
        slopes = xp.asarray(np.hstack(list(self._natural[-len(basis) :])))
        stacked = basis[0] if len(basis) == 1 else xp.concatenate(basis)
        return LogDensity(
            slopes * stacked if len(stacked) == 1 else slopes @ stacked,
            None if tile.gaps else self._natural[0].sum(axis=1),
            None if base is None else base[0] if len(x) == 1 else xp.sum(base, axis=0),
            (observed, basis[1:] if tile.gaps else basis),
        )

    def collect(self, tile: Tile, assignment: Assignment, memo: Any) -> Statistics:
        (shares, counts), (observed, basis) = assignment, memo
        to_host = kernels_for(tile.x).to_host
        values = np.empty((1 + len(basis), len(counts), len(tile.x)))
        values[0] = counts[:, None] if observed is None else to_host(shares @ observed.T)
        values[1:] = [to_host(shares @ each.T) for each in basis]
        return Statistics(values)

    def update(self, statistics: Statistics) -> Self:
        counts = statistics.values[0]
        averages = statistics.values[1:] / np.where(counts > 0, counts, np.inf)
        estimates = self.family.estimate(*averages, least=self.floors.variances)
        return type(self)(self.family, self.floors, np.array(estimates))

    def natural(self, like: Statistics) -> Floats:
        return self._natural

    def unearned(self, counts: Floats, unit: float) -> float:
        if self.family.discrete:
            return 0.0
        variances = self.family.moments(*self.values)[1] / self.family.sharpness**2
        return unearned(variances, counts, self.floors, self.degenerate, unit, _HANDFUL)

    def take(self, components: Integers) -> Self:
        return replace(self, values=self.values[:, components])

    def state(self) -> dict[str, Any]:
        return dict(zip(self.family.names, self.values, strict=True)) | self.floors.state()

    def parameters(self) -> dict[str, tuple[tuple[str, ...], Floats]]:
        pairs = zip(self.family.names, self.values, strict=True)
        return {name: (("feature",), values) for name, values in pairs}

    def marginals(self) -> tuple[Floats, Floats]:
        means, variances = self.family.moments(*self.values)
        return means, np.sqrt(variances)

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Array:
        size = (rows, self.values.shape[2])
        return self.family.draw(*self.values[:, component], rng=rng, size=size)
