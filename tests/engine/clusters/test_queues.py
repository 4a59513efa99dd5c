"""Job scripts, as a stand-in for each batch system's commands receives them."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from distributed.cli import dask_worker

from daskmix.core.errors import ClusterError
from daskmix.engine.clusters import batch_systems
from daskmix.engine.clusters.cluster import cluster
from daskmix.engine.clusters.settings import read
from tests.engine.clusters.running import CONFIGS, eventually

DIRECTIVES = {
    "slurm": ["#SBATCH -p q", "#SBATCH -A a", "#SBATCH --cpus-per-task=8", "#SBATCH --mem=16G"],
    "pbs": ["#PBS -q q", "#PBS -A a", "#PBS -l select=1:ncpus=8:mem=16GB"],
    "lsf": ["#BSUB -q q", '#BSUB -P "a"', "#BSUB -n 8", "#BSUB -W 02:00"],
    "sge": ["#$ -q q", "#$ -P a", "#$ -pe smp 8", "#$ -l h_rss=2G", "#$ -l h_rt=02:00:00"],
}


@pytest.fixture
def commands(monkeypatch, tmp_path):
    """Jobs are kept in ``submitted``, and never run. Their ids are kept in ``cancelled``."""
    for folder in ("bin", "submitted", "cancelled"):
        Path(folder).mkdir()
    for names, body in {
        ("sbatch", "qsub", "bsub"): 'cat "$@" > submitted/$$; echo $$',
        ("scancel", "qdel", "bkill"): "touch cancelled/$1",
    }.items():
        for name in names:
            Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
            Path("bin", name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


def jobs(state):
    return {path.name for path in Path(state).iterdir()}


@pytest.mark.parametrize("kind", DIRECTIVES)
def test_job_scripts_ask_for_the_right_things_and_keep_text_as_text(kind, commands, remote):
    config = remote | yaml.safe_load((CONFIGS / f"{kind}.yaml").read_text())
    config |= {"queue": "q", "account": "a", "python": "/my python", "setup": ["module load x"]}
    with batch_systems.start(read(config)):
        *header, command = next(Path("submitted").iterdir()).read_text().splitlines()
        assert {*DIRECTIVES[kind], "module load x"} <= set(header)
        words = shlex.split(command)
        assert words[:4] == ["exec", "/my python", "-m", "distributed.cli.dask_worker"]
        options = dask_worker.main.make_context("worker", words[4:]).params
        assert options["scheduler"].startswith("tls://127.0.0.1:")
        assert (options["nthreads"], options["memory_limit"]) == (8, "16.00GiB")
        assert options["dashboard_address"] == "127.0.0.1:0"
        assert options["local_directory"] == remote["local_directory"]
        key = Path(options["tls_key"])
        assert [each.stat().st_mode & 0o777 for each in (key, key.parent)] == [0o600, 0o700]
    assert not key.parent.exists()
    assert len(jobs("submitted")) == 4
    assert jobs("cancelled") == jobs("submitted")


def test_jobs_that_never_start_are_cancelled_at_the_limit(commands, remote):
    config = remote | {"kind": "pbs", "timeout": 3}
    with pytest.raises(ClusterError, match=r"0 of 1 .* still queued"), cluster(config):
        pass
    assert jobs("cancelled") == jobs("submitted") != set()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_cancels_the_jobs_and_removes_the_keys(number, commands, remote):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from daskmix.engine.clusters.cluster import cluster\n"
        f"with cluster({remote | {'kind': 'slurm'}}): pass"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as driver:
        try:
            eventually(lambda: len(jobs("submitted")) == 2)
        finally:
            driver.send_signal(number)
    assert driver.returncode in (128 + number, -number)
    assert jobs("cancelled") == jobs("submitted")
    assert jobs(remote["shared_directory"]) == set()


def test_a_missing_batch_system_is_named(remote, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ClusterError, match="needs bsub"), cluster(remote | {"kind": "lsf"}):
        pass
