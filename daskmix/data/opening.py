"""Opening any input as a source of blocks, for a fit or for a fitted model."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from daskmix.core.errors import DataError, NoRows
from daskmix.data.block import Block
from daskmix.data.boxes import PARTITION_BYTES
from daskmix.data.columns import is_a
from daskmix.data.companions import ANONYMOUS, beside, entries, every_column, settled
from daskmix.data.formats import located, open_table
from daskmix.data.formats.arrays import as_array
from daskmix.data.loading import partition
from daskmix.data.naming import choose_features, find, has, listed, match_features, shown
from daskmix.data.source import Kind, Partition, Roles, Schema, Source
from daskmix.data.staging import along_the_grain, staged
from daskmix.data.table import Column, Grid, Hints, Table, Variable, Wanted, unnamed


def open_source(
    X: Any,
    roles: Roles,
    fitted: Schema | None = None,
    *,
    want_weights: bool = True,
    want_known: bool = False,
) -> Source:
    """Open ``X`` for a fit or, given the schema of one, find the same columns in it.

    With a fitted schema, a remembered weight column is read if ``X`` has it and ``want_weights``,
    and a remembered column of known labels if ``X`` has it and ``want_known``.
    """
    if (plain := _open_plain(X, roles, fitted)) is not None:
        return plain
    remembered = fitted.selectors if fitted else {}
    features, dims = listed(roles.features), listed(roles.feature_dims)
    labels = roles.init_labels, roles.known_labels
    given = (*entries(roles.covariates), roles.sample_weight, *labels, *roles.predictors)
    others = [name for name in given if isinstance(name, str)] + remembered.get("others", [])
    hints = replace(hints_from(fitted) if fitted else Hints(), others=others)
    if features is not None:
        hints = replace(hints, features=[str(name) for name in features])
    if dims is not None:
        hints = replace(hints, feature_dims=dims, remembered=False)
    table = open_table(X, hints)
    if dims and table.feature_dims is None:
        raise DataError("feature_dims is for cubes and arrays; choose a table's with features=")

    covariates = entries(roles.covariates, table)
    weights = roles.sample_weight if want_weights else None
    known = roles.known_labels
    if fitted is not None:
        covariates = covariates or _remembered_covariates(table, fitted)
        if want_weights and weights is None and has(table, remembered.get("weights"), fitted):
            weights = remembered["weights"]
        if want_known and known is None and has(table, remembered.get("known_labels"), fitted):
            known = remembered["known_labels"]
    given = (*covariates, weights, roles.init_labels, known)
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
    if isinstance(weights, str):
        wanted |= dict.fromkeys(find(table, [weights]), "numeric")
    wanted |= {name: table.kinds[name] for name in coded}
    grid = bind_rows(table, wanted | _text_wanted(wanted, fitted))
    columns, numbered = _gather(covariates, "covariates", table, grid)
    numbered += [name for name in coded if name in table.numbered or wanted[name] == "numeric"]
    anonymous = any(column.name == ANONYMOUS for column in columns)
    columns = _named_apart(columns) if fitted is None else _matched(columns, covariates, fitted)
    weight = _single(weights, "sample_weight", table, grid)
    named = table.named and table.labelled
    own = dict(zip(names, names if named or roles.by_name else unnamed(len(names)), strict=True))
    schema = fitted or Schema(
        tuple(own[name] for name in names),
        named,
        tuple(column.name for column in columns),
        tuple(column.kind for column in columns),
        _selectors(table, names, anonymous, weights, known, extras, numbered, features is None),
        tuple(own[name] for name in names if name in coded),
        tuple(predictors),
        tuple(unmodelled),
    )
    return _source(
        schema,
        X,
        table,
        grid,
        [grid.columns[name] for name in names if name not in coded],
        columns,
        weight and replace(weight, kind="numeric"),
        _single(roles.init_labels, "init_labels", table, grid),
        _single(known, "known_labels", table, grid),
        [replace(grid.columns[name], kind="categorical") for name in names if name in coded],
        repeated=fitted is None,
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
    return Hints(
        known.get("variables", fitted.features),
        known.get("feature_dims"),
        known.get("others", ()),
        remembered=True,
        ndim=known.get("ndim"),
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
            _remembered_covariates(table, fitted)
        names = every_column(table)
    wanted = {name: table.kinds[name] for name in names}
    grid = bind_rows(table, wanted | _text_wanted(wanted, fitted))
    columns = _matched([grid.columns[name] for name in names], names, fitted) if names else []
    return _source(fitted, covariates, table, grid, [], columns)


def _open_plain(X: Any, roles: Roles, fitted: Schema | None) -> Source | None:
    """The short way, for a matrix of numbers in memory whose columns are all features."""
    if not (
        roles.features is roles.feature_dims is roles.covariates is None
        and roles.sample_weight is roles.init_labels is roles.known_labels is None
    ):
        return None
    if roles.by_name or roles.categorical or (fitted and fitted.coded):
        return None
    if fitted and (fitted.covariates or "ndim" in fitted.selectors or "width" in fitted.selectors):
        return None
    index = names = None
    if is_a(X, "pandas", "DataFrame") and 0 < X.size * 8 <= PARTITION_BYTES:
        index, names = X.index, tuple(X.columns.tolist())
        if not all(type(name) is str for name in names) or len(set(names)) < len(names):
            return None
        if names != fitted.features if fitted else any(each.kind not in "iuf" for each in X.dtypes):
            return None
        X = X.to_numpy()
    elif isinstance(X, np.memmap):
        X = np.asarray(X)
    elif type(X) is not np.ndarray:
        return None
    if X.ndim == 1:
        X = X[:, None]
    if X.ndim != 2 or not X.size or X.dtype.kind not in "biuf" or not X.dtype.isnative:
        return None
    if fitted is None:
        fitted = Schema(names, True) if names else _unnamed_schema(X.shape[1])
    elif X.shape[1] != len(fitted.features):
        return None
    partitions = (Partition(0, X.shape[0], partial(Block, X)),)
    if index is None:
        return Source(fitted, partitions, True)
    from daskmix.data.formats.frames import on_index

    return Source(fitted, partitions, True, dress=partial(on_index, index, ()))


@lru_cache(maxsize=16)
def _unnamed_schema(width: int) -> Schema:
    return Schema(unnamed(width))


def _remembered_covariates(table: Table, fitted: Schema) -> list[str]:
    if missing := [name for name in fitted.covariates if not has(table, name, fitted)]:
        raise DataError(
            f"the model's weights depend on covariates, and the input lacks {shown(missing)}; "
            "add the columns, or pass their values with covariates="
        )
    return list(fitted.covariates)


def _text_wanted(wanted: Mapping[str, Kind], fitted: Schema | None) -> dict[str, Kind]:
    """Covariates to read as they were fitted, where a text file could be read either way."""
    if fitted is None:
        return {}
    numbered = fitted.selectors.get("numbered", ())
    kinds: dict[str, Kind] = dict.fromkeys(fitted.coded if fitted.named else (), "categorical")
    kinds.update(zip(fitted.covariates, fitted.kinds, strict=True))
    return {
        name: "numeric" if name in numbered else kinds[name] for name in kinds if name in wanted
    }


def bind_rows(table: Table, wanted: Mapping[str, Wanted]) -> Grid:
    """The grid of the wanted columns, which must have rows."""
    grid = table.bind(wanted)
    recoded = {
        name: replace(column, kind="categorical")
        for name, column in grid.columns.items()
        if wanted.get(name) == "categorical" != column.kind
    }
    if not math.prod(grid.shape):
        raise NoRows(
            f"the input has no rows: found 0 sample(s) (shape={(*grid.shape, len(wanted))}) while "
            "a minimum of 1 is required; check the path or the filter that produced it"
        )
    return replace(grid, columns={**grid.columns, **recoded}) if recoded else grid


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


def _matched(columns: Sequence[Column], given: Sequence[Any], fitted: Schema) -> list[Column]:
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
        found = shown(filter(None, by_name)) or f"{len(columns)} without names"
        raise DataError(f"the model needs the covariates {shown(fitted.covariates)}; got {found}")
    for column, name, kind in zip(columns, fitted.covariates, fitted.kinds, strict=True):
        if column.kind != kind and "categorical" not in (column.kind, kind):
            raise DataError(
                f"the covariate {name!r} was {kind} in the fit, but is {column.kind} here; "
                "convert it"
            )
    return [
        replace(column, name=name, kind=kind)
        for column, name, kind in zip(columns, fitted.covariates, fitted.kinds, strict=True)
    ]


def _selectors(
    table: Table,
    features: Sequence[str],
    anonymous: bool,
    weights: Any,
    known: Any,
    extras: Sequence[str],
    numbered: Sequence[str],
    by_default: bool,
) -> dict[str, Any]:
    """What to remember of a fit's columns. It holds names, and nothing of where the data lie."""
    others = find(table, extras)
    owners = {label: name for name, labels in table.groups.items() for label in labels}
    partial_matrix = not table.named and list(features) != list(table.kinds)
    used = {*features, *others}
    groups = table.groups or {name: [name] for name in table.kinds}
    left = [name for name, group in groups.items() if used.isdisjoint(group)]
    selectors = {
        "variables": list(dict.fromkeys(owners[name] for name in features if name in owners)),
        "others": others,
        "weights": find(table, [weights])[0] if isinstance(weights, str) else None,
        "known_labels": find(table, [known])[0] if isinstance(known, str) else None,
        "anonymous": anonymous,
        "numbered": list(numbered),
        "positions": list(features) if partial_matrix or not table.labelled else None,
        "width": len(table.kinds) if partial_matrix else None,
        "unused": left if by_default else None,
        "ndim": None if table.feature_dims is None else table.ndim,
    }
    dims = {} if table.feature_dims is None else {"feature_dims": list(table.feature_dims)}
    return {key: value for key, value in selectors.items() if value} | dims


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


def _source(
    schema: Schema,
    X: Any,
    table: Table,
    grid: Grid,
    features: Sequence[Column],
    covariates: Sequence[Column],
    weights: Column | None = None,
    init_labels: Column | None = None,
    known_labels: Column | None = None,
    coded: Sequence[Column] = (),
    *,
    repeated: bool = False,
) -> Source:
    given = [*coded, *covariates, weights, init_labels, known_labels]
    columns = [*features, *(column and settled(column, grid) for column in given)]
    copies = prepared(X, [column.variable for column in columns if column])
    *found, weights, init_labels, known_labels = (
        column and replace(column, variable=copies[column.variable]) for column in columns
    )
    variables, count = set(copies.values()), len(features)
    holds = tuple({table.holds, *(each.holds for each in (*copies, *variables))} - {None})
    chosen = list(filter(None, found))
    features, coded, covariates = (
        chosen[:count],
        chosen[count : count + len(coded)],
        chosen[count + len(coded) :],
    )
    partitions, graph, chunks = partition(
        grid.shape,
        grid.in_memory,
        features,
        covariates,
        weights,
        init_labels,
        holds,
        known_labels,
        coded,
    )

    def close() -> None:
        for held in holds:
            held.close()

    source = Source(schema, partitions, grid.in_memory, graph, close=close, chunks=chunks)
    if grid.dress is not None:
        source = replace(source, dress=partial(grid.dress, chunks))
    if repeated and not grid.in_memory and any(each.slow for each in variables):
        return staged(source, 8 * source.rows * sum(column is not None for column in columns))
    return source


def prepared(X: Any, variables: Sequence[Variable]) -> dict[Variable, Variable]:
    """For each variable, the one to read: checked for absent chunks, and copied if it must be."""
    distinct = {variable: variable for variable in variables}
    stored = [variable for variable in distinct if variable.chunks is not None]
    if stored and "zarr" in sys.modules and located(X).missing_chunks == "error":
        from daskmix.data.formats.zarr_stores import require_whole_behind

        for variable in stored:
            require_whole_behind(variable.data)
    return distinct | along_the_grain(stored)
