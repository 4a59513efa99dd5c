"""Cutting text into blocks of whole rows, which Arrow can then parse side by side."""

import io
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TextIO

import pyarrow as pa
import pyarrow.csv

from daskmix.core.errors import DataError
from daskmix.data.files.location import File
from daskmix.data.formats.tables.segments import one_array

BLOCK_CHARACTERS = 2**20
LONGEST_ROW = 2**22
QUOTED = r'"(?:[^"]++|"")*+"'


@contextmanager
def text_of(file: File, skip: int) -> Iterator[TextIO]:
    """The text below the first ``skip`` lines."""
    encoding = file.location.encoding
    with file.explained(), file.open_unpacked() as stream:
        try:
            reader = io.TextIOWrapper(stream, encoding, newline="")
            deque(islice(reader, skip), maxlen=0)
            yield reader
        except UnicodeError as error:
            raise DataError(
                f"{file.shown} is not text in the encoding {encoding}; save it as UTF-8, or "
                "name its encoding, as in dm.open(path, encoding='cp1252') or --encoding utf-16"
            ) from error


def blocks(file: File, skip: int, delimiter: str) -> Generator[str, None, None]:
    """The text below the first ``skip`` lines, in blocks that never end within a quoted cell."""
    with text_of(file, skip) as reader:
        while text := reader.read(BLOCK_CHARACTERS):
            text += (line := reader.readline(LONGEST_ROW))
            parts, quoted, allowed = [text], _ends_quoted(text, delimiter), LONGEST_ROW - len(line)
            while quoted and (line := reader.readline(allowed)):
                parts.append(line)
                quoted, allowed = _ends_quoted(f'"{line}', delimiter), allowed - len(line)
            if not allowed:
                raise DataError(
                    f"{file.shown} has a row of over {LONGEST_ROW:,} characters, which is the "
                    f"limit, near {text[-40:]!r}; is a quotation mark before that never closed?"
                )
            yield "".join(parts)


def _ends_quoted(text: str, delimiter: str) -> bool:
    """A quotation mark opens a cell only at its start. Elsewhere, as in 5" nails, it is text."""
    last = text.rfind('"')
    if last < 0 or text[last - 1 : last] not in f'"\r\n{delimiter}':
        return False
    within = rf"[^\r\n{re.escape(delimiter)}]"
    closed = rf'(?:[^"]++|(?<={within})"|{QUOTED})*+'
    return not re.fullmatch(closed, text)


def squeeze(text: str) -> str:
    """Rows that are aligned with spaces or tabs, with one space between cells instead."""
    parts = re.split(rf"(?<![^ \t\r\n])({QUOTED})", text) if '"' in text else [text]
    for at in range(0, len(parts), 2):
        part = parts[at].replace("\t", " ")
        while "  " in part:
            part = part.replace("  ", " ")
        for end in "\r\n":
            part = part.replace(f" {end}", end).replace(f"{end} ", end)
        parts[at] = part
    return "".join(parts).strip(" ")


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[list[str], int]]:
    """The cells of each row, as Arrow finds them, and the number of the line that it ends on.

    The csv module would do, but its limit on a cell's length belongs to the whole process.
    """
    mark, numbered = re.escape(delimiter), enumerate(lines, 1)
    cell = re.compile(rf'(?:"((?:[^"]++|"")*+)"?)?([^{mark}]*){mark}')
    for number, line in numbered:
        if '"' not in line:
            row = line.rstrip("\r\n")
            yield row.split(delimiter) if row else [], number
            continue
        parts, quoted = [line], _ends_quoted(line, delimiter)
        while quoted and (following := next(numbered, None)):
            number, line = following
            parts.append(line)
            quoted = _ends_quoted(f'"{line}', delimiter)
        row = "".join(parts).rstrip("\r\n") + ('"' if quoted else "")
        found = cell.findall(row + delimiter)
        yield [inside.replace('""', '"') + rest for inside, rest in found], number


def parse_block(
    text: str,
    delimiter: str,
    names: Sequence[str],
    types: Mapping[str, pa.DataType],
    na_values: Sequence[str],
    *,
    in_text: bool = True,
    in_quotes: bool = True,
) -> tuple[pa.RecordBatch, list[pyarrow.csv.InvalidRow]]:
    """A batch of the columns in ``types``, and the rows of another width, which it lacks.

    ``in_text`` and ``in_quotes`` say whether ``na_values`` are null there too.
    """
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(delimiter, "").strip():
            ragged.append(row)
        return "skip"

    data = text.encode() or b"\n"
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            include_columns=list(types),
            column_types=types,
            null_values=na_values,
            strings_can_be_null=in_text,
            quoted_strings_can_be_null=in_quotes,
        ),
    )
    return pa.RecordBatch.from_arrays([*map(one_array, table)], list(types)), ragged
