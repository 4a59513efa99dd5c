"""The right candidate wins, and the table tells the truth about all of them."""

import numpy as np
import pytest
from scipy import stats

import daskmix as dm
from daskmix.families.gaussian.family import Gaussian
from daskmix.fitting import data_summary
from daskmix.selection.table import EXPLOIT
from tests.reference import table
from tests.samples import blobs, three_blobs

X, _ = three_blobs(600, apart=6.0)

# The best BIC of mclust 6.0.0 over K = 1 to 9 and its 14 structures, run to convergence.
MCLUST = {"faithful.csv": (2, 2314.295678376936), "iris.csv": (4, 561.7284621143386)}


def select(x, sizes=range(1, 6), **arguments):
    return dm.select(dm.GaussianMixture(progress=False), x, n_components=sizes, **arguments)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 2000)


@pytest.mark.parametrize("name", MCLUST)
def test_the_choice_is_as_good_as_mclusts(name):
    columns, bic = MCLUST[name]
    x = table(name).iloc[:, :columns]
    found = select(x, range(1, 10), covariance_type="all")
    assert len(found.table) == 126
    assert found.best.bic(x) <= bic + 0.002
    assert not found.best.degenerate_.any() and found.best.weights_.min() * len(x) > 30


@pytest.mark.parametrize("criterion", ["bic", "aic", "icl"])
def test_the_table_holds_the_winners_own_criterion(criterion):
    found = select(X, range(1, 4), covariance_type=["full", "EII"], criterion=criterion)
    (row,) = found.table[found.table.chosen].to_dict("records")
    assert row["n_components"] == found.best.n_components == 3
    assert row["covariance_type"] == found.best.covariance_type
    assert row["full_data"] and row["converged"] and row["status"] == "ok"
    assert row[criterion] == found.table[criterion].min()
    assert row[criterion] == pytest.approx(getattr(found.best, criterion)(X), abs=1e-6)
    assert (np.diff(found.best.means_[:, 0]) > 0).all()


def test_one_component_has_the_textbook_bic():
    density = stats.multivariate_normal(X.mean(axis=0), np.cov(X.T, bias=True))
    expected = 9 * np.log(len(X)) - 2 * density.logpdf(X).sum()
    assert select(X, [1, 3]).table.bic[0] == pytest.approx(expected)


def test_icl_joins_components_that_bic_separates():
    x, _ = blobs([1500, 1500], [0, 2.6])
    sizes = [select(x, [1, 2, 3], criterion=each).best.n_components for each in ("bic", "icl")]
    assert sizes == [2, 1]


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_spikes_on_whole_numbers_do_not_win(criterion):
    x = np.round(blobs([1500, 1500], [3, 8])[0])
    found = select(x, range(1, 11) if criterion == "bic" else [1, 2, 10], criterion=criterion)
    assert found.best.n_components == 2
    assert found.table[criterion][found.table.status == EXPLOIT].isna().all()


@pytest.mark.filterwarnings("ignore:the model has too many")
@pytest.mark.parametrize("rows", [16, 30])
def test_covariances_that_are_singular_for_want_of_rows_do_not_win(rows):
    x = np.random.default_rng(0).normal(size=(rows, 20)) + 5 * (np.arange(rows) % 2)[:, None]
    found = select(x, [1, 2, 3], covariance_type=["full", "spherical"])
    assert (found.best.n_components, found.best.covariance_type) == (2, "spherical")
    assert found.table.status[2] == EXPLOIT


def test_a_true_point_mass_is_no_exploit():
    x = np.r_[np.zeros(300), blobs([700], [5])[0].ravel()]
    best = select(x, range(1, 4)).best
    assert best.degenerate_.tolist() == [True, False]
    assert best.weights_[0] == pytest.approx(0.3, abs=1e-3)


def test_a_floor_that_earns_little_leaves_no_hole_in_the_curve():
    x = np.r_[np.random.default_rng(0).normal(0, 2, 3000).round(), np.ones(100)]
    found = select(x, [1, 2])
    assert found.best.n_components == 1
    assert found.table.bic.notna().all()


def test_a_failure_ends_only_its_own_candidates(monkeypatch):
    maximize = Gaussian.maximize

    def failing(family, means, *rest):
        if family.covariance_type == "tied" and len(means) > 1:
            raise np.linalg.LinAlgError("singular")
        return maximize(family, means, *rest)

    monkeypatch.setattr(Gaussian, "maximize", failing)
    found = select(X, [1, 2, 3, 700], covariance_type=["diag", "tied"])
    assert (found.best.n_components, found.best.covariance_type) == (3, "diag")
    failed = found.table[found.table.bic.isna()].status.tolist()
    assert failed == ["failed: singular"] * 2 + ["failed: more components than rows"] * 2


def test_a_component_too_faint_for_the_sample_wins_on_all_the_rows(small_sample):
    x, _ = blobs([60_000, 60_000], [0, 1.2])
    assert select(x[:2000], [1, 2, 3]).best.n_components == 1
    found = select(x, [1, 2, 3])
    assert found.best.n_components == 2
    assert found.best.bic(x) == pytest.approx(found.table.bic.min())


def test_clusters_that_the_sample_lacks_are_found(small_sample):
    x, _ = blobs([60_000, 40_000, 15, 20], [[0, 0], [7, 0], [60, -60], [-60, 60]])
    found = select(x, range(1, 8))
    assert np.sort(found.best.weights_ * len(x))[:2] == pytest.approx([15, 20], abs=0.1)
    assert found.best.n_components == 4 and found.best.n_passes_ <= 25
    assert not found.table.converged.all() and found.table.full_data[found.table.chosen].all()


@pytest.mark.parametrize("criterion", ["cv", "holdout"])
@pytest.mark.parametrize("rows", [900, 9000], ids=["in the sample", "beyond it"])
def test_folds_do_not_depend_on_chunks(small_sample, criterion, rows):
    import dask.array as da

    x, _ = three_blobs(rows, apart=6.0)
    whole, cut = (
        select(each, [1, 3], criterion=criterion, folds=3)
        for each in (x, da.from_array(x, chunks=(rows // 3 + 7, 3)))
    )
    np.testing.assert_allclose(whole.table[criterion], cut.table[criterion], atol=1e-5)
    assert whole.best.n_components == 3 and whole.best.n_samples_ == rows
    assert whole.table[criterion][1] == pytest.approx(whole.best.score(x), abs=0.15)


@pytest.mark.parametrize("rows", [200, 6000], ids=["in the sample", "beyond it"])
def test_cross_validation_scores_each_row_by_a_fit_without_it(small_sample, monkeypatch, rows):
    from daskmix.kernels.random import row_chances
    from daskmix.selection import folds, sweep

    seeds = []
    monkeypatch.setattr(
        sweep, "make_folds", lambda *given: seeds.append(given[-1]) or folds.make_folds(*given)
    )
    x = np.random.default_rng(0).gamma(2, size=rows)
    x[::17] = np.nan
    found = select(x, 1, criterion="cv", folds=4)
    own, total = folds.folds_of(row_chances(0, rows, seeds[0]), 4), 0.0
    for fold in range(4):
        rest = x[own != fold]
        total += np.nansum(stats.norm(np.nanmean(rest), np.nanstd(rest)).logpdf(x[own == fold]))
    assert found.table.cv[0] == pytest.approx(total / np.isfinite(x).sum(), abs=1e-6)


def test_weights_are_repeated_rows():
    values, counts = np.unique(table("faithful.csv").waiting, return_counts=True)
    weighted = select(values * 1.0, [1, 2, 3], sample_weight=counts)
    repeated = select(values.repeat(counts) * 1.0, [1, 2, 3])
    assert weighted.best.n_components == repeated.best.n_components == 2
    np.testing.assert_allclose(weighted.table.bic[:2], repeated.table.bic[:2], atol=0.01)
