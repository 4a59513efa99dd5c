"""Opening any input as a source of blocks, for a fit or for a fitted model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Columns, Data
from daskmix.core.errors import DataError
from daskmix.data.formats import open_table
from daskmix.data.formats.grids.arrays import as_array
from daskmix.data.reading.auxiliary_columns import (
    align_columns,
    every_column,
    split_entries,
)
from daskmix.data.reading.binding import bind_rows, source_of
from daskmix.data.reading.matrices import open_plain
from daskmix.data.reading.partitions import Auxiliary
from daskmix.data.reading.row_inputs import (
    Entries,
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
    quote,
)
from daskmix.data.schema.selectors import (
    calendars_of,
    match_covariates,
    remembered_covariates,
    selectors_of,
    text_wanted,
)
from daskmix.data.schema.table import ANONYMOUS, MISSING_WORDS, Column, Grid, Hints, Table, unnamed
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
    features, hints = as_list(roles.features), _hints(roles, inputs, fitted)
    table = open_table(X, hints)
    if as_list(roles.feature_dims) and table.feature_dims is None:
        raise DataError("feature_dims is for cubes and arrays; choose a table's with features=")

    # Give each column its role.
    covariates = split_entries(roles.covariates, table)
    weights = roles.sample_weight if want_weights else None
    if fitted is not None:
        covariates = covariates or remembered_covariates(table, fitted)
        remembered = fitted.selectors.get("weights")
        if want_weights and weights is None and has_column(table, remembered, fitted):
            weights = remembered
        inputs = with_remembered(inputs, table, fitted, want_known, predicting)
    given = (*covariates, weights, *names_in(inputs))
    extras = [name for name in given if isinstance(name, str)]
    taken = set(find_columns(table, extras))
    if fitted is None:
        predictors = find_columns(table, roles.predictors)
        names = choose_features(table, features, {*taken, *predictors}, roles.categorical is True)
        unmodelled = [name for name in predictors if name not in names]
        coded = (
            [*names] if roles.categorical is True else find_columns(table, roles.categorical or ())
        )
        coded += [name for name in predictors if table.kinds[name] == "categorical"]
        names += unmodelled
    else:
        taken |= {name for name in hints.others if has_column(table, name, fitted)}
        names = match_features(table, features, taken - set(fitted.predictors), fitted)
        coded = [
            name for name, own in zip(names, fitted.features, strict=True) if own in fitted.coded
        ]

    # Bind the columns, each as the kind that its role needs.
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
        _name_covariates(columns)
        if fitted is None
        else match_covariates(columns, covariates, fitted)
    )
    weight = _weight_column(weights, table, grid)
    schema = fitted
    if schema is None:
        sources = {
            name: find_columns(table, own) for name, own in names_to_remember(inputs).items()
        }
        kept = table.labelled or roles.by_name
        own = dict(zip(names, names if kept else unnamed(len(names)), strict=True))
        ordered = {own[name]: grid.columns[name] for name in coded}
        ordered |= {column.name: column for column in columns}
        selectors = selectors_of(
            table, names, anonymous, weights, sources, extras, numbered, features is None, ordered
        )
        schema = Schema(
            features=tuple(own[name] for name in names),
            named=table.named and table.labelled,
            covariates=tuple(column.name for column in columns),
            kinds=tuple(column.kind for column in columns),
            selectors=selectors | calendars_of(columns),
            coded=tuple(own[name] for name in names if name in coded),
            predictors=tuple(predictors),
            unmodelled=tuple(unmodelled),
            inputs=parts,
        )
    per_row = {}
    for each, entries in inputs.items():
        found, _ = _gather(flatten_input(entries, each, table), each.name, table, grid)
        per_row[each.name] = arrange_input(found, each, schema)
    levels = [replace(grid.columns[name], kind="categorical") for name in names if name in coded]
    auxiliary = Auxiliary(tuple(columns), weight, per_row, tuple(levels))
    numeric = [grid.columns[name] for name in names if name not in coded]
    return source_of(
        schema, X, table, grid, numeric, auxiliary, repeated=fitted is None, reduced=want_weights
    )


def _hints(roles: Roles, inputs: Entries, fitted: Schema | None) -> Hints:
    """What a format needs to know of the request. The roles override what a fit remembers."""
    hints = hints_from(fitted) if fitted else Hints(categorical=roles.categorical)
    if (features := as_list(roles.features)) is not None:
        hints = replace(hints, features=[str(name) for name in features])
    if (dims := as_list(roles.feature_dims)) is not None:
        hints = replace(hints, feature_dims=dims, remembered=False)
    given = [*split_entries(roles.covariates), roles.sample_weight, *names_in(inputs)]
    others = [name for name in (*given, *roles.predictors) if isinstance(name, str)]
    earlier = {fitted.declared[k]: own for k, own in fitted.remembered.items()} if fitted else {}
    # In a column of labels, NA means unknown and is never a level.
    labels = dict.fromkeys([*names_in(inputs, labels=True), *names_in(earlier, labels=True)], ())
    return replace(
        hints, others=[*others, *hints.others], word_levels={**labels, **hints.word_levels}
    )


def hints_from(fitted: Schema) -> Hints:
    """The hints that lay out later input in the same way as the input of a fit."""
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


def open_covariates(covariates: Data, fitted: Schema, *, weighted: bool = False) -> Source:
    """Open input that holds some of a model's covariates. Its schema says which.

    Its blocks have no features. If ``weighted``, they have any column of weights that the fit had.
    """
    weights = fitted.selectors.get("weights") if weighted else None
    if isinstance(covariates, Mapping):
        covariates = _broadcast(covariates, fitted, weights)
    elif np.isscalar(covariates) and not isinstance(covariates, str):
        covariates = [covariates]
    others = [*fitted.covariates, *filter(None, [weights])]
    table = open_table(
        covariates, replace(hints_from(fitted), features=(), others=others, ndim=None)
    )
    names = [name for name in fitted.covariates if has_column(table, name, fitted)]
    if len(names) < len(fitted.covariates):
        if not table.named or (fitted.selectors.get("anonymous") and not names):
            names = every_column(table)
        else:
            kinds = dict(zip(fitted.covariates, fitted.kinds, strict=True))
            names = names or remembered_covariates(table, fitted)
            fitted = replace(fitted, covariates=tuple(names), kinds=tuple(kinds[n] for n in names))
    wanted = {name: table.kinds[name] for name in names}
    weights = weights if has_column(table, weights, fitted) else None
    wanted |= {weights: "numeric"} if weights else {}
    grid = bind_rows(table, wanted | text_wanted(wanted, fitted))
    columns = (
        match_covariates([grid.columns[name] for name in names], names, fitted) if names else []
    )
    auxiliary = Auxiliary(tuple(columns), _weight_column(weights, table, grid), {}, ())
    return source_of(fitted, covariates, table, grid, [], auxiliary, reduced=weighted)


def _gather(
    given: Sequence[Columns], role: str, table: Table, grid: Grid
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


def _weight_column(given: Columns, table: Table, grid: Grid) -> Column | None:
    if given is None:
        return None
    columns, _ = _gather([given], "sample_weight", table, grid)
    if len(columns) != 1:
        raise DataError(f"sample_weight has {len(columns)} columns; give one value for each row")
    return replace(columns[0], name=columns[0].name or "sample_weight", kind="numeric")


def _name_covariates(columns: Sequence[Column]) -> list[Column]:
    named = [replace(each, name=each.name or f"z{at}") for at, each in enumerate(columns)]
    names = [column.name for column in named]
    if twice := [name for name in names if names.count(name) > 1]:
        raise DataError(f"two covariates are named {twice[0]!r}; give each once, or rename one")
    return named


def _broadcast(columns: Mapping[str, Columns], fitted: Schema, weights: str | None) -> Data:
    """A table from a dict of columns, in which a scalar stands for a constant column."""
    if is_a(columns, "xarray", "Dataset"):
        return columns
    absent = [name for name in fitted.covariates if name not in columns]
    known = {*fitted.covariates, *fitted.features, *fitted.selectors.get("others", ())}
    stray = [name for name in columns if name not in known]
    if stray and 0 < len(absent) < len(fitted.covariates) and not fitted.selectors.get("anonymous"):
        raise DataError(  # a misspelt name must not pass for a covariate to average over
            f"the input lacks {quote(absent)}, and has {quote(stray)}, which the model does not "
            "use; correct those names, or leave them out"
        )
    arrays = {
        name: values if getattr(values, "ndim", 0) else np.atleast_1d(as_array(values))
        for name, values in columns.items()
        if name in (*fitted.covariates, weights) or fitted.selectors.get("anonymous")
    }
    rows = max(map(len, arrays.values()), default=1)
    return {
        name: np.repeat(np.asarray(values), rows) if len(values) == 1 else values
        for name, values in arrays.items()
    } or columns
