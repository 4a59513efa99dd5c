"""What is taken from a fit's likelihood before it is ranked."""

import numpy as np
import pytest
from scipy import stats

from daskmix.families.floors import Floors, degeneracy_penalty


def taken(variances, counts, gridded):
    """For one feature, whose values are 1 apart."""
    flags = np.array([gridded])
    floors = Floors(np.array([1e-6]), np.array([False]), np.ones(1), flags, flags)
    sound = np.zeros(len(counts), bool)
    return degeneracy_penalty(np.array(variances)[:, None], np.array(counts), floors, sound, 1.0, 6)


@pytest.mark.parametrize("variance", [0.07, 0.15, 0.17, 0.5, 4.0])
def test_a_density_on_a_grid_is_brought_back_to_a_sum_of_one(variance):
    total = stats.norm(0, np.sqrt(variance)).pdf(np.arange(-50, 51)).sum()
    assert taken([variance], [100.0], True) == pytest.approx(100 * np.log(total), abs=1e-3)


def test_a_handful_of_rows_earns_nothing_for_being_narrow():
    gained = stats.norm(0, 2).logpdf(0) - stats.norm(0, 20).logpdf(0)
    assert taken([400.0, 4.0], [100.0, 3.0], False) == pytest.approx(3 * gained)
    assert taken([400.0, 4.0], [100.0, 30.0], False) == pytest.approx(0, abs=1e-9)
