"""Dividing the rows into periods, and answering a query for all the periods in one pass."""

import hashlib
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from daskmix.core.arrays import Columns, Data, Floats, Integers
from daskmix.core.errors import DataError, no_usable_rows
from daskmix.core.queries import Query
from daskmix.core.row_inputs import INIT_LABELS
from daskmix.core.tile import Tile, join
from daskmix.data.block import Block, Coded, Level
from daskmix.data.encoding.covariates import sorted_levels
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.validation import missing_flags, row_weights
from daskmix.data.schema.columns import as_times, make_coded, on_device
from daskmix.drift_detection.completeness import (
    Completeness,
    NewLevels,
    categorical_columns,
    first_levels,
    without_new_levels,
)
from daskmix.engine.passes import SourceEngine
from daskmix.engine.reduction import Answers, tree_sum
from daskmix.engine.tiling import TILE_BYTES, spans
from daskmix.kernels.random import key_from
from daskmix.model.fitted import FittedMixture
from daskmix.model.other_columns import OtherColumn, other_columns
from daskmix.row_sampling import RowSample, UniformSample

MOST_PERIODS = 2000
_MOST_PIECES = 16  # of tiles that one period's buffer may hold
_WORDS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}


@dataclass(frozen=True)
class Calendar:
    """How a column's values name periods. A row that has no value is in the period None."""

    by: OtherColumn | None = None
    offset: pd.offsets.BaseOffset | None = None
    """The length of a period, as pandas gives it, if dates are to be rounded to one."""

    def split(self, column: Coded | Floats, start: int) -> tuple[Integers, list[Hashable]]:
        """Return each row's place in a list of the periods' keys, and that list."""
        if self.offset is not None:
            seconds = as_times(column, "by", start) if isinstance(column, Coded) else column
            ends = _ordinals(np.array([seconds.min(), seconds.max()]), self.offset)
            if ends[0] == ends[1]:
                return np.zeros(len(seconds), np.int64), [int(ends[0])]
            column = _ordinals(seconds, self.offset)
        if not isinstance(column, Coded):
            column = make_coded(*pd.factorize(column))
        keys: dict[Hashable, int] = {}  # a level may stand twice, as b"a" and "a" do
        places = [keys.setdefault(level, len(keys)) for level in (*column.levels, None)]
        return np.array(places)[column.codes], list(keys)

    def ordered(self, keys: Collection[Level | None]) -> list[Hashable]:
        present = sorted_levels({key for key in keys if key is not None})
        return [*present, None] if None in keys else [*present]

    def name(self, key: Hashable) -> Hashable:
        """What users call the period."""
        if key is None:
            return "(none)" if self.by else "all"
        if self.offset is not None:
            return str(pd.Period(ordinal=key, freq=self.offset))
        if self.by and self.by.kind == "datetime":
            return pd.Timestamp(key, unit="s").isoformat().removesuffix("T00:00:00")
        return key


def _ordinals(seconds: Floats, offset: pd.offsets.BaseOffset) -> Floats:
    times = pd.DatetimeIndex(np.floor(seconds).astype("datetime64[s]"))
    ordinals = times.to_period(offset).asi8
    return np.where(times.isna(), np.nan, ordinals - ordinals % offset.n)


def period_id(key: Hashable) -> int:
    """A number for a period, the same in every process. Sampled rows carry it as their label."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=7).digest())


class ByPeriod(dict[Hashable, Any]):
    """Answers that add up period by period."""

    def __add__(self, other: "ByPeriod") -> "ByPeriod":
        total = ByPeriod(self | other)
        total.update({key: self[key] + other[key] for key in self.keys() & other.keys()})
        _require_few(len(total))
        return total


def _require_few(periods: int) -> None:
    if periods > MOST_PERIODS:
        raise DataError(
            f"by gives more than {MOST_PERIODS:,} periods; for dates, give a longer freq such as "
            "'week', and otherwise a column with fewer values"
        )


@dataclass(frozen=True)
class _Job:
    """Maps a block to each period's answer and, with ``sample``, to a sample and completeness."""

    encoding: Encoding
    calendar: Calendar
    queries: Mapping[Hashable, Query]
    otherwise: Query | None = None
    sample: UniformSample | None = None

    @property
    def width(self) -> int:
        """Rows to be divided come in long runs, so that each period has enough for a tile."""
        query = self.otherwise or next(iter(self.queries.values()))
        return 1 if self.calendar.by else query.width

    def __call__(self, block: Block, start: int) -> Answers:
        places, keys = np.zeros(len(block), np.int64), list[Hashable]([None])
        if by := self.calendar.by:
            places, keys = self.calendar.split(block.covariates[by.at], start)
        block = replace(block, covariates=block.covariates[: len(self.encoding.schema.covariates)])
        known, new = without_new_levels(self.encoding, block)
        answers, drawn = ByPeriod(), None
        if len(tile := self.encoding(known, start)):
            own = places if tile.kept is None else places[tile.kept]
            answers, drawn = self._answers(tile, own, keys)
        sums = self._completeness(block, tile, new, places, keys) if self.sample else None
        return Answers([answers, drawn, sums])

    def _answers(
        self, tile: Tile, places: Integers, keys: list[Hashable]
    ) -> tuple[ByPeriod, RowSample | None]:
        groups: dict[Hashable, Integers | None] = {None: None}
        ids = np.full(len(tile) if self.sample else 0, period_id(None))
        if self.calendar.by:
            counts = np.bincount(places)
            _require_few(len(used := np.flatnonzero(counts)))
            order = places.astype(np.min_scalar_type(len(keys))).argsort(kind="stable")
            pieces = np.split(order, np.cumsum(counts[used])[:-1])
            groups = {keys[place]: rows for place, rows in zip(used, pieces, strict=True)}
            for key, rows in groups.items() if self.sample else ():
                ids[rows] = period_id(key)
        answers = ByPeriod()
        for key, rows in groups.items():
            if (query := self.queries.get(key, self.otherwise)) is not None:
                answers[key] = query(tile) if rows is None else _in_tiles(query, tile, rows)
        return answers, self.sample(tile.with_input(INIT_LABELS, ids)) if self.sample else None

    def _completeness(
        self, block: Block, tile: Tile, new: NewLevels, places: Integers, keys: list[Hashable]
    ) -> ByPeriod:
        # A row that only a new level keeps from the model is counted with the new levels.
        kept = self.encoding.validator(block, tile.start).kept if new else tile.kept
        whole = not new and kept is None and not tile.gaps and self.encoding.prepared is None
        whole &= "missing_levels" not in self.encoding.schema.selectors  # those rows are kept
        first = 2 + block.n_features + len(block.covariates)
        flagged = chain(
            () if whole else enumerate(missing_flags(block, kept), 1),
            ((first + number, flags) for number, (flags, _) in new.items()),
        )
        weights = None if block.weights is None else row_weights(block)
        totals = _sums(places, weights, len(keys))
        _require_few(len(used := np.flatnonzero(totals[:, 0])))
        sums = np.zeros((len(used), 3, first + len(categorical_columns(self.encoding))))
        sums[:, :, 0] = totals[used]
        for at, flags in flagged:
            if len(rows := np.flatnonzero(flags)):
                own = None if weights is None else weights[rows]
                sums[:, :, at] = _sums(places[rows], own, len(keys))[used]
        examples = {number: first_levels(levels) for number, (_, levels) in new.items()}
        pairs = zip(used, sums, strict=True)
        return ByPeriod({keys[place]: Completeness(own, examples) for place, own in pairs})


def _sums(places: Integers, weights: Floats | None, periods: int) -> Floats:
    """(periods, 3) sums of the weights, of their squares, and of whether they are fractions."""
    if weights is None:
        counts = np.bincount(places, minlength=periods) if periods > 1 else [len(places)]
        return np.outer(counts, [1.0, 1.0, 0.0])
    terms = weights, weights**2, weights != np.floor(weights)
    return np.column_stack([np.bincount(places, each, periods) for each in terms])


def _in_tiles(query: Query, tile: Tile, rows: Integers) -> Any:
    runs = spans(len(rows), len(tile.x) + query.width)
    if rows[-1] - rows[0] == len(rows) - 1:  # a slice copies faster
        first = int(rows[0])
        return tree_sum(query(tile.take(slice(first + s.start, first + s.stop))) for s in runs)
    return tree_sum(query(tile.take(rows[run])) for run in runs)


@dataclass(frozen=True)
class Periods:
    """An input divided into periods. As an engine, it takes pairs of a period and a query."""

    engine: SourceEngine
    encoding: Encoding
    calendar: Calendar
    rows: int

    def first_pass(
        self, query: Query, size: int, seed: int
    ) -> tuple[dict[Hashable, Any], RowSample, dict[Hashable, Completeness]]:
        """Return the usable periods' answers, a sample, and every period's completeness."""
        sample = UniformSample(size, self.rows, key_from(seed))
        job = _Job(self.encoding, self.calendar, {}, query, sample)
        answers, drawn, sums = self.engine.fold(job)
        if not (keys := self.calendar.ordered(sums)):
            raise no_usable_rows(self.rows)
        answers = {key: answers[key] for key in keys if key in answers}
        return answers, drawn, {key: sums[key] for key in keys}

    def answer(self, queries: Sequence[Any]) -> list[Any]:
        answers, _, _ = self.engine.fold(_Job(self.encoding, self.calendar, dict(queries)))
        return [answers[key] for key, _ in queries]


@contextmanager
def periods_of(
    fitted: FittedMixture,
    X: Data,
    by: Columns = None,
    freq: str | None = None,
    covariates: Columns = None,
    sample_weight: Columns = None,
    inputs: Mapping[str, Columns] = {},
) -> Iterator[Periods]:
    """Open ``X`` as the model reads it, divided by a column's name or an array of its length."""
    encoding, offset = fitted.encoding, _offset(freq)
    if freq is not None and by is None:
        raise ValueError("freq needs a column of dates; name it with by")
    if on_device(X):
        raise DataError("drift works on the host, so it takes no CuPy array; pass X.get()")
    others = other_columns(X, encoding.schema, [] if by is None else [by], "by")
    if len(others.columns) > 1:
        raise DataError(f"by has {len(others.columns)} columns; give one value for each row")
    column = next(iter(others.columns), None)
    if offset is not None and column and column.kind == "numeric":
        raise DataError("freq is for dates, but by holds numbers; leave freq out")
    with fitted.passes_over(
        X, covariates, sample_weight, inputs, cached=True, others=others, device="cpu"
    ) as (engine, source):
        yield Periods(engine, encoding, Calendar(column, offset), source.rows)


def _offset(freq: str | None) -> pd.offsets.BaseOffset | None:
    if freq is None:
        return None
    with suppress(ValueError, TypeError):
        return pd.Period("2000-01-01", _WORDS.get(freq, freq)).freq
    raise ValueError(
        f"freq must be one of {', '.join(_WORDS)}, or a pandas period such as 'W-MON' or '6h'; "
        f"not {freq!r}"
    )


@dataclass(frozen=True)
class BufferedQuery:
    """A query that saves up small tiles, and answers for them once they make a large one.

    Where the rows of many periods are interleaved, a tile has only a few of each.
    """

    query: Query

    @cached_property
    def width(self) -> int:
        return self.query.width

    def __call__(self, tile: Tile) -> "BufferedAnswer":
        return BufferedAnswer(self, None, [tile], len(tile)).flush_if_full()


@dataclass(slots=True)
class BufferedAnswer:
    buffered: BufferedQuery
    answer: Any
    waiting: Sequence[Tile]
    rows: int
    """How many rows are waiting."""

    def __add__(self, other: "BufferedAnswer") -> "BufferedAnswer":
        answer, waiting = tree_sum([self.answer, other.answer]), [*self.waiting, *other.waiting]
        both = BufferedAnswer(self.buffered, answer, waiting, self.rows + other.rows)
        return both.flush_if_full()

    def flush_if_full(self) -> "BufferedAnswer":
        nbytes = self.rows and 8 * self.rows * (len(self.waiting[0].x) + self.buffered.width)
        if len(self.waiting) < _MOST_PIECES and 2 * nbytes < TILE_BYTES:
            return self
        return BufferedAnswer(self.buffered, self.total(), (), 0)

    def total(self) -> Any:
        if not self.waiting:
            return self.answer
        tile = self.waiting[0] if len(self.waiting) == 1 else join(self.waiting)
        return tree_sum([self.answer, self.buffered.query(tile)])
