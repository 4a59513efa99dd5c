"""The limits that bound the likelihood hold spikes back, and leave regular maxima alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture

import daskmix as dm
from tests.samples import blobs, three_blobs

STRUCTURES = ["full", "diag", "spherical", "tied"]


@pytest.mark.parametrize("covariance_type", STRUCTURES)
def test_a_regular_maximum_is_scikit_learns_without_a_ridge(covariance_type):
    x, _ = three_blobs(300)
    ours = dm.GaussianMixture(3, covariance_type=covariance_type, tol=1e-9).fit(x)
    theirs = GaussianMixture(
        3, covariance_type=covariance_type, reg_covar=0, tol=1e-13, means_init=ours.means_
    ).fit(x)
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-5)
    assert ours.log_likelihood_ == pytest.approx(theirs.score(x) * len(x), abs=1e-6)


def test_no_ridge_gives_the_exact_variance_of_a_few_rounded_rows():
    x = np.append(np.arange(400) % 20, [100, 100, 100, 101]).astype(float)
    labels = 1 * (x > 50)
    exact = dm.GaussianMixture(2, reg_covar=0).fit(x, init_labels=labels)
    bounded = dm.GaussianMixture(2).fit(x, init_labels=labels)
    assert exact.covariances_[1, 0, 0] == pytest.approx(x[-4:].var())
    assert bounded.covariances_[1, 0, 0] >= 0.25 > x[-4:].var()


@pytest.mark.parametrize("step", [1e-6, 1, 1e6])
def test_no_direction_is_narrower_than_half_a_step(step):
    """The second cluster lies on a diagonal of the grid, where no single column is narrow."""
    rng = np.random.default_rng(0)
    wide, line = rng.normal(0, 3, (1000, 2)).round(), rng.normal(40, 3, (1000, 1)).round()
    x = step * np.vstack([wide, np.hstack([line, line])])
    model = dm.GaussianMixture(2).fit(x)
    assert np.linalg.eigvalsh(model.covariances_[1])[0] == pytest.approx(step**2 / 4, rel=0.01)
    assert_allclose(model.covariances_[0], np.cov(x[:1000].T, ddof=0), rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_cluster_with_fewer_rows_than_features_is_held_and_flagged(seed):
    x, labels = blobs([500, 6], [[0] * 10, [20] * 10], seed=seed)
    model = dm.GaussianMixture(2).fit(x)
    assert (model.predict(x) == labels).all() and model.degenerate_.tolist() == [False, True]
    assert np.linalg.eigvalsh(model.covariances_[1])[0] > 0.01


def test_a_heavy_row_counts_as_one_effective_row():
    x, labels = blobs([500, 1], [[0, 0], [30, 30]])
    weights = np.where(labels, 200.0, 1.0)
    model = dm.GaussianMixture(2).fit(x, sample_weight=weights)
    assert model.weights_[1] == pytest.approx(2 / 7) and model.degenerate_[1]
    assert np.linalg.eigvalsh(model.covariances_[1])[0] > 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_bic_by_hand_prefers_the_true_size_on_rounded_rows(seed):
    x = blobs([400, 400], [0, 9], 1.5, seed)[0].round()
    scores = [dm.GaussianMixture(k).fit(x).bic(x) for k in range(1, 7)]
    assert np.argmin(scores) == 1
