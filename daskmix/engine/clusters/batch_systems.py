"""Workers as jobs of a batch system, one worker to a job."""

import asyncio
import shlex
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from distributed import SpecCluster
from distributed.deploy.spec import ProcessInterface

from daskmix.core.errors import ClusterError
from daskmix.data.files.location import require
from daskmix.engine.clusters.connection import Launch
from daskmix.engine.clusters.network import reachable_scheduler
from daskmix.engine.clusters.settings import ClusterSettings


@contextmanager
def start(settings: ClusterSettings) -> Iterator[Launch]:
    base = getattr(_import_jobqueue(settings.kind), f"{settings.kind.upper()}Job")
    if not shutil.which(base.submit_command):
        raise ClusterError(
            f"kind {settings.kind} needs {base.submit_command}, which is not on PATH"
        )

    class Job(base):  # type: ignore[misc, valid-type]
        async def close(self) -> None:
            await super().close()
            await ProcessInterface.close(self)  # or the cluster asserts that the job still runs

    workers = settings.workers or 1
    with reachable_scheduler(settings) as (cluster, arguments):
        cluster.new_spec = {"cls": Job, "options": _job_options(settings, arguments)}
        try:
            cluster.sync(_submit, cluster, workers)
        except RuntimeError as error:
            reason = str(error).rpartition("stderr:")[2].strip() or "it gave no reason"
            raise ClusterError(f"{base.submit_command} refused a worker job: {reason}") from error
        cluster.adapt(minimum=workers, maximum=workers)  # replaces lost jobs
        yield Launch(
            {"address": cluster},
            1,
            f"if the jobs are still queued, raise the limit; if not, read their logs in "
            f"{settings.log_directory}, and check that nodes can reach {cluster.scheduler_address} "
            f"(host, interface) and read {settings.shared_directory} (shared_directory)",
        )


def _import_jobqueue(kind: str) -> ModuleType:
    """Importing dask-jobqueue makes Ctrl-C exit with status 0, so the handler is put back."""
    if "dask_jobqueue" not in sys.modules and threading.current_thread() != threading.main_thread():
        raise ClusterError(
            "dask-jobqueue can be imported only by the main thread; start the cluster there, "
            "or import dask_jobqueue there first"
        )
    handler = signal.getsignal(signal.SIGINT)
    try:
        return require(f"dask_jobqueue.{kind}", "cluster", "batch clusters")
    finally:
        if handler is not None and signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


async def _submit(cluster: SpecCluster, jobs: int) -> None:
    """``scale`` submits in the background, and would only log a refusal."""
    for _ in range(jobs):
        cluster.worker_spec.update(cluster.new_worker_spec())
    await asyncio.shield(cluster)  # if interrupted, it must still learn which jobs to cancel


def _job_options(settings: ClusterSettings, arguments: Sequence[str]) -> dict[str, Any]:
    """None leaves an option to the site's ``jobqueue.yaml``. dask-jobqueue quotes nothing."""
    options = {
        "job_name": "daskmix",
        "processes": 1,  # a job of several is not replaced when lost
        "cores": settings.threads,
        "memory": settings.memory,
        "queue": settings.queue,
        "account" if settings.kind in ("slurm", "pbs") else "project": settings.account,
        "walltime": settings.walltime,
        "log_directory": settings.log_directory,
        "job_extra_directives": list(settings.directives) or None,
        "job_directives_skip": list(settings.skip_directives) or None,
        "job_script_prologue": list(settings.setup) or None,
        "python": f"exec {shlex.quote(settings.python or sys.executable)}",
        "interface": "",  # among the arguments, so that it is the scheduler's too
        "worker_extra_args": [shlex.join(arguments)],
    }
    return options | ({"resource_spec": settings.resources} if settings.resources else {})
