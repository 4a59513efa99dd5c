"""Finding the rows that count, counting missing values, and refusing values that are unusable."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import LARGEST_VALUE, Array, Flags, Floats
from daskmix.core.errors import DataError
from daskmix.core.row_inputs import SUPPORTS, RowInput
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.covariates import with_missing_levels
from daskmix.data.source import Schema
from daskmix.kernels import kernels_for


class Support(NamedTuple):
    """The values that a model can explain: a test of a (d, rows) array, and the same in words."""

    allows: Callable[[Array], Array]
    description: str
    columns: tuple[str, ...] = ()
    """The features that it applies to, if not all."""


class Checked(NamedTuple):
    """The rows of a block that count."""

    x: Array
    block: Block
    gaps: bool
    """Whether any of them has a missing feature."""
    kept: Array | None
    """Their positions in the block, if any row was skipped."""


@dataclass(frozen=True)
class Validator:
    """A row is skipped if it has no feature, has no weight, or lacks another value it needs."""

    schema: Schema
    supports: tuple[Support, ...] = ()

    def __call__(self, block: Block, start: int) -> Checked:
        block = with_missing_levels(block, self.schema)
        kernels = kernels_for(block.features)
        if block.features.shape[1]:
            x, clean = kernels.feature_major(block.features)
        else:
            x, clean = kernels.namespace(block.features).empty((0, len(block))), True
        features, skips, gaps = self.schema.numeric, [], False
        if not clean:
            _refuse_huge(x, "column", features, start)
        lacks_levels = bool(block.coded) and np.min([c.codes for c in block.coded], initial=0) < 0
        if lacks_levels or (not clean and (block.coded or self.schema.predictors)):
            skip, gaps = self._incomplete_rows(x, block)
            skips.append(skip)
        elif not clean:
            missing = _is_missing(x)
            empty = kernels.to_host(missing.all(axis=0))
            in_empty_rows = len(x) * np.count_nonzero(empty)
            gaps = bool(int(kernels.namespace(x).count_nonzero(missing)) > in_empty_rows)
            skips.append(empty)
        for allows, description, names in self.supports if len(features) == x.shape[0] else ():
            own = x[[features.index(name) for name in names]] if names else x
            if not (allowed := allows(own)).all():
                advice = f"it must be {description}"
                _refuse(
                    ~allowed & ~_is_missing(own), own, "column", names or features, start, advice
                )
        for name, column in zip(self.schema.covariates, block.covariates, strict=True):
            if isinstance(column, Coded):
                if column.codes.min(initial=0) < 0:
                    skips.append(column.codes < 0)
            elif (
                not -LARGEST_VALUE < column.min(initial=0) <= column.max(initial=0) < LARGEST_VALUE
            ):
                _refuse_huge(column[None], "covariate", [name], start)
                skips.append(np.isnan(column))
        weights = block.weights
        if weights is not None and not 0 < weights.min(initial=1) <= weights.max(initial=1) < 1e30:
            advice = "weights are frequencies, so they must be finite and not negative"
            bad = (weights < 0) | (weights >= 1e30)
            _refuse(bad[None], weights[None], "the weight", [None], start, advice)
            skips.append(~(weights > 0))
        for each in self.schema.inputs:
            if not each.labels and each.name in block.inputs:
                skips.append(self._check_input(each, x, block, start, skips))
        if not any(skip.any() for skip in skips):
            return Checked(x, block, gaps, None)
        kept = np.flatnonzero(~np.logical_or.reduce(skips))
        return Checked(x.take(kernels.namespace(x).asarray(kept), axis=1), block[kept], gaps, kept)

    def _check_input(
        self, declared: RowInput, x: Array, block: Block, start: int, skips: list[Flags]
    ) -> Flags:
        """Refuse invalid values of an input where they count, and flag the rows that lack it."""
        name, features = declared.name, self.schema.features_of(declared)
        values = np.atleast_2d(np.asarray(block.inputs[name]).T)
        allows, description = SUPPORTS[declared.support]
        tested = slice(None, None, len(features) + 1 if declared.ndim == 2 else 1)
        valid = np.abs(values) < LARGEST_VALUE
        valid[tested] &= allows(values[tested])
        if valid.all():
            return np.zeros(len(block), bool)
        valid |= np.any(skips, axis=0)
        if declared.ndim and len(x):
            own = x[[self.schema.numeric.index(feature) for feature in features]]
            lack = kernels_for(x).to_host(_is_missing(own))
            valid |= lack if declared.ndim == 1 else (lack | lack[:, None]).reshape(values.shape)
        missing = np.isnan(values) & ~valid
        bad = ~valid if declared.missing == "error" else ~valid & ~missing
        _refuse(bad, values, name, [None] * len(values), start, f"it must be {description}")
        return missing.any(axis=0) & (declared.missing == "skip")

    def _incomplete_rows(self, x: Array, block: Block) -> tuple[Flags, bool]:
        """The rows that lack a predictor or all features, and whether others lack any value."""
        schema, lacking = self.schema, [column.codes < 0 for column in block.coded]
        missing = np.vstack([kernels_for(x).to_host(_is_missing(x)), *lacking])
        names = (*schema.numeric, *schema.coded)
        skip = missing[[name not in schema.unmodelled for name in names]].all(axis=0)
        skip |= missing[[name in schema.predictors for name in names]].any(axis=0)
        return skip, bool((missing.any(axis=0) & ~skip).any())


def _is_missing(x: Array) -> Array:
    return kernels_for(x).namespace(x).isnan(x)


def _refuse_huge(values: Array, role: str, names: Sequence[str | None], start: int) -> None:
    advice = "replace it with NaN to treat it as missing"
    huge = (values >= LARGEST_VALUE) | (values <= -LARGEST_VALUE)
    _refuse(huge, values, role, names, start, advice)


def _refuse(
    bad: Array, values: Array, role: str, names: Sequence[str | None], start: int, advice: str
) -> None:
    """Raise for the first row of a (columns, rows) array that is marked as bad, if there is one."""
    if not bad.any():
        return
    row = int(bad.any(axis=0).argmax())
    column = int(bad[:, row].argmax())
    value = float(values[column, row])
    found = f"{value:.15g}"
    if np.isnan(value):
        found = "missing"
    elif np.isinf(value):
        found = "infinite"
    elif abs(value) >= LARGEST_VALUE:
        found = f"too large ({value:g}; the limit is {LARGEST_VALUE:g})"
    elif value < 0:
        found = f"negative ({found})"
    subject = role if names[column] is None else f"{role} {names[column]!r}"
    raise DataError(f"{subject} is {found} at row {start + row:,}; {advice}")


def counted_columns(schema: Schema) -> tuple[str, ...]:
    """The columns, in the order of their counts."""
    return (*schema.numeric, *schema.coded, *schema.covariates)


def row_weights(block: Block) -> Floats:
    """The weight of each row. One whose weight is missing counts once, as a skipped row."""
    if block.weights is None:
        return np.ones(len(block))
    return np.where(np.isnan(block.weights), 1.0, np.asarray(block.weights, np.float64))


def missing_flags(block: Block, kept: Array | None) -> Iterator[Flags]:
    """(rows,) whether each row is skipped, and then whether it lacks each column."""
    skipped = np.full(len(block), kept is not None)
    if kept is not None:
        skipped[kept] = False
    yield skipped
    yield from kernels_for(block.features).to_host(_is_missing(block.features)).T
    for column in (*block.coded, *block.covariates):
        yield column.codes < 0 if isinstance(column, Coded) else np.isnan(column)


def missing_counts(block: Block, kept: Array | None, gaps: bool) -> Floats:
    """The weight of all the rows, and then of those with each of the ``missing_flags``.

    ``kept`` and ``gaps`` are what the validator found.
    """
    counts = np.zeros(2 + block.n_features + len(block.covariates))
    weights = None if block.weights is None else row_weights(block)
    counts[0] = len(block) if weights is None else weights.sum()
    coded = (column for column in block.covariates if isinstance(column, Coded))
    if gaps or kept is not None or any(column.codes.min(initial=0) < 0 for column in coded):
        counts[1:] = [
            np.count_nonzero(flags) if weights is None else weights[flags].sum()
            for flags in missing_flags(block, kept)
        ]
    return counts
