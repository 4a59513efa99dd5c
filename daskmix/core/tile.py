"""A run of rows, encoded and laid out for the kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Array, Floats

_BY_ROW = ("x", "weights", "covariates", "codes", "init_labels", "known_labels")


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
    init_labels: Array | None = None
    """(rows,) int64 starting partition, with -1 for unknown."""
    known_labels: Array | None = None
    """(rows,) int64 components that rows are held in, with -1 for unknown."""
    gaps: bool = False
    """Whether ``x`` may hold NaN. No row is NaN throughout."""
    start: int = 0
    """The number, in the input, of the first row that this tile stands for."""
    kept: Array | None = None
    """Each row's distance from ``start``, if some rows were skipped."""

    def __len__(self) -> int:
        return int(self.x.shape[1])

    @property
    def frequencies(self) -> Floats:
        """(rows,) weights, given or not, of a tile on the host."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, rows: Any, move: Callable[[Array], Array] = lambda array: array) -> "Tile":
        """A copy of the rows chosen by a slice, a mask or positions. ``move`` can bring it home."""
        arrays = {name: array for name in _BY_ROW if (array := getattr(self, name)) is not None}
        taken = {name: move(_taken(array, rows)) for name, array in arrays.items()}
        return replace(self, kept=None, **taken)

    def columns(self, features: Sequence[int]) -> "Tile":
        """The same rows, with some of the features. A row may then be NaN throughout."""
        x = self.x[list(features)]
        return replace(self, x=x, gaps=self.gaps and bool((x != x).any()))

    def weighing(self, total: float) -> "Tile":
        """The same rows, standing for ``total`` rows."""
        weights = self.frequencies
        return replace(self, weights=weights * (total / weights.sum()))


def _taken(array: Array, rows: Any) -> Array:
    if isinstance(array, np.ndarray) and isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
        return array.take(rows, axis=-1)  # indexing would give the other order, and need a copy
    return array[..., rows].copy(order="C")


def shuffled(tiles: Sequence[Tile], order: Array) -> Tile:
    """``join(tiles).take(order)``, a feature at a time, which spares a copy and the cache."""
    x = np.empty((len(tiles[0].x), len(order)))
    for j, line in enumerate(x):
        np.concatenate([tile.x[j] for tile in tiles]).take(order, out=line, mode="clip")
    return replace(join([replace(tile, x=tile.x[:0]) for tile in tiles]).take(order), x=x)


def join(tiles: Sequence[Tile]) -> Tile:
    """The rows of several tiles on the host, in one."""
    if any(tile.weights is not None for tile in tiles):
        tiles = [replace(tile, weights=tile.frequencies) for tile in tiles]
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(tile, name) for tile in tiles], axis=-1)
        for name in _BY_ROW
        if getattr(tiles[0], name) is not None
    }
    return replace(tiles[0], gaps=any(tile.gaps for tile in tiles), kept=None, **joined)
