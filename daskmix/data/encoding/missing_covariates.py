"""Keeping the rows that lack a covariate, for a gate that averages over it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Flags
from daskmix.core.design import lacking_key
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.covariates import Categories, filled
from daskmix.data.source import Schema


def with_absent(block: Block, schema: Schema, absent: Collection[str]) -> Block:
    """A block that lacks some covariates, with a column of missing values for each."""
    given, rows = iter(block.covariates), len(block)
    blanks = {"categorical": Coded(np.full(rows, -1), ())}
    columns = (
        blanks.get(kind, np.full(rows, np.nan)) if name in absent else next(given)
        for name, kind in zip(schema.covariates, schema.kinds, strict=True)
    )
    return replace(block, covariates=tuple(columns))  # type: ignore[arg-type]


def flag_missing(
    block: Block, schema: Schema, covariates: Sequence[Any], names: Collection[str]
) -> tuple[Block, dict[str, Flags]]:
    """Give the named covariates any valid value where they are missing, and flag those rows."""
    firsts = {each.name: each.levels[0] for each in covariates if isinstance(each, Categories)}
    columns, flags = list(block.covariates), {}
    for at, name in enumerate(schema.covariates):
        column = columns[at]
        lacking = column.codes < 0 if isinstance(column, Coded) else np.isnan(column)
        if name in names and lacking.any():
            flags[lacking_key(name)] = lacking
            if isinstance(column, Coded):
                columns[at] = filled(column, firsts[name])
            else:
                columns[at] = np.where(lacking, 0.0, column)
    return replace(block, covariates=tuple(columns)), flags
