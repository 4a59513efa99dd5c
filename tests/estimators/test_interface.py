import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskmix as dm
from tests.samples import three_blobs

X, LABELS = three_blobs(apart=6)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"], index=np.arange(len(X)) * 3)


def exceptions(estimator):
    declared = {"check_fit1d": "a one-dimensional array is one feature"}
    if estimator.n_components > 1:
        reason = "15 rows of 30 features have no one best split"
        declared["check_sample_weight_equivalence_on_dense_data"] = reason
    return declared


@pytest.mark.filterwarnings("ignore:the model has too many")
@parametrize_with_checks(
    [dm.GaussianMixture(), dm.GaussianMixture(2), dm.Mixture("gaussian")],
    expected_failed_checks=exceptions,
)
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


def test_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), dm.GaussianMixture()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2, 3]}, cv=3).fit(FRAME)
    assert search.best_params_ == {"gaussianmixture__n_components": 3}
    assert_allclose(search.transform(FRAME).sum(axis=1), 1)
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(FRAME), search.predict(FRAME))


def test_a_weight_of_two_is_a_repeated_row():
    weights = np.arange(len(X)) % 3
    weighted = dm.GaussianMixture(3, tol=1e-9).fit(X, sample_weight=weights)
    repeated = dm.GaussianMixture(3, tol=1e-9).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.covariances_, repeated.covariances_, atol=1e-6)
    assert weighted.n_samples_ == repeated.n_samples_
    for name in ("score", "aic", "bic", "icl"):
        expected = getattr(repeated, name)(X.repeat(weights, axis=0))
        assert getattr(weighted, name)(X, sample_weight=weights) == pytest.approx(expected)


def test_icl_adds_the_cost_of_hard_labels_to_bic():
    model = dm.GaussianMixture(3).fit(x := three_blobs(apart=3)[0])
    best = model.predict_proba(x).max(axis=1)
    assert model.icl(x) == pytest.approx(model.bic(x) - 2 * np.log(best).sum())
    assert_allclose(model.uncertainty(x), 1 - best)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical", "tied"])
def test_min_eigenvalue_is_a_floor_and_nothing_more(covariance_type):
    x = X * [1, 0.1, 0.1]
    free, floored = (
        np.linalg.eigvalsh(
            dm.GaussianMixture(covariance_type=covariance_type, min_eigenvalue=least)
            .fit(x)
            .params_.covariances
        )
        for least in (None, 3.0)
    )
    assert_allclose(floored, np.maximum(free, 3.0))


def test_samples_follow_the_model():
    model = dm.GaussianMixture(3).fit(X @ [[1, 0.5, 0], [0, 1, 0.7], [0, 0, 1]])
    draws, labels = model.sample(90_000)
    assert_allclose(np.bincount(labels) / len(labels), model.weights_, atol=0.01)
    for k in range(3):
        assert_allclose(draws[labels == k].mean(axis=0), model.means_[k], atol=0.04)
        assert_allclose(np.cov(draws[labels == k].T), model.covariances_[k], atol=0.06)


def test_rows_with_no_data_are_counted_and_labelled_minus_one():
    frame = FRAME.assign(z=X[:, 0] + X[::-1, 1], w=1.0)
    frame.iloc[0, :3] = frame.iloc[1, 3] = frame.iloc[2, 4] = np.nan
    model = dm.GaussianMixture(3).fit(frame, covariates="z", sample_weight="w")
    assert (model.n_samples_, model.n_skipped_) == (len(X) - 3, 3)
    assert "3 more skipped" in model.summary()
    labels = model.predict(frame.drop(columns="w"))
    assert labels.index.equals(frame.index) and (labels < 0).tolist()[:4] == [
        True,
        True,
        False,
        False,
    ]
    assert model.predict_proba(frame).iloc[:2].isna().all(axis=None)


def changed(row, column, value):
    frame = FRAME.astype(object if isinstance(value, str) else float)
    frame.iloc[row, column] = value
    return frame


@pytest.mark.parametrize(
    ("data", "roles", "message"),
    [
        (changed(412, 1, np.inf), {}, "column 'b' is infinite at row 412; replace it with NaN"),
        (changed(7, 2, 1e200), {}, "column 'c' is too large .* at row 7"),
        (changed(5, 0, "n/a?"), {"features": ["a", "b"]}, "'a'.*row 5"),
        (FRAME.assign(b=np.nan), {}, "column 'b' has no values"),
        (X[:0], {}, "0 sample|no rows"),
        (X[:2], {}, "n_components=3 is more than the rows"),
        (X * np.nan, {}, "none of the 900 rows can be used"),
        (
            X,
            {"sample_weight": 1 - 2 * (np.arange(900) == 33)},
            r"weight is negative \(-1\) at row 33",
        ),
        (X, {"covariates": X[:10]}, "10.*900|900.*10"),
        (
            FRAME,
            {"covariates": changed(9, 0, -np.inf)[["a"]]},
            "covariate 'a' is infinite at row 9",
        ),
        (X, {"init_labels": LABELS % 2}, "init_labels has 2 different labels"),
        ("nowhere.zarr", {}, "nowhere.zarr"),
    ],
)
def test_bad_data_are_refused_by_cause_and_place(data, roles, message):
    with pytest.raises(dm.DataError, match=message):
        dm.GaussianMixture(3).fit(data, **roles)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 0},
        {"covariance_type": "round"},
        {"reg_covar": -1},
        {"tol": float("nan")},
        {"max_iter": 2.5},
        {"init_params": "best"},
        {"min_weight": 1},
        {"gate": "logistic"},
        {"random_state": "a"},
    ],
)
def test_bad_settings_are_refused_before_data_are_read(settings):
    with pytest.raises(ValueError, match=f"^{next(iter(settings))} must be"):
        dm.GaussianMixture(**settings).fit("nowhere.zarr")


def test_other_features_at_prediction_are_refused():
    model = dm.GaussianMixture(3).fit(FRAME)
    assert_array_equal(model.predict(FRAME[["c", "a", "b"]]), model.predict(FRAME))
    with pytest.raises(dm.DataError, match="'b'"):
        model.predict(FRAME.rename(columns={"b": "other"}))
    with pytest.raises(dm.DataError, match="2 features"):
        model.predict(X[:, :2])


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "VEV", "EVE"])
@pytest.mark.parametrize("noise", [False, True])
def test_a_whole_start_owes_nothing_to_a_column_that_few_rows_have(covariance_type, noise):
    own = dm.GaussianMixture(3, covariance_type=covariance_type).fit(X)
    start = {
        f"{name}_init": getattr(own, f"{name}_") for name in ("weights", "means", "precisions")
    }
    x = np.tile(X, (20_000 // len(X), 1))
    x[8:, 2] = np.nan
    model = dm.GaussianMixture(3, covariance_type=covariance_type, noise=noise, max_iter=0, **start)
    model.fit(x)
    assert_allclose(model.weights_ / model.weights_.sum(), own.weights_)
    assert_allclose(model.means_, own.means_)
    assert_allclose(model.covariances_, own.covariances_, atol=1e-9)


def test_a_subclass_fits_and_is_saved_as_its_base(tmp_path):
    class Tight(dm.GaussianMixture):
        def __init__(self, size=3, **options):
            super().__init__(size, tol=1e-6, **options)

    model = Tight(covariance_type="diag").fit(X)
    model.save(tmp_path / "model.json")
    loaded = dm.load(tmp_path / "model.json")
    assert (type(loaded), loaded.tol, loaded.n_components) == (dm.GaussianMixture, 1e-6, 3)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
