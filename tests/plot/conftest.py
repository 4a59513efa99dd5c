"""Axes that need no screen, a count of the passes, and a model whose names are awkward."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import daskmix as dm
from daskmix.engine.passes import SourceEngine


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def passes(monkeypatch):
    made, fold = [], SourceEngine.fold
    monkeypatch.setattr(SourceEngine, "fold", lambda *given: made.append(1) or fold(*given))
    return made


@pytest.fixture(scope="session")
def awkward():
    """A model and its table. Each name would break mathtext, a legend or a page that obeyed it."""
    rng = np.random.default_rng(0)
    late = rng.random(400) < 0.4
    table = pd.DataFrame(
        {
            "$x_1$ <b>": rng.normal(5 * late),
            r"$\nosuch$ </text><script>document.title=1</script>": rng.normal(3 * late),
            '"><img src=probe> 価格': np.where(rng.random(400) < 0.3 + 0.4 * late, "$^$", "<i>&"),
        }
    )
    model = dm.GaussianMixture(2, component_names=["_<u>first", "$^^$ {{ 7 * 7 }}"])
    return model.fit(table, covariates=[table.columns[2]]), table
