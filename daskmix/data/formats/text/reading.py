"""Streaming the chosen columns of text files, once, into typed segments."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import InvalidRow

from daskmix.core.errors import DataError, NoRows
from daskmix.data.files.location import File, Location
from daskmix.data.files.staging import Scratch
from daskmix.data.formats.tables.column_checks import refuse_unread_vectors
from daskmix.data.formats.tables.segments import (
    Columns,
    Segment,
    Values,
    from_arrow,
    grid_of,
    spool,
)
from daskmix.data.formats.text.blocks import blocks, parse_block, squeeze
from daskmix.data.formats.text.cells import (
    MARKERS,
    NA_VALUES,
    PROBE,
    Cells,
    Dates,
    Numbers,
    all_match,
    nullify,
    plain_numbers,
    trim,
)
from daskmix.data.formats.text.codes import loses_zeros, may_be_codes
from daskmix.data.formats.text.layout import Layout, find_layout
from daskmix.data.scheduler import prefetch
from daskmix.data.schema.names import quote
from daskmix.data.schema.table import MISSING_WORDS, Grid, Hints, Table, Wanted
from daskmix.data.source import Kind

_Read = Wanted | Literal["exact", "digits", "floats", "levels", "codes"]
"""How a column is read. Beside the kinds that can be wanted, there are these:

- exact: integers if all the cells are, and otherwise floats.
- digits: text, for codes such as 007, 042.0 or 1.10. If other numbers follow, it becomes floats.
- levels: numbers if all the cells are, and otherwise text.
- codes: numbered levels if all the cells are plain integers, and otherwise text.
"""
_WHOLE = r"^[-+]?\d+([eE]\d+)?$"


class _Reread(Exception):
    """Cells show that these columns must be read in another way, from the first row."""

    def __init__(self, reads: Mapping[str, _Read]) -> None:
        self.reads = reads


def open_text(files: Sequence[File], location: Location, hints: Hints) -> Table:
    first = find_layout(files[0])
    kinds = dict(first.kinds)
    if location.date_format:
        kinds |= _date_columns(first, location.date_format)
    empty = {name for name, cells in first.sample.items() if not cells}
    passed_over = first.nameless | (empty if first.whole or not first.named else set())
    if len(empty) == len(kinds) and first.whole and len(files) == 1:
        raise NoRows(f"{files[0].shown} has no rows of data")
    defaults = [n for n, kind in kinds.items() if kind == "numeric" and n not in passed_over]

    for name in location.categorical:
        if name in empty or (name in kinds and not _are_short_integers(first.sample[name])):
            kinds[name] = "categorical"

    def plan(name: str, kind: Wanted) -> _Read:
        declared = kinds[name] == "numeric" and name in location.categorical
        if kind == "raw" and hints.typed:
            if kinds[name] != "numeric":
                return kinds[name]
            return "codes" if declared else "exact"
        if kind == "categorical" and declared and name not in hints.fitted:
            return "codes"
        chosen = hints.categorical
        coded = chosen if isinstance(chosen, bool) else name in _by_name(chosen, first)
        return "levels" if kind == "numeric" and coded and name not in hints.others else kind

    def read_all(reads: Mapping[str, _Read]) -> tuple[list[Segment], Scratch | None]:
        numeric = [pa.int64(), pa.float64()]
        types = {name: numeric.copy() for name, read in reads.items() if read in ("raw", "exact")}
        layouts = (first if file is files[0] else find_layout(file) for file in files)
        na_values = partial(_text_na_values, first=first, hints=hints)
        batches = (
            batch
            for file, layout in zip(files, layouts, strict=True)
            for batch in _batches(
                file, layout, reads, types, partial(na_values, file, layout), hints
            )
        )
        segments, scratch = spool(batches, location.shown)
        if types:
            final = [next(iter(types.get(name, ())), None) for name in reads]
            segments = [(rows, partial(_read_as, read, final)) for rows, read in segments]
        return segments, scratch

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        reads = {name: plan(name, kind) for name, kind in wanted.items()}
        while True:
            try:
                segments, scratch = read_all(reads)
            except _Reread as found:
                reads |= found.reads
                continue
            texts = [name for name, read in reads.items() if read == "categorical"]
            found_kinds: dict[str, Wanted] = {**wanted, **dict.fromkeys(texts, "categorical")}
            return replace(grid_of(segments, found_kinds, holds=scratch), texts=frozenset(texts))

    def vet(name: str) -> None:
        refuse_unread_vectors(first.evidence[name], name)

    return Table(kinds, bind, first.named, defaults, vet=vet)


def _by_name(columns: Collection[str | int], layout: Layout) -> set[str]:
    """The names of columns that are given by name or, where they have none, by position."""
    return {str(each) if str(each) in layout.names else f"x{each}" for each in columns}


def _text_na_values(
    file: File, layout: Layout, name: str, first: Layout, hints: Hints
) -> list[str]:
    """The spellings of a missing value in a text column, where NA may be North America.

    A word such as NA is a level, unless the model lacks that level or the first file writes its
    missing numbers so. Where the file quotes its text, the quotes tell instead.
    """
    options = file.location
    if name in options.categorical:
        return ["", *options.na_values]
    words: set[str] = set()
    if name in hints.word_levels:
        words = set(MISSING_WORDS) - set(hints.word_levels[name])
    elif not layout.quotes_text and (words := first.missing_words - set(options.na_values)):
        others = set(layout.evidence[name])
        codes = others and all(re.fullmatch("[A-Z]{2,5}", level) for level in others)
        if codes and "NA" in words and "NA" in layout.words_in(name):
            raise Cells(name, file.shown).refuse(
                "NA",
                None,
                f"which may be a code like {min(others)!r}, or missing as it is among this file's "
                f"numbers; say which with dm.open(path, categorical=[{name!r}]) or "
                "na_values=['NA'], or with --categorical or --na-values",
            )
    return [*MARKERS, *words, *options.na_values]


def _date_columns(layout: Layout, form: str) -> dict[str, Kind]:
    """The columns that are written in the given form, however odd."""
    import pandas as pd

    return {
        name: "datetime"
        for name, cells in layout.evidence.items()
        if cells and pd.to_datetime(cells, format=form, errors="coerce", utc=True).notna().all()
    }


def _batches(
    file: File,
    layout: Layout,
    wanted: Mapping[str, _Read],
    types: dict[str, list[pa.DataType]],
    na_values: Callable[[str], Sequence[str]],
    hints: Hints,
) -> Iterator[tuple[int, Columns]]:
    """Typed columns, block by block. Drops from ``types`` what would alter a raw column."""
    if missing := [name for name in wanted if name not in layout.names]:
        raise DataError(f"{file.shown} lacks {quote(missing)}, which the first file has")
    readers = {name: _reader(file, layout, name, kind, na_values) for name, kind in wanted.items()}
    texts = [n for n, kind in layout.kinds.items() if kind == "categorical" or not layout.sample[n]]
    chosen, options = [*dict.fromkeys([*texts, *wanted])] or layout.names[:1], file.location
    levels = [n for n, kind in wanted.items() if kind == "categorical"]
    literal = bool(levels) or "raw" in wanted.values()
    absent = [*NA_VALUES, *options.na_values]
    quoted = [name for name in levels if name not in options.categorical and layout.quotes_text]
    parse_as = partial(
        parse_block, delimiter=layout.delimiter, names=layout.names, na_values=absent
    )

    as_text = dict.fromkeys(chosen, pa.string())
    plain = [name for name, read in readers.items() if getattr(read, "decimal", None) == "."]
    if options.decimal is options.thousands is None:  # a column with fractions holds no integers
        plain += [
            name
            for name, kind in wanted.items()
            if kind == "exact"
            and layout.marks.get(name) == {"."}
            and not may_be_codes(layout.sample[name])
        ]
    floats = {name: pa.float64() for name in plain if name not in texts}

    def parse(text: str) -> tuple[pa.RecordBatch, list[InvalidRow]]:
        """Arrow converts numbers as it parses, until it meets one in another spelling."""
        with suppress(pa.ArrowInvalid):
            return parse_as(text, types=as_text | floats, in_text=not literal)
        floats.clear()
        with file.explained():
            return parse_as(text, types=as_text, in_text=not literal)

    def cells_of(text: str, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """The wanted columns, with nulls where they are missing whatever their reader says."""
        columns = {name: batch[name] for name in wanted}
        for name, kind in wanted.items():
            if literal and kind != "categorical" and columns[name].type == pa.string():
                columns[name] = nullify(columns[name], [""] if kind == "raw" else absent)
        if worded := [n for n in quoted if nullify(columns[n], MISSING_WORDS).null_count]:
            bare, _ = parse_as(text, types=dict.fromkeys(worded, pa.string()), in_quotes=False)
            columns |= {name: bare[name] for name in worded}
        return columns

    def convert(text: str, start: int = 0, line: int = 0) -> tuple[int, dict[str, Any]]:
        text = squeeze(text) if layout.aligned else text
        batch, ragged = parse(text)
        if ragged and layout.delimiter == " " and not (padded := parse(squeeze(text)))[1]:
            text, (batch, ragged) = squeeze(text), padded  # the first rows had no need of padding
        if ragged:
            row = ragged[0]
            found = re.search(rf"(?m)^{re.escape(row.text)}\r?$", text)
            line += 1 + text.count("\n", 0, found.start()) if found else row.number
            raise DataError(
                f"{file.shown} has {row.actual_columns} cell(s) where {row.expected_columns} are "
                f"expected, near line {line:,}: {row.text[:80]!r}; mend or remove "
                "that line"
            )
        for name in texts:
            _refuse_swallowed_rows(Cells(name, file.shown), batch[name], start, layout, texts)
        columns: dict[str, Any] = {}
        rereads: dict[str, _Read] = {}
        for name, cells in cells_of(text, batch).items():
            try:
                columns[name] = readers[name](cells, start)
            except _Reread as found:
                rereads |= found.reads
            except DataError:
                if wanted[name] != "levels":
                    raise
                rereads[name] = "categorical"
        if rereads:
            raise _Reread(rereads)
        return batch.num_rows, columns

    start, cut = 0, partial(blocks, file, layout.skip, layout.delimiter)
    with closing(cut()) as every:
        for number, (text, converted) in enumerate(prefetch(convert, every)):
            try:
                rows, columns = converted()
            except DataError:  # only now is it known where the block lies, which the message says
                lines = sum(each.count("\n") for each in islice(cut(), number))
                rows, columns = convert(text, start, layout.skip + lines)
            for name, possible in types.items():
                possible[:] = [each for each in possible if _survives(columns[name], each)]
                fractions = possible == [pa.float64()] and columns[name].type == pa.string()
                if fractions and loses_zeros(
                    columns[name], layout.sample[name], any_zero=hints.spelled
                ):
                    possible.clear()
            if rows:
                yield rows, list(columns.values())
            start += rows


def _refuse_swallowed_rows(
    cells: Cells, column: pa.Array, start: int, layout: Layout, texts: Sequence[str]
) -> None:
    """A quote that is never closed makes one cell of all the rows after it."""
    if len(texts) == len(layout.names) or not pc.any(pc.match_substring(column, "\n")).as_py():
        return
    mark = rf"\x{ord(layout.delimiter):02x}"
    shapes = (
        rf"[^{mark}\n]*" if name in texts else rf"[^{mark}\na-zA-Z]*\d[^{mark}\n]*"
        for name in layout.names
    )
    found = pc.match_substring_regex(column, rf"\n{mark.join(shapes)}(\n|$)")
    if (row := pc.index(found, True).as_py()) >= 0:
        advice = "and holds what look like further rows; close its quotation mark"
        raise cells.refuse(column[row].as_py()[:40], start + row, advice)


def _reader(
    file: File,
    layout: Layout,
    name: str,
    kind: _Read,
    text_na_values: Callable[[str], Sequence[str]],
) -> Callable[[pa.Array, int], Values]:
    cells, options = Cells(name, file.shown), file.location
    if kind == "datetime":
        return Dates.learn(cells, layout.sample[name].unique().to_pylist(), options)
    if kind == "raw":
        return lambda column, start: column
    if kind == "categorical":
        na_values = text_na_values(name)
        return lambda text, _: from_arrow(trim(pc.replace_substring(text, "\xa0", " "), na_values))
    marks = layout.marks.get(name) or set().union(*layout.marks.values())
    numbers = Numbers.learn(cells, layout.evidence[name], marks, layout.delimiter, options)
    if kind == "exact":
        return partial(_read_exact, numbers, layout.sample[name])
    if kind == "codes":
        return partial(_read_codes, numbers)
    if kind == "floats":
        return lambda column, start: pa.array(numbers(column, start))
    return partial(_read_digits, numbers) if kind == "digits" else numbers


def _read_codes(numbers: Numbers, column: pa.Array, start: int) -> Values:
    if not _are_short_integers(cells := _whole_number_cells(numbers, column)):
        raise _Reread({numbers.name: "categorical"})
    return from_arrow(cells.cast(pa.int64()).dictionary_encode())


def _are_short_integers(text: pa.Array) -> bool:
    """Whether floats, as which a model reads its numbered levels, would tell these apart."""
    return all_match(text, r"^(0|-?[1-9]\d{0,14})$")


def _read_exact(numbers: Numbers, sample: pa.Array, column: pa.Array, start: int) -> pa.Array:
    if column.type != pa.string():
        return pa.array(numbers(column, start))
    first = (column[0].as_py() or "").strip() if len(column) else ""
    fractional = "." in first and first not in numbers.na_values
    if not fractional and _survives(column, pa.int64()) and not plain_numbers(numbers.na_values):
        return column.cast(pa.int64())
    if not fractional and all_match(_whole_number_cells(numbers, column[:PROBE]), _WHOLE):
        if _survives(cells := _whole_number_cells(numbers, column), pa.int64()):
            return cells.cast(pa.int64())
        if all_match(cells, _WHOLE):
            raise _Reread({numbers.name: "digits"})
    if numbers.decimal == "." and loses_zeros(column, sample):
        raise _Reread({numbers.name: "digits"})
    return pa.array(numbers(column, start))


def _read_digits(numbers: Numbers, column: pa.Array, start: int) -> pa.Array:
    cells = _whole_number_cells(numbers, column)
    pattern = rf"{_WHOLE}|^\d+\.\d+$" if numbers.decimal == "." else _WHOLE
    if not all_match(cells, pattern):
        raise _Reread({numbers.name: "floats"})
    return cells


def _whole_number_cells(numbers: Numbers, text: pa.Array) -> pa.Array:
    """The text of whole numbers, with nulls for missing values. -999.0 also stands for -999."""
    codes = [str(int(code)) for code in plain_numbers(numbers.na_values) if code.is_integer()]
    return trim(text, [*numbers.na_values, *codes])


def _survives(text: pa.Array, number: pa.DataType) -> bool:
    """Whether text is numbers that lose nothing as this type: 007 and 20-digit codes are not."""
    if text.type != pa.string():
        return bool(number in (text.type, pa.float64()))
    try:
        text[:PROBE].cast(number)
        values = text.cast(number)
    except pa.ArrowInvalid:
        return False
    if number == pa.int64():
        return bool(values.cast(pa.string()).equals(text))
    lossy = r"^[-+]?(0\d|\d{16,}$)|^\+|^\d+[eE]\d+$|[nN]"
    return not pc.any(pc.match_substring_regex(text, lossy)).as_py()


def _read_as(read: Callable[[], list[pa.Array]], types: Sequence[pa.DataType | None]) -> Columns:
    pairs = zip(read(), types, strict=True)
    return [
        column if number is None else column.cast(number, safe=False) for column, number in pairs
    ]
