"""Taking in levels that an earlier fit did not see, for warm starts and streams."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Integers
from daskmix.core.row_inputs import COMPONENT_LABELS
from daskmix.core.tile import Tile
from daskmix.data.encoding.covariates import Categories, sorted_levels
from daskmix.data.encoding.encoder import Encoding

NO_LEVEL = "(none yet)"
"""The only level of a column that has had no value."""


def with_levels_of(encoding: Encoding, other: Encoding) -> Encoding:
    """The encoding, whose categorical columns also have the levels that ``other`` gives them."""
    orders = encoding.schema.selectors.get("orders", {})

    def unite(own: Any, others: Any) -> Any:
        more = {v for each in others if each.name == own.name for v in getattr(each, "levels", ())}
        if not isinstance(own, Categories) or more - {NO_LEVEL} <= {*own.levels}:
            return own
        levels = sorted_levels({*own.levels, *more} - {NO_LEVEL}, orders.get(own.name, ()))
        return replace(own, levels=levels)

    return replace(
        encoding,
        covariates=tuple(unite(own, other.covariates) for own in encoding.covariates),
        coded=tuple(unite(own, other.coded) for own in encoding.coded),
        labels={
            name: own if name in COMPONENT_LABELS else unite(own, other.labels.values())
            for name, own in encoding.labels.items()
        },
    )


def in_old_levels(tile: Tile, new: Encoding, old: Encoding) -> Tile:
    """A tile on the host, as ``old`` would give it. The encodings differ only in their levels.

    A new level is a missing value where one is allowed, and otherwise counts as the first level.
    """
    if new.coded != old.coded:
        x = tile.x.copy()
        for own, earlier in zip(new.coded, old.coded, strict=True):
            j = new.features.index(own.name)
            places = _places(own, earlier)[np.nan_to_num(x[j], nan=-1).astype(int)]
            lacking = 0 if own.name in new.schema.predictors else np.nan
            x[j] = np.where(places < 0, lacking, places)
        tile = replace(tile, x=x, gaps=bool(np.isnan(x).any()))
    if tile.codes is not None:
        pairs = zip(new.covariates, old.covariates, strict=True)
        columns = [
            (a, b) for a, b in pairs if isinstance(a, Categories) and isinstance(b, Categories)
        ]
        codes = [_places(*pair)[own] for pair, own in zip(columns, tile.codes, strict=True)]
        sizes = tuple(len(earlier.levels) for _, earlier in columns)
        tile = replace(tile, codes=np.maximum(codes, 0), levels=sizes)
    labels = {
        name: _places(new.labels[name], old.labels[name])[codes]
        for name, codes in tile.inputs.items()
        if name in old.labels and name not in COMPONENT_LABELS
    }
    return replace(tile, inputs={**tile.inputs, **labels})


def _places(new: Categories, old: Categories) -> Integers:
    """The old position of each new level, or -1; and lastly -1 for missing values."""
    places = {level: place for place, level in enumerate(old.levels)}
    return np.array([*(places.get(level, -1) for level in new.levels), -1], np.int64)
