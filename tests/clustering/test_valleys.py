"""The valley between two groups, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from daskmix.clustering.valleys import valley_ratio


@pytest.mark.parametrize("distance", [1.5, 3, 4, 5, 7])
def test_two_gaussians_have_the_ratio_of_their_density(distance):
    x = np.linspace(-12, 12, 200_001)
    density = stats.norm.pdf(x, -distance / 2) + stats.norm.pdf(x, distance / 2)
    found = valley_ratio(distance * x, density, None, 0)
    assert found == pytest.approx(density[len(x) // 2] / density.max(), abs=0.03)


def test_a_weight_of_two_is_a_repeated_row():
    rng = np.random.default_rng(0)
    log_odds, counts = rng.normal([[-10], [10]], 4, (2, 200)).ravel(), rng.integers(1, 4, 400)
    repeated = log_odds.repeat(counts)
    expected = valley_ratio(repeated, np.ones(len(repeated)), None, 3)
    assert valley_ratio(log_odds, 1.0 * counts, 1, 3) == pytest.approx(expected)


def test_a_few_far_rows_make_no_valley():
    log_odds = np.r_[np.linspace(90, 110, 1000), -500, -501, -502]
    assert valley_ratio(log_odds, np.ones(1003), None, 0) == 0
    assert valley_ratio(log_odds, np.ones(1003), None, 3) == 1
