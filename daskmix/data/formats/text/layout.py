"""Where the table lies in a text file: the lines above it, its header and its first cells."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, takewhile

import pyarrow as pa
import pyarrow.compute as pc

from daskmix.core.errors import DataError, NoRows
from daskmix.data.files.location import File
from daskmix.data.formats.text.blocks import (
    LONGEST_ROW,
    QUOTED,
    parse_block,
    split_rows,
    squeeze,
    text_of,
)
from daskmix.data.formats.text.cells import (
    NA_VALUES,
    all_na_values,
    decimal_marks,
    kind_of_cell,
    kind_of_cells,
    plain_numbers,
    trim,
)
from daskmix.data.formats.text.delimiters import find_delimiter
from daskmix.data.schema.names import column_names
from daskmix.data.schema.table import MISSING_WORDS
from daskmix.data.source import Kind

SAMPLE_CHARACTERS = 2**20
EVIDENCE = 2000
"""How many cells of a column decide its kind and its decimal mark."""
_DIALECT_CHARACTERS = 2**14
_LEADING_ROWS, _LEADING_LINES = 200, 500
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
Row = list[str]
log = logging.getLogger("daskmix")


@dataclass(frozen=True)
class Layout:
    """What the top of a text file shows of its table."""

    delimiter: str
    aligned: bool
    """Whether a run of spaces is one delimiter."""
    skip: int
    """Lines before the first row of data."""
    names: tuple[str, ...]
    named: bool
    nameless: frozenset[str]
    """Columns whose header cell is empty, such as a saved index."""
    cells: dict[str, pa.Array]
    """An Arrow array of the first cells of each column, as text."""
    sample: dict[str, pa.Array]
    """The same cells, without the missing values."""
    head: str
    """The first rows as they are written."""
    whole: bool
    """Whether the sample is the whole file."""

    @cached_property
    def quotes_text(self) -> bool:
        """Whether all text is quoted, as R does it, so that a bare NA is not text."""
        bare = re.split(rf"[\r\n{re.escape(self.delimiter)}]", re.sub(QUOTED, "", self.head))
        needless = any(
            not set(cell[1:-1]) & set(f'"\r\n{self.delimiter}') and cell != '""'
            for cell in re.findall(QUOTED, self.head)
        )
        return needless and all(
            cell in NA_VALUES or kind_of_cell(cell) != "categorical" or cell.lower().endswith("inf")
            for cell in set(map(str.strip, bare))
        )

    def words_in(self, name: str) -> set[str]:
        """The words for a missing value that a column holds."""
        cells = pc.utf8_trim_whitespace(self.cells[name])
        return set(cells.filter(pc.is_in(cells, pa.array(MISSING_WORDS))).unique().to_pylist())

    @cached_property
    def missing_words(self) -> set[str]:
        """The words that this file uses for a missing number or date."""
        typed = [name for name, kind in self.kinds.items() if kind != "categorical"]
        incomplete = [name for name in typed if 0 < len(self.sample[name]) < len(self.cells[name])]
        return set().union(*map(self.words_in, incomplete))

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
    """Find the delimiter, the header and the first cells from the top of a file."""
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
    delimiter, aligned = find_delimiter(lines, file)
    source = chain(lines, unread)
    rows, ends = _leading_rows(map(squeeze, source) if aligned else source, delimiter)
    if lines[:1] and lines[0].strip() == f"sep={delimiter}".strip():
        rows[0] = ["# sep="]  # Excel's note of the delimiter is a comment
    if not any(map(any, rows)):
        raise NoRows(f"{file.shown} has no rows")
    widths = Counter(map(len, filter(any, reversed(rows))))
    width = widths.most_common(1)[0][0]
    na_values = all_na_values(options)
    if delimiter == " ":
        _line_up_comments(rows, width)
    if delimiter in " \t":
        _line_up_row_labels(rows, width)
    header, first = _find_header(rows[:_LEADING_ROWS], width, set(na_values), file)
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
        below = squeeze(below) if aligned else below
        body, ragged = parse_block(below, delimiter, names, dict.fromkeys(names, pa.string()), [])
    if len(ragged) > max(len(body), _LEADING_ROWS):
        raise _no_table(file)
    return Layout(
        delimiter,
        aligned,
        skipped + skip,
        names,
        named,
        frozenset(n for at, n in enumerate(names) if header is not None and not rows[header][at]),
        {name: body[name] for name in names},
        {name: trim(body[name], na_values).drop_null() for name in names},
        _head(below, delimiter),
        whole,
    )


def _leading_rows(lines: Iterable[str], delimiter: str) -> tuple[list[Row], list[int]]:
    """Enough rows to outnumber any title, and the last line of each. Blank lines are skipped."""
    rows, ends, n_filled = [], [], 0
    for cells, end in split_rows(lines, delimiter):
        if len(row := [*map(str.strip, cells)]) > 1 or any(row) or cells == [""]:
            rows.append(row)
            ends.append(end)
        if (n_filled := n_filled + any(row)) == _LEADING_LINES:
            break
    return rows, ends


def _head(text: str, delimiter: str) -> str:
    """The first few whole rows."""
    if len(text) <= _DIALECT_CHARACTERS:
        return text
    lines = io.StringIO(text[:_DIALECT_CHARACTERS], newline="").readlines()
    whole = len(lines) - 1  # Without quotation marks, each line is a row.
    if '"' in text[:_DIALECT_CHARACTERS]:
        whole = [0, *(end for _, end in split_rows(lines, delimiter))][-2]
    return "".join(lines[:whole]) or text[:_DIALECT_CHARACTERS]


def _no_table(file: File) -> DataError:
    return DataError(f"no table was found at the top of {file.shown}; give skip_rows=")


def _line_up_comments(rows: list[Row], width: int) -> None:
    """Make each comment one cell, unless it names the columns, as NumPy's headers do."""
    for at, row in enumerate(takewhile(lambda row: row[0].startswith("#"), rows)):
        words = [word.rstrip(",") for word in (row[0][1:], *row[1:]) if word]
        names = all(kind_of_cell(word) == "categorical" and word[-1:] not in ":=" for word in words)
        last = not any(below[0].startswith("#") for below in rows[at + 1 : at + 2])
        if last and names and len(set(words)) == len(words) == width:
            rows[at] = [f"# {words[0]}", *words[1:]]
        elif row[0] == "#" or names:
            rows[at] = [" ".join(row)]


def _line_up_row_labels(rows: list[Row], width: int) -> None:
    """Give an empty name to the row labels that R and pandas write under a header one short."""
    header, *below = rows
    labels = [row[0] for row in below if len(row) == width]
    if (
        len(header) == width - 1 > 1
        and not header[0].startswith("#")
        and len(set(labels)) == len(below)
        and all(kind_of_cell(cell) == "categorical" for cell in header)
        and any(kind_of_cell(cell) != "categorical" for cell in below[0])
        and (all(map(str.isdecimal, labels)) or kind_of_cells(labels) == "categorical")
    ):
        rows[0] = ["", *header]


def _find_header(
    rows: list[Row], width: int, na_values: set[str], file: File
) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row of data."""
    options = file.location
    full = [at for at, row in enumerate(rows) if len(row) == width and any(row)]
    if not full:
        raise _no_table(file)
    if options.header is not None and options.skip_rows is not None:
        return (full[0], full[0] + 1) if options.header else (None, 0)
    later = [rows[at] for at in full[len(full) // 2 :]]
    columns = [[row[at] for row in later if row[at] not in na_values] for at in range(width)]
    typed = [
        at for at, cells in enumerate(columns) if cells and kind_of_cells(cells) != "categorical"
    ]

    def words_and_fractions(row: Row) -> tuple[int, int]:
        cells = [row[at] for at in typed if row[at] not in na_values]
        cells = [cell for cell in cells if not _SPREADSHEET_ERROR.fullmatch(cell)]
        words = sum(kind_of_cell(cell) == "categorical" for cell in cells)
        return words, sum(kind_of_cell(cell) == "numeric" and not cell.isdigit() for cell in cells)

    def is_data(row: Row) -> bool:
        words, fractions = words_and_fractions(row)
        return any(row[at] not in na_values for at in typed) and (not words or fractions > words)

    def n_filled(at: int) -> int:
        return sum(cell not in NA_VALUES for cell in rows[at])

    first = next((at for at in full if is_data(rows[at])), len(rows))
    leading = [at for at in full if at < first and not na_values.issuperset(rows[at])]
    header = max(
        reversed(leading) if width == 1 else leading,
        key=lambda at: (n_filled(at), not rows[at][0].startswith("# ")),
        default=None,
    )
    if width == 1 and not typed:
        header = full[0]
    padded = header is not None and n_filled(header) == 1 and not any(rows[header][1:])
    if header is not None and ((width > 2 and n_filled(header) == 1) or (padded and 1 in typed)):
        header = None  # A title, padded with empty cells.
    if options.header is False:
        return None, 0 if header is not None else first
    if header is not None:
        words, fractions = words_and_fractions(rows[header])
        if options.header is None and 0 < words <= fractions:
            raise _names_or_data(file, rows[header])
        return header, header + 1
    if first == len(rows):
        return full[0], full[0] + 1
    if options.header:
        return first, first + 1
    above = [row for row in rows[:first] if set(row) - na_values and not row[0].startswith("#")]
    if above:
        raise DataError(
            f"{file.shown} begins with {above[-1]}, which does not name the {width} columns below "
            "it; if it is a title, give dm.open(path, skip_rows=...) or --skip-rows, and if the "
            "commas are decimal, delimiter=';' or --delimiter ';'"
        )
    top, below = [rows[first][at] for at in typed], [columns[at] for at in typed]
    if _may_be_names(top, below) or _stands_apart(top, below):
        raise _names_or_data(file, rows[first])
    comments = [at for at in range(first) if rows[at][0].startswith("#")]
    return None, comments[-1] + 1 if comments else 0


def _names_or_data(file: File, row: Row) -> DataError:
    return DataError(
        f"the first row of {file.shown}, {row[:6]}, may be names or data; say which with "
        "dm.open(path, header=True) or header=False, or with --header or --no-header"
    )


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
