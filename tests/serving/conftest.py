"""A model with every kind of column, and a real server for it on loopback."""

import re
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest

import daskmix as dm


@pytest.fixture(scope="package")
def table():
    rng, rows = np.random.default_rng(0), 1500
    high = rng.random(rows) < 0.4
    columns = {
        "spend": rng.normal(10 + 5 * high),
        "visits": rng.poisson(2 + 4 * high),
        "plan": np.where(rng.random(rows) < 0.2 + 0.6 * high, "<b>paid", "free"),
        "store": pd.Categorical(rng.choice([1, 2, 3], rows)),
        "age": rng.normal(40 + 5 * high, 10),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(9000, size=rows), "h"),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="package")
def model(table):
    families = {"spend": "gaussian", "visits": "poisson", "plan": "categorical"}
    model = dm.Mixture(families, 2, component_names=["low", "high"], init_params="kmeans")
    return model.fit(table, covariates=["store", dm.Spline("age", 2), "day"])


@pytest.fixture(scope="package")
def client(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("serving") / "model.json")
    limits = ["--max-bytes", "400000", "--max-rows", "2000"]
    command = [sys.executable, "-m", "daskmix", "serve", path, "--port", "0", *limits]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://[^/]+", process.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()
