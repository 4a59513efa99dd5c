"""The few operations on rows that need to be fast, in one version for each kind of array."""

from importlib import import_module
from typing import Any

from daskmix.core.arrays import Array

_BACKENDS = {"numpy": "cpu", "cupy": "cuda"}
_loaded: dict[type, Any] = {}


def kernels_for(array: Array) -> Any:
    """The module whose kernels suit ``array``. All have the functions of ``reference``."""
    kind = type(array)
    if kind not in _loaded:
        backend = _BACKENDS.get(kind.__module__.partition(".")[0], "reference")
        _loaded[kind] = import_module(f"daskmix.kernels.{backend}")
    return _loaded[kind]
