"""Exponential families whose features are independent within a component.

The log density of a value x is ``natural[0] + sum(natural[1:] * sufficient(x)) + log_base(x)``.
A family gives those formulas. Missing values, weights, floors and saving come from here.
"""

import inspect
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers, State
from daskmix.core.conjugacy import Conjugate
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import (
    AT_THE_EDGE,
    ON_A_FLOOR,
    Chart,
    Derivatives,
    Piece,
    Range,
    Reported,
)
from daskmix.core.marginals import Marginal
from daskmix.core.protocols import (
    Assignment,
    Comparable,
    Components,
    Family,
    LogDensity,
    Parameters,
)
from daskmix.core.statistics import Counts, Statistics
from daskmix.core.tile import Tile
from daskmix.families.differences import to_hessian
from daskmix.families.floors import NARROWEST, Floors, floors_for, numerical_floors
from daskmix.families.missing import fill_with_means
from daskmix.kernels import kernels_for

_ZERO = 1e-100  # but with a finite logarithm
_Memo = tuple[Array | None, Sequence[Array]]  # which values were observed, and their statistics
_DENSITY = {"names", "sufficient", "log_base", "natural"}
_DERIVED = {"parameter_ranges", "distribution_function", "expected_sufficient", "conjugate_prior"}

_STEP = 0.01
# Central differences of sixth order, which leave about 12 digits.
_OFFSETS = _STEP * np.arange(-3, 4)
_FIRST = np.array([-1, 9, -45, 0, 45, -9, 1]) / (60 * _STEP)
_SECOND = np.array([2, -27, 270, -490, 270, -27, 2]) / (180 * _STEP**2)


class Independent(Family):
    """An exponential family whose features are independent within a component.

    Parameters are (K, d) arrays, passed in the order of ``names``. Each family spells out the
    arguments that are starred here.
    """

    sharpness: ClassVar[float] = 1.0
    """The peak density of a narrow component, divided by that of a Gaussian of equal variance.

    The search uses it to discount components that have collapsed onto rounded or repeated values.
    """
    parameter_ranges: ClassVar[Mapping[str, Range]] = {}
    """The ``Range`` of each parameter that must be positive or a probability, by name.

    For any that is left out, standard errors infer the range from where the density is finite.
    """

    def __init_subclass__(cls, **options: object) -> None:
        """A subclass that changes the density inherits no formula that was derived from it."""
        super().__init_subclass__(**options)
        own = vars(cls).keys()
        if own & _DENSITY and not inspect.isabstract(cls.__mro__[1]):
            for name in _DERIVED - own:
                setattr(cls, name, getattr(Independent, name))

    @abstractmethod
    def sufficient(self, x: Array, xp: ModuleType) -> Sequence[Array]:
        """The sufficient statistics of (d, rows) values, whose array namespace is ``xp``."""

    def log_base(self, x: Array, xp: ModuleType) -> Array | None:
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
        if self.discrete:
            floors = replace(numerical_floors(data_summary), variances=np.full(len(tile.x), _ZERO))
        else:
            floors = floors_for(data_summary, tile, assignment)
        blank = IndependentTerm(self, floors, np.empty(0))
        x = fill_with_means(tile, assignment, data_summary)
        return blank.update(blank.collect(tile, assignment, (None, self.sufficient(x, np))))

    def restore(self, state: State) -> "IndependentTerm":
        floors = Floors.restore(state)
        return IndependentTerm(
            self, floors, np.array([state[name] for name in self.names]), state.get("held")
        )


@dataclass(frozen=True)
class IndependentTerm(Components):
    """Statistics are (1 + s, K, d): how many values there were, and their sufficient sums."""

    family: Independent
    floors: Floors
    values: Floats
    """(parameters, K, d)"""
    held: Flags | None = None
    """(K,) whether the weak prior is most of some variance, if the term has that prior."""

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
    def on_floor(self) -> Flags:
        """(K, d) whether each variance is as small as it may be."""
        means, variances = self.family.moments(*self.values)
        least = self.floors.variances
        least = least if self.family.discrete else np.maximum(least, NARROWEST * means**2)
        if (grid := self.floors.grid_variances(means)) is not None:
            least = np.maximum(least, grid * self.family.sharpness**2)
        return variances <= 1.001 * least

    @cached_property
    def degenerate(self) -> Flags:
        floored = (
            self.on_floor & ~self.floors.redundant & (self.floors.graded | ~self.floors.rounded)
        ).any(axis=1)
        return floored if self.held is None else floored | self.held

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

    def collect(self, tile: Tile, assignment: Assignment, memo: _Memo) -> Statistics:
        (weights, counts), (observed, basis) = assignment, memo
        to_host = kernels_for(tile.x).to_host
        values = np.empty((1 + len(basis), len(counts), len(tile.x)))
        values[0] = counts[:, None] if observed is None else to_host(weights @ observed.T)
        values[1:] = [to_host(weights @ each.T) for each in basis]
        return Counts(values) if self.family.discrete else Statistics(values)

    def update(self, statistics: Statistics) -> Self:
        counts = statistics.values[0]
        averages = statistics.values[1:] / np.where(counts > 0, counts, np.inf)
        estimates = self.family.estimate(*averages, least=self.floors.variances)
        held = None
        if self.floors.row_weights is not None:
            means, variances = self._widths(estimates)
            least, held = self._floors_at(means).bound(variances, means, counts.max(axis=1), 1)
            if (low := least > variances).any():
                least = np.where(low, least * self.family.sharpness**2, self.floors.variances)
                estimates = self.family.estimate(*averages, least=least)
        return type(self)(self.family, self.floors, np.array(estimates), held)

    def natural(self, like: Statistics) -> Floats:
        return self._natural

    def _floors_at(self, means: Floats) -> Floors:
        """Amounts may span many powers of ten. No prior makes small ones wider than their mean."""
        if self.family.support is None:
            return self.floors
        return replace(self.floors, spacing=np.minimum(self.floors.spacing, np.abs(means)))

    def _widths(self, values: Iterable[Floats]) -> tuple[Floats, Floats]:
        """(K, d) means, and the variances of Gaussians whose densities are as high."""
        means, variances = self.family.moments(*values)
        return means, variances / self.family.sharpness**2

    def penalty(self, counts: Floats) -> float:
        if self.floors.prior_weights(counts, 1) is None:
            return 0.0
        means, variances = self._widths(self.values)
        return self._floors_at(means).penalty(variances, counts, 1)

    def unearned(self, counts: Floats, unit: float) -> float:
        """A family's ``estimate`` may not heed its floor."""
        if self.family.discrete:
            return 0.0
        means, variances = self._widths(self.values)
        rows = variances, means, counts
        # A density with a sharp peak sums to far more than one over a grid that it barely spans.
        peaks = float(
            counts
            @ (self.on_floor & self.floors.graded).sum(axis=1)
            * math.log(self.family.sharpness)
        )
        return self._floors_at(means).excess(*rows, 1) + self.floors.surplus(*rows) + peaks / 2

    def with_row_weights(self, weights: Floats) -> Self:
        floors = self.floors.with_row_weights(weights)
        return self if floors is self.floors else replace(self, floors=floors)

    def with_fixed_limits(self, counts: Floats | None) -> Self:
        return replace(self, floors=self.floors.fixed_at(counts, self.marginals()[0]))

    def take(self, components: Integers) -> Self:
        held = None if self.held is None else self.held[components]
        return type(self)(
            self.family, self.floors.take(components), self.values[:, components], held
        )

    def state(self) -> State:
        state = dict(zip(self.family.names, self.values, strict=True)) | self.floors.state()
        return state if self.held is None else state | {"held": self.held}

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
        negative = (self.family.moments(*self.values)[1] < 0).any()
        valid = np.isfinite(self._natural).all() and not negative
        return super().invalid_parameters() or ([] if valid else [" or ".join(self.family.names)])

    def comparable_parameters(self) -> dict[str, Comparable]:
        events = np.arange(self.values.shape[2]) if self.family.discrete else None
        return {name: Comparable(*own, events=events) for name, own in self.parameters().items()}

    def derivatives(self, component: int, counts: Floats, family: Family) -> Piece:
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


class IndependentPiece(Piece):
    """Differences ``natural``, and no row. Coordinates are (parameters, d) steps within ranges."""

    def __init__(self, term: IndependentTerm, component: int) -> None:
        self._family, self._on_floor = term.family, term.on_floor[component]
        self._values = term.values[:, component : component + 1]
        self.size = self._values.size
        with np.errstate(all="ignore"):
            self._ranges = [self._range(place) for place in range(len(self._values))]
            self._units = [self._unit(place) for place in range(len(self._values))]
            first, second = self._differences()
        self._smooth = np.isfinite(second).all(axis=(0, 1, 2))
        self._first, self._second = (np.where(self._smooth, each, 0) for each in (first, second))

    def _with(self, place: int, values: Floats | float) -> Floats:
        changed = self._values.copy()
        changed[place] = values
        return changed

    def _range(self, place: int) -> Range:
        """A family that does not declare a parameter's range still gives no density outside it."""
        if (name := self._family.names[place]) in self._family.parameter_ranges:
            return self._family.parameter_ranges[name]

        def allows(value: float) -> bool:
            values = self._with(place, value)
            finite = np.isfinite(self._family.natural(*values)).all(axis=0)
            return bool((finite & (self._family.moments(*values)[1] > 0)).any())

        own = self._values[place]
        if own.min() <= 0 or allows(-0.5):
            return Range.REAL
        return Range.POSITIVE if own.max() > 1 or allows(1.5) else Range.PROBABILITY

    def _unit(self, place: int) -> Floats:
        """(1, d) A real parameter's unit moves the mean by about one standard deviation."""
        unit = np.ones_like(self._values[place])
        if self._ranges[place] is Range.REAL:
            means, variances = self._family.moments(*self._values)
            for _ in range(12):
                moved = self._family.moments(*self._with(place, self._values[place] + _STEP * unit))
                change = abs(moved[0] - means) / np.sqrt(variances) + abs(moved[1] / variances - 1)
                unit *= np.clip(np.nan_to_num(_STEP / change), 1e-3, 1e3)
        return unit

    def _along(self, direction: Floats) -> Floats:
        """(7, statistics, d) the change in the natural parameters at each offset."""
        scales = list(zip(self._ranges, self._values, self._units, direction, strict=True))
        found = np.array(
            [
                self._family.natural(*(own.move(v, t * unit * on) for own, v, unit, on in scales))
                for t in _OFFSETS
            ]
        )[:, :, 0]
        return found - found[3]

    def _differences(self) -> tuple[Floats, Floats]:
        """The natural parameters' (p, statistics, d) slopes, and their (p, p, ...) Hessians."""
        axes = np.eye(len(self._values))
        lines = np.array([self._along(axis) for axis in axes])
        second = np.einsum("o,aosd,ab->absd", _SECOND, lines, axes)
        for a, b in combinations(range(len(axes)), 2):
            second[a, b] = np.tensordot(_SECOND, self._along(axes[a] + axes[b]), 1)
        return np.einsum("o,aosd->asd", _FIRST, lines), to_hessian(second)

    def derivatives(self, x: Floats, has_nan: bool, weights: Floats, wanted: int) -> Derivatives:
        seen = ~np.isnan(x)
        if has_nan:  # a missing value is given one in the support, and then counts for nothing
            x = np.where(seen, x, self._family.moments(*self._values)[0].T)
        statistics = np.array([seen, *self._family.sufficient(x, np)])
        if has_nan:
            statistics *= seen
        sums = statistics @ weights
        blocks = -np.einsum("absd,sd->abd", self._second, sums)
        information = np.einsum("abd,de->adbe", blocks, np.eye(len(x)))
        scores = np.einsum("asd,sdr->adr", self._first, statistics[:, :, :wanted])
        return Derivatives(
            np.einsum("asd,sd->ad", self._first, sums).ravel(),
            information.reshape(self.size, self.size),
            scores.reshape(self.size, wanted).T,
        )

    @cached_property
    def _floored(self) -> Flags:
        p = self._values[[own is Range.PROBABILITY for own in self._ranges], 0]
        return self._on_floor | (np.minimum(p, 1 - p) < NARROWEST).any(axis=0) | ~self._smooth

    def chart(self) -> Chart:
        count, _, d = self._values.shape
        owners, blocked = np.arange(count).repeat(d), np.tile(self._floored, count)
        return Chart(np.eye(self.size), owners, blocked=blocked)

    def reported(self) -> list[Reported]:
        selections = np.split(np.eye(self.size), len(self._values))
        reason = AT_THE_EDGE if self._family.discrete else ON_A_FLOOR
        return [
            Reported((own.slopes(values) * unit).T * rows, own, self._floored, reason)
            for own, values, unit, rows in zip(
                self._ranges, self._values, self._units, selections, strict=True
            )
        ]
