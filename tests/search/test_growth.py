"""n_components="auto" finds the number of components that made the rows."""

import numpy as np
import pytest

import daskmix as dm
from daskmix.search import growth


def blobs(count, rows, d=3):
    rng = np.random.default_rng(count)
    return (
        rng.normal(size=(rows, d)) + rng.normal(0, 12, (count, d))[rng.integers(count, size=rows)]
    )


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
@pytest.mark.parametrize("count", [1, 4, 20])
def test_it_is_as_good_as_a_fit_of_the_true_size(count, covariance_type):
    x = blobs(count, 3000)
    found = dm.GaussianMixture("auto", covariance_type=covariance_type).fit(x)
    known = dm.GaussianMixture(count, covariance_type=covariance_type).fit(x)
    assert 0.9 * count <= found.n_components_ <= count  # two of twenty overlap others
    assert found.bic(x) < known.bic(x) + 0.1
    assert (np.diff(found.means_[:, 0]) > 0).all()


def test_it_says_when_it_stops_at_its_limit(monkeypatch):
    monkeypatch.setattr(growth, "MOST_COMPONENTS", 13)
    with pytest.warns(UserWarning, match="limit of 13") as caught:
        assert dm.GaussianMixture("auto").fit(blobs(30, 3000)).n_components_ == 13
    assert caught[0].filename == __file__


def test_a_component_too_rare_for_the_first_rows_is_found():
    x = np.random.default_rng(0).normal(size=(100_000, 2))
    x[:25] += 12
    assert dm.GaussianMixture("auto").fit(x).n_components_ == 2


def test_every_estimator_takes_it(tmp_path):
    counts = np.random.default_rng(0).poisson([[1], [12], [50]], (3, 500)).ravel()
    assert dm.Mixture("poisson", "auto").fit(counts).n_components_ == 3
    dm.BayesianGaussianMixture("auto").fit(x := blobs(4, 1000)).save(tmp_path / "model.json")
    loaded = dm.load(tmp_path / "model.json")
    assert (loaded.n_components, loaded.n_active_) == ("auto", 4)
    assert loaded.set_params(warm_start=True).fit(x[:500]).n_components_ == 4


def test_labels_need_a_number():
    with pytest.raises(ValueError, match="known_labels needs a number"):
        dm.GaussianMixture("auto").fit(blobs(2, 50), known_labels=np.zeros(50, int))
