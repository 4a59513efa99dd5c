"""Resuming a fit.

Given the seed and the answers of its passes, an algorithm asks the same queries every time. So a
checkpoint is a journal of answers, and a fit resumes by running again with the journal standing
in for the data. No solver has any state to save.

Another version, or another type of CPU, asks other queries. For those, each record also holds the
best parameters so far, from which the fit can go on.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from daskmix.checkpoints.files import Entry, log
from daskmix.checkpoints.keys import fingerprint, format1_fingerprint
from daskmix.checkpoints.values import digest, plain, revived
from daskmix.core.protocols import Term
from daskmix.core.queries import Query
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.engine.signals import signals_unwind
from daskmix.engine.tiling import TileEngine


class Diverged(Exception):
    """The saved answers are to other queries. The argument is each term's last saved state."""


class Journal:
    """An engine that answers from an entry while it can, and then adds to it."""

    def __init__(
        self,
        entry: Entry,
        engine: SourceEngine | TileEngine,
        progress: Progress,
        passes: Callable[[], int],
    ) -> None:
        self.resumed_from_pass = 0
        self._entry, self._engine, self._progress, self._passes = entry, engine, progress, passes
        self._saved: Iterator[Any] | None = entry.read()
        self._count = 0
        self.best: Sequence[Term] | None = None
        """The fit's present terms. Setting it, even to (), asks to be told by ``Diverged``."""

    def answer(self, queries: Sequence[Query]) -> list[Any]:
        asked = digest([_program(), list(queries)])
        if (answers := self._recall(asked)) is not None:
            self._engine.passes += 1
            self.resumed_from_pass, self._progress.replaying = self._passes(), True
        else:
            answers = self._engine.answer(queries)
            best = plain([term.state() for term in self.best or ()])
            record = {"asked": asked, "answers": plain(list(answers)), "best": best}
            self._entry.add(self._count, record)
        self._count += 1
        return answers

    def _recall(self, asked: str) -> list[Any] | None:
        if self._saved is None:
            return None
        problem, states = None, None
        try:
            if (record := next(self._saved, None)) is not None:
                if record["asked"] == asked:
                    return revived(record["answers"])
                problem = "comes from another version, or another type of CPU"
                if self.best is not None:
                    ((skipped, last),) = deque(enumerate(chain([record], self._saved), 1), 1)
                    states = revived(last["best"])
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            problem = f"is damaged or unreadable ({error})"
        if states:
            outcome = "the fit goes on from its last parameters"
            log.warning(f"daskmix: the checkpoint {self._entry.path} {problem}; {outcome}")
            self._engine.passes += skipped
            self.resumed_from_pass = self._passes()
        elif problem:
            unused = f"after pass {self.resumed_from_pass} " * bool(self._count)
            log.warning(
                f"daskmix: the checkpoint {self._entry.path} {problem}; {unused}it is not used"
            )
        self._entry.drop_from(self._count)
        self._saved, self._progress.replaying = None, False
        if self.resumed_from_pass:
            self._progress.say(f"resumed from pass {self.resumed_from_pass}")
        if states:
            raise Diverged(states)
        return None


@cache
def _program(package: Path = Path(__file__).parents[1]) -> str:
    """A digest of the source. A query's meaning can change while the version number does not."""
    files = sorted(package.rglob("*.py"))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


@contextmanager
def entry_for(folder: Path, identity: Any) -> Iterator[Entry]:
    """The entry of a fit, which is brought up to date if the block fails, and else removed."""
    entry = Entry(folder, fingerprint(identity))
    if not entry.path.exists() and entry.others():
        old = Entry(folder, format1_fingerprint(identity), version=1)
        if old.path.exists():
            entry.take_over(old)
    if not entry.path.exists() and (others := entry.others()):
        log.warning(
            f"daskmix: {folder} holds {others} checkpoint(s) made with other data or other "
            "settings; none is used, and this fit starts afresh"
        )
    with signals_unwind():
        try:
            yield entry
        except BaseException:
            entry.write()
            raise
    entry.remove()
