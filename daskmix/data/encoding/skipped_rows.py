"""Telling the user which columns cost a fit its rows."""

from collections.abc import Sequence

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.data.block import Block
from daskmix.data.encoding.validation import counted_columns, missing_flags, row_weights
from daskmix.data.source import Schema

_NOTED_LOSS = 0.1  # of the rows that have features
_MOST_NAMED = 8


def lost_weight(block: Block, kept: Integers | None, schema: Schema) -> float:
    """The weight of the skipped rows that have a feature. The others, such as land on a map of
    the sea, are no loss."""
    if kept is None:
        return 0.0
    flags = missing_flags(block, kept)
    skipped, empty = next(flags), np.ones(len(block), bool)
    for name, lacking in zip((*schema.numeric, *schema.coded), flags, strict=False):
        if name not in schema.unmodelled:
            empty &= lacking
    return float(row_weights(block)[skipped & ~empty].sum())


def _needed(missing: Floats | Sequence[float], schema: Schema) -> dict[str, float]:
    """The weight of the rows that lack each column which no row may lack, the largest first."""
    needed = {*schema.predictors, *schema.covariates} - {
        *schema.selectors.get("missing_levels", ())
    }
    counts = zip(counted_columns(schema), missing[2:], strict=True)
    found = {name: count for name, count in counts if count and name in needed}
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def skipping_causes(missing: Floats | Sequence[float], schema: Schema) -> str:
    """How many rows lack each column that they need, from the ``missing_counts``. A row may lack
    several, and with weights it counts by its weight."""
    needed = _needed(missing, schema)
    causes = [
        f"{name!r} is missing in {count:,.{0 if count >= 1 else 2}f} "
        f"({100 * count / missing[0]:.3g}%)"
        for name, count in list(needed.items())[:_MOST_NAMED]
    ]
    if len(needed) > _MOST_NAMED:
        causes.append(f"{len(needed) - _MOST_NAMED:,} more columns are missing in fewer")
    return ", ".join(causes)


def loss_caution(lost: float, used: float, missing: Floats, schema: Schema) -> str | None:
    """A warning, if the ``lost_weight`` is a large part of what could have been used."""
    if lost < _NOTED_LOSS * (lost + used):
        return None
    kinds = dict(zip(schema.covariates, schema.kinds, strict=True))
    remedy = "fill in the missing values, or leave the column out"
    if any(kinds.get(name) == "categorical" for name in _needed(missing, schema)):
        remedy += (
            ". To keep a missing category as a level of its own, give "
            "gate=dm.Logistic(missing='level') or --missing-covariates level"
        )
    causes = skipping_causes(missing, schema) or "they lack a weight or a per-row input"
    return f"the fit skips {lost / (lost + used):.0%} of the rows with features: {causes}; {remedy}"
