"""The kernels for CuPy arrays, compiled by numba-cuda. ``interface`` documents each one.

Every sum is taken in a fixed order, without atomics, so that results repeat to the last bit.
"""

from typing import Any

from daskmix.kernels import reference
from daskmix.kernels.cuda.distances import squared_distances
from daskmix.kernels.cuda.layout import feature_major, to_host
from daskmix.kernels.cuda.moments import moments
from daskmix.kernels.cuda.normalize import most_likely, normalize
from daskmix.kernels.cuda.tables import group_sums, log_factorials

__all__ = [
    "feature_major",
    "group_sums",
    "log_factorials",
    "moments",
    "most_likely",
    "normalize",
    "squared_distances",
    "to_host",
]


def __getattr__(name: str) -> Any:
    """The reference stands in for any kernel that has no version here."""
    return getattr(reference, name)
