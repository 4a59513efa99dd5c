"""What the rest of the package knows of its input, whatever the format."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from daskmix.data.block import Block

Kind = Literal["numeric", "categorical", "datetime"]


@dataclass(frozen=True)
class Roles:
    """Which parts of the input are what: the arguments of ``fit``, as the user gave them."""

    features: Any = None
    feature_dims: Any = None
    covariates: Any = None
    sample_weight: Any = None
    init_labels: Any = None
    known_labels: Any = None
    predictors: tuple[str, ...] = ()
    """Columns that follow the features, as numbers or levels, and that no row may lack."""
    categorical: bool | tuple[str, ...] = False
    """The features to read as levels: all, none, or these."""
    by_name: bool = False
    """Whether the model refers to columns by name, so that an array's keep x0, x1, ..."""


@dataclass(frozen=True)
class Schema:
    """The columns that a source delivers. It holds only JSON values, and is saved with a model."""

    features: tuple[str, ...]
    """A name for each feature: x0, x1, ... where the input has none."""
    named: bool = False
    """Whether the input named its features, so that later input is matched by name."""
    covariates: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    """The kind of each covariate."""
    selectors: Mapping[str, Any] = field(default_factory=dict)
    """Whatever finds the same features, covariates and weights by name in later input."""
    coded: tuple[str, ...] = ()
    """The features that are categorical. Blocks hold them apart from the others."""
    predictors: tuple[str, ...] = ()
    """The features that no row may lack."""
    unmodelled: tuple[str, ...] = ()
    """The features that are nothing but predictors."""

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The features that a block holds as numbers."""
        return tuple(name for name in self.features if name not in self.coded)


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

    compute: Callable[..., Any]
    """``compute(partition, *its needs)`` gives the values of the partition's rows."""
    blank: Any
    """The value of a skipped row, which has the type and shape of any row's."""

    @property
    def ndim(self) -> int:
        return int(self.blank.ndim) + 1


def _undressed(values: Any, name: str, columns: Sequence[Any] | None) -> Any:
    return values


@dataclass(frozen=True)
class Source:
    """Rows in a fixed order, in partitions of known, nonzero length."""

    schema: Schema
    partitions: Sequence[Partition]
    in_memory: bool
    """Whether the input is eager: loading is cheap, happens here, and results are eager too."""
    graph: Mapping[Hashable, Any] = field(default_factory=dict)
    """The optimised Dask graph that holds the partitions' ``needs``."""
    dress: Callable[[Any, str, Sequence[Any] | None], Any] = _undressed
    """``dress(values, name, columns)`` puts a (rows,) or (rows, len(columns)) NumPy or Dask
    array, chunked like the partitions, on the input's own index or grid."""
    close: Callable[[], None] = lambda: None
    """Removes whatever was staged. Called after a fit or a score, never under a lazy result."""
    chunks: tuple[tuple[int, ...], ...] = ()
    """How the partitions tile the input's grid of rows, where it has one: lengths on each axis."""
    stamps: tuple[Any, ...] = ()
    """The files behind the rows, which must not change."""
    maps_partitions: bool = False
    """Whether ``dress`` takes a ``PartitionResult``, to apply to the input's own partitions."""

    @property
    def rows(self) -> int:
        return self.partitions[-1].start + self.partitions[-1].rows if self.partitions else 0
