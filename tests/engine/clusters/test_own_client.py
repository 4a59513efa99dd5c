"""Fits on a ``distributed.Client`` that the user made, and through the command line."""

import json
import shutil
from collections import Counter
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from distributed import Client, get_task_stream

import daskmix as dm
from daskmix.cli.main import main
from daskmix.core.errors import ClusterError
from daskmix.engine import progress
from tests.engine.clusters.running import CONFIGS, eventually, fitted

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture(scope="module")
def workers():
    with Client(n_workers=2, set_as_default=False, **LOOPBACK) as client:
        yield client


@pytest.fixture
def client(workers):
    with dask.config.set(scheduler=workers):
        yield workers


def test_few_tasks_reach_every_worker(client, store, undisturbed):
    with get_task_stream(client) as stream:
        assert fitted(store) == undisturbed
    done = Counter(each["worker"] for each in stream.data if "statistics" in str(each["key"]))
    assert len(done) == 2 and min(done.values()) >= done.total() / 4


def test_workers_move_the_progress_bar(client, store, monkeypatch):
    rows = []
    monkeypatch.setattr(progress.Progress, "advance", lambda _, count: rows.append(count))
    dm.GaussianMixture(progress="bar").fit(store)
    assert eventually(lambda: len(rows) >= 4)


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs /proc")
def test_chunks_that_the_workers_cannot_see_are_an_error(client):
    """The chunks lie behind a link that leads each process to its own working directory."""
    x = np.random.default_rng(0).normal(size=(50, 2))
    zarr.create_array("x.zarr", data=x, fill_value=np.nan)
    shutil.move("x.zarr/c", "local-chunks")
    Path("x.zarr/c").symlink_to("/proc/self/cwd/local-chunks")
    with dask.config.set(scheduler="threads"):
        model = dm.GaussianMixture().fit("x.zarr")
    for work in (model.predict("x.zarr").compute, lambda: model.fit("x.zarr")):
        with pytest.raises(dm.DataError, match="cannot see the data"):
            work()


def test_a_worker_of_another_version_is_refused(client, store):
    def set_version(version):
        import daskmix

        daskmix.__version__ = version

    client.run(set_version, "0.0.1")
    try:
        with pytest.raises(ClusterError, match=r"has daskmix 0\.0\.1"):
            fitted(store)
    finally:
        client.run(set_version, dm.__version__)


def test_no_workers_is_an_error(store):
    limit = dask.config.set({"daskmix.no_workers_timeout": "1s"})
    with limit, Client(n_workers=0, **LOOPBACK), pytest.raises(ClusterError, match="no worker"):
        fitted(store)


def test_the_command_gives_the_same_fit_on_a_cluster(store):
    def fit(*more):
        result = CliRunner().invoke(main, ["fit", store, "-k1", "-o", "m.json", "--json", *more])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    assert fit("--cluster", str(CONFIGS / "laptop.yaml"), "--checkpoint", "saved") == fit()
    Path("wrong.yaml").write_text("kind: threads\nthreds: 2")
    result = CliRunner().invoke(main, ["fit", store, "-k1", "-o", "m", "--cluster", "wrong.yaml"])
    assert result.exit_code == 1 and "threds" in result.stderr
