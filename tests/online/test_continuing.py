"""Every kind of model goes on from a fit, and from a file, as if it had never stopped."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskmix as dm
from tests.families.zoo import EVERY, as_input, rows_for
from tests.samples import three_blobs
from tests.test_manual import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KINDS = [
    *["VVV", "VII", "EVE", "ridge", "prior", "t free", "factors", "poisson", "exponential"],
    *["gamma", "categorical", "regression", "mixed", "noise"],
]


def estimator(kind):
    family = EVERY[kind]
    noise = kind == "noise"
    return dm.Mixture(family.inner if noise else family, 3, noise=noise, n_init=1, max_iter=4)


def fitted(kind, x):
    """From the true groups, with a few rows as any noise."""
    labels = np.arange(len(x)) % 3
    labels[: 10 * (kind == "noise")] = 3
    return estimator(kind).fit(x, init_labels=labels)


def data(kind, rows, gaps=False):
    return as_input(EVERY[kind], rows_for(EVERY[kind], rows, gaps)[0])


@pytest.mark.parametrize("kind", sorted({*KINDS} - {"VII", "ridge", "exponential"}))
def test_saving_or_pickling_in_mid_stream_changes_no_bit(kind, tmp_path):
    x = data(kind, 1500, gaps=True)
    model = estimator(kind).partial_fit(x[:1]).partial_fit(x[1:800]).partial_fit(x[800:900])
    model.save(tmp_path / "model.json")
    copies = dm.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))
    for number, each in enumerate((model, *copies)):
        each.partial_fit(x[900:901]).partial_fit(x[901:1400]).partial_fit(x[1400:])
        each.save(tmp_path / f"{number}.json")
    assert len({(tmp_path / f"{number}.json").read_bytes() for number in range(3)}) == 1
    assert model.n_samples_ + model.n_skipped_ == pytest.approx(1500)
    assert model.score(x) > fitted(kind, x).score(x) - 0.1


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_implies_its_own_statistics(kind):
    x = data(kind, 600)
    model = fitted(kind, x)
    before = model.score_samples(x)
    model.partial_fit(x[:1], sample_weight=[1e-9])
    assert_allclose(model.score_samples(x), before, atol=1e-5)


def test_a_long_stream_goes_on_from_a_file_through_thinning_and_a_late_group(tmp_path):
    rng = np.random.default_rng(0)
    batches = [
        pd.DataFrame({"a": rng.normal(centre, size=9000), "z": rng.random(9000), "g": level})
        for centre, level in [(0, "x")] * 4 + [(5, "x")] + [(12, "b")] * 2
    ]
    whole, stopped = (dm.GaussianMixture(3, n_init=1, max_iter=4) for _ in range(2))
    for batch in batches:
        for each in (whole, stopped):
            each.partial_fit(batch, covariates=[dm.Spline("z", 2), "g"], forgetting=1e5)
        stopped.save(tmp_path / "model.json")
        stopped = dm.load(tmp_path / "model.json")
    assert stopped.params_.identical(whole.params_) and stopped.summary() == whole.summary()
    assert_allclose(np.sort(whole.means_.ravel()), [0, 5, 12], atol=0.1)


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_one_component_ends_at_the_moments_of_all_rows(begin):
    x = np.random.default_rng(0).normal(size=(60_000, 3)) @ np.triu(np.ones((3, 3))) + 1e6
    model = getattr(dm.GaussianMixture(), begin)(x[:1000])
    model.partial_fit(x[1000:], batch_rows=7000)
    assert_allclose(model.means_[0], x.mean(axis=0), rtol=1e-13)
    assert_allclose(model.covariances_[0], np.cov(x.T, bias=True), rtol=1e-8)


def test_counts_with_a_column_of_zeros_go_on_from_a_fit():
    x = np.column_stack([np.arange(40) % 7, np.zeros(40)])
    model = dm.Mixture("poisson", 1).fit(x).partial_fit(x + np.array([2, 0]))
    assert_allclose(model.rates_[0], [x[:, 0].mean() + 1, 0], atol=1e-6)


def test_a_regression_may_name_its_response_with_every_batch():
    table = pd.DataFrame(three_blobs()[0], columns=["u", "y", "v"])
    model = dm.Mixture(dm.Regression(["u", "v"]), 1)
    for batch in (table[:300], table[300:]):
        model.partial_fit(batch, features=["y"])
    whole = dm.Mixture(dm.Regression(["u", "v"]), 1).fit(table, features=["y"])
    assert model.score(table) == pytest.approx(whole.score(table))


def test_a_gate_is_not_thrown_by_one_row():
    x, labels = three_blobs(3000)
    z = labels + np.random.default_rng(0).normal(size=len(x))
    model = dm.GaussianMixture(3).fit(x, covariates=z)
    before = model.gate_coefficients_
    assert_allclose(
        model.partial_fit(x[:1], covariates=z[:1]).gate_coefficients_, before, atol=0.02
    )


def test_a_file_of_the_first_format_goes_on():
    model = dm.load(ROOT / "tests" / "model" / "format1.json")
    rows, centre = model.n_samples_, model.preparation_.centre
    flights = pd.read_parquet(ROOT / "examples" / "data" / "flights.parquet").dropna()
    flights = flights[flights.carrier != "OO"].sample(20_000, random_state=0)
    before = model.score(flights)
    model.partial_fit(flights, batch_rows=5000)
    assert model.n_samples_ == pytest.approx(rows + 20_000) and model.score(flights) > before
    assert (model.preparation_.centre == centre).all() and model.means_[0, 0] < model.means_[1, 0]
