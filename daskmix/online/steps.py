"""The everyday work of a stream: a step of EM for each batch, and now and then a refresh."""

from dataclasses import replace
from functools import partial

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.errors import DataError
from daskmix.data.block import Block
from daskmix.em.change_detection import Window
from daskmix.em.stepwise import refresh
from daskmix.engine.threads import single_threaded_blas
from daskmix.engine.tiling import TileEngine
from daskmix.mixture.model import Model
from daskmix.model.fit_result import Report
from daskmix.model.fitted import FittedMixture
from daskmix.model.stream import SMALL_GROUP, Marks, Stream, merge_pieces
from daskmix.online.batches import Batch, BatchEStep, BatchSums
from daskmix.online.inheritance import constant_columns

_LONGEST_HISTORY = 100
_LEAST_KEPT = 1e-12
# The fractions of new rows that call for a refresh.
_NEW_WHEN_CALM, _NEW_WHEN_WHOLE, _NEW_WHEN_UNSETTLED = 0.85, 0.3, 0.05


def stream_of(fitted: FittedMixture) -> Stream:
    if fitted.stream is None:
        raise ValueError("the model is in no stream")
    return fitted.stream


def kept_after(weight: float, half_life: float | None) -> float:
    """The fraction of the past that is still remembered after rows of this weight."""
    return 1.0 if half_life is None else max(0.5 ** (weight / half_life), _LEAST_KEPT)


def window_of(sums: BatchSums) -> Window:
    assert sums.expectation is not None
    rows = sums.rows / sums.weight
    found = sums.expectation
    return Window(sums.rows, found.log_likelihood * rows, found.counts * rows)


def take_step(fitted: FittedMixture, batch: Batch) -> FittedMixture | None:
    """Make an E-step on the batch and an M-step. Give None if the encoding refuses the batch."""
    stream, model, rows = stream_of(fitted), fitted.model, batch.rows
    marks, stride = stream.marks, stream.reservoir.stride_for(rows)
    # A rate or probability of zero would bar a component from such rows for good.
    smoothed = model.smoothed(stream.totals.expectation.counts)
    try:
        sums = batch.fold(
            BatchEStep(fitted.encoding, smoothed, stream.origin.seed, stride, marks.now)
        )
    except DataError:
        return None
    if sums.expectation is None:
        skipped = fitted.report.n_skipped + rows
        missing = _all_missing(fitted.report, sums.missing)
        return replace(fitted, report=replace(fitted.report, n_skipped=skipped, missing=missing))
    kept = kept_after(sums.weight, stream.half_life)
    totals = stream.totals.added(sums.expectation, sums.weight, kept)
    stream = Stream(
        stream.origin,
        stream.half_life,
        totals,
        stream.reservoir.fade(kept).add(sums.pieces(stride), sums.rows, stride == 1),
        stream.watch.after(window_of(sums)),
        Marks(marks.now + sums.rows, *marks[1:]),
        stream.constant_columns,
    )
    report = report_of(stream, fitted.report, rows - sums.rows, sums.missing)
    model = Model(model.update(totals.expectation.statistics).terms)
    return FittedMixture(fitted.parts, model, fitted.encoding, report, fitted.arguments, stream)


def report_of(
    stream: Stream, earlier: Report | None, skipped: int, missing: Floats | float, batches: int = 1
) -> Report:
    found, history = stream.totals.expectation, earlier.history if earlier else []
    return Report(
        log_likelihood=found.log_likelihood,
        counts=found.counts.tolist(),
        n_samples=stream.totals.weight,
        n_skipped=skipped + (earlier.n_skipped if earlier else 0),
        n_iter=batches + (earlier.n_iter if earlier else 0),
        n_passes=earlier.n_passes if earlier else 1,
        converged=False,
        history=[*history[1 - _LONGEST_HISTORY : None if batches else -1], found.log_likelihood],
        missing=_all_missing(earlier, missing),
    )


def _all_missing(earlier: Report | None, missing: Floats | float) -> list[float] | None:
    """The counts of the whole stream, unless those of its past are unknown."""
    past = earlier.missing if earlier else 0.0
    return None if past is None else np.add(past, missing).tolist()


def is_unsettled(stream: Stream) -> bool:
    """Whether the latest rows fall in other components than before, as in a sorted stream."""
    weights = stream.totals.expectation.counts / stream.totals.weight
    return stream.watch.usual.shifted_from(weights, stream.reservoir.rows)


def wants_search(stream: Stream, unsettled: bool) -> bool:
    """Searches grow rarer geometrically, from the stream's beginning and from each alarm."""
    now, _, searched, changed = stream.marks
    if 2 * searched < stream.reservoir.size and not stream.origin.inherited:
        return now >= searched * (1.1 if stream.watch.alarmed else 1.5)
    since = searched - changed
    following = unsettled and 2 * since < changed and now - changed >= 4 * since
    return stream.watch.alarmed or following


def wants_refresh(stream: Stream, unsettled: bool) -> bool:
    (now, refreshed_at, _, _), reservoir = stream.marks, stream.reservoir
    fraction = (
        _NEW_WHEN_UNSETTLED if unsettled else _NEW_WHEN_WHOLE if reservoir.whole else _NEW_WHEN_CALM
    )
    remembered = max(reservoir.rows, min(now, 32 * reservoir.size))
    return now - refreshed_at >= fraction * remembered


@single_threaded_blas()
def with_refresh(fitted: FittedMixture, shifting: bool = False) -> FittedMixture:
    """Correct the totals by an E-step on the sample, under the present parameters.

    In a ``shifting`` stream, each batch's likelihood says little of the final model's.
    """
    stream = stream_of(fitted)
    piece = merge_pieces(stream.reservoir.pieces)
    tile = fitted.encoding(piece.as_block(), 0).with_total_weight(stream.totals.weight)
    totals = refresh(fitted.model, stream.totals, tile, engine := TileEngine(tile))
    model = Model(fitted.model.update(totals.expectation.statistics).terms)
    if shifting:
        total = engine.answer([model.smoothed(totals.expectation.counts)])[0].log_likelihood
        totals = replace(totals, expectation=replace(totals.expectation, log_likelihood=total))
    # A column that has begun to vary needs other floors, which only a search sets.
    constant = stream.constant_columns
    alarmed = constant > 0 and constant_columns(piece.block) < constant
    stream = replace(
        stream,
        totals=totals,
        reservoir=replace(stream.reservoir, pieces=(piece,)),
        watch=replace(stream.watch, alarmed=stream.watch.alarmed or alarmed),
        marks=stream.marks._replace(refreshed=stream.marks.now),
    )
    report = report_of(stream, fitted.report, 0, 0.0, batches=0)
    return FittedMixture(fitted.parts, model, fitted.encoding, report, fitted.arguments, stream)


def with_thinning(fitted: FittedMixture) -> FittedMixture:
    stream = stream_of(fitted)
    if not stream.reservoir.is_full:
        return fitted
    seed = stream.origin.seed, stream.marks.now
    reservoir = stream.reservoir.thin(partial(_groups, fitted), seed)
    return replace(fitted, stream=replace(stream, reservoir=reservoir))


def _groups(fitted: FittedMixture, block: Block) -> Integers:
    """Each row's component; or one group for all, if no component is small."""
    counts = fitted.report.counts
    if min(counts) * len(counts) > SMALL_GROUP * sum(counts):
        return np.zeros(len(block), np.int64)
    responsibilities = fitted.model.posterior(fitted.encoding(block, 0)).assignment.responsibilities
    return np.argmax(responsibilities, axis=0)
