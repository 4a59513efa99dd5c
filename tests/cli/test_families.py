"""Each model that the flags describe is the one that Python fits."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskmix as dm
from daskmix.cli.main import main
from daskmix.families import BUILT_IN

KIND = np.arange(300) % 2
TABLE = pd.DataFrame(
    np.random.default_rng(0).normal(4 * KIND, 1, (3, 300)).T, columns=["a", "b", "c"]
).assign(kind=np.array(["x", "y"])[KIND])


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_parquet("x.parquet")
    return lambda line: CliRunner().invoke(main, line, catch_exceptions=False)


@pytest.mark.parametrize(
    ("flags", "family", "options", "roles"),
    [
        ("--family student_t --df shared", dm.StudentT("shared"), {}, {}),
        ("--family factor_analyzer --n-factors 2", dm.FactorAnalyzer(2), {}, {}),
        ("--prior default --noise", dm.Gaussian(prior="default"), {"noise": True}, {}),
        ("--hypervolume 900", "gaussian", {"noise": 900}, {}),
        ("--concentration 50", "gaussian", {"gate": dm.Dirichlet(50)}, {}),
        ("--min-separation 5 --features a", dm.Gaussian(min_separation=5), {}, {"features": "a"}),
        ("--known-labels kind", "gaussian", {}, {"known_labels": "kind"}),
        (
            "--init-labels kind --fixed means",
            "gaussian",
            {"fixed": "means"},
            {"init_labels": "kind"},
        ),
        (
            "--family regression --predictors b,c --shared-variance",
            dm.Regression(["b", "c"], True),
            {},
            {},
        ),
        (
            "--family gaussian:a,b --family categorical:kind",
            {("a", "b"): "gaussian", "kind": "categorical"},
            {},
            {},
        ),
    ],
)
def test_flags_give_the_same_fit(run, flags, family, options, roles):
    found = json.loads(run(f"fit x.parquet -k 2 -o m.json --json {flags}").stdout)
    expected = dm.Mixture(family, 2, **options).fit(TABLE, **roles)
    assert found["log_likelihood"] == pytest.approx(expected.log_likelihood_, abs=1e-3)
    assert found["n_parameters"] == expected.n_parameters_


def test_names_label_the_written_probabilities(run):
    run("fit x.parquet -k 2 -o m.json --names low,high --noise")
    run("predict m.json x.parquet -o out.csv --results probability")
    assert list(pd.read_csv("out.csv")) == [f"probability_{n}" for n in ("low", "high", "noise")]


def test_the_help_names_every_built_in_family():
    text = CliRunner().invoke(main, ["fit", "--help"]).output
    assert ", ".join(BUILT_IN) in " ".join(text.split())
