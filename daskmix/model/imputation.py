"""Imputing the missing values of an input, in its own units and its own shape."""

import math
from dataclasses import dataclass

from daskmix.core.arrays import Array, Data, Floats, RowResults
from daskmix.core.tile import Tile
from daskmix.data.encoding.preparation import Prepared
from daskmix.data.schema.columns import is_a
from daskmix.data.source import Schema
from daskmix.kernels import kernels_for
from daskmix.mixture.predictions import Imputation


@dataclass(frozen=True)
class Filling:
    """Maps an unprepared tile to its features, changing only the missing values."""

    imputation: Imputation
    prepared: Prepared | None
    width: int
    blanks: list[Floats]
    keeps_skipped_rows = True

    def __call__(self, tile: Tile) -> list[Array]:
        if self.prepared is None or not tile.gaps:
            return self.imputation(tile)
        means = self.prepared.restore(self.imputation(self.prepared(tile))[0].T).T
        xp = kernels_for(means).namespace(means)
        return [xp.where(xp.isnan(tile.x), means, tile.x)]


def shaped_like(X: Data, filled: RowResults, schema: Schema) -> RowResults:
    """Give a cube's features, which lie along the last dimension, their own dimensions back."""
    if not is_a(filled, "xarray", "DataArray"):
        return filled
    filled = filled.rename({filled.dims[-1]: "feature_" if "feature" in filled.dims else "feature"})
    if is_a(X, "xarray", "Dataset"):
        variables = {name: X[name] for name in schema.selectors.get("variables", ()) if name in X}
    else:
        variables = {None: X} if is_a(X, "xarray", "DataArray") else {}
    rows, count = filled.dims[:-1], filled.shape[-1]
    across = {name: [d for d in each.dims if d not in rows] for name, each in variables.items()}
    shapes = {name: [variables[name].sizes[d] for d in dims] for name, dims in across.items()}
    whole = all(set(rows) <= set(each.dims) for each in variables.values())
    if not whole or sum(map(math.prod, shapes.values())) != count:
        return filled
    from daskmix.data.formats.grids.cubes import column_labels, without_packing

    results, places = {}, {label: place for place, label in enumerate(schema.features)}
    for name, like in variables.items():
        labels = column_labels(X, name, across[name], schema)
        columns = [places[label] for label in labels] if set(labels) <= set(places) else slice(None)
        values = filled.data[..., columns].reshape(*filled.shape[:-1], *shapes[name])
        order = [[*rows, *across[name]].index(dim) for dim in like.dims]
        results[name] = without_packing(like.copy(data=values.transpose(order)))
    return results[None] if None in results else X.assign(results)
