"""The checkpoint folder: an entry for each fit, whose files each hold a run of its passes."""

import hmac
import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from daskmix.core.atomic import replacing

FORMAT, VERSION = "daskmix checkpoint", 2
SECONDS_BETWEEN_WRITES = 1.0
_MOST_BYTES_WAITING = 2**28
log = logging.getLogger("daskmix")


def writable_folder(path: Any) -> Path:
    """Make the folder, and prove that it takes a file."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "://" in str(path):
        raise ValueError("checkpoint must be the path of a folder on a file system, or None")
    folder = Path(path).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"0")
    except OSError as error:
        reason = "it is a file" if folder.is_file() else error.strerror
        raise OSError(f"cannot write checkpoints in {folder}: {reason}; choose another") from error
    return folder


class Entry:
    """One fit's records. A file is named for the number of its first, and is never changed.

    Half of the fingerprint names the entry. The other half is stored nowhere and keys the
    checksums, so that no record is parsed unless this same fit wrote it.
    """

    def __init__(self, folder: Path, fingerprint: str, version: int = VERSION) -> None:
        self._version = version
        self.path, self._key = folder / f"fit-{fingerprint[:32]}", fingerprint[32:].encode()
        self._waiting: list[tuple[int, bytes]] = []
        self._written_at, self._failing, self._given_up = time.monotonic(), False, False

    def others(self) -> int:
        return sum(each != self.path for each in self.path.parent.glob("fit-" + "?" * 32))

    def read(self) -> Iterator[Any]:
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

    def add(self, number: int, record: Any) -> None:
        if not self._given_up:
            self._waiting.append((number, json.dumps(record).encode()))
        if time.monotonic() - self._written_at >= SECONDS_BETWEEN_WRITES:
            self.write()

    def write(self) -> None:
        """Save the records that wait. If the disk refuses, they wait on and the fit goes on."""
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
        self._written_at = time.monotonic()

    def take_over(self, old: "Entry") -> None:
        """Move an entry of format 1 here. Only its parameters can serve another program."""
        try:
            for number, record in enumerate(old.read()):
                self.add(number, {"asked": None, "best": record["best"]})
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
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

    def _head(self, first: int, body: bytes) -> dict[str, Any]:
        place = {"entry": self.path.name, "first": first}
        checksum = hmac.new(self._key, json.dumps(place).encode() + body, "sha256").hexdigest()
        return {"format": FORMAT, "version": self._version, **place, "hmac": checksum}
