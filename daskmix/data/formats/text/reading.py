"""Streaming the chosen columns of text files, once, into typed segments."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from daskmix.core.errors import DataError, NoRows
from daskmix.data.ahead import ahead
from daskmix.data.formats.segments import Columns, from_arrow, grid_of, spool
from daskmix.data.formats.text.blocks import blocks, parsed
from daskmix.data.formats.text.cells import (
    GAPS,
    PROBE,
    Cells,
    Dates,
    Numbers,
    plain_numbers,
    trimmed,
)
from daskmix.data.formats.text.layout import Layout, find_layout
from daskmix.data.location import File, Location
from daskmix.data.naming import shown
from daskmix.data.source import Kind
from daskmix.data.table import Grid, Hints, Table, Wanted

_Read = Wanted | Literal["exact"]
"""Exact numbers stay integers if all of them are."""


def open_text(files: Sequence[File], location: Location, hints: Hints) -> Table:
    first = find_layout(files[0])
    kinds = dict(first.kinds)
    if location.date_format:
        kinds |= _dated(first, location.date_format)
    empty = {name for name, cells in first.sample.items() if not cells}
    passed_over = first.nameless | (empty if first.whole or not first.named else set())
    if len(empty) == len(kinds) and first.whole and len(files) == 1:
        raise NoRows(f"{files[0].shown} has no rows of data")
    defaults = [n for n, kind in kinds.items() if kind == "numeric" and n not in passed_over]

    for name in location.categorical:
        if name in empty or (name in kinds and not _survives(first.sample[name], pa.int64())):
            kinds[name] = "categorical"

    def bind(wanted: Mapping[str, Wanted]) -> Grid:
        reads: dict[str, _Read] = dict(wanted)
        for name, kind in wanted.items():
            if kind == "raw" and hints.typed:
                reads[name] = "exact" if kinds[name] == "numeric" else kinds[name]
            elif (
                kind == "categorical" and kinds[name] == "numeric" and name in location.categorical
            ):
                reads[name] = "numeric"
        numeric = [pa.int64(), pa.float64()]
        types = {name: numeric.copy() for name, read in reads.items() if read in ("raw", "exact")}
        layouts = (first if file is files[0] else find_layout(file) for file in files)
        batches = (
            batch
            for file, layout in zip(files, layouts, strict=True)
            for batch in _batches(file, layout, reads, types)
        )
        segments, scratch = spool(batches, location.shown)
        if types:
            final = [next(iter(types.get(name, ())), None) for name in reads]
            segments = [(rows, partial(_narrowed, read, final)) for rows, read in segments]
        return grid_of(segments, wanted, holds=scratch)

    return Table(kinds, bind, first.named, defaults)


def _dated(layout: Layout, form: str) -> dict[str, Kind]:
    """The columns that are written in the given form, however odd."""
    import pandas as pd

    return {
        name: "datetime"
        for name, cells in layout.evidence.items()
        if cells and pd.to_datetime(cells, format=form, errors="coerce", utc=True).notna().all()
    }


def _batches(
    file: File, layout: Layout, wanted: Mapping[str, _Read], types: dict[str, list[Any]]
) -> Iterator[tuple[int, Columns]]:
    """Typed columns, block by block. Drops from ``types`` what would alter a raw column."""
    if missing := [name for name in wanted if name not in layout.names]:
        raise DataError(f"{file.shown} lacks {shown(missing)}, which the first file has")
    readers = {name: _reader(file, layout, name, kind) for name, kind in wanted.items()}
    texts = [n for n, kind in layout.kinds.items() if kind == "categorical" or not layout.sample[n]]
    chosen, options = [*dict.fromkeys([*texts, *wanted])] or layout.names[:1], file.location
    gaps = [""] if "raw" in wanted.values() or options.categorical else [*GAPS, *options.na_values]

    as_text = dict.fromkeys(chosen, pa.string())
    plain = [name for name, read in readers.items() if getattr(read, "decimal", None) == "."]
    if options.decimal is options.thousands is None:  # a column with fractions holds no integers
        plain += [
            n for n, kind in wanted.items() if kind == "exact" and layout.marks.get(n) == {"."}
        ]
    floats = {name: pa.float64() for name in plain if name not in texts}

    def parse(text: str) -> tuple[Any, list[Any]]:
        """Arrow converts numbers as it parses, until it meets one in another spelling."""
        with suppress(pa.ArrowInvalid):
            return parsed(text, layout.delimiter, layout.names, as_text | floats, gaps)
        floats.clear()
        with file.explained():
            return parsed(text, layout.delimiter, layout.names, as_text, gaps)

    def convert(text: str, start: int = 0, line: int = 0) -> tuple[int, dict[str, Any]]:
        batch, ragged = parse(text)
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
        return batch.num_rows, {name: read(batch[name], start) for name, read in readers.items()}

    start, cut = 0, partial(blocks, file, layout.skip, layout.delimiter)
    with closing(cut()) as every:
        for number, (text, converted) in enumerate(ahead(convert, every)):
            try:
                rows, columns = converted()
            except DataError:  # only now is it known where the block lies, which the message says
                lines = sum(each.count("\n") for each in islice(cut(), number))
                rows, columns = convert(text, start, layout.skip + lines)
            for name, possible in types.items():
                possible[:] = [each for each in possible if _survives(columns[name], each)]
            if rows:
                yield rows, list(columns.values())
            start += rows


def _refuse_swallowed_rows(
    cells: Cells, column: Any, start: int, layout: Layout, texts: Sequence[str]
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


def _reader(file: File, layout: Layout, name: str, kind: _Read) -> Callable[[Any, int], Any]:
    cells, options = Cells(name, file.shown), file.location
    if kind in ("numeric", "exact"):
        marks = layout.marks.get(name) or set().union(*layout.marks.values())
        numbers = Numbers.learn(cells, layout.evidence[name], marks, layout.delimiter, options)
        return numbers if kind == "numeric" else partial(_exact, numbers)
    if kind == "datetime":
        return Dates.learn(cells, layout.sample[name].unique().to_pylist(), options)
    if kind == "raw":
        return lambda column, start: column
    gaps = [*([""] if name in options.categorical else GAPS), *options.na_values]
    return lambda text, start: from_arrow(trimmed(pc.replace_substring(text, "\xa0", " "), gaps))


def _exact(numbers: Numbers, column: Any, start: int) -> Any:
    if _survives(column, pa.int64()) and not plain_numbers(numbers.gaps):
        return column.cast(pa.int64())
    return pa.array(numbers(column, start))


def _survives(text: Any, number: Any) -> bool:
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


def _narrowed(read: Callable[[], Columns], types: Sequence[Any]) -> Columns:
    pairs = zip(read(), types, strict=True)
    return [
        column if number is None else column.cast(number, safe=False) for column, number in pairs
    ]
