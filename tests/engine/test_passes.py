"""A pass gives the same answer however the rows are chunked and whoever computes them."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from daskmix.engine import cache
from daskmix.engine.reduction import subtrees, tree_sum
from tests.samples import three_blobs

X, _ = three_blobs(400_000, apart=2.5)
Z = np.random.default_rng(0).normal(size=len(X)) + X[:, 0]


def em(data, **settings):
    start = {
        "means_init": X[:3],
        "weights_init": [0.3, 0.3, 0.4],
        "precisions_init": [np.eye(3)] * 3,
    }
    model = dm.GaussianMixture(3, algorithm="em", tol=0, max_iter=4, **start, **settings)
    model.fit(data, covariates=Z)
    return np.concatenate([each.to_numpy().ravel() for each in model.params_.values()])


def stored(path, chunks, **options):
    zarr.create_array(path, data=X, chunks=chunks, **options)
    return path


class Recorded(tuple):
    """Addition that remembers its brackets."""

    def __add__(self, other):
        return Recorded((self, other))


@given(st.integers(1, 300), st.floats(0, 70))
def test_the_tree_is_the_same_however_leaves_are_grouped(count, largest):
    leaves = [Recorded([i]) for i in range(count)]
    grouped = (tree_sum(leaves[i] for i in run) for run in subtrees(count, largest))
    assert tree_sum(grouped) == tree_sum(leaves)


def test_chunking_and_container_change_only_rounding(tmp_path):
    np.save(tmp_path / "x.npy", X)
    expected = em(X)
    for data in (
        np.asfortranarray(X),
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        da.from_array(X, (9001, 2)),
        stored(tmp_path / "a.zarr", (150_000, 1)),
        stored(tmp_path / "b.zarr", (7000, 3), zarr_format=2),
    ):
        assert_allclose(em(data), expected, rtol=0, atol=1e-11)


def test_every_scheduler_gives_the_same_bits(tmp_path):
    inputs = X, da.from_array(X, (13_000, 3)), stored(tmp_path / "x.zarr", (50_000, 3))
    expected = [em(data) for data in inputs]
    for config in ({"scheduler": "synchronous"}, {"num_workers": 5}):
        with dask.config.set(config):
            assert_array_equal([em(data) for data in inputs], expected)
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        assert_array_equal([em(data) for data in inputs], expected)
        assert_array_equal(em(inputs[1].persist()), expected[1])
        assert not any(client.run(lambda: len(cache._stores)).values())
        model = dm.GaussianMixture(3).fit(inputs[2])
        assert_array_equal(model.predict(inputs[2]).compute(), model.predict(X))


@pytest.mark.parametrize(("cache_bytes", "passes_read"), [(0, 6), (10**8, 1)])
def test_the_cache_spares_reads_and_is_emptied(cache_bytes, passes_read):
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    em(da.from_array(X, (100_000, 3)).map_blocks(read, meta=X[:0]), cache_bytes=cache_bytes)
    assert sum(reads) <= passes_read * len(X) and not cache._stores


def test_float32_is_accumulated_in_float64():
    x = (X + 1000).astype(np.float32)
    model = dm.GaussianMixture().fit(x)
    assert_allclose(model.covariances_[0], np.cov(x.astype(float).T, bias=True), rtol=1e-11)


def test_predictions_are_lazy_and_in_row_order():
    model, lazy = dm.GaussianMixture(3).fit(X[:2000]), da.from_array(X[:5000], (777, 3))
    for method in (model.predict, model.predict_proba, model.score_samples, model.uncertainty):
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too soon")):
            result = method(lazy)
        assert_array_equal(result.compute(), method(X[:5000]))


@pytest.mark.parametrize(
    ("mode", "shown"), [("bar", "left"), ("log", "pass 3: log-likelihood"), (False, "")]
)
def test_progress_goes_to_standard_error(mode, shown, capsys):
    em(X, progress=mode)
    printed = capsys.readouterr()
    assert not printed.out and shown in printed.err and bool(printed.err) == bool(mode)
