"""A user's density with a corner or a jump gets right errors, or NaN and the reason."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import daskmix as dm
from tests.families.plugin.outside_families import Bell, BellTerm

ROWS = 4000


class LaplaceTerm(BellTerm):
    """The update reweights least squares, as the distribution is a scale mixture of normals."""

    def log_density(self, tile):
        z = abs(tile.x - self.centres[:, :, None]) / self.widths[:, :, None]
        logs = -(z + np.log(2 * self.widths)[:, :, None]).sum(axis=1)
        return dm.LogDensity(logs, memo=1 / np.maximum(z, 1e-6))

    def collect(self, tile, assignment, memo):
        r = assignment.responsibilities[:, None]
        w = r * memo
        return dm.Statistics(np.sum([r, w, w * tile.x, w * tile.x**2], axis=-1))

    def update(self, statistics):
        (counts, weights), (sums, squares) = statistics.values[:2], statistics.values[2:]
        variances = np.maximum((squares - sums**2 / weights) / counts, 1e-12)
        return replace(self, centres=sums / weights, widths=np.sqrt(variances))

    def natural(self, like):
        m, v = self.centres, self.widths**2
        return np.array([-np.log(v) / 2, -m * m / (2 * v), m / v, -1 / (2 * v)])

    def draw(self, component, rows, rng):
        return rng.laplace(self.centres[component], self.widths[component], (rows, 1))


class ShiftedTerm(LaplaceTerm):
    """An exponential distribution whose support begins at the centre."""

    def log_density(self, tile):
        z = (tile.x - self.centres) / self.widths
        return dm.LogDensity(np.where(z < 0, -np.inf, -z - np.log(self.widths)), memo=1.0)

    def draw(self, component, rows, rng):
        return self.centres[component] + rng.exponential(self.widths[component], (rows, 1))


@dataclass(frozen=True)
class Laplace(Bell):
    term = LaplaceTerm

    def start(self, tile, assignment, data_summary):
        blank = self.term(self, np.empty(0), np.empty(0))
        return blank.update(blank.collect(tile, assignment, 0.5))

    def restore(self, state):
        return self.term(self, state["centres"], state["widths"])


class Shifted(Laplace):
    term = ShiftedTerm


def two_groups(seed):
    x = np.random.default_rng(seed).laplace([0, 60], [1, 2], (ROWS, 2)).ravel()
    return dm.Mixture(Laplace(), 2, tol=1e-6).fit(x, init_labels=1 * (x > 25)), x


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["observed", "outer_product"])
def test_laplace_errors_are_those_of_the_fisher_information(seed, kind):
    model, x = two_groups(seed)
    errors, expected = model.standard_errors(x, kind=kind), model.widths_ / np.sqrt(ROWS)
    assert_allclose(errors.centres, expected, rtol=0.01)
    assert_allclose(errors.widths, expected, rtol=0.08)


def test_a_corner_has_no_sandwich():
    model, x = two_groups(0)
    with pytest.warns(UserWarning, match="without corners"):
        errors = model.standard_errors(x, kind="sandwich")
    assert errors.centres.isnull().all() and "not smooth" in errors.attrs["reasons"]


def test_the_end_of_a_support_has_no_error_and_leaves_the_others_right():
    x = 5 + np.random.default_rng(0).exponential(2, ROWS)
    given = {"centres": [[x.min()]], "widths": [[x.mean() - x.min()]]}
    model = dm.Mixture.from_parameters(Shifted(), weights=[1.0], **given)
    with pytest.warns(UserWarning) as caught:
        errors = model.standard_errors(x)
    assert any("centres[0, x0]: not smooth" in str(each.message) for each in caught)
    assert errors.centres.isnull().all()
    assert_allclose(errors.widths, model.widths_ / np.sqrt(ROWS), rtol=1e-4)
