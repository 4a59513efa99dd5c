"""The two steps by which Student's t differs from the Gaussian."""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel
from daskmix.kernels.cpu.layout import aligned_empty
from daskmix.kernels.cpu.normalize import logarithm_of
from daskmix.kernels.cpu.simd import WIDE, fill, fma, if_greater, load_first, store_first, total


def stretch(ratios: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    logs, scaled = aligned_empty(*ratios.shape), aligned_empty(*ratios.shape)
    _stretch(ratios, np.ascontiguousarray(slopes), logs, scaled)
    return logs, scaled


def damp(responsibilities: Floats, stretches: Floats, logs: Floats) -> tuple[Floats, Floats]:
    weights, sums = aligned_empty(*responsibilities.shape), np.empty(len(responsibilities))
    _damp(responsibilities, stretches, logs, weights, sums)
    return weights, sums


@kernel
def _stretch(ratios: Floats, slopes: Floats, logs: Floats, scaled: Floats) -> None:
    n = ratios.shape[1]
    for k in range(len(ratios)):
        for row in range(0, n, WIDE):
            at, left = k * n + row, n - row
            value = load_first(ratios, at, left) + 1.0
            log = logarithm_of(if_greater(value, 1e300, 1e300, value))
            store_first(ratios, at, left, value)
            store_first(logs, at, left, log)
            store_first(scaled, at, left, log * slopes[k])


@kernel
def _damp(
    responsibilities: Floats, stretches: Floats, logs: Floats, weights: Floats, sums: Floats
) -> None:
    n = responsibilities.shape[1]
    for k in range(len(responsibilities)):
        products = fill(0.0)
        for row in range(0, n, WIDE):
            at, left = k * n + row, n - row
            own = load_first(responsibilities, at, left)
            store_first(weights, at, left, own / load_first(stretches, at, left))
            products = fma(own, load_first(logs, at, left), products)
        sums[k] = total(products)
