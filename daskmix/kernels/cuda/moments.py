"""Weighted moments about each component's anchor. A warp serves one component, 4 rows a step."""

from functools import cache
from typing import Any

import cupy
import numpy as np
from numba import float64

from daskmix.core.arrays import Array, Floats
from daskmix.kernels import reference
from daskmix.kernels.cuda.jit import THREADS, WARPS, cuda, kernel, launch, pieces, processors
from daskmix.kernels.cuda.layout import to_host
from daskmix.kernels.cuda.warps import ALL_LANES, can_multiply, multiply_add, quad_sum


def moments(x: Array, weights: Array, anchors: Floats) -> Floats:
    (components, groups, size), (d, n) = anchors.shape, x.shape
    cross = size > 1
    if cross and (groups > 1 or not can_multiply(d)):
        return reference.moments(x, weights, anchors)
    octets = pieces(d, 8) if cross else min(pieces(d, 8), 4)
    panels, teams = pieces(d, 8 * octets), pieces(components, WARPS)
    ways = max(WARPS // components, 1)  # spare warps share a component's rows
    blocks = processors() * (12 if octets <= 4 else 2)
    slices = max(min(blocks // (teams * panels), n // 512), 1)
    origins = np.zeros((components, 8 * octets * panels))
    origins[:, :d] = anchors.reshape(components, d)
    parts = cupy.zeros((slices * ways, *origins.shape, 2 + (8 * octets if cross else 1)))
    x, weights = cupy.ascontiguousarray(x), cupy.ascontiguousarray(weights)
    grid = (teams, slices, panels)
    launch(_moments(octets, cross), grid, x, weights, cupy.asarray(origins), ways, parts)
    sums = to_host(parts.sum(axis=0))[:, :d].reshape(components, groups, size, -1)
    out = np.zeros((components, groups, size + 1, size + 1))
    out[..., 0, 0], out[..., 1:, :] = sums[..., 0, 0], sums[..., 1 : size + 2]
    return np.where(np.tri(size + 1, dtype=bool), out, out.mT)


@cache
def _moments(octets: int, cross: bool) -> Any:
    """For each feature: the sum of the weights, of the values, and of its lower products."""
    features, span = 8 * octets, 256 if octets == 1 else 128 if octets <= 4 else 64
    pitch = span + 4  # spreads the quads of a warp over the banks of shared memory

    def moments(x: Array, weights: Array, origins: Array, ways: int, parts: Array) -> None:
        (d, n), thread = x.shape, cuda.threadIdx.x
        warp, lane = thread >> 5, thread & 31
        quad, member, top = lane >> 2, lane & 3, cuda.blockIdx.z * features
        k, way = divmod(cuda.blockIdx.x * WARPS + warp, ways)
        busy = k < len(weights)
        values = cuda.shared.array((features, pitch), float64)
        staged = cuda.shared.array((WARPS, span), float64)
        origin, centred = cuda.local.array(octets, float64), cuda.local.array(octets, float64)
        scaled, linear = cuda.local.array(octets, float64), cuda.local.array(octets, float64)
        s = cuda.local.array((octets, octets, 2), float64)  # the (8, 8) blocks of products
        count = 0.0
        for i in range(octets):
            origin[i], linear[i] = origins[k, top + 8 * i + quad] if busy else 0.0, 0.0
            for j in range(octets):
                s[i, j, 0] = s[i, j, 1] = 0.0
        for first in range(cuda.blockIdx.y * span, n, cuda.gridDim.y * span):
            for turn in range(features * span // THREADS):
                j, r = turn * (THREADS // span) + thread // span, thread % span
                inside = top + j < d and first + r < n
                values[j, r] = x[top + j, np.uint64(first + r)] if inside else 0.0
            for turn in range(span // 32):
                r = 32 * turn + lane
                inside = busy and first + r < n
                staged[warp, r] = weights[np.uint64(k), np.uint64(first + r)] if inside else 0.0
            cuda.syncthreads()
            step = np.uint32(4 * way + member)
            while busy and step < span:
                weight = staged[warp, step]
                if octets == 1 or cuda.any_sync(ALL_LANES, weight != 0):
                    count += weight
                    for i in range(octets):
                        centred[i] = values[8 * i + quad, step] - origin[i]
                        scaled[i] = weight * centred[i]
                        linear[i] += scaled[i]
                        if not cross:
                            s[i, i, 0] += scaled[i] * centred[i]
                    for i in range(octets):  # an even line of blocks goes with the one below it
                        for j in range(octets if cross else 0):
                            if i % 2 == 0 and i + 1 < octets and j <= i:
                                four = s[i, j, 0], s[i, j, 1], s[i + 1, j, 0], s[i + 1, j, 1]
                                four = multiply_add((scaled[i], scaled[i + 1]), centred[j], four)
                                s[i, j, 0], s[i, j, 1], s[i + 1, j, 0], s[i + 1, j, 1] = four
                            elif j == i or (i % 2 == 0 and j < i):
                                two = s[i, j, 0], s[i, j, 1]
                                s[i, j, 0], s[i, j, 1] = multiply_add((scaled[i],), centred[j], two)
                step = np.uint32(step + 4 * ways)
            cuda.syncthreads()
        if not busy:
            return
        count = quad_sum(count)
        for i in range(octets):
            out = parts[cuda.blockIdx.y * ways + way, k, top + 8 * i + quad]
            out[0], out[1] = count, quad_sum(linear[i])
            if not cross:
                out[2] = quad_sum(s[i, i, 0])
            for j in range(octets):
                if cross and j <= i:
                    at = 2 + 8 * j + 2 * member
                    out[at], out[at + 1] = s[i, j, 0], s[i, j, 1]

    return kernel(moments, 64 if octets == 1 else 128 if octets <= 4 else 255)
