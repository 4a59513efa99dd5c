"""Finding the delimiter of a text file from its first lines."""

import re
from collections.abc import Sequence

from daskmix.core.errors import DataError
from daskmix.data.files.location import File
from daskmix.data.formats.text.blocks import split_rows, squeeze
from daskmix.data.formats.text.cells import NA_VALUES, all_na_values, kind_of_cell

_DELIMITERS = ",;\t|"
_COMMA_NUMBER = re.compile(
    r"(?i)[-+\u2212]?(?:(?:\d+|[1-9]\d{0,2}(?:[. \u00a0\u202f]\d{3})+)(?:,(?P<fraction>\d+))?"
    r"(?:e[-+]?\d+)?|[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|\d{1,3}\.\d+)"
)
"""A number in which a comma, if there is one, is decimal or groups the digits."""
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def find_delimiter(lines: Sequence[str], file: File) -> tuple[str, bool]:
    """The delimiter, and whether a run of it counts as one, as in columns aligned with spaces."""
    delimiter = (file.location.delimiter or _detect(lines, file)).replace(r"\t", "\t")
    if delimiter == r"\s+":
        return " ", True
    if len(delimiter) != 1:
        raise DataError(f"the delimiter {delimiter!r} of {file.shown} must be a single character")
    return delimiter, delimiter == " " and _is_aligned(lines)


def _detect(lines: Sequence[str], file: File) -> str:
    if _is_one_column(lines, file):
        return ";"
    head = [line for line in lines if not line.startswith("#")] or lines
    later = [line.strip() for line in head if line.strip()]
    later = later[len(later) // 2 :]
    if _is_spaced(later):
        return " "
    if mark := _beside_decimal_commas(head):
        return mark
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
        if 2 * sum(len(row) > 1 for row, _ in split_rows(head, mark)) > len(head):
            return mark
    return " " if _is_spaced_with_text(head[0] if head else "", later) else ","


def _beside_decimal_commas(lines: Sequence[str]) -> str | None:
    """The mark that splits all lines alike, if every comma in them stands between digits."""
    if re.search(r'"|(?<!\d),|,(?!\d)', "".join(lines)):
        return None
    counts = {mark: {line.count(mark) for line in lines if line.strip()} for mark in "\t;|"}
    return next((mark for mark, each in counts.items() if len(each) == 1 and 0 not in each), None)


def _is_spaced_with_text(first: str, later: Sequence[str]) -> bool:
    """Whether lines without any other delimiter are several columns, and not one of phrases."""
    rows = [row for row, _ in split_rows(map(squeeze, later), " ")] or [[]]
    typed = [kind_of_cell(cell) != "categorical" or cell in NA_VALUES for cell in rows[-1]]
    even = len(set(map(len, rows))) == 1
    if len(typed) < 2 or (len(first.split()) < 2 and all(map(_is_one_cell, later))):
        return False
    headed = len(first.split()) >= len(typed) - 1
    return all(typed) or (even and headed and (any(typed) or '" "' in later[-1]))


def _is_one_cell(line: str) -> bool:
    """Whether a line is one number or date, though it may have spaces in it."""
    timed = re.fullmatch(r"\S+ [\d:.+-]*:[\d:.+-]+", line) and kind_of_cell(line) == "datetime"
    return bool(timed or _COMMA_NUMBER.fullmatch(line))


def _is_spaced(lines: Sequence[str]) -> bool:
    """Whether lines are numbers with spaces between them, whatever marks the title or they hold."""
    rows = [line.split() for line in lines]
    return (
        all(len(row) > 1 and " " in line for row, line in zip(rows, lines, strict=True))
        and any("\t" not in line and not _COMMA_NUMBER.fullmatch(line) for line in lines)
        and all(
            c in NA_VALUES or _COMMA_NUMBER.fullmatch(c) or _FLOAT.fullmatch(c)
            for r in rows
            for c in r
        )
    )


def _is_aligned(lines: Sequence[str]) -> bool:
    """Whether runs of spaces are padding. They may also enclose empty cells, as pandas writes."""
    table = [line for line in lines if line.strip() and not line.startswith("#")]
    squeezed = [squeeze(line) for line in table]
    single, runs = ({len(row) for row, _ in split_rows(each, " ")} for each in (table, squeezed))
    if len(single) == 1 and len(runs) > 1:
        return False
    return squeezed != table


def _is_one_column(lines: Sequence[str], file: File) -> bool:
    """Whether each line is one number with a comma in it. If it may as well be two, refuse."""
    options, na_values = file.location, all_na_values(file.location)
    cells, numbers = [cell for line in lines if (cell := line.strip()) not in na_values], []
    while cells and (number := _COMMA_NUMBER.fullmatch(cells[-1])):
        numbers.append(number)
        cells.pop()
    split = [number for number in numbers if "," in number[0]]
    above = [row for row, _ in split_rows(cells[-1:], ",")]
    if not split or len(cells) > len(numbers) or any(len(row) > 1 for row in above):
        return False
    if options.decimal == "," or options.thousands == ",":
        return True
    # A program prints fractions all to one length, or else without zeros at the end.
    fractions = {number["fraction"] for number in split if number["fraction"]}
    if options.decimal is None and (
        len(set(map(len, fractions))) <= 1
        or not any(re.fullmatch(r"\d+0", each) for each in fractions)
        or any(re.match(r"0\d", each) for each in fractions)
    ):
        raise DataError(
            f"{file.shown} has lines such as {split[-1][0]!r}, which may be one number or several; "
            "if the commas are decimal give dm.open(path, decimal=','), if they group digits "
            "thousands=',', and if they separate columns delimiter=',' (or --decimal, "
            "--thousands, --delimiter)"
        )
    return False
