"""Kernels indexed by an integer in each row: category codes and counts."""

import cupy
from cupyx.scipy.special import gammaln

from daskmix.core.arrays import Array, Floats
from daskmix.kernels.cuda.jit import WARPS, cuda, kernel, launch, pieces
from daskmix.kernels.cuda.layout import to_host
from daskmix.kernels.cuda.warps import warp_sum


def group_sums(weights: Array, basis: Array, codes: Array, levels: int) -> Floats:
    """Sorting the rows by code lets each sum be taken in a fixed order."""
    order = cupy.argsort(codes := codes.ravel())
    edges = cupy.searchsorted(codes[order], cupy.arange(levels + 1))
    order %= weights.shape[1]
    slices = min(len(codes) // (1024 * levels) + 1, 1024)
    parts = cupy.empty((len(weights), len(basis), levels, slices))
    launch(_group_sums, pieces(parts.size, WARPS), weights, basis, order, edges, parts)
    return to_host(parts.sum(axis=3))


def log_factorials(x: Array) -> Array:
    return gammaln(x + 1).sum(axis=0)


@kernel
def _group_sums(weights: Array, basis: Array, order: Array, edges: Array, parts: Array) -> None:
    """A warp sums one slice of one level's rows."""
    count, size, levels, slices = parts.shape
    rest, j = divmod(cuda.grid(1) >> 5, size)
    rest, level = divmod(rest, levels)
    k, part = divmod(rest, slices)
    if k >= count:
        return
    total, first = 0.0, edges[level] + 32 * part + (cuda.threadIdx.x & 31)
    for place in range(first, edges[level + 1], 32 * slices):
        total += weights[k, order[place]] * basis[j, order[place]]
    parts[k, j, level, part] = warp_sum(total)
