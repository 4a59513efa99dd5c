"""Where the local coordinates of each part of a mixture lie in the information matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.derivatives import Piece
from daskmix.core.protocols import Family
from daskmix.families.differences import derivatives_of
from daskmix.mixture.model import Model

MOST_PARAMETERS = 2500


class TooManyParameters(ValueError):
    """The information matrix would be too large."""


class PlacedPiece(NamedTuple):
    piece: Piece
    features: list[int] | slice
    span: slice


class ParameterLayout:
    """Each component's coordinates lie together: the gate's, then each group of columns'."""

    def __init__(self, model: Model, family: Family, counts: Floats) -> None:
        self.model, self.gate = model, model.gate.derivatives()
        own = model.n_components - family.background
        groups = list(zip(model.components.column_groups(), family.members, strict=True))

        def pieces(k: int) -> list[tuple[Piece, list[int] | slice]]:
            return [
                (derivatives_of(term, k, counts[:own], member), features if names else slice(None))
                for (term, features, _), (names, member) in groups
            ]

        size = sum(piece.size for piece, _ in pieces(0))
        self.size = own * size + model.n_components * self.gate.columns
        if (counted := self.size - self.gate.columns) > MOST_PARAMETERS:
            raise TooManyParameters(
                f"standard errors need a matrix over {counted:,} parameters (a shared one counts "
                f"in each component), and the limit is {MOST_PARAMETERS:,}; use fewer components "
                "or features, covariance_type='diag', or a FactorAnalyzer"
            )
        self.components: list[list[PlacedPiece]] = []
        self.spans: list[slice] = []
        end = 0
        for k in range(model.n_components):
            first, end = end, end + self.gate.columns
            self.components.append([])
            for piece, features in pieces(k) if k < own else []:  # a background has only its weight
                self.components[k].append(
                    PlacedPiece(piece, features, slice(end, end + piece.size))
                )
                end += piece.size
            self.spans.append(slice(first, end))

    @property
    def gate_places(self) -> Integers:
        """(K q,)"""
        return np.add.outer([span.start for span in self.spans], range(self.gate.columns)).ravel()

    @property
    def smooth(self) -> bool:
        """Whether every component's log density has a Hessian."""
        return all(each.piece.smooth for _, _, each in self.pieces_in_order())

    def pieces_in_order(self) -> Iterator[tuple[int, int, PlacedPiece]]:
        """Every piece, with the numbers of its component and of its column group."""
        for k, pieces in enumerate(self.components):
            for group, each in enumerate(pieces):
                yield k, group, each

    def fixed(self) -> list[int]:
        """The places, among the family's parameters, of those that were fixed in the fit."""
        term = self.model.components
        return [at for at, name in enumerate(term.parameters()) if name in term.fixed_parameters()]
