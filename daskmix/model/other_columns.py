"""Opening a model's input with columns that it was not fitted on.

Blocks hold them after the model's own covariates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from numbers import Integral
from typing import Any, NamedTuple

from daskmix.core.arrays import Columns, Data, Floats
from daskmix.core.errors import DataError
from daskmix.core.tile import Tile
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.formats import open_table
from daskmix.data.formats.grids.arrays import as_array
from daskmix.data.reading.auxiliary_columns import split_entries
from daskmix.data.reading.sources import hints_from
from daskmix.data.schema.columns import is_a
from daskmix.data.schema.names import find_columns
from daskmix.data.schema.table import Hints, Table
from daskmix.data.source import Kind, Schema


class OtherColumn(NamedTuple):
    name: str
    kind: Kind
    at: int
    """Its place among a block's covariates."""

    def values(self, block: Block, tile: Tile) -> Floats | Coded:
        """The column's values on the host, for the rows that the block's tile kept."""
        column = block.covariates[self.at]
        return column if tile.kept is None else column[tile.kept]


class _Named(dict[str, object]):
    """Named arrays. With ``ndim``, they count as one entry in a list of covariates."""

    ndim = 2


@dataclass(frozen=True)
class OtherColumns:
    columns: list[OtherColumn]
    schema: Schema
    """The model's, with those that it lacks as further covariates."""
    further: list[Columns]
    """The names and values that stand for those."""

    def covariates(self, X: Data, given: Columns, own: Schema) -> Columns:
        """What to open in place of the ``given`` covariates of a model with its ``own`` schema."""
        if not self.further:
            return given
        if given is not None and not own.covariates:
            raise DataError("the model was fitted without covariates; leave them out")
        unnamed = given is None and own.selectors.get("anonymous")
        if unnamed and not set(own.covariates) <= set(outline(X, own, ()).kinds):
            raise DataError("the fit had its covariates as arrays; pass them with covariates=")
        if is_a(given, "pandas", "Index") and set(given) == set(own.covariates):
            given = None
        return [*map(_listable, split_entries(given) or own.covariates), *self.further]


def other_columns(X: Data, schema: Schema, wanted: Sequence[Columns], unnamed: str) -> OtherColumns:
    """Find each of ``wanted``: a name in ``X``, or an array, dict or table aligned with its rows.

    An array with no name of its own is called ``unnamed``. No row is read.
    """
    names = [str(each) for each in wanted if isinstance(each, str | Integral)]
    table = outline(X, schema, names) if set(names) - set(schema.covariates) else None
    # Keys differ from names only where given values have the name of some other column.
    keys, kinds, columns = list(schema.covariates), list(schema.kinds), []
    further: list[Columns] = []
    for each in wanted:
        if isinstance(each, str | Integral):
            for name in (
                [str(each)] if table is None or each in keys else find_columns(table, [each])
            ):
                if table is not None and name not in keys:
                    further.append(name)
                    keys.append(name)
                    kinds.append(table.kinds[name])
                columns.append(OtherColumn(name, kinds[keys.index(name)], keys.index(name)))
            continue
        values, renamed = _as_table(each, unnamed, schema), {}
        for name, kind in _kinds(values).items():
            renamed[name] = f"{name} (given)" if name in (*keys, *names, *schema.features) else name
            columns.append(OtherColumn(name, kind, len(keys)))
            keys.append(renamed[name])
            kinds.append(kind)
        further.append(
            _Named({renamed[name]: values[name] for name in values})
            if isinstance(values, dict)
            else values.rename(columns=renamed)
        )
    return OtherColumns(
        columns, replace(schema, covariates=tuple(keys), kinds=tuple(kinds)), further
    )


def outline(X: Data, schema: Schema, names: Sequence[str]) -> Table:
    """The names and kinds of the columns of ``X``, of which ``names`` are wanted too."""
    hints = hints_from(schema)
    table = open_table(X, replace(hints, others=[*hints.others, *names]))
    if table.holds is not None:
        table.holds.close()
    return table


def own_tile(encoding: Encoding, block: Block, start: int) -> Tile:
    """A block's tile without the other columns, so that their missing values skip no row."""
    own = block.covariates[: len(encoding.schema.covariates)]
    return encoding(replace(block, covariates=own), start)


def _listable(entry: Columns) -> Columns:
    """A form that can stand in a list of covariates."""
    if isinstance(entry, Mapping):
        return _Named(entry)
    return entry if isinstance(entry, str) or hasattr(entry, "ndim") else as_array(entry)


def _as_table(values: Columns, unnamed: str, schema: Schema) -> Any:
    """A Dask DataFrame, or a dict of single columns."""
    if is_a(values, "dask.dataframe", "DataFrame"):
        return values
    if isinstance(values, Mapping) or is_a(values, "pandas", "DataFrame"):
        return {str(name): values[name] for name in values}
    values, known = _listable(values), schema.selectors
    # A matrix is one column if the rows lie on a grid. A dataset has no ndim, and may be any grid.
    on_a_grid = "feature_dims" in known and known.get("ndim", inf) - len(known["feature_dims"]) > 1
    if values.ndim == 2 and not on_a_grid and not is_a(values, "xarray", "DataArray"):
        return {f"{unnamed}{at}": values[:, at] for at in range(values.shape[1])}
    # A Dask array's name is a key of its graph, and no name for people.
    name = getattr(values, "name", None) if hasattr(values, "rename") else None
    return {unnamed if name is None else str(name): values}


def _kinds(table: Any) -> dict[str, Kind]:
    if not isinstance(table, dict):
        return dict(open_table(table, Hints()).kinds)
    kinds = {}
    for name, values in table.items():
        values = values.data if is_a(values, "xarray", "DataArray") else _listable(values)
        values = values.reshape(-1) if values.ndim > 1 and hasattr(values, "reshape") else values
        kinds[name] = next(iter(open_table(values, Hints()).kinds.values()))
    return kinds
