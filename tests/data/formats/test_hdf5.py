"""HDF5's missing values, links and virtual datasets."""

import io
import os

import dask
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from tests.data.reading import contents, read

X = np.random.default_rng(0).integers(1, 100, (20, 2))


@pytest.mark.parametrize(
    ("dtype", "gap", "attributes"),
    [
        ("f8", -9999, {"missing_value": -9999.0}),
        ("f4", -999.9, {"missing_value": -999.9}),
        (">i2", -2, {"missing_value": [-1, -2]}),
        ("u1", 255, {"_FillValue": [255], "scale_factor": [0.5], "add_offset": 3.0}),
        ("i4", 500, {"valid_range": [0, 100]}),
    ],
)
def test_missing_values_and_packing_hold_on_every_route(dtype, gap, attributes, tmp_path):
    path = tmp_path / "v.h5"
    with h5py.File(path, "w") as file:
        file["deep/v"] = np.r_[X, [[gap, gap]]].astype(dtype)
        file["deep/v"].attrs.update(attributes)
    expected = np.r_[X * 0.5 + 3 if "scale_factor" in attributes else X, [[np.nan] * 2]]
    alone = dm.open(path, group="deep/v")
    stores = [dm.convert(each, tmp_path / f"{n}.zarr") for n, each in enumerate((path, alone))]
    with h5py.File(path) as file, h5py.File(io.BytesIO(path.read_bytes())) as held:
        for data in (path, alone, file["deep/v"], held["deep/v"], *stores):
            assert_allclose(read(data).x, expected)


def test_links_are_followed_and_each_dataset_counts_once(tmp_path):
    with h5py.File(tmp_path / "big.h5", "w") as big, h5py.File(tmp_path / "v.h5", "w") as file:
        big["entry/values"] = X
        file["angles"], file["linked"] = np.ones(5), h5py.ExternalLink("big.h5", "/entry")
        file["shortcut"], file["loop"] = h5py.SoftLink("/linked/values"), h5py.SoftLink("/")
    found = read(tmp_path / "v.h5")
    assert_array_equal(found.x, X)
    assert_array_equal(read(tmp_path / "v.h5", features="shortcut").x, X)
    os.utime(tmp_path / "big.h5", (0, 0))
    with pytest.raises(dm.DataError, match=r"big\.h5 has changed"):
        contents(found.source)
    (tmp_path / "big.h5").unlink()
    with pytest.raises(dm.DataError, match=r"links to big\.h5:/entry"):
        read(tmp_path / "v.h5")
    assert_array_equal(read(tmp_path / "v.h5", features="angles").x, np.ones((5, 1)))


def test_a_virtual_dataset_needs_all_its_sources(tmp_path):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    for start in (0, 10):
        with h5py.File(tmp_path / f"{start}.h5", "w") as file:
            file["part"] = X[start : start + 10]
        layout[start : start + 10] = h5py.VirtualSource(f"{start}.h5", "part", (10, 2))
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    assert_array_equal(read(tmp_path / "v.h5").x, X)
    (tmp_path / "10.h5").unlink()
    with h5py.File(tmp_path / "v.h5") as file:
        for data in (tmp_path / "v.h5", file["v"]):
            with pytest.raises(dm.DataError, match=r"10\.h5:part, which is missing"):
                read(data)


@pytest.fixture(scope="module")
def model():
    return dm.GaussianMixture(2, random_state=0).fit(X)


@pytest.mark.parametrize("route", ["same file", "dataset", "path"])
def test_a_lazy_result_can_be_assigned_to_a_dataset(route, model, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["v"] = X
    with h5py.File(tmp_path / "in.h5") as given, h5py.File(tmp_path / "out.h5", "w") as file:
        file["v"] = X
        data = {"same file": file["v"], "dataset": given["v"], "path": tmp_path / "in.h5"}[route]
        # A thread that waited for h5py's lock would hang the test, so there are none to be had.
        labels, probabilities = model.predict(data), model.predict_proba(data)
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it would wait for a thread")):
            file["labels"] = labels
            file.create_dataset("p", (len(X), 2), "f8")[:] = probabilities
        assert_array_equal(file["labels"], model.predict(X))
        assert_allclose(file["p"], model.predict_proba(X))


def test_writing_to_an_open_file_and_closing_it_is_no_change(model, tmp_path):
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file["v"] = X
        labels = model.predict(file["v"])
        labels.store(file.create_dataset("labels", len(X), "i4"))
    assert_array_equal(labels.compute(), model.predict(X))
