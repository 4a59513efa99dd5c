"""The examples of a family and of a gate give the results that their data imply."""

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
