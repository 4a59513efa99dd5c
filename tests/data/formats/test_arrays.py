import json
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from daskmix import DataError
from daskmix.data.reading.sources import open_covariates, open_source
from daskmix.data.source import Roles
from tests.data.reading import blocks, contents, lazily, read, shrink_partitions

X = np.random.default_rng(0).normal(size=(60, 4))


@pytest.mark.parametrize(
    "given",
    [
        X,
        X[::2, ::-1],
        np.asfortranarray(X),
        X.astype("f4"),
        X > 0,
        X.astype(">f8"),
        X.astype(object),
        X.tolist(),
    ],
)
def test_any_array_like_gives_its_values(given):
    assert_array_equal(read(given).x, np.asarray(given, float))


@pytest.mark.parametrize("roles", [{}, {"sample_weight": np.ones(60)}])
def test_an_array_in_memory_is_not_copied(roles):
    assert np.shares_memory(blocks(open_source(X, Roles(**roles)))[0].features, X)


def test_opening_an_array_imports_no_heavy_library():
    script = (
        "import sys, numpy; from daskmix.data.reading.sources import open_source, Roles\n"
        "open_source(numpy.ones((3, 2)), Roles(sample_weight=[1, 2, 3]))\n"
        "assert not {'dask', 'zarr', 'xarray', 'pandas', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: da.from_array(x, chunks=(7, 3))])
def test_masked_cells_are_missing_values(wrap):
    masked = np.ma.masked_less((10 * X).astype(int), 0)
    assert_array_equal(read(wrap(masked)).x, masked.astype(float).filled(np.nan))


def test_arrays_on_a_device_pass_through_unconverted():
    class Device:
        __cuda_array_interface__ = None

        def __init__(self, values):
            self.values, self.shape, self.dtype = values, values.shape, values.dtype

        def __getitem__(self, index):
            return Device(self.values[index])

        def transpose(self, *axes):
            return Device(self.values.transpose(*axes))

        def reshape(self, *shape):
            return Device(self.values.reshape(*shape))

        T = property(transpose)

    (block,) = blocks(open_source(Device(X), Roles(sample_weight=np.ones(60))))
    assert_array_equal(block.features.values, X)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 60), st.integers(1, 4), st.integers(1, 60), st.booleans())
def test_auxiliary_columns_stay_aligned_under_any_chunking(rows, columns, other, lazy):
    with pytest.MonkeyPatch.context() as patch:
        shrink_partitions(patch)
        text = np.where(X[:, 0] > 0, "up", "down")
        found = read(
            da.from_array(X, chunks=(rows, columns)) if lazy else X,
            covariates=[da.from_array(X[:, :2], chunks=(other, 1)), pd.Series(text, name="way")],
            sample_weight=da.arange(60, chunks=other),
            init_labels=text.tolist(),
        )
    assert found.source.in_memory != lazy
    assert_array_equal(found.x, X)
    assert_array_equal(found.covariates[:2], X[:, :2].T)
    assert found.covariates[2] == found.labels == text.tolist()
    assert_array_equal(found.weights, np.arange(60))
    json.dumps(found.schema.selectors)


def test_unknown_and_empty_chunks_are_counted():
    lazy = da.from_array(X, chunks=(2, 4))
    assert_array_equal(read(lazy[lazy[:, 0] > 1]).x, X[X[:, 0] > 1])


@pytest.mark.parametrize("lazy", [False, True])
def test_results_for_an_image_have_its_shape(lazy, monkeypatch):
    shrink_partitions(monkeypatch, 64)
    image, weights = X.reshape(6, 10, 4), np.arange(60.0).reshape(6, 10)
    given = da.from_array(image, chunks=(4, 3, 2)) if lazy else image
    found = read(given, sample_weight=weights, covariates=pd.Series(weights.ravel()))
    assert_array_equal(found.covariates[0], found.weights)
    for values, expected, columns in [(found.x, image, range(4)), (found.weights, weights, None)]:
        values = lazily(found.source, values) if lazy else values
        assert_array_equal(found.source.wrap_output(values, "v", columns), expected)


def test_feature_axes_are_remembered_only_for_arrays_of_that_kind():
    cube = X[:15].reshape(3, 5, 4)
    fitted = read(cube, feature_dims=0)
    assert_array_equal(read(cube, fitted.schema).x, cube.reshape(3, 20).T)
    assert_array_equal(read(X[:3, :3], fitted.schema).x, X[:3, :3])


def test_columns_of_a_matrix_are_found_by_position():
    fitted = read(X, features=[2, 0], covariates="x3")
    again = read(X + 1, fitted.schema)
    assert_array_equal(again.x, X[:, [2, 0]] + 1)
    assert_array_equal(again.covariates[0], X[:, 3] + 1)


def test_a_reordering_of_the_columns_is_remembered():
    assert_array_equal(read(X, read(X, features=[3, 2, 1, 0]).schema).x, X[:, ::-1])


def test_unnamed_covariates_are_matched_by_position():
    schema = read(X, covariates=X[:, :2]).schema
    assert_array_equal(
        contents(open_covariates([[1, 2], [3, 4]], schema)).covariates, [[1, 3], [2, 4]]
    )
    with pytest.raises(DataError, match="covariates="):
        read(X, schema)
    with pytest.raises(DataError, match="needs the covariates"):
        read(X, schema, covariates=X[:, 0])


@pytest.mark.parametrize(
    ("given", "roles", "message"),
    [
        (scipy.sparse.eye_array(3), {}, "sparse"),
        (X + 1j, {}, "Complex data not supported"),
        (X[:, :0], {}, r"0 feature\(s\) \(shape=\(60, 0\)\) while a minimum of 1 is required\."),
        (X[:0], {}, "no rows"),
        ([[1, 2], [3, "four"]], {}, "'x1' holds the text 'four' at row 1"),
        ([[1, 2], [3]], {}, "not all of one length"),
        (None, {}, "NoneType"),
        (X, {"sample_weight": np.ones(59)}, "sample_weight has 59 rows, but X has 60"),
        (X, {"sample_weight": np.ones((60, 2))}, "2 columns"),
        (X, {"covariates": {"a": da.ones(61)}}, "'a' has 61 rows"),
        (X, {"feature_dims": "time"}, "numbers of the axes"),
    ],
)
def test_bad_input_is_explained(given, roles, message):
    with pytest.raises(DataError, match=message):
        read(given, **roles)


def test_errors_have_the_wording_of_scikit_learn():
    with pytest.raises(DataError, match=r"X has 1 features, but \w+ is expecting 4.*Reshape your"):
        read(X[0], read(X).schema)
    odd = X.astype(object)
    odd[0, 0] = {}
    with pytest.raises(TypeError, match=r"argument must be .* string.* number"):
        read(odd)
