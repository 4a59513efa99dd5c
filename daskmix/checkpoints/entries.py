"""The checkpoint folder, which has an entry for each piece of unfinished work.

All entries are named, found, migrated, saved on failure and removed alike. They differ in what they
hold: a journal of passes for a fit, or the latest model for a stream, whose passes are too many.
"""

import hmac
import json
import logging
import os
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from daskmix.checkpoints.keys import fingerprint, format1_fingerprint
from daskmix.core.arrays import Data, FilePath
from daskmix.core.atomic import clear_drafts, replacing
from daskmix.data.writing.overwrite_guard import checked_target
from daskmix.engine.signals import signals_unwind

FORMAT, VERSION = "daskmix checkpoint", 2
SECONDS_BETWEEN_WRITES = 1.0
_SECONDS_BETWEEN_SNAPSHOTS = 5.0
_MOST_BYTES_WAITING = 2**28
_FORMAT1_RELEASE = "0.1.0"  # it was a part of the name of every snapshot
UNREADABLE = (OSError, ValueError, LookupError, TypeError, RecursionError)
_Loaded = TypeVar("_Loaded")
log = logging.getLogger("daskmix")


def writable_folder(path: FilePath, inputs: Iterable[Data] = ()) -> Path:
    """Make the folder, unless it lies within an input, and prove that it takes a file."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "://" in str(path):
        raise ValueError("checkpoint must be the path of a folder on a file system, or None")
    checked_target(path, inputs, replaced=False)
    folder = Path(path).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"0")
    except OSError as error:
        reason = "it is a file" if folder.is_file() else error.strerror
        raise OSError(f"cannot write checkpoints in {folder}: {reason}; choose another") from error
    return folder


class Entry(ABC):
    """What one piece of work has saved, under a name that comes from its fingerprint."""

    prefix: ClassVar[str]

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.path = folder / f"{self.prefix}-{fingerprint[:32]}"
        self._written_at = time.monotonic()

    @classmethod
    @contextmanager
    def open(cls, folder: Path, identity: list[object]) -> Iterator[Self]:
        """The entry of some work. It is brought up to date if the block fails, and else removed.

        The ``identity`` holds all that decides the result of the work.
        """
        entry = cls(folder, fingerprint(identity))
        if entry._count_strangers():
            entry._migrate(identity)
        if others := entry._count_strangers():
            log.warning(
                f"daskmix: {folder} holds {others} checkpoint(s) made with other data or other "
                f"settings; none is used, and this {cls.prefix} starts afresh"
            )
        with signals_unwind():
            try:
                yield entry
            except BaseException:
                entry.write()
                raise
        entry.remove()

    @abstractmethod
    def write(self) -> None:
        """Save whatever waits. If the disk refuses, the work goes on."""

    @abstractmethod
    def remove(self) -> None:
        """Delete the entry's files."""

    @abstractmethod
    def _migrate(self, identity: list[object]) -> None:
        """Take over what the same work left in format 1, if anything."""

    def _count_strangers(self) -> int:
        """How many entries of this kind the folder has, or 0 if this entry is among them."""
        found = self.path.parent.glob(f"{self.prefix}-{'?' * 32}*")
        names = {each.name[: len(self.path.name)] for each in found}
        return 0 if self.path.name in names else len(names)

    def _write_every(self, seconds: float) -> None:
        if time.monotonic() - self._written_at >= seconds:
            self.write()
            self._written_at = time.monotonic()


class JournalEntry(Entry):
    """A folder of numbered records. A file is named for its first, and is never changed.

    Half of the fingerprint names the entry. The other half is stored nowhere and keys the
    checksums, so that no record is parsed unless this same fit wrote it.
    """

    prefix = "fit"

    def __init__(self, folder: Path, fingerprint: str, version: int = VERSION) -> None:
        super().__init__(folder, fingerprint)
        self._version, self._key = version, fingerprint[32:].encode()
        self._waiting: list[tuple[int, bytes]] = []
        self._failing = self._given_up = False

    def read(self) -> Iterator[dict[str, Any]]:
        """The records in order. It raises ``ValueError`` on coming to a file that is not sound."""
        count = 0
        while (file := self._file(count)).is_file():
            head, _, body = file.read_bytes().partition(b"\n")
            found = json.loads(head)
            if found["version"] != self._version:
                raise ValueError(f"{file.name} has format version {found['version']!r:.20}")
            if found != self._head(count, body):
                raise ValueError(f"the checksum of {file.name} does not match")
            for line in body.split(b"\n"):
                count += 1
                yield json.loads(line)
                if self._file(count).exists():  # a later run took another course from here
                    break

    def add(self, number: int, record: dict[str, object]) -> None:
        if not self._given_up:
            self._waiting.append((number, json.dumps(record).encode()))
        self._write_every(SECONDS_BETWEEN_WRITES)

    def write(self) -> None:
        if not self._waiting:
            return
        first, body = self._waiting[0][0], b"\n".join(line for _, line in self._waiting)
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self._file(first)) as draft:
                draft.touch(0o600)  # some answers hold rows of the data
                draft.write_bytes(json.dumps(self._head(first, body)).encode() + b"\n" + body)
            self._waiting, self._failing = [], False
        except OSError as error:
            if not self._failing:
                log.warning(
                    f"daskmix: cannot write to the checkpoint {self.path} ({error.strerror}); "
                    "what it holds is whole, and the fit goes on"
                )
            self._failing = True
            if len(body) > _MOST_BYTES_WAITING:
                self._waiting, self._given_up = [], True
                log.warning("daskmix: no more passes of this fit will be saved")

    def _migrate(self, identity: list[object]) -> None:
        """Only the parameters are kept, because the answers serve no other program."""
        old = JournalEntry(self.path.parent, format1_fingerprint(identity), version=1)
        if not old.path.exists():
            return
        try:
            for number, record in enumerate(old.read()):
                self.add(number, {"asked": None, "best": record["best"]})
        except UNREADABLE as error:
            log.warning(f"daskmix: the checkpoint {old.path} is damaged or unreadable ({error})")
        self.write()
        if not self._failing:
            old.remove()

    def drop_from(self, number: int) -> None:
        for file in self.path.glob("*.jsonl"):
            if file.name >= self._file(number).name:
                with suppress(OSError):
                    file.unlink()

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _file(self, first: int) -> Path:
        return self.path / f"{first:09d}.jsonl"

    def _head(self, first: int, body: bytes) -> dict[str, object]:
        place = {"entry": self.path.name, "first": first}
        checksum = hmac.new(self._key, json.dumps(place).encode() + body, "sha256").hexdigest()
        return {"format": FORMAT, "version": self._version, **place, "hmac": checksum}


class SnapshotEntry(Entry):
    """A model file, whose name says how many inputs it has taken, and batches of the next."""

    prefix = "update"
    _waiting: tuple[Path, Callable[[Path], None]] | None = None

    def read(self, load: Callable[[Path], _Loaded]) -> tuple[_Loaded, int, int] | None:
        """Any saved model, with its numbers of inputs and batches."""
        if file := max(self.path.parent.glob(f"{self.path.name}-*.json"), default=None):
            try:
                inputs, batches = map(int, file.stem.split("-")[2:])
                return load(file), inputs, batches
            except (ValueError, OSError) as error:
                log.warning(f"daskmix: the checkpoint {file} is not used: {error}")
                self.remove()
        return None

    def add(self, inputs: int, batches: int, save: Callable[[Path], None]) -> None:
        file = self.path.with_name(f"{self.path.name}-{inputs:09d}-{batches:012d}.json")
        self._waiting = file, save  # one value, so that a signal cannot split it
        self._write_every(_SECONDS_BETWEEN_SNAPSHOTS)

    def write(self) -> None:
        if self._waiting is None:
            return
        file, save = self._waiting
        try:
            save(file)
        except OSError as error:
            log.warning(f"daskmix: cannot write the checkpoint {file} ({error}); the work goes on")
        else:
            self._waiting = None
            self.remove(keep=file)

    def remove(self, keep: Path | None = None) -> None:
        """Delete the model files, the rows beside them, and any drafts of either."""
        clear_drafts(self.path.parent, f"{self.path.name}-*")
        for file in list(self.path.parent.glob(f"*{self.path.name}-*")):
            if keep is None or not file.name.startswith(keep.name):
                with suppress(OSError):
                    file.unlink()

    def _migrate(self, identity: list[object]) -> None:
        old = f"{self.prefix}-{format1_fingerprint([_FORMAT1_RELEASE, *identity])[:32]}"
        for file in list(self.path.parent.glob(f"{old}-*")):
            file.replace(file.with_name(file.name.replace(old, self.path.name, 1)))
