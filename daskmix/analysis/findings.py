"""What the results of judging a model have in common: text for people, and JSON for programs."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskmix.model.plain_text import aligned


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
