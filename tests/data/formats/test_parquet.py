"""Folders of Parquet files, and Delta tables, hold the rows that their own libraries find."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import daskmix as dm
from daskmix.cli.main import main
from tests.data.reading import read

NULL = "__HIVE_DEFAULT_PARTITION__"
KEYS = st.one_of(
    st.sampled_from(["01", "7", "12", "-3", "0x10", "99999999999", "1.5", NULL]),
    st.text("a é/=%+.", min_size=1, max_size=3).map(lambda text: quote(text, safe="")),
)


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=2)
    return path


def rows_of(X, **roles):
    found = read(X, **roles)
    return sorted(zip(found.x[:, 0].tolist(), *found.covariates, strict=True))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(KEYS, KEYS), min_size=1, max_size=4, unique=True))
def test_partitions_are_those_that_arrow_finds_by_every_route(keys):
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "table")
        files = [
            write(table / f"p={p}/q={q}/{n}.parquet", a=[n, n + 0.25, n + 0.5])
            for n, (p, q) in enumerate([*keys, ("5", "6"), ("6", "5")])
        ]
        write(table / "_temporary/0.parquet", a=[-1.0])
        write(table / ".staging/p=1/0.parquet", a=[-1.0])
        dataset = ds.dataset(table, partitioning="hive")
        expected = sorted(tuple(row.values()) for row in dataset.to_table().to_pylist())
        converted = dm.convert(table, Path(folder, "table.zarr"))
        patterns = table / "*/*/*.parquet", table / "**/*.parquet", table / "p=*"
        for route in (table, *patterns, dm.open(files), dataset, converted):
            assert rows_of(route, covariates=["p", "q"]) == expected
            assert read(route).schema.features == ("a",)


def test_a_key_has_the_type_of_the_whole_table_in_any_part_of_it(tmp_path):
    for n, (year, shop) in enumerate([("2020", "007"), ("2021", "007"), ("2021", "web")]):
        write(tmp_path / f"year={year}/shop={shop}/0.parquet", a=[float(n)])
    for part in ("year=2020", "year=2020/*/*", "*0/shop=0*", "year=2020/shop=007/0.parquet"):
        assert rows_of(tmp_path / part, covariates=["year", "shop"]) == [(0, 2020, "007")]


@pytest.fixture
def shops(tmp_path):
    for shop in ("007", "010", "123"):
        write(tmp_path / f"table/shop={shop}/0.parquet", a=[0.0, 1.0, 8.0, 9.0])
    return tmp_path / "table"


@pytest.mark.parametrize("conversions", [0, 1, 2])
@pytest.mark.parametrize("output", ["kept.parquet", "kept.csv"])
def test_a_kept_key_has_its_leading_zeros(shops, conversions, output):
    write(shops / f"shop={NULL}/0.parquet", a=[4.0])
    table, model, output = shops, shops.with_name("model.json"), shops.with_name(output)
    for number in range(conversions):
        table = dm.convert(table, shops.with_name(f"{number}.zarr"))
    assert {shop for _, shop in rows_of(table, covariates="shop") if shop} == {7, 10, 123}
    dm.GaussianMixture(2).fit(table, covariates="shop").save(model)
    command = ["predict", model, table, "-o", output, "--keep", "shop"]
    assert CliRunner().invoke(main, list(map(str, command))).exit_code == 0
    kept = pd.read_csv(output, dtype=str) if output.suffix == ".csv" else pd.read_parquet(output)
    assert kept.shop.fillna("").tolist() == ["007"] * 4 + ["010"] * 4 + ["123"] * 4 + [""]


@pytest.mark.parametrize("levels", [["007", "010", "123"], [7, 10, 123]])
def test_a_model_reads_a_key_as_the_text_or_numbers_that_it_fitted(shops, levels):
    rows = pd.DataFrame(
        {"a": [0.0, 1.0, 8.0, 9.0] * 3, "shop": pd.Categorical(np.repeat(levels, 4))}
    )
    model = dm.GaussianMixture(2).fit(rows, covariates="shop")
    expected = np.asarray(model.score_samples(rows))
    np.testing.assert_allclose(model.score_samples(shops), expected)
    np.testing.assert_allclose(model.score_samples(shops / "shop=1*"), expected[8:])


def test_a_key_above_the_location_is_no_column_unless_asked_for(tmp_path):
    path = write(tmp_path / "run=1/x.parquet", a=["u", "v"])
    assert read(path, categorical=True).schema.features == ("a",)


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    write(tmp_path / "table/p=b/0.parquet", a=[2.0])
    write(tmp_path / "elsewhere/0.parquet", a=[1.0])
    (tmp_path / "table/p=a").symlink_to(tmp_path / "elsewhere")
    for route in ("table", "table/*/*.parquet", "table/*", "table/**/*.parquet"):
        assert rows_of(tmp_path / route, covariates="p") == [(1, "a"), (2, "b")]
    (tmp_path / "table/p=c").symlink_to(tmp_path / "table")
    with pytest.raises(dm.DataError, match="link to a folder that holds it"):
        read(tmp_path / "table")


def test_files_may_differ_in_what_does_not_matter(tmp_path):
    days = pd.to_datetime(["1970-01-02", "1970-01-03"])
    write(tmp_path / "0.parquet", a=pa.array([1, 2], "int8"), day=[None, None], note=["x", "y"])
    frame = pd.DataFrame({"note": days, "day": days, "a": [0.5, 300], "later": [7, 8]}, [9, 4])
    frame.to_parquet(tmp_path / "1.parquet")
    write(tmp_path / "2.parquet")
    found = read(tmp_path, covariates="day")
    assert_array_equal(found.x, [[1], [2], [0.5], [300]])
    assert_array_equal(found.covariates[0], [np.nan, np.nan, 86400, 172800])
    assert_array_equal(read(tmp_path, features="later").x[:, 0], [np.nan, np.nan, 7, 8])
    with pytest.raises(dm.DataError, match=r"'note' holds string in .*0.parquet, but timestamp"):
        read(tmp_path, covariates="note")


def test_a_column_of_numbers_in_some_files_and_text_in_others_is_not_passed_over(tmp_path):
    write(tmp_path / "0.parquet", a=[1.0], b=["x"])
    write(tmp_path / "1.parquet", a=[1.0], b=[2.0])
    with pytest.raises(dm.DataError, match="column 'b' holds"):
        read(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["x.parquet.gzip", "x.snappy.parquet", "x.parquet.zstd", "x.parquet.snappy", "X.PARQUET"],
)
def test_a_name_may_tell_the_codec(name, tmp_path):
    write(tmp_path / name, a=[1.0, 2.0])
    assert rows_of(tmp_path / name) == rows_of(tmp_path) == [(1,), (2,)]


def test_an_archive_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "X.CSV.ZIP", "w") as archive:
        archive.writestr("__MACOSX/._a.csv", "junk")
        archive.writestr("folder/", "")
        archive.writestr("folder/a.csv", "a\n1.5\n2.5\n")
    assert rows_of(path) == [(1.5,), (2.5,)]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", "a\n3.5\n")
    with pytest.raises(dm.DataError, match=r"holds 2 files.*unpack it"):
        read(path)


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Iceberg", "metadata/00001-a.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Paimon", "snapshot/snapshot-1"),
    ],
)
def test_other_table_formats_are_refused_by_name(name, log, tmp_path):
    file = write(tmp_path / "t/data/2020/0.parquet", a=[1.0])
    (tmp_path / "t" / log).parent.mkdir()
    (tmp_path / "t" / log).write_text("{}")
    for route in (tmp_path, tmp_path / "t", tmp_path / "t/data", tmp_path / "t/*/*/*", file):
        with pytest.raises(dm.DataError, match=f"t is an Apache {name} table"):
            read(route)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A partitioned Delta table that was overwritten, given a new column, and deleted from."""
    deltalake, path = pytest.importorskip("deltalake"), tmp_path_factory.mktemp("delta") / "t"
    shops = ["a b/é", "x", None] * 2
    for start, mode in [(100, "error"), (0, "overwrite")]:
        rows = pa.table({"a": start + np.arange(6.0), "shop": shops, "year": [1, 1, 1, 2, 2, 2]})
        deltalake.write_deltalake(path, rows, mode=mode, partition_by=["year", "shop"])
    rows = pa.table({"a": [6.0, 7.0], "shop": ["x", "x"], "year": [1, 1], "b": [8, 9]})
    deltalake.write_deltalake(path, rows, mode="append", schema_mode="merge")
    deltalake.DeltaTable(path).delete("a = 7")
    return path, deltalake.DeltaTable(path)


def test_a_delta_table_is_what_deltalake_reads(history, tmp_path):
    path, table = history
    expected = table.to_pyarrow_table().to_pandas()
    copy = dm.convert(path, tmp_path / "t.zarr")
    for route in (path, path / "**/*.parquet", path / "../t", dm.open(path, format="delta"), copy):
        found = read(route, covariates="shop")
        assert_array_equal(found.x, expected[["a", "year", "b"]])
        assert found.covariates == [table.to_pyarrow_table()["shop"].to_pylist()]
    assert_array_equal(read(table).x, expected[["a", "year", "b"]])


def test_a_part_of_a_delta_table_holds_only_current_rows(history):
    path, _ = history
    for part in ("year=1", "year=1/*/*.parquet"):
        assert rows_of(path / part, covariates="year") == [(0, 1), (1, 1), (2, 1), (6, 1)]
    with pytest.raises(dm.DataError, match="no part of its current version"):
        read(dm.open(sorted(path.glob("year=*/*/*.parquet"))))
    with pytest.raises(dm.DataError, match="holds the Delta table 't' among other data"):
        read(dm.open([path, write(path.with_name("plain.parquet"), a=[1.0])]))


def test_a_link_does_not_hide_that_files_belong_to_a_delta_table(history, tmp_path):
    (tmp_path / "whole").symlink_to(history[0])
    assert rows_of(tmp_path / "whole/year=2") == [(3,), (4,), (5,)]
    (tmp_path / "part").symlink_to(history[0] / "year=2")
    with pytest.raises(dm.DataError, match="a link to a part of it"):
        read(tmp_path / "part")


def test_a_delta_table_that_lost_a_file_is_refused(history, tmp_path):
    copy = shutil.copytree(history[0], tmp_path / "t")
    shutil.rmtree(copy / "year=2")
    with pytest.raises(dm.DataError, match="year=2"):
        read(copy)


@pytest.mark.parametrize("feature", ["deletionVectors", "columnMapping"])
def test_delta_features_that_change_what_files_mean_are_refused_by_name(feature, tmp_path):
    pytest.importorskip("deltalake").write_deltalake(tmp_path, pa.table({"a": [1.0]}))
    features = {"readerFeatures": [feature], "writerFeatures": [feature]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7} | features
    (tmp_path / f"_delta_log/{1:020d}.json").write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(dm.DataError, match=f"uses '{feature}'"):
        read(tmp_path)
