"""A checksum of every value and its place, which adds over tiles however the rows are cut."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskmix.core.row_inputs import COMPONENT_LABELS
from daskmix.data.block import Block, Coded
from daskmix.engine.reduction import Answers
from daskmix.engine.scrambling import scramble
from daskmix.engine.tiling import Job
from daskmix.kernels import kernels_for


@dataclass(frozen=True)
class Digesting:
    """Gives the job's answer, and the rows' checksum beside it."""

    job: Job

    @property
    def width(self) -> int:
        return self.job.width

    def __call__(self, block: Block, start: int) -> Answers:
        return Answers([self.job(block, start), checksum(block, start)])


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


def _numbers(column: Any) -> Any:
    """A new float64 array. Levels count by name, since each block has its own codes."""
    if isinstance(column, Coded):
        names = [zlib.crc32(str(level).encode(errors="replace")) for level in column.levels]
        return np.array([*names, -1], np.float64)[column.codes]
    return np.array(kernels_for(column).to_host(column), np.float64, order="C")
