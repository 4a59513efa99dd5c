"""One pass over a source: map a job over its partitions, and reduce in a fixed tree."""

import uuid
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from daskmix.core.errors import no_usable_rows
from daskmix.core.queries import Query
from daskmix.core.tile import Tile
from daskmix.data.block import Block
from daskmix.data.files.changes import FileWatch
from daskmix.data.scheduler import compute, current_client, runs_on_threads, thread_count
from daskmix.data.source import Partition, Source
from daskmix.engine.cache import Cache
from daskmix.engine.checksum import checksum
from daskmix.engine.clusters.fingerprint import Fingerprint, fingerprint_of
from daskmix.engine.devices import Place
from daskmix.engine.gpu import IN_FLIGHT, TASK_BYTES, DeviceWork, batched, tile_bytes
from daskmix.engine.progress import Progress, report_rows
from daskmix.engine.reduction import Answers, subtrees, tree_sum
from daskmix.engine.threads import parallel_sum, single_threaded_blas
from daskmix.engine.tiling import Job, Queries, sweep, tile_bytes_for

if TYPE_CHECKING:
    from daskmix.kernels.cuda import locking

_FAN_IN = 8
_MOST_PARTITIONS_A_TASK = 64
_MOST_VALUES_WAITING = 2**21  # in the Dask chunks that one task needs at once


@dataclass(frozen=True)
class _ProgressJob:
    """A job that tells the progress display of its own process how far it has come."""

    job: Job
    token: str

    @property
    def width(self) -> int:
        return self.job.width

    def __call__(self, block: Block, start: int) -> Any:
        answer = self.job(block, start)
        report_rows(self.token, len(block))
        return answer


@dataclass(frozen=True)
class _ChecksumJob:
    """Gives the job's answer, and the rows' checksum beside it."""

    job: Job

    @property
    def width(self) -> int:
        return self.job.width

    def __call__(self, block: Block, start: int) -> Answers:
        return Answers([self.job(block, start), checksum(block, start)])


@dataclass(frozen=True)
class _Work:
    """A pass on the CPU."""

    job: Job
    cache: Cache
    nbytes: int
    spread: bool

    def one(self, partition: Partition, *needs: Any) -> Any:
        block = self.cache.fetch(partition.start, partial(partition.load, *needs))
        return sweep(self.job, block, partition.start, self.spread, self.nbytes)


@dataclass(frozen=True)
class _Shared:
    """All that the tasks of a pass share. It travels inside the graph, as one object."""

    work: _Work | DeviceWork
    fingerprint: Fingerprint | None
    announce: Callable[[int], None] | None


def _map(shared: _Shared, partitions: Sequence[Partition], *needs: Any) -> Any:
    if shared.fingerprint is not None:
        shared.fingerprint.check()
    one, values = shared.work.one, iter(needs)
    with single_threaded_blas():
        total = tree_sum(one(each, *islice(values, len(each.needs))) for each in partitions)
    if shared.announce is not None:
        shared.announce(sum(each.rows for each in partitions))
    return total


def _reduce(*answers: Any) -> Any:
    return tree_sum(answers)


class SourceEngine:
    """Makes passes over a source: on threads if it is in memory, else on Dask's scheduler."""

    def __init__(
        self, source: Source, cache_bytes: int, progress: Progress, place: Place = Place.HOST
    ) -> None:
        self.passes = 0
        self.encode: Callable[[Block, int], Tile] | None = None
        """What turns blocks into tiles. ``answer`` needs it."""
        self.checksum: int | None = None
        """Of all the values in the source, once a pass has been made after ``ask_checksum``."""
        self._source, self.progress, self._checksumming = source, progress, False
        self._fingerprint, self._exits = fingerprint_of(source), ExitStack()
        self._files = FileWatch(source.stamps)
        self._client = None if source.in_memory else current_client()
        alone = len(source.partitions) == 1 and not source.graph  # a graph would have one task
        self._on_gpu = place is not Place.HOST
        self._local = source.in_memory or (alone and runs_on_threads())
        self._encoded_by: Callable[[Block, int], Tile] | None = None
        self._locks: locking.PageLocks | None = None
        budget = cache_bytes if self._on_gpu or not source.in_memory else 0
        self._cache = Cache(progress.token, budget, source.rows)
        if self._on_gpu:
            self._local = self._client is None and not source.graph
            nbytes = tile_bytes() // 2 if self._local else TASK_BYTES
            if source.in_memory:
                from daskmix.kernels.cuda.locking import PageLocks

                self._locks = PageLocks()
            self._source = replace(source, partitions=batched(source, nbytes, self._locks))

    def __enter__(self) -> Self:
        if self._client is not None:
            from daskmix.engine.clusters.dispatch import Dispatch
            from daskmix.engine.clusters.monitor import monitor_for

            self._dispatch = Dispatch(self._client)
            self._monitor = self._exits.enter_context(monitor_for(self._client))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._exits:
            self._forget()
        if self._locks is not None:
            self._locks.release()
        if kind is None or issubclass(kind, Exception):  # A change also explains an error.
            self._files.check()

    def _forget(self) -> None:
        self._cache.clear()
        if self._client is not None and self._cache.budget:
            with suppress(OSError, RuntimeError):  # the cluster is gone, and its memory with it
                self._client.run(self._cache.clear, on_error="ignore")

    def ask_checksum(self) -> None:
        self._checksumming = True

    def answer(self, queries: Sequence[Query]) -> list[Any]:
        assert self.encode is not None
        return self.fold(Queries(self.encode, queries))

    def fold(self, job: Job) -> Any:
        """The job's total over all rows."""
        self._files.check_if_due()
        self.passes += 1
        self.progress.begin_pass(self.passes)
        partitions = self._source.partitions
        job = _ChecksumJob(job) if self._checksumming else job
        if self._on_gpu:
            encode = job.encode if isinstance(job, Queries) else None
            if self._encoded_by is not None and self._encoded_by is not encode:
                self._forget()  # the GPU holds tiles, which suit only their own encoding
            self._encoded_by = encode
        if not self._local:
            total = self._compute(job)
        elif self._on_gpu:
            total = parallel_sum(self._work(job, self._cache, False).one, partitions, IN_FLIGHT)
        else:
            spread = len(partitions) == 1 or len(partitions) < 3 * thread_count()
            total = parallel_sum(self._work(job, self._cache, spread).one, partitions)
        if self._checksumming and total is not None:
            total, self.checksum, self._checksumming = total[0], total[1] % 2**64, False
        if total is None:
            raise no_usable_rows(self._source.rows)
        return total

    def _work(self, job: Job, cache: Cache, spread: bool) -> _Work | DeviceWork:
        if self._on_gpu:
            return DeviceWork(job, cache)
        width = len(self._source.schema.features) + job.width
        nbytes = tile_bytes_for(self._source.rows, width)
        return _Work(_ProgressJob(job, cache.token), cache, nbytes, spread)

    def _compute(self, job: Job) -> Any:
        from dask.task_spec import DataNode, Task, TaskRef

        source, cache = self._source, self._cache
        run_graph: Callable[..., Any] = compute
        partitions, tell = source.partitions, None
        if self._client is not None:
            from daskmix.engine.clusters.dispatch import announce, task_count

            run_graph, workers = self._monitor.get, self._client.nthreads()
            threads = max(sum(workers.values()), 1)
            budget = 0 if source.graph else cache.budget  # Dask would compute the chunks anyway
            cache = replace(
                cache, budget=budget, rows_per_process=source.rows // max(len(workers), 1)
            )
            width = len(source.schema.features) + job.width
            largest = len(partitions) / task_count(source.rows * width, threads)
            if self.progress.draws():
                self._dispatch.listen()
                tell = partial(announce, cache.token)
        else:
            threads = thread_count()
            if not runs_on_threads() and threads > 1:  # its tasks may run in other processes
                cache = replace(cache, budget=0)
            if source.graph:
                partitions = [
                    replace(p, needs=()) if cache.holds(p.start) else p for p in partitions
                ]
            largest = min(len(partitions) / (8 * threads), _MOST_PARTITIONS_A_TASK)
        if source.graph:
            values = max(each.rows for each in partitions) * max(len(source.schema.features), 1)
            largest = min(largest, _MOST_VALUES_WAITING / values)

        name = uuid.uuid4().hex
        work = self._work(job, cache, self._client is None and len(partitions) < 2 * threads)
        shared, runs = _Shared(work, self._fingerprint, tell), subtrees(len(partitions), largest)
        graph: dict[Hashable, Any] = {}
        keys: list[Any] = []
        common: Task | TaskRef | None = None
        if self._client is not None:
            common = self._dispatch.inline(shared, len(runs) / threads)
        if common is None:
            common = TaskRef(f"work-{name}")
            graph[common.key] = DataNode(common.key, shared)
        for run in runs:
            chosen, key = partitions[run.start : run.stop], (f"statistics-{name}", run.start)
            needs = [TaskRef(need) for each in chosen for need in each.needs]
            own = self._dispatch.partitions(run, chosen) if self._client else DataNode(None, chosen)
            graph[key] = Task(key, _map, common, own, *needs)
            keys.append(key)
        while len(keys) > 1:
            below, keys = keys, []
            for run in subtrees(len(below), _FAN_IN):
                key = (f"sum-{name}", len(graph))
                graph[key] = Task(key, _reduce, *(TaskRef(below[i]) for i in run))
                keys.append(key)
        if any(each.needs for each in partitions):
            graph.update(source.graph)
        return run_graph(graph, keys[0])
