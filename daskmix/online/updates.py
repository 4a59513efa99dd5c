"""Fitting batch by batch, with progress and a checkpoint."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from daskmix.checkpoints.entries import SnapshotEntry, writable_folder
from daskmix.checkpoints.keys import Stored
from daskmix.core.arrays import Data, FilePath
from daskmix.core.errors import NoRows
from daskmix.core.options import check_number
from daskmix.core.row_inputs import INIT_LABELS, KNOWN_LABELS
from daskmix.data.block import Block
from daskmix.data.encoding.covariates import split_bases
from daskmix.data.reading.sources import open_source
from daskmix.data.schema.names import as_list
from daskmix.data.source import Roles, Schema, Source
from daskmix.engine.checksum import checksum
from daskmix.engine.devices import Place, place_for
from daskmix.engine.progress import Progress
from daskmix.fitting.data_summary import DataSummarizer
from daskmix.fitting.given_starts import Start, initial_model
from daskmix.fitting.specification import Specification, settings_of
from daskmix.fitting.training import Training
from daskmix.fitting.warm_start import warn_of_threshold
from daskmix.model.arguments import Arguments, checked_names, seed_from
from daskmix.model.file import input_paths_of, model_content
from daskmix.model.fit_result import Report
from daskmix.model.fitted import FittedMixture
from daskmix.model.stream_file import pack_rows
from daskmix.online.batches import Batch, cut_into_batches
from daskmix.online.inheritance import inherit_stream, restock_stream
from daskmix.online.review import Reviewer
from daskmix.online.steps import (
    is_unsettled,
    stream_of,
    take_step,
    wants_refresh,
    wants_search,
    with_refresh,
    with_thinning,
)

_SHORTEST_HALF_LIFE = 10
_FEWEST_ROWS_A_CUT = 1024
_SECONDS_BETWEEN_LINES = 2.0


def check_forgetting(forgetting: float | None) -> None:
    if forgetting is not None and forgetting != math.inf:
        check_number("forgetting, a half-life in rows,", forgetting, least=_SHORTEST_HALF_LIFE)


def _later_roles(roles: Roles, schema: Schema) -> Roles:
    """The arguments that began a stream may be given again with every batch."""
    if roles.covariates is not None or roles.inputs:
        inputs = {**roles.inputs, INIT_LABELS.name: None}
        roles = replace(roles, covariates=split_bases(roles.covariates)[0], inputs=inputs)
    for each in schema.inputs:
        if roles.has(each) and each.name not in schema.remembered:
            raise ValueError(f"the model began without {each.name}; leave it out, or begin anew")
    if schema.unmodelled and (names := as_list(roles.features)):
        predictors = (name for name in schema.unmodelled if name not in names)
        return replace(roles, features=[*names, *predictors])
    return roles


@dataclass(frozen=True)
class Updater:
    """Takes batches into a stream. Every step makes a new model, so one that fails loses none."""

    arguments: Arguments
    roles: Roles
    forgetting: float | None = None
    batch_rows: int | None = None

    def __post_init__(self) -> None:
        check_forgetting(self.forgetting)
        check_number("batch_rows", self.batch_rows, least=1, whole=True, or_one_of=[None])

    def update(self, fitted: FittedMixture | None, X: Data) -> FittedMixture | None:
        """The model after all of ``X``. A stream has not begun until some row can be used."""
        latest, shown = fitted, _Ticker(self.arguments.progress)
        for latest, fraction in self.steps(fitted, X):
            if latest is not None and fraction < 1:
                shown.tick(fraction, "the rows", latest.report)
        return latest

    def steps(
        self, fitted: FittedMixture | None, X: Data, skip: int = 0
    ) -> Iterator[tuple[FittedMixture | None, float]]:
        """Skip so many batches. After each other one, give the fit and the fraction done."""
        arguments, half_life = self.arguments, self._half_life(fitted)
        batch_rows = self.rows_in_a_batch(fitted)
        with self.open(fitted, X) as (training, source):
            if source is None:
                return
            fitted = fitted and self._resume(fitted, half_life)
            place = place_for(X, arguments.device, in_memory=source.in_memory, required=True)
            for part in islice(cut_into_batches(source, batch_rows), skip, None):
                batch = Batch(part, place, part is source and arguments.progress)
                if fitted is not None:
                    fitted = self._advance(fitted, batch)
                elif training is not None:
                    start, summarizer = replace(training.start, settings=None), training.summarizer
                    first = Reviewer(
                        arguments, training.parts, training.settings, summarizer, start
                    )
                    fitted = first.begin(batch, training.seed, half_life)
                fitted = fitted and with_thinning(fitted)
                yield fitted, part.rows / source.rows

    def rows_in_a_batch(self, fitted: FittedMixture | None, most: int = sys.maxsize) -> int:
        """All the rows of a batch count the same, so it should be short beside the half-life."""
        if self.batch_rows or (half_life := self._half_life(fitted)) is None:
            return self.batch_rows or most
        return min(max(int(half_life) // 4, _FEWEST_ROWS_A_CUT), most)

    @contextmanager
    def open(
        self, fitted: FittedMixture | None, X: Data
    ) -> Iterator[tuple[Training | None, Source | None]]:
        """The checked arguments, if the input begins a stream; and the input, if it has rows."""
        if fitted is None:
            self._check_beginning()
            with ExitStack() as exits:
                found: tuple[Training | None, Source | None] = None, None
                with suppress(NoRows):
                    found = exits.enter_context(
                        Specification(self.arguments).training(X, self.roles)
                    )
                yield found
            return
        schema, source = fitted.encoding.schema, None
        with suppress(NoRows):
            source = open_source(X, _later_roles(self.roles, schema), schema)
        try:
            yield None, source
        finally:
            if source is not None:
                source.close()

    def _half_life(self, fitted: FittedMixture | None) -> float | None:
        if self.forgetting is not None:
            return None if self.forgetting == math.inf else float(self.forgetting)
        return fitted.stream.half_life if fitted and fitted.stream else None

    def _check_beginning(self) -> None:
        if isinstance(self.arguments.n_components, str):
            raise ValueError(
                "a stream needs a number for n_components; give one, or fit the first rows with "
                "'auto' and go on with partial_fit"
            )
        for name in ("min_weight", "merge_within"):
            if getattr(self.arguments, name):
                raise ValueError(
                    f"a stream keeps every component, so it cannot begin with {name}; leave that "
                    "out, or fit the first rows with it and go on with partial_fit"
                )

    def _resume(self, fitted: FittedMixture, half_life: float | None) -> FittedMixture:
        if fitted.tree:
            raise ValueError(
                "a stream may reuse a component for a new group, so a model with clusters cannot "
                "be updated batch by batch; fit it again from a warm start"
            )
        if fitted.threshold:
            warn_of_threshold(fitted)
            fitted = replace(fitted, threshold=None)
        if fitted.stream is None:
            known = fitted.encoding.known or self._reviewer(fitted).expected_labels()
            stream = inherit_stream(fitted, seed_from(self.arguments.random_state))
            fitted = replace(
                fitted, encoding=fitted.encoding.with_labels(KNOWN_LABELS, known), stream=stream
            )
        elif not fitted.stream.reservoir.pieces:
            fitted = replace(fitted, stream=restock_stream(fitted, fitted.stream))
        if (stream := stream_of(fitted)).half_life == half_life:
            return fitted
        return replace(fitted, stream=replace(stream, half_life=half_life))

    def _advance(self, before: FittedMixture, batch: Batch) -> FittedMixture:
        after = take_step(before, batch)
        if after is not None:
            stream = stream_of(after)
            if stream is before.stream:  # no row counted
                return after
            unsettled = is_unsettled(stream)
            if not wants_search(stream, unsettled):
                return with_refresh(after, unsettled) if wants_refresh(stream, unsettled) else after
        return self._reviewer(before).review(before, after, batch)

    def _reviewer(self, fitted: FittedMixture) -> Reviewer:
        """The model, and not the arguments, says which family and how many components there are."""
        arguments, count, family = self.arguments, fitted.n_components, fitted.family
        settings = replace(settings_of(arguments), n_components=count)
        names = checked_names(arguments.component_names, count)
        summarizer = DataSummarizer(family, count, (), arguments.preparation, None, names)
        start = Start(count, partial(initial_model, arguments), None)
        return Reviewer(arguments, fitted.parts, settings, summarizer, start)


class _Ticker:
    """Shows progress over many batches, each of which is too quick to show its own."""

    def __init__(self, mode: str | bool) -> None:
        self._mode = mode
        self._began = self._spoke = time.monotonic()

    def say(self, line: str) -> None:
        Progress(self._mode, 0).say(line)

    def tick(self, fraction: float, of: str, report: Report) -> None:
        """Say how far the work has come, if nothing has been said for a while."""
        if (now := time.monotonic()) > self._spoke + _SECONDS_BETWEEN_LINES:
            mean, self._spoke = report.log_likelihood / report.n_samples, now
            self.say(f"{fraction:.0%} of {of}: {mean:.4f} nats a row ({now - self._began:.0f} s)")


def update_resumably(
    updater: Updater,
    fitted: FittedMixture | None,
    inputs: Sequence[Data],
    checkpoint: FilePath | None,
    deliver: Callable[[FittedMixture], None] | None = None,
) -> FittedMixture | None:
    """Take each input in turn. An update that finds its checkpoint resumes.

    The checkpoint is removed only after the result has been handed to ``deliver``.
    """
    entry, first, skip, shown = None, 0, 0, _Ticker(updater.arguments.progress)
    with ExitStack() as exits:
        if checkpoint is not None:
            folder = writable_folder(checkpoint, inputs)
            identity = _identity(updater, fitted, inputs)
            entry = exits.enter_context(SnapshotEntry.open(folder, identity))
            if saved := entry.read(partial(_load_snapshot, updater.arguments)):
                fitted, first, skip = saved
                shown.say(f"resumed after batch {skip:,} of input {first + 1:,}")
        for number, data in islice(enumerate(inputs), first, None):
            done = skip if number == first else 0
            steps = updater.steps(fitted, data, done)
            for batches, (fitted, fraction) in enumerate(steps, done + 1):
                if fitted is None:
                    continue
                if entry:
                    entry.add(number, batches, fitted.save)
                shown.tick(fraction, f"input {number + 1:,} of {len(inputs):,}", fitted.report)
        if fitted is None:
            return None
        if deliver:
            deliver(fitted)
    return replace(fitted, report=replace(fitted.report, resumed_from_pass=int(skip > 0)))


def _load_snapshot(arguments: Arguments, file: Path) -> FittedMixture:
    fitted = FittedMixture.load(file, [type(each) for _, each in arguments.base_family().members])
    if not stream_of(fitted).reservoir.pieces:
        raise ValueError("its file of rows is missing")
    return replace(fitted, arguments=arguments)


def update_once(updater: Updater, fitted: FittedMixture | None, X: Data) -> FittedMixture | None:
    """Take one input. It uses a checkpoint only if it is cut into several batches."""
    checkpoint, several = updater.arguments.checkpoint, False
    if checkpoint is not None:
        with updater.open(fitted, X) as (_, source):
            several = source is not None and source.rows > updater.rows_in_a_batch(fitted)
    new = (
        update_resumably(updater, fitted, [X], checkpoint) if several else updater.update(fitted, X)
    )
    paths = input_paths_of(X).union(fitted.input_paths if fitted else ())
    return replace(new, input_paths=paths) if new and paths else new


def _identity(
    updater: Updater, fitted: FittedMixture | None, inputs: Sequence[Data]
) -> list[object]:
    """All that decides the result. It takes a pass over each input."""
    sums, arguments = [], updater.arguments
    for data in inputs:
        with updater.open(fitted, data) as (_, source):
            batch = source and Batch(source, Place.HOST, arguments.progress)
            sums.append([source and source.schema, batch and batch.fold(_Checksum()) % 2**64])
    nameless = {"estimator": "", "arguments": {}}  # the arguments stand for these
    start = fitted and Stored(model_content(fitted, pack_rows(fitted.stream)) | nameless)
    return [
        arguments.as_call(),
        start,
        updater.roles,
        [updater.forgetting, updater.batch_rows],
        sums,
    ]


class _Checksum:
    width = 1

    def __call__(self, block: Block, start: int) -> int:
        return checksum(block, start)
