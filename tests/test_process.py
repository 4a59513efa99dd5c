"""daskmix is a guest in its user's process: it changes nothing there, and keeps to its limits."""

import ast
import multiprocessing
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import dask
import distributed.nanny  # noqa: F401
import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config
from matplotlib.figure import Figure
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import daskmix as dm
from daskmix.data.scheduler import thread_count

ROOT = Path(__file__).parents[1]

SETTINGS = """
import csv, ctypes, gc, os, signal, sys
import numpy as np, pandas as pd, pyarrow as pa, sklearn

def settings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return (
        gc.get_threshold(), gc.get_freeze_count(), csv.field_size_limit(), signal.signal, handlers,
        dict(os.environ), np.geterr(), np.random.get_state()[1].tolist(), pa.cpu_count(),
    )

calls = []
gc.disable = lambda: calls.append("gc.disable")
sys.addaudithook(lambda name, details: name == "ctypes.dlsym" and calls.append(details[1]))
before = settings()

import daskmix as dm
from daskmix.engine.clusters.batch_systems import _import_jobqueue

pd.DataFrame({"x": np.arange(300.0), "kind": list("abc") * 100}).to_csv("rows.csv", index=False)
np.asarray(dm.GaussianMixture(2, checkpoint="saved").fit("rows.csv").predict("rows.csv"))
_import_jobqueue("slurm")
assert settings() == before
assert not {"mallopt", "gc.disable"} & set(calls), calls
"""

THREADS = """
import threading
import dask.array as da, numpy as np
import daskmix as dm
from daskmix.data.encoding.encoder import Encoding

threads, encode = set(), Encoding.__call__
Encoding.__call__ = lambda *args: threads.add(threading.get_ident()) or encode(*args)
x = np.random.default_rng(0).normal(size=(600_000, 2))
for data in x, da.from_array(x, (20_000, 2)):
    model = dm.GaussianMixture().fit(x[:100])
    threads.clear()
    model.score(data)
    print(len(threads))
"""


def test_the_settings_of_the_process_stay_as_they_were(tmp_path):
    done = subprocess.run([sys.executable, "-c", SETTINGS], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.fixture(params=[None, "spawn"])
def method(request):
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(request.param, force=True)
    yield request.param
    multiprocessing.set_start_method(before, force=True)


def test_nearest_neighbours_leave_the_start_method_to_the_user(method):
    x = np.random.default_rng(0).normal(size=(120, 2))
    model = dm.GaussianMixture(2, init_params="spectral", n_init=1).fit(x)
    dm.stability(model, x, n_resamples=2, search=False)
    dm.plot.tsne(model, x, perplexity=5, ax=Figure().subplots())
    assert multiprocessing.get_start_method(allow_none=True) == method


def test_worker_processes_leave_the_start_method_to_the_user(method):
    with dm.cluster({"kind": "processes", "workers": 1}):
        pass
    assert multiprocessing.get_start_method(allow_none=True) == method


def test_omp_num_threads_limits_a_pass():
    inherited = dask.config.get("distributed.nanny.pre-spawn-environ")  # it is among these
    environment = os.environ | {name: str(value) for name, value in inherited.items()}
    printed = subprocess.check_output([sys.executable, "-c", THREADS], env=environment, text=True)
    assert printed.split() == ["1", "1"]


def test_joblib_limits_the_threads_of_its_workers():
    with parallel_config("loky", inner_max_num_threads=1):
        assert Parallel(2)([delayed(thread_count)()]) == [1]


@pytest.mark.parametrize(("value", "threads"), [("3", 3), ("3,1", 3), ("64", 8), ("", 8), ("0", 8)])
def test_omp_num_threads_only_lowers_the_default(monkeypatch, value, threads):
    monkeypatch.setattr("dask.system.CPU_COUNT", 8)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert thread_count() == threads
    with dask.config.set(num_workers=5):
        assert thread_count() == 5


def test_what_a_nanny_leaves_for_its_worker_is_no_limit(monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 8)
    monkeypatch.setattr("psutil.Process.environ", lambda _: {})
    for name, value in dask.config.get("distributed.nanny.pre-spawn-environ").items():
        monkeypatch.setenv(name, str(value))
    assert thread_count() == 8


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for_users = [extras[name] for name in extras.keys() - {"test", "lint", "docs", "bench"}]
    declared = {
        canonicalize_name(Requirement(each).name)
        for group in (project["dependencies"], *for_users)
        for each in group
    }
    imported = set()
    for path in (ROOT / "daskmix").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    owners = packages_distributions() | {"cupy": ["cupy-cuda12x"], "cupyx": ["cupy-cuda12x"]}
    undeclared = {
        module
        for module in imported - sys.stdlib_module_names - {"daskmix"}
        if not declared & set(map(canonicalize_name, owners.get(module, [module])))
    }
    assert not undeclared
