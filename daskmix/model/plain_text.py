"""Numbers, names and tables, laid out for a terminal.

What the results of judging a model have in common: text for people, and JSON for programs.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

_WIDTH = 120
_MOST_LINES, _MOST_LINES_IN_ALL, _FEWEST_LINES = 43, 130, 9


def to_precision(mean: float, spread: float) -> str:
    """A mean, to a hundredth of the spread about it."""
    digits = 3 + math.log10(abs(mean) / spread) if abs(mean) > 0 and spread > 0 else 0
    return f"{mean:.{math.ceil(min(max(digits, 4), 12))}g}"


def counted(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{plural * (number != 1)}"


def printable(text: str) -> str:
    """A column's name may hold characters that a terminal would obey."""
    return text if text.isprintable() else repr(text)


def aligned(table: Sequence[Sequence[str]], rest: str) -> list[str]:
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
    return lines[1:] + [f"... ({rest} holds the rest)"] * (len(table) > len(shown))


def with_notes(lines: list[str], notes: list[str]) -> str:
    return "\n".join(lines + [f"\nNote: {note}" for note in notes])


class Findings:
    """A dataclass of tables and figures, which shows itself as its ``str``."""

    def __repr__(self) -> str:
        return str(self)

    def to_dict(self) -> dict[str, Any]:
        """The same as JSON values. A table is a list of rows, and a gap is None."""
        return json_values(self)


def json_values(value: Any) -> Any:
    """pandas' own JSON would round small p-values and variances to zero."""
    if is_dataclass(value):
        return {field.name: json_values(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, pd.DataFrame):
        return json_values(value.reset_index().to_dict("records"))
    if isinstance(value, dict):
        return {str(key): json_values(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return json_values(value.tolist())
    if isinstance(value, list | tuple):
        return [json_values(each) for each in value]
    if value is pd.NaT or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value.isoformat() if isinstance(value, pd.Timestamp | pd.Timedelta) else value


def table_lines(table: pd.DataFrame, layouts: Mapping[str, str], rest: str) -> list[str]:
    """The columns that have a layout, each in that format. A gap is blank."""
    rows = [[str(table.index.name), *(name.replace("_", " ") for name in layouts)]]
    for label, *values in table[list(layouts)].itertuples():
        pairs = zip(values, layouts.values(), strict=True)
        rows.append(
            [str(label), *("" if pd.isna(value) else format(value, how) for value, how in pairs)]
        )
    return aligned(rows, rest)
