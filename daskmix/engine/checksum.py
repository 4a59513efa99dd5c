"""A checksum of every value and its place, which adds over tiles however the rows are cut."""

import zlib

import numpy as np
from numpy.typing import NDArray

from daskmix.core.arrays import Array, Floats
from daskmix.core.row_inputs import COMPONENT_LABELS
from daskmix.data.block import Block, Coded
from daskmix.kernels import kernels_for

_ODD = np.uint64(0xD6E8FEB86659FD93)


def checksum(block: Block, start: int) -> int:
    """The checksums of the parts of a source add up to that of the whole, modulo 2 ** 64."""
    rows = scramble(np.arange(start, start + len(block), dtype=np.uint64))
    # Stored checkpoints are found by the checksum, so these columns and their order stay.
    labels = map(block.inputs.get, COMPONENT_LABELS)
    inputs = sorted(block.inputs.keys() - COMPONENT_LABELS.keys())
    rows += np.uint64(zlib.crc32(" ".join(inputs).encode()))
    others = *block.covariates, block.weights, *labels, *block.coded, *map(block.inputs.get, inputs)
    for column in (block.features, *others):
        if column is not None:
            bits = _numbers(column).reshape(len(block), -1).view(np.uint64)
            bits += scramble(np.arange(1, bits.shape[1] + 1, dtype=np.uint64))
            rows += np.einsum("ij->i", scramble(bits))
        scramble(rows)
    return int(rows.sum())


def _numbers(column: Array | Coded) -> Floats:
    """A new float64 array. Levels count by name, since each block has its own codes."""
    if isinstance(column, Coded):
        names = [zlib.crc32(str(level).encode(errors="replace")) for level in column.levels]
        return np.array([*names, -1], np.float64)[column.codes]
    return np.array(kernels_for(column).to_host(column), np.float64, order="C")


def scramble(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Spread each bit of a word over all of it, in place. No two words give the same result."""
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= _ODD
    bits ^= bits >> np.uint64(32)
    return bits
