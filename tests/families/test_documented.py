"""The examples of a family and of a gate give the results that their data imply."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import daskmix as dm

DOCS = Path(__file__).parents[2] / "docs" / "how-to"


def run(page):
    names = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


def test_the_documented_family_fits_saves_and_takes_missing_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run("add-a-family.md")
    x, model = names["x"], names["loaded"]
    means, sds = model.log_means_.ravel(), np.sqrt(model.log_variances_.ravel())
    np.testing.assert_allclose([means, sds], [[0, 3], [0.5, 0.3]], atol=0.05)
    densities = stats.lognorm(sds, scale=np.exp(means)).pdf(x[:, None]) @ model.weights_
    np.testing.assert_allclose(model.score_samples(x), np.log(densities), atol=1e-10)

    holed = np.column_stack([x, model.sample(len(x))[0]])
    holed[::3, 1] = np.nan
    one = dm.Mixture(model.family, tol=1e-9).fit(holed)
    np.testing.assert_allclose(one.log_means_[0], np.nanmean(np.log(holed), axis=0))


def test_the_documented_gate_finds_its_slope():
    model = run("use-covariates.md")["model"]
    assert model.gate_coefficients_[1, 1] == pytest.approx(1 / 8, abs=0.01)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("example")):
        return run("add-a-family.md")


def test_the_documented_logistic_family_finds_scipys_estimates(example):
    x = np.random.default_rng(0).logistic(3, 2, 2000)
    model = dm.Mixture(example["Logistic"](), tol=1e-9).fit(x)
    found = model.locations_.item(), model.scales_.item()
    np.testing.assert_allclose(found, stats.logistic.fit(x), rtol=1e-4)
    np.testing.assert_allclose(model.score_samples(x), stats.logistic(*found).logpdf(x))


def test_a_family_may_have_the_name_of_the_gate_beside_it(example, tmp_path):
    kind, x = example["Logistic"], example["values"]
    ages = np.random.default_rng(0).normal(x, 8)
    model = dm.Mixture(kind(), 2, gate=dm.Logistic(l2=2)).fit(x, covariates=ages)
    model.save(path := tmp_path / "model.json")
    loaded = dm.load(path, families=[kind])
    assert loaded.fitted_.parts == (loaded.gate, loaded.family) == (dm.Logistic(l2=2), kind())
    with pytest.raises(dm.DataError, match="'Logistic', which is not built in"):
        dm.load(path)
