"""Sums over rows, whose size does not depend on how many rows there were."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.tile import Tile


class Assignment(NamedTuple):
    """How the rows of a tile are shared among the components."""

    responsibilities: Array
    """(K, rows), already multiplied by the rows' weights."""
    counts: Floats
    """(K,) sums of the responsibilities."""

    def squares(self, tile: Tile) -> Array | None:
        """(K,) each component's sum of squared weights, if the rows have weights."""
        weights = tile.weights if tile.unmerged_weights is None else tile.unmerged_weights
        return None if weights is None else self.responsibilities @ weights


def row_weights(counts: Floats, squares: Floats | None) -> Floats:
    """(K,) the weight of an effective row: each component's count over Kish's effective size."""
    if squares is None:
        return np.ones(len(counts))
    usual = squares.sum() / (counts.sum() or 1) or 1.0
    return np.divide(squares, counts, out=np.full(len(counts), usual), where=squares > 1e-200)


@dataclass(slots=True)
class Statistics:
    """Plain sums. A subclass takes its sums about an ``anchor``, so that they do not cancel."""

    values: Floats
    """The sums, in any shape that does not depend on the rows."""
    anchor: Floats | None = None
    """The point about which they are taken. A subclass that has one also writes ``_shifted``."""

    def about(self, other: Self) -> Floats:
        """The values that these rows would have given about the anchor of ``other``."""
        if self.anchor is other.anchor or self.anchor is None or other.anchor is None:
            return self.values
        offset = self.anchor - other.anchor
        return self._shifted(offset) if np.count_nonzero(offset) else self.values

    def _shifted(self, offset: Floats) -> Floats:
        """The values about a point that lies ``offset`` below the anchor."""
        raise NotImplementedError

    def with_values(self, values: Floats) -> Self:
        """Statistics of the same kind and anchor, with other values."""
        return type(self)(values.reshape(self.values.shape), self.anchor)

    def restored(self, values: Floats, anchor: Floats | None) -> Self:
        """Statistics of the same kind, from the arrays that a stream saved."""
        return type(self)(values, anchor)

    def __add__(self, other: Self) -> Self:
        return self.with_values(self.values + other.about(self))

    def __mul__(self, factor: float) -> Self:
        return self.with_values(self.values * factor)

    def leaves(self) -> list["Statistics"]:
        """The plain statistics that these are made of."""
        return [self]

    def with_leaves(self, leaves: Iterator["Statistics"]) -> "Statistics":
        """The same arrangement of the next ``leaves``."""
        return next(leaves)


class Counts(Statistics):
    """Counts of events, which cannot be negative. A maximum may lie where some are zero."""

    __slots__ = ()


class Moments(Statistics):
    """For each component and group of g features, the weighted sum of u u', u = [1, x - anchor].

    ``values`` is (K, groups, g + 1, g + 1) and ``anchor`` is (K, groups, g). A full covariance
    needs one group of d features; a diagonal one, d groups of one.
    """

    __slots__ = ()
    anchor: Floats

    def _shifted(self, offset: Floats) -> Floats:
        values = self.values.copy()
        values[..., 1:, :] += offset[..., :, None] * values[..., :1, :]
        values[..., :, 1:] += offset[..., None, :] * values[..., :, :1]
        return values

    @property
    def counts(self) -> Floats:
        """(K,) sums of the weights."""
        return self.values[:, 0, 0, 0]

    def central(self) -> tuple[Floats, Floats]:
        """Means (K, groups, g) and covariances (K, groups, g, g). An empty component stays put."""
        counts = self.values[..., :1, :1]
        averages = self.values / np.where(counts > 0, counts, np.inf)
        shift = averages[..., 0, 1:]
        return self.anchor + shift, averages[..., 1:, 1:] - shift[..., None] * shift[..., None, :]
