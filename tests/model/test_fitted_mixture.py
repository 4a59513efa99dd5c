"""One fitted model serves the estimators, the command line and the analyses."""

import copy
import pickle
import subprocess
import sys
from dataclasses import MISSING
from inspect import signature

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import daskmix as dm
from daskmix.model.arguments import ARGUMENT_CLASSES
from daskmix.model.fitted import FittedMixture
from daskmix.online.updates import Updater
from tests.samples import three_blobs

X, LABELS = three_blobs(apart=3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(n=LABELS)


@pytest.mark.parametrize("name", ARGUMENT_CLASSES)
def test_a_constructor_and_its_arguments_have_the_same_defaults(name):
    given = signature(getattr(dm, name)).parameters
    defaults = {key: MISSING if p.default is p.empty else p.default for key, p in given.items()}
    assert defaults == ARGUMENT_CLASSES[name].defaults()


def test_an_analysis_takes_an_estimator_its_fit_or_its_file(tmp_path):
    model = dm.GaussianMixture(3).fit(FRAME, features=["a", "b"])
    model.save(path := tmp_path / "model.json")
    forms = model, model.fitted_, path
    assert len({repr(dm.profile(each, FRAME)) for each in forms}) == 1
    refits = [next(iter(dm.drift(each, FRAME, refit="all").models.values())) for each in forms]
    assert [*map(type, refits)] == [dm.GaussianMixture, FittedMixture, dm.GaussianMixture]
    with pytest.raises(NotFittedError):
        dm.profile(dm.GaussianMixture(3), FRAME)


def test_names_given_after_the_fit_reach_the_fitted_model():
    model = dm.GaussianMixture(3).fit(X).set_params(component_names=["x", "y", "z"], tol=5)
    assert model.fitted_.labels == ["x", "y", "z"] and model.fitted_.arguments.tol == "auto"


def test_attributes_follow_the_latest_fit_and_stay_read_only_in_copies():
    model = dm.Mixture("gaussian", 2, noise=True).fit(FRAME, features=["a"])
    assert {"means_", "noise_weight_", "feature_names_in_"} <= vars(model).keys()
    model.set_params(family="poisson", noise=False).fit(LABELS)
    assert not {"means_", "noise_weight_", "feature_names_in_"} & set(dir(model))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="from_parameters"):
            twin.rates_[0] = 1


def test_the_bayesian_estimator_is_a_mixture_without_what_it_cannot_do():
    model = dm.BayesianGaussianMixture()
    assert isinstance(model, dm.Mixture)
    assert not hasattr(model, "partial_fit") and not hasattr(model, "from_parameters")


@pytest.mark.parametrize(
    ("quantiles", "curves"),
    [
        ((0.05, 0.99), [dm.Spline("c", 2), dm.Spline("n", 5), dm.Periodic("b", 7, 1)]),
        ((0.01, 0.99), [dm.Spline("c", 3), dm.Spline("n", 5), dm.Periodic("b", 7, 1)]),
        ((0.01, 0.99), [dm.Spline("c", 2), dm.Spline("n", 5), dm.Periodic("b", 8, 1)]),
    ],
)
def test_a_warm_start_refuses_an_encoding_that_it_would_ignore(quantiles, curves, tmp_path):
    same = {"covariates": [dm.Spline("c", 2), dm.Spline("n", 5), dm.Periodic("b", 7, 1)]}
    model = dm.GaussianMixture(2, preparation=dm.Preparation((0.01, 0.99)), warm_start=True, tol=1)
    model.fit(FRAME, **same).save(tmp_path / "model.json")
    for each in (model, dm.load(tmp_path / "model.json")):
        each.fit(FRAME, **same).set_params(preparation=dm.Preparation(quantiles))
        with pytest.raises(ValueError, match="warm_start keeps"):
            each.fit(FRAME, covariates=curves)


def test_partial_fit_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    def updated(**arguments):
        return dm.GaussianMixture(3, **arguments).partial_fit(X, batch_rows=len(X) // 6)

    advanced, calls, expected = Updater._advance, [], updated()

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return advanced(*arguments)

    monkeypatch.setattr(Updater, "_advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        updated(checkpoint=tmp_path)
    resumed = updated(checkpoint=tmp_path)
    assert resumed.resumed_from_pass_ and not list(tmp_path.iterdir())
    assert_array_equal(resumed.means_, expected.means_)


def test_the_command_line_never_imports_scikit_learn(tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet")
    commands = [
        "fit t.parquet --features a,b -k 3 --max-iter 1 --algorithm em --init random -o m.json",
        "select t.parquet --features a,b -k 1-2",
        "errors m.json t.parquet",
        "drift m.json t.parquet",
        "update m.json t.parquet -o n.json",
    ]
    program = (
        "import sys; from click.testing import CliRunner; from daskmix.cli.main import main\n"
        f"print([CliRunner().invoke(main, each).exit_code in (0, 3, 4) for each in {commands}])\n"
        "print('sklearn' in sys.modules)"
    )
    found = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert found.splitlines() == [str([True] * len(commands)), "False"]


@pytest.mark.parametrize(("total", "shown"), [(77_600.1728375, "77,600"), (12.3456789, "12.35")])
def test_the_summary_rounds_a_fractional_number_of_rows(total, shown):
    x = np.random.default_rng(0).normal(size=50)
    model = dm.GaussianMixture().fit(x, sample_weight=np.full(50, total / 50))
    assert f"Rows: {shown}\n" in model.summary()
