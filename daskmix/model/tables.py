"""The figures of the summary, as data.

How an estimator shows in a notebook. The report is made of the same tables.
"""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from daskmix.data.encoding import Encoding
from daskmix.inference.overlap import overlaps
from daskmix.model.fitted import Fitted
from daskmix.model.inputs import occupied
from daskmix.model.plain_text import printable, to_precision
from daskmix.model.summary import cautions, gate_lines, heading

if TYPE_CHECKING:
    import pandas


def component_table(fitted: Fitted, labels: Sequence[Any]) -> "pandas.DataFrame":
    """See the estimator's method of this name."""
    import pandas as pd

    sizes = {"share": fitted.weights, "rows": fitted.report.counts}
    columns = sizes | family_figures(fitted) | {"degenerate": fitted.model.degenerate}
    return pd.DataFrame(columns, pd.Index(labels, name="component"))


def family_figures(fitted: Fitted) -> dict[str, Any]:
    """The family's own lines of the summary, which are NaN for any noise."""
    lines = fitted.components.table(fitted.encoding.features, fitted.encoding.levels)
    return {line.label: np.append(line.values, [np.nan] * fitted.noisy) for line in lines}


def pair_table(fitted: Fitted, labels: Sequence[Any]) -> "pandas.DataFrame":
    """See the estimator's method of this name."""
    import pandas as pd

    return pd.DataFrame(pair_columns(fitted, labels))


def pair_columns(fitted: Fitted, labels: Sequence[Any]) -> dict[str, Any]:
    """The columns of ``pair_table``, as arrays."""
    components, encoding = fitted.components, fitted.encoding
    weights = np.maximum(fitted.weights[: components.n_components], 1e-100)
    plain, weighted = overlaps(components, weights)
    first, second = np.triu_indices(len(weights), 1)
    order = np.argsort(-plain[first, second], kind="stable")
    first, second, names = first[order], second[order], np.array(labels, object)
    columns = {
        "first": names[first].tolist(),
        "second": names[second].tolist(),
        "overlap": plain[first, second],
        "confusion": weighted[first, second] / (weights[first] + weights[second]),
    }
    if not (numeric := numeric_features(encoding)):
        return columns
    means, spreads = (each[:, numeric] for each in components.marginals())
    spreads = np.maximum(spreads, 1e-150)
    gaps, ratios = means[second] - means[first], spreads[second] / spreads[first]
    squares = 2 * (gaps / np.hypot(spreads[first], spreads[second])) ** 2
    # Bhattacharyya's distance between normals, which sees spreads as well as means.
    best = (squares / 4 + np.log(ratios + 1 / ratios)).argmax(axis=1)
    chosen = np.arange(len(best)), best
    return columns | {
        "distance": np.sqrt(squares.sum(axis=1)),
        "feature": [encoding.features[numeric[j]] for j in best],
        "gap": gaps[chosen],
        "variance_ratio": ratios[chosen] ** 2,
    }


def numeric_features(encoding: Encoding) -> list[int]:
    """The features whose means say something: those that are modelled, and are not levels."""
    pairs = enumerate(zip(encoding.features, encoding.levels, strict=True))
    return [j for j, (name, own) in pairs if not own and name not in encoding.schema.unmodelled]


if TYPE_CHECKING:
    import pandas

_MOST_ROWS, _MOST_COLUMNS = 100, 25


class Table(NamedTuple):
    """Cells of text, whose first row and first column are labels."""

    title: str
    cells: list[list[str]]
    remark: str


def table_of(title: str, cells: Sequence[Sequence[Any]], remark: str = "") -> Table:
    """As much of a table as is worth showing."""
    shown = [
        [printable(str(c)) for c in row[: _MOST_COLUMNS + 1]] for row in cells[: _MOST_ROWS + 1]
    ]
    if len(shown) < len(cells):
        remark += f" The first {_MOST_ROWS} of {len(cells) - 1:,} rows are shown."
    if len(shown[0]) < len(cells[0]):
        remark += f" The first {_MOST_COLUMNS} of {len(cells[0]) - 1:,} columns are shown."
    return Table(title, shown, remark.strip())


def by_component(title: str, names: Sequence[Any], lines: list[list[str]], remark: str) -> Table:
    """From labelled lines of one cell for each component. The longer side runs down the page."""
    cells = [["component", *names], *lines]
    return table_of(
        title, cells if len(names) <= len(lines) else [*zip(*cells, strict=True)], remark
    )


def overview(fitted: Fitted, names: Sequence[Any]) -> dict[str, Any]:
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
        lines.append([label, *(to_precision(v, spread) if v == v else "" for v, spread in pairs)])
    tables = [by_component("Components", names, lines, "")]
    if fitted.gated:
        lines = gate_lines(fitted)
        remark = f"Log odds against component {printable(str(names[0]))}."
        tables.append(by_component("Coefficients of the weights", names, lines, remark))
    notes = cautions(fitted, names)
    return {"heading": title, "facts": facts, "notes": notes, "tables": tables}


@cache
def templates() -> Any:
    """All that they insert is escaped. Names are paths within the package."""
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("daskmix", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


class Displaying:
    def component_table(self: Any) -> "pandas.DataFrame":
        """The summary's figures for each component, and then for any noise.

        Returns
        -------
        DataFrame
            ``share``, ``rows``, the family's own figures (such as ``"x mean"`` and ``"x sd"``,
            which are NaN for the noise) and ``degenerate``.
        """
        return component_table(*occupied(self))

    def pair_table(self: Any) -> "pandas.DataFrame":
        """The summary's figures for every pair of components, those that overlap most first.

        Returns
        -------
        DataFrame
            ``first``, ``second``
                The components. Noise is left out.
            ``overlap``
                The area under both densities: 1 if they are the same, and 0 if they never meet.
            ``confusion``
                The share of the two components' rows that are more probable in the other one.
            ``distance``
                Between the means, each numeric feature in the pair's pooled standard deviations.
            ``feature``
                The numeric feature that tells the two apart best.
            ``gap``, ``variance_ratio``
                On it, the second's mean less the first's, and its variance over the first's.

            The last four are absent if every feature is categorical.
        """
        return pair_table(*occupied(self))

    def _html_repr(self: Any) -> str:
        """scikit-learn's hook for notebooks, which obeys its ``display`` setting."""
        if not self.__sklearn_is_fitted__():
            return super()._html_repr()  # type: ignore[misc]
        template = templates().get_template("estimators/displaying.html")
        return template.render(model=overview(*occupied(self)))
