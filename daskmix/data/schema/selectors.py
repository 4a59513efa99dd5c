"""What a model remembers of its columns, and finding its covariates in later input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Columns
from daskmix.core.errors import DataError
from daskmix.data.schema.names import find_columns, has_column, quote
from daskmix.data.schema.table import ANONYMOUS, Column, Table
from daskmix.data.source import Kind, Schema, input_selectors

DAYS_A_YEAR = {
    "standard": 365.2425,
    "julian": 365.25,
    "noleap": 365,
    "all_leap": 366,
    "360_day": 360,
}
"""The calendars of climate models have years of different lengths."""


def selectors_of(
    table: Table,
    features: Sequence[str],
    anonymous: bool,
    weights: Columns,
    inputs: Mapping[str, list[str]],
    extras: Sequence[str],
    numbered: Sequence[str],
    by_default: bool,
    ordered: Mapping[str, Column],
) -> dict[str, Any]:
    """The ``Schema.selectors`` of a fit. They hold names, and nothing of where the data lie.

    ``extras`` are the columns with another role than feature, ``numbered`` the categories whose
    levels are numbers, and ``ordered`` those that may have an order. The features were chosen
    ``by_default``, or else by name.
    """
    others = find_columns(table, extras)
    owners = {label: name for name, labels in table.groups.items() for label in labels}
    partial_matrix = not table.named and list(features) != list(table.kinds)
    used = {*features, *others}
    groups = table.groups or {name: [name] for name in table.kinds}
    elements = {element for names in table.vectors.values() for element in names}
    groups = {name: group for name, group in groups.items() if name not in elements}
    groups |= table.vectors
    left = [name for name, group in groups.items() if used.isdisjoint(group)]
    selectors = {
        "variables": list(dict.fromkeys(owners[name] for name in features if name in owners)),
        "others": others,
        "weights": find_columns(table, [weights])[0] if isinstance(weights, str) else None,
        **input_selectors(inputs),
        "anonymous": anonymous,
        "numbered": list(numbered),
        "positions": list(features) if partial_matrix or not table.labelled else None,
        "width": len(table.kinds) if partial_matrix else None,
        "unused": left if by_default else None,
        "vectors": [name for name, elements in table.vectors.items() if used.issuperset(elements)],
        "orders": {name: list(column.order) for name, column in ordered.items() if column.order},
        "ndim": None if table.feature_dims is None else table.ndim,
    }
    dims = {} if table.feature_dims is None else {"feature_dims": list(table.feature_dims)}
    return {key: value for key, value in selectors.items() if value} | dims


def remembered_covariates(table: Table, fitted: Schema) -> list[str]:
    if missing := [name for name in fitted.covariates if not has_column(table, name, fitted)]:
        raise DataError(
            f"the model's weights depend on covariates, and the input lacks {quote(missing)}; "
            "add the columns, or pass their values with covariates="
        )
    return list(fitted.covariates)


def text_wanted(wanted: Mapping[str, Kind], fitted: Schema | None) -> dict[str, Kind]:
    """Covariates to read as they were fitted, where a text file could be read either way."""
    if fitted is None:
        return {}
    numbered = fitted.selectors.get("numbered", ())
    places = zip(fitted.selectors.get("positions", fitted.features), fitted.features, strict=True)
    kinds: dict[str, Kind] = {name: "categorical" for name, own in places if own in fitted.coded}
    kinds.update(zip(fitted.covariates, fitted.kinds, strict=True))
    return {
        name: "numeric" if name in numbered else kinds[name] for name in kinds if name in wanted
    }


def match_covariates(
    columns: Sequence[Column], given: Sequence[Columns], fitted: Schema
) -> list[Column]:
    """A model's covariates among the given ones: by name where they have its names."""
    by_name = {column.name: column for column in columns}
    if not fitted.covariates and columns:
        raise DataError("the model was fitted without covariates; leave them out")
    if all(name in by_name for name in fitted.covariates):
        columns = [by_name[name] for name in fitted.covariates]
    elif len(columns) != len(fitted.covariates) or not (
        fitted.selectors.get("anonymous")
        or all(isinstance(entry, str) for entry in given)
        or all(c.name in (ANONYMOUS, n) for c, n in zip(columns, fitted.covariates, strict=True))
    ):
        found = quote(filter(None, by_name)) or f"{len(columns)} without names"
        raise DataError(f"the model needs the covariates {quote(fitted.covariates)}; got {found}")
    for column, name, kind in zip(columns, fitted.covariates, fitted.kinds, strict=True):
        if column.kind != kind and "categorical" not in (column.kind, kind):
            raise DataError(
                f"the covariate {name!r} was {kind} in the fit, but is {column.kind} here; "
                "convert it"
            )
    matched = [
        replace(column, name=name, kind=kind)
        for column, name, kind in zip(columns, fitted.covariates, fitted.kinds, strict=True)
    ]
    # Times are seconds since 1970 in their own calendar, so two calendars drift apart.
    known = fitted.selectors.get("calendars", {})
    for column in matched:
        if column.name in known and (calendar := _calendar(column)) != known[column.name]:
            raise DataError(
                f"the covariate {column.name!r} had the {known[column.name]} calendar in the fit, "
                f"but has the {calendar} calendar here; convert it, as with xarray's "
                "convert_calendar"
            )
    return matched


def calendars_of(covariates: Sequence[Column]) -> dict[str, dict[str, str]]:
    """What a schema remembers of the calendars of its covariates."""
    found = {each.name: _calendar(each) for each in covariates if each.kind == "datetime"}
    return {"calendars": found} if found else {}


def _calendar(column: Column) -> str:
    data = column.variable.data
    if getattr(data, "dtype", None) != np.dtype("O"):
        return "standard"
    first = np.asarray(data[(slice(0, 1),) * len(data.shape)]).ravel()
    name = getattr(first[min(column.position, first.size - 1)], "calendar", None)
    return str(name) if name in DAYS_A_YEAR else "standard"
