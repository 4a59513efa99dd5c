"""Columns to draw the components' shares against: covariates, features, or any others."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.errors import DataError
from daskmix.core.tile import Tile
from daskmix.data.bases import Periodic, split_bases
from daskmix.data.block import Block, Coded
from daskmix.data.companions import entries, every_column
from daskmix.data.covariates import SECONDS_A_DAY
from daskmix.data.formats import open_table
from daskmix.data.naming import find
from daskmix.data.opening import hints_from
from daskmix.data.source import Kind
from daskmix.data.table import Hints
from daskmix.estimators.fitted import Fitted
from daskmix.estimators.general import Mixture
from daskmix.kernels import kernels_for
from daskmix.plot.features import Feature, feature_named


class Cycle(NamedTuple):
    """A value's place in it is ``(value - origin) / unit % length``."""

    length: float
    label: str
    unit: float = 1.0
    origin: float = 0.0


_CYCLES = {
    "day": Cycle(24, "hour of the day, UTC", 3600),
    "week": Cycle(7, "days from Monday", SECONDS_A_DAY, origin=4 * SECONDS_A_DAY),
    "year": Cycle(365.2425, "day of the year", SECONDS_A_DAY),
}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    where: int | Feature
    """A position among a block's covariates, or a feature that blocks do not hold as numbers."""
    among_features: bool = False
    """Whether the position is among a block's features instead."""
    cycle: Cycle | None = None
    knee: float = 0.0
    """If not 0, values are given as asinh(value / knee), which spreads out a skewed column."""

    def values(self, block: Block, tile: Tile) -> Any:
        """On the host, for the rows of the block's tile."""
        values: Any
        to_host = kernels_for(tile.x).to_host
        if isinstance(where := self.where, Feature):
            values = where.own(to_host(tile.x[where.at]))
            if where.levels:
                values = Coded(np.nan_to_num(values, nan=-1).astype(np.int64), where.levels)
        else:
            values = (
                to_host(block.features[:, where])
                if self.among_features
                else block.covariates[where]
            )
            values = values if tile.kept is None else values[tile.kept]
        if isinstance(values, Coded):
            return values
        if self.cycle is not None:
            values = (values - self.cycle.origin) / self.cycle.unit % self.cycle.length
        if self.knee:
            values = np.arcsinh(values / self.knee)
        return np.require(values, np.float64, ["C", "A", "W", "E"])

    def restored(self, values: Floats) -> Any:
        """What to draw for some of ``values``."""
        if self.kind == "datetime" and self.cycle is None:
            return (1e6 * values).astype("datetime64[us]")
        return self.knee * np.sinh(values) if self.knee else values


def with_columns(
    model: Mixture, X: Any, covariates: Any, against: Sequence[Any], period: Any
) -> tuple[Mixture, Any, list[Column]]:
    """A model and ``covariates`` that open ``X`` with further columns after the covariates."""
    fitted, schema = model._fitted, model._fitted.encoding.schema
    columns, further = [], []
    for entry in against:
        entry = f"x{entry}" if isinstance(entry, Integral) and not schema.named else entry
        if isinstance(entry, str) and entry in schema.covariates:
            at = schema.covariates.index(entry)
            column = Column(entry, schema.kinds[at], at)
        elif isinstance(entry, str) and entry in schema.numeric:
            column = Column(entry, "numeric", schema.numeric.index(entry), among_features=True)
        elif isinstance(entry, str) and entry in fitted.encoding.features:
            feature = feature_named(fitted, entry)
            column = Column(entry, "categorical" if feature.levels else "numeric", feature)
        else:
            name, kind = _described(entry, X, fitted)
            column = Column(name, kind, len(schema.covariates))
            schema = replace(
                schema, covariates=(*schema.covariates, name), kinds=(*schema.kinds, kind)
            )
            further.append(name if isinstance(entry, str | Integral) else _array(entry))
        columns.append(replace(column, cycle=_cycle(column, period, fitted)))
    if not further:
        return model, covariates, columns
    given = entries(split_bases(covariates)[0]) or fitted.encoding.schema.covariates
    wider, validator = copy(model), replace(fitted.encoding.validator, schema=schema)
    wider.fitted_ = replace(fitted, encoding=replace(fitted.encoding, validator=validator))
    return wider, [*map(_array, given), *further], columns


def _array(entry: Any) -> Any:
    """A form that can stand in a list of covariates."""
    import pandas as pd

    if isinstance(entry, str) or hasattr(entry, "ndim"):
        return entry
    return pd.DataFrame(entry) if isinstance(entry, dict) else np.asarray(entry)


def _described(entry: Any, X: Any, fitted: Fitted) -> tuple[str, Kind]:
    """The name and kind of a column of ``X``, or of an array beside it."""
    if named := isinstance(entry, str | Integral):
        hints = hints_from(fitted.encoding.schema)
        table = open_table(X, replace(hints, others=[*hints.others, str(entry)]))
    else:
        table = open_table(_array(entry), Hints())
    if table.holds is not None:
        table.holds.close()
    names = find(table, [entry]) if named else every_column(table)
    if len(names) != 1:
        raise DataError(f"against stands for {len(names)} columns; give one")
    return names[0] if named or table.named else "value", table.kinds[names[0]]


def _cycle(column: Column, period: Any, fitted: Fitted) -> Cycle | None:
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
    unit = " s" * (column.kind == "datetime")
    return _CYCLES[period] if isinstance(period, str) else Cycle(period, f"modulo {period:g}{unit}")
