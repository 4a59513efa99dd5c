"""What a family of components, or a model of the weights, must provide.

Both are *parts*: options, with no parameters. A part starts a *term*: an immutable value that
adds to each row's log joint density, gathers statistics, and returns its updated self.

These members are all that the rest of daskmix knows of a family or a gate. Only the abstract ones
must be written: every other has a default that works for any family.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from daskmix.core.arrays import Array, Flags, Floats, Integers, State
from daskmix.core.conjugacy import Conjugate
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import GatePiece, Piece, Range
from daskmix.core.marginals import Ellipses, Marginal, Response
from daskmix.core.row_inputs import RowInput
from daskmix.core.statistics import Assignment, Statistics
from daskmix.core.tile import Tile


class LogDensity(NamedTuple):
    """A term's part of the log joint density, as a sum of whichever pieces it has."""

    by_both: Array | None = None
    """(K, rows), C-contiguous. The E-step overwrites it."""
    by_component: Floats | None = None
    """(K,)"""
    by_row: Array | None = None
    """(rows,)"""
    memo: Any = None
    """Work that ``collect`` would otherwise repeat."""


def sum_log_densities(pieces: Iterable[LogDensity], components: int) -> LogDensity:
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


class Line(NamedTuple):
    """One line of the summary."""

    label: str
    values: Floats
    """(K,)"""
    spreads: Floats | None = None
    """(K,) what sets the digits that are worth showing."""


Given = Mapping[str, ArrayLike]
"""Parameters by name, as a user gives them."""

Levels = Sequence[tuple[Any, ...]]
"""For each feature, its levels, or () if it is numeric."""


Parameters = dict[str, tuple[tuple[str, ...], Floats]]
"""For each name, the dimensions after ``component``, and the values."""


class Comparable(NamedTuple):
    """A parameter whose values mean the same in every fit."""

    dims: tuple[str, ...]
    values: Floats
    symmetric: bool = False
    """Whether each component's is a symmetric matrix."""
    events: Integers | None = None
    """If it holds rates or probabilities, which may be zero, the feature that each one counts."""
    bounded: bool = False
    """Whether those are probabilities."""


class ColumnGroup(NamedTuple):
    """Features that are independent of the other groups' within a component."""

    term: "Components"
    features: list[int]
    """Those that the term reads: the ones that it models, and then its predictors."""
    modelled: list[int]


class Term(ABC):
    """One factor of the joint density of a row and its component."""

    @property
    def exact(self) -> bool:
        """Whether ``update`` maximises. If it only takes a step, the loop may shorten the step."""
        return True

    @property
    @abstractmethod
    def n_components(self) -> int:
        """How many components there are."""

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
    def log_density(self, tile: Tile) -> LogDensity:
        """Each row's log density in each component.

        If ``tile.gaps``, count only the values that are not NaN. In a dict of families, a row may
        be all NaN, and its log density is then zero.
        """

    @abstractmethod
    def collect(self, tile: Tile, assignment: Assignment, memo: Any) -> Statistics:
        """Sums over the rows, whose size does not depend on their number.

        Take moments about an anchor, so that they do not cancel. Statistics and parameters are
        always NumPy arrays. ``memo`` is that of the ``log_density``.
        """

    @abstractmethod
    def update(self, statistics: Any) -> Self:
        """The M-step. It never raises an error or gives NaN, even for extrapolated statistics.

        It flags the components that those make impossible in ``degenerate``.
        """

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
        """The log-likelihood that is owed to a spike, if nothing bounds the term's density.

        The search subtracts it when it ranks maxima. A row weighs ``unit``.
        """
        return 0.0

    def smoothed(self, counts: Floats) -> Self:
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
    def state(self) -> State:
        """The arrays from which the part's ``restore`` rebuilds this term exactly.

        Their shapes may depend only on K, d and the options.
        """

    def expected_statistics(self, counts: Floats, like: Any) -> Statistics:
        """The statistics that (K,) ``counts`` rows have on average. ``like`` are of random rows."""
        return cast(Statistics, like)

    def invalid_parameters(self) -> list[str]:
        """The parameters that no fit could have left. A model file with any is refused."""
        return []


class Components(Term):
    """A family's term: the distribution of the features within each component."""

    @abstractmethod
    def parameters(self) -> Parameters:
        """The parameters as users see them in ``params_``."""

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
        """The lines that the summary shows."""
        lines = []
        for name, means, spreads in zip(names, *(each.T for each in self.marginals()), strict=True):
            lines += [Line(f"{name} mean", means, spreads), Line(f"{name} sd", spreads)]
        return lines

    @property
    def n_cells(self) -> int:
        """How many observations a row counts as, when a fit is checked for too many parameters.

        The summary warns if there are more parameters than rows times this number. It is above 1
        where each of a row's values informs separate parameters, as in categorical columns.
        """
        return 1

    @property
    def tallies(self) -> tuple[int, ...]:
        """The number of levels of each feature if all are categorical, and otherwise ().

        The summary uses it to warn of latent classes that the data cannot identify.
        """
        return ()

    def with_row_weights(self, weights: Floats) -> Self:
        """The same densities, knowing the (K,) weight of an effective row in each component.

        Only a prior that counts rows needs it. Itself, if nothing changes.
        """
        return self

    def with_fixed_limits(self, counts: Floats | None) -> Self:
        """The same densities, with limits that stay as they are at these (K,) counts.

        None lets them move again. Only limits that follow the counts or the means need it.
        """
        return self

    def update_holding(self, statistics: Any, name: str) -> Self:
        """The M-step with one parameter fixed, if the family lists it in ``holds_alone``."""
        raise NotImplementedError

    def fills(self, tile: Tile, responsibilities: Array, memo: Any) -> Array:
        """(d, rows) conditional means of the missing values. Other cells hold anything.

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

    def draw_like(self, component: int, tile: Tile, rng: np.random.Generator) -> Array:
        """As ``draw_given`` for ``tile.x.T``, but at the tile's values of the ``row_inputs``."""
        raise ValueError(
            f"this needs random rows with the same {', '.join(tile.inputs)} as the real ones; "
            f"give {type(self).__name__} a draw_like method"
        )

    # What can be said of the parameters

    def parameter_ranges(self) -> Mapping[str, Range]:
        """The ``Range`` of each parameter that must be positive or a probability, by name.

        Confidence intervals stay within these ranges, and a model file that breaks one is refused.
        """
        return {}

    def invalid_parameters(self) -> list[str]:
        found, ranges = self.parameters(), self.parameter_ranges()
        return [name for name, own in ranges.items() if not own.contains(found[name][1])]

    def fixed_parameters(self) -> Collection[str]:
        """The names of the parameters that keep their starting values."""
        return ()

    def comparable_parameters(self) -> dict[str, Comparable]:
        """What drift compares: the parameters, or functions of them that no rotation changes."""
        return {
            name: Comparable(dims, values, dims[-1:] == ("other_feature",))
            for name, (dims, values) in self.parameters().items()
        }

    def derivatives(self, component: int, counts: Floats, family: "Family") -> Piece | None:
        """What standard errors need of one component. With None, they use finite differences."""
        return None

    def conjugate(self, weights: Floats, prior: Any, names: Sequence[str]) -> Conjugate:
        """The components under what ``Family.conjugate_prior`` gave, if that accepts any."""
        raise NotImplementedError

    def components_in_use(self) -> Flags:
        """(K,) false for any component that the fit has left empty on purpose."""
        return np.ones(self.n_components, bool)

    # Closed forms. Where there is none, plots and checks of fit use random rows.

    def marginal_distribution(self, feature: int) -> Marginal | None:
        """The distribution of one feature in each component."""
        return None

    def ellipses(self, pair: list[int]) -> Ellipses | None:
        """The joint distribution of two features, if it is elliptical."""
        return None

    def response_distribution(self) -> Response | None:
        """The distribution of the first feature given the others, if those are predictors."""
        return None

    def has_independent_features(self) -> bool:
        """Whether the features are known to be independent within a component."""
        return False

    # Streams

    def redundant_features(self) -> Flags:
        """The features that had no variance of their own at the start, if it records them."""
        return np.zeros(0, bool)

    def constant_features(self) -> Flags:
        """(d,) the features whose variance is only a floor, which real rows would not show."""
        return np.zeros(self.marginals()[0].shape[1], bool)

    # Terms that hold other terms

    def column_groups(self) -> list[ColumnGroup]:
        """The term of each of ``Family.members``."""
        features = list(range(self.marginals()[0].shape[1]))
        return [ColumnGroup(self, features, features)]

    def without_group(self, group: int) -> "Components | None":
        """The term of all the other ``column_groups``, if there are any."""
        return None

    def foreground(self) -> "Components":
        """The term of ``Family.foreground``."""
        return self

    def background_log_volume(self) -> float:
        """The log volume of the region that any background components cover."""
        return 0.0

    def with_foreground(self, foreground: "Components") -> "Components":
        """Other components, with this term's background and the same parameters fixed."""
        return foreground


class GateTerm(Term):
    """A gate's term: a softmax of linear functions of a design, which without covariates is 1."""

    def mixing_weights(self) -> Floats:
        """(K,) the weights, if the gate has no covariates."""
        raise NotImplementedError

    def design_coefficients(self) -> Floats:
        """(K, q) coefficients of the standardised design, if the gate has covariates."""
        raise NotImplementedError

    def gradient_and_variances(self, statistics: Any) -> tuple[Floats, Floats]:
        """The gradient in the free coefficients, and its variances if the labels were known."""
        raise NotImplementedError

    def observed_information(self, tile: Tile, assignment: Assignment, memo: Any) -> Statistics:
        """Like ``collect``, less the information that is lost with the rows' labels."""
        raise NotImplementedError

    def variances(self, information: Any, jacobians: Floats) -> Floats:
        """The variances of quantities with (any, K, q) derivatives in ``design_coefficients``."""
        raise NotImplementedError

    def derivatives(self) -> GatePiece:
        """What standard errors need."""
        raise ValueError(f"standard errors do not know the gate {type(self).__name__}")


class Part(ABC):
    """Options for a term. Subclasses are frozen dataclasses whose fields are JSON values."""

    @property
    def row_inputs(self) -> Sequence[RowInput]:
        """What the terms need of each row beside its features, its covariates and its weight."""
        return ()

    @abstractmethod
    def start(self, tile: Tile, assignment: Assignment, data_summary: DataSummary) -> Term:
        """A first term, fitted to rows on the host that are already shared among components.

        It must work on a single row, because loading a model uses it to check shapes.
        """

    @abstractmethod
    def restore(self, state: State) -> Term:
        """The term whose ``state`` was saved."""

    def without_fixed(self) -> "Part":
        """The same part with no parameter fixed. Its terms have the same state."""
        return self

    def without_posterior(self) -> "Part":
        """The part that fits point estimates, and can restore the state of this one's terms."""
        return self

    @classmethod
    def stored_name(cls) -> str:
        """What model files call the part."""
        return cls.__name__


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
    variational: ClassVar[bool] = False
    """Whether the parameters have a posterior, so that the objective is a lower bound."""

    @property
    def holds_alone(self) -> Collection[str]:
        """The parameters that can be fixed while the others are fitted."""
        return ()

    @property
    def conditions(self) -> tuple[str, ...]:
        """The columns that the density is conditional on. They come among the features."""
        return ()

    @property
    def members(self) -> Sequence[tuple[tuple[str, ...], "Family"]]:
        """The columns that each family within this one models, where () means all."""
        return [((), self)]

    def names_columns(self) -> bool:
        """Whether the family names the columns of its ``members``, as a dict of families does."""
        return bool(self.members[0][0])

    @property
    def wants(self) -> Collection[str]:
        """Which of "variances", "covariance" and "volume" the summary needs, at a pass each."""
        return ()

    @property
    def shares_units(self) -> bool:
        """Whether the model itself compares columns in their own units, so that starts should."""
        return False

    def check_features(self, count: int) -> None:
        """Refuse a number of features that the options do not suit."""
        return None

    def complete_parameters(self, like: Components, given: Given) -> Given:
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

    def display_name(self) -> str:
        """What summaries call the family."""
        return type(self).__name__

    def n_statistics(self, levels: Sequence[int]) -> int:
        """About how many numbers one component's statistics hold, so that memory can be checked.

        Each feature has its number of ``levels``, or 1 if it is numeric.
        """
        return (len(self.conditions) + 2) ** 2 if self.conditions else sum(levels)

    def n_saved(self, features: int, predictors: Sequence[int]) -> int:
        """At least how many numbers one component saves, given each predictor's levels or 0."""
        return 0

    def conjugate_prior(self, prior: Any) -> Any:
        """The checked ``prior`` of ``sample_posterior``. A family that has none refuses."""
        raise ValueError(
            "sample_posterior needs components with a conjugate prior, such as Gaussian, Poisson "
            f"or Exponential, not {type(self).__name__}"
        )

    def covariance_types(self) -> set[str]:
        """The values of the option ``covariance_type``, which ``select`` can vary."""
        own = getattr(self, "covariance_type", None)
        return set() if own is None else {own}

    def with_covariance_type(self, name: str) -> "Family":
        """The same family with another ``covariance_type``, if it has that option."""
        if not self.covariance_types():
            return self
        return cast(Family, replace(cast(Any, self), covariance_type=name))

    def foreground(self) -> "Family":
        """The family that the user named, with no background and no parameter fixed."""
        return self

    def with_background(self, foreground: Components, data_summary: DataSummary) -> Components:
        """A first term, from the term of the components that are not background."""
        return foreground

    def with_background_volume(self, volume: float) -> "Family":
        """The same family, whose background has this hypervolume whatever rows it is fitted to."""
        return self


class Gate(Part):
    """A model of the weights."""

    takes_covariates: ClassVar[bool] = True
    """Whether the weights depend on the rows' covariates."""

    @property
    def empties(self) -> bool:
        """Whether the gate drives needless components to zero, so that they should be dropped."""
        return False

    @property
    def missing_is_level(self) -> bool:
        """Whether a row that lacks a categorical covariate has a level of its own."""
        return False

    def dirichlet_concentration(self) -> float:
        """The concentration of the Dirichlet prior on the weights in ``sample_posterior``."""
        return 1.0
