"""From log joint densities to responsibilities and labels."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from daskmix.core.arrays import Floats, Integers
from daskmix.kernels.cpu.jit import kernel, subroutine
from daskmix.kernels.cpu.simd import (
    WIDE,
    Lanes,
    biased_exponent,
    fill,
    first_aligned,
    fma,
    if_greater,
    keep_first,
    load,
    load_first,
    low_bits_to_exponent,
    nonzero_bits,
    prefetch,
    store,
    store_first,
    total,
)

_TO_INTEGER = 1.5 * 2**52 + 1023  # adding it leaves the biased, rounded value in the low bits
_TAYLOR = Polynomial([1 / math.factorial(power) for power in range(2, 20)])
_TAIL = _TAYLOR.convert(kind=Chebyshev, domain=[-0.3466, 0.3466]).truncate(9)  # economised
_EXP_SERIES = (*_TAIL.convert(kind=Polynomial).coef[::-1].tolist(), 1.0, 1.0)
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_FOLLOWED = 32  # runs of memory that the processor fetches ahead by itself
_LOWEST = -np.finfo(np.float64).max
_NONE = np.empty(0)


def normalize(
    values: Floats, offsets: Floats, weights: Floats | None, cutoff: float, by_row: bool
) -> tuple[Floats, Floats, float]:
    log_norm, counts = np.empty(values.shape[1]) if by_row else _NONE, np.empty(len(values))
    work = np.zeros(2 * len(values) * WIDE + 8)
    weights = _NONE if weights is None else weights
    return log_norm, counts, _normalize(values, offsets, weights, cutoff, work, log_norm, counts)


def most_likely(values: Floats, offsets: Floats) -> Integers:
    labels = np.empty(values.shape[1])
    _most_likely(values, offsets, labels)
    return labels.astype(np.int64)


@subroutine
def _exp(x: Lanes) -> Lanes:
    """exp(x) = 2^m exp(r), with |r| <= log(2) / 2. As good as x itself, for -708 < x <= 0."""
    shifted = fma(x, 1 / math.log(2), _TO_INTEGER)
    m = shifted - _TO_INTEGER
    r = fma(m, -math.log(2), x)
    series = fill(_EXP_SERIES[0])
    for i in range(1, len(_EXP_SERIES)):
        series = fma(series, r, _EXP_SERIES[i])
    return series * low_bits_to_exponent(shifted)


@subroutine
def logarithm_of(x: Lanes) -> Lanes:
    """log(x) = m log(2) + 2 atanh(s), with s = (x - 2^m) / (x + 2^m), for x > 0."""
    m = biased_exponent(x * math.sqrt(2)) - 1023.0
    power = low_bits_to_exponent(m + _TO_INTEGER)
    s = (x - power) / (x + power)
    series = fma(s * s, _ATANH_SERIES[0], _ATANH_SERIES[1])
    for i in range(2, len(_ATANH_SERIES)):
        series = fma(series, s * s, _ATANH_SERIES[i])
    return fma(m, math.log(2), series * s)


@kernel
def _normalize(
    values: Floats,
    offsets: Floats,
    weights: Floats,
    cutoff: float,
    work: Floats,
    log_norm: Floats,
    counts: Floats,
) -> float:
    components, n = values.shape
    block = first_aligned(work)
    sums, near = block + components * WIDE, np.empty(components, np.int64)
    log_likelihood, product = fill(0.0), fill(1.0)
    plain = not len(weights) and not len(log_norm)
    for row in range(0, n, WIDE):
        left = n - row
        peak = fill(_LOWEST)
        for k in range(components):
            for line in range(0, WIDE if components > _FOLLOWED else 0, 8):
                prefetch(values, (k + 12) * n + row + line)
            value = load_first(values, k * n + row, left) + offsets[k]
            store(work, block + k * WIDE, value)
            peak = if_greater(value, peak, value, peak)
        norm, count = fill(0.0), 0
        for k in range(components):
            lag = load(work, block + k * WIDE) - peak
            # Among many components, most are either a row's best or far from it.
            ratio, kept = if_greater(lag, cutoff, 1.0, 0.0), 1
            if components < 16 or nonzero_bits(if_greater(lag, cutoff, lag, 0.0)):
                ratio = if_greater(lag, cutoff, _exp(if_greater(lag, cutoff, lag, cutoff)), 0.0)
            else:
                store_first(values, k * n + row, left, fill(0.0))
                kept = nonzero_bits(ratio) != 0
            store(work, block + count * WIDE, ratio)
            near[np.uint64(count)], norm, count = k, norm + ratio, count + kept
        weight = load_first(weights, row, left) if len(weights) else keep_first(fill(1.0), left)
        factor = if_greater(norm, 0.0, weight / norm, 0.0)
        for i in range(count):
            k, ratio = near[i], load(work, block + i * WIDE) * factor
            store_first(values, k * n + row, left, ratio)
            store(work, sums + k * WIDE, load(work, sums + k * WIDE) + ratio)
        density = if_greater(norm, 0.0, peak, -np.inf)
        product = product * if_greater(weight, 0.0, norm, 1.0) if plain else norm
        # Norms lie between 1 and K, so unweighted rows share one logarithm among 32.
        if not plain or row & (31 * WIDE) == 0 or left <= WIDE:
            logarithm = if_greater(product, 0.0, logarithm_of(product), 0.0)
            if plain:
                log_likelihood, product = log_likelihood + logarithm, fill(1.0)
            else:
                density = density + logarithm
        if len(log_norm):
            store_first(log_norm, row, left, density)
        log_likelihood = log_likelihood + if_greater(weight, 0.0, density * weight, 0.0)
    for k in range(components):
        counts[k] = total(load(work, sums + k * WIDE))
    return total(log_likelihood)


@kernel
def _most_likely(values: Floats, offsets: Floats, labels: Floats) -> None:
    components, n = values.shape
    for row in range(0, n, WIDE):
        peak, label = fill(-np.inf), fill(0.0)
        for k in range(components):
            value = load_first(values, k * n + row, n - row) + offsets[k]
            label = if_greater(value, peak, float(k), label)
            peak = if_greater(value, peak, value, peak)
        store_first(labels, row, n - row, label)
