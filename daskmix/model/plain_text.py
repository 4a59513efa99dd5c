"""Numbers, names and tables, laid out for a terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from daskmix.core.json_values import json_values

if TYPE_CHECKING:
    import pandas

_WIDTH = 120
_MOST_LINES, _MOST_LINES_IN_ALL, _FEWEST_LINES = 43, 130, 9


def to_precision(mean: float, spread: float) -> str:
    """A mean, to a hundredth of the spread about it."""
    digits = 3 + math.log10(abs(mean) / spread) if abs(mean) > 0 and spread > 0 else 0
    return f"{mean:.{math.ceil(min(max(digits, 4), 12))}g}"


def format_count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def format_rows(weight: float) -> str:
    """A total weight of rows. Its fraction is shown only as far as the fourth digit."""
    return f"{weight:,.0f}" if weight >= 999.95 else f"{weight:.4g}"


def printable(text: str) -> str:
    """A column's name may hold characters that a terminal would obey."""
    return text if text.isprintable() else repr(text)


def align_table(table: Sequence[Sequence[str]], rest: str) -> list[str]:
    """The lines of a table whose first row and first column are labels.

    A wide table goes on in further blocks. A long one is cut, and says that ``rest`` holds more.
    """
    shown = [[printable(cell) for cell in row] for row in table[:_MOST_LINES]]
    first, *widths = (max(map(len, column)) for column in zip(*shown, strict=True))
    blocks: list[list[int]] = [[]]
    for at, width in enumerate(widths):
        if blocks[-1] and first + width + sum(widths[j] + 2 for j in blocks[-1]) + 2 > _WIDTH:
            blocks.append([])
        blocks[-1].append(at)
    shown, lines = shown[: max(_MOST_LINES_IN_ALL // len(blocks), _FEWEST_LINES)], []
    for block in blocks:
        lines.append("")
        for label, *cells in shown:
            line = "  ".join([label.ljust(first), *(cells[j].rjust(widths[j]) for j in block)])
            lines.append(line.rstrip())
    if len(table) > len(shown):
        lines.append(f"... ({rest} holds the rest)")
    return lines[1:]


def with_notes(lines: list[str], notes: list[str]) -> str:
    return "\n".join(lines + [f"\nNote: {note}" for note in notes])


class PrintableResult:
    """A dataclass of tables and figures, which shows itself as its ``str``."""

    def __repr__(self) -> str:
        return str(self)

    def to_dict(self) -> dict[str, Any]:
        """The same as JSON values. A table is a list of rows, and a missing value is None."""
        return json_values(self)


def table_lines(table: "pandas.DataFrame", layouts: Mapping[str, str], rest: str) -> list[str]:
    """The columns that have a layout, each in that format. A missing value is blank."""
    import pandas as pd

    rows = [[str(table.index.name), *(name.replace("_", " ") for name in layouts)]]
    for label, *values in table[list(layouts)].itertuples():
        pairs = zip(values, layouts.values(), strict=True)
        rows.append(
            [str(label), *("" if pd.isna(value) else format(value, how) for value, how in pairs)]
        )
    return align_table(rows, rest)
