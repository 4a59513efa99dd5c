"""Learning an encoding from a stream's sample, and telling when the old one will not do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.core.data_summary import DataSummary
from daskmix.core.errors import DataError
from daskmix.core.row_inputs import COMPONENT_LABELS, KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.bases import Basis, Knots, Periodic, Spline
from daskmix.data.encoding.covariates import Categories, sorted_levels
from daskmix.data.encoding.encoder import Covariate, Encoding, coded_labels
from daskmix.data.source import Partition, Schema, Source
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.fitting.data_summary import DataSummarizer

_GHOST = 1e-12  # the weight of a made-up row, against a real one
_NO_LEVEL = "(none yet)"
_MOVED = 0.25  # root mean square change in an encoded column, in its standard deviations


def looked_at(
    block: Block, schema: Schema, look: DataSummarizer, rng: np.random.Generator
) -> tuple[Encoding, DataSummary]:
    """The summary of a weighted block, which may be too small for a fit."""
    block = _padded(block, schema, look)
    source = Source(schema, [Partition(0, len(block), lambda: block)], True)
    with SourceEngine(source, 0, Progress(False, len(block))) as engine:
        return look(source, engine, rng)


def _padded(block: Block, schema: Schema, look: DataSummarizer) -> Block:
    """Rows enough for the components, a value in every column, and two under every spline."""
    if (times := -(-2 * look.components // len(block))) > 1:
        block = block[np.arange(times * len(block)) % len(block)]
        block = replace(block, weights=np.divide(block.weights, times))  # type: ignore[arg-type]
    empty = np.isnan(block.features).all(axis=0)
    blank = [column.codes.max() < 0 for column in block.coded]
    splines = {term.name for term in look.terms if isinstance(term, Spline)}
    flat = [
        name in splines and not isinstance(column, Coded) and not np.ptp(column)
        for name, column in zip(schema.covariates, block.covariates, strict=True)
    ]
    if not (empty.any() or any(blank) or any(flat)):
        return block
    own: Any = block[np.r_[: len(block), 0]]
    own.features[-1, empty], own.weights[-1] = 1.0, _GHOST * own.weights[-1]
    for at in np.flatnonzero(flat):
        own.covariates[at][-1] += 1
    last = Coded(np.r_[np.full(len(block), -1), 0], (_NO_LEVEL,))
    pairs = zip(blank, own.coded, strict=True)
    return replace(own, coded=tuple(last if lacks else column for lacks, column in pairs))


def terms_of(encoding: Encoding, spline_dfs: Sequence[int]) -> tuple[Basis | str, ...]:
    """The covariates as the user listed them."""
    dfs = iter(spline_dfs)

    def term(covariate: Covariate) -> Basis | str:
        if isinstance(covariate, Knots):
            return Spline(covariate.name, next(dfs))
        return covariate if isinstance(covariate, Periodic) else covariate.name

    return tuple(map(term, encoding.covariates))


def label_names(block: Block, known: Categories | None, own: int, settled: bool) -> tuple[Any, ...]:
    """The text label of each of ``own`` components, or None. A new one takes the first free.

    If the components are ``settled``, no order of arrival can tell which is which.
    """
    labels = block.inputs.get(KNOWN_LABELS.name)
    seen = {each for each in labels.levels if isinstance(each, str)} if labels else set()  # type: ignore[union-attr]
    held = [each for each in (known.levels if known else ()) if isinstance(each, str)]
    background = {"noise"} if known and len(known.levels) > own else set()
    new = sorted_levels(seen - {*held, *background})
    held = [each for each in held if each not in background]
    if settled and not held and 0 < len(new) < own:
        raise DataError(
            f"known_labels holds only {list(new)}, and the model does not say which of its {own} "
            "components those are; set component_names, or use the components' numbers"
        )
    return (*held, *new)[:own]


def with_old_levels(encoding: Encoding, new: Encoding) -> Encoding:
    """The ``new`` encoding, with any levels of the old one that the sample lacks."""

    def united(old: Any, own: Any) -> Any:
        if not isinstance(own, Categories):
            return own
        order = encoding.schema.selectors.get("orders", {}).get(own.name, ())
        levels = sorted_levels({*own.levels, *old.levels} - {_NO_LEVEL}, order)
        return replace(own, levels=levels or own.levels)

    covariates = tuple(map(united, encoding.covariates, new.covariates))
    labels = {
        name: own if name in COMPONENT_LABELS else united(encoding.labels[name], own)
        for name, own in new.labels.items()
    }
    return replace(
        new,
        covariates=covariates,
        labels=labels,
        coded=tuple(map(united, encoding.coded, new.coded)),
    )


def leniently(encoding: Encoding, block: Block) -> Tile:
    """The block's tile, in which a level that the encoding lacks counts as its first."""
    levels = {c.name: c.levels for c in encoding.covariates if isinstance(c, Categories)}

    def within(column: Any, known: tuple[Any, ...] | None) -> Any:
        if known is None:
            return column
        allowed = set(known)
        return replace(column, levels=tuple(v if v in allowed else known[0] for v in column.levels))

    covariates = map(within, block.covariates, map(levels.get, encoding.schema.covariates))
    coded = map(within, block.coded, (each.levels for each in encoding.coded))
    inputs: dict[str, Any] = {
        name: within(coded_labels(block.inputs[name], name), own)
        for name, own in encoding.label_levels.items()
        if name not in COMPONENT_LABELS
    }
    inputs = {**block.inputs, **inputs}
    return encoding(
        replace(block, covariates=tuple(covariates), inputs=inputs, coded=tuple(coded)), 0
    )


def has_moved(old: Tile, new: Tile) -> bool:
    """Whether two encodings make clearly different columns of the same weighted rows."""
    shares = new.frequencies / new.frequencies.sum()
    for before, after in ((old.x, new.x), (old.covariates, new.covariates)):
        if before is None or after is None:
            continue
        if before.shape != after.shape:
            return True
        before, after = np.nan_to_num(before), np.nan_to_num(after)
        variances = (after - (after @ shares)[:, None]) ** 2 @ shares
        if ((before - after) ** 2 @ shares > _MOVED**2 * variances).any():
            return True
    return False
