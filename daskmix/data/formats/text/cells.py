"""What the cells of a text file mean: missing values, numbers in any locale, and dates."""

import re
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from daskmix.core.errors import DataError
from daskmix.data.files.location import Location
from daskmix.data.schema.table import MISSING_WORDS
from daskmix.data.source import Kind

MARKERS = ("", "#N/A", "<NA>", "NaT", r"\N")
"""Spellings of a missing value in any column."""
NA_VALUES = (*MARKERS, *MISSING_WORDS)
"""What programs write for a missing value."""
_FURTHER_NA_VALUES = (
    *("na", "n.a.", "NAN", "#NA", "None", "none", "Null"),
    *("-", "--", "\u2013", "\u2014", ".", "?"),
)
"""Spellings that are missing among numbers and dates, but may be a category."""

PROBE = 32
"""Arrow is slow to fail on many cells, so a cast is first tried on this many."""

_SPACING = " '\u2019\u00a0\u202f"
_NUMBER = re.compile(
    rf"(?i)[^\w\s]{{0,3}} ?(\d[\d.,{_SPACING}]*|[.,]\d+)(e[-+]?\d+)? ?[^\w\s]?"
    r"|[-+]?inf(inity)?|true|false"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(?i)([a-z]+day,? |(mon|tue|wed|thu|fri|sat|sun),? )?"
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    rf"|\d\d?(st|nd|rd|th)?[-. ]+{_MONTH}[-., ]+\d{{2,4}}"
    rf"|{_MONTH}\.? \d\d?(st|nd|rd|th)?,? \d{{4}})"
    r"([T, ].*)?"
)
_EITHER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = re.compile(r"(?:-?\d++(?:\.\d++)?+(?:[eE][-+]?\d++)?+\x00)*+")


def all_na_values(options: Location) -> tuple[str, ...]:
    """The spellings of a missing number or date."""
    return (*NA_VALUES, *_FURTHER_NA_VALUES, *options.na_values)


def trim(column: pa.Array, na_values: Sequence[str]) -> pa.Array:
    """An Arrow array of text without spaces at the ends, and with nulls for missing values."""
    return nullify(pc.utf8_trim_whitespace(column), na_values)


def nullify(column: pa.Array, na_values: Sequence[str]) -> pa.Array:
    absent = pc.is_in(column, pa.array(na_values, pa.string()))
    return pc.if_else(absent, None, column) if absent.true_count else column


def all_match(text: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(text, pattern).false_count


def _all_plain(cells: Collection[str]) -> bool:
    """Whether all are numbers as a program writes them. One match is quicker than one a cell."""
    return bool(_PLAIN.fullmatch("\0".join([*cells, ""])))


def kind_of_cell(cell: str) -> Kind:
    if _DATE.fullmatch(cell):
        return "datetime"
    return "numeric" if _NUMBER.fullmatch(cell) else "categorical"


def kind_of_cells(cells: Collection[str]) -> Kind:
    """The kind of most distinct values. The few others are errors when they are read."""
    if _all_plain(cells):
        return "numeric"
    kinds = [kind_of_cell(cell) for cell in set(cells)]
    order: tuple[Kind, ...] = ("numeric", "datetime", "categorical")
    return max(order, key=kinds.count)


def plain_numbers(cells: Sequence[str]) -> list[float]:
    """The values of the cells that are only digits, with a sign or a decimal mark at most."""
    return [float(c.replace(",", ".")) for c in cells if re.fullmatch(r"-?\d+([.,]\d*)?", c)]


def decimal_marks(cells: Collection[str]) -> set[str]:
    """The marks that numbers prove to be decimal. 1,234 and 1.234 prove nothing."""
    if _all_plain(cells):
        return {"."} if any("." in c and not _EITHER.fullmatch(c) for c in cells) else set()
    marks = set()
    for cell in cells:
        found = re.findall("[.,]", cell)
        if found and not _EITHER.fullmatch(cell) and _NUMBER.fullmatch(cell):
            marks.add(found[-1] if found.count(found[-1]) == 1 else _other(found[-1]))
    return marks


def _other(mark: str) -> str:
    return "," if mark == "." else "."


@dataclass(frozen=True)
class Cells:
    """Where a column of text lies, so that errors can name it."""

    name: str
    file: str

    def refuse(self, cell: str, row: int | None, problem: str) -> DataError:
        where = "" if row is None else f" at row {row:,}"
        return DataError(f"column {self.name!r} of {self.file} holds {cell!r}{where}, {problem}")


@dataclass(frozen=True)
class Numbers(Cells):
    """Reads a column of numbers that are written with these marks."""

    decimal: str
    thousands: str
    na_values: Sequence[str]

    @classmethod
    def learn(
        cls,
        plain: Cells,
        sample: Sequence[str],
        proven: set[str],
        delimiter: str,
        options: Location,
    ) -> "Numbers":
        """Settle the decimal mark from the options, or from those that numbers have ``proven``."""
        na_values = all_na_values(options)
        decimal = options.decimal or (_other(options.thousands) if options.thousands else None)
        if decimal is None and len(proven) == 1:
            (decimal,) = proven
        if decimal is not None:
            thousands = _other(decimal) if options.thousands is None else options.thousands
            return cls(plain.name, plain.file, decimal, thousands, na_values)
        for cell in sample:
            if "," in cell or ("." in cell and (proven or delimiter == ";")):
                raise plain.refuse(
                    cell,
                    None,
                    "and the file does not settle which mark is decimal; say so with "
                    "dm.open(path, decimal='.') or decimal=',', or with --decimal",
                )
        return cls(plain.name, plain.file, "," if delimiter == ";" else ".", "", na_values)

    def __call__(self, column: pa.Array, start: int) -> np.ndarray:
        """Numbers from an Arrow array, of text or floats, that begins at row ``start``."""
        values = self._read(column, start)
        codes = plain_numbers(self.na_values)
        return np.where(np.isin(values, codes), np.nan, values) if codes else values

    def _read(self, column: pa.Array, start: int) -> np.ndarray:
        if self.decimal == "." or not pc.any(pc.match_substring(column, ".")).as_py():
            with suppress(pa.ArrowInvalid):
                self._cast(column[:PROBE])
                return self._cast(column)
        column = trim(column, self.na_values)
        text = pc.replace_substring(pc.utf8_lower(column), "\u2212", "-")
        text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
        marks, decimal = f"[{_SPACING}{self.thousands}]", f"[{self.decimal}]"
        whole = rf"(\d+|[1-9]\d{{0,2}}({marks}\d{{2,3}})*{marks}\d{{3}})"
        number = rf"({whole}({decimal}\d*)?|{decimal}\d+)(e[-+]?\d+)?"
        valid = pc.match_substring_regex(text, rf"^([-+]?({number}|inf|infinity)|true|false)$")
        if (wrong := pc.index(valid, False).as_py()) >= 0:
            raise self.refuse(
                column[wrong].as_py(),
                start + wrong,
                "where a number is needed; correct it, leave the column out with features= (in "
                "convert, columns=), or tell dm.open with na_values=, decimal= or categorical=",
            )
        for pattern, replacement in ((marks, ""), ("true", "1"), ("false", "0")):
            text = pc.replace_substring_regex(text, pattern, replacement)
        return self._cast(text)

    def _cast(self, text: pa.Array) -> np.ndarray:
        if self.decimal != ".":
            text = pc.replace_substring(text, self.decimal, ".")
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Dates(Cells):
    """Reads a column of dates that are written in one format."""

    format: str
    na_values: Sequence[str]

    @classmethod
    def learn(cls, plain: Cells, sample: Sequence[str], options: Location) -> "Dates":
        """Find the one format that reads the sample. Day and month are never guessed."""
        na_values = all_na_values(options)
        dated = [cell for cell in sample if kind_of_cell(cell) == "datetime"]
        formats = [options.date_format] if options.date_format else ["ISO8601"]
        if not options.date_format and dated and not re.match(r"\d{4}-", dated[0]):
            readings = {each: _parse_dates(dated, each) for each in _formats(max(dated, key=len))}
            fewest = min((times.isna().sum() for times in readings.values()), default=0)
            formats = [each for each, times in readings.items() if times.isna().sum() == fewest]
            if len(formats) > 1:
                raise plain.refuse(
                    dated[0],
                    None,
                    "which may have the day or the month first; say which with dm.open(path, "
                    f"date_format={formats[0]!r}) or {formats[1]!r}, or with --date-format",
                )
        return cls(plain.name, plain.file, formats[0] if formats else "ISO8601", na_values)

    def __call__(self, column: pa.Array, start: int) -> np.ndarray:
        """Times in UTC from an Arrow array of text that begins at row ``start``."""
        cells = trim(column, self.na_values).to_pandas()
        times = _parse_dates(cells, self.format)
        if (wrong := np.flatnonzero(times.isna() & cells.notna().to_numpy())).size:
            raise self.refuse(
                cells.iloc[wrong[0]],
                start + int(wrong[0]),
                f"which is no date of the form {self.format}; correct it, or give the form with "
                "dm.open(path, date_format=...) or --date-format",
            )
        return times.tz_localize(None).to_numpy("datetime64[us]")


def _parse_dates(cells: Sequence[str] | pd.Series, form: str) -> pd.DatetimeIndex:
    return pd.to_datetime(pd.Index(cells), format=form, utc=True, errors="coerce")


def _formats(cell: str) -> list[str]:
    """The ways to read a date like this one."""
    # pandas guesses only from years of four digits, mornings, and days that cannot be months.
    short = re.match(r"(\d\d?[-/. ]\w+[-/. ])\d\d\b", cell)
    if short:
        cell = f"{short[1]}2000{cell[short.end() :]}"
    cell = re.sub(r"(?i)\d\d?(:[\d:.]+ ?)[ap]m", r"10\1AM", cell)
    spellings = [cell]
    if numeric := re.match(r"\d\d?([-/.])\d\d?(?=[-/.])", cell):
        mark, rest = numeric[1], cell[numeric.end() :]
        spellings = [f"25{mark}11{rest}"]
        if mark != ".":  # Dates with dots never have the month first.
            spellings.append(f"11{mark}25{rest}")
    with warnings.catch_warnings(action="ignore"):
        found = [form for form in map(guess_datetime_format, spellings) if form]
    if short:
        found = [form.replace("%Y", "%y") for form in found]
    return found
