"""Files and tables that would otherwise give a wrong fit in silence."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from tests.data.reading import read

X = np.random.default_rng(0).normal(size=(200, 2)).round(3)


def written(folder, header, notes):
    lines = (f"{a},{b},{note}" for (a, b), note in zip(X, notes, strict=True))
    (folder / "t.csv").write_text("\n".join([header, *lines]) + "\n")
    return folder / "t.csv"


def test_an_unclosed_quote_is_refused_but_a_long_note_is_not(tmp_path):
    notes = ["ok"] * 200
    notes[100] = '"dear all,\nfirst, second, third\n"'
    assert dm.GaussianMixture().fit(written(tmp_path, "a,b,note", notes)).n_samples_ == 200
    notes[100] = '"big one'
    with pytest.raises(dm.DataError, match=r"'note'.*close its quotation mark"):
        dm.GaussianMixture().fit(written(tmp_path, "a,b,note", notes))


@pytest.mark.parametrize("code", ["-999", -999])
def test_a_numeric_missing_value_is_matched_by_value(tmp_path, code):
    path = written(tmp_path, "a,b,c", ["-999.0", "-999", *[1.5] * 198])
    assert dm.GaussianMixture().fit(dm.open(path, na_values=[code])).means_[0, 2] == 1.5


def test_na_can_be_a_level(tmp_path):
    data = dm.open(written(tmp_path, "a,b,region", ["NA", "EU"] * 100), categorical=["region"])
    model = dm.GaussianMixture(2).fit(data, covariates="region")
    assert model.n_samples_ == 200 and "region=NA" in model.summary()


@pytest.mark.parametrize("form", ["frame", "category", "csv", "parquet", "zarr"])
def test_an_accent_is_one_level_however_it_is_composed(tmp_path, form):
    data = pd.DataFrame({"x": X[:4, 0], "city": ["Z\u00fcrich", None, "Zu\u0308rich", "Bern"]})
    if form == "category":
        data = data.astype({"city": "category"})
    elif form == "zarr":
        data = dm.convert(data, tmp_path / "t.zarr")
    elif form != "frame":
        getattr(data, f"to_{form}")(data := tmp_path / f"t.{form}", index=False)
    found = read(data, covariates="city")
    assert found.covariates == [["Z\u00fcrich", None, "Z\u00fcrich", "Bern"]]
    assert len(found.source.partitions[0].load().covariates[0].levels) == 2


def test_wavelengths_above_the_values_are_not_taken_for_a_row(tmp_path):
    with pytest.raises(dm.DataError, match="may be names or data"):
        dm.GaussianMixture().fit(written(tmp_path, "450.5,550.5,sample", ["s"] * 200))


def test_reordered_positional_columns_are_put_back():
    frame = pd.DataFrame(X * [1, 100])
    model = dm.GaussianMixture(2).fit(frame)
    assert_array_equal(model.predict_proba(frame[[1, 0]]), model.predict_proba(frame))


@pytest.mark.parametrize("packed", [False, True])
def test_netcdf_missing_values_are_those_that_its_library_masks(tmp_path, packed):
    with netCDF4.Dataset(tmp_path / "v.nc", "w") as file:
        file.createDimension("t", 220)
        for name in ("unwritten", "ranged"):
            variable = file.createVariable(name, "i2" if packed else "f4", ("t",))
            if packed:
                variable.scale_factor = 0.001
            variable[:200] = X[:, 0]
        variable.valid_range = np.array([-1000, 500], "i2") if packed else np.array([-1, 0.5], "f4")
    with netCDF4.Dataset(tmp_path / "v.nc") as file:
        expected = [file[name][:].mean() for name in ("unwritten", "ranged")]
    model = dm.GaussianMixture(covariance_type="diag", tol=1e-12).fit(tmp_path / "v.nc")
    assert_allclose(model.means_[0], expected, atol=1e-6)
