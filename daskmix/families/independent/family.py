"""Exponential families whose features are independent within a component.

The log density of a value x is ``natural[0] + sum(natural[1:] * sufficient(x)) + log_base(x)``.
A family gives those formulas. Missing values, weights, floors and saving come from here.
"""

import inspect
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers
from daskmix.core.conjugacy import Conjugate
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import Piece, Range
from daskmix.core.marginals import Marginal
from daskmix.core.protocols import (
    Assignment,
    Comparable,
    Components,
    Family,
    LogDensity,
    Parameters,
)
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.families.floors import NARROWEST, Floors, floors_for, unearned
from daskmix.families.missing import filled_with_means
from daskmix.kernels import kernels_for

_ZERO = 1e-100  # but with a finite logarithm
_HANDFUL = 6
_DENSITY = {"names", "sufficient", "log_base", "natural"}
_DERIVED = {"parameter_ranges", "distribution_function", "expected_sufficient", "conjugate_prior"}


class Independent(Family):
    """Parameters are (K, d) arrays, passed in the order of ``names``.

    Each family spells out the arguments that are starred here.
    """

    sharpness: ClassVar[float] = 1.0
    """The height of a narrow component, over that of a Gaussian with the same variance."""
    parameter_ranges: ClassVar[Mapping[str, Range]] = {}
    """Of the parameters that cannot take any real value. Standard errors can find them out."""

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass that changes the density inherits no formula that was derived from it."""
        super().__init_subclass__(**options)
        own = vars(cls).keys()
        if own & _DENSITY and not inspect.isabstract(cls.__mro__[1]):
            for name in _DERIVED - own:
                setattr(cls, name, getattr(Independent, name))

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

    def distribution_function(self, *x_and_parameters: Any, **_: Any) -> Floats:
        """Optional. (K, n) probabilities of no more than (n,) values x, for (K, 1) parameters."""
        raise NotImplementedError

    def expected_sufficient(self, *parameters: Any, **_: Any) -> Sequence[Floats] | None:
        """Optional. The mean of each sufficient statistic."""
        return None

    def conjugate(self, term: "IndependentTerm", prior: Any) -> Conjugate:
        """Optional. The components under what ``conjugate_prior`` gave, if that accepts any."""
        raise NotImplementedError

    def start(
        self, tile: Tile, assignment: Assignment, data_summary: DataSummary
    ) -> "IndependentTerm":
        floors = floors_for(data_summary)
        if self.discrete:
            floors = floors._replace(variances=np.full(len(tile.x), _ZERO))
        blank = IndependentTerm(self, floors, np.empty(0))
        x = filled_with_means(tile, data_summary)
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

    def smoothed(self, counts: Floats) -> "IndependentTerm":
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
        else:  # a missing value is given one in the support, and then counts for nothing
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

    def parameters(self) -> Parameters:
        pairs = zip(self.family.names, self.values, strict=True)
        return {name: (("feature",), values) for name, values in pairs}

    def marginals(self) -> tuple[Floats, Floats]:
        means, variances = self.family.moments(*self.values)
        return means, np.sqrt(variances)

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Array:
        size = (rows, self.values.shape[2])
        return self.family.draw(*self.values[:, component], rng=rng, size=size)

    def expected_statistics(self, counts: Floats, like: Statistics) -> Statistics:
        if (averages := self.family.expected_sufficient(*self.values)) is None:
            return like
        return Statistics(np.array([np.ones_like(averages[0]), *averages]) * counts[:, None])

    def parameter_ranges(self) -> Mapping[str, Range]:
        return self.family.parameter_ranges

    def invalid_parameters(self) -> list[str]:
        """A family need not declare its ranges, as it gives no density outside them."""
        valid = (
            np.isfinite(self._natural).all()
            and not (self.family.moments(*self.values)[1] < 0).any()
        )
        return super().invalid_parameters() or ([] if valid else [" or ".join(self.family.names)])

    def comparable_parameters(self) -> dict[str, Comparable]:
        events = np.arange(self.values.shape[2]) if self.family.discrete else None
        return {name: Comparable(*own, events=events) for name, own in self.parameters().items()}

    def derivatives(self, component: int, counts: Floats, family: Family) -> Piece:
        from daskmix.families.independent.derivatives import IndependentPiece

        return IndependentPiece(self, component)

    def conjugate(self, weights: Floats, prior: Any, names: Sequence[str]) -> Conjugate:
        return self.family.conjugate(self, prior)

    def marginal_distribution(self, feature: int) -> Marginal | None:
        family, values = self.family, self.values[:, :, feature, None]
        if type(family).distribution_function is Independent.distribution_function:
            return None

        def pdf(x: Floats) -> Floats:
            inside = np.isfinite(x) & (family.allows(x[None])[0] if family.support else True)
            found = np.zeros((self.n_components, len(x)))
            constant, *slopes = family.natural(*values)
            base = family.log_base(own := x[None, inside], np)
            logs = sum(map(np.multiply, slopes, family.sufficient(own, np)), constant)
            found[:, inside] = np.exp(logs if base is None else logs + base)
            return found

        return Marginal(pdf, lambda x: family.distribution_function(x, *values), family.discrete)

    def has_independent_features(self) -> bool:
        return True

    def redundant_features(self) -> Flags:
        return self.floors.redundant

    def constant_features(self) -> Flags:
        """No floor widens a count, and its mean need not be one."""
        return self.floors.sole_spread(self.marginals()[1]) & (not self.family.discrete)
