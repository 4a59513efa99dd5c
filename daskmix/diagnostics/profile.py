"""Describing a model's components or clusters by columns that it was not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from daskmix.core.arrays import Columns, Data, Floats
from daskmix.core.errors import DataError
from daskmix.data.encoding.covariates import sorted_levels
from daskmix.data.encoding.first_pass import MOST_LEVELS
from daskmix.data.reading.auxiliary_columns import split_entries
from daskmix.data.schema.columns import is_a
from daskmix.data.schema.names import as_list, find_columns, has_column, match_features, quote
from daskmix.data.source import Schema
from daskmix.diagnostics.association import (
    UNTESTED,
    Association,
    chi_squared_test,
    correct_for_overlap,
    f_test,
    holm,
)
from daskmix.diagnostics.column_sums import CategorySums, ColumnSumsJob, NumberSums
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.model.other_columns import OtherColumns, other_columns, outline
from daskmix.model.plain_text import (
    PrintableResult,
    align_table,
    table_lines,
    to_precision,
    with_notes,
)

_Row = tuple[object, ...]
_LEVELS_SHOWN = 6
_FEW_ROWS = 20
_NUMBERS = ["rows", "mean", "sd", "standard_error", "corrected_mean"]
_LEVELS = ["rows", "share", "corrected_share"]
_TESTS = {
    "kind": "",
    "missing": ".1%",
    "effect": ".3f",
    "statistic": ",.1f",
    "df": ".0f",
    "p_value": ".2g",
    "adjusted_p_value": ".2g",
}


@dataclass(frozen=True, repr=False)
class ComponentProfile(PrintableResult):
    """The tables that ``profile`` returns. Print it for a summary.

    A row counts in each component in proportion to its probability. For a model with clusters,
    every table is by cluster, and its index is named ``cluster``.

    Attributes
    ----------
    components : DataFrame
        The ``rows`` and the ``share`` of each component.
    numeric, times : DataFrame
        For each column and component: the ``rows`` with a value, their ``mean``, ``sd`` and the
        mean's ``standard_error``, and the ``corrected_mean``, which undoes the pull that
        overlapping components have on each other. Times are in UTC.
    categorical : DataFrame
        For each column, level and component: the ``rows``, their ``share`` of the component, and
        the ``corrected_share``.
    tests : DataFrame
        For each column: its ``kind``, the share ``missing``, the ``effect`` from 0 to 1, and the
        test of independence from the components: ``statistic`` (F or chi-squared), ``df``,
        ``p_value``, and Holm's ``adjusted_p_value`` across the columns.
    notes : list of str
        Cautions, and the columns that were left out.
    """

    components: pd.DataFrame
    numeric: pd.DataFrame
    times: pd.DataFrame
    categorical: pd.DataFrame
    tests: pd.DataFrame
    notes: list[str]

    def __str__(self) -> str:
        sizes, noun = self.components["rows"], str(self.components.index.name)
        table = [
            [noun, *map(str, sizes.index)],
            ["rows", *(f"{size:,.0f}" for size in sizes)],
        ]
        for name, own in self.numeric.groupby("column", sort=False):
            table.append([f"{name} mean", *map(to_precision, own["mean"], own["sd"])])
            table.append([f"{name} sd", *(f"{value:.4g}" for value in own["sd"])])
        for name, own in self.times.groupby("column", sort=False):
            table.append([f"{name} mean", *(str(time)[:16] for time in own["mean"])])
        for name, own in self.categorical.groupby("column", sort=False):
            levels = own.index.get_level_values("level")[:: len(sizes)]
            shares = own["share"].to_numpy().reshape(len(levels), -1)
            telling = np.argsort(-np.ptp(np.nan_to_num(shares), axis=1), kind="stable")
            for at in np.sort(telling[:_LEVELS_SHOWN]):
                table.append([f"{name}={levels[at]}", *(f"{share:.1%}" for share in shares[at])])
        lines = [
            f"{noun.title()}s of {sizes.sum():,.0f} rows, by columns that were not fitted",
            "",
            *align_table(table, "numeric, times or categorical"),
            "",
            f"Tests of independence from the {noun}s",
            *table_lines(self.tests, _TESTS, "tests"),
        ]
        return with_notes(lines, self.notes)


def profile(
    model: ModelLike,
    X: Data,
    columns: Columns = None,
    *,
    covariates: Columns = None,
    sample_weight: Columns = None,
    **inputs: Columns,
) -> ComponentProfile:
    """Describe the components or clusters by other columns, and test them, in one pass.

    Parameters
    ----------
    model : fitted estimator
    X : path, URL, array or table
    columns : names in X, or an array, dict or table aligned with its rows, optional
        Numbers, categories or times. By default, all the columns of ``X`` but the features and the
        weights. A column may have 2,000 levels, and rare ones are pooled for the test. A missing
        value leaves a row out of that column alone. A covariate of the gate is described but not
        tested, because the probabilities depend on it by design.
    covariates, sample_weight, **inputs : optional
        As for ``score``; ``inputs`` are the family's per-row inputs.

    Returns
    -------
    ComponentProfile
    """
    fitted, grouping = fitted_mixture(model).for_display()
    labels, noun = grouping.labels, grouping.noun
    gate_columns = fitted.encoding.schema.covariates
    others = _columns_to_profile(X, fitted.encoding.schema, columns, covariates, sample_weight)
    with fitted.passes_over(X, covariates, sample_weight, inputs, others=others) as (engine, _):
        job = ColumnSumsJob(fitted.model, grouping, fitted.encoding, others.columns)
        counts, *found = engine.fold(job)
    tables: dict[str, list[_Row]] = {"numeric": [], "datetime": [], "categorical": []}
    tests, empty, crowded = [], [], []
    for (name, kind, _), sums in zip(others.columns, found, strict=True):
        if sums is None:
            empty.append(name)
        elif isinstance(sums, CategorySums) and sums.levels is None:
            crowded.append(name)
        else:
            describe = _describe_levels if kind == "categorical" else _describe_numbers
            rows, test = describe(sums, labels)
            tables[kind] += [(name, *row) for row in rows]
            missing = round(1 - sums.products.sum() / counts.sum(), 12) + 0.0
            tests.append((name, kind, missing, *(UNTESTED if name in gate_columns else test)))
    if crowded and columns is not None:
        raise DataError(
            f"column {quote(crowded)} has more than {MOST_LEVELS:,} levels, which is the limit; "
            "if it is an identifier leave it out, and otherwise group its rare levels"
        )
    remarks: list[tuple[Sequence[object], str]] = [
        (empty, "{} has no values, and is left out."),
        (crowded, f"{{}} has more than {MOST_LEVELS:,} levels, and is left out."),
        (
            [each.name for each in others.columns if each.name in gate_columns],
            "{} is not tested, as the weights depend on it by design; see standard_errors.",
        ),
        (
            [label for label, size in zip(labels, counts, strict=True) if 1 <= size < _FEW_ROWS],
            f"{noun} {{}} has fewer than {_FEW_ROWS} rows, so the p-values are rough.",
        ),
    ]
    tested = pd.DataFrame(tests, columns=["column", "kind", "missing", *Association._fields])
    tested["adjusted_p_value"] = holm(tested["p_value"].to_numpy(float))
    numeric, times = (
        _indexed(tables[kind], ["column", noun], _NUMBERS) for kind in ("numeric", "datetime")
    )
    sizes = {"rows": counts, "share": counts / counts.sum()}
    return ComponentProfile(
        pd.DataFrame(sizes, pd.Index(labels, name=noun)),
        numeric,
        _as_times(times),
        _indexed(tables["categorical"], ["column", "level", noun], _LEVELS),
        tested.set_index("column"),
        [remark.format(quote(which)) for which, remark in remarks if which],
    )


def _indexed(rows: list[_Row], index: list[str], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=[*index, *columns]).set_index(index)


def _columns_to_profile(
    X: Data, schema: Schema, columns: Columns, covariates: Columns, weights: Columns
) -> OtherColumns:
    """The columns to describe, none of which may be a feature."""
    if columns is None or _are_names(columns):
        roles = [each for each in (weights, *split_entries(covariates)) if isinstance(each, str)]
        names = _unfitted_columns(X, schema, as_list(columns), roles, weights)
        others = other_columns(X, schema, names, "")
    else:
        others = other_columns(X, schema, [columns], "column")
        own = {*schema.features, *schema.covariates}
        if twice := [each.name for each in others.columns if each.name in own]:
            raise DataError(f"the model already has a column {twice[0]!r}; rename it in columns=")
    if not others.columns:
        raise DataError("there is no column that was not fitted; give names or values in columns=")
    return others


def _are_names(columns: Columns) -> bool:
    """Names do not repeat, whereas the values of a categorical column do."""
    if isinstance(columns, list | tuple) or is_a(columns, "pandas", "Index"):
        return all(isinstance(each, str) for each in columns) and len(set(columns)) == len(columns)
    return isinstance(columns, str)


def _unfitted_columns(
    X: Data, schema: Schema, names: list[str] | None, roles: list[str], weights: Columns
) -> list[str]:
    """The named columns of ``X``, or else all but its features and weights."""
    table = outline(X, schema, [*roles, *(names or ())])
    chosen, remembered = find_columns(table, names or ()), schema.selectors
    candidates = *remembered.get("others", ()), *roles
    taken = {name for name in candidates if has_column(table, name, schema)}
    features = match_features(table, None, {*taken, *chosen} - set(schema.features), schema)
    if fitted := [name for name in chosen if name in features]:
        raise DataError(
            f"{quote(fitted)} was fitted, so the groups differ in it by design; "
            "see summary(), or choose other columns"
        )
    if names is not None:
        return chosen
    used = {*features, remembered.get("weights"), weights if isinstance(weights, str) else None}
    return [name for name in table.kinds if name not in used]


def _describe_numbers(sums: NumberSums, labels: Sequence[object]) -> tuple[list[_Row], Association]:
    (counts, squares), central = sums.moments.counts.reshape(2, -1), sums.moments.central()
    (means, others), (variances, spreads) = (each.reshape(2, -1) for each in central)
    variances, centre, sizes = np.maximum(variances, 0), means[counts.argmax()], _or_nan(counts)
    errors = np.sqrt(squares * (np.maximum(spreads, 0) + (others - means) ** 2)) / sizes
    corrected = centre + correct_for_overlap(sums.products, means[:, None] - centre)[:, 0]
    figures = np.array([means, np.sqrt(variances), errors, corrected]) + 0 * sizes
    return [*zip(labels, counts, *figures, strict=True)], f_test(sums.products, means, variances)


def _describe_levels(
    sums: CategorySums, labels: Sequence[object]
) -> tuple[list[_Row], Association]:
    places = sums.levels or {}
    levels = sorted_levels(places)
    table = sums.table[:, [places[level] for level in levels]]
    shares = table / _or_nan(table.sum(axis=1))[:, None]
    corrected = correct_for_overlap(sums.products, np.nan_to_num(shares))
    corrected = np.where(np.isnan(shares), np.nan, np.maximum(corrected, 0))
    corrected /= _or_nan(corrected.sum(axis=1))[:, None]
    rows: list[_Row] = [
        (level, label, table[k, at], shares[k, at], corrected[k, at])
        for at, level in enumerate(levels)
        for k, label in enumerate(labels)
    ]
    return rows, chi_squared_test(sums.products, table)


def _or_nan(counts: Floats) -> Floats:
    """A component with next to no rows has no averages."""
    return np.where(counts > 1e-9 * counts.sum(), counts, np.nan)


def _as_times(seconds: pd.DataFrame) -> pd.DataFrame:
    """Convert seconds to milliseconds, which reach any year where nanoseconds would overflow."""
    kinds = {"mean": "M8", "sd": "m8", "standard_error": "m8", "corrected_mean": "M8"}
    for name, kind in kinds.items():
        seconds[name] = (1000 * seconds[name].to_numpy(float)).round().astype(f"{kind}[ms]")
    return seconds
