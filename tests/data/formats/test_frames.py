import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import daskmix as dm
from daskmix.data.reading.sources import open_covariates, open_source
from daskmix.data.source import Roles
from tests.data.reading import contents, lazily, read, shrink_partitions

FRAME = pd.DataFrame(
    {
        "a": np.arange(12.0),
        "n": pd.array([1, None, 3] * 4, dtype="Int64"),
        "text": ["u", None, "v"] * 4,
        "code": pd.Categorical([7, 9, 9] * 4),
        "when": pd.date_range("2020-01-01", periods=12, freq="h", tz="Etc/GMT-1"),
        "w": np.arange(1, 13),
    },
    index=pd.Index(range(100, 112), name="key"),
)
ROLES = {"covariates": ["text", "code", "when"], "sample_weight": "w"}
FEATURES = np.c_[np.arange(12.0), [1, np.nan, 3] * 4]


@pytest.fixture(params=["pandas", "dask", "parquet", "folder", "converted"])
def table(request, tmp_path, monkeypatch):
    shrink_partitions(monkeypatch, 64)
    lazy = dd.from_pandas(FRAME, npartitions=4)
    if request.param == "parquet":
        FRAME.to_parquet(tmp_path / "t.parquet", row_group_size=5)
        return dm.open(tmp_path / "t.parquet", categorical=["code"])
    if request.param == "folder":
        dd.from_pandas(FRAME, npartitions=12).to_parquet(tmp_path / "t")
        return dm.open(tmp_path / "t", categorical=["code"])
    if request.param == "converted":
        return dm.convert(FRAME, tmp_path / "t.zarr")
    return lazy if request.param == "dask" else FRAME


def test_every_kind_of_column_is_read(table):
    found = read(table, **ROLES)
    assert found.schema.features == ("a", "n")
    assert found.schema.kinds == ("categorical", "categorical", "datetime")
    assert_array_equal(found.x, FEATURES)
    assert found.covariates[:2] == [["u", None, "v"] * 4, [7, 9, 9] * 4]
    assert_array_equal(found.covariates[2], 1577836800 + 3600 * np.arange(-1, 11))
    assert_array_equal(found.weights, FRAME.w)


def test_prediction_matches_columns_by_name(table):
    schema = read(table, **ROLES).schema
    other = FRAME.iloc[:, ::-1].assign(extra=1.0, code=FRAME.code.astype(float))
    found = read(other, schema)
    assert_array_equal(found.x, FEATURES)
    assert found.covariates[1] == [7, 9, 9] * 4
    assert_array_equal(found.weights, FRAME.w)
    assert read(other.drop(columns="w"), schema).weights is None
    assert contents(open_source(other, Roles(), schema, want_weights=False)).weights is None


def test_numbered_categories_are_no_feature():
    assert read(FRAME[["a", "code"]]).schema.features == ("a",)


def test_covariates_with_other_names_are_not_taken_by_position():
    schema = read(FEATURES, covariates=FRAME.w).schema
    with pytest.raises(dm.DataError, match="needs the covariates 'w'"):
        read(FEATURES, schema, covariates=FRAME.a)


def test_results_are_on_the_index():
    source = open_source(FRAME, Roles())
    assert source.schema.selectors["unused"] == ["text", "code", "when"]
    assert source.wrap_output(np.arange(12), "label", None).index.equals(FRAME.index)
    assert list(source.wrap_output(np.ones((12, 2)), "p", [0, 1]).columns) == [0, 1]


def test_results_for_a_dask_frame_with_empty_partitions_are_on_its_index():
    lazy = dd.from_pandas(FRAME, npartitions=4)
    found = read(lazy[(lazy.a < 2) | (lazy.a > 9)], features="a")
    result = found.source.wrap_output(lazily(found.source, found.x[:, 0]), "a", None)
    pd.testing.assert_series_equal(result.compute(), FRAME.a.iloc[[0, 1, 10, 11]])
    wide = found.source.wrap_output(lazily(found.source, found.x), "a", [0])
    assert wide.compute().index.tolist() == [100, 101, 110, 111]


@pytest.mark.parametrize(
    "given",
    [
        FRAME.a,
        {"a": FRAME.a.tolist()},
        pa.table({"a": FRAME.a}),
        FRAME[["a"]].to_records(index=False),
    ],
)
def test_other_tables_keep_their_names(given):
    found = read(given)
    assert found.schema.features == ("a",)
    assert_array_equal(found.x[:, 0], FRAME.a)


def test_scalars_stand_for_constant_covariates():
    schema = read(FRAME, **ROLES).schema
    found = contents(open_covariates({"when": "1970-01-02", "code": 7, "text": ["u", "v"]}, schema))
    assert found.x.shape == (2, 0)
    assert found.covariates[:2] == [["u", "v"], [7, 7]]
    assert_array_equal(found.covariates[2], [86400, 86400])


@pytest.mark.parametrize(
    ("given", "roles", "message"),
    [
        (FRAME, {"features": ["a", "txet"]}, "did you mean 'text'"),
        (FRAME, {"features": ["a", "text"]}, "'text' holds the text 'u' at row 0"),
        (FRAME, {"features": "when"}, "holds dates"),
        (FRAME, {"features": ["a", "a"]}, "twice"),
        (FRAME, {"feature_dims": "a"}, "features="),
        (FRAME[["text"]], {}, "no numeric column"),
        (FRAME[["a", "a"]], {}, "two columns are named"),
        (FRAME.iloc[:0], {}, "no rows"),
        (FRAME.assign(b=[1.5] * 11 + ["oops"]), {}, "'b'.*'oops' at row 11"),
    ],
)
def test_bad_tables_are_explained(given, roles, message):
    with pytest.raises(dm.DataError, match=message):
        read(given, **roles)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (FRAME.rename(columns={"a": "b"}), "lacks 'a'"),
        (FRAME.drop(columns="text"), "lacks 'text'"),
        (FRAME.assign(when=1.0), "'when' was datetime"),
    ],
)
def test_other_columns_at_prediction_are_refused(other, message):
    with pytest.raises(dm.DataError, match=message):
        read(other, read(FRAME, **ROLES).schema)


def test_the_column_of_known_labels_is_remembered_and_read_only_on_request():
    table = pd.DataFrame({"x": [1.0, 2.0, 3.0], "kind": [0, -1, 1]})
    schema = open_source(table, Roles(inputs={"known_labels": "kind"})).schema
    assert schema.selectors["known_labels"] == "kind"

    def known(X, **options):
        return (
            open_source(X, Roles(), schema, **options)
            .partitions[0]
            .load()
            .inputs.get("known_labels")
        )

    assert known(table) is None
    assert known(table[["x"]], want_known=True) is None
    assert known(table, want_known=True).tolist() == [0, -1, 1]
