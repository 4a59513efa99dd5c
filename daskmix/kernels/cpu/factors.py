"""The distances of complete rows from factor analysers."""

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.kernels.cpu.jit import kernel
from daskmix.kernels.cpu.simd import (
    WIDE,
    fill,
    first_aligned,
    fma,
    load,
    load_first,
    store,
    store_first,
)


def factor_distances(
    x: Floats, means: Floats, loadings: Floats, precisions: Floats, gains: Floats
) -> tuple[Floats, Floats]:
    (components, d, q), n = loadings.shape, x.shape[1]
    distances, scores = np.empty((components, n)), np.empty((components, q, n))
    arrays = map(np.ascontiguousarray, (means, -loadings, precisions, gains))
    _distances(x, *arrays, np.empty((d + q + 3) * WIDE + 8), distances, scores)
    return distances, scores


@kernel
def _distances(
    x: Floats,
    means: Floats,
    negated: Floats,
    precisions: Floats,
    gains: Floats,
    work: Floats,
    distances: Floats,
    scores: Floats,
) -> None:
    (components, d, q), n = negated.shape, x.shape[1]
    block = first_aligned(work)
    z = block + d * WIDE
    for row in range(0, n, WIDE):
        for j in range(d):
            store(work, block + j * WIDE, load_first(x, j * n + row, n - row))
        for k in range(components):
            for f in range(0, q, 4):  # the last four may repeat a factor
                f1, f2, f3 = min(f + 1, q - 1), min(f + 2, q - 1), min(f + 3, q - 1)
                z0 = z1 = z2 = z3 = fill(0.0)
                for j in range(d):
                    c = load(work, block + j * WIDE) - means[k, j]
                    z0, z1 = fma(c, gains[k, f, j], z0), fma(c, gains[k, f1, j], z1)
                    z2, z3 = fma(c, gains[k, f2, j], z2), fma(c, gains[k, f3, j], z3)
                for i in range(4):
                    store(work, z + (f + i) * WIDE, (z0, z1, z2, z3)[i])
            squares = fill(0.0)
            for f in range(q):
                score = load(work, z + f * WIDE)
                store_first(scores, (k * q + f) * n + row, n - row, score)
                squares = fma(score, score, squares)
            for j in range(d):
                residual = load(work, block + j * WIDE) - means[k, j]
                for f in range(q):
                    residual = fma(load(work, z + f * WIDE), negated[k, j, f], residual)
                squares = fma(residual * precisions[k, j], residual, squares)
            store_first(distances, k * n + row, n - row, squares)
