"""Taking several inputs into a stream, with progress and a checkpoint."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from daskmix.checkpoints.files import log, writable_folder
from daskmix.checkpoints.keys import Stored, fingerprint, format1_fingerprint
from daskmix.core.arrays import Data, FilePath
from daskmix.core.atomic import clear_drafts
from daskmix.data.block import Block
from daskmix.engine.checksum import checksum
from daskmix.engine.devices import Place
from daskmix.model.arguments import Arguments
from daskmix.model.file import model_content
from daskmix.model.fitted import FittedMixture
from daskmix.model.stream_file import packed_rows
from daskmix.online.batches import Batch
from daskmix.online.steps import stream_of
from daskmix.online.updates import Ticker, Updater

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
