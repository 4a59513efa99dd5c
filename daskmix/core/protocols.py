"""What a family of components, or a model of the weights, must provide.

Both are *parts*: options, with no parameters. A part starts a *term*: an immutable value that
adds to each row's log joint density, gathers statistics, and returns its updated self.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, cast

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


def summed(pieces: Iterable[LogDensity], components: int) -> LogDensity:
    """The sum, made in the first ``by_both``. Its memo is a list of the pieces' own."""
    by_both, by_component, by_row, memos = None, np.zeros(components), None, []
    for piece in pieces:
        memos.append(piece.memo)
        if by_both is None:
            by_both = piece.by_both
        elif piece.by_both is not None:
            by_both += piece.by_both
        if piece.by_component is not None:
            by_component += piece.by_component
        if piece.by_row is not None:
            by_row = piece.by_row if by_row is None else by_row + piece.by_row
    return LogDensity(by_both, by_component, by_row, memos)


class Assignment(NamedTuple):
    """How the rows of a tile are shared among the components."""

    responsibilities: Array
    """(K, rows), already multiplied by the rows' weights."""
    counts: Floats
    """(K,) sums of the responsibilities."""


class Line(NamedTuple):
    """One line of the summary."""

    label: str
    values: Floats
    """(K,)"""
    spreads: Floats | None = None
    """(K,) what sets the digits that are worth showing."""


Levels = Sequence[tuple[Any, ...]]
"""For each feature, its levels, or () if it is numeric."""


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

    @property
    def error(self) -> float:
        """The typical error of a row's log density, if it is not made in float64."""
        return 0.0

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

    def lifted(self, counts: Floats) -> Self:
        """The term with no rate or probability at zero, which EM could never leave.

        Each is given a fraction of one row, of the (K,) ``counts``. Itself, if none needs that.
        """
        return self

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

    def coordinates(self, names: Sequence[str], levels: Levels) -> dict[str, list[str]]:
        """The labels along the dimensions of ``parameters``, given the features' own."""
        return {"feature": list(names), "other_feature": list(names)}

    def table(self, names: Sequence[str], levels: Levels) -> list[Line]:
        """What the summary shows."""
        lines = []
        for name, means, spreads in zip(names, *(each.T for each in self.marginals()), strict=True):
            lines += [Line(f"{name} mean", means, spreads), Line(f"{name} sd", spreads)]
        return lines

    @property
    def n_cells(self) -> int:
        """How many of a row's cells each inform parameters of their own."""
        return 1

    @property
    def tallies(self) -> tuple[int, ...]:
        """If the model is of nothing but a contingency table, that table's shape."""
        return ()

    def update_holding(self, statistics: Any, name: str) -> Self:
        """The M-step with one parameter held, if the family lists it in ``holds_alone``."""
        raise NotImplementedError

    def fills(self, tile: Tile, responsibilities: Array, memo: Any) -> Array:
        """(d, rows) conditional means of the gaps, given the rest. Other cells hold anything.

        By default, features are independent within a component.
        """
        means = np.ascontiguousarray(self.marginals()[0].T)
        return np.asarray(means, like=responsibilities) @ responsibilities

    @abstractmethod
    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Array:
        """(rows, d) random rows of one component."""

    def draw_given(self, component: int, given: Floats, rng: np.random.Generator) -> Array:
        """One random row for each of (rows, d), which hold predictors and are otherwise NaN."""
        return self.draw(component, len(given), rng)


class Part(ABC):
    """Options for a term. Subclasses are frozen dataclasses whose fields are JSON values."""

    @abstractmethod
    def start(self, tile: Tile, assignment: Assignment, profile: Profile) -> Term:
        """A first term, fitted to rows on the host that are already shared among components."""

    @abstractmethod
    def restore(self, state: Mapping[str, Any]) -> Term:
        """The term whose ``state`` was saved."""

    def freed(self) -> "Part":
        """The same part with no parameter held. Its terms have the same state."""
        return self


class Family(Part):
    """A kind of component. Its terms are ``Components``."""

    support: ClassVar[str | None] = None
    """What every value must be, in words that follow "it must be", if not any real number."""
    names: ClassVar[tuple[str, ...]] = ()
    """The names of the parameters."""
    discrete: ClassVar[bool] = False
    """Whether the density is a probability, which no collapse can make large."""
    categorical: ClassVar[bool] = False
    """Whether the features are read as levels, and delivered as positions among those."""
    background: ClassVar[int] = 0
    """How many components follow the family's own. No search moves them or counts them."""

    @property
    def holds_alone(self) -> Collection[str]:
        """The parameters that can be held while the others are fitted."""
        return ()

    @property
    def conditions(self) -> tuple[str, ...]:
        """The columns that the density is conditional on. They come among the features."""
        return ()

    @property
    def members(self) -> Sequence[tuple[tuple[str, ...], "Family"]]:
        """The columns that each family within this one models, where () means all."""
        return [((), self)]

    @property
    def wants(self) -> Collection[str]:
        """Which of "variances", "covariance" and "volume" the profile must hold, at a pass each."""
        return ()

    @property
    def shares_units(self) -> bool:
        """Whether the model itself compares columns in their own units, so that starts should."""
        return False

    def check_features(self, count: int) -> None:
        """Refuse a number of features that the options do not suit."""
        return None

    def completed(self, like: Components, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A user's parameters as ``like.parameters`` has them, if they may come in other forms."""
        return given

    def with_parameters(self, like: Components, values: Mapping[str, Floats]) -> Components:
        """The term ``like``, but with these values of its ``parameters``.

        A family whose ``state`` does not hold its parameters as they are must override it.
        """
        if not values.keys() <= (state := like.state()).keys():
            raise TypeError(f"{type(self).__name__} needs a with_parameters method for this")
        return cast(Components, self.restore({**state, **values}))

    def allows(self, x: Array) -> Array:
        """Whether each value of a (d, rows) array is in the support."""
        raise NotImplementedError


class Gate(Part):
    """A model of the weights."""
