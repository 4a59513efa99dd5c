"""A GPU gives the CPU's results, wherever the rows come from."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main
from daskmix.engine import gpu, passes
from tests.gpu.cases import assert_close, counts, every_family, few_steps

pytestmark = pytest.mark.usefixtures("cupy")
ROWS = 400_000  # more than the sample, which is fitted on the host
X, COVARIATES, WEIGHTS = counts(ROWS)


@pytest.fixture
def memory(cupy, monkeypatch):
    """A device so small that the rows take many batches."""
    from daskmix.kernels.cuda import memory

    monkeypatch.setattr(memory, "capacity", lambda: 2**27)
    monkeypatch.setattr(memory, "has_memory", lambda: True)
    monkeypatch.setattr(passes, "TASK_BYTES", 2**21)
    monkeypatch.setattr(gpu, "_COPY_BYTES", 2**19)
    return memory


@pytest.fixture(scope="module")
def on_cpu(cupy):
    return few_steps().fit(X)


def assert_same_fit(found, expected):
    assert_close(found.history_, expected.history_)
    assert found.n_skipped_ == expected.n_skipped_
    for name, values in expected.params_.items():
        assert_close(found.params_[name].values, values.values)


@every_family
@pytest.mark.parametrize("gated", [False, True])
def test_fit_score_and_prediction_match_the_cpu(cupy, family, gated):
    given = {"covariates": COVARIATES} if gated else {}
    scoring = {**given, "sample_weight": WEIGHTS} if gated else {}
    x, expected = cupy.asarray(X), few_steps(family).fit(X, **scoring)
    found = few_steps(family).fit(x, **scoring)
    assert_same_fit(found, expected)
    assert_close(found.icl(x, **scoring), expected.icl(X, **scoring))
    for method in ("predict", "predict_proba", "score_samples", "uncertainty"):
        results = getattr(expected, method)(x, **given)
        assert isinstance(results, cupy.ndarray)
        assert_close(results.get(), getattr(expected, method)(X, **given))


def test_known_labels_match_the_cpu(cupy):
    known = np.where(np.arange(ROWS) % 50, -1, np.digitize(X[:, 0], [7, 15]))
    found, expected = (few_steps().fit(x, known_labels=known) for x in (cupy.asarray(X), X))
    assert_same_fit(found, expected)


@every_family
def test_missing_cells_match_the_cpu(cupy, family):
    x = np.where(np.random.default_rng(1).random(X.shape) < [0, 0.02, 0.1, 0.02], np.nan, X)
    expected = few_steps(family).fit(x)
    assert_same_fit(few_steps(family, device="cuda").fit(x), expected)
    assert_close(expected.score_samples(cupy.asarray(x)).get(), expected.score_samples(x))


@pytest.mark.parametrize(
    "form", ["numpy", "columns", "bytes", "float32", "cupy", "dask", "dask of cupy", "zarr"]
)
def test_every_kind_of_input_gives_the_same_fit_and_labels(cupy, memory, on_cpu, form, tmp_path):
    data = {
        "numpy": lambda: X,
        "columns": lambda: np.asfortranarray(X),
        "bytes": lambda: X.astype(np.uint8),
        "float32": lambda: X.astype(np.float32),
        "cupy": lambda: cupy.asarray(X),
        "dask": lambda: da.from_array(X, chunks=(30_000, 2)),
        "dask of cupy": lambda: da.from_array(cupy.asarray(X), chunks=(70_000, 4), asarray=False),
        "zarr": lambda: zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(20_000, 4)),
    }[form]()
    model = few_steps(device="cuda").fit(data)
    assert_same_fit(model, on_cpu)
    assert_close(model.score(data), on_cpu.score(X))
    labels = model.predict(data)
    assert isinstance(labels, da.Array) == (form in ("dask", "dask of cupy", "zarr"))
    labels = labels.compute() if isinstance(labels, da.Array) else labels
    assert isinstance(labels, cupy.ndarray) == ("cupy" in form)
    np.testing.assert_array_equal(cupy.asnumpy(labels), on_cpu.predict(X))


def test_rows_are_copied_once_if_they_fit_and_streaming_changes_no_bit(memory, monkeypatch):
    copied, receiver = [], memory.Receiver
    monkeypatch.setattr(
        memory, "Receiver", lambda rows, like: copied.append(rows) or receiver(rows, like)
    )

    def fit(**arguments):
        copied.clear()
        return few_steps(device="cuda", **arguments).fit(X, covariates=COVARIATES)

    kept = fit()
    assert sum(copied) == ROWS
    streamed = fit(cache_bytes=0)
    assert sum(copied) == ROWS * streamed.n_passes_
    room = iter([True] * 3)
    monkeypatch.setattr(memory, "has_memory", lambda: next(room, False))
    partly = fit()
    assert ROWS < sum(copied) < ROWS * partly.n_passes_
    assert kept.params_.equals(streamed.params_) and kept.params_.equals(partly.params_)


@pytest.mark.parametrize("order", "CF")
def test_a_streamed_array_is_read_in_place_and_then_unlocked(
    cupy, memory, on_cpu, monkeypatch, order
):
    x, runtime, locked = np.array(X, order=order), cupy.cuda.runtime, []
    register = runtime.hostRegister
    monkeypatch.setattr(runtime, "hostRegister", lambda *at: (register(*at), locked.append(at[0])))
    assert_same_fit(few_steps(device="cuda", cache_bytes=0).fit(x), on_cpu)
    assert_same_fit(few_steps(device="cuda").fit(x), on_cpu)
    assert locked == [x.ctypes.data]
    register(x.ctypes.data, x.nbytes, 0)  # this fails on pages that are still locked
    try:
        assert_same_fit(few_steps(device="cuda", cache_bytes=0).fit(x), on_cpu)
    finally:
        runtime.hostUnregister(x.ctypes.data)


@every_family
def test_a_fit_keeps_within_a_memory_limit_that_the_rows_exceed(cupy, family, monkeypatch):
    x, pool = np.tile(X, (5, 1)), cupy.cuda.MemoryPool()
    pool.set_limit(size=x.nbytes // 2)
    usual = cupy.get_default_memory_pool()
    monkeypatch.setattr(cupy, "get_default_memory_pool", lambda: pool)
    cupy.cuda.set_allocator(pool.malloc)
    try:
        found = few_steps(family, device="cuda", max_iter=1).fit(x)
    finally:
        cupy.cuda.set_allocator(usual.malloc)
    assert_same_fit(found, few_steps(family, max_iter=1).fit(x))
    assert pool.total_bytes() > x.nbytes // 4
    assert pool.used_bytes() == 0


def test_the_default_fit_reaches_the_optimum_that_the_cpu_does(cupy):
    x = X + np.random.default_rng(1).random(X.shape)
    found, expected = (dm.GaussianMixture(3).fit(rows) for rows in (cupy.asarray(x), x))
    assert found.converged_
    assert found.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=0.01)


@pytest.mark.parametrize("resident", [False, True])
def test_skipped_rows_and_starting_labels(cupy, memory, resident):
    x, weights = X.copy(), WEIGHTS.copy()
    x[::11], x[:70_000], weights[::13] = np.nan, np.nan, 0
    labels = np.where(np.arange(ROWS) % 5, np.digitize(X[:, 0], [7, 15]), -1)
    roles = {"sample_weight": weights, "init_labels": labels}
    data, expected = cupy.asarray(x) if resident else x, few_steps().fit(x, **roles)
    found = few_steps(device="cuda").fit(data, **roles)
    assert_same_fit(found, expected)
    assert_close(cupy.asnumpy(found.predict_proba(data)), expected.predict_proba(x))


def test_covariates_and_weights_may_be_on_the_gpu_too(cupy):
    dose = COVARIATES["dose"]
    expected = few_steps().fit(X, covariates=dose, sample_weight=WEIGHTS)
    x, z, weights = map(cupy.asarray, (X, dose, WEIGHTS))
    found = few_steps().fit(x, covariates=z, sample_weight=weights)
    assert_same_fit(found, expected)
    assert_close(found.predict_weights(z).get(), expected.predict_weights(dose))
    assert found.sample(covariates=z[:5])[0].shape == (5, 4)


def test_the_callers_stream_is_respected(cupy, on_cpu):
    with cupy.cuda.Stream(non_blocking=True):
        assert_same_fit(few_steps().fit(cupy.asarray(X - 1) + 1), on_cpu)


def test_a_bad_value_is_reported_with_its_row(memory):
    x = X.copy()
    x[333_333, 2] = np.inf
    with pytest.raises(dm.DataError, match="'x2' is infinite at row 333,333"):
        few_steps(device="cuda").fit(x)


def test_on_a_cluster(on_cpu, tmp_path):
    distributed = pytest.importorskip("distributed")
    store = zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(20_000, 4))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=1, threads_per_worker=2, **loopback):
        model = few_steps(device="cuda").fit(store)
        labels = model.predict(store).compute()
    assert_same_fit(model, on_cpu)
    np.testing.assert_array_equal(labels, on_cpu.predict(X))


def test_the_command_line(on_cpu, tmp_path):
    data, model, out = (str(tmp_path / name) for name in ("x.zarr", "model.json", "out.parquet"))
    zarr.create_array(data, data=X, chunks=(50_000, 4))
    steps = "-k 3 --algorithm em --tol 0 --max-iter 4 --init kmeans --n-init 1 --device cuda"
    fitted = CliRunner().invoke(main, ["fit", data, "-o", model, "--json", *steps.split()])
    assert_close(json.loads(fitted.stdout)["log_likelihood"], on_cpu.log_likelihood_)
    done = CliRunner().invoke(main, ["predict", model, data, "-o", out, "--device", "cuda"])
    assert done.exit_code == 0, done.output
    np.testing.assert_array_equal(pd.read_parquet(out)["label"], on_cpu.predict(X))
