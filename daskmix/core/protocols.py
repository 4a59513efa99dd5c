"""What a family of components, or a model of the weights, must provide.

Both are *parts*: options, with no parameters. A part starts a *term*: an immutable value that
adds to each row's log joint density, gathers statistics, and returns its updated self.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers
from daskmix.core.profile import Profile
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile


class LogDensity(NamedTuple):
    """A term's share of the log joint density, as a sum of whichever pieces it has."""

    by_both: Array | None = None
    """(K, rows), C-contiguous. The E-step overwrites it."""
    by_component: Floats | None = None
    """(K,)"""
    by_row: Array | None = None
    """(rows,)"""
    memo: Any = None
    """Work that ``collect`` would otherwise repeat."""


class Assignment(NamedTuple):
    """How the rows of a tile are shared among the components."""

    responsibilities: Array
    """(K, rows), already multiplied by the rows' weights."""
    counts: Floats
    """(K,) sums of the responsibilities."""


class Term(ABC):
    """One factor of the joint density of a row and its component."""

    exact: ClassVar[bool] = True
    """Whether ``update`` maximises. If it only takes a step, the loop may shorten the step."""

    @property
    @abstractmethod
    def n_components(self) -> int: ...

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """How many parameters are free."""

    @property
    def width(self) -> int:
        """How many numbers for each row the term holds at once. It sets the size of a tile."""
        return self.n_components

    @property
    def degenerate(self) -> Flags:
        """(K,) whether each component rests on a floor."""
        return np.zeros(self.n_components, bool)

    @abstractmethod
    def log_density(self, tile: Tile) -> LogDensity: ...

    @abstractmethod
    def collect(self, tile: Tile, assignment: Assignment, memo: Any) -> Statistics: ...

    @abstractmethod
    def update(self, statistics: Any) -> Self:
        """The M-step. It takes extrapolated statistics too, and flags what they make impossible."""

    @abstractmethod
    def natural(self, like: Any) -> Floats:
        """The natural parameters: the weights that turn statistics into a log density.

        For statistics s about the anchor of ``like``, ``(natural * s.values).sum()`` is the
        expected log density of their rows, up to a constant that no parameter changes.
        """

    def penalty(self, counts: Floats) -> float:
        """What ``update`` subtracts from the expected log density before it maximises."""
        return 0.0

    def unearned(self, counts: Floats, unit: float) -> float:
        """How much log-likelihood comes from rounding or chance. One row weighs ``unit``."""
        return 0.0

    def toward(self, other: Self, fraction: float) -> Self:
        """A shortened update, if the term is not ``exact``."""
        return other

    @abstractmethod
    def take(self, components: Integers) -> Self:
        """The given components, in the given order."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """The arrays from which the part's ``restore`` rebuilds this term exactly."""


class Components(Term):
    """A family's term: the distribution of the features within each component."""

    @abstractmethod
    def parameters(self) -> dict[str, tuple[tuple[str, ...], Floats]]:
        """What users see: for each name, the dimensions after ``component``, and the values."""

    def attributes(self) -> dict[str, Floats]:
        """The estimator's fitted attributes, without their trailing underscore."""
        return {name: values for name, (_, values) in self.parameters().items()}

    @abstractmethod
    def marginals(self) -> tuple[Floats, Floats]:
        """(K, d) means and standard deviations."""

    def fills(self, tile: Tile, responsibilities: Array, memo: Any) -> Array:
        """(d, rows) conditional means of the gaps, given the rest. Other cells hold anything.

        By default, features are independent within a component.
        """
        means = np.ascontiguousarray(self.marginals()[0].T)
        return np.asarray(means, like=responsibilities) @ responsibilities

    @abstractmethod
    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Array:
        """(rows, d) random rows of one component."""


class Part(ABC):
    """Options for a term. Subclasses are frozen dataclasses whose fields are JSON values."""

    @abstractmethod
    def start(self, tile: Tile, assignment: Assignment, profile: Profile) -> Term:
        """A first term, fitted to rows on the host that are already shared among components."""

    @abstractmethod
    def restore(self, state: Mapping[str, Any]) -> Term:
        """The term whose ``state`` was saved."""


class Family(Part):
    """A kind of component. Its terms are ``Components``."""

    support: ClassVar[str | None] = None
    """What every value must be, in words that follow "it must be", if not any real number."""

    @property
    def shares_units(self) -> bool:
        """Whether the model itself compares columns in their own units, so that starts should."""
        return False

    def check_features(self, count: int) -> None:
        """Refuse a number of features that the options do not suit."""
        return None

    def allows(self, x: Array) -> Array:
        """Whether each value of a (d, rows) array is in the support."""
        raise NotImplementedError


class Gate(Part):
    """A model of the weights."""
