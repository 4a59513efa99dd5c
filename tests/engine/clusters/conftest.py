import distributed.utils
import numpy as np
import pytest
import zarr

from daskmix.data.schema.boxes import PARTITION_BYTES
from tests.engine.clusters.running import fitted


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    """Fail where Dask would look for its own address by aiming a socket at another host."""
    find = distributed.utils._get_ip

    def checked(host, *args, **options):
        assert host == "127.0.0.1"
        return find(host, *args, **options)

    monkeypatch.setattr(distributed.utils, "_get_ip", checked)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    path, rows = str(tmp_path_factory.mktemp("data") / "x.zarr"), PARTITION_BYTES // 16
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4 * rows, 2)) + 3 * rng.integers(2, size=(4 * rows, 1))
    zarr.create_array(path, data=values, chunks=(rows, 2), compressors=None)
    return path


@pytest.fixture(scope="session")
def undisturbed(store):
    return fitted(store)


@pytest.fixture
def remote(tmp_path):
    """Keys for workers that are started through a command. No path is safe in a shell."""
    return {
        "host": "127.0.0.1",
        "workers": 2,
        "threads": 1,
        "memory": "2GiB",
        "timeout": "3min",
        "shared_directory": str(tmp_path / "keys $(touch injected) 'here"),
        "local_directory": str(tmp_path / "spill; touch injected"),
    }
