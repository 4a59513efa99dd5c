"""Kernels indexed by an integer in each row: category codes and counts."""

import math

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.kernels.cpu.jit import kernel

_BLOCK = 512  # rows
_LISTED = 1024
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(_LISTED)])


def add_lookup(values: Floats, table: Floats, codes: Integers) -> None:
    _add_lookup(values, table, np.atleast_2d(codes))


def group_sums(weights: Floats, basis: Floats, codes: Integers, levels: int) -> Floats:
    out = np.zeros((len(weights), len(basis), levels))
    _group_sums(weights, basis, np.atleast_2d(codes), out)
    return out


def log_factorials(x: Floats) -> Floats:
    out = np.zeros(x.shape[1])
    _log_factorials(x, _LOG_FACTORIALS, out)
    return out


@kernel
def _add_lookup(values: Floats, table: Floats, codes: Integers) -> None:
    for start in range(0, values.shape[1], _BLOCK):
        for line in range(len(codes)):
            for k in range(len(values)):
                for signed in range(start, min(start + _BLOCK, values.shape[1])):
                    row = np.uint64(signed)
                    values[k, row] += table[k, np.uint64(codes[line, row])]


@kernel
def _group_sums(weights: Floats, basis: Floats, codes: Integers, out: Floats) -> None:
    for start in range(0, weights.shape[1], _BLOCK):
        for line in range(len(codes)):
            for k in range(len(weights)):
                for j in range(len(basis)):
                    for signed in range(start, min(start + _BLOCK, weights.shape[1])):
                        row = np.uint64(signed)
                        out[k, j, np.uint64(codes[line, row])] += weights[k, row] * basis[j, row]


@kernel
def _log_factorials(x: Floats, table: Floats, out: Floats) -> None:
    for j in range(len(x)):
        for row in range(len(out)):
            count = x[j, row]
            listed = 0 <= count < _LISTED
            out[row] += table[np.uint64(int(count))] if listed else math.lgamma(count + 1)
