"""A scheduler that the test starts, joined as someone else's."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import daskmix
from daskmix.core.errors import ClusterError
from daskmix.engine.clusters.cluster import cluster
from daskmix.engine.clusters.network import reachable_scheduler
from daskmix.engine.clusters.settings import read
from tests.engine.clusters.running import eventually, fitted


class Site:
    def __init__(self, started, arguments):
        self.started, self.arguments = started, arguments
        self.config = {"kind": "existing", "address": started.scheduler_address} | {
            flag[2:].replace("-", "_"): arguments[at + 1]
            for at, flag in enumerate(arguments)
            if flag.startswith("--tls")
        }

    @contextmanager
    def worker(self, **environment):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.config["address"]]
        command += ["--no-nanny", "--nthreads", "1", *self.arguments]
        workers = self.started.scheduler.workers
        count = len(workers)
        with subprocess.Popen(command, env=os.environ | environment) as process:
            try:
                eventually(lambda: len(workers) > count)
                yield
            finally:
                process.kill()
        eventually(lambda: len(workers) <= count)


@pytest.fixture
def site(remote):
    with reachable_scheduler(read(remote | {"kind": "mpi"})) as started:
        yield Site(*started)


def test_a_fit_fails_once_no_worker_is_left_and_the_scheduler_stays_as_it_was(
    site, store, undisturbed
):
    with ExitStack() as staff:
        staff.enter_context(site.worker())
        with cluster(site.config | {"no_workers_timeout": "1s"}):
            assert fitted(store) == undisturbed
            staff.close()
            with pytest.raises(ClusterError, match="no worker has been running for 1 s"):
                fitted(store)
    scheduler = site.started.scheduler
    assert scheduler.status.name == "running"
    assert not [name for name in scheduler.worker_plugins if name.startswith("daskmix")]
    eventually(lambda: not scheduler.tasks)


def test_waiting_for_workers_has_a_limit(site):
    site.config.pop("address")
    Path("s.json").write_text(f'{{"address": "{site.started.scheduler_address}"}}')
    config = site.config | {"scheduler_file": "s.json", "timeout": 3}
    with pytest.raises(ClusterError, match=r"0 of 1 worker.* within 3 s"), cluster(config):
        pass


def test_missing_keys_are_named(site):
    config = {"kind": "existing", "address": site.config["address"], "timeout": 1}
    with pytest.raises(ClusterError, match=r"cannot connect .* tls_cert"), cluster(config):
        pass


def test_a_worker_of_another_version_is_refused_whenever_it_joins(site, store, undisturbed):
    Path("old/daskmix").mkdir(parents=True)
    Path("old/daskmix/__init__.py").write_text("__version__ = '0.0.1'")
    message = rf"worker tls://\S+ has daskmix 0.0.1, but this program has {daskmix.__version__}"
    with site.worker(), cluster(site.config):
        with site.worker(PYTHONPATH=str(Path("old").absolute())):
            with pytest.raises(ClusterError, match=message):
                eventually(lambda: fitted(store) != undisturbed)
            with pytest.raises(ClusterError, match=message), cluster(site.config):
                pass
        assert fitted(store) == undisturbed


def test_a_scheduler_of_another_version_is_refused(site, monkeypatch):
    class Version(str):
        """It reads as another once it has travelled, since the scheduler is in this process."""

        def __reduce__(self):
            return str, ("9.9",)

    monkeypatch.setattr(daskmix, "__version__", Version("0.0.1"))
    with pytest.raises(ClusterError, match=r"scheduler has daskmix 0\.0\.1"), cluster(site.config):
        pass
