import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from daskmix.cli.main import main
from tests.samples import three_blobs

FRAME = pd.DataFrame(three_blobs(apart=3)[0], columns=["a", "b", "c"]).assign(
    kind=["x", "y", "z"] * 300, n=np.arange(900) % 4
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_parquet("data.parquet")
    dm.convert("data.parquet", "data.zarr")
    return lambda line: CliRunner().invoke(main, line, catch_exceptions=False)


def test_fit_show_and_predict_agree_with_python(run):
    fit = run("fit data.zarr -k 3 -o m.json --features a,b --covariates kind,c --weights n --json")
    roles = {"features": ["a", "b"], "covariates": ["kind", "c"], "sample_weight": "n"}
    facts, model = json.loads(fit.stdout), dm.GaussianMixture(3).fit(FRAME, **roles)
    assert fit.exit_code == 0 and facts["converged"] and facts["resumed_from_pass"] == 0
    assert facts["log_likelihood"] == pytest.approx(model.log_likelihood_)
    assert run("show m.json").stdout.strip() == dm.load("m.json").summary()
    assert run("predict m.json data.zarr -o out.zarr").exit_code == 0
    results = xr.open_zarr("out.zarr", consolidated=False)
    assert_array_equal(results.label, model.predict(FRAME))
    assert_allclose(results.probability, model.predict_proba(FRAME), atol=1e-6)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit data.zarr -k 3 -o m.json --tol 0 --max-iter 2", 0, ""),
        ("fit data.zarr -k 2 -o m.json --family Poisson --features n", 0, ""),
        ("fit data.zarr -k 3 -o m.json --features a,b,c --max-iter 1", 3, "did not converge"),
        ("fit absent.zarr -k 3 -o m.json", 1, "absent.zarr"),
        ("fit data.zarr -k 3 -o m.json --features a,kind", 1, "'kind'"),
        ("fit data.zarr -k 2 -o m.json --family poisson", 1, "column 'a'"),
        ("fit data.zarr -k 3 -o no/m.json", 1, "folder"),
        ("fit data.parquet -k 3 -o data.parquet", 1, "overwrite the data"),
        ("show data.parquet", 1, "not a daskmix model"),
        ("posterior m.json data.zarr -o p.nc --level nan", 2, "between 0 and 1"),
        ("fit data.zarr -o m.json", 2, "-k"),
        ("fit data.zarr -k 3 -o m.json --covariance round", 2, "round"),
        ("fit data.zarr -k 3 -o m.json --family poisson --covariance diag", 2, "does not apply"),
    ],
)
def test_exit_statuses(run, tmp_path, line, status, message):
    result = run(line)
    assert result.exit_code == status and message in result.stderr
    assert (tmp_path / "m.json").exists() == (status in (0, 3))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "daskmix", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--covariates" in result.stdout and "numpy" not in result.stderr
