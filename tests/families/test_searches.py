"""What the search on a sample must not lose."""

import numpy as np
import pandas as pd
import pytest

import daskmix as dm
from tests.samples import accuracy, blobs


@pytest.mark.parametrize("seed", range(3))
def test_a_few_known_labels_among_many_rows_set_the_numbering(seed):
    x, labels = blobs([20_000] * 3, [[8, 0], [0, 8], [0, 0]], seed=seed)
    known = np.where(np.arange(len(x)) < 12, labels, -1)
    assert (dm.GaussianMixture(3).fit(x, known_labels=known).predict(x) == labels).mean() > 0.99


@pytest.mark.parametrize("unknown", ["-1", "", None])
def test_text_labels_can_be_unknown(unknown):
    x, labels = blobs([200, 200], [0, 8])
    known = np.where(np.arange(400) < 40, np.array(["low", "high"], object)[labels], unknown)
    assert (dm.GaussianMixture(2).fit(x, known_labels=known).predict(x) == 1 - labels).all()


@pytest.mark.parametrize("family", [dm.Regression(["x"]), dm.Gaussian()])
@pytest.mark.parametrize("seed", range(3))
def test_lines_closer_than_the_gaps_between_values(family, seed):
    rng = np.random.default_rng(seed)
    labels, x = rng.integers(2, size=300), rng.uniform(0, 1000, 300)
    table = pd.DataFrame({"x": x, "y": x + labels + rng.normal(0, 0.1, 300)})
    assert accuracy(dm.Mixture(family, 2).fit_predict(table).to_numpy(), labels) > 0.99


@pytest.mark.parametrize("seed", range(2))
def test_a_rate_that_is_zero_in_the_sample_recovers(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 100_000, p=[0.6, 0.3, 0.1])
    counts = rng.poisson(rng.gamma(0.3, 1, (3, 30))[labels])
    best = dm.Mixture("poisson", 3).fit(counts, init_labels=labels).log_likelihood_
    assert dm.Mixture("poisson", 3).fit(counts).log_likelihood_ > best - 0.01


def test_noise_is_caught_beside_a_total_column():
    x, _ = blobs([250, 250], [[0, 0], [7, 7]])
    x = np.vstack([x, np.random.default_rng(1).uniform(-20, 30, (100, 2))])
    model = dm.GaussianMixture(2, noise=True).fit(np.column_stack([x, x.sum(axis=1)]))
    assert model.noise_weight_ == pytest.approx(1 / 6, abs=0.02)


def test_a_fixed_parameter_needs_its_own_start():
    with pytest.raises(ValueError, match="needs a start for means"):
        dm.GaussianMixture(2, fixed=["means"], weights_init=[0.5, 0.5]).fit("nowhere.zarr")


@pytest.mark.parametrize("total", [False, True])
@pytest.mark.parametrize(
    "family",
    [
        dm.Gaussian("spherical"),
        dm.Gaussian(reg_covar=1e-6),
        dm.Gaussian(min_eigenvalue=0.01),
        dm.Gaussian("diag", prior="default"),
        dm.StudentT(30, "spherical"),
    ],
)
def test_a_redundant_column_does_not_hand_the_rows_to_the_noise(family, total):
    """These families cannot be as narrow along it as the floor is."""
    rng = np.random.default_rng(0)
    x = np.vstack(
        [rng.normal([[[0]], [[6]]], 1, (2, 150, 2)).reshape(-1, 2), rng.uniform(-20, 20, (15, 2))]
    )
    x = np.column_stack([x, x.sum(axis=1) if total else np.full(len(x), 7)])
    x[::10, -1] = np.nan
    assert dm.Mixture(family, 2, noise=True).fit(x).noise_weight_ == pytest.approx(0.05, abs=0.02)
