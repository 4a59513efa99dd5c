"""How categories, splines and cycles become columns of the gate's design matrix."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.arrays import Array, Columns, Floats, Integers
from daskmix.core.design import SECONDS_A_DAY, Indicators
from daskmix.core.errors import DataError
from daskmix.core.options import check_number
from daskmix.data.block import Block, Coded, Level
from daskmix.data.schema.names import quote
from daskmix.data.schema.selectors import DAYS_A_YEAR
from daskmix.data.source import Schema

if TYPE_CHECKING:
    from scipy.interpolate import CubicSpline

MISSING_LEVEL = "(missing)"
_TENTHS_A_SCALE = 20  # the densest tenth of a normal covers a quarter of its standard deviation
_FEWEST_ROWS = 10  # fewer can lie close together by chance
_SCALES_A_STRETCH = 2  # as wide as a normal sample
_PERIODS = ("day", "week", "year")


def densest_part(values: Floats, weights: Floats | None) -> tuple[float, float]:
    """Where a sample's values crowd most, and the largest scale that still tells them apart.

    The standard deviation of a skewed covariate measures its tail. A slope that matters among
    the other rows is huge on that scale, and any penalty would crush it. The shortest interval
    with a tenth of the weight has no such fault. A value that fills a tenth alone is left out of
    that count, and is measured against the next such value.
    """
    distinct, places = np.unique(values, return_inverse=True)
    rows = np.bincount(places, None if weights is None else weights / weights.min())
    common = 10 * rows > max(rows.sum(), 10 * _FEWEST_ROWS)
    totals = np.cumsum(np.where(common, 0, rows))
    wanted = max(totals[-1] / 10, min(totals[-1] / 2, _FEWEST_ROWS), 1)
    ends = np.maximum(totals.searchsorted(totals + wanted), np.arange(len(totals)) + 1)
    lows = np.append(distinct, distinct[common][:-1])
    widths = np.append(np.append(distinct, np.inf)[ends], distinct[common][1:]) - lows
    return float(lows[widths.argmin()]), _TENTHS_A_SCALE * float(widths.min())


@dataclass(frozen=True)
class Categories(Indicators):
    """Indicators for all the levels but the first."""

    levels: tuple[Any, ...]

    @cached_property
    def _places(self) -> dict[Level, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def encode(
        self, column: Coded, start: int, kept: Array | None, role: str = "covariate"
    ) -> Integers:
        """(rows,) positions in ``levels``, with -1 where the value is missing."""
        return self.places(column, start, kept, role).take(column.codes)

    def places(self, column: Coded, start: int, kept: Array | None, role: str) -> Integers:
        """The position of each of the column's own levels, and lastly -1 for missing values."""
        found = [*(self._places.get(level, -2) for level in column.levels), -1]
        places = np.array(found, np.int64)
        if -2 in found and (unseen := places[column.codes] == -2).any():
            row = int(unseen.argmax())
            raise DataError(
                f"{role} {self.name!r} is {column.levels[column.codes[row]]!r} at row "
                f"{start + (row if kept is None else kept[row]):,}, a level that the fit did not "
                f"see (it saw {quote(self.levels, 20)}); map it to one of those, fit again with "
                'it, or in predictions make it a missing value with unseen="missing" '
                "(--unseen missing)"
            )
        return places


def filled(column: Coded, level: Level) -> Coded:
    """The column, with a level in place of its missing values."""
    if column.codes.min(initial=0) >= 0:
        return column
    levels = column.levels if level in column.levels else (*column.levels, level)
    return Coded(np.where(column.codes < 0, np.int32(levels.index(level)), column.codes), levels)


def levelling(schema: Schema, names: Collection[str]) -> Schema:
    """A schema in which missing is a level of those named covariates that are categorical."""
    pairs = zip(schema.covariates, schema.kinds, strict=True)
    own = [name for name, kind in pairs if kind == "categorical" and name in names]
    selectors = {key: each for key, each in schema.selectors.items() if key != "missing_levels"}
    return replace(schema, selectors=selectors | ({"missing_levels": own} if own else {}))


def with_missing_levels(block: Block, schema: Schema) -> Block:
    """The block, with ``MISSING_LEVEL`` in the covariates that have it."""
    if not (levelled := schema.selectors.get("missing_levels")):
        return block
    columns = (
        filled(column, MISSING_LEVEL) if name in levelled and isinstance(column, Coded) else column
        for name, column in zip(schema.covariates, block.covariates, strict=True)
    )
    return replace(block, covariates=tuple(columns))


def sorted_levels(levels: Collection[Level], order: Sequence[Level] = ()) -> tuple[Level, ...]:
    """Sort levels: those in ``order`` first, then numbers by size, then text in either case.

    ``MISSING_LEVEL`` comes last, so that it is no baseline.
    """
    ranked = [level for level in order if level in levels]
    levels = set(levels).difference(ranked)
    text = sorted(level for level in levels if isinstance(level, str))
    numbers = sorted(level for level in levels if not isinstance(level, str))
    return (*ranked, *numbers, *sorted(text, key=lambda t: (t == MISSING_LEVEL, t.casefold())))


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

    def derivative(self, values: Floats) -> Floats:
        cosines, sines = self.encode(values).reshape(self.harmonics, 2, -1).swapaxes(0, 1)
        rates = np.arange(1, self.harmonics + 1)[:, None, None] * (2 * math.pi / self.length)
        return (rates * np.stack([-sines, cosines], axis=1)).reshape(-1, len(values))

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

    def derivative(self, values: Floats) -> Floats:
        return np.asarray(self._curves(np.clip(values, self.knots[0], self.knots[-1]), 1))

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
