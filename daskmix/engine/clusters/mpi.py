"""Workers placed by ``mpirun`` or ``srun`` on the nodes of an allocation, one to a rank."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from daskmix.core.errors import ClusterError
from daskmix.engine.clusters.allocation import number
from daskmix.engine.clusters.connection import Launch
from daskmix.engine.clusters.network import reachable_scheduler
from daskmix.engine.clusters.settings import ClusterSettings

_RANKS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


@contextmanager
def start(settings: ClusterSettings) -> Iterator[Launch]:
    launcher = settings.launcher[0]
    if (ranks := max(map(number, _RANKS))) > 1:
        raise ClusterError(
            f"this program was started as {ranks} ranks, and each would start a cluster; "
            f"run it once, without a launcher: it calls {launcher} itself"
        )
    if not shutil.which(launcher):
        raise ClusterError(f"the launcher {launcher} is not on PATH; load MPI, or set launcher")
    with reachable_scheduler(settings) as (cluster, arguments):
        command = [
            *settings.launcher,
            *("-n", str(settings.workers)),
            *(settings.python or sys.executable, "-m", "distributed.cli.dask_worker"),
            *(cluster.scheduler_address, "--death-timeout", "60"),
            *("--nthreads", str(settings.threads), "--memory-limit", str(settings.memory)),
            *arguments,
        ]
        # Its own session keeps Ctrl-C from the workers, and standard output stays the program's.
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=2,
            start_new_session=True,
            env={"DASK_LOGGING__DISTRIBUTED": "warning", **os.environ},
        )

        def check() -> None:
            if (status := process.poll()) is not None:
                raise ClusterError(f"{launcher} ended with status {status}; see its messages above")

        try:
            advice = f"check that nodes can reach {cluster.scheduler_address} (host, interface)"
            yield Launch({"address": cluster}, settings.workers or 1, advice, check)
        finally:
            try:
                if workers := list(cluster.scheduler.workers):  # so the launcher ends quietly
                    for address in workers:
                        cluster.scheduler.loop.add_callback(cluster.scheduler.close_worker, address)
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(10)
            finally:
                _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
