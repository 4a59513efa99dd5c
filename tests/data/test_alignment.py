"""Inputs with the same labels in another order could match by label or by position."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import daskmix as dm

ROWS = 120
INDEXES = {
    "range": pd.RangeIndex(ROWS),
    "text": pd.Index([f"row {at}" for at in range(ROWS)]),
    "repeated": pd.Index(np.arange(ROWS) // 3),
    "missing": pd.Index([np.nan, *range(1, ROWS)]),
    "times": pd.date_range("2020", periods=ROWS, tz="UTC"),
    "levels": pd.MultiIndex.from_product([range(ROWS // 2), ["a", "b"]]),
    "categories": pd.CategoricalIndex(np.arange(ROWS) // 2),
}


@pytest.fixture(scope="module")
def table():
    rng, label = np.random.default_rng(0), np.arange(ROWS) % 2
    columns = {"x": rng.normal(9 * label), "z": rng.normal(label), "w": 1.0 + label}
    return pd.DataFrame(columns | {"label": label})


@pytest.fixture(scope="module")
def model(table):
    return dm.GaussianMixture(2).fit(table, features=["x"])


def refused():
    return pytest.raises(dm.DataError, match=r"same index labels.*by label.*by position")


@pytest.mark.parametrize("index", INDEXES)
def test_any_kind_of_index_in_another_order_is_refused(table, model, index):
    table = table.set_axis(INDEXES[index])
    with pytest.raises(dm.DataError, match=r"sample_weight .*reindex.*to_numpy"):
        model.score(table, sample_weight=table.w[::-1])
    assert model.score(table, sample_weight=table.w.copy()) == model.score(table, sample_weight="w")


@pytest.mark.parametrize(
    "roles",
    [
        lambda other: {"init_labels": other.label},
        lambda other: {"known_labels": other.label},
        lambda other: {"covariates": other[["z"]]},
        lambda other: {"covariates": {"z": other.z}},
        lambda other: {"covariates": ["w", other.z]},
        lambda other: {"sample_weight": other.w.to_xarray()},
        lambda other: {"sample_weight": dd.from_pandas(other.w, npartitions=3, sort=False)},
    ],
    ids=["init", "known", "frame", "dict", "list", "xarray", "dask"],
)
def test_every_role_is_checked(table, roles):
    with refused():
        dm.GaussianMixture(2).fit(table, features=["x"], **roles(table[::-1]))


def test_inputs_are_checked_against_each_other(table):
    with refused():
        dm.GaussianMixture(2).fit({"x": table.x, "z": table.z[::-1]})
    with refused():
        dm.GaussianMixture(2).fit(table.x.values, covariates=table.z, sample_weight=table.w[::-1])


def test_lazy_frames_are_checked(table, model):
    lazy = dd.from_pandas(table, npartitions=4)
    for weights in (
        table.w[::-1],
        dd.from_pandas(table.w[::-1], npartitions=3, sort=False),
        lazy.w.map_partitions(lambda part: part[::-1]),
    ):
        with refused():
            model.score(lazy, sample_weight=weights)
    for weights in (
        table.w,
        dd.from_pandas(table.w, npartitions=3),
        lazy.w.repartition(npartitions=2),
    ):
        found = model.score(lazy, sample_weight=weights)
        assert found == pytest.approx(model.score(table, sample_weight="w"))


def test_a_cube_is_checked_by_its_coordinates(table, model):
    cube = xr.Dataset.from_dataframe(table)
    with refused():
        model.score(cube, sample_weight=table.w[::-1])
    grid = xr.Dataset.from_dataframe(table.set_axis(INDEXES["levels"].set_names(["t", "y"])))
    model = dm.GaussianMixture(2).fit(grid, features=["x"], feature_dims=[])
    for weights in grid.w[::-1], grid.w[:, ::-1]:
        with refused():
            model.score(grid, sample_weight=weights)
    assert model.score(grid, sample_weight=grid.w.T) == model.score(grid, sample_weight="w")


def test_analyses_check_their_further_columns(table, model):
    with refused():
        dm.profile(model, table, table[["z"]][::-1])
    with refused():
        dm.drift(model, table, by=table.label[::-1])
    with refused():
        dm.GaussianMixture(2).partial_fit(table[["x"]], sample_weight=table.w[::-1])


def test_unrelated_labels_and_arrays_match_by_position(table, model):
    expected = model.score(table, sample_weight=table.w.to_numpy()[::-1])
    backwards = table.w[::-1]
    for weights in backwards.set_axis(backwards.index + 1), backwards.set_axis(INDEXES["text"]):
        assert model.score(table, sample_weight=weights) == expected
