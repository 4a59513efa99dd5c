"""The one encoder of Python values as JSON values, and its dialects.

``JsonEncoder`` gives plain lists and objects, as in a model file. ``json_values`` is for results
that other programs read. ``ExactEncoder`` keeps every type and bit, for checkpoints and streams.
"""

import base64
import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, timedelta
from enum import Enum
from functools import cache
from typing import Any, Literal

import numpy as np

from daskmix.core.protocols import Term
from daskmix.core.statistics import Statistics


class JsonEncoder:
    """Makes values that ``json.dumps`` accepts. A dialect overrides ``convert``."""

    def __call__(self, value: object) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        if isinstance(value, list):
            return [self(each) for each in value]
        return self.convert(value)

    def convert(self, value: Any) -> Any:
        """Encode a value of a kind that JSON lacks, or a mapping."""
        if isinstance(value, Mapping):
            return {str(key): self(each) for key, each in value.items()}
        if isinstance(value, tuple):
            return [self(each) for each in value]
        if isinstance(value, Enum):
            return self(value.value)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        array = np.asarray(value)
        items = array.tolist()
        if array.dtype.kind in "biuf" and np.isfinite(array).all():
            return items
        return value if type(items) is type(value) else self(items)


class _ResultEncoder(JsonEncoder):
    def convert(self, value: Any) -> Any:
        if is_dataclass(value):
            return {each.name: self(getattr(value, each.name)) for each in fields(value)}
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(value, pandas.DataFrame):
            # pandas' own JSON would round small p-values and variances to zero.
            return self(value.reset_index().to_dict("records"))
        if pandas and (value is pandas.NaT or value is pandas.NA):
            return None
        if isinstance(value, float) and not math.isfinite(value):
            return None
        if isinstance(value, date | timedelta) and hasattr(value, "isoformat"):
            return value.isoformat()
        return super().convert(value)


def json_values(value: object) -> Any:
    """Encode a result. A table becomes a list of rows, and NaN or infinity becomes None."""
    return _ResultEncoder()(value)


class ExactEncoder(JsonEncoder):
    """Every JSON object names the kind of value that it stands for. ``decode_exact`` reads it."""

    def convert(self, value: Any) -> Any:
        if type(value) is float:
            return value
        if isinstance(value, Term) or is_dataclass(value):
            return self.record(value)
        if isinstance(value, tuple):
            return {"tuple": self(list(value))}
        if isinstance(value, Mapping):
            return {"mapping": self(list(value.items()))}
        if isinstance(value, set | frozenset):
            return {"set": sorted(map(repr, value))}
        array = np.asarray(value)
        if array.dtype.hasobject:
            return {"object": self(array.tolist()) if array.ndim else repr(value)}
        # The layout is kept, because it decides how BLAS rounds.
        order: Literal["C", "F"] = "F" if np.isfortran(array) else "C"
        return {
            "array": base64.b64encode(array.tobytes(order)).decode(),
            "dtype": array.dtype.str,
            "shape": array.shape if isinstance(value, np.ndarray) or array.ndim else None,
            "order": order,
        }

    def record(self, value: object) -> Any:
        """Encode a term or a dataclass under its class's name, which omits the module."""
        if isinstance(value, Term):
            return {"term": _name(type(value)), "state": self(value.state())}
        items = {name: self(getattr(value, name)) for name in attributes_of(value)}
        return {"class": _name(type(value)), "fields": items}


encode_exact = ExactEncoder()


def decode_exact(value: Any) -> Any:
    """The value that ``encode_exact`` was given. It imports nothing, and calls no constructor."""
    if isinstance(value, list):
        return [decode_exact(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "tuple" in value:
        return tuple(decode_exact(value["tuple"]))
    if "mapping" in value:
        return dict(decode_exact(value["mapping"]))
    if "array" in value:
        flat = np.frombuffer(base64.b64decode(value["array"]), value["dtype"])
        shape, order = value["shape"], value["order"]
        return flat[0] if shape is None else flat.reshape(shape, order=order).copy(order)
    statistics = {_name(each): each for each in _with_subclasses(Statistics)}
    kind = statistics.get(value["class"]) or _dataclass(value["class"], frozenset(value["fields"]))
    record: object = object.__new__(kind)
    for name, item in value["fields"].items():
        object.__setattr__(record, name, decode_exact(item))
    return record


def attributes_of(record: Any) -> list[str]:
    """The fields of a dataclass or its instance. A kind of statistics may add slots of its own."""
    kinds = (record if isinstance(record, type) else type(record)).__mro__
    slots = (name for kind in kinds for name in vars(kind).get("__slots__", ()))
    return sorted({*(each.name for each in fields(record)), *slots} - {"__weakref__"})


def _name(kind: type) -> str:
    own = kind.__module__.partition(".")[0] == "daskmix"
    return kind.__qualname__ if own else f"the user's {kind.__qualname__}"


@cache
def _dataclass(name: str, attributes: frozenset[str]) -> type:
    """The dataclass of daskmix that has this name and these fields."""
    modules = (each for path, each in sys.modules.copy().items() if path.startswith("daskmix."))
    kinds: set[type] = {k for each in modules if isinstance(k := vars(each).get(name), type)}
    (kind,) = (k for k in kinds if is_dataclass(k) and attributes == set(attributes_of(k)))
    return kind


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield from _with_subclasses(child)
