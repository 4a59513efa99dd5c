"""How the tasks of a pass are sized, and how they travel to a cluster's workers."""

import math
import pickle
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

from dask.task_spec import DataNode, Task
from distributed import Client, get_worker
from distributed.protocol.pickle import dumps

from daskmix.data.source import Partition
from daskmix.engine.progress import is_shown_here, report_rows

_TASK_SECONDS = 2e-3  # of the scheduler's time
_VALUE_SECONDS = 5e-9  # to read and work on one number of a row
_SMALL_BYTES = 2**16
_TOPIC = "daskmix-progress"
_listening: WeakSet[Client] = WeakSet()


def task_count(values: float, threads: int) -> float:
    """The fewest tasks into which to cut a pass over so many numbers.

    With n tasks, the scheduler takes n s seconds and the last task keeps the others waiting for
    about w / 2n, where w is the whole work. The sum is least at n = sqrt(w / 2s). That
    leaves tasks for workers that join during the pass, too.
    """
    best = math.sqrt(values * _VALUE_SECONDS / (2 * _TASK_SECONDS))
    return max(best, 2 * threads)


class Dispatch:
    """Packs the tasks' arguments, so that the scheduler handles bytes and not many objects."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._packed: dict[range, Task] = {}

    def partitions(self, run: range, chosen: Sequence[Partition]) -> Task:
        """They are the same in every pass, so they are packed once."""
        if run not in self._packed:
            self._packed[run] = _unpacking(dumps(chosen))
        return self._packed[run]

    def inline(self, work: Any, tasks_a_thread: float) -> Task | None:
        """A copy of the work for every task to carry, or None if they had better share one.

        Dask puts tasks beside the key that they share, unless they are many enough to be queued.
        """
        packed = dumps(work)
        return _unpacking(packed) if tasks_a_thread <= 2 or len(packed) < _SMALL_BYTES else None

    def listen(self) -> None:
        """Pass on to this process's progress displays what ``announce`` says."""
        if self._client not in _listening:
            _listening.add(self._client)
            self._client.subscribe_topic(_TOPIC, lambda event: report_rows(*event[1]))


def announce(token: str, rows: int) -> None:
    """Tell the driver, from a task, of rows that are done."""
    if not is_shown_here(token):
        get_worker().log_event(_TOPIC, [token, rows])


def _unpacking(packed: bytes) -> Task:
    return Task(None, pickle.loads, DataNode(None, packed))
