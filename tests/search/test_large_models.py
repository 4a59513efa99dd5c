"""The search on wide rows, and with many components."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import daskmix as dm
from daskmix.core.data_summary import DataSummary
from daskmix.core.tile import Tile
from daskmix.fitting.training import sample_of
from daskmix.gates.constant import Constant
from daskmix.search.moves import Moves


def wide(kind, rng):
    labels = rng.integers(3, size=15_000)
    x = rng.standard_normal((len(labels), 70))
    if kind == "spreads":
        return x * np.array([1, 1.7, 3])[labels, None], labels
    if kind == "shapes":
        return x + 2 * x[:, :1] * rng.normal(size=(3, 70))[labels], labels
    if kind == "one column":  # which principal axes do not see
        x[:, 7] += 8 * labels
        return x, labels
    x += 0.8 * rng.normal(size=(3, 70))[labels]
    if kind == "gaps":
        x[::50, 3] = np.nan
    return x * 10.0 ** rng.integers(-5, 5, 70), labels


@pytest.mark.parametrize("kind", ["means", "gaps", "spreads", "shapes", "one column"])
def test_wide_clusters_reach_the_maximum_that_their_labels_lead_to(kind):
    x, labels = wide(kind, np.random.default_rng(0))
    model = dm.GaussianMixture(3).fit(x)
    told = dm.GaussianMixture(3).fit(x, init_labels=labels)
    assert model.log_likelihood_ > told.log_likelihood_ - 1e-3 * len(x)
    assert adjusted_rand_score(model.predict(x), told.predict(x)) > 0.97


@pytest.mark.parametrize("covariance_type", ["diag", "spherical"])
def test_one_telling_column_among_hundreds_is_found(covariance_type):
    rng = np.random.default_rng(0)
    x, labels = rng.standard_normal((3000, 300)), rng.integers(3, size=3000)
    x[:, 7] += 8 * labels
    model = dm.GaussianMixture(3, covariance_type=covariance_type).fit(x)
    assert adjusted_rand_score(model.predict(x), labels) > 0.99


def test_wide_clusters_with_a_gate_and_weights():
    x, labels = wide("means", rng := np.random.default_rng(1))
    z, weights = labels + rng.normal(size=len(x)), rng.integers(1, 4, len(x))
    model = dm.GaussianMixture(3).fit(x, covariates=z, sample_weight=weights)
    assert adjusted_rand_score(model.predict(x, covariates=z), labels) > 0.99


@pytest.mark.parametrize("noise", [False, True])
def test_hundreds_of_clusters_are_nearly_all_found(noise):
    rng = np.random.default_rng(0)
    labels = np.arange(15_000) % 520
    x = rng.standard_normal((len(labels), 10)) + 8 * rng.normal(size=(520, 10))[labels]
    model = dm.GaussianMixture(520, covariance_type="spherical", noise=noise, tol=1).fit(x)
    assert adjusted_rand_score(model.predict(x), labels) > (0.95 if noise else 0.99)


def test_a_needless_component_of_wide_rows_does_not_collapse():
    x, _ = wide("means", np.random.default_rng(0))
    model = dm.GaussianMixture(4, tol=50).fit(x)
    assert not model.degenerate_.any()
    assert model.weights_.min() * len(x) > x.shape[1]


def test_several_misplaced_components_are_mended_at_once():
    rng = np.random.default_rng(0)
    centres, labels = 9.0 * np.indices((4, 4)).reshape(2, -1).T, np.arange(4000) % 16
    x = rng.standard_normal((len(labels), 2)) + centres[labels]
    # Two pairs of clusters share a component, and two clusters have two each.
    wrong = np.where(np.isin(labels, [1, 5]), labels - 1, labels)
    for cluster, spare in (10, 1), (15, 5):
        wrong[(labels == cluster) & (x[:, 0] > centres[cluster, 0])] = spare
    data_summary = DataSummary(Tile(x.T.copy()), len(x), len(x), x.min(axis=0), x.max(axis=0))
    sample = sample_of((Constant(), dm.Gaussian()), data_summary)
    moves = Moves(sample, sample.model_from_labels(wrong, 16), rng)
    mended = moves.after(moves.independent()[:2])
    found = mended.posterior(sample.tile).assignment.responsibilities.argmax(axis=0)
    assert adjusted_rand_score(found, labels) > 0.99
