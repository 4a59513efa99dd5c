"""The kernels for NumPy arrays, compiled by numba. ``reference`` documents each one."""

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
