"""When a fit stops: the automatic tolerance, the time limit, ridges and boundaries."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import daskmix as dm
from benchmarks.search.problems import draw_problem
from daskmix.em import loop
from daskmix.engine.progress import Progress
from daskmix.fitting import data_summary, training
from daskmix.fitting.specification import settings_of
from tests.samples import blobs, three_blobs


@pytest.mark.parametrize("parameters", [10, 500, 600, 10**4, 10**6])
@pytest.mark.parametrize("rows", [100, 10**6, 10**12])
def test_the_automatic_tolerance_keeps_to_its_promise(parameters, rows):
    settings = settings_of(dm.GaussianMixture().get_arguments())
    tol = settings.tolerance(parameters, SimpleNamespace(rows=rows, least_unit=1.0))
    assert tol == 1e-3 if parameters <= 500 else 1e-3 <= tol <= parameters / 100


def test_the_tolerance_follows_the_weights_and_is_stated(tmp_path):
    x, _ = three_blobs()
    model = dm.GaussianMixture(3).fit(x)
    tiny = dm.GaussianMixture(3).fit(x, sample_weight=np.full(len(x), 1e-6))
    assert (model.tol_, tiny.tol_) == pytest.approx((1e-3, 1e-9))
    assert "tolerance of 0.001" in str(model.summary())
    model.save(tmp_path / "model.json")
    assert dm.load(tmp_path / "model.json").tol_ == 1e-3


@pytest.mark.parametrize("ticks", [0, 3, 30])
def test_a_fit_that_runs_out_of_time_is_whole_and_can_go_on(ticks, monkeypatch):
    x, _ = three_blobs(apart=2.0)
    clock = SimpleNamespace(monotonic=itertools.count().__next__)
    with monkeypatch.context() as patch, pytest.warns(ConvergenceWarning, match="max_time"):
        for module in (loop, training):
            patch.setattr(module, "time", clock)
        model = dm.GaussianMixture(3, max_time=ticks).fit(x)
    assert not model.converged_
    assert model.log_likelihood_ == pytest.approx(model.score(x) * len(x))
    reached = model.log_likelihood_
    model.set_params(max_time=None, warm_start=True).fit(x)
    assert model.converged_ and model.log_likelihood_ > reached


def test_ample_time_changes_no_bit():
    x, _ = three_blobs(apart=2.0)
    limited, free = (dm.GaussianMixture(3, max_time=limit).fit(x) for limit in (1e6, None))
    assert limited.converged_ and (limited.means_ == free.means_).all()


def test_the_search_says_what_it_is_doing(monkeypatch):
    said = []
    monkeypatch.setattr(Progress, "announce", lambda _, *words: said.append(words))
    dm.GaussianMixture(3).fit(three_blobs()[0])
    assert said and all("search" in stage and 0 <= done < 1 for stage, done in said)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 20_000)


@pytest.mark.parametrize("seed", range(3))
def test_spare_components_cost_few_passes(seed, small_sample):
    x, _ = blobs([100_000] * 3, [[0, 0], [5, 0], [0, 5]], seed=seed)
    right, model = (dm.GaussianMixture(k).fit(x) for k in (3, 5))
    assert model.converged_ and model.n_passes_ <= 25
    assert model.log_likelihood_ > right.log_likelihood_


@pytest.mark.parametrize("seed", range(3))
def test_latent_classes_reach_a_maximum_on_the_boundary(seed, small_sample):
    rng = np.random.default_rng(seed)
    chances = np.where(rng.random((3, 16)) < 0.2, 0, rng.uniform(0.1, 0.9, (3, 16)))
    x = 1.0 * (rng.random((200_000, 16)) < chances[rng.integers(3, size=200_000)])
    model = dm.Mixture("categorical", 3).fit(x)
    assert model.converged_ and model.n_passes_ <= 25
    reached = model.log_likelihood_
    model.set_params(warm_start=True, algorithm="em", tol=0, max_iter=100).fit(x)
    assert model.log_likelihood_ - reached < 0.01


@pytest.mark.parametrize("seed", [10430, 10449, 10579, 10920])
def test_limits_that_follow_the_fit_do_not_keep_it_from_converging(seed, tmp_path):
    """In each problem, a component lies where a limit on its variance sets in."""
    problem = draw_problem(seed)
    model = problem.fit()
    assert model.converged_ and model.n_iter_ < 200
    assert model.log_likelihood_ == pytest.approx(model.score(problem.x) * len(problem.x))
    # The limits move again afterwards, as they do in a model that was saved.
    model.save(tmp_path / "model.json")
    again = [
        each.set_params(warm_start=True, max_iter=3, tol=0, algorithm="em")
        for each in (model, dm.load(tmp_path / "model.json"))
    ]
    first, second = (each.fit(problem.x).log_likelihood_ for each in again)
    assert first == pytest.approx(second, abs=1e-6)


@pytest.mark.filterwarnings("ignore:the model has too many parameters")
@pytest.mark.parametrize("seed", [20081, 20165, 20448, 20734])
def test_a_covariance_does_not_collapse_onto_its_few_complete_rows(seed):
    problem = draw_problem(seed)
    model = problem.fit()
    assert model.converged_ and model.n_iter_ < 200
    sizes = np.nanstd(problem.x, axis=0)
    assert np.linalg.eigvalsh(model.covariances_ / np.outer(sizes, sizes)).min() > 1e-7
