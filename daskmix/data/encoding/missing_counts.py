"""Counting the rows that a model skips, and those that lack each column's value."""

from collections.abc import Iterator

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats
from daskmix.data.block import Block, Coded
from daskmix.data.source import Schema
from daskmix.kernels import kernels_for


def counted_columns(schema: Schema) -> tuple[str, ...]:
    """The columns, in the order of their counts."""
    return (*schema.numeric, *schema.coded, *schema.covariates)


def row_weights(block: Block) -> Floats:
    """(rows,) where a row whose weight is missing counts once, as a skipped row."""
    if block.weights is None:
        return np.ones(len(block))
    return np.where(np.isnan(block.weights), 1.0, np.asarray(block.weights, np.float64))


def missing_flags(block: Block, kept: Array | None) -> Iterator[Flags]:
    """(rows,) whether each row is skipped, and then whether it lacks each column."""
    skipped = np.full(len(block), kept is not None)
    if kept is not None:
        skipped[kept] = False
    yield skipped
    kernels = kernels_for(block.features)
    yield from kernels.to_host(kernels.namespace(block.features).isnan(block.features)).T
    for column in (*block.coded, *block.covariates):
        yield column.codes < 0 if isinstance(column, Coded) else np.isnan(column)


def missing_counts(block: Block, kept: Array | None, gaps: bool) -> Floats:
    """The weight of all the rows, and then of those with each of the ``missing_flags``.

    ``kept`` and ``gaps`` are what the validator found.
    """
    counts = np.zeros(2 + block.n_features + len(block.covariates))
    weights = None if block.weights is None else row_weights(block)
    counts[0] = len(block) if weights is None else weights.sum()
    if gaps or kept is not None:
        counts[1:] = [
            np.count_nonzero(flags) if weights is None else weights[flags].sum()
            for flags in missing_flags(block, kept)
        ]
    return counts
