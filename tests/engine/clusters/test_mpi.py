import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from daskmix.core.errors import ClusterError
from daskmix.engine.clusters.cluster import cluster
from tests.engine.clusters.running import CONFIGS, ended

# mpirun listens on every interface, so it is given a network that has only loopback.
ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
DRIVER = """
import os, pickle, sys
from daskmix.engine.clusters.cluster import cluster
sys.path.append({root!r})
from tests.engine.clusters.running import fitted

with cluster({config!r}) as client:
    seen = client.scheduler.address, client.run(os.getpid), fitted({store!r})
sys.stdout.buffer.write(pickle.dumps(seen))
"""


def test_a_fit_under_mpirun(remote, store, undisturbed):
    if not all(map(shutil.which, ["mpirun.mpich", "unshare"])) or subprocess.call(
        [*ISOLATED, "true"]
    ):
        pytest.skip("needs MPICH and a network namespace: see .ci/slurm.sh install")
    config = remote | {"kind": "mpi", "launcher": ["mpirun.mpich"]}
    script = DRIVER.format(root=str(CONFIGS.parent), config=config, store=store)
    output = subprocess.check_output([*ISOLATED, sys.executable, "-c", script], timeout=300)
    address, pids, result = pickle.loads(output)
    assert address.startswith("tls://")
    assert result == undisturbed
    assert [ended(pid) for pid in pids.values()] == [True, True]
    assert not list(Path(remote["shared_directory"]).iterdir())


@pytest.mark.parametrize(
    ("launcher", "ranks", "message"),
    [
        ("false", "1", "false ended with status 1"),
        ("no-such-launcher", "1", "no-such-launcher is not on PATH"),
        ("false", "4", "started as 4 ranks"),
    ],
)
def test_a_launch_that_cannot_work_says_why(launcher, ranks, message, remote, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", ranks)
    config = remote | {"kind": "mpi", "launcher": [launcher]}
    with pytest.raises(ClusterError, match=message), cluster(config):
        pass
