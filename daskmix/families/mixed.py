"""Columns of different kinds, each group with its own family, independent within a component."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import is_
from typing import Self, TypeVar, cast

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers, State
from daskmix.core.data_summary import DataSummary
from daskmix.core.derivatives import Range
from daskmix.core.errors import DataError
from daskmix.core.marginals import Marginal
from daskmix.core.protocols import (
    Assignment,
    ColumnGroup,
    Comparable,
    Components,
    Family,
    Given,
    Levels,
    Line,
    LogDensity,
    Parameters,
    sum_log_densities,
)
from daskmix.core.row_inputs import RowInput, merge_inputs
from daskmix.core.statistics import Statistics
from daskmix.core.tile import Tile
from daskmix.families.wrappers import exhaustive
from daskmix.kernels import kernels_for

_Value = TypeVar("_Value")
_Memo = list[tuple[Components, Tile, object]]  # each term, with its columns and its own memo


@exhaustive(
    Family,
    # What concerns columns is asked of each of the ``members``. No parameter can be fixed.
    inherited="""allows background categorical check_features conjugate_prior discrete display_name
    foreground holds_alone n_saved n_statistics names names_columns shares_units support variational
    with_background with_background_volume without_fixed without_posterior""",
)
@dataclass(frozen=True)
class Mixed(Family):
    """What a dict from columns to families stands for. The features are in the dict's order."""

    groups: Sequence[tuple[tuple[str, ...], Family]]

    def __post_init__(self) -> None:
        groups = tuple((tuple(names), family) for names, family in self.groups)
        object.__setattr__(self, "groups", groups)
        uses = Counter(name for names, _ in groups for name in names)
        if not groups or not all(names for names, _ in groups):
            raise ValueError("a dict of families needs one or more columns for each family")
        if max(uses.values()) > 1:
            raise ValueError(f"column {uses.most_common(1)[0][0]!r} has two families; give it one")
        for names, family in groups:
            family.check_features(len({*names, *family.conditions}))

    @property
    def members(self) -> Sequence[tuple[tuple[str, ...], Family]]:
        return self.groups

    @property
    def conditions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for _, each in self.groups for name in each.conditions))

    @property
    def wants(self) -> Collection[str]:
        return {want for _, family in self.groups for want in family.wants}

    @property
    def row_inputs(self) -> Sequence[RowInput]:
        return merge_inputs(
            replace(each, features=each.features or names) if each.ndim else each
            for names, family in self.groups
            for each in family.row_inputs
        )

    def start(self, tile: Tile, assignment: Assignment, data_summary: DataSummary) -> "MixedTerm":
        terms, places = [], []
        for names, family in self.groups:
            at = tuple(place_of(name, data_summary.names) for name in (*names, *family.conditions))
            own = data_summary.columns(at)
            if not family.categorical and any(own.levels[: len(names)]):
                raise DataError(f"{list(names)} must be numeric for {type(family).__name__}")
            terms.append(cast(Components, family.start(tile.columns(at), assignment, own)))
            places.append(at)
        return MixedTerm(self, tuple(terms), tuple(places))

    def restore(self, state: State) -> "MixedTerm":
        terms, places = [], []
        for number, (_, family) in enumerate(self.groups):
            prefix = f"{number}."
            own = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            terms.append(cast(Components, family.restore(own)))
            places.append(tuple(map(int, own["columns"])))
        return MixedTerm(self, tuple(terms), tuple(places))

    def _by_group(
        self, like: Components, values: Mapping[str, _Value]
    ) -> Iterator[tuple[Family, Components, dict[str, _Value], dict[str, str]]]:
        """Each group's family, term and values, and what the whole calls its parameters."""
        names = iter(like.parameters())
        for (_, family), term in zip(self.groups, cast(MixedTerm, like).terms, strict=True):
            outer = {name: next(names) for name in term.parameters()}
            yield family, term, {k: values[n] for k, n in outer.items() if n in values}, outer

    def complete_parameters(self, like: Components, given: Given) -> Given:
        found = dict(given)
        for family, term, own, outer in self._by_group(like, given):
            found |= {
                outer[name]: each for name, each in family.complete_parameters(term, own).items()
            }
        return found

    def with_parameters(self, like: Components, values: Mapping[str, Floats]) -> "MixedTerm":
        groups = self._by_group(like, values)
        terms = tuple(family.with_parameters(term, own) for family, term, own, _ in groups)
        return replace(cast(MixedTerm, like), terms=terms)

    def covariance_types(self) -> set[str]:
        return {name for _, family in self.groups for name in family.covariance_types()}

    def with_covariance_type(self, name: str) -> "Mixed":
        return Mixed([(names, family.with_covariance_type(name)) for names, family in self.groups])


def place_of(name: str, features: Sequence[str]) -> int:
    """Where a column lies among the features. An array's may be named by its position."""
    for candidate in (name, f"x{name}"):
        if candidate in features:
            return features.index(candidate)
    raise DataError(f"{name!r} stands for several columns; name each one, from {list(features)}")


class Joint(Statistics):
    """The statistics of several terms, end to end."""

    __slots__ = ("parts",)

    def __init__(self, parts: Sequence[Statistics]) -> None:
        super().__init__(np.concatenate([part.values.ravel() for part in parts]))
        self.parts = parts

    def about(self, other: Self) -> Floats:
        pairs = zip(self.parts, other.parts, strict=True)
        return np.concatenate([mine.about(theirs).ravel() for mine, theirs in pairs])

    def with_values(self, values: Floats) -> Self:
        ends = np.cumsum([part.values.size for part in self.parts[:-1]], dtype=int)
        pieces = np.split(values, ends)
        return type(self)(
            [part.with_values(own) for part, own in zip(self.parts, pieces, strict=True)]
        )

    def leaves(self) -> list[Statistics]:
        return [leaf for part in self.parts for leaf in part.leaves()]

    def with_leaves(self, leaves: Iterator[Statistics]) -> "Joint":
        return Joint([part.with_leaves(leaves) for part in self.parts])


@exhaustive(
    Components,
    # Closed forms and derivatives are asked of each of the ``column_groups``.
    inherited="""attributes background_log_volume components_in_use conjugate derivatives ellipses
    fixed_parameters foreground has_independent_features response_distribution update_holding
    with_foreground""",
)
@dataclass(frozen=True)
class MixedTerm(Components):
    family: Mixed
    terms: tuple[Components, ...]
    places: tuple[tuple[int, ...], ...]
    """The features that each term reads: those that it models, and then its predictors."""

    @property
    def n_components(self) -> int:
        return self.terms[0].n_components

    @property
    def n_parameters(self) -> int:
        return sum(term.n_parameters for term in self.terms)

    @property
    def n_cells(self) -> int:
        return sum(term.n_cells for term in self.terms)

    @property
    def width(self) -> int:
        return sum(term.width + len(at) for term, at in self._pairs())

    @property
    def degenerate(self) -> Flags:
        return np.any([term.degenerate for term in self.terms], axis=0)

    @property
    def error(self) -> float:
        return sum(term.error for term in self.terms)

    @property
    def tallies(self) -> tuple[int, ...]:
        shapes = [term.tallies for term in self.terms]
        return sum(shapes, ()) if all(shapes) else ()

    def _pairs(self) -> Iterator[tuple[Components, list[int]]]:
        return zip(self.terms, map(list, self.places), strict=True)

    def _assemble(self, arrays: Sequence[Array], out: Array) -> Array:
        """Fill (d, ...) values from each term's own. A predictor's model comes before its users."""
        for at, values in zip(self.places, arrays, strict=True):
            out[list(at)] = values
        for (names, _), at, values in zip(self.family.groups, self.places, arrays, strict=True):
            out[list(at[: len(names)])] = values[: len(names)]
        return out

    @property
    def _features(self) -> int:
        return 1 + max(map(max, self.places))

    def log_density(self, tile: Tile) -> LogDensity:
        tiles = [tile.columns(at) for at in self.places]
        pieces = (term.log_density(own) for term, own in zip(self.terms, tiles, strict=True))
        total = sum_log_densities(pieces, self.n_components)
        return total._replace(memo=list(zip(self.terms, tiles, total.memo, strict=True)))

    def collect(self, tile: Tile, assignment: Assignment, memo: _Memo) -> Joint:
        return Joint([term.collect(own, assignment, kept) for term, own, kept in memo])

    def update(self, statistics: Joint) -> Self:
        pairs = zip(self.terms, statistics.parts, strict=True)
        return replace(self, terms=tuple(term.update(own) for term, own in pairs))

    def natural(self, like: Joint) -> Floats:
        pairs = zip(self.terms, like.parts, strict=True)
        return np.concatenate([term.natural(own).ravel() for term, own in pairs])

    def penalty(self, counts: Floats) -> float:
        return sum(term.penalty(counts) for term in self.terms)

    def unearned(self, counts: Floats, unit: float) -> float:
        return sum(term.unearned(counts, unit) for term in self.terms)

    @property
    def exact(self) -> bool:
        return all(term.exact for term in self.terms)

    def toward(self, other: Self, fraction: float) -> Self:
        pairs = zip(self.terms, other.terms, strict=True)
        return replace(self, terms=tuple(term.toward(target, fraction) for term, target in pairs))

    def expected_statistics(self, counts: Floats, like: Joint) -> Joint:
        pairs = zip(self.terms, like.parts, strict=True)
        return Joint([term.expected_statistics(counts, own) for term, own in pairs])

    def smoothed(self, counts: Floats) -> Self:
        terms = tuple(term.smoothed(counts) for term in self.terms)
        return self if all(map(is_, terms, self.terms)) else replace(self, terms=terms)

    def with_row_weights(self, weights: Floats) -> Self:
        terms = tuple(term.with_row_weights(weights) for term in self.terms)
        return self if all(map(is_, terms, self.terms)) else replace(self, terms=terms)

    def with_fixed_limits(self, counts: Floats | None) -> Self:
        return replace(self, terms=tuple(term.with_fixed_limits(counts) for term in self.terms))

    def take(self, components: Integers) -> Self:
        return replace(self, terms=tuple(term.take(components) for term in self.terms))

    def state(self) -> State:
        return {
            f"{number}.{name}": values
            for number, (term, at) in enumerate(self._pairs())
            for name, values in (term.state() | {"columns": np.array(at)}).items()
        }

    def _merge(self, found: Sequence[Mapping[str, _Value]]) -> Iterator[tuple[str, str, _Value]]:
        """Each group's prefix, its first column; and the names, which start so if they repeat."""
        uses = Counter(name for own in found for name in own)
        for ((first, *_), _), own in zip(self.family.groups, found, strict=True):
            for name, value in own.items():
                yield f"{first}_", f"{first}_{name}" if uses[name] > 1 else name, value

    def parameters(self) -> Parameters:
        merged = self._merge([term.parameters() for term in self.terms])
        return {
            name: (tuple(prefix + dim for dim in dims), values)
            for prefix, name, (dims, values) in merged
        }

    def comparable_parameters(self) -> dict[str, Comparable]:
        found = [
            {
                name: own if own.events is None else own._replace(events=np.take(at, own.events))
                for name, own in term.comparable_parameters().items()
            }
            for term, at in self._pairs()
        ]
        merged = self._merge(found)
        return {
            name: own._replace(dims=tuple(prefix + dim for dim in own.dims))
            for prefix, name, own in merged
        }

    def parameter_ranges(self) -> dict[str, Range]:
        found = [
            dict.fromkeys(term.parameters(), Range.REAL) | {**term.parameter_ranges()}
            for term in self.terms
        ]
        return {name: own for _, name, own in self._merge(found)}

    def invalid_parameters(self) -> list[str]:
        return [name for term in self.terms for name in term.invalid_parameters()]

    def coordinates(self, names: Sequence[str], levels: Levels) -> dict[str, list[str]]:
        return {
            f"{group[0]}_{dim}": labels
            for (group, _), (term, at) in zip(self.family.groups, self._pairs(), strict=True)
            for dim, labels in term.coordinates(*_labels_at(names, levels, at)).items()
        }

    def table(self, names: Sequence[str], levels: Levels) -> list[Line]:
        return [
            line
            for term, at in self._pairs()
            for line in term.table(*_labels_at(names, levels, at))
        ]

    def marginals(self) -> tuple[Floats, Floats]:
        found = [np.array(term.marginals()).T for term in self.terms]
        means, spreads = self._assemble(found, np.empty((self._features, self.n_components, 2))).T
        return means, spreads

    def fills(self, tile: Tile, responsibilities: Array, memo: _Memo) -> Array:
        found = [
            term.fills(own, responsibilities, kept) if own.gaps else own.x
            for term, own, kept in memo
        ]
        return self._assemble(found, kernels_for(tile.x).namespace(tile.x).empty_like(tile.x))

    def draw(self, component: int, rows: int, rng: np.random.Generator) -> Floats:
        return self.draw_given(component, np.full((rows, self._features), np.nan), rng)

    def draw_given(self, component: int, given: Floats, rng: np.random.Generator) -> Floats:
        return self.draw_like(component, Tile(given.T), rng)

    def draw_like(self, component: int, tile: Tile, rng: np.random.Generator) -> Floats:
        """Groups without predictors come first, as the others may depend on them."""
        x, families = tile.x.T.copy(), [family for _, family in self.family.groups]
        for number in np.argsort([bool(each.conditions) for each in families], kind="stable"):
            at, term = list(self.places[number]), self.terms[number]
            if any(map(tile.has, families[number].row_inputs)):
                drawn = term.draw_like(component, replace(tile, x=x.T).columns(at), rng)
            else:
                drawn = term.draw_given(component, x[:, at], rng)
            x[:, at] = np.where(np.isnan(x[:, at]), drawn, x[:, at])
        return x

    def column_groups(self) -> list[ColumnGroup]:
        groups = zip(self.family.groups, self._pairs(), strict=True)
        return [ColumnGroup(term, at, at[: len(names)]) for (names, _), (term, at) in groups]

    def without_group(self, group: int) -> "MixedTerm | None":
        kept = [at for at in range(len(self.terms)) if at != group]
        if not kept:
            return None
        return MixedTerm(
            Mixed([self.family.groups[at] for at in kept]),
            tuple(self.terms[at] for at in kept),
            tuple(self.places[at] for at in kept),
        )

    def marginal_distribution(self, feature: int) -> Marginal | None:
        for term, features, modelled in self.column_groups():
            if feature in modelled:
                return term.marginal_distribution(features.index(feature))
        return None

    def redundant_features(self) -> Flags:
        return np.concatenate([term.redundant_features() for term in self.terms])

    def constant_features(self) -> Flags:
        flags = np.zeros(self._features, bool)
        for term, at in self._pairs():
            flags[at] |= term.constant_features()
        return flags


def _labels_at(names: Sequence[str], levels: Levels, at: list[int]) -> tuple[list[str], Levels]:
    return [names[j] for j in at], [levels[j] for j in at]
