"""One pass that gathers all that any set of pictures needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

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
from daskmix.plot.bins import EVERYWHERE, BinnedSums, LevelSums
from daskmix.plot.canvas import require_matplotlib
from daskmix.plot.columns import PlotColumn, columns_for
from daskmix.plot.extent import Extent, extent_of
from daskmix.plot.features import Feature
from daskmix.row_sampling import RowSample, UniformSample

SAMPLE_ROWS = 20_000
CERTAIN = 0.9
"""The probability above which a row counts as clearly in one component."""
_MOST_SAMPLE_CELLS = 20_000_000
_FEATURE_BINS, _COLUMN_BINS = 8192, 1024
_FEW_VALUES = 60
_FEWEST_BINS_IN_VIEW = {_FEATURE_BINS: 384, _COLUMN_BINS: 128}


class Binned(NamedTuple):
    """All the rows along one axis."""

    histogram: BinnedSums | LevelSums
    """It may leave out what lies beyond the extent."""
    total: float
    """The weight of the rows that have a value."""
    extent: Extent | None


class Scores(NamedTuple):
    """How the model scores on all the rows."""

    log_likelihood: float
    certain: float
    """The weight of the rows that are clearly in one component."""
    counts: Floats


@dataclass(frozen=True)
class PlotData:
    """A model, and the sample and histograms of the rows that its pictures are drawn from."""

    fitted: FittedMixture
    names: Sequence[str | int]
    """The components' names, with any noise last."""
    sample: Tile
    """A uniform sample, in random order."""
    rows: int
    weight: float
    seed: int
    scores: Scores | None = None
    binned: Mapping[Feature | PlotColumn, Binned] = field(default_factory=dict)
    """A column's extras are K sums of responsibilities and, with a gate, K sums of weights."""

    @cached_property
    def responsibilities(self) -> Floats:
        """The sample's (K, rows) responsibilities, multiplied by the rows' weights."""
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
class _GatherJob:
    """Maps a block to a count, a sample, scores, and each axis's histogram and sample."""

    encoding: Encoding
    model: Model
    sampler: UniformSample
    windows: Mapping[Feature | PlotColumn, tuple[float, float]]
    score: bool

    @property
    def width(self) -> int:
        return self.model.width if self._assigns else 2

    @property
    def _assigns(self) -> bool:
        return self.score or any(isinstance(axis, PlotColumn) for axis in self.windows)

    def __call__(self, block: Block, start: int) -> Answers | None:
        tile = own_tile(self.encoding, block, start)
        if not len(tile):
            return None
        to_host, scores = kernels_for(tile.x).to_host, None
        weights = np.ones(len(tile)) if tile.weights is None else to_host(tile.weights)
        extras = nothing = np.empty((0, len(tile)))
        if self._assigns:
            (extras, counts), log_likelihood, _, _ = self.model.posterior(tile)
            extras = to_host(extras)
            certain = weights @ (extras.max(axis=0) > CERTAIN * weights)
            scores = np.array([log_likelihood, certain, *counts])
            if self.encoding.covariates:
                extras = np.vstack([extras, to_host(gate_weights(self.model, tile))])
        found = Answers([np.array([len(tile), weights.sum()]), self.sampler(tile), scores])
        for axis, window in self.windows.items():
            drawn = None
            values: Floats | Coded
            histogram: BinnedSums | LevelSums | None
            if isinstance(axis, Feature):
                values = axis.own(to_host(tile.x[axis.at]))
                histogram = BinnedSums.of(values, weights, nothing, _FEATURE_BINS, window)
            elif isinstance(values := axis.values(block, tile), Coded):
                histogram = LevelSums.of(axis.name, values, weights, extras)
            else:
                histogram = BinnedSums.of(values, weights, extras, _COLUMN_BINS, window)
                drawn = self.sampler(Tile(values[None], weights, start=tile.start, kept=tile.kept))
            found.append(Answers([histogram, drawn]))
        return found


def gather_data(
    model: FittedMixture,
    X: Data,
    covariates: Columns,
    sample_weight: Columns,
    inputs: Mapping[str, Columns],
    random_state: Seed = 0,
    *,
    size: int = SAMPLE_ROWS,
    features: Sequence[Feature] = (),
    against: Sequence[Columns] = (),
    period: float | str | None = "auto",
    window: tuple[float, float] | None = None,
    score: bool = False,
) -> PlotData:
    """Draw a sample, and bin all the rows by each of ``features`` and of the columns ``against``.

    That takes one pass. Another is made if far outliers or skew left the bins too wide, and if most
    of the rows were skipped. A ``window`` takes the place of the features' extents.
    """
    require_matplotlib()
    check_number("n_samples", size, least=2, below=1e6 + 1, whole=True)
    (fitted, names), seed = model.drop_empty(), seed_from(random_state)
    size = min(size, max(_MOST_SAMPLE_CELLS // len(fitted.encoding.features), 100))
    columns, others = columns_for(fitted, X, against, period)
    axes: list[Feature | PlotColumn] = [*dict.fromkeys(features), *dict.fromkeys(columns)]
    with model.passes_over(
        X, covariates, sample_weight, inputs, predicting=True, others=others
    ) as (engine, source):
        sampler = UniformSample(size, source.rows, key_from(seed))
        everywhere = dict.fromkeys(axes, EVERYWHERE)
        job = _GatherJob(fitted.encoding, fitted.model, sampler, everywhere, score)
        (rows, weight), drawn, scores, *found = engine.fold(job)
        if len(drawn.tile) < min(size // 2, rows):
            job = replace(job, sampler=replace(sampler, rows=int(rows)))
            _, drawn, _, *found = engine.fold(job)
        data = PlotData(fitted, names, drawn.tile, int(rows), float(weight), seed)
        binned = dict(
            _choose_extent(data, axis, histogram, own, window)
            for axis, (histogram, own) in zip(axes, found, strict=True)
            if histogram is not None
        )
        again = {
            axis: extent.pad(0.1)
            for axis, (histogram, _, extent) in binned.items()
            if extent and (axis not in axes or _too_wide(histogram, extent))
        }
        if again:
            found = engine.fold(replace(job, windows=again, score=False))[3:]
            for axis, (histogram, _) in zip(again, found, strict=True):
                binned[axis] = binned[axis]._replace(histogram=histogram or binned[axis].histogram)
    scored = Scores(scores[0], scores[1], scores[2:]) if score else None
    return replace(data, scores=scored, binned=binned)


def _choose_extent(
    data: PlotData,
    axis: Feature | PlotColumn,
    histogram: BinnedSums | LevelSums,
    drawn: RowSample,
    window: tuple[float, float] | None,
) -> tuple[Feature | PlotColumn, Binned]:
    """A very skewed column comes back on an asinh scale, and has to be binned again."""
    total = float(histogram.points().weights.sum())
    if isinstance(histogram, LevelSums) or (isinstance(axis, Feature) and axis.levels):
        return axis, Binned(histogram, total, None)
    ends = np.array([histogram.low, histogram.high])
    if isinstance(axis, Feature):
        extent = data.extent(data.values(axis), ends)
        extent = replace(extent, low=window[0], high=window[1]) if window else extent
        return axis, Binned(histogram, total, extent)
    values, weights = drawn.tile.x[0], drawn.tile.frequencies
    extent, sizes = extent_of(values, weights, None, ends), np.unique(np.abs(values[values != 0]))
    crowded = max(20 * abs(extent.origin), 12 * extent.spread) < extent.span
    if crowded and axis.kind == "numeric" and axis.cycle is None and len(sizes) > _FEW_VALUES:
        axis = replace(axis, linear_width=float(sizes[len(sizes) // 20]))
        extent = extent_of(
            np.arcsinh(values / axis.linear_width),
            weights,
            None,
            np.arcsinh(ends / axis.linear_width),
        )
    return axis, Binned(histogram, total, extent)


def _too_wide(histogram: BinnedSums | LevelSums, extent: Extent) -> bool:
    """Whether the bins blur the extent, or put neighbours on a coarse grid together."""
    assert isinstance(histogram, BinnedSums)
    if extent.span < extent.step * histogram.bins / 4:
        return histogram.width > extent.step / 2
    return histogram.width > extent.span / _FEWEST_BINS_IN_VIEW[histogram.bins]


def no_values(name: str) -> DataError:
    return DataError(f"column {name!r} has no values in the rows that can be used; choose another")
