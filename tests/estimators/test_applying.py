"""Names, the top k, anomaly flags and unseen levels."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm

RNG = np.random.default_rng(0)


def five():
    means = np.random.default_rng(1).normal(0, 2, (5, 2))
    return dm.GaussianMixture.from_parameters(
        [0.2] * 5, means, [np.eye(2)] * 5, features=["a", "b"]
    )


def shops(rows, seed):
    rng = np.random.default_rng(seed)
    high = rng.random(rows) < 0.4
    plan = np.where(rng.random(rows) < 0.2 + 0.6 * high, "paid", "free")
    shop = np.where(rng.random(rows) < 0.3 + 0.4 * high, "east", "west")
    return pd.DataFrame({"spend": rng.normal(10 + 3 * high), "plan": plan, "shop": shop})


def test_the_top_k_are_the_largest_probabilities_in_order():
    model, x = five(), RNG.normal(0, 2, (500, 2))
    x[7] = np.nan
    labels, probabilities = model.predict_top(x, 3)
    every = model.predict_proba(x)
    assert_array_equal(probabilities, -np.sort(-every)[:, :3])
    assert_array_equal(np.delete(labels, 7, 0), np.delete(np.argsort(-every)[:, :3], 7, 0))
    assert labels[7].tolist() == [-1] * 3
    with pytest.raises(ValueError, match="only 5 components"):
        model.predict_top(x, 6)


def test_the_top_k_are_lazy_and_labelled_as_the_input_is():
    model, x = five(), RNG.normal(0, 2, (60, 2))
    expected, frame = model.predict_top(x, 2), pd.DataFrame(x, range(60, 120), ["a", "b"])
    cube = xr.Dataset({name: (("y", "x"), frame[name].to_numpy().reshape(6, 10)) for name in frame})
    for lazy in (da.from_array(x, (25, 2)), dd.from_pandas(frame, 3), cube.chunk(y=2)):
        for found, wanted in zip(model.predict_top(lazy, 2), expected, strict=True):
            assert_allclose(np.reshape(np.asarray(found.compute()), (60, 2)), wanted)
    assert found.dims == ("y", "x", "rank") and found["rank"].values.tolist() == [1, 2]


@pytest.mark.parametrize("rate", [0.001, 0.05])
def test_the_threshold_is_a_quantile_of_the_held_out_densities(rate, tmp_path):
    model = five()
    held_out, new = model.sample(50_000)[0], model.sample(200_000)[0]
    model.fit_threshold(da.from_array(held_out, (7000, 2)), rate).save(tmp_path / "model.json")
    model = dm.load(tmp_path / "model.json")
    expected = np.quantile(model.score_samples(held_out), rate, method="inverted_cdf")
    assert expected - 0.01 < model.anomaly_threshold_ <= expected
    flags = model.predict_anomaly(new)
    assert_array_equal(flags, model.score_samples(new) < model.anomaly_threshold_)
    assert flags.mean() == pytest.approx(rate, abs=3.5 * np.sqrt(rate / 40_000))


def test_a_weight_counts_as_repeated_rows_in_the_threshold():
    x = five().sample(2000)[0]
    weights = 1 + 4 * (x[:, 0] > 0)
    weighted = five().fit_threshold(x, 0.1, sample_weight=weights).anomaly_threshold_
    assert weighted == five().fit_threshold(x.repeat(weights, 0), 0.1).anomaly_threshold_


def test_far_rows_are_told_apart_although_the_noise_gives_them_one_density():
    x = np.vstack([RNG.normal(size=(3800, 2)), RNG.uniform(-300, 300, (200, 2))])
    model = dm.GaussianMixture(1, noise=True).fit(x[::2]).fit_threshold(held_out := x[1::2], 0.01)
    flags, distances = model.predict_anomaly(held_out), np.hypot(*held_out.T)
    assert flags.sum() == 19 and distances[flags].min() > np.quantile(distances, 0.98)


def test_a_threshold_that_cannot_be_set_or_is_out_of_date_is_reported():
    model, x = five(), RNG.normal(size=(98, 2))
    with pytest.raises(ValueError, match="no anomaly threshold"):
        model.predict_anomaly(x)
    with pytest.raises(dm.DataError, match="at least 99 held-out rows"):
        model.fit_threshold(x)
    with pytest.warns(UserWarning, match="flags 0 of the held-out rows"):
        assert not model.fit_threshold(x * 0, 0.1).predict_anomaly(x * 0).any()
    with pytest.warns(UserWarning, match="is not kept"):
        assert not hasattr(model.partial_fit(x), "anomaly_threshold_")


@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples", "score", "bic"])
def test_an_unseen_level_can_count_as_a_missing_value(method):
    model = dm.Mixture({"spend": "gaussian", "plan": "categorical"}, 2, init_params="kmeans")
    model.fit(shops(400, 0), covariates="shop")
    new, blanked = shops(50, 1), shops(50, 1)
    new.loc[3, "plan"], new.loc[5, "shop"] = "gold", "north"
    blanked.loc[3, "plan"], blanked.loc[5, "shop"] = None, None
    apply = getattr(model, method)
    assert_array_equal(apply(new, unseen="missing"), apply(blanked, unseen="missing"))
    assert_allclose(apply(new.drop(5), unseen="missing"), apply(blanked.drop(5)))
    with pytest.raises(dm.DataError, match="'gold' at row 3"):
        apply(new)
    with pytest.raises(ValueError, match="unseen must be"):
        apply(new, unseen="ignore")


def test_components_are_renamed_by_list_name_or_number(tmp_path):
    model = five().rename({1: "b"}).rename({"b": "c", "4": "b"})
    model.save(tmp_path / "model.json")
    assert dm.load(tmp_path / "model.json").component_names == ["0", "c", "2", "3", "b"]
    assert model.rename(list("vwxyz")).params_.component.values.tolist() == list("vwxyz")
    for wrong, message in [(["a"], "5 different"), ({7: "a"}, "no component 7"), ({0: "w"}, "5 d")]:
        with pytest.raises(ValueError, match=message):
            model.rename(wrong)
    assert model.component_table().index.tolist() == list("vwxyz")
    assert model.rename(None).component_table().index.tolist() == [*range(5)]
