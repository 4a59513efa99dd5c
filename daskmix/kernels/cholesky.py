"""Factoring covariances that may be singular."""

import math

import numpy as np

from daskmix.core.arrays import Flags, Floats
from daskmix.kernels.cpu.jit import kernel

_RELATIVE_FLOOR = 1e-12  # below this share of a variance, what remains of it is rounding error
_LAPACK_FROM = 48


def floored_precision_factors(covariances: Floats, floors: Floats) -> tuple[Floats, Flags]:
    """Factor (K, d, d) covariances, and raise in place those that fall below the (d,) floors.

    The floor is on each feature's variance given the features before it. Returns lower triangular
    W with W C W' = I, and (K, d) flags for the variances that were raised.
    """
    precision_factors, raised = np.zeros(covariances.shape), np.zeros(covariances.shape[:2], bool)
    if len(floors) < _LAPACK_FROM:
        _factor(covariances, floors, precision_factors, raised)
        return precision_factors, raised
    from scipy.linalg import lapack

    for k, covariance in enumerate(covariances):
        lower, failed = lapack.dpotrf(covariance, lower=True)
        least = np.maximum(floors, _RELATIVE_FLOOR * covariance.diagonal())
        if failed or (lower.diagonal() ** 2 < least).any():
            _factor(covariances[k : k + 1], floors, precision_factors[k : k + 1], raised[k : k + 1])
        else:
            precision_factors[k] = lapack.dtrtri(lower, lower=True)[0]
    return precision_factors, raised


@kernel
def _factor(covariances: Floats, floors: Floats, factors: Floats, raised: Flags) -> None:
    d = len(floors)
    for k in range(len(covariances)):
        c, lower, changed = covariances[k], factors[k], False
        for j in range(d):
            pivot = c[j, j]
            for m in range(j):
                pivot -= lower[j, m] * lower[j, m]
            floor = max(floors[j], _RELATIVE_FLOOR * c[j, j])
            raised[k, j] = not pivot >= floor
            changed |= raised[k, j]
            lower[j, j] = math.sqrt(floor if raised[k, j] else pivot)
            # A feature with no variance explains none of the others'.
            for i in range(j + 1, d if pivot > 0 else 0):
                remainder = c[i, j]
                for m in range(j):
                    remainder -= lower[i, m] * lower[j, m]
                lower[i, j] = remainder / lower[j, j]
        for i in range(d if changed else 0):
            for j in range(i + 1):
                product = 0.0
                for m in range(j + 1):
                    product += lower[i, m] * lower[j, m]
                c[i, j] = c[j, i] = product
        for i in range(d):  # invert in place, row by row
            for j in range(i):
                product = 0.0
                for m in range(j, i):
                    product += lower[i, m] * lower[m, j]
                lower[i, j] = -product / lower[i, i]
            lower[i, i] = 1 / lower[i, i]
