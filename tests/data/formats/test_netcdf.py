"""NetCDF means what netCDF4 says, by whichever route it arrives."""

import os
import warnings

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from tests.data.reading import contents, read

pytestmark = [
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("ignore::xarray.SerializationWarning"),
    pytest.mark.filterwarnings("ignore:WARNING.*not used since"),
]
TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


def write(path, dtype, stored, fill=None, unwritten=0, start=0, **attributes):
    """Returns the values that netCDF4 reads."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("n", len(stored) + unwritten)
        file.createVariable("n", "i4", "n")[:] = start + np.arange(len(stored) + unwritten)
        variable = file.createVariable("v", dtype, "n", fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[: len(stored)] = stored
    with netCDF4.Dataset(path) as file, warnings.catch_warnings(action="ignore"):
        return file["v"][:].astype(float).filled(np.nan)


def values(data):
    return read(data).x[:, 0].astype(float)


def routes(path):
    yield "path", path
    yield "loaded", xr.load_dataset(path)
    with xr.open_dataset(path) as lazy:
        yield "lazy", lazy
        yield "chunked later", lazy.v.chunk(5)
    with xr.open_mfdataset([path], chunks=7) as joined:
        yield "joined", joined
        yield "converted object", dm.convert(joined, path.with_name("object.zarr"))
    store = dm.convert(path, path.with_suffix(".zarr"))
    yield "converted", store
    yield "converted and opened", xr.open_dataset(store, engine="zarr")


@st.composite
def variables(draw):
    dtype = np.dtype(draw(st.sampled_from(TYPES)))
    pool = [0, 1, 2, 7, 50, 100, 101, 120] + [-1, -6, -100] * (dtype.kind != "u")
    pool = np.array([*pool, netCDF4.default_fillvals[dtype.str[1:]]], dtype)
    some = st.sampled_from(list(pool[:-1]))
    pair = st.lists(some, min_size=2, max_size=2).map(np.array)
    real = st.sampled_from([np.float32, np.float64]).map
    optional = {
        "missing_value": some | pair,
        "valid_range": pair | st.just(np.array([0.5, 100.25])),
        "valid_min": some,
        "valid_max": some,
        "scale_factor": real(lambda kind: kind(0.3)) | real(lambda kind: kind(-2)),
        "add_offset": real(lambda kind: kind(280)),
    }
    if dtype.kind == "i" and dtype.itemsize < 8:  # xarray's floats would merge the largest values
        optional["_Unsigned"] = st.just("true")
    fill = draw(st.none() | st.just(False) | some)
    attributes = draw(st.fixed_dictionaries({}, optional=optional))
    if dtype.itemsize == 8 and dtype.kind != "f":  # As floats, xarray could not tell it from a gap.
        pool = pool[:-1]
    return dtype, pool, fill, 0 if fill is False else 2, attributes


@settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)
@given(variables())
def test_every_route_masks_and_unpacks_as_netcdf4_does(tmp_path_factory, variable):
    *layout, attributes = variable
    path = tmp_path_factory.mktemp("routes") / "v.nc"
    expected = write(path, *layout, **attributes)
    for route, data in routes(path):
        assert_allclose(values(data), expected, rtol=1e-6, err_msg=route)


KELVIN = {"scale_factor": 0.02, "valid_range": np.array([7500, 20_000], "u2")}
STORED = np.r_[14_000 + np.arange(8), 5, 30_000]


@pytest.mark.parametrize("opened", [{}, {"chunks": 4}])
@pytest.mark.parametrize("in_place", [False, True])
def test_limits_do_not_apply_after_arithmetic(opened, in_place, tmp_path):
    write(tmp_path / "v.nc", "u2", STORED, 0, **KELVIN)
    with xr.open_dataset(tmp_path / "v.nc", **opened) as cube:
        if in_place:
            cube["v"] -= 273
        else:
            cube["v"] = cube.v - 273
        for data in (cube, cube.v[2:], dm.convert(cube, tmp_path / "v.zarr")):
            assert_allclose(values(data)[-8:], STORED[2:] * 0.02 - 273)


@pytest.mark.parametrize("opened", [xr.load_dataset, lambda path: xr.open_dataset(path, chunks=4)])
def test_limits_apply_after_a_selection(opened, tmp_path):
    expected = write(tmp_path / "v.nc", "u2", STORED, 0, **KELVIN)
    with opened(tmp_path / "v.nc") as cube:
        assert_allclose(values(cube.v[::-2]), expected[::-2])
        assert_allclose(values(cube.isel(n=[8, 0, 3]).rename(v="t")), expected[[8, 0, 3]])


@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [("u2", KELVIN), ("u2", {"valid_max": np.uint16(20_000)}), ("f4", {"valid_min": 100.0})],
)
def test_masking_outlives_the_loss_of_the_encoding(dtype, attributes, tmp_path):
    path = tmp_path / "v.nc"
    expected = write(path, dtype, STORED, unwritten=2, **attributes)
    with xr.open_dataset(path) as lazy, xr.open_dataset(path, chunks=5) as chunked:
        casts = chunked.astype("f8"), chunked.v.astype("f4")[:], chunked.to_dataarray()
        variables = (each.v.variable for each in (lazy, chunked, xr.load_dataset(path)))
        for data in (*casts, *variables):
            assert_allclose(values(data), expected, rtol=1e-6)
        cast = chunked.v.astype("f8")
        for rows in (slice(1, None, 2), [11, 0, 8, 3]):
            assert_allclose(values(cast[rows].chunk(3)), expected[rows], rtol=1e-6)
        both = read(cast, covariates=cast + 0)  # Masking leaves the array's own tasks alone.
        assert_allclose(np.c_[both.x, both.covariates[0]], np.c_[expected, cast], rtol=1e-6)


def test_limits_do_not_apply_to_a_variable_after_arithmetic_in_place(tmp_path):
    write(tmp_path / "v.nc", "u2", STORED, 0, **KELVIN)
    variable = xr.load_dataset(tmp_path / "v.nc").v.variable
    variable -= 273
    assert_allclose(values(variable), STORED * 0.02 - 273)


def test_joined_files_keep_their_own_packing_and_must_not_change(tmp_path):
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    first = write(paths[0], "u2", STORED, 0, **KELVIN)
    second = write(paths[1], "u2", STORED, 0, start=10, **KELVIN | {"scale_factor": 0.5})
    with xr.open_mfdataset(paths) as joined:
        found = read(joined)
        assert_allclose(found.x[:, 0], np.r_[first, second])
        assert_allclose(values(joined.compute())[:18], np.r_[first, second[:8]])
        os.utime(paths[1], (0, 0))
        with pytest.raises(dm.DataError, match=r"b\.nc has changed"):
            contents(found.source)


def test_whole_number_limits_on_unpacked_floats_in_zarr_mask_nothing(tmp_path):
    limits = {"valid_range": [7500, 20_000]}
    xr.Dataset({"v": ("n", [280.0, 281.0], limits)}).to_zarr(tmp_path / "v.zarr")
    for data in (tmp_path / "v.zarr", xr.open_zarr(tmp_path / "v.zarr").v):
        assert_array_equal(values(data), [280, 281])


def test_long_integers_with_missing_values_keep_every_digit(tmp_path):
    ids = 2**62 + np.arange(1, 7)
    write(tmp_path / "v.nc", "i8", ids, unwritten=1)
    store = dm.convert(tmp_path / "v.nc", tmp_path / "v.zarr")
    stored = xr.open_zarr(store, mask_and_scale=False).v
    assert stored.values.tolist() == [*ids, stored.missing_value]


def test_missing_values_in_integers_survive_a_copy_along_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("daskmix.data.reading.rechunking.LARGEST_BOX", 0)
    maps = np.arange(60, dtype="i2").reshape(5, 3, 4)
    cube = xr.Dataset({"v": (("time", "y", "x"), maps, {"valid_max": np.int16(50)})})
    cube.to_netcdf(tmp_path / "v.nc", encoding={"v": {"chunksizes": (1, 3, 4)}})
    expected = np.where(maps > 50, np.nan, maps).reshape(5, -1).T
    with xr.open_dataset(tmp_path / "v.nc", chunks={}) as chunked:
        for data in (tmp_path / "v.nc", chunked):
            assert_array_equal(read(data, feature_dims="time").x, expected)


@pytest.mark.parametrize(
    ("units", "written"),
    [("months since 1960-01-01", 6), ("days since 1961-01-01", 0), ("days since the flood", 6)],
)
def test_times_that_cannot_be_decoded_are_numbers_or_missing_values(units, written, tmp_path):
    write(tmp_path / "v.nc", "f8", np.arange(6.0))
    with netCDF4.Dataset(tmp_path / "v.nc", "a") as file:
        file.createDimension("side", 2)
        file.createVariable("edges", "i4", ("n", "side"))[:] = 1
        file["n"].setncatts({"units": units, "bounds": "edges"})
        file["n"][written:] = np.ma.masked
        day = file.createVariable("day", "i2", "n")
        day.units, day[:5] = "days since 1970-01-01", np.arange(5)
    for data in (tmp_path / "v.nc", dm.convert(tmp_path / "v.nc", tmp_path / "v.zarr")):
        found = read(data, features="v", covariates=["n", "day"])
        assert_array_equal(found.x[:, 0], np.arange(6))
        assert_array_equal(found.covariates[0], np.where(written, np.arange(6), np.nan))
        assert_array_equal(found.covariates[1], np.r_[np.arange(5), np.nan] * 86_400)


@pytest.mark.parametrize(
    ("calendar", "days"), [("noleap", 365), ("360_day", 360), ("all_leap", 366), ("julian", 365.25)]
)
def test_a_year_is_as_long_as_its_calendar_says(calendar, days, tmp_path):
    rng = np.random.default_rng(0)
    time = xr.date_range("1900", periods=400, freq="100D", calendar=calendar, use_cftime=True)
    angle = 2 * np.pi * np.arange(400) * 100 / days
    warm = rng.random(400) < 0.5 + 0.4 * np.cos(angle)
    cube = xr.Dataset({"v": ("time", rng.normal(10 * warm))}, {"time": time})
    cube.to_netcdf(tmp_path / "v.nc")
    exact = dm.GaussianMixture(2).fit(cube.v.values, covariates=np.c_[np.cos(angle), np.sin(angle)])
    model = dm.GaussianMixture(2).fit(tmp_path / "v.nc", covariates=dm.Periodic("time", "year", 1))
    model.save(tmp_path / "model.json")
    score = dm.load(tmp_path / "model.json").score(cube)
    assert score * 400 == pytest.approx(exact.log_likelihood_, abs=0.1)
    with pytest.raises(dm.DataError, match=f"{calendar} calendar"):
        model.predict(cube.assign_coords(time=xr.date_range("2000", periods=400)))


@pytest.mark.parametrize("form", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("in_records", [0, 1, 2])
def test_a_classic_file_that_lacks_any_value_is_refused(form, in_records, tmp_path):
    path = tmp_path / "v.nc"
    with netCDF4.Dataset(path, "w", format=f"NETCDF3_{form}") as file:
        file.history = "a note" * 33
        file.createDimension("n", None if in_records else 9)
        file.createVariable("crs", "i4").radii = [1.0, 2.0]
        for name in "uv"[in_records == 1 :]:
            file.createVariable(name, "i2", "n")[:] = 257 + np.arange(9)
    whole = path.read_bytes()
    end = whole.rindex((265).to_bytes(2, "big")) + 2
    path.write_bytes(whole[:end])
    assert_array_equal(values(path), 257 + np.arange(9))
    path.write_bytes(whole[: end - 1])
    with xr.open_dataset(path) as opened:
        for data in (path, opened):
            with pytest.raises(dm.DataError, match=r"v\.nc is shorter"):
                read(data)
    path.write_bytes(whole[:50])
    with pytest.raises(dm.DataError, match=r"v\.nc"):
        read(path)


@pytest.fixture(scope="module")
def projected(tmp_path_factory):
    path = tmp_path_factory.mktemp("projected") / "v.nc"
    heights = np.random.default_rng(0).normal(size=(6, 5))
    xr.Dataset(
        {
            "v": (("y", "x"), heights, {"grid_mapping": "crs"}),
            "crs": ((), 0, {"grid_mapping_name": "transverse_mercator"}),
        },
        {"y": np.arange(6.0), "x": np.arange(5.0)},
    ).to_netcdf(path)
    model = dm.GaussianMixture(2).fit(path)
    model.save(path.with_name("model.json"))
    return path, model


def assert_projected(path):
    with xr.open_dataset(path, decode_coords="all") as saved:
        assert saved.crs.grid_mapping_name == "transverse_mercator"
        assert {each.encoding["grid_mapping"] for each in saved.data_vars.values()} == {"crs"}


@pytest.mark.parametrize("route", ["path", "attribute", "encoding", "converted"])
def test_results_keep_the_grid_mapping(route, projected, tmp_path):
    data, model = projected
    if route != "path":
        data = xr.load_dataset(data, decode_coords=route == "attribute" or "all")
    if route == "converted":
        data = dm.convert(data, tmp_path / "v.zarr", columns=["v"])
    for method in (model.predict, model.predict_proba, model.score_samples, model.impute):
        method(data).to_netcdf(tmp_path / "result.nc")
        assert_projected(tmp_path / "result.nc")


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_written_results_keep_the_grid_mapping_and_can_be_saved_again(name, projected, tmp_path):
    from click.testing import CliRunner

    from daskmix.cli.main import main

    path, out = projected[0], tmp_path / name
    arguments = ["predict", str(path.with_name("model.json")), str(path), "-o", str(out)]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    xr.load_dataset(out).to_netcdf(tmp_path / "again.nc")
    assert_projected(out)
    assert_projected(tmp_path / "again.nc")


def test_a_converted_cube_can_be_saved_as_netcdf(projected, tmp_path):
    cube = xr.load_dataset(projected[0]).assign(
        name=("x", list("abcde")),
        day=("y", xr.date_range("2020", periods=6)),
        wet=lambda c: c.v > 0,
    )
    xr.open_zarr(dm.convert(cube, tmp_path / "v.zarr")).to_netcdf(tmp_path / "v.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "v.nc"), cube)
