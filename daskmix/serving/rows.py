"""From JSON objects to a block of a model's columns, or from one object straight to a tile."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeAlias

import numpy as np

from daskmix.core.arrays import LARGEST_VALUE, Floats
from daskmix.core.design import Numeric
from daskmix.core.errors import DataError
from daskmix.core.tile import Tile
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.covariates import Categories
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.schema.columns import make_coded
from daskmix.data.schema.names import quote
from daskmix.data.schema.table import element_names
from daskmix.data.source import Kind, Schema

Row: TypeAlias = Mapping[str, Any]
"""A JSON object from a client. Until it is checked, its values can be anything."""

_NUMBERS = {int, float, bool, type(None)}
_LEVELS = {str, *_NUMBERS}
_WANTED: dict[Kind, str] = {
    "numeric": "a number",
    "categorical": "one of its levels",
    "datetime": "a date such as 2024-01-31 or 2024-01-31T18:00",
}


def input_columns(schema: Schema) -> dict[str, list[str]]:
    """The keys of each input that prediction needs. One that came as an array goes by its name."""
    found = {}
    for each in schema.inputs:
        if each.predicts and each.name in schema.remembered:
            keys = element_names(each.name, schema.width_of(each)) if each.ndim else [each.name]
            found[each.name] = schema.remembered[each.name] or keys
    return found


def kinds_of(schema: Schema) -> dict[str, Kind]:
    """The columns that a row must have."""
    kinds: dict[str, Kind] = {
        name: "categorical" if name in schema.coded else "numeric" for name in schema.features
    }
    for name, keys in input_columns(schema).items():
        kinds |= dict.fromkeys(keys, "categorical" if schema.declared[name].labels else "numeric")
    return kinds | dict(zip(schema.covariates, schema.kinds, strict=True))


def block_of(rows: Sequence[Row], schema: Schema) -> Block:
    """Null is a missing value. An absent column is an error, as it is often a misspelling."""

    def column(name: str, kind: Kind) -> Any:
        try:
            return _READERS[kind]([row[name] for row in rows])
        except (LookupError, TypeError, ValueError, OverflowError):
            for number, row in enumerate(rows):
                _check(row, number, name, kind)
            raise

    features = np.empty((len(schema.numeric), len(rows)))
    for place, name in enumerate(schema.numeric):
        features[place] = column(name, "numeric")
    inputs = {
        name: column(keys[0], "categorical")
        if schema.declared[name].labels
        else np.array([column(key, "numeric") for key in keys]).T
        for name, keys in input_columns(schema).items()
    }
    return Block(
        features.T,
        tuple(map(column, schema.covariates, schema.kinds)),
        inputs=inputs,
        coded=tuple(column(name, "categorical") for name in schema.coded),
    )


def _numbers(cells: list[Any]) -> Floats:
    if not _NUMBERS.issuperset(map(type, cells)):
        raise TypeError
    return np.array(cells, np.float64)


def _levels(cells: list[Any]) -> Coded:
    if not _LEVELS.issuperset(map(type, cells)):
        raise TypeError
    places: dict[Any, int] = {}
    codes = [-1 if cell is None else places.setdefault(cell, len(places)) for cell in cells]
    return make_coded(np.array(codes), places)


def _times(cells: list[Any]) -> Floats:
    return np.array([math.nan if cell is None else _seconds(cell) for cell in cells])


def _seconds(text: str) -> float:
    time = datetime.fromisoformat(text)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


_READERS: dict[Kind, Callable[[list[Any]], Floats | Coded]] = {
    "numeric": _numbers,
    "categorical": _levels,
    "datetime": _times,
}


def _check(row: object, number: int, name: str, kind: Kind) -> None:
    """Say what is wrong with a row's cell, if anything is."""
    if not isinstance(row, dict):
        raise DataError(
            f"row {number:,} is {row!r:.60}; send an object with a value for each column, "
            "or a list of such objects"
        )
    if name not in row:
        raise DataError(
            f"row {number:,} lacks the column {name!r} (it has {quote(row) or 'none':.200}); "
            "add it, with null if its value is missing"
        )
    try:
        _READERS[kind]([row[name]])
    except OverflowError:
        raise DataError(f"column {name!r} is too large at row {number:,}") from None
    except (TypeError, ValueError):
        raise DataError(
            f"column {name!r} holds {row[name]!r:.60} at row {number:,}, where {_WANTED[kind]} "
            "is needed, or null"
        ) from None


class RowEncoder:
    """Gives the tile that ``Encoding`` would give for one complete, valid row, in far less time.

    On one row, each call of NumPy costs more than its work, so this checks the values in Python.
    Any other row gives None. ``block_of`` and ``Encoding`` then encode it, or say what is wrong.
    """

    def __init__(self, encoding: Encoding) -> None:
        schema = encoding.schema
        readers = {
            each.name: _level_reader(each, encoding.ignored.get(each.name, ()))
            for each in encoding.coded
        }
        self._features = [(name, readers.get(name, _number)) for name in schema.features]
        self._supports = [
            (allows, [schema.features.index(name) for name in columns] or slice(None))
            for allows, _, columns in encoding.validator.supports
        ]
        kinds = dict(zip(schema.covariates, schema.kinds, strict=True))
        self._numeric = [
            (each, _seconds if kinds[each.name] == "datetime" else _number)
            for each in encoding.covariates
            if not isinstance(each, Categories)
        ]
        categorical = [each for each in encoding.covariates if isinstance(each, Categories)]
        self._categorical = [(each.name, _level_reader(each)) for each in categorical]
        self._levels = tuple(len(each.levels) for each in categorical)
        self._prepared, self._has_inputs = encoding.prepared, bool(input_columns(schema))

    def __call__(self, row: Row) -> Tile | None:
        if self._has_inputs:
            return None
        numeric: list[float] = []
        try:
            features = [read(row[name]) for name, read in self._features]
            codes = [read(row[name]) for name, read in self._categorical] if self._levels else None
            for covariate, read in self._numeric:
                value = read(row[covariate.name])
                if isinstance(covariate, Numeric):
                    numeric.append((value - covariate.centre) / covariate.scale)
                else:
                    numeric += covariate.encode(np.array([value], float)).ravel().tolist()
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        tile = Tile(np.array(features, float)[:, None])
        for allows, places in self._supports:
            if not allows(tile.x[places]).all():
                return None
        if numeric:
            tile.covariates = np.array(numeric)[:, None]
        if codes:
            tile.codes, tile.levels = np.array(codes)[:, None], self._levels
        return tile if self._prepared is None else self._prepared(tile)


def _number(value: float) -> float:
    if not -LARGEST_VALUE < value < LARGEST_VALUE:  # anything but a number raises TypeError
        raise ValueError
    return value


def _level_reader(column: Categories, ignored: Container[object] = ()) -> Callable[[Any], float]:
    return {level: at for at, level in enumerate(column.levels) if level not in ignored}.__getitem__
