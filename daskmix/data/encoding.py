"""From blocks to tiles, by rules that the first look fixed and the model keeps."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, get_args

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.errors import DataError
from daskmix.core.tile import Tile
from daskmix.data.bases import Knots, Periodic
from daskmix.data.block import Block, Coded
from daskmix.data.covariates import Categorical, Numeric
from daskmix.data.preparation import Prepared
from daskmix.data.source import Schema
from daskmix.data.validation import Support, Validator
from daskmix.kernels import kernels_for

Covariate = Numeric | Categorical | Knots | Periodic


@dataclass(frozen=True)
class Encoding:
    validator: Validator
    covariates: tuple[Covariate, ...] = ()
    labels: Categorical | None = None
    """The components that ``init_labels`` name. Without it, tiles carry no labels."""
    prepared: Prepared | None = None

    @property
    def schema(self) -> Schema:
        return self.validator.schema

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that the model sees."""
        names = self.schema.features
        return names if self.prepared is None else self.prepared.names(names)

    def __call__(self, block: Block, start: int) -> Tile:
        """The tile of a block whose first row is number ``start``."""
        x, block, gaps, kept = self.validator(block, start)
        xp = kernels_for(x).namespace(x)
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
            tile.init_labels = xp.asarray(self.labels.encode(coded_labels(block), start, kept))
        return tile if self.prepared is None else self.prepared(tile)

    def placeholder(self) -> Tile:
        """One made-up row, with the shapes that real rows are given."""
        levels = {
            each.name: each.levels for each in self.covariates if isinstance(each, Categorical)
        }
        columns = tuple(
            Coded(np.zeros(1, int), levels[name]) if name in levels else np.ones(1)
            for name in self.schema.covariates
        )
        return self(Block(np.ones((1, len(self.schema.features))), columns), 0)

    @property
    def design_columns(self) -> list[str]:
        """The names of the gate's columns, as users see them."""
        return ["intercept", *(name for covariate in self.covariates for name in covariate.columns)]

    def in_own_units(self, coefficients: Floats) -> Floats:
        """Reorder and rescale (K, q) coefficients of a tile's design to ``design_columns``."""
        intercepts, found, first = coefficients[:, 0].copy(), {}, 1
        for covariate in sorted(self.covariates, key=lambda each: isinstance(each, Categorical)):
            slopes = coefficients[:, first : (first := first + len(covariate.columns))]
            if not isinstance(covariate, Categorical):
                slopes, change = covariate.in_own_units(slopes)
                intercepts += change
            found[id(covariate)] = slopes
        return np.column_stack([intercepts, *(found[id(each)] for each in self.covariates)]) + 0.0

    def state(self) -> dict[str, Any]:
        covariates = [{"type": type(each).__name__, **asdict(each)} for each in self.covariates]
        prepared = self.prepared and self.prepared.state()
        return {"schema": asdict(self.schema), "covariates": covariates, "prepared": prepared}

    @classmethod
    def restore(cls, state: Mapping[str, Any], support: Support | None) -> "Encoding":
        def fields(saved: Mapping[str, Any]) -> dict[str, Any]:
            pairs = ((name, value) for name, value in saved.items() if name != "type")
            return {
                name: tuple(value) if isinstance(value, list) else value for name, value in pairs
            }

        types = {kind.__name__: kind for kind in get_args(Covariate)}
        covariates = tuple(types[each["type"]](**fields(each)) for each in state["covariates"])
        prepared = state["prepared"] and Prepared.from_state(state["prepared"])
        return cls(
            Validator(Schema(**fields(state["schema"])), support), covariates, None, prepared
        )


def coded_labels(block: Block) -> Coded:
    """A block's ``init_labels`` as levels. Among numbers, NaN and -1 mean unknown."""
    labels: Any = block.init_labels
    if isinstance(labels, Coded):
        return labels
    values, codes = np.unique(np.nan_to_num(labels, nan=-1), return_inverse=True)
    if (wrong := (values != np.floor(values)) | (values < -1)).any():
        raise DataError(
            f"init_labels holds {values[wrong][0]:g}; labels are 0, 1, ... or -1 for unknown"
        )
    return Coded(np.where(values[codes] < 0, -1, codes), tuple(map(int, values)))
