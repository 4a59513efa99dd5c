"""Fitting batch by batch.

Taking several inputs into a stream, with progress and a checkpoint.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from daskmix.checkpoints.files import log, writable_folder
from daskmix.checkpoints.keys import Stored, fingerprint, format1_fingerprint
from daskmix.core.arrays import Data, FilePath
from daskmix.core.atomic import clear_drafts
from daskmix.core.errors import NoRows
from daskmix.core.options import check_number
from daskmix.core.row_inputs import INIT_LABELS, KNOWN_LABELS
from daskmix.data.block import Block
from daskmix.data.encoding.bases import split_bases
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
from daskmix.model.arguments import Arguments, checked_names, seed_from
from daskmix.model.file import model_content
from daskmix.model.fit_result import Report
from daskmix.model.fitted import FittedMixture
from daskmix.model.stream_file import packed_rows
from daskmix.online.batches import Batch, cut_into_batches
from daskmix.online.inheritance import inherited, restocked
from daskmix.online.review import Reviewer
from daskmix.online.steps import (
    is_unsettled,
    stepped,
    stream_of,
    wants_refresh,
    wants_search,
    with_refresh,
    with_thinning,
)

_SHORTEST_HALF_LIFE = 10
_FEWEST_ROWS_A_CUT = 1024


def check_forgetting(forgetting: float | None) -> None:
    if forgetting is not None and forgetting != math.inf:
        check_number("forgetting, a half-life in rows,", forgetting, least=_SHORTEST_HALF_LIFE)


def _later(roles: Roles, schema: Schema) -> Roles:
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
        latest, shown = fitted, Ticker(self.arguments.progress)
        for latest, share in self.steps(fitted, X):
            if latest is not None and share < 1:
                shown.tick(share, "the rows", latest.report)
        return latest

    def steps(
        self, fitted: FittedMixture | None, X: Data, skip: int = 0
    ) -> Iterator[tuple[FittedMixture | None, float]]:
        """The fit, and the share of ``X`` that is done, after each batch but the first ``skip``."""
        arguments, half_life = self.arguments, self._half_life(fitted)
        batch_rows = self.rows_in_a_batch(fitted)
        with self.opened(fitted, X) as (training, source):
            if source is None:
                return
            fitted = fitted and self._resumed(fitted, half_life)
            place = place_for(X, arguments.device, in_memory=source.in_memory, required=True)
            for part in islice(cut_into_batches(source, batch_rows), skip, None):
                batch = Batch(part, place, part is source and arguments.progress)
                if fitted is not None:
                    fitted = self._advanced(fitted, batch)
                elif training is not None:
                    start, summarizer = replace(training.start, settings=None), training.summarizer
                    first = Reviewer(
                        arguments, training.parts, training.settings, summarizer, start
                    )
                    fitted = first.begun(batch, training.seed, half_life)
                fitted = fitted and with_thinning(fitted)
                yield fitted, part.rows / source.rows

    def rows_in_a_batch(self, fitted: FittedMixture | None, most: int = sys.maxsize) -> int:
        """All the rows of a batch count the same, so it should be short beside the half-life."""
        if self.batch_rows or (half_life := self._half_life(fitted)) is None:
            return self.batch_rows or most
        return min(max(int(half_life) // 4, _FEWEST_ROWS_A_CUT), most)

    @contextmanager
    def opened(
        self, fitted: FittedMixture | None, X: Data
    ) -> Iterator[tuple[Training | None, Source | None]]:
        """The checked arguments, if the input begins a stream; and the input, if it has rows."""
        found: tuple[Training | None, Source | None] = None, None
        with ExitStack() as exits:
            with suppress(NoRows):
                if fitted:
                    schema = fitted.encoding.schema
                    source = open_source(X, _later(self.roles, schema), schema)
                    found = None, exits.enter_context(closing(source))
                else:
                    self._check_beginning()
                    training = Specification(self.arguments).training(X, self.roles)
                    found = exits.enter_context(training)
            yield found

    def _half_life(self, fitted: FittedMixture | None) -> float | None:
        if self.forgetting is not None:
            return None if self.forgetting == math.inf else float(self.forgetting)
        return fitted.stream.half_life if fitted and fitted.stream else None

    def _check_beginning(self) -> None:
        for name in ("min_weight", "merge_within"):
            if getattr(self.arguments, name):
                raise ValueError(
                    f"a stream keeps every component, so it cannot begin with {name}; leave that "
                    "out, or fit the first rows with it and go on with partial_fit"
                )

    def _resumed(self, fitted: FittedMixture, half_life: float | None) -> FittedMixture:
        if fitted.stream is None:
            known = fitted.encoding.known or self._reviewer(fitted).numbered()
            stream = inherited(fitted, seed_from(self.arguments.random_state))
            fitted = replace(
                fitted, encoding=fitted.encoding.with_labels(KNOWN_LABELS, known), stream=stream
            )
        elif not fitted.stream.reservoir.pieces:
            fitted = replace(fitted, stream=restocked(fitted, fitted.stream))
        if (stream := stream_of(fitted)).half_life == half_life:
            return fitted
        return replace(fitted, stream=replace(stream, half_life=half_life))

    def _advanced(self, before: FittedMixture, batch: Batch) -> FittedMixture:
        after = stepped(before, batch)
        if after is not None:
            stream = stream_of(after)
            if stream is before.stream:  # no row counted
                return after
            unsettled = is_unsettled(stream)
            if not wants_search(stream, unsettled):
                return with_refresh(after, unsettled) if wants_refresh(stream, unsettled) else after
        return self._reviewer(before).reviewed(before, after, batch)

    def _reviewer(self, fitted: FittedMixture) -> Reviewer:
        """The model, and not the arguments, says which family and how many components there are."""
        arguments, count, family = self.arguments, fitted.n_components, fitted.family
        settings = replace(settings_of(arguments), n_components=count)
        names = checked_names(arguments.component_names, count)
        summarizer = DataSummarizer(family, count, (), arguments.preparation, None, names)
        start = Start(count, partial(initial_model, arguments), None)
        return Reviewer(arguments, fitted.parts, settings, summarizer, start)


_SECONDS_BETWEEN_LINES = 2.0


class Ticker:
    """Shows progress over many batches, each of which is too quick to show its own."""

    def __init__(self, mode: str | bool) -> None:
        self._mode = mode
        self._began = self._spoke = time.monotonic()

    def say(self, line: str) -> None:
        Progress(self._mode, 0).say(line)

    def tick(self, share: float, of: str, report: Report) -> None:
        """Say how far the work has come, if nothing has been said for a while."""
        if (now := time.monotonic()) > self._spoke + _SECONDS_BETWEEN_LINES:
            mean, self._spoke = report.log_likelihood / report.n_samples, now
            self.say(f"{share:.0%} of {of}: {mean:.4f} nats a row ({now - self._began:.0f} s)")


_SECONDS_BETWEEN_SAVES = 5.0
_FORMAT1_RELEASE = "0.1.0"  # its version was a part of every name


class _Checksum:
    width = 1

    def __call__(self, block: Block, start: int) -> int:
        return checksum(block, start)


@dataclass
class _Entry:
    """A model file, whose name says which update it belongs to and how far that had come."""

    folder: Path
    name: str

    def take_over(self, name: str) -> None:
        """Rename the files that the same update left under another name."""
        for file in list(self.folder.glob(f"update-{name}-*")):
            file.replace(file.with_name(file.name.replace(name, self.name, 1)))

    def resume(self, arguments: Arguments) -> tuple[FittedMixture, tuple[int, int]] | None:
        """Any saved fit, with how many inputs it has taken and how many batches of the next."""
        for file in sorted(self.folder.glob(f"update-{self.name}-*.json"))[-1:]:
            try:
                inputs, batches = map(int, file.stem.split("-")[2:])
                families = [type(each) for _, each in arguments.base_family().members]
                fitted = FittedMixture.load(file, families)
                if not stream_of(fitted).reservoir.pieces:
                    raise ValueError("its file of rows is missing")
                return replace(fitted, arguments=arguments), (inputs, batches)
            except (ValueError, OSError) as error:
                log.warning(f"daskmix: the checkpoint {file} is not used: {error}")
                self.remove()
        return None

    def save(self, fitted: FittedMixture, inputs: int, batches: int) -> None:
        file = self.folder / f"update-{self.name}-{inputs:09d}-{batches:012d}.json"
        try:
            fitted.save(file)
        except OSError as error:
            log.warning(f"daskmix: cannot write the checkpoint {file} ({error}); the work goes on")
        else:
            self.remove(keep=file)

    def remove(self, keep: Path | None = None) -> None:
        """The model files, the rows beside them, and any drafts of either."""
        clear_drafts(self.folder, f"update-{self.name}-*")
        for file in list(self.folder.glob(f"*update-{self.name}-*")):
            if keep is None or not file.name.startswith(keep.name):
                with suppress(OSError):
                    file.unlink()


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
    entry, resumed = None, (0, 0)
    if checkpoint is not None:
        folder, identity = writable_folder(checkpoint), _identity(updater, fitted, inputs)
        entry = _Entry(folder, fingerprint(identity)[:32])
        entry.take_over(format1_fingerprint([_FORMAT1_RELEASE, *identity])[:32])
        fitted, resumed = entry.resume(updater.arguments) or (fitted, resumed)
    shown, (first, skip) = Ticker(updater.arguments.progress), resumed
    if any(resumed):
        shown.say(f"resumed after batch {skip:,} of input {first + 1:,}")
    saved = time.monotonic()
    latest = fitted, resumed  # one value, so that a signal cannot split it

    def save() -> None:
        if entry and latest[0] is not None and latest[1] != resumed:
            entry.save(latest[0], *latest[1])

    try:
        for number, data in list(enumerate(inputs))[first:]:
            done = skip if number == first else 0
            steps = updater.steps(latest[0], data, done)
            for batches, (fitted, share) in enumerate(steps, done + 1):
                if fitted is None:
                    continue
                latest = fitted, (number, batches)
                shown.tick(share, f"input {number + 1:,} of {len(inputs):,}", fitted.report)
                if time.monotonic() > saved + _SECONDS_BETWEEN_SAVES:
                    save()
                    saved = time.monotonic()
        if (fitted := latest[0]) is None:
            return None
        if deliver:
            deliver(fitted)
    except BaseException:
        save()
        raise
    if entry:
        entry.remove()
    return replace(fitted, report=replace(fitted.report, resumed_from_pass=int(any(resumed))))


def update_once(updater: Updater, fitted: FittedMixture | None, X: Data) -> FittedMixture | None:
    """Take one input. Only one of several batches has anything to resume, or uses a checkpoint."""
    if (checkpoint := updater.arguments.checkpoint) is not None:
        with updater.opened(fitted, X) as (_, source):
            several = source is not None and source.rows > updater.rows_in_a_batch(fitted)
        if several:
            return update_resumably(updater, fitted, [X], checkpoint)
    return updater.update(fitted, X)


def _identity(updater: Updater, fitted: FittedMixture | None, inputs: Sequence[Data]) -> list[Any]:
    """All that decides the result. It takes a pass over each input."""
    sums, arguments = [], updater.arguments
    for data in inputs:
        with updater.opened(fitted, data) as (_, source):
            batch = source and Batch(source, Place.HOST, arguments.progress)
            sums.append([source and source.schema, batch and batch.fold(_Checksum()) % 2**64])
    nameless = {"estimator": "", "arguments": {}}  # the keyed arguments stand for these
    start = fitted and Stored(model_content(fitted, packed_rows(fitted.stream)) | nameless)
    return [arguments.keyed(), start, updater.roles, [updater.forgetting, updater.batch_rows], sums]
