"""The few operations on rows that need to be fast, in one version for each kind of array."""

from importlib import import_module
from typing import cast

from daskmix.core.arrays import Array
from daskmix.kernels.interface import Kernels

_BACKENDS = {"numpy": "cpu", "cupy": "cuda"}
_loaded: dict[type, Kernels] = {}


def kernels_for(array: Array) -> Kernels:
    """The kernels that suit ``array``, whether it is NumPy's, CuPy's or another library's."""
    kind = type(array)
    if kind not in _loaded:
        backend = _BACKENDS.get(kind.__module__.partition(".")[0], "reference")
        _loaded[kind] = cast(Kernels, import_module(f"daskmix.kernels.{backend}"))
    return _loaded[kind]
