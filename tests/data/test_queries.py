"""Lazy queries and odd containers give the right rows and columns, or say why they cannot."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskmix as dm
from tests.data.reading import read

ROWS = 400
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"id": np.arange(ROWS), "x": RNG.normal(size=ROWS)})


@pytest.fixture
def grouped():
    return pytest.importorskip("polars").from_pandas(FRAME).lazy().group_by("id").mean()


def test_an_unordered_query_is_fitted_from_one_evaluation(grouped):
    model = dm.GaussianMixture(1).fit(grouped, features=["x"], sample_weight="id")
    assert model.means_.item() == pytest.approx(np.average(FRAME.x, weights=FRAME.id))


def test_nothing_is_matched_by_position_to_an_unordered_query(grouped):
    model, weights = dm.GaussianMixture(1).fit(FRAME[["x"]]), FRAME.id.to_numpy()
    for call in (
        lambda: model.score_samples(grouped),
        lambda: read(grouped, sample_weight=weights),
        lambda: read(FRAME, sample_weight=grouped.select("id")),
        lambda: read({"x": grouped.select("x"), "id": weights}),
    ):
        with pytest.raises(dm.DataError, match="another order each time"):
            call()


def test_a_sorted_query_keeps_results_and_weights_with_its_rows(grouped):
    model, query = dm.GaussianMixture(1).fit(FRAME[["x"]]), grouped.sort("id")
    np.testing.assert_allclose(model.score_samples(query), model.score_samples(FRAME))
    np.testing.assert_array_equal(read(query, sample_weight=query.select("id")).weights, FRAME.id)


def test_no_output_joins_the_files_of_a_query(tmp_path):
    polars, deltalake = map(pytest.importorskip, ("polars", "deltalake"))
    FRAME.to_csv(file := tmp_path / "rows.csv", index=False)
    with pytest.raises(dm.DataError, match="overwrite"):
        dm.report(dm.GaussianMixture(1).fit(FRAME), polars.scan_csv(file), file)
    deltalake.write_deltalake(table := tmp_path / "table", FRAME)
    with pytest.raises(dm.DataError, match="overwrite"):
        dm.convert(deltalake.DeltaTable(table), table / "rows.zarr")


@pytest.mark.parametrize("shape", [(3,), (2, 2)])
@pytest.mark.parametrize("route", ["pandas", "dask", "parquet", "csv"])
def test_vectors_are_never_passed_over_for_an_identifier(tmp_path, route, shape):
    X = FRAME[["id"]].assign(vector=RNG.normal(size=(ROWS, *shape)).tolist())
    if route == "dask":
        X = dd.from_pandas(X, 2)
    elif route != "pandas":
        getattr(X, f"to_{route}")(path := tmp_path / f"rows.{route}", index=False)
        X = path
    with pytest.raises(dm.DataError, match="column 'vector' holds"):
        read(X)
    assert read(X, features=["id"]).x.shape == (ROWS, 1)


def test_labels_of_intervals_and_uneven_lists_are_passed_over():
    X = FRAME.assign(
        band=["[0.5, 1.5]", "[1.5, 2.5]"] * (ROWS // 2),
        outline=[[[0.5, 1.5]] * (1 + row % 3) for row in range(ROWS)],
    )
    assert read(X).schema.features == ("id", "x")
