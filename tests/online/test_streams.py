"""Streams that are shuffled, sorted, drifting, tiny or bad."""

import math
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from tests.samples import three_blobs

CENTRES = np.array([[0, 0], [7, 0], [0, 7], [-7, -7]])


def groups(sizes, centres=CENTRES, seed=0):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return centres[labels] + np.random.default_rng(seed).normal(size=(len(labels), 2)), labels


def gaussians(components, **options):
    return dm.GaussianMixture(components, **{"n_init": 1, "max_iter": 12} | options)


def shortfall(model, x, labels, **roles):
    """Nats a row below a batch fit that starts from the true groups."""
    best = dm.GaussianMixture(model.n_components_, tol=0.1).fit(x, init_labels=labels, **roles)
    return best.score(x) - model.score(x)


def test_one_pass_over_overlapping_clusters_ends_at_the_batch_fit():
    x, labels = groups([100_000, 200_000, 100_000], CENTRES / 3.5)
    order = np.random.default_rng(0).permutation(len(x))
    model = gaussians(3).partial_fit(x[order], batch_rows=4000)
    assert shortfall(model, x, labels) < 1e-4
    assert model.log_likelihood_ / len(x) == pytest.approx(model.score(x), abs=3e-4)


def test_a_sorted_stream_finds_each_late_group_though_they_overlap():
    x, labels = groups([60_000, 30_000, 30_000, 5000], CENTRES * 0.45)
    assert shortfall(gaussians(4).partial_fit(x, batch_rows=7000), x, labels) < 1e-3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_late_group_takes_a_spare_component_of_a_fit_and_the_others_keep_their_numbers():
    x, labels = groups([5000, 5000, 5000, 2000])
    model = gaussians(4).fit(x[labels < 3])
    before = model.predict(CENTRES[:3] * 1.0)
    after = model.partial_fit(x[labels == 3], batch_rows=500).predict(CENTRES * 1.0)
    assert len(set(after)) == 4 and (after[:3] == before).sum() >= 2
    assert shortfall(model, x, labels) < 1e-3


def test_components_keep_their_numbers_when_their_means_cross():
    rng, model = np.random.default_rng(0), gaussians(2)
    for shift in np.linspace(-3, 3, 30):
        centres = np.array([[shift, 0], [-shift, 8]]).repeat(500, axis=0)
        model.partial_fit(rng.normal(centres), forgetting=1000)
    assert_allclose(model.means_, [[3, 0], [-3, 8]], atol=0.35)


def test_forgetting_halves_the_past_and_is_remembered_until_it_is_ended():
    x = np.random.default_rng(0).normal(size=(3, 1000)) + np.array([[0], [0.1], [0.2]])
    model = gaussians(1).partial_fit(x[0], forgetting=1000).partial_fit(x[1]).partial_fit(x[2])
    assert model.n_samples_ == pytest.approx(1750)
    assert model.means_.item() == pytest.approx(np.average(x.mean(axis=1), weights=[1, 2, 4]))
    assert model.partial_fit(x[2], forgetting=math.inf).n_samples_ == pytest.approx(2750)


def test_rows_that_come_one_by_one_do_no_harm():
    x, labels = three_blobs(400, apart=8)
    model = gaussians(3)
    for row in x:
        assert np.isfinite(model.partial_fit(row[None]).means_).all()
    assert model.n_samples_ == pytest.approx(400) and shortfall(model, x, labels) < 1e-3


def test_empty_batches_change_nothing(tmp_path):
    frame = pd.DataFrame(three_blobs()[0], columns=list("abc"))
    frame[:0].to_csv(tmp_path / "none.csv", index=False)
    frame[:0].to_parquet(tmp_path / "none.parquet")
    empties = [frame[:0], np.empty((0, 3)), tmp_path / "none.csv", tmp_path / "none.parquet"]
    model = gaussians(3)
    for empty in [*empties, frame * np.nan]:
        assert not hasattr(model.partial_fit(empty), "means_")
    before = model.partial_fit(frame).params_
    for empty in [*empties, frame * np.nan]:
        assert model.partial_fit(empty).params_.identical(before)
    assert model.n_skipped_ == len(frame)


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_a_bad_batch_leaves_the_model_as_it_was(begin):
    x = three_blobs()[0]
    model, bad = getattr(gaussians(3), begin)(x), np.vstack([x, [[0, np.inf, 0]]])
    before = model.fitted_, pickle.dumps(model)
    for batch, options, message in [
        (bad, {"batch_rows": 400}, "infinite at row 900"),
        (x[:, :2], {}, "2 features"),
        (x, {"sample_weight": -np.ones(900)}, "negative"),
        (x, {"known_labels": np.full(900, 3)}, "known_labels holds 3"),
        (x, {"forgetting": 0.9}, "half-life"),
        (x, {"batch_rows": 0}, "batch_rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(batch, **options)
    assert model.fitted_ is before[0]
    assert pickle.loads(before[1]).partial_fit(x).params_.identical(model.partial_fit(x).params_)


def test_a_buffer_may_be_used_again():
    x, buffer, model = three_blobs()[0], np.empty((300, 3)), gaussians(3)
    for batch in np.split(x, 3):
        buffer[:] = batch
        model.partial_fit(buffer)
    assert model.params_.identical(gaussians(3).partial_fit(x, batch_rows=300).params_)


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_levels_that_first_appear_late_join_the_model(begin):
    x, _ = groups([30_000, 30_000])
    rng = np.random.default_rng(0)
    colours, sites = rng.choice(["blue", "red"], len(x)), rng.choice(["north", "south"], len(x))
    frame = pd.DataFrame({"a": x[:, 0], "colour": colours, "site": sites}).sample(
        frac=1, random_state=0
    )
    frame.iloc[50_000:51_000, 1], frame.iloc[55_000::2, 2], frame.iloc[45_000, 1] = (
        "amber",
        "east",
        "z",
    )
    model, best = (
        dm.Mixture({"a": "gaussian", "colour": "categorical"}, 2, n_init=1, max_iter=10)
        for _ in "ab"
    )
    getattr(model, begin)(frame[:5000], covariates="site").partial_fit(
        frame[5000:], batch_rows=5000
    )
    best.fit(frame, covariates="site")
    assert model.params_.coords.equals(best.params_.coords)
    assert_allclose(model.probabilities_, best.probabilities_, atol=3e-3)
    assert model.score(frame) > best.score(frame) - 1e-3


@pytest.mark.parametrize("first", [0.0, np.nan])
@pytest.mark.parametrize("units", [1, 1e-9])
def test_a_column_may_be_constant_or_empty_at_first(first, units):
    x, labels = groups([1500, 1500])
    x = x[order := np.random.default_rng(0).permutation(len(x))] * [1, units]
    x[:100, 1] = first
    model = gaussians(2).partial_fit(x, batch_rows=100)
    assert shortfall(model, x, labels[order]) < 1e-3 and not model.degenerate_.any()


def test_a_preparation_follows_a_sorted_stream():
    x, _ = groups([40_000, 20_000])
    steps = dm.Preparation(winsorize=(0.001, 0.999), standardize=True)
    model = gaussians(2, preparation=steps).partial_fit(x, batch_rows=5000)
    means = model.preparation_.restore(model.means_)
    assert_allclose(means[means[:, 0].argsort()], CENTRES[:2], atol=0.05)


def test_a_weight_of_two_is_a_repeated_row():
    x, weights = three_blobs(apart=6)[0], np.arange(900) % 3
    weighted, repeated = gaussians(3), gaussians(3)
    for rows in np.split(np.arange(900), 3):
        weighted.partial_fit(x[rows], sample_weight=weights[rows])
        repeated.partial_fit(x[rows].repeat(weights[rows], axis=0))
    assert weighted.n_samples_ == pytest.approx(repeated.n_samples_)
    assert_allclose(weighted.covariances_, repeated.covariances_, atol=5e-3)


@pytest.mark.parametrize("names", [[2, 0, 1], ["wren", "owl", "jay"]])
def test_known_labels_hold_rows_also_when_a_label_comes_late(names):
    x, labels = groups([600, 600, 600])
    known = pd.Series(np.array(names)[labels]).where(np.arange(len(x)) % 50 == 0)
    model = gaussians(3).partial_fit(x[:100])
    model.partial_fit(x[100:], known_labels=known[100:], batch_rows=250)
    assert_array_equal(model.predict(CENTRES[:3] * 1.0), names if 0 in names else [0, 1, 2])


def test_a_given_start_sets_the_numbers_and_fixed_parameters_stay():
    x, _ = groups([300, 300])
    x, means = np.random.default_rng(0).permutation(x), CENTRES[[1, 0]] + 0.25
    free, held = gaussians(2, means_init=means), gaussians(2, means_init=means, fixed=["means"])
    for model in (free, held):
        model.partial_fit(x[:1]).partial_fit(x[1:], batch_rows=100)
    assert_allclose(free.means_, CENTRES[[1, 0]], atol=0.2)
    assert_array_equal(held.means_, means)
    assert_allclose(held.weights_, 0.5, atol=0.01)


def test_pruning_is_refused_before_data_are_read():
    with pytest.raises(ValueError, match="min_weight"):
        gaussians(2, min_weight=0.1).partial_fit("nowhere.zarr")


def test_stored_and_lazy_batches_give_what_arrays_give(tmp_path):
    x = three_blobs(6000)[0]
    da.from_array(x[2000:4000], chunks=(500, 3)).to_zarr(tmp_path / "x.zarr")
    model = gaussians(3).partial_fit(da.from_array(x[:2000], chunks=(700, 2)))
    model.partial_fit(tmp_path / "x.zarr")
    model.partial_fit(da.from_array(x[4000:], chunks=(2000, 3)) + 0, batch_rows=1000)
    plain = (
        gaussians(3).partial_fit(x[:4000], batch_rows=2000).partial_fit(x[4000:], batch_rows=1000)
    )
    assert_allclose(model.means_, plain.means_, atol=1e-6)
