"""A mixture as pieces, and where each one's local coordinates lie among all of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.protocols import Components
from daskmix.families.categorical import CategoricalTerm
from daskmix.families.factor import FactorTerm
from daskmix.families.gaussian import GaussianTerm
from daskmix.families.held import HeldTerm
from daskmix.families.independent import IndependentTerm
from daskmix.families.mixed import MixedTerm
from daskmix.families.regression import RegressionTerm
from daskmix.families.student import StudentTerm
from daskmix.families.wrapping import Wrapped, unwrapped
from daskmix.inference.errors.categorical import CategoricalPiece
from daskmix.inference.errors.factor import FactorPiece
from daskmix.inference.errors.gate import Softmax
from daskmix.inference.errors.gaussian import GaussianPiece, StudentPiece
from daskmix.inference.errors.independent import IndependentPiece
from daskmix.inference.errors.pieces import Piece
from daskmix.inference.errors.regression import RegressionPiece
from daskmix.mixture.model import Model

MOST_PARAMETERS = 2500


class Placed(NamedTuple):
    piece: Piece
    features: list[int] | slice
    span: slice


class Layout:
    """Each component's coordinates lie together: the gate's, then each group of columns'."""

    def __init__(self, model: Model, counts: Floats) -> None:
        self.model, self.gate = model, Softmax(model.gate)
        term = unwrapped(model.components)
        groups: list[tuple[Components, list[int] | slice]] = [(term, slice(None))]
        if isinstance(term, MixedTerm):
            groups = list(zip(term.terms, map(list, term.places), strict=True))
        own = term.n_components
        size = sum(_piece(each, 0, counts[:own]).size for each, _ in groups)
        self.size = own * size + model.n_components * self.gate.columns
        if (counted := self.size - self.gate.columns) > MOST_PARAMETERS:
            raise ValueError(
                f"standard errors need a matrix over {counted:,} parameters (a shared one counts "
                f"in each component), and the limit is {MOST_PARAMETERS:,}; use fewer components "
                "or features, covariance_type='diag', or a FactorAnalyzer"
            )
        self.components: list[list[Placed]] = []
        self.spans: list[slice] = []
        end = 0
        for k in range(model.n_components):
            first, end = end, end + self.gate.columns
            self.components.append([])
            for each, features in groups if k < own else []:  # noise has only its weight
                piece = _piece(each, k, counts[:own])
                self.components[k].append(Placed(piece, features, slice(end, end + piece.size)))
                end += piece.size
            self.spans.append(slice(first, end))

    @property
    def gate_places(self) -> Integers:
        """(K q,)"""
        return np.add.outer([span.start for span in self.spans], range(self.gate.columns)).ravel()

    def placed(self) -> Iterator[tuple[int, int, Placed]]:
        """Every piece, after the numbers of its component and its group."""
        for k, pieces in enumerate(self.components):
            for group, each in enumerate(pieces):
                yield k, group, each

    def fixed(self) -> list[int]:
        """The places, among the family's parameters, of those that the fit held."""
        term = self.model.components
        while isinstance(term, Wrapped):
            if isinstance(term, HeldTerm):
                names = enumerate(term.parameters())
                return [place for place, name in names if term.family.only in (None, name)]
            term = term.inner
        return []


def _piece(term: Components, k: int, counts: Floats) -> Piece:
    match term:
        case GaussianTerm():
            return GaussianPiece(term, k, counts)
        case StudentTerm():
            return StudentPiece(term, k, counts)
        case FactorTerm():
            return FactorPiece(term, k)
        case IndependentTerm():
            return IndependentPiece(term, k)
        case CategoricalTerm():
            return CategoricalPiece(term, k)
        case RegressionTerm():
            return RegressionPiece(term, k)
    raise ValueError(
        f"standard errors do not know the components {type(term).__name__}; they cover the "
        "built-in families and every subclass of Independent"
    )
