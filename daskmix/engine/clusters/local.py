"""Workers on this machine: threads, processes, or one process for each GPU."""

import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import LocalCluster
from distributed.deploy.utils import nprocesses_nthreads

from daskmix.core.errors import ClusterError
from daskmix.engine.clusters import allocation
from daskmix.engine.clusters.connection import Launch
from daskmix.engine.clusters.network import LOOPBACK, WORKER_HTTP, http_pages, listening
from daskmix.engine.clusters.settings import ClusterSettings
from daskmix.process import keep_start_method

_GUARD = "a script that starts worker processes must do so under `if __name__ == '__main__':`"
_IGNORE_INTERRUPT = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"


@contextmanager
def start(settings: ClusterSettings) -> Iterator[Launch]:
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise SystemExit(f"daskmix: {_GUARD}")  # this is a new worker, importing the script
    build, workers, threads = _shape(settings)
    # A nanny replaces its own worker; the cluster must not close one that is slow to do so.
    patient: dict[str, Any] = {"distributed.deploy.lost-worker-timeout": "365d"}
    if settings.kind != "threads":  # Ctrl-C reaches the whole process group; the driver handles it
        preloads = [*dask.config.get("distributed.worker.preload"), _IGNORE_INTERRUPT]
        patient["distributed.worker.preload"] = preloads
    with dask.config.set(patient), _restore_environment():
        try:
            with http_pages(settings), keep_start_method():
                cluster = build(
                    n_workers=workers,
                    threads_per_worker=threads,
                    processes=settings.kind != "threads",
                    memory_limit=settings.memory or allocation.memory() // workers,
                    local_directory=settings.local_directory,
                    death_timeout=settings.timeout,
                    host=LOOPBACK,
                    worker_dashboard_address=WORKER_HTTP,
                    scheduler_kwargs={"dashboard": settings.dashboard_port is not None},
                    **listening(settings),
                )
        except (TimeoutError, RuntimeError, AssertionError) as error:
            # Dask's clean-up after a failure asserts that no other worker is still starting.
            if isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
                raise ClusterError(
                    f"the workers did not start within {settings.timeout:g} s; raise timeout"
                ) from error
            advice = "" if settings.kind == "threads" else f"; {_GUARD}"
            raise ClusterError(
                f"the workers did not start ({error.__cause__ or error}){advice}"
            ) from error
        with cluster:
            yield Launch(
                {"address": cluster}, workers, "see the workers' messages, or raise memory"
            )


def _shape(settings: ClusterSettings) -> tuple[Any, int, int]:
    """The cluster's class, its number of workers, and the threads of each."""
    cores, workers, threads = allocation.cores(), settings.workers, settings.threads
    if settings.kind == "cuda":
        try:
            from dask_cuda import LocalCUDACluster
            from dask_cuda.utils import get_n_gpus
        except ImportError as error:
            raise ImportError("kind cuda needs dask-cuda: pip install dask-cuda") from error
        if (gpus := get_n_gpus()) < (workers or 1):
            raise ClusterError(f"{workers or 1} worker(s) need a GPU each, but {gpus} can be seen")
        return LocalCUDACluster, workers or gpus, threads or 1
    if settings.kind == "threads":
        workers = 1
    elif workers is None:
        workers = max(cores // threads, 1) if threads else nprocesses_nthreads(cores)[0]
    return LocalCluster, workers, threads or max(cores // workers, 1)


@contextmanager
def _restore_environment() -> Iterator[None]:
    """Nannies set their workers' variables in this process, where later children would get them."""
    names = [
        *dask.config.get("distributed.nanny.pre-spawn-environ"),
        "PYTHONHASHSEED",
        "__DASK_PARENT_PID",
    ]
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)
