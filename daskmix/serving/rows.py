"""From JSON objects to a block of a model's columns."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from daskmix.core.errors import DataError
from daskmix.data.block import Block, Coded
from daskmix.data.schema.columns import make_coded
from daskmix.data.schema.names import quote
from daskmix.data.schema.table import element_names
from daskmix.data.source import Kind, Schema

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


def block_of(rows: Sequence[Any], schema: Schema) -> Block:
    """Null is a gap. A column that is left out is an error, as it is more often a misspelling."""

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


def _numbers(cells: list[Any]) -> Any:
    if not _NUMBERS.issuperset(map(type, cells)):
        raise TypeError
    return np.array(cells, np.float64)


def _levels(cells: list[Any]) -> Coded:
    if not _LEVELS.issuperset(map(type, cells)):
        raise TypeError
    places: dict[Any, int] = {}
    codes = [-1 if cell is None else places.setdefault(cell, len(places)) for cell in cells]
    return make_coded(np.array(codes), places)


def _times(cells: list[Any]) -> Any:
    return np.array([math.nan if cell is None else seconds_of(cell) for cell in cells])


def seconds_of(text: str) -> float:
    time = datetime.fromisoformat(text)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


_READERS: dict[Kind, Callable[[list[Any]], Any]] = {
    "numeric": _numbers,
    "categorical": _levels,
    "datetime": _times,
}


def _check(row: Any, number: int, name: str, kind: Kind) -> None:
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
