"""The winner is no worse than a plain fit, the curve never falls, and an edge is pointed out."""

import warnings

import numpy as np
import pytest

import daskmix as dm
from daskmix.fitting import data_summary
from daskmix.selection import plain_fits
from tests.samples import blobs, three_blobs

pytestmark = pytest.mark.filterwarnings("ignore:the chosen number")


def mixture(size=1, **options):
    return dm.GaussianMixture(size, progress=False, **options)


def skewed(rows, seed):
    rng = np.random.default_rng(seed)
    return rng.gamma(2, size=(rows, 3)) + 6 * rng.normal(size=(3, 3))[rng.integers(3, size=rows)]


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("sample", [10_000, 1000], ids=["in the sample", "beyond it"])
def test_the_winner_is_no_worse_than_a_plain_fit(monkeypatch, sample, seed):
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: sample)
    x = skewed(3000, seed)
    found = dm.select(mixture(random_state=seed), x, n_components=range(3, 7))
    plain = mixture(found.best.n_components, random_state=seed).fit(x)
    assert found.best.bic(x) <= plain.bic(x) + 0.01
    assert found.best.bic(x) == pytest.approx(found.table.bic.min())


@pytest.mark.parametrize("criterion", ["holdout", "stability"])
def test_a_winner_that_is_fitted_anew_is_the_plain_fit(monkeypatch, criterion):
    """Even where the size of the sample follows the number of components, and little converges."""
    for module in (data_summary, plain_fits):
        monkeypatch.setattr(module, "sample_size", lambda components, _: 200 * components)
    x, options = three_blobs(3000, apart=7.0)[0], {"max_iter": 1, "tol": 0, "algorithm": "em"}
    best = dm.select(mixture(**options), x, n_components=[2, 3, 12], criterion=criterion).best
    assert best.n_components == 3
    np.testing.assert_allclose(best.means_, mixture(3, **options).fit(x).means_, rtol=1e-9)


def test_the_likelihood_never_falls_though_the_sample_is_small(monkeypatch):
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 1000)
    x, _ = three_blobs(40_000, apart=6.0)
    table = dm.select(mixture(), x, n_components=range(1, 8)).table
    assert (np.diff(table.log_likelihood) >= 0).all() and table.chosen[2]
    by_hand = table.n_parameters * np.log(len(x)) - 2 * table.log_likelihood
    np.testing.assert_allclose(table.bic, by_hand.astype(float))


@pytest.mark.parametrize(
    ("centres", "sizes", "edge"),
    [
        ([0, 9, 18], [1, 2], "upper"),
        ([0, 9, 18], [3, 4], "lower"),
        ([0, 9, 18], [2, 3, 4], None),
        ([0, 9, 18], [2], None),
        ([0], [1, 2], None),
    ],
)
def test_a_winner_at_the_edge_is_pointed_out(centres, sizes, edge):
    x, _ = blobs([200] * len(centres), centres)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = dm.select(mixture(), x, n_components=sizes)
    assert found.edge == edge
    assert [str(each.message) for each in caught] == found.cautions
    assert all(each.filename == __file__ for each in caught)
    assert ("edge of the range" in repr(found)) == bool(edge)
    assert ("dm.MixtureClustering" in repr(found)) == (edge == "upper")
