"""Fitted attributes can be found and read, and an edit is never silently lost."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.base import clone

import daskmix as dm
from tests.samples import three_blobs

X, LABELS = three_blobs(apart=3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(n=LABELS)
STANDARD = dm.Preparation(standardize=True)
MODELS = {
    "gated": lambda: dm.GaussianMixture(2, noise=True, preparation=STANDARD).fit(
        FRAME, features=["a", "b"], covariates="c"
    ),
    "bayesian": lambda: dm.BayesianGaussianMixture(2).fit(X),
    "mixed": lambda: dm.Mixture({"a": "gaussian", "b": "student_t", "n": "poisson"}, 2).fit(FRAME),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_listed_attribute_refuses_changes_and_names_the_remedy(name):
    model = MODELS[name]()
    names = {each for each in dir(model) if each.endswith("_") and not each.startswith("_")}
    assert {"converged_", "weights_", *(f"{each}_" for each in model.params_)} <= names
    for each in names - {"fitted_"}:
        value = getattr(model, each)
        with pytest.raises(AttributeError, match="from_parameters"):
            setattr(model, each, value)
        if isinstance(value, np.ndarray):
            with pytest.raises(ValueError, match="from_parameters"):
                value[...] = value
    for values in model.params_.values():
        with pytest.raises(ValueError, match=r"read-only|copy"):
            values[...] = 0


def test_every_way_to_edit_in_place_is_refused_and_copies_are_plain():
    model = MODELS["gated"]()
    for edit in [
        lambda: model.means_[0].__iadd__(1),
        lambda: model.means_.T.fill(0),
        lambda: model.weights_.sort(),
        lambda: np.add.at(model.weights_, 0, 1),
        lambda: model.preparation_.scale.__imul__(2),
    ]:
        with pytest.raises(ValueError, match="from_parameters"):
            edit()
    means = model.means_
    for own in (means.copy(), means + 0, pickle.loads(pickle.dumps(means))):
        own[0] = 0
        assert type(own) is np.ndarray
    copy.deepcopy(means)[0] = means[[1, 0]][0] = means.astype(np.float32)[0] = 0
    assert repr(means).startswith("array(") and isinstance(means.sum(), float)


@pytest.mark.parametrize("name", ["weights_", "means_", "covariances_", "precisions_cholesky_"])
def test_an_unfitted_estimator_refuses_parameters_too(name):
    with pytest.raises(AttributeError, match="from_parameters"):
        setattr(dm.GaussianMixture(2), name, np.ones(2))


def test_a_subclass_keeps_attributes_of_its_own():
    class Scored(dm.GaussianMixture):
        def fit(self, X, y=None):
            self.bic_ = super().fit(X).bic(X)
            return self

    assert Scored(2).fit(X).fit(X).bic_ > 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("verbose", [0, True, 2])
def test_verbose_prints_what_scikit_learn_does(verbose, capsys):
    def printed(kind, **more):
        kind(n_components=3, tol=0, max_iter=7, verbose=verbose, verbose_interval=3, **more).fit(X)
        lines = capsys.readouterr().out.splitlines()
        return [[word for word in line.split() if "." not in word] for line in lines]

    expected = printed(mixture.GaussianMixture)
    assert printed(dm.GaussianMixture) == printed(dm.Mixture, family="student_t") == expected
    assert printed(dm.BayesianGaussianMixture, algorithm="em", init_params="kmeans") == expected


def test_lower_bounds_are_the_mean_log_likelihood_after_each_iteration():
    def fitted(steps):
        return dm.GaussianMixture(3, algorithm="em", tol=0, max_iter=steps, means_init=X[:3]).fit(X)

    assert_allclose(fitted(3).lower_bounds_, [fitted(steps).score(X) for steps in (1, 2, 3)])
    pruned = dm.GaussianMixture(5, min_weight=0.2).fit(X)
    assert pruned.lower_bounds_[-1] == pytest.approx(pruned.lower_bound_, rel=1e-12)


def test_calls_of_sample_continue_one_stream(tmp_path):
    def two_calls(model):
        return np.vstack([model.sample(50)[0], model.sample(50)[0]])

    model = dm.GaussianMixture(3).fit(X)
    rows = two_calls(model)
    assert len(np.unique(rows)) == rows.size
    twin = copy.deepcopy(model)
    assert_array_equal(model.sample(5, random_state=3)[0], model.sample(5, random_state=3)[0])
    assert_array_equal(later := two_calls(model), two_calls(twin))
    assert not np.isin(later, rows).any()
    model.save(tmp_path / "model.json")
    for again in (dm.load(tmp_path / "model.json"), clone(model).fit(X), model.fit(X)):
        assert_array_equal(two_calls(again), rows)


@pytest.mark.parametrize("name", MODELS)
def test_params_are_an_ordinary_dataset(name, tmp_path):
    params = MODELS[name]().params_
    variables = {key: (each.dims, np.array(each)) for key, each in params.items()}
    plain = xr.Dataset(variables, params.coords, params.attrs)
    xr.testing.assert_allclose(params, plain)
    xr.testing.assert_identical(plain, params)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(params)), plain)
    xr.testing.assert_identical(xr.concat([params, plain], "run").isel(run=0), plain)
    params.to_netcdf(tmp_path / "params.nc")
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "params.nc"), plain)
    params.copy(deep=True)["weights"][0] = 0
