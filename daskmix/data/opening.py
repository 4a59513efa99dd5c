"""Opening any input as a source of blocks, for a fit or for a fitted model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Columns, Data
from daskmix.core.errors import DataError
from daskmix.core.row_inputs import COMPONENT_LABELS, RowInput
from daskmix.data.alignment import require_one_order
from daskmix.data.binding import bind_rows, source_of
from daskmix.data.calendars import calendars_of
from daskmix.data.columns import is_a
from daskmix.data.companions import ANONYMOUS, beside, entries, every_column
from daskmix.data.formats import open_table
from daskmix.data.formats.arrays import as_array
from daskmix.data.loading import Auxiliary
from daskmix.data.naming import choose_features, find, has, listed, match_features, shown
from daskmix.data.plain import open_plain
from daskmix.data.selectors import (
    matched_covariates,
    remembered_covariates,
    selectors_of,
    text_wanted,
)
from daskmix.data.source import Kind, Roles, Schema, Source
from daskmix.data.table import MISSING_WORDS, Column, Grid, Hints, Table, unnamed


class UnknownKeyword(TypeError, ValueError):
    """A keyword names none of the model's per-row inputs."""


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
    declared = COMPONENT_LABELS | {each.name: each for each in parts}
    check_keywords(roles.inputs, declared.values())
    aligned = {"covariates": roles.covariates, "sample_weight": roles.sample_weight, **roles.inputs}
    require_one_order({"X": X} | aligned)
    usual = {} if fitted else {each.name: each.column for each in parts if each.column}
    inputs = {
        name: input_entries(own, declared[name]) for name, own in {**usual, **roles.inputs}.items()
    }
    remembered = fitted.selectors if fitted else {}
    features, dims = listed(roles.features), listed(roles.feature_dims)
    given = (*entries(roles.covariates), roles.sample_weight, *_names(inputs), *roles.predictors)
    others = [name for name in given if isinstance(name, str)] + remembered.get("others", [])
    hints = replace(hints_from(fitted) if fitted else Hints(), others=others)
    if features is not None:
        hints = replace(hints, features=[str(name) for name in features])
    if dims is not None:
        hints = replace(hints, feature_dims=dims, remembered=False)
    classes = [
        column
        for found in (inputs, fitted.remembered if fitted else {})
        for column in _names({name: found[name] for name in found if declared[name].labels})
    ]
    hints = replace(
        hints,
        categorical=() if fitted else roles.categorical,
        word_levels={**dict.fromkeys(classes, ()), **hints.word_levels},  # a label NA is unknown
    )
    table = open_table(X, hints)
    if dims and table.feature_dims is None:
        raise DataError("feature_dims is for cubes and arrays; choose a table's with features=")

    covariates = entries(roles.covariates, table)
    weights = roles.sample_weight if want_weights else None
    if fitted is not None:
        covariates = covariates or remembered_covariates(table, fitted)
        if want_weights and weights is None and has(table, remembered.get("weights"), fitted):
            weights = remembered["weights"]
        for name, own in fitted.remembered.items():
            optional, columns = name in COMPONENT_LABELS, own or listed(declared[name].column)
            needed = want_known if optional else declared[name].predicts or not predicting
            if needed and name not in inputs:
                if columns and all(has(table, column, fitted) for column in columns):
                    inputs[name] = columns
                elif not optional:
                    raise _absent_error(name, columns)
    elif absent := [each.name for each in parts if each.required and each.name not in inputs]:
        raise _absent_error(absent[0], None)
    given = (*covariates, weights, *_names(inputs))
    extras = [name for name in given if isinstance(name, str)]
    taken = set(find(table, extras))
    if fitted is None:
        predictors = find(table, roles.predictors)
        names = choose_features(table, features, {*taken, *predictors}, roles.categorical is True)
        unmodelled = [name for name in predictors if name not in names]
        coded = _coded(table, names, predictors, roles.categorical)
        names += unmodelled
    else:
        taken |= {name for name in others if has(table, name, fitted)}
        names = match_features(table, features, taken - set(fitted.predictors), fitted)
        coded = [
            name for name, own in zip(names, fitted.features, strict=True) if own in fitted.coded
        ]

    wanted: dict[str, Kind] = dict.fromkeys(names, "numeric")
    wanted |= {name: table.kinds[name] for name in find(table, extras)}
    numbers = {name: own for name, own in inputs.items() if not declared[name].labels}
    wanted |= dict.fromkeys(find(table, _names({**numbers, "weights": [weights]})), "numeric")
    wanted |= {name: table.kinds[name] for name in coded}
    grid = bind_rows(table, wanted | text_wanted(wanted, fitted))
    columns, numbered = _gather(covariates, "covariates", table, grid)
    numbered += [n for n in coded if n in table.numbered or grid.columns[n].kind == "numeric"]
    anonymous = any(column.name == ANONYMOUS for column in columns)
    columns = (
        _named_apart(columns) if fitted is None else matched_covariates(columns, covariates, fitted)
    )
    sources = {name: find(table, own) if _all_names(own) else [] for name, own in inputs.items()}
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
            name: _input_columns(inputs[name], each, schema, table, grid)
            for name, each in declared.items()
            if name in inputs
        },
        tuple(replace(grid.columns[name], kind="categorical") for name in names if name in coded),
    )
    numeric = [grid.columns[name] for name in names if name not in coded]
    return source_of(
        schema, X, table, grid, numeric, auxiliary, repeated=fitted is None, reduced=want_weights
    )


def check_keywords(given: Iterable[str], declared: Iterable[RowInput]) -> None:
    known = [each.name for each in declared]
    if unknown := [name for name in given if name not in known]:
        raise UnknownKeyword(
            f"unexpected keyword argument {unknown[0]!r}; the per-row inputs that the model "
            f"takes here are: {shown(known) or 'none'}"
        )


def _absent_error(name: str, columns: Sequence[str] | None) -> DataError:
    lack = f", and the input lacks some of {shown(columns)}" if columns else ""
    return DataError(
        f"the model needs {name} for each row{lack}; give a column's name or an array with "
        f"{name}=, or on the command line --input {name}=COLUMN"
    )


def input_entries(given: Columns, declared: RowInput) -> list[Columns]:
    """The names and arrays that an input is made of. A list of single values is one array."""
    return (declared.ndim and entries(given)) or [given]


def _names(inputs: Mapping[str, Sequence[Columns]]) -> list[str]:
    return [entry for own in inputs.values() for entry in own if isinstance(entry, str)]


def _all_names(given: Sequence[Columns]) -> bool:
    return all(isinstance(entry, str) for entry in given)


def _input_columns(
    given: Sequence[Columns], declared: RowInput, schema: Schema, table: Table, grid: Grid
) -> tuple[Column, ...]:
    """In the order of the features, where the last of a matrix's two axes runs fastest."""
    name, features, width = declared.name, schema.features_of(declared), schema.width_of(declared)
    if declared.ndim == 2 and getattr(matrices := given[0], "ndim", 0) > 2:
        matrices = matrices.data if is_a(matrices, "xarray", "DataArray") else matrices
        if not hasattr(matrices, "reshape"):  # a stored array
            import dask.array

            matrices = dask.array.from_array(matrices, matrices.chunks or "auto")
        given = [matrices.reshape(*matrices.shape[:-2], -1)]
    columns, _ = _gather(given, name, table, grid)
    by_name = {column.name: column for column in columns}
    if declared.ndim == 1 and by_name.keys() >= set(features):
        columns = [by_name[feature] for feature in features]
    if len(columns) != width:
        wanted = ("one value for each row", "one for each of", "one for each pair of")
        raise DataError(
            f"{name} has {len(columns)} columns; give {wanted[declared.ndim]}"
            + f" the features {shown(features)}" * (declared.ndim > 0)
        )
    return tuple(
        replace(each, name=each.name or name, kind=each.kind if declared.labels else "numeric")
        for each in columns
    )


def _coded(
    table: Table, names: list[str], predictors: list[str], categorical: bool | tuple[str, ...]
) -> list[str]:
    """The features and predictors to read as levels."""
    chosen = names if categorical is True else find(table, categorical or ())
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
    if not all(has(table, name, fitted) for name in names):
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
            columns += [grid.columns[name] for name in find(table, [entry])]
        else:
            found, numbers = beside(entry, role, grid)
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
