"""Learning an encoding from a stream's sample, and telling when the old one will not do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.core.data_summary import DataSummary
from daskmix.core.errors import DataError
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.covariates import (
    Basis,
    Categories,
    Knots,
    Periodic,
    Spline,
    sorted_levels,
)
from daskmix.data.encoding.encoder import Covariate, Encoding
from daskmix.data.encoding.levels import NO_LEVEL
from daskmix.data.source import Partition, Schema, Source
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.fitting.data_summary import DataSummarizer

_PADDING_WEIGHT = 1e-12  # the weight of a made-up row, against a real one
_MOVED = 0.25  # root mean square change in an encoded column, in its standard deviations


def summarize_block(
    block: Block, schema: Schema, summarizer: DataSummarizer, rng: np.random.Generator
) -> tuple[Encoding, DataSummary]:
    """The summary of a weighted block, which may be too small for a fit."""
    block = _pad(block, schema, summarizer)
    source = Source(schema, [Partition(0, len(block), lambda: block)], True)
    with SourceEngine(source, 0, Progress(False, len(block))) as engine:
        return summarizer(source, engine, rng)


def _pad(block: Block, schema: Schema, summarizer: DataSummarizer) -> Block:
    """Add rows until there are enough for the components, and no column is empty or flat."""
    if (times := -(-2 * summarizer.components // len(block))) > 1:
        block = block[np.arange(times * len(block)) % len(block)]
        block = replace(block, weights=np.divide(block.weights, times))  # type: ignore[arg-type]
    empty = np.isnan(block.features).all(axis=0)
    blank = [column.codes.max() < 0 for column in block.coded]
    splines = {term.name for term in summarizer.terms if isinstance(term, Spline)}
    flat = [
        name in splines and not isinstance(column, Coded) and not np.ptp(column)
        for name, column in zip(schema.covariates, block.covariates, strict=True)
    ]
    if not (empty.any() or any(blank) or any(flat)):
        return block
    own: Any = block[np.r_[: len(block), 0]]
    own.features[-1, empty], own.weights[-1] = 1.0, _PADDING_WEIGHT * own.weights[-1]
    for at in np.flatnonzero(flat):
        own.covariates[at][-1] += 1
    last = Coded(np.r_[np.full(len(block), -1), 0], (NO_LEVEL,))
    pairs = zip(blank, own.coded, strict=True)
    return replace(own, coded=tuple(last if lacks else column for lacks, column in pairs))


def covariate_terms(encoding: Encoding, spline_dfs: Sequence[int]) -> tuple[Basis | str, ...]:
    """The covariates as the user listed them."""
    dfs = iter(spline_dfs)

    def term(covariate: Covariate) -> Basis | str:
        if isinstance(covariate, Knots):
            return Spline(covariate.name, next(dfs))
        return covariate if isinstance(covariate, Periodic) else covariate.name

    return tuple(map(term, encoding.covariates))


def label_names(block: Block, known: Categories | None, own: int, settled: bool) -> tuple[str, ...]:
    """The text label of each of ``own`` components, or None. A new one takes the first free.

    If the components are ``settled``, no order of arrival can tell which is which.
    """
    labels = block.inputs.get(KNOWN_LABELS.name)
    seen = {each for each in labels.levels if isinstance(each, str)} if labels else set()  # type: ignore[union-attr]
    earlier = [each for each in (known.levels if known else ()) if isinstance(each, str)]
    background = {"noise"} if known and len(known.levels) > own else set()
    new = [str(each) for each in sorted_levels(seen - {*earlier, *background})]
    earlier = [each for each in earlier if each not in background]
    if settled and not earlier and 0 < len(new) < own:
        raise DataError(
            f"known_labels holds only {new}, and the model does not say which of its {own} "
            "components those are; set component_names, or use the components' numbers"
        )
    return (*earlier, *new)[:own]


def has_moved(old: Tile, new: Tile) -> bool:
    """Whether two encodings make clearly different columns of the same weighted rows."""
    weights = new.frequencies / new.frequencies.sum()
    for before, after in ((old.x, new.x), (old.covariates, new.covariates)):
        if before is None or after is None:
            continue
        if before.shape != after.shape:
            return True
        before, after = np.nan_to_num(before), np.nan_to_num(after)
        variances = (after - (after @ weights)[:, None]) ** 2 @ weights
        if ((before - after) ** 2 @ weights > _MOVED**2 * variances).any():
            return True
    return False
