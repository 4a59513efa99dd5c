"""Opening any input as a source of blocks, for a fit or for a fitted model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Data
from daskmix.core.errors import DataError
from daskmix.data.formats import open_table
from daskmix.data.formats.grids.arrays import as_array
from daskmix.data.reading.auxiliary_columns import (
    ANONYMOUS,
    align_columns,
    every_column,
    split_entries,
)
from daskmix.data.reading.binding import bind_rows, source_of
from daskmix.data.reading.matrices import open_plain
from daskmix.data.reading.partitions import Auxiliary
from daskmix.data.reading.row_inputs import (
    arrange_input,
    flatten_input,
    given_inputs,
    names_in,
    names_to_remember,
    with_remembered,
)
from daskmix.data.schema.alignment import require_one_order
from daskmix.data.schema.columns import is_a
from daskmix.data.schema.names import (
    as_list,
    choose_features,
    find_columns,
    has_column,
    match_features,
)
from daskmix.data.schema.selectors import (
    calendars_of,
    matched_covariates,
    remembered_covariates,
    selectors_of,
    text_wanted,
)
from daskmix.data.schema.table import MISSING_WORDS, Column, Grid, Hints, Table, unnamed
from daskmix.data.source import Kind, Roles, Schema, Source


def open_source(
    X: Data,
    roles: Roles,
    fitted: Schema | None = None,
    *,
    want_weights: bool = True,
    want_known: bool = False,
    predicting: bool = False,
) -> Source:
    """Open ``X`` for a fit or, given the schema of one, find the same columns in it.

    With a fitted schema, a remembered weight column is read if ``X`` has it and ``want_weights``,
    and a remembered column of known labels if ``X`` has it and ``want_known``. The inputs that the
    fit had must be there, unless they serve only to fit and it is ``predicting``.
    """
    if (plain := open_plain(X, roles, fitted)) is not None:
        return plain
    parts = fitted.inputs if fitted else roles.declared
    inputs = given_inputs(roles.inputs, parts, first=fitted is None)
    aligned = {"covariates": roles.covariates, "sample_weight": roles.sample_weight, **roles.inputs}
    require_one_order({"X": X} | aligned)
    remembered = fitted.selectors if fitted else {}
    features, dims = as_list(roles.features), as_list(roles.feature_dims)
    given = (
        *split_entries(roles.covariates),
        roles.sample_weight,
        *names_in(inputs),
        *roles.predictors,
    )
    others = [name for name in given if isinstance(name, str)] + remembered.get("others", [])
    hints = replace(hints_from(fitted) if fitted else Hints(), others=others)
    if features is not None:
        hints = replace(hints, features=[str(name) for name in features])
    if dims is not None:
        hints = replace(hints, feature_dims=dims, remembered=False)
    earlier = {fitted.declared[k]: own for k, own in fitted.remembered.items()} if fitted else {}
    classes = [*names_in(inputs, labels=True), *names_in(earlier, labels=True)]
    hints = replace(
        hints,
        categorical=() if fitted else roles.categorical,
        word_levels={**dict.fromkeys(classes, ()), **hints.word_levels},  # a label NA is unknown
    )
    table = open_table(X, hints)
    if dims and table.feature_dims is None:
        raise DataError("feature_dims is for cubes and arrays; choose a table's with features=")

    covariates = split_entries(roles.covariates, table)
    weights = roles.sample_weight if want_weights else None
    if fitted is not None:
        covariates = covariates or remembered_covariates(table, fitted)
        if (
            want_weights
            and weights is None
            and has_column(table, remembered.get("weights"), fitted)
        ):
            weights = remembered["weights"]
        inputs = with_remembered(inputs, table, fitted, want_known, predicting)
    given = (*covariates, weights, *names_in(inputs))
    extras = [name for name in given if isinstance(name, str)]
    taken = set(find_columns(table, extras))
    if fitted is None:
        predictors = find_columns(table, roles.predictors)
        names = choose_features(table, features, {*taken, *predictors}, roles.categorical is True)
        unmodelled = [name for name in predictors if name not in names]
        coded = _coded(table, names, predictors, roles.categorical)
        names += unmodelled
    else:
        taken |= {name for name in others if has_column(table, name, fitted)}
        names = match_features(table, features, taken - set(fitted.predictors), fitted)
        coded = [
            name for name, own in zip(names, fitted.features, strict=True) if own in fitted.coded
        ]

    wanted: dict[str, Kind] = dict.fromkeys(names, "numeric")
    wanted |= {name: table.kinds[name] for name in find_columns(table, extras)}
    numbers = [name for name in (weights, *names_in(inputs, labels=False)) if isinstance(name, str)]
    wanted |= dict.fromkeys(find_columns(table, numbers), "numeric")
    wanted |= {name: table.kinds[name] for name in coded}
    grid = bind_rows(table, wanted | text_wanted(wanted, fitted))
    columns, numbered = _gather(covariates, "covariates", table, grid)
    numbered += [n for n in coded if n in table.numbered or grid.columns[n].kind == "numeric"]
    numbered = [name for name in numbered if name not in grid.texts]
    anonymous = any(column.name == ANONYMOUS for column in columns)
    columns = (
        _named_apart(columns) if fitted is None else matched_covariates(columns, covariates, fitted)
    )
    sources = {name: find_columns(table, own) for name, own in names_to_remember(inputs).items()}
    weight = _single(weights, "sample_weight", table, grid)
    named = table.named and table.labelled
    kept = table.labelled or roles.by_name
    own = dict(zip(names, names if kept else unnamed(len(names)), strict=True))
    ordered = {own[name]: grid.columns[name] for name in coded}
    ordered |= {column.name: column for column in columns}
    schema = fitted or Schema(
        tuple(own[name] for name in names),
        named,
        tuple(column.name for column in columns),
        tuple(column.kind for column in columns),
        selectors_of(
            table, names, anonymous, weights, sources, extras, numbered, features is None, ordered
        )
        | calendars_of(columns),
        tuple(own[name] for name in names if name in coded),
        tuple(predictors),
        tuple(unmodelled),
        parts,
    )
    auxiliary = Auxiliary(
        tuple(columns),
        weight and replace(weight, kind="numeric"),
        {
            each.name: arrange_input(
                _gather(flatten_input(given, each, table), each.name, table, grid)[0], each, schema
            )
            for each, given in inputs.items()
        },
        tuple(replace(grid.columns[name], kind="categorical") for name in names if name in coded),
    )
    numeric = [grid.columns[name] for name in names if name not in coded]
    return source_of(
        schema, X, table, grid, numeric, auxiliary, repeated=fitted is None, reduced=want_weights
    )


def _coded(
    table: Table, names: list[str], predictors: list[str], categorical: bool | tuple[str, ...]
) -> list[str]:
    """The features and predictors to read as levels."""
    chosen = names if categorical is True else find_columns(table, categorical or ())
    return chosen + [name for name in predictors if table.kinds[name] == "categorical"]


def hints_from(fitted: Schema) -> Hints:
    """What lays out later input as the input of a fit was."""
    known = fitted.selectors
    words = {
        name: [word for word in MISSING_WORDS if f"{name}={word}" in known.get("word_levels", ())]
        for name in (*fitted.coded, *fitted.covariates)
    }
    return Hints(
        known.get("variables", fitted.features),
        known.get("feature_dims"),
        known.get("others", ()),
        remembered=True,
        ndim=known.get("ndim"),
        fitted=list(words),
        word_levels=words,
    )


def open_covariates(covariates: Any, fitted: Schema) -> Source:
    """Open input that holds a model's covariates. Its blocks have no features."""
    if isinstance(covariates, Mapping):
        covariates = _broadcast(covariates, fitted)
    elif np.isscalar(covariates) and not isinstance(covariates, str):
        covariates = [covariates]
    hints = replace(hints_from(fitted), features=(), others=fitted.covariates, ndim=None)
    table = open_table(covariates, hints)
    names = list(fitted.covariates)
    if not all(has_column(table, name, fitted) for name in names):
        if table.named and not fitted.selectors.get("anonymous"):
            remembered_covariates(table, fitted)
        names = every_column(table)
    wanted = {name: table.kinds[name] for name in names}
    grid = bind_rows(table, wanted | text_wanted(wanted, fitted))
    columns = (
        matched_covariates([grid.columns[name] for name in names], names, fitted) if names else []
    )
    return source_of(fitted, covariates, table, grid, [], Auxiliary(tuple(columns), None, {}, ()))


def _gather(
    given: Sequence[Any], role: str, table: Table, grid: Grid
) -> tuple[list[Column], list[str]]:
    """The columns that names and arrays stand for, and the names of those numbered by category."""
    columns, numbered = [], set(table.numbered)
    for entry in given:
        if isinstance(entry, str):
            columns += [grid.columns[name] for name in find_columns(table, [entry])]
        else:
            found, numbers = align_columns(entry, role, grid)
            columns += found
            numbered |= numbers
    return columns, [column.name for column in columns if column.name in numbered]


def _single(given: Any, role: str, table: Table, grid: Grid) -> Column | None:
    if given is None:
        return None
    columns, _ = _gather([given], role, table, grid)
    if len(columns) != 1:
        raise DataError(f"{role} has {len(columns)} columns; give one value for each row")
    return replace(columns[0], name=columns[0].name or role)


def _named_apart(columns: Sequence[Column]) -> list[Column]:
    named = [replace(each, name=each.name or f"z{at}") for at, each in enumerate(columns)]
    names = [column.name for column in named]
    if twice := [name for name in names if names.count(name) > 1]:
        raise DataError(f"two covariates are named {twice[0]!r}; give each once, or rename one")
    return named


def _broadcast(columns: Mapping[str, Any], fitted: Schema) -> Any:
    """A table from a dict of columns, in which a scalar stands for a constant column."""
    if is_a(columns, "xarray", "Dataset"):
        return columns
    arrays = {
        name: values if getattr(values, "ndim", 0) else np.atleast_1d(as_array(values))
        for name, values in columns.items()
        if name in fitted.covariates or fitted.selectors.get("anonymous")
    }
    rows = max(map(len, arrays.values()), default=1)
    return {
        name: np.repeat(np.asarray(values), rows) if len(values) == 1 else values
        for name, values in arrays.items()
    } or columns
