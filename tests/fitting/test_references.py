"""Fits reach the maxima that other software found."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture as Theirs

import daskmix as dm
from tests.reference import CASES, cases, table
from tests.samples import three_blobs


@pytest.mark.parametrize("algorithm", ["auto", "em"])
@pytest.mark.parametrize("case", cases("gated", "poisson"))
def test_reaches_the_reference_maximum(case, algorithm):
    gate = dm.Logistic(l2=0) if case.get("covariates") else None
    settings = {"gate": gate, "algorithm": algorithm, "tol": 1e-7, "max_iter": 5000}
    model = dm.Mixture(case["family"], case["K"], **settings).fit(
        table(case["data"]),
        features=case["columns"],
        covariates=case.get("covariates"),
        sample_weight=case["weight_column"],
        init_labels=case["start_labels"],
    )
    assert model.converged_ and model.n_parameters_ == case["n_params"]
    assert model.log_likelihood_ == pytest.approx(case["loglik"], abs=1e-6)
    for name, expected in case["params"].items():
        found = model.params_[name].to_numpy().ravel()
        assert_allclose(found, np.ravel(expected), atol=3e-3 * np.abs(expected).max())
    if "design" in case:
        assert model.params_.covariate.to_numpy().tolist() == case["design"]


@pytest.mark.parametrize("start", ["labels", "search"])
def test_the_death_notices_take_under_100_passes(start):
    case = CASES["poisson_death_notices_K2"]
    model = dm.Mixture(dm.Poisson(), 2, tol=1e-6).fit(
        table(case["data"]),
        sample_weight=case["weight_column"],
        init_labels=case["start_labels"] if start == "labels" else None,
    )
    assert model.log_likelihood_ == pytest.approx(case["loglik"], abs=1e-6)
    assert model.n_passes_ < 100


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("reg_covar", [0, 1e-6, 0.3])
@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical", "tied"])
def test_textbook_em_matches_scikit_learn_step_for_step(covariance_type, reg_covar):
    x, _ = three_blobs(apart=2.5)
    common = {"covariance_type": covariance_type, "reg_covar": reg_covar, "tol": 0}
    start = Theirs(3, max_iter=1, random_state=0, **common).fit(x)
    common |= {
        f"{name}_init": getattr(start, f"{name}_") for name in ("weights", "means", "precisions")
    }
    theirs = Theirs(3, max_iter=15, **common).fit(x)
    ours = dm.GaussianMixture(3, max_iter=15, algorithm="em", **common).fit(da.from_array(x, 250))
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=0, atol=1e-10, strict=True)
    for method in ("predict", "predict_proba", "score_samples", "score", "aic", "bic"):
        assert_allclose(getattr(ours, method)(x), getattr(theirs, method)(x), rtol=0, atol=1e-9)
    assert (ours.n_iter_, ours.n_passes_) == (15, 17)


@pytest.mark.parametrize("reg_covar", [1e-6, 0.3])
def test_acceleration_ends_at_scikit_learns_fixed_point_under_a_ridge(reg_covar):
    x, _ = three_blobs(apart=3)
    ours = dm.GaussianMixture(3, reg_covar=reg_covar, tol=1e-9).fit(x)
    theirs = Theirs(3, reg_covar=reg_covar, tol=1e-15, max_iter=5000, means_init=ours.means_).fit(x)
    assert ours.converged_
    assert_allclose(ours.means_, theirs.means_, atol=1e-4)
