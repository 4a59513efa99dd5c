import json

import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose

import daskmix as dm
from daskmix.cli.main import main
from tests.samples import three_blobs

FRAME = pd.DataFrame(three_blobs(apart=6)[0], columns=["a", "b", "c"]).assign(n=[1, 2] * 450)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_parquet("data.parquet")
    return lambda line: CliRunner().invoke(main, line, catch_exceptions=False)


def test_a_bayesian_fit_and_its_posterior_agree_with_python(run):
    priors = "--weight-prior dirichlet_distribution --concentration 0.01 --mean-prior 1,2,3"
    fit = run(f"fit data.parquet -k 6 --bayesian {priors} --weights n -o m.json --json")
    model = dm.BayesianGaussianMixture(
        6,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=0.01,
        mean_prior=[1, 2, 3],
    ).fit(FRAME, sample_weight="n")
    facts = json.loads(fit.stdout)
    assert fit.exit_code == 0 and facts["n_active"] == 3
    assert facts["lower_bound"] == pytest.approx(model.lower_bound_)
    assert run("show m.json").stdout.strip() == dm.load("m.json").summary()

    with pytest.warns(UserWarning, match="have not mixed"):
        expected = dm.sample_posterior(model, FRAME, draws=10, warmup=2).posterior
    for _ in range(2):  # the second store replaces the first
        drawn = run("posterior m.json data.parquet -o draws.zarr --draws 10 --warmup 2 --json")
        assert drawn.exit_code == 3 and json.loads(drawn.stdout)["n_samples"] == 1350
    saved = xr.open_zarr("draws.zarr", group="posterior", consolidated=False)
    assert_allclose(saved.means, expected.means, atol=1e-4)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("fit data.parquet -k 2 -o m.json --bayesian --noise", "--noise"),
        ("fit data.parquet -k 2 -o m.json --bayesian --family poisson", "--family"),
        ("fit data.parquet -k 2 -o m.json --bayesian --covariates a", "covariates"),
        ("fit data.parquet -k 2 -o m.json --bayesian --covariance VEV", "VEV"),
        ("fit data.parquet -k 2 -o m.json --mean-prior 1", "needs --bayesian"),
        ("posterior m.json data.parquet -o draws.csv", ".nc or .zarr"),
        ("posterior m.json data.zarr -o data.zarr", "overwrite the input"),
    ],
)
def test_wrong_options_are_named(run, line, named):
    result = run(line)
    assert result.exit_code in (1, 2) and named in result.stderr
