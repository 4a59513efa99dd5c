"""Taking several inputs into a stream, with progress and a checkpoint."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from daskmix.checkpoints.files import log, writable_folder
from daskmix.checkpoints.keys import Stored, fingerprint, format1_fingerprint
from daskmix.core.atomic import clear_drafts
from daskmix.core.errors import DataError
from daskmix.data.block import Block
from daskmix.data.source import Roles
from daskmix.engine.devices import Place
from daskmix.engine.digest import checksum
from daskmix.estimators.general import Mixture
from daskmix.model.file import model_content, read_model
from daskmix.model.stream_file import packed_rows
from daskmix.online.batches import Batch
from daskmix.online.steps import stream_of
from daskmix.online.updates import Ticker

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

    def resume(self, model: Mixture) -> tuple[int, int]:
        """Put any saved fit in the model. How many inputs it has taken, and batches of the next."""
        for file in sorted(self.folder.glob(f"update-{self.name}-*.json"))[-1:]:
            try:
                inputs, batches = map(int, file.stem.split("-")[2:])
                fitted = read_model(file, ())[2]
                if not stream_of(fitted).reservoir.pieces:
                    raise ValueError("its file of rows is missing")
                model.fitted_ = fitted
                return inputs, batches
            except (ValueError, OSError) as error:
                log.warning(f"daskmix: the checkpoint {file} is not used: {error}")
                self.remove()
        return 0, 0

    def save(self, model: Mixture, inputs: int, batches: int) -> None:
        file = self.folder / f"update-{self.name}-{inputs:09d}-{batches:012d}.json"
        try:
            model.save(file)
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


def update_and_save(
    model: Mixture,
    inputs: Sequence[Any],
    roles: Roles,
    forgetting: float | None,
    batch_rows: int | None,
    output: str,
    checkpoint: str | None,
    keep_rows: bool,
) -> None:
    """``partial_fit`` on each input in turn. An update that finds its checkpoint resumes."""
    entry = None
    if checkpoint is not None:
        folder = writable_folder(checkpoint)
        identity = _identity(model, inputs, roles, [forgetting, batch_rows])
        entry = _Entry(folder, fingerprint(identity)[:32])
        entry.take_over(format1_fingerprint([_FORMAT1_RELEASE, *identity])[:32])
    shown = Ticker(model.progress)
    first, skip = resumed = entry.resume(model) if entry else (0, 0)
    if any(resumed):
        shown.say(f"resumed after batch {skip:,} of input {first + 1:,}")
    saved = time.monotonic()
    latest = vars(model).get("fitted_"), resumed  # one value, so that a signal cannot split it

    def save() -> None:
        if entry and latest[0] is not None and latest[1] != resumed:
            model.fitted_ = latest[0]
            entry.save(model, *latest[1])

    try:
        for number, data in list(enumerate(inputs))[first:]:
            done = skip * (number == first)
            updates = model._updates(data, roles, forgetting, batch_rows, done)
            for batches, (fitted, share) in enumerate(updates, done + 1):
                if fitted is None:
                    continue
                model.fitted_, latest = fitted, (fitted, (number, batches))
                shown.tick(share, f"input {number + 1:,} of {len(inputs):,}", fitted.report)
                if time.monotonic() > saved + _SECONDS_BETWEEN_SAVES:
                    save()
                    saved = time.monotonic()
        if latest[0] is None:
            raise DataError("no row of the data can be used, so there is no model to write")
        model.save(output, rows=keep_rows)
    except BaseException:
        save()
        raise
    if entry:
        entry.remove()
    passes = int(any(resumed))
    model.fitted_ = replace(latest[0], report=replace(latest[0].report, resumed_from_pass=passes))


def _identity(model: Mixture, inputs: Sequence[Any], roles: Roles, options: list[Any]) -> list[Any]:
    """All that decides the result. It takes a pass over each input."""
    sums = []
    for data in inputs:
        with model._stream_input(data, roles) as (_, source):
            total = source and Batch(source, Place.HOST, model.progress).fold(_Checksum()) % 2**64
            sums.append([source and source.schema, total])
    fitted = vars(model).get("fitted_")
    start = fitted and Stored(model_content("", {}, fitted, packed_rows(fitted.stream)))
    return [model._keyed_arguments(), start, roles, options, sums]
