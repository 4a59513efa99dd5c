"""Rows as a source delivers them: read and typed, but not yet checked or encoded."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskmix.core.arrays import Array, Floats, Integers

Level = str | int | float | bool
Rows = slice | Integers


@dataclass(frozen=True)
class Coded:
    """A categorical column. ``levels`` belong to this block, in any order, used or not."""

    codes: NDArray[np.integer]
    """Position in ``levels`` of each row's value, or -1 where it is missing."""
    levels: tuple[Level, ...]

    def __getitem__(self, rows: Rows) -> "Coded":
        return Coded(self.codes[rows], self.levels)

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + 64 * len(self.levels)

    def used(self) -> Integers:
        """The positions of the levels that occur."""
        used = np.zeros(len(self.levels) + 1, bool)
        used[self.codes] = True
        return np.flatnonzero(used[:-1])


def join_codes(parts: Iterable[Coded]) -> Coded:
    """The rows of several columns in one, with the levels that occur."""
    places: dict[Level, int] = {}
    codes = []
    for part in parts:
        used, table = part.used(), np.full(len(part.levels) + 1, -1, np.int32)
        table[used] = [places.setdefault(part.levels[i], len(places)) for i in used.tolist()]
        codes.append(table[part.codes])
    return Coded(np.concatenate(codes), tuple(places))


def _take_rows(features: Array, rows: Rows) -> Array:
    contiguous = isinstance(features, np.ndarray) and features.flags.c_contiguous
    if contiguous and isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
        return features.take(rows, axis=0)  # several times as fast as indexing, on short rows
    return features[rows]


@dataclass(frozen=True)
class Block:
    """Consecutive rows. NaN marks a missing number in every array."""

    features: Array
    """(rows, d), of any real or boolean dtype and any strides."""
    covariates: tuple[Floats | Coded, ...] = ()
    """One (rows,) column each. Times are seconds since 1970 in UTC; durations are seconds."""
    weights: Floats | None = None
    inputs: Mapping[str, Floats | Coded] = field(default_factory=dict)
    """Each ``RowInput`` that was read: one (rows,) column, or (rows, values)."""
    coded: tuple[Coded, ...] = ()
    """The categorical features, which ``features`` leaves out."""

    def __len__(self) -> int:
        return int(self.features.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.features.shape[1]) + len(self.coded)

    @property
    def n_inputs(self) -> int:
        """How many values a row has in those inputs that run along the features."""
        if not self.inputs:
            return 0
        numbers = (own for own in self.inputs.values() if not isinstance(own, Coded))
        return sum(own.shape[1] for own in numbers if own.ndim > 1)

    def __getitem__(self, rows: Rows) -> "Block":
        """The rows chosen by a slice or an array of positions."""
        return Block(
            _take_rows(self.features, rows),
            tuple(column[rows] for column in self.covariates),
            None if self.weights is None else self.weights[rows],
            {name: column[rows] for name, column in self.inputs.items()} if self.inputs else {},
            tuple(column[rows] for column in self.coded),
        )

    @property
    def nbytes(self) -> int:
        parts = (self.features, *self.covariates, self.weights, *self.inputs.values(), *self.coded)
        return sum(part.nbytes for part in parts if part is not None)


def join_blocks(blocks: Sequence[Block]) -> Block:
    """The rows of several blocks on the host, in one."""

    def column(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], Coded):
            return join_codes(parts)
        return None if parts[0] is None else np.concatenate(parts)

    return Block(
        column([block.features for block in blocks]),
        tuple(map(column, zip(*(block.covariates for block in blocks), strict=True))),
        column([block.weights for block in blocks]),
        {name: column([block.inputs[name] for block in blocks]) for name in blocks[0].inputs},
        tuple(map(column, zip(*(block.coded for block in blocks), strict=True))),
    )
