"""No output replaces an input, by whatever name either is given."""

import os
from itertools import product
from pathlib import Path

import click
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli import options
from daskmix.cli.main import main

NOT_PATHS = {
    *("steps", "references"),
    *("features", "feature_dims", "covariates", "splines", "cycles", "sample_weight"),
    *("init_labels", "known_labels", "predictors", "columns", "keep", "against", "by", "freq"),
    *("family", "df", "fixed", "component_names", "covariance_type", "reg_covar", "init_params"),
    *("principal_components", "mean_prior", "covariance_prior", "sizes", "results", "thresholds"),
    *("group", "categorical", "delimiter", "decimal", "thousands", "encoding", "na_values"),
    *("date_format", "title", "host", "inputs", "tol", "totals"),
}
FRAME = pd.DataFrame({"x": np.arange(50.0)})


def typed(command, kind):
    return [each for each in command.params if isinstance(each.type, kind)]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(words, status=1, message="overwrite"):
    before = contents()
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    return result.exit_code == status and message in result.stderr and contents() == before


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("parts/deep").mkdir(parents=True)
    for name in ("parts/a.csv", "parts/b.csv", "parts/deep/c.csv", "far.csv"):
        FRAME.to_csv(name, index=False)


@pytest.mark.parametrize("name", main.commands)
def test_every_parameter_says_whether_it_is_a_path(name):
    """A new option of free text needs a type from ``options``, or a place in ``NOT_PATHS``."""
    free = typed(main.commands[name], click.types.StringParamType | click.Path | click.File)
    untyped = {
        each.name
        for each in free
        if not isinstance(each.type, options.InputPath | options.OutputPath)
    }
    assert untyped <= NOT_PATHS


@pytest.mark.parametrize("name", main.commands)
def test_no_output_of_a_command_may_be_any_of_its_other_paths(name):
    command = main.commands[name]
    paths = typed(command, options.InputPath | options.OutputPath)
    for output, other in product(typed(command, options.OutputPath), paths):
        if output is other or (output.type is options.UPDATED_MODEL and other.name == "data"):
            continue
        if output.type is options.REVISED_MODEL and other.name in ("model", "earlier_model"):
            continue
        words = [name, *["-k", "2"] * (name in ("fit", "select"))]
        words += ["--n-clusters", "2"] * (name == "cut")
        for each in paths:
            value = "far.csv" if each in (output, other) else f"{each.name}.nc"
            words += [value] if isinstance(each, click.Argument) else [each.opts[0], value]
        outcome = (1, "overwrite") if other.type is options.INPUT else (2, "different files")
        assert refused(words, *outcome), words


@pytest.mark.parametrize(
    ("data", "output"),
    [
        ("parts/*.csv", "parts/b.csv"),
        ("parts/*.csv", "parts/new.csv"),
        ("parts/**/*.csv", "parts/deep/c.csv"),
        ("parts/**/*.csv", "parts/deep/new.csv"),
        ("par?s", "parts/deep/c.csv"),
        ("parts", "parts/model.json"),
        ("parts", "parts/link.csv"),
        ("parts", "far.csv"),
        ("parts/l*.csv", "far.csv"),
        ("parts", "hard.csv"),
        ("parts/a.csv", "hard.csv"),
        ("alias/*.csv", "parts/b.csv"),
        ("parts/b.csv", "alias/deep/../b.csv"),
        ("file://{here}/parts/b.csv", "parts/b.csv"),
        ("local://{here}/parts/*.csv", "parts/b.csv"),
        ("simplecache::file://{here}/parts/b.csv", "parts/b.csv"),
        ("~/parts/b.csv", "parts/b.csv"),
        ("parts/b.csv", "~/parts/b.csv"),
        ("parts/deep/c.csv", "parts"),
        ("parts/b.csv", "m.json.0123456789ab.private-rows"),
    ],
)
def test_an_input_is_known_by_any_name(data, output):
    Path("parts/link.csv").symlink_to("../far.csv")
    Path("parts/deep/loop").symlink_to("..")
    Path("alias").symlink_to("parts")
    os.link("parts/a.csv", "hard.csv")
    assert refused(["fit", data.format(here=Path.cwd()), "-k", "2", "-o", output])


def test_paths_that_harm_nothing_are_allowed():
    for line in (
        "update -k 1 parts/*.csv -o parts/m.json --checkpoint .",
        "update parts/m.json parts/*.csv -o parts/m.json --checkpoint new/folder",
    ):
        assert CliRunner().invoke(main, line, catch_exceptions=False).exit_code == 0
    assert dm.load("parts/m.json").n_samples_ == 200
    assert refused("update -k 1 far.csv -o far.csv")


@pytest.mark.parametrize(
    "opened",
    [
        lambda: ["far.csv", "rows.zarr"],
        lambda: dm.open("rows.zarr/x"),
        lambda: xr.open_zarr("rows.zarr").isel(row=slice(9)),
        lambda: xr.open_zarr("rows.zarr").x * 2,
        lambda: zarr.open("rows.zarr"),
        lambda: {"x": zarr.open("rows.zarr")["x"]},
        lambda: da.from_zarr("rows.zarr/x")[:9],
    ],
)
@pytest.mark.filterwarnings("ignore:.*Zarr (V3|format 3) specification")
def test_convert_spares_the_store_behind_an_object(opened):
    dm.convert(FRAME, "rows.zarr")
    with pytest.raises(dm.DataError, match="overwrite"):
        dm.convert(opened(), "rows.zarr")
    dm.convert(FRAME, "other.zarr")
    dm.convert(da.from_zarr("rows.zarr/x"), "other.zarr")


def test_a_report_spares_the_files_behind_lazy_frames():
    model = dm.GaussianMixture().fit(FRAME)
    FRAME.to_parquet("rows.parquet")
    for X, output in (
        (dd.read_csv("parts/*.csv"), "parts/b.csv"),
        (dd.read_parquet("rows.parquet"), "rows.parquet"),
    ):
        with pytest.raises(dm.DataError, match="overwrite"):
            dm.report(model, X, output)
        with pytest.raises(dm.DataError, match="overwrite"):
            dm.report(model, FRAME, output, sample_weight=X.x)
