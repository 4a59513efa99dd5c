"""Analyses read the arguments that an estimator has now, which are also those that it saves."""

import numpy as np
import pytest

import daskmix as dm

X = np.random.default_rng(0).normal([0, 5], size=(150, 2)).reshape(-1, 1)


@pytest.mark.filterwarnings("ignore:.*chains")
def test_a_posterior_takes_the_prior_of_a_gate_that_was_set_after_the_fit(tmp_path):
    model = dm.GaussianMixture(2).fit(X).set_params(gate=dm.Dirichlet(7))
    model.save(tmp_path / "model.json")
    for each in (model, dm.load(tmp_path / "model.json"), tmp_path / "model.json"):
        found = dm.sample_posterior(each, X, draws=4, chains=1, warmup=0)
        assert found.posterior.attrs["prior_concentration"] == 7


def test_the_refits_of_drift_have_the_arguments_that_were_set_after_the_fit():
    model = dm.GaussianMixture(2).fit(X).set_params(warm_start=True)
    (refitted,) = dm.drift(model, X, refit="all").models.values()
    assert refitted.warm_start
