"""Reading columns that a model was not fitted on, and summing them within its components."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskmix.core.arrays import LARGEST_VALUE, Floats
from daskmix.core.errors import DataError
from daskmix.core.statistics import Moments
from daskmix.core.tile import Tile
from daskmix.data.bases import split_bases
from daskmix.data.block import Block, Coded
from daskmix.data.columns import is_a
from daskmix.data.companions import entries
from daskmix.data.encoding import Encoding
from daskmix.data.formats import open_table
from daskmix.data.formats.arrays import as_array
from daskmix.data.naming import find, has, listed, match_features, shown
from daskmix.data.opening import hints_from, open_source
from daskmix.data.source import Kind, Roles, Schema, Source
from daskmix.data.survey import MOST_LEVELS
from daskmix.data.table import Hints
from daskmix.engine.reduction import Answers
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model


class _Beside(dict[str, Any]):
    """Named arrays. With ``ndim``, they count as one entry in a list of covariates."""

    ndim = 2


def open_with(
    X: Any, schema: Schema, columns: Any, covariates: Any, sample_weight: Any
) -> tuple[Source, list[int]]:
    """A source whose covariates are the model's and then other columns; and the chosen ones.

    ``columns`` holds names in ``X``, or values beside it, or is None for all that are free.
    """
    own = entries(split_bases(covariates)[0]) or list(schema.covariates)
    if covariates is not None and not schema.covariates:
        raise DataError("the model was fitted without covariates; give them as columns=")
    named = columns is None or (not hasattr(columns, "keys") and _are_names(columns))
    if named:
        kinds = _within(X, schema, listed(columns), [sample_weight, *own])
    else:
        columns = _beside(columns)
        table = (
            open_table(columns, Hints()) if is_a(columns, "dask.dataframe", "DataFrame") else None
        )
        kinds = dict(table.kinds) if table else {name: _kind(columns[name]) for name in columns}
        if twice := [name for name in kinds if name in (*schema.features, *schema.covariates)]:
            raise DataError(
                f"the model already has a column {twice[0]!r}; rename the one in columns="
            )
    if not kinds:
        raise DataError(
            "there is no column that was not fitted; give names or values with columns="
        )
    new = [name for name in kinds if name not in schema.covariates]
    wider = replace(
        schema,
        covariates=(*schema.covariates, *new),
        kinds=(*schema.kinds, *(kinds[name] for name in new)),
        selectors={
            **schema.selectors,
            "others": [*schema.selectors.get("others", ()), *new * named],
        },
    )
    given = [
        _Beside(each) if isinstance(each, dict) else each
        for each in (*own, *(new if named else [columns]))
    ]
    source = open_source(X, Roles(covariates=given, sample_weight=sample_weight), wider)
    return source, [wider.covariates.index(name) for name in kinds]


def _are_names(columns: Any) -> bool:
    if isinstance(columns, list | tuple) or is_a(columns, "pandas", "Index"):
        return all(isinstance(each, str) for each in columns) and len(set(columns)) == len(columns)
    return isinstance(columns, str)


def _within(X: Any, schema: Schema, names: list[str] | None, roles: list[Any]) -> dict[str, Kind]:
    """The kinds of the named columns of ``X``, or of those that have no role."""
    hints = hints_from(schema)
    others = [*hints.others, *(role for role in roles if isinstance(role, str))]
    table = open_table(X, replace(hints, others=[*others, *(names or ())]))
    if table.holds is not None:  # only the names and kinds are needed
        table.holds.close()
    taken = set(find(table, [name for name in others if has(table, name, schema)]))
    chosen = find(table, names or ())
    features = match_features(table, None, {*taken, *chosen} - set(schema.features), schema)
    if fitted := [name for name in chosen if name in features]:
        raise DataError(
            f"{shown(fitted)} was fitted, so the components differ in it by design; "
            "see summary(), or choose other columns"
        )
    if names is None:
        weights = {schema.selectors.get("weights"), roles[0] if isinstance(roles[0], str) else None}
        chosen = [name for name in table.kinds if name not in {*features, *weights}]
    return {name: table.kinds[name] for name in chosen}


def _beside(columns: Any) -> Any:
    """Values as a Dask DataFrame, or as a dict of single columns."""
    if is_a(columns, "dask.dataframe", "DataFrame"):
        return columns
    if isinstance(columns, Mapping) or is_a(columns, "pandas", "DataFrame"):
        return {str(name): columns[name] for name in columns}
    values = columns if hasattr(columns, "ndim") else as_array(columns)
    if values.ndim == 2 and not is_a(values, "xarray", "DataArray"):
        return {f"column{at}": values[:, at] for at in range(values.shape[1])}
    return {
        str(getattr(values, "name", None) or "column")
        if hasattr(values, "rename")
        else "column": values
    }


def _kind(values: Any) -> Kind:
    values = values.data if is_a(values, "xarray", "DataArray") else values
    values = values if hasattr(values, "ndim") else as_array(values)
    return next(iter(open_table(values, Hints()).kinds.values()))


@dataclass
class NumberSums:
    products: Floats
    """(K, K) of the probabilities, over the rows that have a value."""
    moments: Moments
    """Of the values, weighted by each probability and then by each square of one."""

    def __add__(self, other: "NumberSums") -> "NumberSums":
        return NumberSums(self.products + other.products, self.moments + other.moments)


@dataclass
class LevelSums:
    products: Floats
    levels: dict[Any, int] | None
    """Each one's place in the table. None if there are too many."""
    table: Floats
    """(K, levels) sums of the probabilities."""

    def __add__(self, other: "LevelSums") -> "LevelSums":
        levels = dict(self.levels or {})
        places = [levels.setdefault(level, len(levels)) for level in other.levels or ()]
        if self.levels is None or other.levels is None or len(levels) > MOST_LEVELS:
            return LevelSums(self.products, None, np.empty(0))
        table = np.zeros((len(self.table), len(levels)))
        table[:, : len(self.levels)] = self.table
        table[:, places] += other.table
        return LevelSums(self.products + other.products, levels, table)


@dataclass(frozen=True)
class Summing:
    """Maps a block to its rows in each component, and then to the sums of each chosen column."""

    model: Model
    encoding: Encoding
    columns: dict[int, str]
    """The names, by their place among the block's covariates."""

    @property
    def width(self) -> int:
        return self.model.width + 3 * self.model.n_components

    def __call__(self, block: Block, start: int) -> Answers | None:
        own = len(self.encoding.schema.covariates)
        tile = self.encoding(replace(block, covariates=block.covariates[:own]), start)
        if not len(tile):
            return None
        to_host = kernels_for(tile.x).to_host
        plain = to_host(self.model.posterior(replace(tile, weights=None)).assignment[0])
        shares = plain if tile.weights is None else plain * to_host(tile.weights)
        both, products = np.vstack([shares, shares * plain]), shares @ plain.T
        sums: list[Any] = [shares.sum(axis=1)]
        for at, name in self.columns.items():
            column = block.covariates[at] if tile.kept is None else block.covariates[at][tile.kept]
            gaps = np.flatnonzero(
                column.codes < 0 if isinstance(column, Coded) else column != column
            )
            weights, within = both, products
            if len(gaps):
                weights = both.copy()
                weights[:, gaps] = 0
                within = weights[: len(plain)] @ plain.T
            if len(gaps) == len(tile):
                sums.append(None)
            elif isinstance(column, Coded):
                sums.append(_level_sums(column, shares, within))
            else:
                sums.append(NumberSums(within, _moments(column, gaps, weights, name, tile)))
        return Answers(sums)


def _level_sums(column: Coded, shares: Floats, products: Floats) -> LevelSums:
    codes = column.codes.astype(np.int64) + 1
    used = np.flatnonzero(np.bincount(codes)[1:])
    if len(used) > MOST_LEVELS:
        return LevelSums(products, None, np.empty(0))
    levels: dict[Any, int] = {}
    places = np.zeros(len(column.levels) + 1, np.int64)
    places[used + 1] = [1 + levels.setdefault(column.levels[at], len(levels)) for at in used]
    ones = np.ones((1, len(codes)))
    table = kernels_for(shares).group_sums(shares, ones, places[codes], len(levels) + 1)
    return LevelSums(products, levels, table[:, 0, 1:])


def _moments(column: Floats, gaps: Any, weights: Floats, name: str, tile: Tile) -> Moments:
    x = np.array([column], np.float64)
    if (huge := np.abs(x[0]) >= LARGEST_VALUE).any():
        row = tile.start + (huge.argmax() if tile.kept is None else tile.kept[huge.argmax()])
        raise DataError(
            f"column {name!r} is infinite or too large at row {row:,}; "
            "replace it with NaN to treat it as missing"
        )
    some = x[0, :64] if not len(gaps) else np.delete(x[0], gaps)[:64]
    x[0, gaps] = middle = np.sort(some)[len(some) // 2]
    anchor = np.full((len(weights), 1, 1), middle)
    return Moments(kernels_for(x).moments(x, weights, anchor), anchor)
