"""What standard errors need to know of a family: the derivatives of one component's log density.

A piece has m *local* coordinates, which are zero at the fit, have no units, and ignore any
constraint. Rows are differentiated in those. Its *chart* then gives the c directions that the
constraints leave free. A parameter that can vanish has its logarithm as a direction, so that one
at zero drops out of the others' errors.
"""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import scipy

from daskmix.core.arrays import Flags, Floats, Integers
from daskmix.core.statistics import Assignment
from daskmix.core.tile import Tile

ON_A_FLOOR = "on a boundary: the component is empty, or a floor and not the data sets its spread"
AT_THE_EDGE = "on a boundary: the likelihood is highest at the edge of the parameter's range"
AT_A_JUMP = "not smooth: the density jumps as the parameter moves, so Wald's theory does not hold"


class Range(IntEnum):
    """The values that a parameter can take."""

    REAL = 0
    """Any real number."""
    POSITIVE = 1
    """Zero or more. Intervals are symmetric in the logarithm."""
    PROBABILITY = 2
    """From zero to one. Intervals are symmetric in the log odds."""

    def move(self, values: Floats, steps: Floats) -> Floats:
        """The values after steps along the line, their logarithms, or their log odds."""
        if self is Range.REAL:
            return values + steps
        if self is Range.POSITIVE:
            return values * np.exp(steps)
        return scipy.special.expit(scipy.special.logit(values) + steps)

    def slopes(self, values: Floats) -> Floats:
        """How fast such a step changes the values."""
        return (np.ones_like(values), values, values * (1 - values))[self]

    def contains(self, values: Floats) -> bool:
        """Whether all the values lie in the range or on its edge."""
        low, high = ((-np.inf, np.inf), (0, np.inf), (0, 1))[self]
        return bool(((values >= low) & (values <= high)).all())


class Derivatives(NamedTuple):
    gradient: Floats
    """(m,) the weighted sum of the rows' scores."""
    information: Floats
    """(m, m) minus the weighted sum of their Hessians."""
    scores: Floats
    """(wanted, m) the scores of the first rows."""


class Chart(NamedTuple):
    basis: Floats
    """(m, c) the free directions, in local coordinates."""
    owners: Integers
    """(c,) which of the family's parameters each one moves."""
    shared: Flags | bool = False
    """(c,) those along which all components move together."""
    blocked: Flags | bool = False
    """(c,) those that a boundary blocks."""


class Reported(NamedTuple):
    """How one parameter, as users see it, follows the local coordinates."""

    jacobian: Floats
    """(entries, m)"""
    ranges: Range | Integers = Range.REAL
    """(entries,), or one for all."""
    bounded: Flags | bool = False
    """(entries,) those that are known to be on a boundary."""
    reason: str = ON_A_FLOOR
    entries: Integers | slice = slice(None)
    """Which of the flattened values these are. The others are constants."""


class Piece(ABC):
    """One component of one family."""

    size: int
    """The number m of local coordinates."""
    smooth: bool = True
    """False if the log density has corners, and so no Hessian. The information is then the sum of
    the scores' outer products, which estimates the same matrix only if the model is right."""

    @abstractmethod
    def derivatives(self, x: Floats, has_nan: bool, weights: Floats, wanted: int) -> Derivatives:
        """Sum over (d, rows) features with (rows,) weights. Keep the first ``wanted`` scores."""

    def derivatives_at(self, tile: Tile, weights: Floats, wanted: int) -> Derivatives:
        """The same for a tile. A piece that needs the rows' inputs overrides this too."""
        return self.derivatives(tile.x, tile.gaps, weights, wanted)

    @abstractmethod
    def chart(self) -> Chart:
        """The directions that the constraints leave free."""

    @abstractmethod
    def reported(self) -> list[Reported]:
        """How the parameters follow the coordinates, in the order of ``parameters``."""

    def bend(self, gradient: Floats) -> Floats | float:
        """(c, c) the Hessian of ``gradient @ local coordinates`` along the chart, if it curves."""
        return 0.0

    def prior(self, count: float) -> tuple[Floats, Floats]:
        """The gradient and the information of the log prior, in a component of ``count`` rows."""
        return np.zeros(self.size), np.zeros((self.size, self.size))


class GatePiece(ABC):
    """A gate. The coordinates are (K, q) coefficients, with the baseline's among them."""

    columns: int
    """The number q of columns in the design."""
    gated: bool
    """Whether the design holds covariates."""

    @abstractmethod
    def rows(self, tile: Tile, memo: Any) -> tuple[Floats, Floats]:
        """The (q, rows) design, and (K, rows) or (K, 1) weights."""

    @abstractmethod
    def sums(self, tile: Tile, assignment: Assignment, memo: Any) -> tuple[Floats, Floats]:
        """The gradient and the information, if the rows' components were known."""

    @abstractmethod
    def prior(self) -> tuple[Floats, Floats]:
        """The gradient and the information of the log prior."""

    @abstractmethod
    def free(self) -> Flags:
        """(K,) the components whose coefficients move."""
