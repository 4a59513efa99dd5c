"""Finding the columns of the per-row inputs that a model declares."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Columns
from daskmix.core.errors import DataError
from daskmix.core.row_inputs import COLUMN_KEYWORDS, COMPONENT_LABELS, RowInput
from daskmix.data.reading.auxiliary_columns import split_entries
from daskmix.data.schema.columns import is_a
from daskmix.data.schema.names import as_list, has_column, quote
from daskmix.data.schema.table import Column, Table
from daskmix.data.source import Schema

Entries = Mapping[RowInput, Sequence[Columns]]
"""For each input, the names and arrays that it is made of."""


class UnknownKeyword(TypeError, ValueError):
    """A keyword names none of the model's per-row inputs."""


def check_keywords(given: Iterable[str], declared: Iterable[RowInput], *usual: str) -> None:
    known = [*usual, *(each.name for each in declared)]
    if unknown := [name for name in given if name not in known]:
        raise UnknownKeyword(
            f"unexpected keyword argument {unknown[0]!r}; the model takes these per-row "
            f"inputs here: {quote(known) or 'none'}"
        )


def given_inputs(given: Mapping[str, Columns], parts: Sequence[RowInput], first: bool) -> Entries:
    """What the keywords give. The ``first`` fit also takes the declared columns."""
    declared, found = (*COMPONENT_LABELS.values(), *parts), {}
    check_keywords(given, declared, *COLUMN_KEYWORDS)
    for each in declared:
        if (own := given.get(each.name, each.column if first else None)) is not None:
            found[each] = (each.ndim and split_entries(own)) or [
                own
            ]  # a list of values is one array
        elif first and each.required:
            raise _absent_error(each.name, None)
    return found


def with_remembered(
    given: Entries, table: Table, fitted: Schema, want_known: bool, predicting: bool
) -> Entries:
    """Add the inputs that the fit had, by their remembered names. Only labels may be absent."""
    found = dict(given)
    for name, own in fitted.remembered.items():
        each, optional = fitted.declared[name], name in COMPONENT_LABELS
        if each not in given and (want_known if optional else each.predicts or not predicting):
            columns = own or as_list(each.column)
            if columns and all(has_column(table, column, fitted) for column in columns):
                found[each] = columns
            elif not optional:
                raise _absent_error(name, columns)
    return {each: found[each] for each in fitted.declared.values() if each in found}


def _absent_error(name: str, columns: Sequence[str] | None) -> DataError:
    lack = f", and the input lacks some of {quote(columns)}" if columns else ""
    return DataError(
        f"the model needs {name} for each row{lack}; give a column's name or an array with "
        f"{name}=, or on the command line --input {name}=COLUMN"
    )


def names_in(inputs: Entries, labels: bool | None = None) -> list[str]:
    """The columns that are given by name: of all the inputs, or of labels or numbers alone."""
    chosen = (own for each, own in inputs.items() if labels in (None, each.labels))
    return [entry for own in chosen for entry in own if isinstance(entry, str)]


def names_to_remember(inputs: Entries) -> dict[str, list[str]]:
    return {
        each.name: list(own) if all(isinstance(entry, str) for entry in own) else []
        for each, own in inputs.items()
    }


def flatten_input(given: Sequence[Columns], declared: RowInput, table: Table) -> Sequence[Columns]:
    """Reshape an input so that each entry has at most one axis beside the rows."""
    array = given[0]
    if declared.ndim and len(given) == 1 and is_a(array, "xarray", "DataArray"):
        across = [dim for dim in array.dims if not table.cube or dim not in table.cube.along]
        if len(across) < array.ndim:  # each slice is aligned with the cube by its dimensions
            places = np.ndindex(*(array.sizes[dim] for dim in across))
            return [array.isel(dict(zip(across, at, strict=True)), drop=True) for at in places]
        array = array.data
    if declared.ndim < 2 or getattr(array, "ndim", 0) < 3:
        return given
    if not hasattr(array, "reshape"):  # a stored array
        import dask.array

        array = dask.array.from_array(array, array.chunks or "auto")
    return [array.reshape(*array.shape[:-2], -1)]


def arrange_input(
    columns: Sequence[Column], declared: RowInput, schema: Schema
) -> tuple[Column, ...]:
    """Put an input's columns in the order of the features, by name if they have those names."""
    name, features = declared.name, schema.features_of(declared)
    by_name = {column.name: column for column in columns}
    if declared.ndim == 1 and by_name.keys() >= set(features):
        columns = [by_name[feature] for feature in features]
    if len(columns) != schema.width_of(declared):
        unit = "each pair" if declared.ndim == 2 else "each"
        wanted = f"for {unit} of the features {quote(features)}"
        raise DataError(
            f"{name} has {len(columns)} columns; give one "
            + (wanted if declared.ndim else "value for each row")
        )
    return tuple(
        replace(each, name=each.name or name, kind=each.kind if declared.labels else "numeric")
        for each in columns
    )
