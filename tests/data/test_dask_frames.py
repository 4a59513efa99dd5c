"""Dask DataFrames: the files behind them, and the plans that Dask makes for them."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskmix as dm
from daskmix.engine.passes import SourceEngine

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=300) + 8 * (np.arange(300) % 2), "w": RNG.random(300)})
READERS = {
    "parquet": ("parquet", dd.read_parquet),
    "arrow": (
        "parquet",
        lambda paths: dd.read_parquet(str(Path(paths[0]).parent), filesystem="arrow"),
    ),
    "sorted": ("parquet", lambda paths: dd.read_parquet(paths).sort_values("w")),
    "csv": ("csv", dd.read_csv),
    "json": ("json", dd.read_json),
    "from_map": ("parquet", lambda paths: dd.from_map(pd.read_parquet, paths)),
}


def write(path, table):
    if str(path).endswith(".json"):
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, f"to_{str(path).rpartition('.')[2]}")(path, index=False)


def write_parts(folder, suffix):
    paths = [f"{folder}/part{n}.{suffix}" for n in range(3)]
    for n, path in enumerate(paths):
        write(path, TABLE.iloc[100 * n : 100 * (n + 1)])
    return paths


def reverse_second_part(paths):
    write(paths[1], TABLE.iloc[100:200].iloc[::-1])


@pytest.fixture(scope="module")
def model():
    return dm.GaussianMixture(2).fit(TABLE[["x"]])


@pytest.mark.parametrize("reader", READERS)
def test_a_file_that_changes_under_a_lazy_result_is_named(model, tmp_path, reader):
    suffix, read = READERS[reader]
    paths = write_parts(tmp_path, suffix)
    labels = model.predict(read(paths))
    assert labels.sum().compute() == 150
    reverse_second_part(paths)
    with pytest.raises(dm.DataError, match=f"part1.{suffix} has changed"):
        labels.compute()


def test_a_remote_file_that_changes_is_named(model, tmp_path):
    paths = write_parts(f"memory://{tmp_path.name}", "parquet")
    labels = model.predict(dd.read_parquet(paths))
    reverse_second_part(paths)
    with pytest.raises(dm.DataError, match=r"part1\.parquet has changed"):
        labels.compute()


def test_a_result_with_covariates_by_position_notices_a_change(tmp_path):
    paths = write_parts(tmp_path, "parquet")
    gated = dm.GaussianMixture(2, n_init=1).fit(TABLE[["x"]], covariates=TABLE.w.to_numpy())
    labels = gated.predict(dd.read_parquet(paths)[["x"]], covariates=TABLE.w.to_numpy())
    reverse_second_part(paths)
    with pytest.raises(dm.DataError, match=r"part1\.parquet has changed"):
        labels.compute()


@pytest.mark.parametrize("reader", ["csv", "sorted"])
def test_a_file_that_changes_during_a_fit_is_named(tmp_path, reader, monkeypatch):
    suffix, read = READERS[reader]
    paths = write_parts(tmp_path, suffix)
    frame, fold = read(paths), SourceEngine.fold

    def fold_and_change(engine, job):
        total = fold(engine, job)
        reverse_second_part(paths)
        return total

    monkeypatch.setattr(SourceEngine, "fold", fold_and_change)
    with pytest.raises(dm.DataError, match=f"part1.{suffix} has changed"):
        dm.GaussianMixture(2).fit(frame[["x"]], sample_weight=frame.w)


def test_a_persisted_frame_does_not_depend_on_its_files(model, tmp_path):
    paths = write_parts(tmp_path, "parquet")
    labels = model.predict(dd.read_parquet(paths).persist())
    reverse_second_part(paths)
    np.testing.assert_array_equal(labels.compute(), model.predict(TABLE))


def test_weights_match_their_rows_where_dask_merges_their_files(model, tmp_path):
    frame = dd.read_parquet(write_parts(tmp_path, "parquet"))
    expected = np.average(model.score_samples(TABLE), weights=TABLE.w)
    assert model.score(frame, sample_weight=frame.w) == pytest.approx(expected)


def test_a_range_of_labels_can_be_scored(model):
    frame = dd.from_pandas(TABLE, npartitions=4).loc[20:280]
    assert model.score(frame) == pytest.approx(model.score(TABLE.loc[20:280]))
    pd.testing.assert_series_equal(model.predict(frame).compute(), model.predict(TABLE.loc[20:280]))
