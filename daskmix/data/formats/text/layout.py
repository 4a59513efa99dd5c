"""Where the table lies in a text file: its delimiter, the lines above it, and its header."""

import csv
import io
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from daskmix.core.errors import DataError, NoRows
from daskmix.data.formats.text.blocks import LONGEST_ROW, parsed, text_of
from daskmix.data.formats.text.cells import (
    GAPS,
    decimal_marks,
    every_gap,
    kind_of_cell,
    kind_of_cells,
    plain_numbers,
    trimmed,
)
from daskmix.data.location import File
from daskmix.data.naming import column_names
from daskmix.data.source import Kind

SAMPLE_CHARACTERS = 2**20
EVIDENCE = 2000
"""How many cells of a column decide its kind and its decimal mark."""
_DIALECT_CHARACTERS = 2**14
_DELIMITERS = ",;\t|"
_LEADING_ROWS, _LEADING_LINES = 200, 500
Row = list[str]
log = logging.getLogger("daskmix")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    skip: int
    """Lines before the first row of data."""
    names: tuple[str, ...]
    named: bool
    nameless: frozenset[str]
    """Columns whose header cell is empty, such as a saved index."""
    sample: dict[str, Any]
    """An Arrow array of the first cells of each column that are not gaps."""
    whole: bool
    """Whether the sample is the whole file."""

    @cached_property
    def evidence(self) -> dict[str, list[str]]:
        """The cells that decide each column's kind and decimal mark."""
        heads = {name: cells[:EVIDENCE] for name, cells in self.sample.items()}
        return {name: head.to_numpy(zero_copy_only=False).tolist() for name, head in heads.items()}

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return {name: kind_of_cells(cells) for name, cells in self.evidence.items()}

    @cached_property
    def marks(self) -> dict[str, set[str]]:
        """The decimal marks that each numeric column proves."""
        numeric = [name for name, kind in self.kinds.items() if kind == "numeric"]
        return {name: decimal_marks(self.evidence[name]) for name in numeric}


def find_layout(file: File) -> Layout:
    options, skipped = file.location, file.location.skip_rows or 0
    with text_of(file, skipped) as reader:
        text = reader.read(SAMPLE_CHARACTERS) + reader.readline(LONGEST_ROW)
        whole = not reader.read(1)
    if "\0" in text:
        raise DataError(
            f"{file.shown} holds NUL characters, so it is damaged, binary or UTF-16; for the last, "
            "give dm.open(path, encoding='utf-16-le') or --encoding"
        )
    unread = io.StringIO(text, newline="")
    lines = unread.readlines(_DIALECT_CHARACTERS)
    lines += islice(unread, max(10 - len(lines), 0))
    delimiter = (options.delimiter or _delimiter(lines)).replace(r"\t", "\t")
    with file.explained():
        rows, ends = _leading_rows(chain(lines, unread), delimiter)
    if not any(map(any, rows)):
        raise NoRows(f"{file.shown} has no rows")
    widths = Counter(map(len, filter(any, reversed(rows))))
    width = widths.most_common(1)[0][0]
    gaps = every_gap(options)
    header, first = _find_header(rows[:_LEADING_ROWS], width, set(gaps), file)
    if above := [row for row in rows[: first if header is None else header] if any(row)]:
        log.info("%s: %d line(s) above the table are not data", file.shown, len(above))
    labels: Sequence[str | int] = range(width)
    if header is not None and rows[header] != [*map(str, range(width))]:
        titles = [rows[header][0].removeprefix("# "), *rows[header][1:]]
        labels = [title or f"column{at}" for at, title in enumerate(titles)]
    names, named = column_names(labels)
    skip = ends[first - 1] if first else 0
    unread.seek(0)
    with file.explained():
        below = text[sum(map(len, islice(unread, skip))) :]
        body, ragged = parsed(below, delimiter, names, dict.fromkeys(names, pa.string()), [])
    if len(ragged) > max(len(body), _LEADING_ROWS):
        raise _no_table(file)
    return Layout(
        delimiter,
        skipped + skip,
        names,
        named,
        frozenset(n for at, n in enumerate(names) if header is not None and not rows[header][at]),
        {name: trimmed(body[name], gaps).drop_null() for name in names},
        whole,
    )


def _leading_rows(lines: Iterable[str], delimiter: str) -> tuple[list[Row], list[int]]:
    """Rows enough to outnumber any title, and the line that each ends on. Blank lines are none."""
    parser, rows, ends, filled = csv.reader(lines, delimiter=delimiter), [], [], 0
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))
    for cells in parser:
        if len(row := [*map(str.strip, cells)]) > 1 or any(row) or cells == [""]:
            rows.append(row)
            ends.append(parser.line_num)
        if (filled := filled + any(row)) == _LEADING_LINES:
            break
    return rows, ends


def _no_table(file: File) -> DataError:
    return DataError(f"no table was found at the top of {file.shown}; give skip_rows=")


def _delimiter(head: Sequence[str]) -> str:
    text = "".join(head)
    marks = [mark for mark in _DELIMITERS if mark in text]
    bare = len(head) > 1 and '"' not in text[len(head[0]) :]
    if len(marks) == 1 and bare and len({line.count(marks[0]) for line in head}) == 1:
        return marks[0]  # there is nothing to choose between

    if marks:
        from clevercsv import Detector

        dialect = Detector().detect(text, delimiters=_DELIMITERS)
        if dialect is not None and dialect.delimiter:
            return str(dialect.delimiter)
    # The detector gives up on rows of free text, and is not asked about spaces.
    for mark in "\t;,":
        if 2 * sum(len(row) > 1 for row in csv.reader(head, delimiter=mark)) > len(head):
            return mark
    last = "".join(head[-1:]).split()
    numeric = [kind_of_cell(cell) == "numeric" for cell in last]
    even = {len(line.split()) for line in head} <= {0, len(last)}
    spaced = len(last) > 1 and (all(numeric) or (even and any(numeric)))
    return " " if spaced else ","


def _find_header(rows: list[Row], width: int, gaps: set[str], file: File) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row of data."""
    options = file.location
    full = [at for at, row in enumerate(rows) if len(row) == width and any(row)]
    if not full:
        raise _no_table(file)
    if options.header is not None and options.skip_rows is not None:
        return (full[0], full[0] + 1) if options.header else (None, 0)
    later = [rows[at] for at in full[len(full) // 2 :]]
    columns = [[row[at] for row in later if row[at] not in gaps] for at in range(width)]
    typed = [
        at for at, cells in enumerate(columns) if cells and kind_of_cells(cells) != "categorical"
    ]

    def is_data(row: Row) -> bool:
        cells = [row[at] for at in typed if row[at] not in gaps]
        words = sum(kind_of_cell(cell) == "categorical" for cell in cells)
        fractions = sum(kind_of_cell(cell) == "numeric" and not cell.isdigit() for cell in cells)
        return bool(cells) and (not words or fractions > words)

    def filled(at: int) -> int:
        return sum(cell not in GAPS for cell in rows[at])

    first = next((at for at in full if is_data(rows[at])), len(rows))
    leading = [at for at in full if at < first and filled(at)]
    header = max(reversed(leading) if width == 1 else leading, key=filled, default=None)
    if width == 1 and not typed:
        header = full[0]
    if header is not None and filled(header) == 1 and width > 2:
        header = None  # A title, padded with empty cells.
    if options.header is False:
        return None, 0 if header is not None else min(first, len(rows))
    if header is not None:
        return header, header + 1
    if first == len(rows):
        return full[0], full[0] + 1
    if options.header:
        return first, first + 1
    above = [row for row in rows[:first] if set(row) - gaps and not row[0].startswith("#")]
    if above:
        raise DataError(
            f"{file.shown} begins with {above[-1]}, which does not name the {width} columns below "
            "it; if it is a title, give dm.open(path, skip_rows=...) or --skip-rows, and if the "
            "commas are decimal, delimiter=';' or --delimiter ';'"
        )
    top, below = [rows[first][at] for at in typed], [columns[at] for at in typed]
    if _may_be_names(top, below) or _stands_apart(top, below):
        raise DataError(
            f"the first row of {file.shown}, {rows[first][:6]}, may be names or data; say which "
            "with dm.open(path, header=True) or header=False, or with --header or --no-header"
        )
    comments = [at for at in range(first) if rows[at][0].startswith("#")]
    return None, comments[-1] + 1 if comments else 0


def _stands_apart(cells: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    """Whether numbers ascend, each far outside the values below it, as wavelengths would."""
    top = plain_numbers(cells)
    if len(top) < 2 or len(top) < len(cells) or top != sorted(set(top)):
        return False
    ranges = [(min(each), max(each)) for each in map(plain_numbers, columns) if len(each) > 4]
    return len(ranges) == len(top) and all(
        abs(value - (low + high) / 2) > 5 * (high - low)
        for value, (low, high) in zip(top, ranges, strict=True)
    )


def _may_be_names(cells: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    """Whether numbers look like a header: 0, 1, 2, or years or wavelengths above other values."""
    pairs = [
        (int(cell), below) for cell, below in zip(cells, columns, strict=True) if cell.isdecimal()
    ]
    numbers = [number for number, _ in pairs]
    if not numbers or len(numbers) < len(cells) - 1 or numbers != sorted(set(numbers)):
        return False
    positions = numbers == list(range(len(numbers))) and len(numbers) >= len(cells) - (not cells[0])
    fractions = not any(cell.lstrip("-").isdecimal() for _, below in pairs for cell in below)
    years = all(
        1800 < n < 2200 and not any(len(c) == 4 and c[:2] == str(n)[:2] for c in b)
        for n, b in pairs
    )
    return (positions and (fractions or len(numbers) > 2)) or (
        len(numbers) > 1 and (fractions or years)
    )
