"""Streaming the chosen columns of text files, once, into typed segments."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskmix.core.errors import DataError, NoRows
from daskmix.data.formats.segments import Columns, from_arrow, grid_of, spool
from daskmix.data.formats.text.cells import (
    GAPS,
    PROBE,
    Cells,
    Dates,
    Numbers,
    decimal_marks,
    kind_of_cells,
)
from daskmix.data.formats.text.layout import EVIDENCE, Layout, find_layout, wrong_encoding
from daskmix.data.location import File, Location
from daskmix.data.naming import shown
from daskmix.data.source import Kind
from daskmix.data.table import Grid, Hints, Table, Wanted

BLOCK_BYTES = 2**20
"""Text is parsed in blocks of this size, which also limits the length of a row."""
_CONVERTERS = 3  # threads, which keep up with the one that parses
_Read = Wanted | Literal["exact"]
"""Exact numbers stay integers if all of them are."""


def open_text(files: Sequence[File], location: Location, hints: Hints) -> Table:
    first = find_layout(files[0])
    kinds = {name: kind_of_cells(cells[:EVIDENCE]) for name, cells in first.sample.items()}
    if location.date_format:
        kinds |= _dated(first, location.date_format)
    empty = {name for name, cells in first.sample.items() if not cells}
    passed_over = first.nameless | (empty if first.whole or not first.named else set())
    if len(empty) == len(kinds) and first.whole and len(files) == 1:
        raise NoRows(f"{files[0].shown} has no rows of data")
    defaults = [n for n, kind in kinds.items() if kind == "numeric" and n not in passed_over]

    for name in location.categorical:
        if name in kinds and not _whole_numbers(first, name):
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


def _whole_numbers(layout: Layout, name: str) -> bool:
    return _survives(pa.array(layout.sample[name], pa.string()), pa.int64())


def _dated(layout: Layout, form: str) -> dict[str, Kind]:
    """The columns that are written in the given form, however odd."""
    import pandas as pd

    return {
        name: "datetime"
        for name, cells in layout.sample.items()
        if cells
        and pd.to_datetime(cells[:EVIDENCE], format=form, errors="coerce", utc=True).notna().all()
    }


def _batches(
    file: File, layout: Layout, wanted: Mapping[str, _Read], types: dict[str, list[Any]]
) -> Iterator[tuple[int, Columns]]:
    """Typed columns, block by block. Drops from ``types`` what would alter a raw column."""
    if missing := [name for name in wanted if name not in layout.names]:
        raise DataError(f"{file.shown} lacks {shown(missing)}, which the first file has")
    if layout.whole and not layout.rows:
        return
    marks = set().union(*(decimal_marks(cells) for cells in layout.numbers()))
    readers = {name: _reader(file, layout, name, kind, marks) for name, kind in wanted.items()}
    texts = [
        name
        for name, cells in layout.sample.items()
        if not cells or kind_of_cells(cells[:EVIDENCE]) == "categorical"
    ]
    checked: dict[str, _Read] = dict.fromkeys(texts, "categorical")

    def convert(batch: Any, start: int) -> tuple[int, dict[str, Any]]:
        for name in texts:
            _refuse_swallowed_rows(Cells(name, file.shown), batch[name], start, layout, texts)
        return batch.num_rows, {name: read(batch[name], start) for name, read in readers.items()}

    with (
        closing(_parsed(file, layout, {**checked, **wanted})) as batches,
        ThreadPoolExecutor(_CONVERTERS) as pool,
    ):
        for rows, columns in _converted(convert, batches, pool):
            for name, possible in types.items():
                possible[:] = [each for each in possible if _survives(columns[name], each)]
            yield rows, list(columns.values())


def _converted(
    convert: Callable[[Any, int], Any], batches: Iterator[Any], pool: ThreadPoolExecutor
) -> Iterator[Any]:
    """Arrow releases the GIL, so blocks are converted on threads while the next are parsed."""
    waiting: deque[Future[Any]] = deque()
    start = 0
    while True:
        try:
            batch = next(batches)
        except StopIteration:
            break
        except DataError:
            for each in waiting:  # a fault in an earlier block is the one to name
                each.result()
            raise
        waiting.append(pool.submit(convert, batch, start))
        start += batch.num_rows
        if len(waiting) > _CONVERTERS:
            yield waiting.popleft().result()
    yield from (each.result() for each in waiting)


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


def _reader(
    file: File, layout: Layout, name: str, kind: _Read, marks: set[str]
) -> Callable[[Any, int], Any]:
    cells, sample, options = Cells(name, file.shown), layout.sample[name], file.location
    if kind in ("numeric", "exact"):
        numbers = Numbers.learn(cells, sample[:EVIDENCE], marks, layout.delimiter, options)
        return numbers if kind == "numeric" or options.na_values else partial(_exact, numbers)
    if kind == "datetime":
        return Dates.learn(cells, sample, options)
    if kind == "raw":
        return lambda column, start: column
    gaps = [*([""] if name in options.categorical else GAPS), *options.na_values]
    return lambda text, start: from_arrow(
        cells.trimmed(pc.replace_substring(text, "\xa0", " "), gaps)
    )


def _exact(numbers: Numbers, column: Any, start: int) -> Any:
    return (
        column.cast(pa.int64())
        if _survives(column, pa.int64())
        else pa.array(numbers(column, start))
    )


def _parsed(file: File, layout: Layout, wanted: Mapping[str, _Read]) -> Generator[Any, None, None]:
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.replace(layout.delimiter, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    options = file.location
    gaps = [""] if "raw" in wanted.values() or options.categorical else [*GAPS, *options.na_values]
    with file.explained(), file.open_unpacked() as stream:
        try:
            yield from pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=BLOCK_BYTES,
                    skip_rows=layout.skip,
                    column_names=layout.names,
                    encoding=options.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=list(wanted) or layout.names[:1],
                    column_types=dict.fromkeys(layout.names, pa.string()),
                    null_values=gaps,
                    strings_can_be_null=True,
                ),
            )
        except UnicodeError as error:
            raise wrong_encoding(file) from error
        except pa.ArrowInvalid as error:
            if not ragged:
                raise
            row = ragged[0]
            raise DataError(
                f"{file.shown} has {row.actual_columns} cell(s) where {row.expected_columns} are "
                f"expected, near line {row.number:,}: {row.text[:80]!r}; mend or remove that line"
            ) from error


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
