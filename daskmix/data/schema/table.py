"""How a format describes its input, before any column is given a role."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from daskmix.core.arrays import Array, RowResults
from daskmix.data.block import Level
from daskmix.data.source import Kind

if TYPE_CHECKING:
    import xarray as xr

Box = tuple[slice, ...]
"""A rectangle of the grid of rows. A table's grid has one axis."""
Chunks = tuple[tuple[int, ...], ...]
"""For each axis of the grid, the lengths of the pieces that it is cut into."""
Wanted = Kind | Literal["raw"]
"""How to read a column. Raw values keep their stored type, to be written out again."""
MISSING_WORDS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null")
"""Spellings of a missing value in text files that may also be a level: NA is North America."""
ANONYMOUS = ""
"""The name of a column that was given as a bare array."""
OutputWrapper = Callable[[Chunks, Array, str, Sequence[Level] | None], RowResults]
"""``wrap(chunks, values, name, columns)`` puts results on the input's index or grid."""


class Resource(Protocol):
    """A staged copy or an open file."""

    def close(self) -> None: ...


@dataclass(frozen=True, eq=False)
class Variable:
    """Columns that are read together."""

    data: Any
    """An array in memory, a Dask array, or a reader. Indexed by slices, a reader gives an array
    or a list of columns; if it has ``part(index)``, that gives a small callable for the same."""
    axes: tuple[int | None, ...] = (0,)
    """The grid axis of each axis of ``data``, or None where it runs over columns."""
    chunks: tuple[int | tuple[int, ...], ...] | None = None
    """The pieces in which each axis is stored, as one length or all; None if any cut is free."""
    width: int = 1
    slow: bool = False
    """Whether reading again costs much more than reading a plain copy."""
    holds: Resource | None = None
    """What must stay open as long as the readers do."""
    stamps: tuple[Any, ...] = ()
    """The files that every read of it depends on, which must not change."""


@dataclass(frozen=True)
class Column:
    """Column ``position`` of a variable, to be delivered as ``kind``."""

    name: str
    kind: Kind
    variable: Variable
    position: int = 0
    order: tuple[Level, ...] = ()
    """The levels of an ordered category, from first to last."""


@dataclass(frozen=True)
class Grid:
    """The chosen columns of an input, ready to be read."""

    shape: tuple[int, ...]
    columns: Mapping[str, Column]
    in_memory: bool
    wrap_output: OutputWrapper | None = None
    align: Callable[[str, "xr.DataArray"], Column | None] | None = None
    """``align(role, array)`` broadcasts an xarray DataArray to the grid by its dimensions."""
    texts: frozenset[str] = frozenset()
    """The columns that began as numbers, and proved to be text once all rows were read."""
    require_order: Callable[[], None] = lambda: None
    """Raises if the rows have no order of their own, by which others could be matched to them."""


@dataclass(frozen=True)
class Cube:
    """The xarray Dataset behind a table, whose variables ``read`` opens by name."""

    dataset: "xr.Dataset"
    read: Callable[[Any], tuple[Any, Any, bool]]
    """Gives a variable's ``data``, ``chunks`` and ``slow``, as in ``Variable``."""
    along: Sequence[Hashable]
    """The dimensions of the rows."""
    across: Sequence[Hashable]
    """The dimensions of the features."""


@dataclass(frozen=True)
class Table:
    """The names and kinds of an input's columns. Nothing large is read until ``bind``."""

    kinds: Mapping[str, Kind]
    bind: Callable[[Mapping[str, Wanted]], Grid]
    """Prepares the given columns for reading as the given kinds."""
    named: bool = True
    defaults: Sequence[str] | None = None
    """The features, unless they have another role. None stands for the numeric columns."""
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Names that stand for several columns: a cube's variables."""
    feature_dims: Sequence[str | int] | None = None
    numbered: frozenset[str] = frozenset()
    """The categorical columns whose levels are numbers."""
    padded: frozenset[str] = frozenset()
    """The ``numbered`` columns that are written otherwise, as ``007`` is. Raw, they are text."""
    vet: Callable[[str], None] | None = None
    """Raises if a text column that is about to be left out looks like mistyped numbers."""
    labelled: bool = True
    """False where columns are found by name, but the features have only their positions."""
    ndim: int | None = None
    """The dimensions of a plain array, to which numbered ``feature_dims`` refer."""
    cube: Cube | None = None
    holds: Resource | None = None
    vectors: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The columns that hold a list of numbers in each row, with the names of their elements."""
    order: Callable[[str], Sequence[object]] | None = None
    """The levels of a column in order, or none if it is not an ordered category."""
    stamps: tuple[Any, ...] = ()
    """All the files of the input, which a fit checks between its passes."""


@dataclass(frozen=True)
class Hints:
    """What a format may need to know of the request in order to lay out its columns."""

    features: Sequence[str] | None = None
    feature_dims: Sequence[str | int] | None = None
    others: Sequence[str] = ()
    """Names that have a role other than feature."""
    remembered: bool = False
    """Whether the hints come from a fit on other input, and so need not suit this one."""
    typed: bool = False
    """Whether raw text is to be parsed into the numbers and dates that it spells."""
    spelled: bool = False
    """Whether raw text is written as text again, so that no number need lose its spelling."""
    ndim: int | None = None
    categorical: bool | Sequence[str] = ()
    """The features that are read as levels, or True for all."""
    fitted: Sequence[str] = ()
    """The covariates and coded features of a model, which says how each is read."""
    word_levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The ``MISSING_WORDS`` that are levels of a column, where a model or a role settles that."""

    @property
    def names(self) -> set[str]:
        """The columns that were asked for by name."""
        return {*(self.features or ()), *self.others}


def element_names(vector: str, width: int) -> list[str]:
    return [f"{vector}[{position}]" for position in range(width)]


def unnamed(count: int) -> tuple[str, ...]:
    """Names for columns that have none."""
    return tuple(f"x{position}" for position in range(count))
