"""From log joint densities to responsibilities and labels. A thread takes a row at a time."""

import math
from functools import cache
from typing import Any

import cupy
from numba import float64

from daskmix.core.arrays import Array, Floats
from daskmix.kernels import reference
from daskmix.kernels.cuda.jit import THREADS, WARPS, cuda, kernel, launch, pieces, processors
from daskmix.kernels.cuda.layout import to_host
from daskmix.kernels.cuda.warps import warp_sum

_MOST_COMPONENTS = 256  # each resident thread reserves two numbers for every component


def normalize(
    values: Array, offsets: Floats, weights: Array | None, cutoff: float, by_row: bool
) -> tuple[Array, Floats, float]:
    components, n = values.shape
    if components > _MOST_COMPONENTS:
        return reference.normalize(values, offsets, weights, cutoff, by_row)
    blocks = max(min(pieces(n, THREADS), 12 * processors()), 1)
    parts = cupy.empty((components + 1, blocks * WARPS))
    spare = parts[0, :1]  # stands in for an array that is not used
    log_norm = cupy.empty(n) if by_row else spare
    rows = (spare if weights is None else weights, weights is not None, log_norm, bool(by_row))
    compiled = _normalize(max(1 << (components - 1).bit_length(), 4))
    launch(compiled, blocks, values, cupy.asarray(offsets), float(cutoff), *rows, parts)
    sums = to_host(parts.sum(axis=1))
    return log_norm, sums[:-1], float(sums[-1])


def most_likely(values: Array, offsets: Floats) -> Array:
    labels = cupy.empty(values.shape[1], cupy.int64)
    launch(_most_likely, pieces(len(labels), THREADS), values, cupy.asarray(offsets), labels)
    return labels


@cache
def _normalize(capacity: int) -> Any:
    """For up to ``capacity`` components. Loops of a known length keep a row in registers."""

    def normalize(
        values: Array,
        offsets: Array,
        cutoff: float,
        weights: Array,
        weighted: bool,
        log_norm: Array,
        by_row: bool,
        parts: Array,
    ) -> None:
        components, n = values.shape
        ratios, counts = cuda.local.array(capacity, float64), cuda.local.array(capacity, float64)
        for k in range(capacity):
            counts[k] = 0.0
        total = 0.0
        for row in range(cuda.grid(1), n, cuda.gridsize(1)):
            peak, norm = -math.inf, 0.0
            for k in range(capacity):
                ratios[k] = values[k, row] + offsets[k] if k < components else -math.inf
            for k in range(capacity):
                peak = ratios[k] if ratios[k] > peak else peak
            for k in range(capacity):
                lag = ratios[k] - peak
                ratios[k] = math.exp(lag) if lag > cutoff else 0.0
                norm += ratios[k]
            weight = weights[row] if weighted else 1.0
            factor = weight / norm if norm > 0 else 0.0
            for k in range(capacity):
                if k < components:
                    values[k, row] = ratios[k] * factor
                    counts[k] += ratios[k] * factor
            density = peak + math.log(norm)
            total += weight * density if weight > 0 else 0.0
            if by_row:
                log_norm[row] = density
        for k in range(capacity):
            if k < components:
                parts[k, cuda.grid(1) >> 5] = warp_sum(counts[k])
        parts[components, cuda.grid(1) >> 5] = warp_sum(total)

    return kernel(normalize)


@kernel
def _most_likely(values: Array, offsets: Array, labels: Array) -> None:
    row, peak, label = cuda.grid(1), -math.inf, 0
    if row < len(labels):
        for k in range(len(values)):
            value = values[k, row] + offsets[k]
            if value > peak:
                peak, label = value, k
        labels[row] = label
