import os
import signal
import subprocess
import sys
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import dask
import pytest
import threadpoolctl
from dask.base import get_scheduler
from distributed import Client, LocalCluster, Security

from daskmix.core.errors import ClusterError
from daskmix.engine.clusters import allocation
from daskmix.engine.clusters.cluster import cluster
from daskmix.engine.clusters.settings import read
from tests.engine.clusters.running import CONFIGS, doom, ended, eventually, fitted, listening_hosts


class TestProcesses:
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OPENBLAS_NUM_THREADS", "2")
            before = dict(os.environ)
            with cluster({"kind": "processes", "workers": 2, "threads": 1}) as client:
                yield client
                pids = client.run(os.getpid).values()
            assert all(map(ended, pids))
            assert os.environ.get("OMP_NUM_THREADS") == before.get("OMP_NUM_THREADS")

    def test_every_port_is_on_loopback_and_http_shows_no_logs(self, client):
        assert listening_hosts(client) == {"127.0.0.1"}
        port = client.scheduler_info()["services"]["dashboard"]
        with pytest.raises(HTTPError, match="404"):
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/info/main/logs.html")

    @pytest.mark.parametrize("keys", ["none", "other", "only the authority's"])
    def test_a_client_without_the_certificate_cannot_connect(self, client, keys):
        address, security = client.scheduler.address, Security.temporary()
        if keys == "none":
            address, security = address.replace("tls:", "tcp:"), None
        elif keys != "other":
            security.tls_ca_file = client.security.tls_ca_file
        with pytest.raises((OSError, RuntimeError)):
            Client(address, security=security, timeout=1, set_as_default=False)
        with Client(client.scheduler.address, security=client.security, set_as_default=False) as ok:
            assert len(ok.nthreads()) == 2

    @pytest.mark.parametrize("victims", [1, 2])
    def test_killed_workers_change_nothing_and_are_replaced(
        self, client, victims, store, undisturbed
    ):
        before = client.nthreads().keys()
        doom(client, victims)
        assert fitted(store) == undisturbed
        assert len(before - client.nthreads().keys()) == victims
        eventually(lambda: len(client.nthreads()) == 2)

    def test_workers_have_one_blas_thread_and_their_share_of_memory(self, client):
        for pools in client.run(threadpoolctl.threadpool_info).values():
            assert {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"} == {1}
        limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
        assert list(limits.values()) == [allocation.memory() // 2] * 2


def test_the_laptop_file_is_the_current_scheduler_until_an_error_leaves(store, undisturbed):
    with dask.config.set(scheduler="threads"):
        before = get_scheduler(), signal.getsignal(signal.SIGTERM)
        with pytest.raises(ZeroDivisionError), cluster(CONFIGS / "laptop.yaml") as client:
            assert get_scheduler() == client.get
            assert client.scheduler.address.startswith("tls://127.0.0.1:")
            assert fitted(store) == undisturbed
            started = client.cluster
            dask.delayed(divmod)(1, 0).compute()
        assert (get_scheduler(), signal.getsignal(signal.SIGTERM)) == before
    assert started.status.name == "closed"


def test_tls_can_be_switched_off():
    with cluster({"kind": "threads", "tls": False}) as client:
        assert client.scheduler.address.startswith("tcp://127.0.0.1:")


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    (tmp_path / "script.py").write_text(
        "from daskmix.engine.clusters.cluster import cluster\n"
        "with cluster({'kind': 'processes', 'workers': 1}): pass"
    )
    run = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=180)
    assert run.returncode == 1
    assert "if __name__ == '__main__':" in run.stderr.splitlines()[-1]


def test_workers_that_are_slow_to_start_meet_the_limit():
    with (
        dask.config.set({"distributed.worker.preload": ["import time; time.sleep(3)"]}),
        pytest.raises(ClusterError, match="did not start within 1 s"),
        cluster({"kind": "processes", "workers": 2, "timeout": 1}),
    ):
        pass


def test_a_task_that_kills_every_worker_points_to_memory():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        cluster({"kind": "processes", "workers": 1}),
        pytest.raises(ClusterError, match="out of memory"),
    ):
        dask.delayed(os._exit)(1).compute()


def test_cuda_without_dask_cuda_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_cuda", None)
    with pytest.raises(ImportError, match="pip install dask-cuda"), cluster(CONFIGS / "cuda.yaml"):
        pass


def test_cuda_asks_for_one_worker_a_gpu(monkeypatch):
    """dask-cuda's cluster is a ``LocalCluster``, which stands in for it here."""
    module = SimpleNamespace(LocalCUDACluster=LocalCluster, get_n_gpus=lambda: 1)
    for name in ("dask_cuda", "dask_cuda.utils"):
        monkeypatch.setitem(sys.modules, name, module)
    with cluster(CONFIGS / "cuda.yaml") as client:
        assert list(client.nthreads().values()) == [read(CONFIGS / "cuda.yaml").threads or 1]
    with pytest.raises(ClusterError, match="need a GPU"), cluster({"kind": "cuda", "workers": 2}):
        pass
