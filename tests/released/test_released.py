"""What a released version stored opens whole."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskmix as dm
from daskmix.families.independent import Independent

RELEASED = Path(__file__).parent / "9b60574"
TABLE = pd.read_csv(RELEASED / "table.csv")
DENSITIES = pd.read_csv(RELEASED / "log_densities.csv")


@dataclass(frozen=True)
class LogNormal(Independent):
    """A user's family, as the released manual has it."""

    names = ("log_means", "log_variances")
    support = "above zero"

    def allows(self, x):
        return x > 0

    def sufficient(self, x, xp):
        logs = xp.log(x)
        return [logs, logs * logs]

    def log_base(self, x, xp):
        return -xp.log(x)

    def natural(self, m, v):
        return [-0.5 * (m * m / v + np.log(2 * np.pi * v)), m / v, -0.5 / v]

    def estimate(self, logs, squares, least):
        m = np.clip(logs, -100, 100)
        floor = np.clip(least * np.exp(-2 * m), 1e-10, 1e-4)
        return [m, np.clip(squares - m * m, floor, 100)]

    def moments(self, m, v):
        means = np.exp(m + v / 2)
        return means, means**2 * np.expm1(v)

    def draw(self, m, v, rng, size):
        return rng.lognormal(m, np.sqrt(v), size)


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))


def load(name):
    return dm.load(f"models/{name}.json", families=[LogNormal])


@pytest.mark.parametrize("name", DENSITIES)
@pytest.mark.parametrize("data", [TABLE, "table.csv", "table.zarr"], ids=["frame", "csv", "zarr"])
def test_a_model_gives_its_densities(name, data):
    np.testing.assert_allclose(load(name).score_samples(data), DENSITIES[name], rtol=1e-9)


@pytest.mark.parametrize("name", DENSITIES)
def test_a_model_is_the_same_once_saved_again(name):
    model = load(name)
    model.save(f"models/{name}.json")
    assert load(name).summary() == model.summary()
    np.testing.assert_array_equal(load(name).score_samples(TABLE), model.score_samples(TABLE))


@pytest.mark.parametrize("name", DENSITIES)
def test_a_model_can_be_refitted_from_where_it_is(name):
    model = load(name)
    before = model.score(TABLE)
    assert model.set_params(warm_start=True).fit(TABLE).score(TABLE) > before - 0.01


def test_a_model_of_some_columns_of_an_array_is_refitted_to_those_columns():
    x = TABLE[["c", "a", "b"]].to_numpy()
    model = dm.load(RELEASED.parent / "models" / "some_columns.json")
    before = model.score(x)
    model.set_params(warm_start=True).fit(x, features=[1, 2])
    assert model.score(x) == pytest.approx(before, abs=0.01)


def test_a_stream_goes_on_from_its_rows(recwarn):
    model = load("stream")
    assert model.n_samples_ == 300
    assert model.partial_fit(TABLE[300:]).n_samples_ == len(TABLE)
    assert not recwarn


def test_a_store_has_the_values_and_levels_of_its_table():
    families = {
        name: "gaussian" if TABLE[name].dtype.kind in "if" else "categorical" for name in TABLE
    }
    stored, read = (dm.Mixture(families).fit(data) for data in ("table.zarr", TABLE))
    assert stored.summary() == read.summary()
    assert stored.log_likelihood_ == pytest.approx(read.log_likelihood_, rel=1e-12)


def test_an_interrupted_fit_resumes():
    model = dm.GaussianMixture(3, algorithm="em", init_params="kmeans", checkpoint="checkpoints")
    model.fit("table.csv", features=["a", "b", "c"])
    assert model.resumed_from_pass_ > 0
    assert model.log_likelihood_ == pytest.approx(-2026.955, abs=1e-3)
