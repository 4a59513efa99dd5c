"""Answers as JSON, to the last bit, and digests of whatever decides them."""

import base64
import hashlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, cast

import numpy as np

from daskmix.core.protocols import Term
from daskmix.core.statistics import Statistics


def _by_name(record: Any) -> Any:
    """Answers serve only the very code that gave them, so a class's present name will do."""
    if isinstance(record, Term):
        return {"term": _name(type(record)), "state": plain(record.state())}
    items = {name: plain(getattr(record, name)) for name in attributes_of(record)}
    return {"class": _name(type(record)), "fields": items}


def plain(value: Any, spell: Callable[[Any], Any] = _by_name) -> Any:
    """JSON values, in which every dict names the kind of thing that it stands for.

    ``spell`` gives those of a term or a dataclass.
    """
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Term) or is_dataclass(value):
        return spell(value)
    if isinstance(value, list):
        return [plain(each, spell) for each in value]
    if isinstance(value, tuple):
        return {"tuple": plain(list(value), spell)}
    if isinstance(value, Mapping):
        return {"mapping": plain(list(value.items()), spell)}
    if isinstance(value, set | frozenset):
        return {"set": sorted(map(repr, value))}
    array = np.asarray(value)
    if array.dtype.hasobject:
        return {"object": plain(array.tolist(), spell) if array.ndim else repr(value)}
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
    record: object = object.__new__(_record(value["class"], frozenset(value["fields"])))
    for name, item in value["fields"].items():
        object.__setattr__(record, name, revived(item))
    return record


def digest(value: Any, spell: Callable[[Any], Any] = _by_name) -> str:
    return hashlib.sha256(json.dumps(plain(value, spell)).encode()).hexdigest()


def attributes_of(record: Any) -> list[str]:
    """The fields of a dataclass or its instance. A kind of statistics may add slots of its own."""
    kinds = (record if isinstance(record, type) else type(record)).__mro__
    slots = (name for kind in kinds for name in vars(kind).get("__slots__", ()))
    return sorted({*(each.name for each in fields(record)), *slots} - {"__weakref__"})


def _name(kind: type) -> str:
    own = kind.__module__.partition(".")[0] == "daskmix"
    return kind.__qualname__ if own else f"the user's {kind.__qualname__}"


def _record(name: str, attributes: frozenset[str]) -> type:
    """The class with this name and these fields: a kind of statistics, or one of daskmix's."""
    statistics = {_name(each): each for each in (Statistics, *_heirs(Statistics))}
    return statistics.get(name) or _own_record(name, attributes)


@cache
def _own_record(name: str, attributes: frozenset[str]) -> type:
    modules = (each for path, each in sys.modules.copy().items() if path.startswith("daskmix."))
    kinds: set[Any] = {k for each in modules if isinstance(k := vars(each).get(name), type)}
    (kind,) = (k for k in kinds if is_dataclass(k) and attributes == set(attributes_of(k)))
    return cast(type, kind)


def _heirs(kind: Any) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _heirs(child)
