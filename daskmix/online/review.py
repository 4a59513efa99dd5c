"""Fitting a stream's sample afresh: at its beginning, while it is young, and when it changes."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from daskmix.core.protocols import Family, Part
from daskmix.core.row_inputs import INIT_LABELS, KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.data.block import Block
from daskmix.data.encoding.covariates import Categories, Spline
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.levels import in_old_levels, with_levels_of
from daskmix.data.encoding.skipped_rows import loss_caution
from daskmix.data.encoding.validation import Validator
from daskmix.em.change_detection import ChangeDetector
from daskmix.em.state import evaluate
from daskmix.em.stepwise import Totals, calibration_weights, typical_weight
from daskmix.em.subsample import Subsample
from daskmix.engine.threads import single_threaded_blas
from daskmix.fitting.data_summary import DataSummarizer
from daskmix.fitting.given_starts import Start
from daskmix.fitting.training import sample_of
from daskmix.fitting.warm_start import check_fixed_levels
from daskmix.mixture.model import Model
from daskmix.model.arguments import Arguments
from daskmix.model.fit_result import Report, support_of
from daskmix.model.fitted import FittedMixture
from daskmix.model.stream import (
    Marks,
    Reservoir,
    Stream,
    StreamOrigin,
    WeightedRows,
    merge_pieces,
    size_for,
)
from daskmix.online.batches import Batch, BatchEStep, BatchScan, BatchSums
from daskmix.online.inheritance import constant_columns, spread_of
from daskmix.online.recoding import (
    covariate_terms,
    has_moved,
    label_names,
    summarize_block,
)
from daskmix.online.restarts import (
    converge_on_sample,
    fresh_start,
    number_by_means,
    number_like,
    search_again,
)
from daskmix.online.steps import (
    kept_after,
    report_of,
    stream_of,
    window_of,
    with_refresh,
)
from daskmix.search.initialisation import sample_size
from daskmix.search.settings import Settings

_MOST_PATIENCE = 64.0
_BOX_GROWTH = 0.25  # in the logarithm of the hypervolume


class _BatchSample(NamedTuple):
    """A large sample of one batch."""

    piece: WeightedRows
    sums: BatchSums
    whole: bool


@dataclass(frozen=True)
class Reviewer:
    """Searches a stream's sample for a model, as the estimator's arguments direct."""

    arguments: Arguments
    parts: tuple[Part, ...]
    settings: Settings
    summarizer: DataSummarizer
    start: Start

    @property
    def _fixed(self) -> list[bool]:
        return [part.without_fixed() != part for part in self.parts]

    @single_threaded_blas()
    def begin(self, batch: Batch, seed: int, half_life: float | None) -> FittedMixture | None:
        """The stream that begins with this batch. None if none of its rows counts."""
        schema, family = batch.source.schema, cast(Family, self.parts[1])
        drawn = self._draw(batch, Validator(schema, support_of(family, schema.features)), seed)
        if drawn is None:
            return None
        if caution := loss_caution(drawn.sums.lost, drawn.sums.weight, drawn.sums.missing, schema):
            warnings.warn(caution, UserWarning, stacklevel=7)
        rng, block = np.random.default_rng(seed), drawn.piece.as_block()
        encoding, data_summary = summarize_block(block, schema, self.summarizer, rng)
        sample = sample_of(self.parts, data_summary)
        given = sample.drive(self.start(sample, encoding, rng))
        start = given or fresh_start(sample, self.settings, rng)
        model = converge_on_sample(start, sample, self.settings).model
        if given is None and encoding.known is None:
            model = number_by_means(model)
        encoding = encoding.with_labels(INIT_LABELS, None)
        encoding = encoding.with_labels(KNOWN_LABELS, encoding.known or self.expected_labels())
        kept = {k: v for k, v in drawn.piece.block.inputs.items() if k != INIT_LABELS.name}
        unlabelled = replace(drawn.piece.block, inputs=kept)
        drawn = drawn._replace(piece=WeightedRows(unlabelled, drawn.piece.stands_for))
        columns = len(schema.features) + len(schema.covariates) + block.n_inputs
        reservoir = Reservoir(size_for(model.n_parameters, columns, model.n_components))
        dfs = [term.df for term in self.summarizer.terms if isinstance(term, Spline)]
        origin = StreamOrigin(seed, dfs, inherited=False)
        stream = _restart_stream(encoding, model, batch, drawn, block, reservoir, origin, half_life)
        report = report_of(stream, None, batch.rows - drawn.sums.rows, drawn.sums.missing)
        return self._finish(model, encoding, stream, report)

    def expected_labels(self) -> Categories:
        """The known labels to expect: the components' names, or else their numbers."""
        own, background = self.summarizer.components, self.summarizer.family.background
        names = self.summarizer.names and (*self.summarizer.names, *["noise"] * background)
        return Categories(KNOWN_LABELS.name, names or tuple(range(own + background)))

    @single_threaded_blas()
    def review(
        self, before: FittedMixture, after: FittedMixture | None, batch: Batch
    ) -> FittedMixture:
        """The stream with the batch, from a new fit if that is needed or clearly better.

        ``after`` is where a plain step led, or None if the old encoding refused the batch.
        """
        old = stream_of(before)
        rng = np.random.default_rng([old.origin.seed, old.marks.now])
        drawn = self._draw(batch, before.encoding.validator, int(rng.integers(2**62)))
        if drawn is None:
            return before
        kept = kept_after(drawn.sums.weight, old.half_life)
        block = _side_by_side(before, drawn.piece, kept)
        is_past = np.arange(len(block)) < len(block) - len(drawn.piece.block)
        exact = old.reservoir.whole and drawn.whole
        encoding, sample, stale = self._recode(before, block, rng, exact or after is None)
        tile = encoding(block, 0)
        smoothed = before.model.smoothed(old.totals.expectation.counts)
        wider = with_levels_of(before.encoding, encoding).with_labels(KNOWN_LABELS, encoding.known)
        earlier = in_old_levels(wider(block, 0), wider, before.encoding)
        responsibilities = smoothed.posterior(earlier).assignment.responsibilities
        refitted = replace(sample, tile=tile).model_from(responsibilities)
        model = self._keep_fixed_terms(before.model, refitted)
        stale |= _is_outgrown(before.model, model)
        if exact and not any(self._fixed) and (given := self.start.from_parameters(sample, rng)):
            model = converge_on_sample(given, sample, self.settings).model
            responsibilities = model.posterior(tile).assignment.responsibilities
        if any(self._fixed) or self.summarizer.components == 1:
            model = converge_on_sample(model, sample, self.settings).model
        else:
            model = search_again(model, sample, self.settings, rng, brief=not exact)
            responsibilities *= np.where(is_past, 1, 1e-6)
            model = number_like(model, tile, responsibilities, self.summarizer.components)

        alarmed = after is not None and stream_of(after).watch.alarmed
        now = old.marks.now + drawn.sums.rows
        marks = Marks(now, now, now, old.marks.now if alarmed else old.marks.changed)
        reservoir = old.reservoir.fade(kept)
        if after is not None and not stale:
            after = with_refresh(_with_sample(after, reservoir, drawn), alarmed)
            if not _is_clearly_better(model, after.model, sample, tile):
                return _reset_alarm(after, batch, block, marks, alarmed)
        stream = _restart_stream(
            encoding, model, batch, drawn, block, reservoir, old.origin, old.half_life
        )
        stream = replace(stream, marks=marks)
        report = report_of(stream, before.report, batch.rows - drawn.sums.rows, drawn.sums.missing)
        return self._finish(model, encoding, stream, report)

    def _finish(
        self, model: Model, encoding: Encoding, stream: Stream, report: Report
    ) -> FittedMixture:
        """A fit to a sample is then corrected by the statistics of all the rows."""
        model = Model(model.terms)
        fitted = FittedMixture(self.parts, model, encoding, report, self.arguments, stream)
        return fitted if stream.reservoir.whole else with_refresh(fitted)

    def _draw(self, batch: Batch, validator: Validator, seed: int) -> _BatchSample | None:
        wanted = sample_size(self.summarizer.components, len(validator.schema.features)) // 2
        stride = max(round(batch.rows / wanted), 1)
        sums = batch.fold(BatchScan(validator, seed, stride))
        if 8 * sum(map(len, sums.drawn)) < min(wanted, sums.rows):  # most rows were skipped
            stride = max(round(sums.rows / wanted), 1)
            sums = batch.fold(BatchScan(validator, seed, stride))
        if not sums.rows:
            return None
        return _BatchSample(merge_pieces(sums.pieces(stride)), sums, stride == 1)

    def _recode(
        self, before: FittedMixture, block: Block, rng: np.random.Generator, stale: bool
    ) -> tuple[Encoding, Subsample, bool]:
        """The encoding to use, the block as a sample in it, and whether it is a new one."""
        old, origin = before.encoding, stream_of(before).origin
        pinned = origin.inherited or any(self._fixed)  # parameters are in the prepared units
        summarizer = replace(
            self.summarizer,
            terms=covariate_terms(old, origin.spline_dfs),
            names=label_names(block, old.known, self.summarizer.components, origin.inherited),
            preparation=None if pinned and old.prepared is None else self.summarizer.preparation,
        )
        new = with_levels_of(summarize_block(block, old.schema, summarizer, rng)[0], old)
        new = replace(new, prepared=old.prepared) if pinned else new
        stale = stale or has_moved(old(block, 0), new(block, 0))
        summarizer = replace(summarizer, previous=new if stale else old)
        encoding, data_summary = summarize_block(block, old.schema, summarizer, rng)
        check_fixed_levels(self.parts[1], old, encoding)
        encoding = encoding.with_labels(KNOWN_LABELS, encoding.known or old.known)
        return encoding, sample_of(self.parts, data_summary), stale

    def _keep_fixed_terms(self, old: Model, new: Model) -> Model:
        """The new model, but with the old terms where any parameter is fixed."""
        triples = zip(self._fixed, old.terms, new.terms, strict=True)
        return Model(tuple(kept if fixed else own for fixed, kept, own in triples))


def _side_by_side(before: FittedMixture, drawn: WeightedRows, kept: float) -> Block:
    """The rows that stand for the past, and then those that stand for the batch."""
    stream = stream_of(before)
    past = merge_pieces(stream.reservoir.pieces).as_block()
    if not stream.reservoir.whole:
        past = replace(
            past, weights=calibration_weights(before.model, stream.totals, before.encoding(past, 0))
        )
    return merge_pieces([WeightedRows(past, kept), drawn]).as_block()


def _is_outgrown(old: Model, new: Model) -> bool:
    """Whether other columns now lack variance, or the rows now fill more than the noise's box.

    The likelihood cannot judge these: it favours the floor and the box that are too small.
    """
    before, after = old.components, new.components
    if not np.array_equal(before.redundant_features(), after.redundant_features()):
        return True
    return after.background_log_volume() - before.background_log_volume() > _BOX_GROWTH


def _is_clearly_better(candidate: Model, model: Model, sample: Subsample, tile: Tile) -> bool:
    """Whether the candidate leads by more than a model gains from fitting the sample's noise."""
    size, unit = model.n_parameters, typical_weight(tile)
    margin = (size / model.n_components + 10 + size**2 / len(tile)) * unit
    new, old = (
        sample.adjusted_objective(sample.drive(evaluate(each))) for each in (candidate, model)
    )
    return new > old + margin


def _with_sample(fitted: FittedMixture, past: Reservoir, drawn: _BatchSample) -> FittedMixture:
    """The large sample of the batch takes the place of the small one: it may hold a rare group."""
    reservoir = past.add([drawn.piece], drawn.sums.rows, drawn.whole)
    return replace(fitted, stream=replace(stream_of(fitted), reservoir=reservoir))


def _new_detector(
    encoding: Encoding, model: Model, batch: Batch, block: Block
) -> tuple[ChangeDetector, BatchSums]:
    """A change detector that takes this batch as the usual one, and the batch's E-step."""
    sums, tile = batch.fold(BatchEStep(encoding, model, 0, batch.rows)), encoding(block, 0)
    densities = model.posterior(tile, by_row=True).log_densities
    return ChangeDetector(spread_of(densities, tile.frequencies), window_of(sums)), sums


def _reset_alarm(
    fitted: FittedMixture, batch: Batch, block: Block, marks: Marks, alarmed: bool
) -> FittedMixture:
    """Keep the model after a search that found no better, and be slower to raise the alarm."""
    stream = stream_of(fitted)
    watch = _new_detector(fitted.encoding, fitted.model, batch, block)[0]
    watch = replace(
        watch, patience=min(stream.watch.patience * (2 if alarmed else 1), _MOST_PATIENCE)
    )
    stream = replace(stream, watch=watch, marks=marks, constant_columns=constant_columns(block))
    return replace(fitted, stream=stream)


def _restart_stream(
    encoding: Encoding,
    model: Model,
    batch: Batch,
    drawn: _BatchSample,
    block: Block,
    past: Reservoir,
    origin: StreamOrigin,
    half_life: float | None,
) -> Stream:
    """New totals under a new model: the past's from its sample, the batch's from all its rows.

    ``block`` holds the rows that stand for the past, and then those that were drawn.
    """
    tile, count = encoding(block, 0), len(block) - len(drawn.piece.block)
    basis = model(tile)
    watch, sums = _new_detector(encoding, model.smoothed(basis.counts), batch, block)
    expectation, weight = sums.expectation, sums.weight
    assert expectation is not None
    if count:
        earlier = tile.take(slice(count))
        expectation, weight = expectation + model(earlier), weight + earlier.frequencies.sum()
    return Stream(
        origin,
        half_life,
        Totals(float(weight), expectation, basis.statistics),
        past.add([drawn.piece], sums.rows, drawn.whole),
        watch,
        Marks(sums.rows, sums.rows, sums.rows, 0),
        constant_columns(block),
    )
