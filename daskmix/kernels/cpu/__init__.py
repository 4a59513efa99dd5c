"""The kernels for NumPy arrays, compiled by numba. ``interface`` documents each one."""

from importlib import import_module

from daskmix.kernels.cpu.distances import squared_distances
from daskmix.kernels.cpu.layout import feature_major, namespace, to_host
from daskmix.kernels.cpu.moments import moments
from daskmix.kernels.cpu.normalize import most_likely, normalize
from daskmix.kernels.cpu.tables import add_lookup, group_sums, log_factorials

__all__ = [
    "add_lookup",
    "feature_major",
    "group_sums",
    "log_factorials",
    "moments",
    "most_likely",
    "namespace",
    "normalize",
    "squared_distances",
    "to_host",
]

HAS_FLOAT32 = True

# Most fits need none of these, and each kernel that is imported adds to the time to start.
_ON_FIRST_USE = {
    "condition_correlated": "missing_patterns",
    "damp": "student",
    "factor_distances": "factors",
    "observed_distances": "missing_diagonal",
    "observed_moments": "missing_diagonal",
    "stretch": "student",
}


def __getattr__(name: str) -> object:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
    return globals()[name]
