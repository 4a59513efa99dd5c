"""What the tests do to a running cluster. Local functions reach the workers by value."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import daskmix as dm

CONFIGS = Path(__file__).parents[3] / "cluster_configs"


def fitted(store):
    """Every bit of a fit that makes several passes."""
    model = dm.GaussianMixture(
        2, algorithm="em", tol=0, max_iter=5, n_init=1, means_init=[[0, 0], [2, 2]]
    ).fit(store)
    return model.log_likelihood_, model.means_.tobytes(), model.covariances_.tobytes()


def eventually(condition):
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def doom(client, count):
    """End the first workers to start a third task: by scancel in a worker job, else by SIGKILL."""
    tickets = Path(tempfile.mkdtemp(dir=Path.cwd()))

    def arm(dask_worker):
        class Trap:
            tasks = 0

            def transition(self, key, start, finish, **_):
                self.tasks += finish == "executing"
                for ticket in range(count if (self.tasks, finish) == (3, "executing") else 0):
                    with suppress(FileExistsError):
                        (tickets / str(ticket)).mkdir()
                        if os.environ.get("SLURM_JOB_NAME") == "daskmix":
                            subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]])
                            time.sleep(60)
                        os.kill(os.getpid(), signal.SIGKILL)

        dask_worker.plugins["trap"] = Trap()

    client.run(arm)


def listening_hosts(client):
    """Where this process, the workers and their nannies listen."""
    pids = {os.getpid(), *client.run(os.getpid).values(), *client.run(os.getppid).values()}
    sockets = [each for pid in pids for each in psutil.Process(pid).net_connections()]
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
