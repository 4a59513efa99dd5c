"""On the one-node Slurm that ``.ci/slurm.sh`` starts, and never on a site's own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import dask
import pytest

from daskmix.core.errors import ClusterError
from daskmix.engine.clusters.cluster import cluster
from daskmix.engine.clusters.network import reachable_scheduler
from daskmix.engine.clusters.settings import read
from tests.checkpoints.commands import ARGUMENTS, prepare
from tests.engine.clusters.running import CONFIGS, doom, eventually, fitted, listening_hosts

_CONF = Path(os.environ.get("SLURM_CONF", ""))
pytestmark = pytest.mark.skipif(
    not (_CONF.is_file() and "ClusterName=daskmix" in _CONF.read_text()),
    reason="no test Slurm: start one with .ci/slurm.sh, and set SLURM_CONF",
)


def job_ids(client):
    return set(client.run(os.getenv, "SLURM_JOB_ID").values())


def queued():
    return set(subprocess.check_output(["squeue", "--noheader", "--format=%i"], text=True).split())


def test_a_job_cancelled_mid_fit_changes_nothing_and_is_replaced(remote, store, undisturbed):
    config = remote | {"kind": "slurm", "min_workers": 2, "walltime": "10:00"}
    quick = {"distributed.deploy.lost-worker-timeout": "1s"}
    with dask.config.set(quick), cluster(config) as client:
        first = job_ids(client)
        assert listening_hosts(client) == {"127.0.0.1"}
        before = client.nthreads().keys()
        doom(client, 1)
        assert fitted(store) == undisturbed
        assert len(before - client.nthreads().keys()) == 1
        eventually(lambda: len(client.nthreads()) == 2)
        last = job_ids(client)
        assert len(last - first) == 1
    eventually(lambda: not queued() & (first | last))
    assert not list(Path(remote["shared_directory"]).iterdir())
    assert not Path("injected").exists()


def test_a_killed_driver_leaves_no_job_and_the_next_removes_its_keys(remote):
    config = remote | {"kind": "slurm", "workers": 1}
    script = (
        "import os; from daskmix.engine.clusters.cluster import cluster\n"
        f"with cluster({config}) as client:\n"
        "    print(*client.run(os.getenv, 'SLURM_JOB_ID').values(), flush=True)\n"
        "    os.kill(os.getpid(), 9)"
    )
    (job,) = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE).stdout.split()
    eventually(lambda: job.decode() not in queued())
    (left,) = Path(remote["shared_directory"]).iterdir()
    with reachable_scheduler(read(config)):
        assert not left.exists()


def test_a_refused_job_gives_slurms_reason(remote):
    config = remote | {"kind": "slurm", "queue": "nowhere"}
    with pytest.raises(ClusterError, match=r"refused .* invalid partition"), cluster(config):
        pass
    assert not list(Path(remote["shared_directory"]).iterdir())


def test_srun_launches_workers(remote, store, undisturbed):
    with cluster(remote | {"kind": "mpi", "launcher": ["srun"]}) as client:
        assert sorted(client.run(os.getenv, "SLURM_PROCID").values()) == ["0", "1"]
        assert listening_hosts(client) == {"127.0.0.1"}
        assert fitted(store) == undisturbed
        used = job_ids(client)
    eventually(lambda: not queued() & used)


def test_a_signalled_batch_job_requeues_and_resumes(monkeypatch):
    def slurm(*command):
        return subprocess.check_output(command, text=True).strip()

    def restarted():
        return "Restarts=1" in (shown := slurm("scontrol", "show", "job", job)) and "PEND" in shown

    expected = prepare()
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    options = "--parsable", "--cpus-per-task=1", "--output=out", "--error=log"
    job = slurm("sbatch", *options, CONFIGS / "requeue.sbatch", *ARGUMENTS)
    try:
        eventually(Path("held").exists)
        slurm("scancel", "--batch", "--signal=USR1", job)
        eventually(restarted)
        # It would wait two minutes. A start in the second of the requeue is refused.
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now+3")
        eventually(lambda: job not in queued())
    finally:
        subprocess.run(["scancel", job])
    assert json.loads(Path("out").read_text()) == expected | {"resumed_from_pass": 5}
    assert "resumed from pass 5" in Path("log").read_text()
