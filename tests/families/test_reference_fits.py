"""Fits of real data agree with answers that were found without daskmix."""

import dask.array as da
import numpy as np
import pytest

import daskmix as dm
from daskmix.families.student import StudentT
from tests.reference import cases, table

KINDS = (
    "structure",
    "weighted",
    "prior",
    "missing",
    "poisson",
    "exponential",
    "gamma",
    "student_t",
    "noise",
    "regression",
)


def estimator(case, **options):
    family = case["family"]
    if family == "gaussian":
        prior = {"prior": "default"} if case["kind"] == "prior" else {}
        family = dm.Gaussian(case["structure"], **prior)
    elif family == "student_t":
        df = case["fixed_df"] if case["df_mode"] == "fixed" else case["df_mode"]
        family = StudentT(df, case["structure"] or "full")
    elif family == "regression":
        family = dm.Regression([1], shared_variance=case["structure"] == "E")
    return dm.Mixture(family, case["K"], noise=case["kind"] == "noise", **options)


def tolerance(case):
    """A posterior mode is no maximum of the likelihood, which therefore settles more slowly."""
    return 1e-13 if case["kind"] == "prior" else 1e-9


def fit(case, model, wrap=np.asarray):
    data = table(case["data"])
    weights = case["weight_column"] and data[case["weight_column"]].to_numpy()
    x = wrap(data[case["columns"] + case.get("covariates", [])].to_numpy(float))
    return model.fit(x, sample_weight=weights, init_labels=np.array(case["start_labels"]))


def assert_parameters(model, expected, tolerance):
    for name, values in expected.items():
        found = model.params_[name].values.reshape(np.shape(values))
        np.testing.assert_allclose(found, values, atol=tolerance * np.abs(values).max())


@pytest.mark.parametrize("algorithm", ["auto", "em"])
@pytest.mark.parametrize("case", cases(*KINDS))
def test_reaches_the_reference_maximum(case, algorithm):
    model = fit(case, estimator(case, algorithm=algorithm, tol=tolerance(case), max_iter=20_000))
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(case["loglik"], abs=1e-6, rel=0)
    assert model.n_parameters_ == case["n_params"]
    assert_parameters(model, case["params"], 1e-3)


@pytest.mark.parametrize("case", cases(*KINDS))
def test_chunked_input_reaches_it_too(case):
    model = estimator(case, tol=tolerance(case))
    fit(case, model, lambda x: da.from_array(x, chunks=(len(x) // 3, 1)))
    assert model.log_likelihood_ == pytest.approx(case["loglik"], abs=1e-6, rel=0)


@pytest.mark.parametrize("case", cases(*KINDS))
def test_a_partition_gives_the_reference_first_step(case):
    model = fit(case, estimator(case, max_iter=0))
    assert model.log_likelihood_ == pytest.approx(case["first_step"]["loglik"], abs=1e-4, rel=0)
