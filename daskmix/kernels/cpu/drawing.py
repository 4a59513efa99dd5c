"""Drawing many random rows."""

from itertools import pairwise
from typing import Any

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.kernels.cpu.jit import kernel

_MANY = 2**13


def normals(rng: np.random.Generator, lines: int, rows: int) -> Floats:
    """``rng.standard_normal``. numba's version gives the same values in a third of the time."""
    # Only ``sample`` uses SFC64. A summary's few draws would not repay the compilation.
    if lines * rows < _MANY or not isinstance(rng.bit_generator, np.random.SFC64):
        return rng.standard_normal((lines, rows))
    _normals(rng, out := np.empty(lines * rows))
    return out.reshape(lines, rows)


def members_of(labels: Integers, count: int) -> list[Integers]:
    """For each label, the rows that have it."""
    order, ends = np.empty_like(labels), np.zeros(count + 1, np.int64)
    _sort(labels, order, ends)
    return [order[a:b] for a, b in pairwise([0, *ends[: count - 1].tolist(), len(order)])]


@kernel
def _normals(rng: Any, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = rng.standard_normal()


@kernel
def _sort(labels: Integers, order: Integers, ends: Integers) -> None:
    for label in labels:
        ends[np.uint64(label + 1)] += 1
    for k in range(1, len(ends)):
        ends[k] += ends[k - 1]
    for row in range(len(labels)):
        own = np.uint64(labels[row])
        order[np.uint64(ends[own])] = row
        ends[own] += 1


@kernel
def put_rows(out: Floats, rows: Integers, values: Floats) -> None:
    """``out[rows] = values.T``, for (d, rows) values."""
    for i in range(len(rows)):
        for j in range(len(values)):
            out[np.uint64(rows[i]), j] = values[j, i]
