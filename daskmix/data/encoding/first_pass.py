"""The first pass over the data, which checks them, summarises them and draws a uniform sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.data_summary import DataSummary
from daskmix.core.design import SECONDS_A_DAY, Numeric
from daskmix.core.errors import DataError
from daskmix.core.row_inputs import COMPONENT_LABELS, KNOWN_LABELS
from daskmix.core.statistics import Moments
from daskmix.core.tile import join_in_order
from daskmix.data.block import Block, Coded, Level, join_blocks
from daskmix.data.encoding.covariates import (
    MISSING_LEVEL,
    Basis,
    Categories,
    densest_part,
    levelling,
    sorted_levels,
)
from daskmix.data.encoding.encoder import Covariate, Encoding, coded_labels
from daskmix.data.encoding.levels import with_levels_of
from daskmix.data.encoding.skipped_rows import lost_weight
from daskmix.data.encoding.validation import Validator, missing_counts
from daskmix.data.source import Kind, Schema
from daskmix.kernels import kernels_for
from daskmix.row_sampling import RowNumbers

MOST_LEVELS = 2000


@dataclass
class _Levels:
    """The levels of a categorical column that occur."""

    name: str
    seen: frozenset[Level]

    @classmethod
    def of(cls, name: str, column: Coded) -> "_Levels":
        return cls(name, frozenset(column.levels[i] for i in column.used()))

    def __post_init__(self) -> None:
        if len(self.seen) > MOST_LEVELS:
            raise DataError(
                f"{self.name} has more than {MOST_LEVELS:,} levels, which is the limit; "
                "if it is an identifier leave it out, and otherwise group its rare levels"
            )

    def __add__(self, other: "_Levels") -> "_Levels":
        return _Levels(self.name, self.seen | other.seen)


@dataclass
class _Numbers:
    """The least value and the weighted moments of a numeric column."""

    least: float
    moments: Moments

    @classmethod
    def of(cls, column: Floats, weights: Floats | None) -> "_Numbers":
        x, anchor = np.array([column], np.float64), np.full((1, 1, 1), column[0], np.float64)
        weights = np.ones_like(x) if weights is None else np.array([weights], np.float64)
        return cls(float(x.min()), Moments(kernels_for(x).moments(x, weights, anchor), anchor))

    def __add__(self, other: "_Numbers") -> "_Numbers":
        return _Numbers(min(self.least, other.least), self.moments + other.moments)


@dataclass
class PartialSummary:
    """The summary of some blocks, over the rows that count. Summaries add."""

    rows: int
    weight: float
    low: Floats
    high: Floats
    columns: list[Any]
    """The levels or numbers of each covariate and categorical feature, and then of any labels."""
    sample: list[Block]
    missing: Floats
    """The ``missing_counts``, which are of all the rows."""
    lost: float
    """The weight of the rows that have a feature, and were skipped for lack of something else."""

    @property
    def sampled(self) -> int:
        return sum(map(len, self.sample))

    def __add__(self, other: "PartialSummary") -> "PartialSummary":
        missing, lost = self.missing + other.missing, self.lost + other.lost
        if not (self.rows and other.rows):
            return replace(self if self.rows else other, missing=missing, lost=lost)
        return PartialSummary(
            self.rows + other.rows,
            self.weight + other.weight,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            list(map(add, self.columns, other.columns)),
            self.sample + other.sample,
            missing,
            lost,
        )


@dataclass(frozen=True)
class FirstPass:
    """Maps a block to its ``PartialSummary``."""

    validator: Validator
    seed: int
    share: float
    """The fraction of the rows to draw for the sample."""

    @property
    def width(self) -> int:
        return len(self.validator.schema.features)

    def __call__(self, block: Block, start: int) -> PartialSummary:
        x, counted, gaps, kept = self.validator(block, start)
        missing = missing_counts(block, kept, gaps)
        lost = lost_weight(block, kept, self.validator.schema)
        if not len(counted):
            return PartialSummary(0, 0, np.empty(0), np.empty(0), [], [], missing, lost)
        places = RowNumbers(start, len(block), kept).draw(self.seed, self.share)
        kernels, weights, sample = kernels_for(x), counted.weights, counted[places]
        schema = self.validator.schema
        columns = [
            _Levels.of(f"covariate {name!r}", column)
            if isinstance(column, Coded)
            else _Numbers.of(column, weights)
            for name, column in zip(schema.covariates, counted.covariates, strict=True)
        ]
        for name, coded in zip(schema.coded, counted.coded, strict=True):
            columns.append(_Levels.of(f"column {name!r}", coded))
        for name, declared in schema.declared.items():
            if declared.labels and name in counted.inputs:
                columns.append(_Levels.of(name, coded_labels(counted.inputs[name], name)))
        return PartialSummary(
            len(counted),
            len(counted) if weights is None else float(weights.sum(dtype=np.float64)),
            *_extremes(x, gaps),
            columns,
            [replace(sample, features=kernels.to_host(sample.features))] if len(places) else [],
            missing,
            lost,
        )

    def conclude(
        self,
        total: PartialSummary,
        rng: np.random.Generator,
        terms: Sequence[Basis | str],
        previous: Encoding | None,
        known: Callable[[tuple[Level, ...]], tuple[Level, ...]] = tuple,
    ) -> tuple[Encoding, DataSummary]:
        """Make the encoding, or add new levels to a ``previous`` one, and encode the sample.

        ``known`` maps the known labels that occur to the label of each component.
        """
        schema = self.validator.schema
        rest = total.columns[len(schema.covariates) :]
        levels = [sorted_levels(each.seen) for each in rest]
        orders = schema.selectors.get("orders", {})
        coded = tuple(
            Categories(name, sorted_levels(own, orders.get(name, ())))
            for name, own in zip(schema.coded, levels, strict=False)
        )
        labels = {
            each.name: Categories(each.name, known(own) if each.name == KNOWN_LABELS.name else own)
            for each, own in list(zip(rest, levels, strict=True))[len(coded) :]
        }
        blocks = total.sample
        sample = join_blocks([replace(b, features=b.features[:, :0], coded=()) for b in blocks])
        found = schema.covariates, schema.kinds, total.columns, sample.covariates
        plain = tuple(map(partial(_covariate, orders, sample.weights), *found))
        if previous:
            previous = with_levels_of(
                previous, Encoding(self.validator, plain, labels, None, coded)
            )
            labels |= {k: v for k, v in previous.labels.items() if k not in COMPONENT_LABELS}
            coded = previous.coded
        ends = dict(zip(schema.numeric, zip(total.low, total.high, strict=True), strict=True))
        ends |= {each.name: (0, len(each.levels) - 1) for each in coded}
        low, high = np.array([ends[name] for name in schema.features], np.float64).T
        if (empty := low > high).any():
            raise DataError(
                f"column {schema.features[empty.argmax()]!r} has no values; leave it out"
            )
        covariates = previous.covariates if previous else _with_bases(plain, terms, schema, sample)
        validator = self.validator
        if "missing_levels" in schema.selectors:  # elsewhere, a missing value is no unseen level
            having = [c.name for c in covariates if MISSING_LEVEL in getattr(c, "levels", ())]
            validator = replace(validator, schema=levelling(schema, having))
        encoding = Encoding(validator, covariates, labels, None, coded)
        tiles, step = [], len(blocks) // 32 + 1
        while blocks:  # each group's memory serves the next
            tiles.append(encoding(join_blocks(blocks[:step]), 0))
            del blocks[:step]
        tile = join_in_order(tiles, rng.permutation(len(sample)))
        return encoding, DataSummary(
            tile,
            total.rows,
            total.weight,
            low,
            high,
            names=schema.features,
            levels=encoding.levels,
            labels=encoding.label_levels,
            missing=total.missing,
        )


def _extremes(x: Array, gaps: bool) -> tuple[Floats, Floats]:
    """Each feature's least and greatest value, which are infinite if it has none."""
    if not len(x):
        return np.empty(0), np.empty(0)
    kernels = kernels_for(x)
    xp = kernels.namespace(x)
    missing = xp.isnan(x) if gaps else None
    low = xp.min(xp.where(missing, np.inf, x) if gaps else x, axis=1)
    high = xp.max(xp.where(missing, -np.inf, x) if gaps else x, axis=1)
    return kernels.to_host(low), kernels.to_host(high)


def _covariate(
    orders: Mapping[str, Sequence[Level]],
    weights: Floats | None,
    name: str,
    kind: Kind,
    found: _Levels | _Numbers,
    sample: Array,
) -> Numeric | Categories:
    """How to encode one covariate, given its summary and its values in the sample."""
    if isinstance(found, _Levels):
        return Categories(name, sorted_levels(found.seen, orders.get(name, ())))
    mean, variance = (moment.item() for moment in found.moments.central())
    rows = slice(None, None, len(sample) // 8192 + 1)
    some, weights = np.asarray(sample[rows], np.float64), None if weights is None else weights[rows]
    body = np.clip(some, *np.quantile(some, [0.01, 0.99], method="nearest"))
    if 0 < 9 * body.var() < variance:  # a few wild values would shrink the others to nothing
        mean, variance = float(body.mean()), float(body.var())
    covariate = Numeric(name, mean, variance**0.5 if variance > 0 else 1.0)
    centre, scale = densest_part(some, weights)
    if scale < covariate.scale and variance > 0:
        levels = np.linspace(0.01, 0.99, 33)
        quantiles = np.quantile(some, levels, method="inverted_cdf", weights=weights)
        # About the deviation of a normal that is as dense. The floor keeps squares finite.
        scale = max(scale / 5, 1e-30 * covariate.scale)
        covariate = Numeric(name, centre, scale, quantiles=tuple(quantiles.tolist()))
    if kind == "datetime":
        return replace(covariate, origin=float(np.floor(found.least)), unit=SECONDS_A_DAY)
    return covariate


def _with_bases(
    plain: Sequence[Covariate], terms: Sequence[Basis | str], schema: Schema, sample: Block
) -> tuple[Covariate, ...]:
    """The covariates in the order of ``terms``, whose columns come first, and then any others."""
    names = list(dict.fromkeys(term if isinstance(term, str) else term.name for term in terms))
    found: list[Covariate] = []
    for term in terms:
        at = names.index(term if isinstance(term, str) else term.name)
        if isinstance(term, str):
            found.append(plain[at])
        elif isinstance(values := sample.covariates[at], Coded):
            raise DataError(f"covariate {term.name!r} is categorical, so it can carry no curve")
        else:
            term = replace(term, name=schema.covariates[at])
            calendar = schema.selectors.get("calendars", {}).get(term.name)
            found.append(term.settle(schema.kinds[at], values, sample.weights, calendar))
    return (*found, *plain[len(names) :])
