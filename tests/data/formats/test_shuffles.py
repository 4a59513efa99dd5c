"""Rows of a Dask DataFrame stay together, though a shuffle orders them anew each time."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client

import daskmix as dm
from daskmix.data.formats.tables.dask_shuffles import shuffles_in
from daskmix.data.reading.sources import open_source
from daskmix.data.source import Roles

LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}
SHUFFLES = {
    "sort_values": lambda frame: frame.sort_values("day"),
    "set_index": lambda frame: frame.set_index("day"),
    "shuffle": lambda frame: frame.shuffle("day"),
    "groupby": lambda frame: frame.groupby("customer").mean(split_out=3),
    "merge": lambda frame: frame.merge(frame[["customer"]].drop_duplicates(), broadcast=False),
    "sample": lambda frame: frame.set_index("day").sample(frac=0.5, random_state=0),
    "drop_duplicates": lambda frame: frame.drop_duplicates(["day", "w"], shuffle_method="disk"),
    "repartition": lambda frame: frame.set_index("day").repartition(npartitions=2),
}


@pytest.fixture(scope="module")
def visits():
    """Odd customers have a high x, a weight of 9 and mostly a positive z."""
    rng = np.random.default_rng(0)
    odd = (customer := rng.integers(900, size=3000)) % 2
    return pd.DataFrame(
        {
            "customer": customer,
            "day": rng.integers(30, size=len(odd)),
            "x": rng.normal(30 + 50 * odd, 3),
            "z": rng.normal(odd - 0.5),
            "w": 1.0 + 8 * odd,
        }
    )


@pytest.fixture(scope="module")
def model(visits):
    return dm.GaussianMixture(2).fit(visits, features=["x"])


@pytest.fixture(scope="module")
def gated(visits):
    return dm.GaussianMixture(2).fit(visits, features=["x"], covariates=["z"])


@pytest.fixture
def lazy(visits):
    return dd.from_pandas(visits, npartitions=5)


@pytest.fixture
def by_day(lazy):
    """Its index is the same in every evaluation, so only the values can show a mismatch."""
    return lazy.set_index("day")


def count_shuffles(frame):
    return len(shuffles_in(frame.optimize().dask))


@pytest.mark.parametrize("how", SHUFFLES)
def test_labels_are_assigned_to_their_own_rows(lazy, model, how):
    frame = SHUFFLES[how](lazy)
    labelled = frame.assign(label=model.predict(frame))[["w", "label"]]
    assert count_shuffles(labelled) == count_shuffles(frame) > 0
    found = labelled.compute()
    assert (found.label == (found.w > 5)).all()


@pytest.mark.parametrize("how", ["sort_values", "set_index"])
@pytest.mark.parametrize(
    "use",
    [
        lambda frame: frame.head(40),
        lambda frame: frame.tail(40),
        lambda frame: frame[frame.z > 0][["w", "label"]].compute(),
        lambda frame: frame.partitions[0].compute(),
    ],
    ids=["head", "tail", "filter", "partition"],
)
def test_labels_survive_what_the_optimiser_moves_below_a_sort(lazy, model, how, use):
    frame = SHUFFLES[how](lazy)
    found = use(frame.assign(label=model.predict(frame[["x"]])))
    assert len(found)
    assert (found.label == (found.w > 5)).all()


def test_the_first_results_of_a_sorted_frame_can_be_shown(lazy, model):
    frame = lazy.sort_values("day")
    pd.testing.assert_series_equal(model.predict(frame).head(), model.predict(frame.head()))


def test_every_result_equals_that_of_the_computed_rows(by_day, gated):
    found = by_day.assign(
        density=gated.score_samples(by_day[["x"]], covariates={"z": by_day.z}),
        chance=gated.predict_proba(by_day[["x"]], covariates=by_day[["z"]])[1],
        filled=gated.impute(by_day).x,
        prior=gated.predict_weights({"z": by_day.z})[1],
    ).compute()
    np.testing.assert_allclose(found.density, gated.score_samples(found))
    np.testing.assert_allclose(found.chance, gated.predict_proba(found)[1], atol=1e-12)
    np.testing.assert_allclose(found.prior, gated.predict_weights(found)[1])
    np.testing.assert_array_equal(found.filled, found.x)


def test_a_result_computed_alone_has_the_index_of_its_rows(visits, lazy, model):
    found = model.predict(lazy.shuffle("day")).compute()
    pd.testing.assert_series_equal(found.sort_index(), model.predict(visits))


def test_labels_follow_files_whose_index_restarts(visits, lazy, model, gated, tmp_path):
    lazy.to_parquet(tmp_path / "visits", write_index=False)
    frame = dd.read_parquet(tmp_path / "visits")
    found = frame.assign(label=model.predict(frame))[["w", "label"]].compute()
    assert (found.label == (found.w > 5)).all()
    chances = gated.predict_proba(frame[["x"]], covariates=visits.z.to_numpy())
    np.testing.assert_allclose(chances.compute(), gated.predict_proba(visits), atol=1e-12)
    with pytest.raises(dm.DataError, match="index has repeats"):
        frame.assign(chance=chances[1]).compute()


@pytest.mark.parametrize("divided", [True, False])
def test_results_from_arrays_are_assigned_on_a_unique_index(visits, lazy, gated, divided):
    frame = lazy if divided else lazy.clear_divisions()
    density = gated.score_samples(frame[["x"]], covariates=visits.z.to_numpy())
    found = frame.assign(density=density).compute()
    np.testing.assert_allclose(found.density, gated.score_samples(found))


@pytest.mark.parametrize(
    "fit",
    [
        lambda fit, frame: fit(frame[["x"]], sample_weight=frame.w),
        lambda fit, frame: fit(frame.x, sample_weight=frame.w * 2),
        lambda fit, frame: fit({"x": frame.x, "w": frame.w}, sample_weight="w"),
        lambda fit, frame: fit(frame, features=["x"], sample_weight=frame.w),
        lambda fit, frame: fit((both := frame[["x", "w"]].values)[:, :1], sample_weight=both[:, 1]),
    ],
    ids=["frame", "series", "dict", "whole", "one array"],
)
def test_weights_stay_with_their_rows(visits, by_day, fit):
    share = visits.w[visits.w > 5].sum() / visits.w.sum()
    assert fit(dm.GaussianMixture(2).fit, by_day).weights_[1] == pytest.approx(share)


def test_covariates_labels_and_profiles_stay_with_their_rows(visits, by_day, gated):
    again = dm.GaussianMixture(2).fit(
        by_day[["x"]], covariates=by_day[["z"]], known_labels=(by_day.w > 5).astype(int)
    )
    assert again.score(visits.x, covariates=visits[["z"]]) == pytest.approx(gated.score(visits))
    assert gated.score(by_day[["x"]], covariates=by_day.z) == pytest.approx(gated.score(visits))
    found = dm.profile(gated, by_day[["x", "z"]], by_day[["w"]])
    assert str(found) == str(dm.profile(gated, visits, ["w"]))


@pytest.mark.parametrize("scheduler", ["processes", "cluster"])
def test_rows_stay_together_in_other_processes(visits, model, scheduler):
    # Dask reuses an expression, and its kind of shuffle, wherever the data are the same.
    lazy = dd.from_pandas(visits.assign(**{scheduler: 0}), npartitions=3)
    with (
        Client(processes=False, n_workers=2, threads_per_worker=1, **LOOPBACK)
        if scheduler == "cluster"
        else dask.config.set(scheduler=scheduler, num_workers=1)
    ):
        frame = lazy.shuffle("day")
        assert count_shuffles(frame) == 1
        found = frame.assign(label=model.predict(frame)).compute()
        if scheduler == "cluster":
            score = model.score(frame[["x"]], sample_weight=frame.w)
            assert score == pytest.approx(model.score(visits, sample_weight="w"))
    assert (found.label == (found.w > 5)).all()


def test_every_pass_reads_the_rows_in_one_order(by_day, model):
    for schema in None, model.fitted_.encoding.schema:
        source = open_source(by_day[["x"]], Roles(), schema)
        assert not shuffles_in(source.graph)
        source.close()


def test_a_converted_frame_keeps_each_row_whole(visits, by_day, tmp_path):
    dm.convert({"x": by_day.x, "z": by_day.z}, tmp_path / "visits.zarr")
    found = xr.open_zarr(tmp_path / "visits.zarr").to_dataframe()
    np.testing.assert_array_equal(found.sort_values("x").z, visits.sort_values("x").z)


@pytest.mark.parametrize(
    "inputs",
    [
        lambda frame: (frame[["x"]], np.ones(3000)),
        lambda frame: (frame[["x"]].compute(), frame.w),
        lambda frame: (frame[["x"]], frame.w.to_dask_array(lengths=True)),
        lambda frame: (frame[["x"]].values, frame.w.values),
        lambda frame: (frame[["x"]], frame.shuffle("customer").w),
    ],
    ids=["numpy", "computed", "array", "two arrays", "shuffled again"],
)
def test_inputs_from_separate_evaluations_are_refused(by_day, inputs):
    X, weights = inputs(by_day)
    with pytest.raises(dm.DataError, match=r"persist|another order"):
        dm.GaussianMixture(2).fit(X, sample_weight=weights)


def test_results_for_an_array_in_no_fixed_order_are_refused(by_day, model):
    with pytest.raises(dm.DataError, match="the frame itself"):
        model.predict(by_day[["x"]].to_dask_array(lengths=True))


@pytest.mark.parametrize("fix", [lambda f: f.shuffle("day").persist(), lambda f: f.set_index("z")])
def test_a_frame_in_a_fixed_order_takes_arrays_by_position(visits, lazy, model, fix):
    frame = fix(lazy)
    score = model.score(frame[["x"]], sample_weight=frame.w.compute().to_numpy())
    assert score == pytest.approx(model.score(visits, sample_weight="w"))


def test_an_error_in_a_lazy_result_names_the_row(visits, model):
    broken = visits.assign(x=visits.x.mask(visits.index == 2500, np.inf))
    with pytest.raises(dm.DataError, match="row 2,500"):
        model.predict(dd.from_pandas(broken, npartitions=5)).compute()
