"""Columns to draw the mixing weights against: covariates, features, or any others."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskmix.core.arrays import Columns, Data, Floats
from daskmix.core.design import SECONDS_A_DAY
from daskmix.core.errors import DataError
from daskmix.core.tile import Tile
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.covariates import Periodic
from daskmix.data.schema.selectors import DAYS_A_YEAR
from daskmix.data.source import Kind
from daskmix.kernels import kernels_for
from daskmix.model.fitted import FittedMixture
from daskmix.model.other_columns import OtherColumn, OtherColumns, other_columns
from daskmix.plot.extent import Scale
from daskmix.plot.features import Feature, feature_named


class Cycle(NamedTuple):
    """A value's place in the cycle is ``(value - origin) / unit % length``."""

    length: float
    label: str
    unit: float = 1.0
    origin: float = 0.0


_CYCLES = {
    "day": Cycle(24, "hour of the day, UTC", 3600),
    "week": Cycle(7, "days from Monday", SECONDS_A_DAY, origin=4 * SECONDS_A_DAY),
}


@dataclass(frozen=True)
class PlotColumn:
    name: str
    kind: Kind
    where: OtherColumn | Feature | int
    """A number is a position among a block's features, which no preparation has touched."""
    cycle: Cycle | None = None
    scale: Scale = field(default_factory=Scale)
    """Values are given as positions on this."""

    def values(self, block: Block, tile: Tile) -> Floats | Coded:
        """The column's values on the host, for the rows of the block's tile."""
        values: Floats | Coded
        to_host = kernels_for(tile.x).to_host
        if isinstance(where := self.where, Feature):
            values = where.own(to_host(tile.x[where.at]))
            if where.levels:
                values = Coded(np.nan_to_num(values, nan=-1).astype(np.int64), where.levels)
        elif isinstance(where, OtherColumn):
            values = where.values(block, tile)
        else:
            values = to_host(block.features[:, where])
            values = values if tile.kept is None else values[tile.kept]
        if isinstance(values, Coded):
            return values
        if self.cycle is not None:
            values = (values - self.cycle.origin) / self.cycle.unit % self.cycle.length
        return np.require(self.scale.positions(values), np.float64, ["C", "A", "W", "E"])

    def restore(self, values: Floats) -> Floats | NDArray[np.datetime64]:
        """From some of ``values`` back to the numbers or times that an axis shows."""
        if self.kind == "datetime" and self.cycle is None:
            return (1e6 * values).astype("datetime64[us]")
        return self.scale.values(values)


def columns_for(
    fitted: FittedMixture, X: Data, against: Sequence[Columns], period: float | str | None
) -> tuple[list[PlotColumn], OtherColumns]:
    """A column for each entry of ``against``, and those of them that are not features."""
    schema = fitted.encoding.schema
    against = [f"x{e}" if isinstance(e, Integral) and not schema.named else e for e in against]
    features = [_feature(fitted, entry) for entry in against]
    rest = [entry for entry, found in zip(against, features, strict=True) if found is None]
    others = other_columns(X, schema, rest, "value")
    if len(others.columns) != len(rest):
        raise DataError(f"against stands for {len(others.columns)} columns; give one")
    beside = (PlotColumn(each.name, each.kind, each) for each in others.columns)
    columns = [found or next(beside) for found in features]
    return [replace(each, cycle=_cycle(each, period, fitted)) for each in columns], others


def _feature(fitted: FittedMixture, entry: object) -> PlotColumn | None:
    schema = fitted.encoding.schema
    if not isinstance(entry, str) or entry in schema.covariates:
        return None
    if entry in schema.numeric:
        return PlotColumn(entry, "numeric", schema.numeric.index(entry))
    if entry in fitted.encoding.features:
        feature = feature_named(fitted, entry)
        return PlotColumn(entry, "categorical" if feature.levels else "numeric", feature)
    return None


def _cycle(column: PlotColumn, period: float | str | None, fitted: FittedMixture) -> Cycle | None:
    """By default, a covariate that enters the gate only as a cycle is drawn over that cycle."""
    if isinstance(period, str) and period == "auto":
        terms = [each for each in fitted.encoding.covariates if each.name == column.name]
        periods = [each.period for each in terms if isinstance(each, Periodic)]
        period = periods[0] if periods and len(periods) == len(terms) else None
    if period is None:
        return None
    if column.kind == "categorical":
        raise ValueError(f"period is for numbers and times, and {column.name!r} is categorical")
    Periodic(column.name, period).settle(column.kind, np.empty(0), None)
    if period == "year":
        calendars = fitted.encoding.schema.selectors.get("calendars", {})
        return Cycle(
            DAYS_A_YEAR[calendars.get(column.name, "standard")], "day of the year", SECONDS_A_DAY
        )
    unit = " s" if column.kind == "datetime" else ""
    return _CYCLES[period] if isinstance(period, str) else Cycle(period, f"modulo {period:g}{unit}")
