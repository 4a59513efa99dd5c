"""From blocks to tiles, by rules that the first look fixed and the model keeps."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.errors import DataError
from daskmix.core.tile import Tile
from daskmix.data.bases import Knots, Periodic
from daskmix.data.block import Block, Coded
from daskmix.data.covariates import Categorical, Numeric
from daskmix.data.preparation import Prepared
from daskmix.data.source import Schema
from daskmix.data.table import MISSING_WORDS
from daskmix.data.validation import Support, Validator
from daskmix.kernels import kernels_for

Covariate = Numeric | Categorical | Knots | Periodic
_TAGS: dict[type, str] = {
    Numeric: "Numeric",
    Categorical: "Categorical",
    Knots: "Knots",
    Periodic: "Periodic",
}
"""What model files call each kind of covariate, whatever its class is named."""


@dataclass(frozen=True)
class Encoding:
    validator: Validator
    covariates: tuple[Covariate, ...] = ()
    labels: Categorical | None = None
    """The components that ``init_labels`` name. Without it, tiles carry no labels."""
    prepared: Prepared | None = None
    coded: tuple[Categorical, ...] = ()
    """The categorical features. Tiles hold positions among their levels."""
    known: Categorical | None = None
    """The components that ``known_labels`` name."""

    @cached_property
    def schema(self) -> Schema:
        """With the levels that a text file could otherwise take for missing values."""
        schema = self.validator.schema
        words = [
            f"{each.name}={word}"
            for each in (*self.covariates, *self.coded)
            for word in MISSING_WORDS
            if isinstance(each, Categorical) and word in each.levels
        ]
        if not words:
            return schema
        return replace(schema, selectors={**schema.selectors, "word_levels": words})

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that the model sees."""
        names = self.schema.features
        return names if self.prepared is None else self.prepared.names(names)

    @property
    def levels(self) -> tuple[tuple[Any, ...], ...]:
        """The levels of each feature that the model sees, or () if it is numeric."""
        found = {each.name: each.levels for each in self.coded}
        return tuple(found.get(name, ()) for name in self.features)

    def __call__(self, block: Block, start: int) -> Tile:
        """The tile of a block whose first row is number ``start``."""
        x, block, gaps, kept = self.validator(block, start)
        xp = kernels_for(x).namespace(x)
        if block.coded:
            x = self._with_codes(x, block, start, kept)
        tile = Tile(x, gaps=gaps, start=start, kept=kept)
        if block.weights is not None:
            tile.weights = xp.asarray(np.require(block.weights, np.float64, ["C", "A", "W", "E"]))
        numeric, codes = [], []
        for covariate in self.covariates:
            column: Any = block.covariates[self.schema.covariates.index(covariate.name)]
            if isinstance(covariate, Categorical):
                codes.append(covariate.encode(column, start, kept))
                tile.levels += (len(covariate.levels),)
            else:
                numeric.append(covariate.encode(column))
        if numeric:
            tile.covariates = xp.asarray(np.concatenate(numeric, dtype=np.float64))
        if codes:
            tile.codes = xp.asarray(np.stack(codes))
        if self.labels and block.init_labels is not None:
            tile.init_labels = xp.asarray(
                self.labels.encode(coded_labels(block.init_labels), start, kept)
            )
        if self.known and block.known_labels is not None:
            known = coded_labels(block.known_labels, "known_labels")
            tile.known_labels = xp.asarray(self.known.encode(known, start, kept))
        return tile if self.prepared is None else self.prepared(tile)

    def _with_codes(self, numeric: Array, block: Block, start: int, kept: Array | None) -> Array:
        """All the columns are looked up at once: threads wait for the GIL after every call."""
        xp, schema = kernels_for(numeric).namespace(numeric), self.schema
        pairs = zip(self.coded, block.coded, strict=True)
        tables = [feature.places(column, start, kept, "column") for feature, column in pairs]
        table = np.concatenate([[-1], *tables])  # so a gap's place precedes each column's levels
        firsts = np.cumsum([1, *map(len, tables[:-1])])[:, None]
        cells = np.stack([column.codes for column in block.coded]) + firsts
        x = xp.asarray(np.where(table < 0, np.nan, table).take(cells))
        if schema.coded == schema.features:
            return x
        names = (*schema.numeric, *schema.coded)
        order = xp.asarray([names.index(name) for name in schema.features])
        return xp.take(xp.concat([numeric, x]), order, axis=0)

    def placeholder(self) -> Tile:
        """One made-up row, with the shapes that real rows are given."""
        levels = {
            each.name: each.levels for each in self.covariates if isinstance(each, Categorical)
        }
        columns = tuple(
            Coded(np.zeros(1, int), levels[name]) if name in levels else np.ones(1)
            for name in self.schema.covariates
        )
        coded = tuple(Coded(np.zeros(1, int), each.levels) for each in self.coded)
        return self(Block(np.ones((1, len(self.schema.numeric))), columns, coded=coded), 0)

    @property
    def design_columns(self) -> list[str]:
        """The names of the gate's columns, as users see them."""
        return ["intercept", *(name for covariate in self.covariates for name in covariate.columns)]

    @property
    def design(self) -> list[tuple[Covariate, slice]]:
        """The covariates in the order of a tile's design, each with its columns there."""
        ordered = sorted(self.covariates, key=lambda each: isinstance(each, Categorical))
        edges = accumulate((len(each.columns) for each in ordered), initial=1)
        return [(each, slice(*ends)) for each, ends in zip(ordered, pairwise(edges), strict=True)]

    def in_own_units(self, coefficients: Floats) -> Floats:
        """Reorder and rescale (K, q) coefficients of a tile's design to ``design_columns``."""
        intercepts, found = coefficients[:, 0].copy(), {}
        for covariate, place in self.design:
            slopes = coefficients[:, place]
            if not isinstance(covariate, Categorical):
                slopes, change = covariate.in_own_units(slopes)
                intercepts += change
            found[id(covariate)] = slopes
        return np.column_stack([intercepts, *(found[id(each)] for each in self.covariates)]) + 0.0

    def state(self) -> dict[str, Any]:
        covariates = [{"type": _TAGS[type(each)], **asdict(each)} for each in self.covariates]
        prepared = self.prepared and self.prepared.state()
        coded = [asdict(each) for each in self.coded]
        return {
            "schema": asdict(self.validator.schema),
            "covariates": covariates,
            "prepared": prepared,
            "coded": coded,
        }

    @classmethod
    def restore(cls, state: Mapping[str, Any], supports: tuple[Support, ...]) -> "Encoding":
        def fields(saved: Mapping[str, Any]) -> dict[str, Any]:
            pairs = ((name, value) for name, value in saved.items() if name != "type")
            return {
                name: tuple(value) if isinstance(value, list) else value for name, value in pairs
            }

        types = {tag: kind for kind, tag in _TAGS.items()}
        covariates = tuple(types[each["type"]](**fields(each)) for each in state["covariates"])
        prepared = state["prepared"] and Prepared.from_state(state["prepared"])
        coded = tuple(Categorical(**fields(each)) for each in state["coded"])
        return cls(
            Validator(Schema(**fields(state["schema"])), supports),
            covariates,
            None,
            prepared,
            coded,
        )


def coded_labels(labels: Any, role: str = "init_labels") -> Coded:
    """A block's labels as levels. A gap, -1 or empty text means unknown."""
    if isinstance(labels, Coded):
        unknown = [at for at, level in enumerate(labels.levels) if level in (-1, "-1", "")]
        return replace(labels, codes=np.where(np.isin(labels.codes, unknown), -1, labels.codes))
    values, codes = np.unique(np.nan_to_num(labels, nan=-1), return_inverse=True)
    if (wrong := (values != np.floor(values)) | (values < -1)).any():
        raise DataError(
            f"{role} holds {values[wrong][0]:g}; labels are 0, 1, ... or -1 for unknown"
        )
    return Coded(np.where(values[codes] < 0, -1, codes), tuple(map(int, values)))
