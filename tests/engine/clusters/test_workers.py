import os
import pickle
import shutil
import socket
import subprocess
import sys
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import zarr

import daskmix as dm
from daskmix.data.reading.sources import open_source
from daskmix.data.source import Roles
from daskmix.engine.clusters import fingerprint, worker_setup


@pytest.fixture
def node(monkeypatch, tmp_path):
    """The cache folder that a worker would choose. The choice lasts, so numba is not told."""
    monkeypatch.setattr(os, "environ", dict(os.environ, NUMBA_CACHE_DIR=""))
    monkeypatch.setattr("numba.core.config.reload_config", lambda: None)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def choose(driver_host):
        with worker_setup.set_up_worker(driver_host, "own"):
            chosen, os.environ["NUMBA_CACHE_DIR"] = os.environ["NUMBA_CACHE_DIR"], ""
        return chosen

    return choose


def test_a_worker_beside_the_driver_shares_its_cache_unless_the_install_is_read_only(
    node, monkeypatch, tmp_path
):
    assert node(socket.gethostname()) == ""
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert Path(node(socket.gethostname())).parent == tmp_path


def test_a_cache_that_others_can_write_is_not_used(node):
    Path(node("elsewhere")).chmod(0o777)
    assert Path(node("elsewhere")) == Path("own/numba")


def test_the_users_own_cache_folder_is_kept(node):
    os.environ["NUMBA_CACHE_DIR"] = "mine"
    assert node("elsewhere") == "mine"


def test_kernels_on_another_node_are_cached_in_a_private_folder_there(tmp_path):
    Path("worker.py").write_text(
        "from daskmix.kernels.cpu.jit import kernel\n"
        "from daskmix.engine.clusters.worker_setup import set_up_worker\n"
        "with set_up_worker('elsewhere', 'own'): kernel(lambda: 1)()"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    subprocess.run([sys.executable, "worker.py"], env=environment, check=True)
    (index,) = tmp_path.glob("daskmix.numba.*/*/*.nbi")
    assert index.parents[1].stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize("change", ["absent", "other"])
def test_a_worker_that_cannot_see_the_data_says_so(change, fill, monkeypatch):
    write = partial(zarr.create_array, "x.zarr", fill_value=fill, overwrite=True)
    write(data=np.arange(1.0, 9).reshape(4, 2))
    sent = pickle.dumps(fingerprint.Fingerprint(open_source("x.zarr", Roles()).partitions[0]))

    def check_in_a_new_worker():
        monkeypatch.setattr(fingerprint, "_agreed", deque())
        pickle.loads(sent).check()

    check_in_a_new_worker()
    shutil.rmtree("x.zarr")
    if change == "other":
        write(data=np.ones((4, 2)))
    pickle.loads(sent).check()  # one that has agreed does not read again
    with pytest.raises(dm.DataError, match="cannot see the data"):
        check_in_a_new_worker()
