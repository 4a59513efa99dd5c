"""A model's figures as tables: for the summary, for pandas, for notebooks and for the report."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.model.fitted import FittedMixture
from daskmix.model.plain_text import printable, to_precision
from daskmix.model.summary import cautions, gate_lines, group_lines, heading, pair_columns

if TYPE_CHECKING:
    import jinja2
    import pandas

_MOST_ROWS, _MOST_COLUMNS = 100, 25


def component_table(fitted: FittedMixture, labels: Sequence[str | int]) -> "pandas.DataFrame":
    """See the estimator's method of this name."""
    import pandas as pd

    grouping = fitted.grouping
    sizes = {"share": grouping.shares, "rows": grouping.sum(np.array(fitted.report.counts))}
    degenerate = grouping.sum(fitted.model.degenerate.astype(int)) > 0
    columns = sizes | family_figures(fitted) | {"degenerate": degenerate}
    return pd.DataFrame(columns, pd.Index(labels, name=grouping.noun))


def family_figures(fitted: FittedMixture) -> dict[str, Floats]:
    """The summary's lines about the features, by group. They are NaN for any noise."""
    lines = group_lines(fitted)
    return {line.label: np.append(line.values, [np.nan] if fitted.noisy else []) for line in lines}


def pair_table(fitted: FittedMixture, labels: Sequence[str | int]) -> "pandas.DataFrame":
    """See the estimator's method of this name."""
    import pandas as pd

    return pd.DataFrame(pair_columns(fitted, labels))


class TextTable(NamedTuple):
    """Cells of text, whose first row and first column are labels."""

    title: str
    cells: list[list[str]]
    remark: str


def table_of(title: str, cells: Sequence[Sequence[object]], remark: str = "") -> TextTable:
    """As much of a table as is worth showing."""
    shown = [
        [printable(str(c)) for c in row[: _MOST_COLUMNS + 1]] for row in cells[: _MOST_ROWS + 1]
    ]
    if len(shown) < len(cells):
        remark += f" The first {_MOST_ROWS} of {len(cells) - 1:,} rows are shown."
    if len(shown[0]) < len(cells[0]):
        remark += f" The first {_MOST_COLUMNS} of {len(cells[0]) - 1:,} columns are shown."
    return TextTable(title, shown, remark.strip())


def by_component(
    title: str,
    names: Sequence[str | int],
    lines: list[list[str]],
    remark: str,
    noun: str = "component",
) -> TextTable:
    """A table of labelled lines with a cell for each group. Its longer side runs down."""
    cells = [[noun, *map(str, names)], *lines]
    return table_of(
        title, cells if len(names) <= len(lines) else [*zip(*cells, strict=True)], remark
    )


def overview(fitted: FittedMixture, names: Sequence[str | int]) -> dict[str, object]:
    """What the template ``model`` shows."""
    title, *facts = heading(fitted)
    frame = component_table(fitted, names).drop(columns="degenerate")
    lines = [
        ["share", *(f"{100 * share:.3g}%" for share in frame.pop("share"))],
        ["rows", *(f"{rows:,.0f}" for rows in frame.pop("rows"))],
    ]
    for label, values in frame.items():
        spreads = frame.get(f"{label.removesuffix(' mean')} sd", 0 * values)
        pairs = zip(values, spreads, strict=True)
        lines.append(
            [label, *("" if np.isnan(v) else to_precision(v, spread) for v, spread in pairs)]
        )
    noun = fitted.grouping.noun
    tables = [by_component(f"{noun.title()}s", names, lines, "", noun)]
    if fitted.gated and not fitted.tree:
        lines = gate_lines(fitted)
        remark = f"Log odds against component {printable(str(names[0]))}."
        tables.append(by_component("Coefficients of the weights", names, lines, remark))
    notes = cautions(fitted, names)
    return {"heading": title, "facts": facts, "notes": notes, "tables": tables}


@cache
def templates() -> "jinja2.Environment":
    """The HTML templates, by their paths within the package. They escape all that they insert."""
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("daskmix", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def as_html(fitted: FittedMixture) -> str:
    """How a model shows in a notebook."""
    template = templates().get_template("model/tables.html")
    used, grouping = fitted.for_display()
    return template.render(model=overview(used, grouping.labels))
