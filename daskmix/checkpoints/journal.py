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
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from daskmix.checkpoints.entries import UNREADABLE, JournalEntry, log
from daskmix.checkpoints.keys import digest
from daskmix.core.json_values import decode_exact, encode_exact
from daskmix.core.protocols import Term
from daskmix.core.queries import Query
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.engine.tiling import TileEngine


class Diverged(Exception):
    """The saved answers are to other queries. The argument is each term's last saved state."""


class Journal:
    """An engine that answers from an entry while it can, and then adds to it."""

    def __init__(
        self,
        entry: JournalEntry,
        engine: SourceEngine | TileEngine,
        progress: Progress,
        passes: Callable[[], int],
    ) -> None:
        self.resumed_from_pass = 0
        self._entry, self._engine, self._progress, self._passes = entry, engine, progress, passes
        self._saved: Iterator[dict[str, Any]] | None = entry.read()
        self._count = 0
        self.best: Sequence[Term] | None = None
        """The fit's present terms. Unless it is None, other saved queries raise ``Diverged``."""

    def answer(self, queries: Sequence[Query]) -> list[Any]:
        asked = digest([_program(), list(queries)])
        if (answers := self._recall(asked)) is not None:
            self._engine.passes += 1
            self.resumed_from_pass, self._progress.replaying = self._passes(), True
        else:
            answers = self._engine.answer(queries)
            best = encode_exact([term.state() for term in self.best or ()])
            record = {"asked": asked, "answers": encode_exact(list(answers)), "best": best}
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
                    return decode_exact(record["answers"])
                problem = "comes from another version, or another type of CPU"
                if self.best is not None:
                    ((skipped, last),) = deque(enumerate(chain([record], self._saved), 1), 1)
                    states = decode_exact(last["best"])
        except UNREADABLE as error:
            problem = f"is damaged or unreadable ({error})"
        if states:
            outcome = "the fit goes on from its last parameters"
            log.warning(f"daskmix: the checkpoint {self._entry.path} {problem}; {outcome}")
            self._engine.passes += skipped
            self.resumed_from_pass = self._passes()
        elif problem:
            unused = f"after pass {self.resumed_from_pass} " if self._count else ""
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
