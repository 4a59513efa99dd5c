"""From blocks to tiles, by rules that the first pass determines and the model keeps."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.design import DesignBuilder, Numeric
from daskmix.core.errors import DataError
from daskmix.core.row_inputs import COMPONENT_LABELS, KNOWN_LABELS, RowInput
from daskmix.core.tile import Tile
from daskmix.data.block import Block, Coded, Level
from daskmix.data.encoding.covariates import Categories, Knots, Periodic
from daskmix.data.encoding.missing_covariates import flag_missing, with_absent
from daskmix.data.encoding.preparation import Prepared
from daskmix.data.encoding.validation import Support, Validator
from daskmix.data.schema.table import MISSING_WORDS
from daskmix.data.source import Schema
from daskmix.kernels import kernels_for

Covariate = Numeric | Categories | Knots | Periodic
_TAGS: dict[type, str] = {
    Numeric: "Numeric",
    Categories: "Categorical",
    Knots: "Knots",
    Periodic: "Periodic",
}
"""What model files call each kind of covariate, whatever its class is named."""


@dataclass(frozen=True)
class Encoding:
    """Turns a block into a tile: checks it, codes its categories, and applies any preparation."""

    validator: Validator
    covariates: tuple[Covariate, ...] = ()
    labels: Mapping[str, Categories] = field(default_factory=dict)
    """The levels of each input that holds labels. Tiles carry none that is not here."""
    prepared: Prepared | None = None
    coded: tuple[Categories, ...] = ()
    """The categorical features. Tiles hold positions among their levels."""
    unseen: str = "error"
    """With "missing", a level that is not here is a missing value, and a row that lacks a
    covariate is flagged for the gate and not skipped. It is not saved."""
    absent: tuple[str, ...] = ()
    """The covariates that blocks do not hold. All rows are flagged for them. It is not saved."""
    ignored: Mapping[str, frozenset[Level]] = field(default_factory=dict)
    """The levels of features that count as missing values. It is not saved."""

    @property
    def known(self) -> Categories | None:
        """The label of each component, if the fit had known labels."""
        return self.labels.get(KNOWN_LABELS.name)

    def with_labels(self, declared: RowInput, levels: Categories | None) -> "Encoding":
        labels = {**self.labels, declared.name: levels}
        return replace(self, labels={name: own for name, own in labels.items() if own})

    @property
    def label_levels(self) -> dict[str, tuple[Level, ...]]:
        return {name: each.levels for name, each in self.labels.items()}

    @cached_property
    def schema(self) -> Schema:
        """The schema, with the levels that a text file could otherwise take for missing values."""
        schema = self.validator.schema
        words = [
            f"{each.name}={word}"
            for each in (*self.covariates, *self.coded)
            for word in MISSING_WORDS
            if isinstance(each, Categories) and word in each.levels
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
    def levels(self) -> tuple[tuple[Level, ...], ...]:
        """The levels of each feature that the model sees, or () if it is numeric."""
        found = {each.name: each.levels for each in self.coded}
        return tuple(found.get(name, ()) for name in self.features)

    def __call__(self, block: Block, start: int) -> Tile:
        """The tile of a block whose first row is number ``start``."""
        if self.ignored:
            ignored = (self.ignored.get(each.name, frozenset()) for each in self.coded)
            block = replace(block, coded=tuple(map(_without_levels, block.coded, ignored)))
        if self.unseen == "error" and not self.absent:
            return self._tile(block, start)
        if names := {*self.absent}:
            block = with_absent(block, self.schema, names)
        if self.unseen == "missing":
            block = self._without_unseen(block)
            names |= {*self.schema.covariates} - {*self.schema.selectors.get("missing_levels", ())}
        block, flags = flag_missing(block, self.schema, self.covariates, names)
        tile = self._tile(block, start)
        xp, kept = kernels_for(tile.x).namespace(tile.x), ... if tile.kept is None else tile.kept
        tile.inputs = {**tile.inputs, **{key: xp.asarray(own[kept]) for key, own in flags.items()}}
        return tile

    def _tile(self, block: Block, start: int) -> Tile:
        x, block, gaps, kept = self.validator(block, start)
        xp = kernels_for(x).namespace(x)
        if block.coded:
            x = self._with_codes(x, block, start, kept)
        tile = Tile(x, gaps=gaps, start=start, kept=kept)
        if block.weights is not None:
            tile.weights = xp.asarray(np.require(block.weights, np.float64, ["C", "A", "W", "E"]))
        if self.covariates:
            self.design.add_to(tile, self._covariate_values(block, tile), xp)
        if block.inputs:
            tile.inputs = {name: xp.asarray(own) for name, own in self._inputs(block, tile)}
        return tile if self.prepared is None else self.prepared(tile)

    def _without_unseen(self, block: Block) -> Block:
        def known(column: Any, own: object) -> Any:
            if not isinstance(own, Categories):
                return column
            return _without_levels(column, {*column.levels} - {*own.levels})

        by_name = {each.name: each for each in self.covariates}
        labels = {
            name: known(coded_labels(column, name), self.labels[name])
            for name, column in block.inputs.items()
            if name in self.labels and name not in COMPONENT_LABELS
        }
        return replace(
            block,
            covariates=tuple(
                map(known, block.covariates, map(by_name.get, self.schema.covariates))
            ),
            coded=tuple(map(known, block.coded, self.coded)),
            inputs={**block.inputs, **labels},
        )

    def _covariate_values(self, block: Block, tile: Tile) -> Iterator[Array]:
        for each in self.covariates:
            column: Array = block.covariates[self.schema.covariates.index(each.name)]
            yield (
                each.encode(column, tile.start, tile.kept)
                if isinstance(each, Categories)
                else column
            )

    def _inputs(self, block: Block, tile: Tile) -> Iterator[tuple[str, Array]]:
        for name, column in block.inputs.items():
            declared = self.schema.declared[name]
            if not declared.labels:
                yield name, self._numbers(declared, np.asarray(column), tile)
            elif levels := self.labels.get(name):
                labels = coded_labels(column, name)
                yield name, levels.encode(labels, tile.start, tile.kept, "input")

    def _numbers(self, declared: RowInput, column: Floats, tile: Tile) -> Floats:
        """An input with its rows last. It takes its default where it or its feature is missing."""
        values = np.array(column.T, np.float64, order="C")
        values[np.isnan(values)] = declared.default
        if not declared.ndim:
            return values.ravel()
        features, axes = self.schema.features, declared.ndim
        places = [features.index(name) for name in self.schema.features_of(declared)]
        values = values.reshape((len(places),) * axes + (len(tile),))
        if places != [*range(len(features))]:
            full = np.full((len(features),) * axes + (len(tile),), declared.default, float)
            full[np.ix_(*[places] * axes)] = values
            values = full
        if tile.gaps:
            missing = np.isnan(kernels_for(tile.x).to_host(tile.x))
            values[missing if axes == 1 else missing | missing[:, None]] = declared.default
        return values

    def _with_codes(self, numeric: Array, block: Block, start: int, kept: Array | None) -> Array:
        """Add the categorical features, in one lookup: threads wait for the GIL after each call."""
        xp, schema = kernels_for(numeric).namespace(numeric), self.schema
        pairs = zip(self.coded, block.coded, strict=True)
        tables = [feature.places(column, start, kept, "column") for feature, column in pairs]
        table = np.concatenate([[-1], *tables])  # so that each column's code -1 finds a -1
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
            each.name: each.levels for each in self.covariates if isinstance(each, Categories)
        }
        columns = tuple(
            Coded(np.zeros(1, int), levels[name]) if name in levels else np.ones(1)
            for name in self.schema.covariates
        )
        coded = tuple(Coded(np.zeros(1, int), each.levels) for each in self.coded)
        tile = self(Block(np.ones((1, len(self.schema.numeric))), columns, coded=coded), 0)
        had = (each for each in self.schema.inputs if each.name in self.schema.remembered)
        return replace(tile, inputs={each.name: tile.input(each) for each in had})

    @cached_property
    def design(self) -> DesignBuilder[Covariate]:
        """How the covariates make the gate's design."""
        return DesignBuilder(self.covariates)

    def state(self) -> dict[str, Any]:
        covariates = [{"type": _TAGS[type(each)], **asdict(each)} for each in self.covariates]
        schema = asdict(replace(self.validator.schema, inputs=()))
        del schema["inputs"]  # the family and the gate declare them again
        labels = [asdict(own) for name, own in self.labels.items() if name not in COMPONENT_LABELS]
        return {
            "schema": schema,
            "covariates": covariates,
            "prepared": self.prepared and self.prepared.state(),
            "coded": [asdict(each) for each in self.coded],
        } | ({"labels": labels} if labels else {})

    @classmethod
    def restore(
        cls,
        state: Mapping[str, Any],
        supports: tuple[Support, ...],
        inputs: tuple[RowInput, ...] = (),
    ) -> "Encoding":
        def fields(saved: Mapping[str, Any]) -> dict[str, Any]:
            pairs = ((key, value) for key, value in saved.items() if key != "type")
            return {key: tuple(value) if isinstance(value, list) else value for key, value in pairs}

        types = {tag: kind for kind, tag in _TAGS.items()}
        covariates = tuple(types[each["type"]](**fields(each)) for each in state["covariates"])
        prepared = state["prepared"] and Prepared.from_state(state["prepared"])
        coded = tuple(Categories(**fields(each)) for each in state["coded"])
        return cls(
            Validator(Schema(**fields(state["schema"]), inputs=inputs), supports),
            covariates,
            {each["name"]: Categories(**fields(each)) for each in state.get("labels", ())},
            prepared,
            coded,
        )


def coded_labels(labels: Floats | Coded, role: str) -> Coded:
    """A block's labels as levels. A missing value, -1 or empty text means unknown."""
    if isinstance(labels, Coded):
        unknown = [at for at, level in enumerate(labels.levels) if level in (-1, "-1", "")]
        return replace(labels, codes=np.where(np.isin(labels.codes, unknown), -1, labels.codes))
    values, codes = np.unique(np.nan_to_num(labels, nan=-1), return_inverse=True)
    if (wrong := (values != np.floor(values)) | (values < -1)).any():
        raise DataError(
            f"{role} holds {values[wrong][0]:g}; labels are 0, 1, ... or -1 for unknown"
        )
    return Coded(np.where(values[codes] < 0, -1, codes), tuple(map(int, values)))


def _without_levels(column: Coded, levels: Collection[Level]) -> Coded:
    """The column, with a missing value in place of these levels."""
    dropped = np.array([*(level in levels for level in column.levels), False])
    if not dropped.any():
        return column
    return replace(column, codes=np.where(dropped[column.codes], -1, column.codes))
