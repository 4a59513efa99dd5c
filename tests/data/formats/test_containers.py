"""A table means the same in every container."""

import datetime
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskmix as dm
from daskmix.data.formats import open_table
from daskmix.data.reading.partitions import cut
from daskmix.data.schema.table import Hints
from daskmix.data.writing.pieces import as_arrow, compute_pieces
from tests.data.reading import read, shrink_partitions

RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(40, 3))
ARROW = ["arrow", "stream", "parquet", "large groups", "dataset", "scanner", "polars", "lazy"]


@pytest.fixture
def contain(tmp_path, monkeypatch):
    shrink_partitions(monkeypatch)

    def contain(table, kind):
        if isinstance(table, pd.DataFrame):
            frame, table = table, pa.table(table)
        else:
            frame = table.to_pandas()
        pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=7)
        if kind == "large groups":
            monkeypatch.setattr("daskmix.data.formats.tables.parquet.LARGEST_GROUP", 0)
        if kind in ("polars", "lazy"):
            polars = pytest.importorskip("polars").from_arrow(table)
            return polars.lazy() if kind == "lazy" else polars
        return {
            "pandas": lambda: frame,
            "dict": lambda: dict(frame.items()),
            "dask": lambda: dd.from_pandas(frame, npartitions=3),
            "dask from parquet": lambda: dd.read_parquet(path),
            "arrow": lambda: table,
            "stream": lambda: table.to_reader(7),
            "dataset": lambda: ds.dataset(path),
            "scanner": lambda: ds.dataset(path).scanner(),
            "converted": lambda: dm.convert(path, tmp_path / "t.zarr"),
        }.get(kind, lambda: path)()

    return contain


@pytest.mark.parametrize("kind", [*ARROW, "pandas", "dict", "converted"])
def test_only_numbers_are_features_by_default(kind, contain):
    frame = pd.DataFrame(
        {
            "a": VECTORS[:, 0],
            "wait": pd.to_timedelta(np.arange(40), "s"),
            "clock": [datetime.time(9, minute) for minute in range(40)],
            "text": ["u", "v"] * 20,
            "tags": [list(range(n % 4 + 1)) for n in range(40)],
        },
        index=np.arange(40) ** 2,
    )
    frame = frame.drop(columns="tags") if kind == "converted" else frame
    found = read(contain(frame, kind))
    assert found.schema.features == ("a",)
    assert_array_equal(found.x, VECTORS[:, :1])


@pytest.mark.parametrize("kind", ["pandas", "arrow", "parquet", "dataset", "converted"])
def test_periods_and_intervals_are_the_levels_that_pandas_shows(kind, contain):
    months = pd.PeriodIndex(["2020-01", None, "2021-12"], freq="M")
    spans = pd.IntervalIndex.from_tuples([(0, 1.5), (1.5, 2), None])
    table = contain(pd.DataFrame({"a": [1.0, 2, 3], "month": months, "span": spans}), kind)
    assert read(table).schema.features == ("a",)
    assert read(table, covariates=["month", "span"]).covariates == [
        ["2020-01", None, "2021-12"],
        ["(0.0, 1.5]", "(1.5, 2.0]", None],
    ]


def test_an_unknown_extension_type_is_no_feature(contain):
    field = pa.field("code", pa.int64(), metadata={"ARROW:extension:name": "example.code"})
    table = pa.table([[1.0], [2]], schema=pa.schema([("a", pa.float64()), field]))
    assert read(contain(table, "parquet")).schema.features == ("a",)


@pytest.mark.parametrize("kind", [*ARROW, "pandas", "dict", "converted"])
@pytest.mark.parametrize("lists", [pa.list_(pa.float64()), pa.list_(pa.float64(), 3)], ids=str)
def test_a_column_of_vectors_is_a_block_of_features(kind, lists, contain):
    cells, expected = VECTORS.tolist(), VECTORS.copy()
    cells[9][1], expected[9, 1] = None, np.nan
    if not pa.types.is_fixed_size_list(lists):
        cells[:8], expected[:8] = [None] * 8, np.nan
    table = contain(pa.table({"id": np.arange(40), "v": pa.array(cells, lists)}), kind)
    found = read(table, features=["v"])
    assert found.schema.features == ("v[0]", "v[1]", "v[2]")
    assert_array_equal(found.x, expected)
    assert_array_equal(read(table, found.schema).x, expected)
    assert_array_equal(read(table, sample_weight="id").x, expected)
    assert_array_equal(read(table, features=["v[2]", "id"]).x, np.c_[expected[:, 2], range(40)])
    with pytest.raises(dm.DataError, match=r"holds vectors of 3 .*features=\['v'\]"):
        read(table)


def test_a_model_of_vectors_predicts_as_one_of_a_matrix_does(contain, tmp_path):
    path = contain(pd.DataFrame({"v": list(VECTORS)}), "parquet")
    dm.GaussianMixture(1).fit(path).save(tmp_path / "model.json")
    model, expected = dm.load(tmp_path / "model.json"), dm.GaussianMixture(1).fit(VECTORS)
    for X in (
        path,
        VECTORS,
        {"v": VECTORS},
        pa.array(list(VECTORS)),
        pd.Series(list(VECTORS), name="v"),
    ):
        assert_allclose(np.asarray(model.score_samples(X)), expected.score_samples(VECTORS))
    with pytest.raises(dm.DataError, match=r"vectors of 4 numbers, but .* vectors of 3"):
        model.predict(pa.table({"v": [[1.0, 2, 3, 4]]}))


@pytest.mark.parametrize("kind", ["arrow", "parquet", "large groups", "lazy", "pandas"])
def test_a_vector_of_another_length_is_named(kind, contain):
    cells = VECTORS.tolist()
    cells[30].pop()
    with pytest.raises(dm.DataError, match=r"'v' holds 2 number\(s\) at row 30"):
        read(contain(pa.table({"v": cells}), kind))


@pytest.mark.parametrize("partitions", [1, 3, 40])
@pytest.mark.parametrize(
    ("cells", "message"),
    [(list(VECTORS), "holds vectors"), ([*map(str, VECTORS[1:, 0]), "x"], "'x' at row 39")],
    ids=["vectors", "numbers"],
)
def test_text_in_a_dask_frame_is_vetted_however_short_the_partitions(cells, message, partitions):
    lazy = dd.from_pandas(pd.DataFrame({"id": range(40), "v": cells}), npartitions=partitions)
    with pytest.raises(dm.DataError, match=message):
        read(lazy)


def test_vectors_in_a_dask_frame_are_not_passed_over(contain):
    lazy = contain(pd.DataFrame({"id": range(40), "v": list(VECTORS)}), "dask from parquet")
    with pytest.raises(dm.DataError, match="holds vectors"):
        read(lazy)


SIZES = ["small", "unused", "medium", "large"]
SHIRTS = pd.DataFrame(
    {
        "a": VECTORS[:, 0],
        "size": pd.Categorical(["large", "small", "medium", "small"] * 10, SIZES, True),
    }
)


@pytest.mark.parametrize(
    "kind", [*ARROW, "pandas", "dict", "dask", "dask from parquet", "converted"]
)
def test_ordered_categories_keep_their_order(kind, contain):
    table = contain(SHIRTS, kind)
    if kind in ("polars", "lazy"):
        table = table.cast({"size": pytest.importorskip("polars").Enum(SIZES)})
    assert read(table, covariates="size").schema.selectors["orders"] == {"size": SIZES}


def test_the_first_level_in_order_is_the_reference_and_is_saved(tmp_path):
    X = SHIRTS[["a"]] + 10 * (np.arange(40) < 20)[:, None]
    model = dm.GaussianMixture(2).fit(X, covariates=SHIRTS["size"])
    model.save(tmp_path / "model.json")
    for each in (model, dm.load(tmp_path / "model.json")):
        assert list(each.params_.covariate.values[1:]) == ["size=medium", "size=large"]
    text = SHIRTS["size"].astype(str)
    assert_array_equal(
        model.predict_proba(X, covariates=text), model.predict_proba(X, covariates=SHIRTS["size"])
    )


@pytest.mark.parametrize("kind", ARROW)
def test_raw_values_are_exact(kind, contain):
    columns = {
        "id": pa.array([2**62 + 1, None] * 20),
        "unsigned": pa.array([2**64 - 1, None] * 20, pa.uint64()),
        "price": pa.array([Decimal("12345678901234567.89"), None] * 20),
        "code": pa.array(["007", None] * 20),
    }
    grid = open_table(contain(pa.table(columns), kind), Hints()).bind(dict.fromkeys(columns, "raw"))
    chunks = cut(grid.shape, [each.variable for each in grid.columns.values()], False)
    found = [values for _, values in compute_pieces(chunks, grid.columns)]
    for name, column in columns.items():
        cells = [cell for values in found for cell in as_arrow(values[name]).to_pylist()]
        assert cells == column.to_pylist()


def test_a_filtered_query_keeps_its_order_and_gives_lazy_results(contain):
    polars = pytest.importorskip("polars")
    path = contain(pa.table({"a": VECTORS[:, 0]}), "parquet")
    model, expected = dm.GaussianMixture(1).fit(path), VECTORS[VECTORS[:, 0] > 0, :1]
    for query in (
        ds.dataset(path).filter(ds.field("a") > 0),
        polars.scan_parquet(path).filter(polars.col("a") > 0),
    ):
        assert_allclose(model.score_samples(query).compute(), model.score_samples(expected))
