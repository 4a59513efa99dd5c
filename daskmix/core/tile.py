"""A run of rows, encoded and laid out for the kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.row_inputs import RowInput

_Rows = slice | Sequence[int] | Array
_BY_ROW = ("x", "weights", "covariates", "codes", "unmerged_weights")


@dataclass(slots=True)
class Tile:
    """Rows run along the last axis of every array. Arrays are C-contiguous and never written."""

    x: Array
    """(d, rows) float64 features."""
    weights: Array | None = None
    """(rows,) positive frequencies."""
    covariates: Array | None = None
    """(p, rows) standardised numeric covariates."""
    codes: Array | None = None
    """(c, rows) int64 levels of the categorical covariates."""
    levels: tuple[int, ...] = ()
    """How many levels each categorical covariate has."""
    inputs: Mapping[str, Array] = field(default_factory=dict)
    """Each ``RowInput`` that the rows have. Its axes before the last run along the features."""
    gaps: bool = False
    """Whether ``x`` may hold missing values, as NaN. No row is NaN throughout."""
    start: int = 0
    """The number, in the input, of the first row that this tile stands for."""
    kept: Array | None = None
    """Each row's distance from ``start``, if some rows were skipped."""
    unmerged_weights: Array | None = None
    """(rows,) if repeated rows were merged, the weight that an effective one of them had."""

    def __len__(self) -> int:
        return int(self.x.shape[1])

    @property
    def frequencies(self) -> Floats:
        """(rows,) weights, given or not, of a tile on the host."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def has(self, declared: RowInput) -> bool:
        """Whether the rows came with values of an input."""
        return declared.name in self.inputs

    def input(self, declared: RowInput) -> Array:
        """The rows' values of an input, or else its default."""
        if (values := self.inputs.get(declared.name)) is not None:
            return values
        shape = (len(self.x),) * declared.ndim + (len(self),)
        return np.full(shape, -1 if declared.labels else float(declared.default), like=self.x)

    def with_input(self, declared: RowInput, values: Array) -> "Tile":
        """The same rows, with these values of an input."""
        return replace(self, inputs={**self.inputs, declared.name: values})

    def without(self, declared: RowInput) -> "Tile":
        """The same rows, with no values of an input."""
        return replace(self, inputs={k: v for k, v in self.inputs.items() if k != declared.name})

    def take(self, rows: _Rows, move: Callable[[Array], Array] = lambda array: array) -> "Tile":
        """A copy of the rows chosen by a slice, a mask or positions, each passed to ``move``."""
        arrays = {name: array for name in _BY_ROW if (array := getattr(self, name)) is not None}
        taken = {name: move(_take(array, rows)) for name, array in arrays.items()}
        inputs = {name: move(_take(array, rows)) for name, array in self.inputs.items()}
        return replace(self, kept=None, inputs=inputs, **taken)

    def columns(self, features: Sequence[int]) -> "Tile":
        """The same rows, with some of the features. A row may then be NaN throughout."""
        x = self.x[list(features)]
        inputs = {
            name: array[np.ix_(*[features] * (array.ndim - 1))] if array.ndim > 1 else array
            for name, array in self.inputs.items()
        }
        return replace(self, x=x, inputs=inputs, gaps=self.gaps and bool(np.isnan(x).any()))

    def with_total_weight(self, total: float) -> "Tile":
        """The same rows, with weights that sum to ``total``."""
        weights = self.frequencies
        return replace(self, weights=weights * (total / weights.sum()))


def _take(array: Array, rows: _Rows) -> Array:
    if isinstance(array, np.ndarray) and isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
        return array.take(rows, axis=-1)  # indexing would give the other order, and need a copy
    return array[..., rows].copy(order="C")


def join_in_order(tiles: Sequence[Tile], order: Array) -> Tile:
    """``join(tiles).take(order)``, a feature at a time, which spares a copy and the cache."""
    x = np.empty((len(tiles[0].x), len(order)))
    for j, line in enumerate(x):
        np.concatenate([tile.x[j] for tile in tiles]).take(order, out=line, mode="clip")
    return replace(join([replace(tile, x=tile.x[:0]) for tile in tiles]).take(order), x=x)


def join(tiles: Sequence[Tile]) -> Tile:
    """The rows of several tiles on the host, in one."""
    if any(tile.weights is not None for tile in tiles):
        tiles = [replace(tile, weights=tile.frequencies) for tile in tiles]
    joined: dict[str, Array] = {
        name: np.concatenate([getattr(tile, name) for tile in tiles], axis=-1)
        for name in _BY_ROW
        if getattr(tiles[0], name) is not None
    }
    joined["inputs"] = {
        name: np.concatenate([tile.inputs[name] for tile in tiles], axis=-1)
        for name in tiles[0].inputs
    }
    return replace(tiles[0], gaps=any(tile.gaps for tile in tiles), kept=None, **joined)
