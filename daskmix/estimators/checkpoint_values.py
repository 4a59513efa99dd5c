"""Answers as JSON, to the last bit, and digests of whatever decides them."""

import base64
import hashlib
import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from daskmix.core.protocols import Term
from daskmix.core.statistics import Statistics

_ANSWERING = ("daskmix.core.", "daskmix.fitting.", "daskmix.mixture.", "daskmix.estimators.reading")


def plain(value: Any) -> Any:
    """JSON values, in which every dict names the kind of thing that it stands for."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Term):
        return {"term": _name(type(value)), "state": plain(value.state())}
    if is_dataclass(value):
        items = {name: plain(getattr(value, name)) for name in _attributes(value)}
        return {"class": _name(type(value)), "fields": items}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, tuple):
        return {"tuple": plain(list(value))}
    if isinstance(value, Mapping):
        return {"mapping": plain(list(value.items()))}
    if isinstance(value, set | frozenset):
        return {"set": sorted(map(repr, value))}
    array = np.asarray(value)
    if array.dtype.hasobject:
        return {"object": plain(array.tolist()) if array.ndim else repr(value)}
    order: Any = "F" if np.isfortran(array) else "C"  # the layout decides how BLAS rounds
    return {
        "array": base64.b64encode(array.tobytes(order)).decode(),
        "dtype": array.dtype.str,
        "shape": array.shape if isinstance(value, np.ndarray) or array.ndim else None,
        "order": order,
    }


def revived(value: Any) -> Any:
    """The answer that ``plain`` was given. It imports nothing, and calls no constructor."""
    if isinstance(value, list):
        return [revived(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "tuple" in value:
        return tuple(revived(value["tuple"]))
    if "mapping" in value:
        return dict(revived(value["mapping"]))
    if "array" in value:
        flat = np.frombuffer(base64.b64decode(value["array"]), value["dtype"])
        shape, order = value["shape"], value["order"]
        return flat[0] if shape is None else flat.reshape(shape, order=order).copy(order)
    record = object.__new__(_record(value["class"]))
    for name, item in value["fields"].items():
        object.__setattr__(record, name, revived(item))
    return record


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value)).encode()).hexdigest()


def _attributes(record: Any) -> list[str]:
    """A dataclass's fields. A kind of statistics may add slots of its own."""
    slots = (name for kind in type(record).__mro__ for name in vars(kind).get("__slots__", ()))
    return sorted({*(each.name for each in fields(record)), *slots} - {"__weakref__"})


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _record(name: str) -> Any:
    module, _, short = name.partition(":")
    if module.startswith(_ANSWERING) and is_dataclass(kind := vars(sys.modules[module])[short]):
        return kind
    return {_name(each): each for each in _heirs(Statistics)}[name]


def _heirs(kind: Any) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _heirs(child)
