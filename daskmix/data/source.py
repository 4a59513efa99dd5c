"""What the rest of the package knows of its input, whatever the format."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from daskmix.core.arrays import Array, Columns, RowResults
from daskmix.core.row_inputs import COLUMN_KEYWORDS, COMPONENT_LABELS, KNOWN_LABELS, RowInput
from daskmix.data.block import Block, Level

Kind = Literal["numeric", "categorical", "datetime"]


@dataclass(frozen=True)
class Roles:
    """Which parts of the input are what: the arguments of ``fit``, as the user gave them."""

    features: Columns = None
    feature_dims: Columns = None
    covariates: Columns = None
    sample_weight: Columns = None
    inputs: Mapping[str, Columns] = field(default_factory=dict)
    """By the name of each ``RowInput``. Any that is None is left out."""
    predictors: tuple[str, ...] = ()
    """Columns that follow the features, as numbers or levels, and that no row may lack."""
    categorical: bool | tuple[str, ...] = False
    """The features to read as levels: all, none, or these."""
    by_name: bool = False
    """Whether the model refers to columns by name, so that an array's keep x0, x1, ..."""
    declared: tuple[RowInput, ...] = ()
    """The per-row inputs that the model's family and gate declare."""

    def __post_init__(self) -> None:
        if self.inputs:
            given = {name: each for name, each in self.inputs.items() if each is not None}
            object.__setattr__(self, "inputs", given)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Columns]) -> "Roles":
        """The roles in the keywords of ``fit``."""
        inputs = dict(keywords)
        return cls(**{name: inputs.pop(name, None) for name in COLUMN_KEYWORDS}, inputs=inputs)

    def has(self, declared: RowInput) -> bool:
        return declared.name in self.inputs


@dataclass(frozen=True)
class Schema:
    """The columns that a source delivers. All but ``inputs`` are saved with a model, as JSON."""

    features: tuple[str, ...]
    """A name for each feature: x0, x1, ... where the input has none."""
    named: bool = False
    """Whether the input named its features, so that later input is matched by name."""
    covariates: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    """The kind of each covariate."""
    selectors: Mapping[str, Any] = field(default_factory=dict)
    """What is needed to find the same columns in later input. See ``selectors_of``."""
    coded: tuple[str, ...] = ()
    """The features that are categorical. Blocks hold them apart from the others."""
    predictors: tuple[str, ...] = ()
    """The features that no row may lack."""
    unmodelled: tuple[str, ...] = ()
    """The features that are nothing but predictors."""
    inputs: tuple[RowInput, ...] = ()
    """The per-row inputs that the model's family and gate declare."""

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The features that a block holds as numbers."""
        return tuple(name for name in self.features if name not in self.coded)

    @cached_property
    def declared(self) -> dict[str, RowInput]:
        """Every input that a block may hold."""
        return COMPONENT_LABELS | {each.name: each for each in self.inputs}

    @cached_property
    def remembered(self) -> dict[str, list[str]]:
        """The column names of each input that the fit had: none if it came as an array."""
        known = self.selectors.get(KNOWN_LABELS.name)
        return ({KNOWN_LABELS.name: [known]} if known else {}) | self.selectors.get("inputs", {})

    def remembering(self, columns: Mapping[str, list[str]]) -> "Schema":
        """A copy that has these columns in place of the ``remembered`` ones."""
        new = input_selectors(columns)
        kept = {key: value for key, value in self.selectors.items() if key not in new}
        return replace(self, selectors=kept | {key: value for key, value in new.items() if value})

    def features_of(self, declared: RowInput) -> list[str]:
        """The features that a vector or matrix input runs along, by name or by position."""
        named = [name if name in self.features else f"x{name}" for name in declared.features]
        return named or [name for name in self.numeric if name not in self.predictors]

    def width_of(self, declared: RowInput) -> int:
        """How many values of an input a row has."""
        return int(len(self.features_of(declared)) ** declared.ndim)


def input_selectors(columns: Mapping[str, list[str]]) -> dict[str, Any]:
    """How a schema stores the columns of the inputs, which it gives back as ``remembered``."""
    return {
        KNOWN_LABELS.name: next(iter(columns.get(KNOWN_LABELS.name, ())), None),
        "inputs": {name: own for name, own in columns.items() if name not in COMPONENT_LABELS},
    }


@dataclass(frozen=True)
class Partition:
    """Rows ``start`` to ``start + rows``, read by ``load(*values of the Dask keys in needs)``."""

    start: int
    rows: int
    load: Callable[..., Block]
    needs: tuple[Any, ...] = ()


@dataclass(frozen=True)
class PartitionResult:
    """A result for each row that is not yet tied to any partitions."""

    compute: Callable[..., Array]
    """``compute(partition, *its needs)`` gives the values of the partition's rows."""
    blank: Array
    """The value of a skipped row, which has the type and shape of any row's."""

    @property
    def ndim(self) -> int:
        return int(self.blank.ndim) + 1


@dataclass(frozen=True)
class Source:
    """Rows in a fixed order, in partitions of known, nonzero length."""

    schema: Schema
    partitions: Sequence[Partition]
    in_memory: bool
    """Whether the input is eager: loading is cheap, happens here, and results are eager too."""
    graph: Mapping[Hashable, Any] = field(default_factory=dict)
    """The optimised Dask graph that holds the partitions' ``needs``."""
    wrap_output: Callable[[Array, str, Sequence[Level] | None], RowResults] = lambda x, *_: x
    """``wrap_output(values, name, columns)`` puts a (rows,) or (rows, len(columns)) NumPy or Dask
    array, chunked like the partitions, on the input's own index or grid."""
    close: Callable[[], None] = lambda: None
    """Removes whatever was staged. Called after a fit or a score, never under a lazy result."""
    chunks: tuple[tuple[int, ...], ...] = ()
    """How the partitions tile the input's grid of rows, where it has one: lengths on each axis."""
    stamps: tuple[Any, ...] = ()
    """The files behind the rows, which must not change."""
    maps_partitions: bool = False
    """Whether ``wrap_output`` takes a ``PartitionResult``, to map over the input's partitions."""

    @property
    def rows(self) -> int:
        return self.partitions[-1].start + self.partitions[-1].rows if self.partitions else 0
