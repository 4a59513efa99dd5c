"""Covariates that enter the gate as a curve: a spline, or a cycle."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from daskmix.core.arrays import Columns, Floats
from daskmix.core.design import SECONDS_A_DAY
from daskmix.core.errors import DataError
from daskmix.core.options import check_number
from daskmix.data.encoding.covariates import densest_part
from daskmix.data.schema.selectors import DAYS_A_YEAR

if TYPE_CHECKING:
    from scipy.interpolate import CubicSpline

_PERIODS = ("day", "week", "year")
_SCALES_A_STRETCH = 2  # as wide as a normal sample


@dataclass(frozen=True)
class Spline:
    """A covariate whose log odds follow a natural cubic spline. Put it among ``covariates``.

    Parameters
    ----------
    name : str
        A numeric or datetime column.
    df : int, default=4
        The number of coefficients. The ``df + 1`` knots lie at evenly spaced quantiles, and
        the curve is straight beyond the end knots. Each coefficient is the log odds at a knot,
        against the first knot. One column can enter as several curves.
    """

    name: str
    df: int = 4

    def __post_init__(self) -> None:
        check_number("df", self.df, least=1, below=200, whole=True)

    def settle(
        self, kind: str, values: Floats, weights: Floats | None, calendar: str | None = None
    ) -> "Knots":
        places = np.linspace(0, 1, self.df + 1)
        knots = np.unique(np.quantile(values, places, method="inverted_cdf", weights=weights))
        if len(knots) <= self.df:  # one value fills several quantiles
            knots = np.unique(np.quantile(np.unique(values), places, method="nearest"))
        if len(knots) < 2:
            raise DataError(f"covariate {self.name!r} is constant, so it can carry no spline")
        reach = _SCALES_A_STRETCH * densest_part(values, weights)[1]
        stretches = np.clip((knots[1:] - knots[0]) / reach, 1, 1e30)
        dated, df = kind == "datetime", int(self.df)
        return Knots(self.name, tuple(knots.tolist()), dated, tuple(stretches.tolist()), df)


@dataclass(frozen=True)
class Periodic:
    """A covariate whose log odds follow a cycle. Put it among ``covariates``.

    Parameters
    ----------
    name : str
        A numeric or datetime column.
    period : float or {"day", "week", "year"}
        In the column's units. For a datetime, one of the words or a number of seconds.
        A year is that of the column's calendar, such as ``noleap`` or ``360_day``. Phases count
        from 1970 in UTC. Later input must have the same calendar.
    harmonics : int, default=2
        How many pairs of a sine and a cosine.
    """

    name: str
    period: float | str
    harmonics: int = 2
    calendar: str = field(default="standard", kw_only=True, repr=False)
    """Set by the fit."""

    def __post_init__(self) -> None:
        check_number("period", self.period, least=1e-100, or_one_of=_PERIODS)
        check_number("harmonics", self.harmonics, least=1, below=100, whole=True)
        if self.calendar not in DAYS_A_YEAR:
            raise ValueError(f"calendar must be one of {list(DAYS_A_YEAR)}, not {self.calendar!r}")

    def settle(
        self, kind: str, values: Floats, weights: Floats | None, calendar: str | None = None
    ) -> "Periodic":
        if isinstance(self.period, str) and kind != "datetime":
            raise DataError(
                f"period={self.period!r} is for a datetime, and covariate {self.name!r} holds "
                "numbers; give the period as a number in its units"
            )
        return replace(self, calendar=calendar or "standard")

    @property
    def length(self) -> float:
        """The period in the column's units, which are seconds for a datetime."""
        if not isinstance(self.period, str):
            return self.period
        days = {"day": 1, "week": 7, "year": DAYS_A_YEAR[self.calendar]}
        return SECONDS_A_DAY * days[self.period]

    @property
    def columns(self) -> list[str]:
        cycles = range(1, self.harmonics + 1)
        return [f"{f}({n} {self.name}/{self.period})" for n in cycles for f in ("cos", "sin")]

    def encode(self, values: Floats) -> Floats:
        turn = np.exp(np.mod(values, self.length) * (2j * math.pi / self.length))
        waves = np.cumprod(np.broadcast_to(turn, (self.harmonics, len(values))), axis=0)
        return np.stack([waves.real, waves.imag], axis=1).reshape(-1, len(values))

    def in_own_units(self, slopes: Floats) -> tuple[Floats, Floats]:
        return slopes, np.zeros(len(slopes))


@dataclass(frozen=True)
class Knots:
    """A spline with its knots placed. Coefficients are log odds against the first knot."""

    name: str
    knots: tuple[float, ...]
    datetime: bool
    stretches: tuple[float, ...] = ()
    """The unit of each coefficient inside, if not 1. Even a gentle slope gives huge log odds at a
    knot far out in a tail, and the penalty must not forbid them."""
    df: int | None = None
    """What was asked for, which few distinct values may not allow. Some model files lack it."""

    @property
    def columns(self) -> list[str]:
        shown = (np.datetime64(int(at), "s") if self.datetime else f"{at:.6g}" for at in self.knots)
        return [f"{self.name} at {knot}" for knot in shown][1:]

    @cached_property
    def _curves(self) -> "CubicSpline":
        """For each knot but the first, the spline that is its unit there and 0 at the others."""
        from scipy.interpolate import CubicSpline

        heights = np.eye(len(self.knots))[1:] * self._units[:, None]
        return CubicSpline(self.knots, heights, axis=1, bc_type="natural")

    @property
    def _units(self) -> Floats:
        return np.array(self.stretches or [1.0] * (len(self.knots) - 1))

    def encode(self, values: Floats) -> Floats:
        inside = np.clip(values, self.knots[0], self.knots[-1])
        design = self._curves(inside)
        if len(beyond := np.flatnonzero(inside != values)):  # it goes on in a straight line
            design[:, beyond] += self._curves(inside[beyond], 1) * (values - inside)[beyond]
        return design

    def in_own_units(self, slopes: Floats) -> tuple[Floats, Floats]:
        return slopes * self._units, np.zeros(len(slopes))


Basis = Spline | Periodic


def split_bases(covariates: Columns) -> tuple[Columns, tuple[Basis | str, ...]]:
    """The covariates as columns to read; and, if any is a basis, the names and bases in order."""
    given = covariates if isinstance(covariates, list | tuple) else [covariates]
    if not any(isinstance(each, Basis) for each in given):
        return covariates, ()
    terms = tuple(each for each in given if isinstance(each, Basis | str))
    names = dict.fromkeys(each if isinstance(each, str) else each.name for each in terms)
    return [*names, *(each for each in given if not isinstance(each, Basis | str))], terms
