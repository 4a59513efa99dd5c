"""Fitting a stream's sample afresh: at its beginning, while it is young, and when it changes."""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from daskmix.core.errors import DataError
from daskmix.core.protocols import Family, Part
from daskmix.core.row_inputs import INIT_LABELS, KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.data.block import Block
from daskmix.data.encoding.bases import Spline
from daskmix.data.encoding.covariates import Categories
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.encoding.validation import Validator
from daskmix.em.change_detection import ChangeDetector
from daskmix.em.state import evaluate
from daskmix.em.stepwise import Totals, calibration_weights, typical_weight
from daskmix.em.subsample import Subsample
from daskmix.engine.threads import single_threaded_blas
from daskmix.fitting.data_summary import DataSummarizer
from daskmix.fitting.given_starts import Start
from daskmix.fitting.training import sample_of
from daskmix.mixture.model import Model
from daskmix.model.arguments import Arguments
from daskmix.model.fit_result import support_of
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
    has_moved,
    label_names,
    leniently,
    looked_at,
    terms_of,
    with_old_levels,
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
    reported,
    stream_of,
    window_of,
    with_refresh,
)
from daskmix.search.initialisation import sample_size
from daskmix.search.settings import Settings

_MOST_PATIENCE = 64.0
_BOX_GROWTH = 0.25  # in the logarithm of the hypervolume


class _Drawn(NamedTuple):
    """A large sample of one batch."""

    piece: WeightedRows
    taken: BatchSums
    whole: bool


@dataclass(frozen=True)
class Reviewer:
    """Holds what the estimator's arguments say."""

    arguments: Arguments
    parts: tuple[Part, ...]
    settings: Settings
    summarizer: DataSummarizer
    start: Start

    @property
    def _held(self) -> list[bool]:
        return [part.without_fixed() != part for part in self.parts]

    @single_threaded_blas()
    def begun(self, batch: Batch, seed: int, half_life: float | None) -> FittedMixture | None:
        """The stream that begins with this batch. None if none of its rows counts."""
        schema, family = batch.source.schema, cast(Family, self.parts[1])
        drawn = self._draw(batch, Validator(schema, support_of(family, schema.features)), seed)
        if drawn is None:
            return None
        rng, block = np.random.default_rng(seed), drawn.piece.weighted()
        encoding, data_summary = looked_at(block, schema, self.summarizer, rng)
        sample = sample_of(self.parts, data_summary)
        given = sample.drive(self.start(sample, encoding, rng))
        model = converge_on_sample(
            given or fresh_start(sample, self.settings, rng), sample, self.settings
        ).model
        if given is None and encoding.known is None:
            model = number_by_means(model)
        encoding = encoding.with_labels(INIT_LABELS, None)
        encoding = encoding.with_labels(KNOWN_LABELS, encoding.known or self.numbered())
        kept = {k: v for k, v in drawn.piece.block.inputs.items() if k != INIT_LABELS.name}
        drawn = drawn._replace(
            piece=drawn.piece._replace(block=replace(drawn.piece.block, inputs=kept))
        )
        columns = len(schema.features) + len(schema.covariates) + block.n_inputs
        reservoir = Reservoir(size_for(model.n_parameters, columns, model.n_components))
        dfs = [term.df for term in self.summarizer.terms if isinstance(term, Spline)]
        origin = StreamOrigin(seed, dfs, inherited=False)
        stream = _restarted(encoding, model, batch, drawn, block, reservoir, origin, half_life)
        report = reported(stream, None, batch.rows - drawn.taken.rows, drawn.taken.missing)
        return _finished(
            FittedMixture(self.parts, Model(model.terms), encoding, report, self.arguments, stream)
        )

    def numbered(self) -> Categories:
        """The known labels to expect: the components' names, or else their numbers."""
        own, background = self.summarizer.components, self.summarizer.family.background
        names = self.summarizer.names and (*self.summarizer.names, *["noise"] * background)
        return Categories(KNOWN_LABELS.name, names or tuple(range(own + background)))

    @single_threaded_blas()
    def reviewed(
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
        kept = kept_after(drawn.taken.weight, old.half_life)
        block = _side_by_side(before, drawn.piece, kept)
        is_past = np.arange(len(block)) < len(block) - len(drawn.piece.block)
        exact = old.reservoir.whole and drawn.whole
        encoding, sample, stale = self._recoded(before, block, rng, exact or after is None)
        tile = encoding(block, 0)
        smoothed = before.model.smoothed(old.totals.expectation.counts)
        earlier = leniently(before.encoding.with_labels(KNOWN_LABELS, encoding.known), block)
        shares = smoothed.posterior(earlier).assignment.responsibilities
        model = self._carried(before.model, replace(sample, tile=tile).model_from(shares))
        stale |= _outgrown(before.model, model)
        if exact and not any(self._held) and (given := self.start.from_parameters(sample, rng)):
            model = converge_on_sample(given, sample, self.settings).model
            shares = model.posterior(tile).assignment.responsibilities
        if any(self._held) or self.summarizer.components == 1:
            model = converge_on_sample(model, sample, self.settings).model
        else:
            model = search_again(model, sample, self.settings, rng, brief=not exact)
            shares *= np.where(is_past, 1, 1e-6)
            model = number_like(model, tile, shares, self.summarizer.components)

        alarmed = after is not None and stream_of(after).watch.alarmed
        now = old.marks.now + drawn.taken.rows
        marks = Marks(now, now, now, old.marks.now if alarmed else old.marks.changed)
        if after is not None and not stale:
            after = with_refresh(_with_sample(after, old.reservoir.faded(kept), drawn), alarmed)
            if not _clearly_better(model, after.model, sample, tile):
                return _calmed(after, batch, block, marks, alarmed)
        reservoir = old.reservoir.faded(kept)
        stream = _restarted(
            encoding, model, batch, drawn, block, reservoir, old.origin, old.half_life
        )
        stream = replace(stream, marks=marks)
        report = reported(stream, before.report, batch.rows - drawn.taken.rows, drawn.taken.missing)
        return _finished(
            FittedMixture(self.parts, Model(model.terms), encoding, report, self.arguments, stream)
        )

    def _draw(self, batch: Batch, validator: Validator, seed: int) -> _Drawn | None:
        wanted = sample_size(self.summarizer.components, len(validator.schema.features)) // 2
        taken = batch.fold(BatchScan(validator, seed, stride := max(round(batch.rows / wanted), 1)))
        if 8 * sum(map(len, taken.drawn)) < min(wanted, taken.rows):  # most rows were skipped
            taken = batch.fold(
                BatchScan(validator, seed, stride := max(round(taken.rows / wanted), 1))
            )
        return (
            _Drawn(merge_pieces(taken.pieces(stride)), taken, stride == 1) if taken.rows else None
        )

    def _recoded(
        self, before: FittedMixture, block: Block, rng: np.random.Generator, stale: bool
    ) -> tuple[Encoding, Subsample, bool]:
        """The encoding to use, the block as a sample in it, and whether it is a new one."""
        old, origin = before.encoding, stream_of(before).origin
        pinned = origin.inherited or any(self._held)  # parameters are in the prepared units
        look = replace(
            self.summarizer,
            terms=terms_of(old, origin.spline_dfs),
            names=label_names(block, old.known, self.summarizer.components, origin.inherited),
            preparation=None if pinned and old.prepared is None else self.summarizer.preparation,
        )
        new = with_old_levels(old, looked_at(block, old.schema, look, rng)[0])
        new = replace(new, prepared=old.prepared) if pinned else new
        stale = stale or has_moved(old(block, 0), new(block, 0))
        look = replace(look, previous=new if stale else old)
        encoding, data_summary = looked_at(block, old.schema, look, rng)
        if self._held[1] and encoding.coded != old.coded:
            raise DataError(
                "the batch holds a level that the model lacks, and fixed keeps it from learning "
                "one; map the level to one of the model's, or leave out fixed"
            )
        encoding = encoding.with_labels(KNOWN_LABELS, encoding.known or old.known)
        return encoding, sample_of(self.parts, data_summary), stale

    def _carried(self, old: Model, new: Model) -> Model:
        """The new model, but with the old terms where any parameter is held."""
        triples = zip(self._held, old.terms, new.terms, strict=True)
        return Model(tuple(kept if held else own for held, kept, own in triples))


def _side_by_side(before: FittedMixture, drawn: WeightedRows, kept: float) -> Block:
    """The rows that stand for the past, and then those that stand for the batch."""
    stream = stream_of(before)
    past = merge_pieces(stream.reservoir.pieces).weighted()
    if not stream.reservoir.whole:
        past = replace(
            past, weights=calibration_weights(before.model, stream.totals, before.encoding(past, 0))
        )
    return merge_pieces([WeightedRows(past, kept), drawn]).weighted()


def _outgrown(old: Model, new: Model) -> bool:
    """Whether other columns now lack variance, or the rows now fill more than the noise's box.

    The likelihood cannot judge these: it favours the floor and the box that are too small.
    """
    before, after = old.components, new.components
    if not np.array_equal(before.redundant_features(), after.redundant_features()):
        return True
    return after.background_log_volume() - before.background_log_volume() > _BOX_GROWTH


def _clearly_better(rival: Model, model: Model, sample: Subsample, tile: Tile) -> bool:
    """Whether the rival leads by more than a model gains from fitting the sample's noise."""
    size, unit = model.n_parameters, typical_weight(tile)
    doubt = (size / model.n_components + 10 + size**2 / len(tile)) * unit
    new, old = (sample.adjusted_objective(sample.drive(evaluate(each))) for each in (rival, model))
    return new > old + doubt


def _with_sample(fitted: FittedMixture, past: Reservoir, drawn: _Drawn) -> FittedMixture:
    """The large sample of the batch takes the place of the small one: it may hold a rare group."""
    reservoir = past.added([drawn.piece], drawn.taken.rows, drawn.whole)
    return replace(fitted, stream=replace(stream_of(fitted), reservoir=reservoir))


def _watched(
    encoding: Encoding, model: Model, batch: Batch, block: Block
) -> tuple[ChangeDetector, BatchSums]:
    """A new watch, which takes the batch as usual; and the batch's E-step."""
    taken, tile = batch.fold(BatchEStep(encoding, model, 0, batch.rows)), encoding(block, 0)
    densities = model.posterior(tile, by_row=True).log_densities
    return ChangeDetector(spread_of(densities, tile.frequencies), window_of(taken)), taken


def _calmed(
    fitted: FittedMixture, batch: Batch, block: Block, marks: Marks, alarmed: bool
) -> FittedMixture:
    """After a search that found nothing."""
    stream = stream_of(fitted)
    watch = _watched(fitted.encoding, fitted.model, batch, block)[0]
    watch = replace(watch, patience=min(stream.watch.patience * (1 + alarmed), _MOST_PATIENCE))
    stream = replace(stream, watch=watch, marks=marks, constant_columns=constant_columns(block))
    return replace(fitted, stream=stream)


def _restarted(
    encoding: Encoding,
    model: Model,
    batch: Batch,
    drawn: _Drawn,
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
    watch, taken = _watched(encoding, model.smoothed(basis.counts), batch, block)
    expectation, weight = taken.expectation, taken.weight
    assert expectation is not None
    if count:
        earlier = tile.take(slice(count))
        expectation, weight = expectation + model(earlier), weight + earlier.frequencies.sum()
    return Stream(
        origin,
        half_life,
        Totals(float(weight), expectation, basis.statistics),
        past.added([drawn.piece], taken.rows, drawn.whole),
        watch,
        Marks(taken.rows, taken.rows, taken.rows, 0),
        constant_columns(block),
    )


def _finished(fitted: FittedMixture) -> FittedMixture:
    """A fit to a sample is then corrected by the statistics of all the rows."""
    return fitted if stream_of(fitted).reservoir.whole else with_refresh(fitted)
