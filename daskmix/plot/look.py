"""One pass that gathers all that any set of pictures needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskmix.core.arrays import Columns, Data, Floats, Integers, Seed
from daskmix.core.errors import DataError
from daskmix.core.options import check_number
from daskmix.core.tile import Tile
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.encoder import Encoding
from daskmix.engine.reduction import Answers
from daskmix.kernels import kernels_for
from daskmix.kernels.random import key_from
from daskmix.mixture.model import Model
from daskmix.mixture.simulation import gate_weights
from daskmix.model.arguments import seed_from
from daskmix.model.fitted import FittedMixture
from daskmix.model.other_columns import own_tile
from daskmix.plot.canvas import require_matplotlib
from daskmix.plot.columns import Column, columns_for
from daskmix.plot.extent import Extent, extent_of
from daskmix.plot.features import Feature
from daskmix.plot.tally import EVERYWHERE, LevelTally, Tally
from daskmix.row_sampling import UniformSample

SAMPLE_ROWS = 20_000
SURE = 0.9
"""The probability above which a row counts as clearly in one component."""
_MOST_SAMPLE_CELLS = 20_000_000
_FEATURE_BINS, _COLUMN_BINS = 8192, 1024
_FEW_VALUES = 60
_FEWEST_BINS_IN_VIEW = {_FEATURE_BINS: 384, _COLUMN_BINS: 128}


class Binned(NamedTuple):
    """All the rows along one axis."""

    tally: Any
    """A ``Tally``, which may leave out what lies beyond the extent, or a ``LevelTally``."""
    total: float
    """The weight of the rows that have a value."""
    extent: Extent | None


class Scores(NamedTuple):
    """The model on all the rows."""

    log_likelihood: float
    sure: float
    """The weight of the rows that are clearly in one component."""
    counts: Floats


@dataclass(frozen=True)
class Look:
    """A model, and what was seen of the rows."""

    fitted: FittedMixture
    names: list[Any]
    """Of the components, with any noise last."""
    sample: Tile
    """Uniform, and in random order."""
    rows: int
    weight: float
    seed: int
    scores: Scores | None = None
    binned: Mapping[Feature | Column, Binned] = field(default_factory=dict)
    """A column's extras are K sums of responsibilities and, with a gate, K sums of weights."""

    @cached_property
    def responsibilities(self) -> Floats:
        """(K, rows) of the sample, multiplied by the rows' weights."""
        return self.fitted.model.posterior(self.sample).assignment.responsibilities

    @cached_property
    def labels(self) -> Integers:
        return self.responsibilities.argmax(axis=0)

    @cached_property
    def groups(self) -> Integers:
        """The labels, with -1 for noise."""
        return np.where(self.labels < self.fitted.components.n_components, self.labels, -1)

    def values(self, feature: Feature) -> Floats:
        return feature.own(self.sample.x[feature.at])

    def extent(self, values: Floats, ends: Floats | None = None) -> Extent:
        return extent_of(values, self.sample.frequencies, self.groups, ends)


@dataclass(frozen=True)
class _Gathering:
    """Maps a block to a count, a sample, scores, and each axis's tally and sample."""

    encoding: Encoding
    model: Model
    sampler: UniformSample
    windows: Mapping[Feature | Column, tuple[float, float]]
    score: bool

    @property
    def width(self) -> int:
        return self.model.width if self._assigns else 2

    @property
    def _assigns(self) -> bool:
        return self.score or any(isinstance(axis, Column) for axis in self.windows)

    def __call__(self, block: Block, start: int) -> Answers | None:
        tile = own_tile(self.encoding, block, start)
        if not len(tile):
            return None
        to_host, scores = kernels_for(tile.x).to_host, None
        weights = np.ones(len(tile)) if tile.weights is None else to_host(tile.weights)
        shares = nothing = np.empty((0, len(tile)))
        if self._assigns:
            (shares, counts), log_likelihood, _, _ = self.model.posterior(tile)
            shares = to_host(shares)
            sure = weights @ (shares.max(axis=0) > SURE * weights)
            scores = np.array([log_likelihood, sure, *counts])
            if self.encoding.covariates:
                shares = np.vstack([shares, to_host(gate_weights(self.model, tile))])
        found = Answers([np.array([len(tile), weights.sum()]), self.sampler(tile), scores])
        for axis, window in self.windows.items():
            drawn: Any = None
            tally: Any
            if isinstance(axis, Feature):
                values = axis.own(to_host(tile.x[axis.at]))
                tally = Tally.of(values, weights, nothing, _FEATURE_BINS, window)
            elif isinstance(values := axis.values(block, tile), Coded):
                tally = LevelTally.of(axis.name, values, weights, shares)
            else:
                tally = Tally.of(values, weights, shares, _COLUMN_BINS, window)
                drawn = self.sampler(Tile(values[None], weights, start=tile.start, kept=tile.kept))
            found.append(Answers([tally, drawn]))
        return found


def look_at(
    model: FittedMixture,
    X: Data,
    covariates: Columns = None,
    sample_weight: Columns = None,
    random_state: Seed = 0,
    *,
    inputs: Mapping[str, Columns] = {},
    size: int = SAMPLE_ROWS,
    features: Sequence[Feature] = (),
    against: Sequence[Any] = (),
    period: Any = "auto",
    windows: Mapping[Any, tuple[float, float]] | None = None,
    score: bool = False,
) -> Look:
    """Draw a sample, and bin all the rows by each of ``features`` and of the columns ``against``.

    That takes one pass. Another is made if far outliers or skew left the bins too wide, and if most
    of the rows were skipped. ``windows`` take the place of the features' extents.
    """
    require_matplotlib()
    check_number("n_samples", size, least=2, below=1e6 + 1, whole=True)
    (fitted, names), seed = model.drop_empty(), seed_from(random_state)
    size = min(size, max(_MOST_SAMPLE_CELLS // len(fitted.encoding.features), 100))
    columns, others = columns_for(fitted, X, against, period)
    axes: list[Feature | Column] = [*dict.fromkeys(features), *dict.fromkeys(columns)]
    with model.passes_over(
        X, covariates, sample_weight, inputs, predicting=True, others=others
    ) as (engine, source):
        sampler = UniformSample(size, source.rows, key_from(seed))
        everywhere = dict.fromkeys(axes, EVERYWHERE)
        job = _Gathering(fitted.encoding, fitted.model, sampler, everywhere, score)
        (rows, weight), drawn, scores, *found = engine.fold(job)
        if len(drawn.tile) < min(size // 2, rows):
            job = replace(job, sampler=replace(sampler, rows=int(rows)))
            _, drawn, _, *found = engine.fold(job)
        look = Look(fitted, names, drawn.tile, int(rows), float(weight), seed)
        binned = dict(
            _binned(look, axis, tally, own, (windows or {}).get(axis))
            for axis, (tally, own) in zip(axes, found, strict=True)
            if tally is not None
        )
        again = {
            axis: extent.padded(0.1)
            for axis, (tally, _, extent) in binned.items()
            if extent and (axis not in axes or _too_wide(tally, extent))
        }
        if again:
            found = engine.fold(replace(job, windows=again, score=False))[3:]
            for axis, (tally, _) in zip(again, found, strict=True):
                binned[axis] = binned[axis]._replace(tally=tally or binned[axis].tally)
    scored = Scores(scores[0], scores[1], scores[2:]) if score else None
    return replace(look, scores=scored, binned=binned)


def _binned(
    look: Look, axis: Feature | Column, tally: Any, own: Any, window: tuple[float, float] | None
) -> tuple[Feature | Column, Binned]:
    """A very skewed column comes back with a knee, and has to be tallied again."""
    total = float(tally.points().weights.sum())
    if isinstance(tally, LevelTally) or (isinstance(axis, Feature) and axis.levels):
        return axis, Binned(tally, total, None)
    ends = np.array([tally.low, tally.high])
    if isinstance(axis, Feature):
        extent = look.extent(look.values(axis), ends)
        extent = replace(extent, low=window[0], high=window[1]) if window else extent
        return axis, Binned(tally, total, extent)
    values, weights = own.tile.x[0], own.tile.frequencies
    extent, sizes = extent_of(values, weights, None, ends), np.unique(np.abs(values[values != 0]))
    crowded = max(20 * abs(extent.origin), 12 * extent.spread) < extent.span
    if crowded and axis.kind == "numeric" and axis.cycle is None and len(sizes) > _FEW_VALUES:
        axis = replace(axis, knee=float(sizes[len(sizes) // 20]))
        extent = extent_of(
            np.arcsinh(values / axis.knee), weights, None, np.arcsinh(ends / axis.knee)
        )
    return axis, Binned(tally, total, extent)


def _too_wide(tally: Tally, extent: Extent) -> bool:
    """Whether the bins blur the extent, or put neighbours on a coarse grid together."""
    if extent.span < extent.step * tally.bins / 4:
        return tally.width > extent.step / 2
    return tally.width > extent.span / _FEWEST_BINS_IN_VIEW[tally.bins]


def no_values(name: str) -> DataError:
    return DataError(f"column {name!r} has no values in the rows that can be used; choose another")
