"""Heavy overlap: the sample is calibrated, and overlapping groups are split softly."""

import numpy as np
import pytest
from scipy import stats

import daskmix as dm
from daskmix.core.data_summary import DataSummary
from daskmix.core.tile import Tile
from daskmix.em.calibration import calibrate
from daskmix.em.coordinates import Coordinates
from daskmix.em.lbfgs import LBFGSMemory
from daskmix.em.normality import overlapping_pair
from daskmix.em.state import EMState
from daskmix.fitting import data_summary as first_look
from daskmix.fitting.training import sample_of


def overlapping(rows, seed):
    rng = np.random.default_rng(seed)
    means = np.array([[0, 0], [2, 0], [0.5, 2]])
    return means[rng.choice(3, rows, p=[0.5, 0.3, 0.2])] + rng.standard_normal((rows, 2))


def test_a_calibrated_sample_takes_the_em_step_of_all_the_rows():
    x = overlapping(200_000, 0)
    fitted = dm.GaussianMixture(3).fit(x[:3000]).fitted_
    state = EMState(fitted.model, fitted.model(Tile(x.T.copy())))
    data_summary = DataSummary(
        Tile(x[-5000:].T.copy()), len(x), len(x), x.min(axis=0), x.max(axis=0)
    )
    sample, coordinates = sample_of(fitted.parts, data_summary), Coordinates(state)

    def error(subset):
        reached = EMState(fitted.model, fitted.model(subset.tile)).next_model
        return np.abs(reached.components.means - state.next_model.components.means).max()

    better = calibrate(sample, state, coordinates, LBFGSMemory(coordinates.size))
    assert error(better) < error(sample) / 20
    assert better.tile.weights.min() > 0


@pytest.mark.parametrize("seed", range(2))
def test_overlap_takes_few_passes_and_ends_at_the_maximum(seed, monkeypatch):
    monkeypatch.setattr(first_look, "sample_size", lambda *_: 20_000)
    x = overlapping(400_000, seed)
    model = dm.GaussianMixture(3).fit(x)
    passes, reached = model.n_passes_, model.log_likelihood_
    monkeypatch.undo()
    assert model.converged_ and passes <= 8
    assert model.set_params(warm_start=True, tol=1e-6).fit(x).log_likelihood_ - reached < 0.01


@pytest.mark.parametrize("small", [0.5, 0.3, 0.15])
def test_four_moments_give_the_shares_of_an_overlapping_pair(small):
    x = np.linspace(-9, 11, 4001)
    parts = np.array([(1 - small) * stats.norm.pdf(x), small * stats.norm.pdf(x, 2)])
    values = (x - 2 * small) / np.sqrt(1 + 4 * small * (1 - small))
    shares, _ = overlapping_pair(values, parts.sum(axis=0))
    errors = np.abs(shares - parts / parts.sum(axis=0)).max(axis=1)
    assert errors[1] < 1e-6 or (small == 0.5 and errors[0] < 1e-6)


def gap_with_a_small_sample(seed, monkeypatch):
    x = np.random.default_rng(seed).normal([0, 5], [1.5, 0.4], size=(60_000, 2)).ravel()
    with monkeypatch.context() as patch:
        patch.setattr(first_look, "sample_size", lambda *_: 10_000)
        model = dm.GaussianMixture(3).fit(x)
    reached = model.log_likelihood_
    return model.set_params(warm_start=True, tol=1e-6).fit(x).log_likelihood_ - reached


def test_a_needless_component_mostly_goes_on_to_the_end_of_its_ridge(monkeypatch):
    """The way along a ridge turns on the last bit, and sometimes ends at a saddle."""
    gaps = [gap_with_a_small_sample(seed, monkeypatch) for seed in range(10)]
    assert np.median(gaps) < 0.02 and sum(gap < 0.002 for gap in gaps) >= 4
