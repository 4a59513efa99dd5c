"""One pass that gathers all that any set of pictures needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daskmix.core.arrays import Columns, Data, Floats, Integers, Seed
from daskmix.core.errors import DataError, no_usable_rows
from daskmix.core.options import check_choice, check_number
from daskmix.core.tile import Tile
from daskmix.data.block import Block, Coded
from daskmix.data.encoding.encoder import Encoding
from daskmix.engine.reduction import Answers
from daskmix.kernels import kernels_for
from daskmix.kernels.random import key_from
from daskmix.mixture.grouping import Grouping
from daskmix.mixture.model import Model
from daskmix.mixture.simulation import gate_weights
from daskmix.model.arguments import seed_from
from daskmix.model.fitted import FittedMixture
from daskmix.model.other_columns import own_tile
from daskmix.plot.bins import EVERYWHERE, BinnedSums, LevelSums
from daskmix.plot.canvas import require_matplotlib
from daskmix.plot.columns import PlotColumn, columns_for
from daskmix.plot.extent import SCALES, Extent, Scale, extent_of, scale_of
from daskmix.plot.features import Feature
from daskmix.row_sampling import RowSample, UniformSample

SAMPLE_ROWS = 20_000
CERTAIN = 0.9
"""The probability above which a row counts as clearly in one group."""
_MOST_SAMPLE_CELLS = 20_000_000
_FEATURE_BINS, _COLUMN_BINS = 8192, 1024
_FEWEST_BINS_IN_VIEW = {_FEATURE_BINS: 384, _COLUMN_BINS: 128}


Tally: TypeAlias = Callable[[Block, Tile, Integers, Sequence[PlotColumn], UniformSample], Any]
"""Further sums for the pass: from a block, its tile, the rows' groups, the columns to total and the
sampler."""


class Binned(NamedTuple):
    """All the rows along one axis."""

    histogram: BinnedSums | LevelSums
    """It may leave out what lies beyond the extent."""
    total: float
    """The weight of the rows that have a value."""
    extent: Extent | None


class Scores(NamedTuple):
    """How the model scores on all the rows, and the sum of a ``Tally`` over them."""

    log_likelihood: float
    certain: float
    """The weight of the rows that are clearly in one group."""
    counts: Floats
    tallied: Any


@dataclass(frozen=True)
class PlotData:
    """A model, and the sample and histograms of the rows that its pictures are drawn from."""

    fitted: FittedMixture
    grouping: Grouping
    sample: Tile
    """A uniform sample, in random order."""
    rows: int
    weight: float
    seed: int
    scores: Scores | None = None
    binned: Mapping[Feature | PlotColumn, Binned] = field(default_factory=dict)
    """A column's extras are each group's sum of responsibilities and, with a gate, of weights."""
    scales: Mapping[Feature, Scale] = field(default_factory=dict)
    """The binned features' histograms and extents are of positions on these."""

    @property
    def names(self) -> list[str]:
        """What a legend calls each group, with any noise last."""
        noun, labels = self.grouping.noun, self.grouping.labels
        return [each if isinstance(each, str) else f"{noun} {each}" for each in labels]

    @cached_property
    def responsibilities(self) -> Floats:
        """The sample's (groups, rows) responsibilities, multiplied by the rows' weights."""
        return self.grouping.sum(self.fitted.model.posterior(self.sample).assignment[0])

    @cached_property
    def labels(self) -> Integers:
        return self.responsibilities.argmax(axis=0)

    @cached_property
    def groups(self) -> Integers:
        """The labels, with -1 for noise."""
        return np.where(self.labels < self.grouping.n_groups, self.labels, -1)

    def values(self, feature: Feature) -> Floats:
        return feature.own(self.sample.x[feature.at])

    def extent(self, values: Floats, ends: Floats | None = None) -> Extent:
        return extent_of(values, self.sample.frequencies, self.groups, ends)

    def scale(self, feature: Feature, choice: str = "auto", least: float = np.inf) -> Scale:
        if feature.levels or feature in self.scales:
            return self.scales.get(feature, Scale())
        return scale_of(self.values(feature), self.sample.frequencies, choice, least)


@dataclass(frozen=True)
class _GatherJob:
    """Maps a block to a count, a sample, scores, a tally, and each axis's histogram and sample."""

    encoding: Encoding
    model: Model
    grouping: Grouping
    sampler: UniformSample
    windows: Mapping[Feature | PlotColumn, tuple[float, float]]
    tally: Tally | None
    totals: Sequence[PlotColumn]
    scales: Mapping[Feature, Scale] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.model.width if self._assigns else 2

    @property
    def _assigns(self) -> bool:
        return bool(self.tally) or any(isinstance(axis, PlotColumn) for axis in self.windows)

    def __call__(self, block: Block, start: int) -> Answers:
        tile = own_tile(self.encoding, block, start)
        to_host, scores, tallied = kernels_for(tile.x).to_host, None, None
        if not len(tile):
            if self.tally:
                tallied = self.tally(block, tile, np.zeros(0, np.int64), self.totals, self.sampler)
            return Answers([np.zeros(2), None, None, tallied, *(None for _ in self.windows)])
        weights = np.ones(len(tile)) if tile.weights is None else to_host(tile.weights)
        extras = nothing = np.empty((0, len(tile)))
        if self._assigns:
            (extras, counts), log_likelihood, _, _ = self.model.posterior(tile)
            extras, counts = to_host(self.grouping.sum(extras)), self.grouping.sum(counts)
            certain = weights @ (extras.max(axis=0) > CERTAIN * weights)
            scores = np.array([log_likelihood, certain, *counts])
            if self.tally:
                tallied = self.tally(block, tile, extras.argmax(axis=0), self.totals, self.sampler)
            if self.encoding.covariates:
                expected = self.grouping.sum(gate_weights(self.model, tile))
                extras = np.vstack([extras, to_host(expected)])
        found = Answers([np.array([len(tile), weights.sum()]), self.sampler(tile), scores, tallied])
        for axis, window in self.windows.items():
            drawn = None
            values: Floats | Coded
            histogram: BinnedSums | LevelSums | None
            if isinstance(axis, Feature):
                values = axis.own(to_host(tile.x[axis.at]))
                values = self.scales.get(axis, Scale()).positions(values)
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
    scale: str = "auto",
    tally: Tally | None = None,
    totals: Sequence[str] = (),
) -> PlotData:
    """Draw a sample, and bin all the rows by each of ``features`` and of the columns ``against``.

    That takes one pass. Another is made if far outliers or skew left the bins too wide, and if most
    of the rows were skipped. A ``window`` takes the place of the features' extents.
    With a ``tally``, which is given the numeric columns ``totals``, the result has ``scores``.
    """
    require_matplotlib()
    check_number("n_samples", size, least=2, below=1e6 + 1, whole=True)
    check_choice("scale", scale, SCALES)
    (fitted, grouping), seed = model.for_display(), seed_from(random_state)
    size = min(size, max(_MOST_SAMPLE_CELLS // len(fitted.encoding.features), 100))
    columns, others = columns_for(fitted, X, [*against, *totals], period)
    columns, summed = columns[: len(against)], columns[len(against) :]
    if wrong := [each.name for each in summed if each.kind != "numeric"]:
        raise DataError(f"totals must name columns of numbers, and {wrong[0]!r} is not one")
    axes: list[Feature | PlotColumn] = [*dict.fromkeys(features), *dict.fromkeys(columns)]
    with model.passes_over(
        X, covariates, sample_weight, inputs, predicting=True, others=others
    ) as (engine, source):
        sampler = UniformSample(size, source.rows, key_from(seed))
        everywhere = dict.fromkeys(axes, EVERYWHERE)
        job = _GatherJob(
            fitted.encoding, fitted.model, grouping, sampler, everywhere, tally, summed
        )
        (rows, weight), drawn, scores, tallied, *found = engine.fold(job)
        if not rows:
            raise no_usable_rows(source.rows)
        if len(drawn.tile) < min(size // 2, rows):
            job = replace(job, sampler=replace(sampler, rows=int(rows)))
            _, drawn, _, tallied, *found = engine.fold(job)
        data = PlotData(fitted, grouping, drawn.tile, int(rows), float(weight), seed)
        scales = {
            axis: data.scale(axis, scale, min([histogram.low, *(window or ())]))
            for axis, (histogram, _) in zip(axes, found, strict=True)
            if isinstance(axis, Feature) and histogram is not None
        }
        data, job = replace(data, scales=scales), replace(job, scales=scales)
        stale = [axis for axis, own in scales.items() if own.logarithmic]
        binned = dict(
            _choose_extent(data, axis, histogram, own, window)
            for axis, (histogram, own) in zip(axes, found, strict=True)
            if histogram is not None
        )
        again = {
            axis: extent.pad(0.1)
            for axis, (histogram, _, extent) in binned.items()
            if extent and (axis not in axes or axis in stale or _too_wide(histogram, extent))
        }
        if again:
            found = engine.fold(replace(job, windows=again, tally=None))[4:]
            for axis, (histogram, _) in zip(again, found, strict=True):
                if histogram is None and axis in stale:  # no row lies in the window
                    histogram = BinnedSums.blank(_FEATURE_BINS, *again[axis], 2)
                binned[axis] = binned[axis]._replace(histogram=histogram or binned[axis].histogram)
    scored = Scores(scores[0], scores[1], scores[2:], tallied) if tally else None
    return replace(data, scores=scored, binned=binned)


def _choose_extent(
    data: PlotData,
    axis: Feature | PlotColumn,
    histogram: BinnedSums | LevelSums,
    drawn: RowSample,
    window: tuple[float, float] | None,
) -> tuple[Feature | PlotColumn, Binned]:
    """A skewed column comes back with a logarithmic scale, and has to be binned again."""
    total = float(histogram.points().weights.sum())
    if isinstance(histogram, LevelSums) or (isinstance(axis, Feature) and axis.levels):
        return axis, Binned(histogram, total, None)
    ends = np.array([histogram.low, histogram.high])
    if isinstance(axis, Feature):
        positions = data.scale(axis).positions
        extent = data.extent(positions(data.values(axis)), positions(ends))
        if window:
            low, high = positions(np.array(window))
            extent = replace(extent, low=low, high=high)
        return axis, Binned(histogram, total, extent)
    values, weights = drawn.tile.x[0], drawn.tile.frequencies
    if axis.kind == "numeric" and axis.cycle is None:
        axis = replace(axis, scale=scale_of(values, weights, least=histogram.low))
    extent = extent_of(axis.scale.positions(values), weights, None, axis.scale.positions(ends))
    return axis, Binned(histogram, total, extent)


def _too_wide(histogram: BinnedSums | LevelSums, extent: Extent) -> bool:
    """Whether the bins blur the extent, or put neighbours on a coarse grid together."""
    assert isinstance(histogram, BinnedSums)
    if extent.span < extent.step * histogram.bins / 4:
        return histogram.width > extent.step / 2
    return histogram.width > extent.span / _FEWEST_BINS_IN_VIEW[histogram.bins]


def no_values(name: str) -> DataError:
    return DataError(f"column {name!r} has no values in the rows that can be used; choose another")
