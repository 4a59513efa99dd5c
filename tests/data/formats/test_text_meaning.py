"""A text file gives the table that was written to it, or says what is ambiguous."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import daskmix as dm
from daskmix.data.formats import open_table
from daskmix.data.formats.text.blocks import split_rows
from daskmix.data.schema.table import Hints
from tests.data.reading import read

RNG = np.random.default_rng(0)
VALUES = (RNG.choice([-50, 5, 500], (60, 3)) + RNG.uniform(0, 3, (60, 3))).round(2)
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.txt"


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("daskmix.data.formats.text.layout.SAMPLE_CHARACTERS", 200)
    monkeypatch.setattr("daskmix.data.formats.text.blocks.BLOCK_CHARACTERS", 100)


@pytest.mark.parametrize("form", ["%.2f", "%7.2f", "%12.3f", "%-9.2f", "% .8e"])
@pytest.mark.parametrize(
    ("header", "comments", "named"),
    [
        ("", "# ", False),
        ("a b c", "# ", True),
        ("a b c", "#", True),
        ("a, b, c", "# ", True),
        ("      a    b   c", "", True),
        ("Run 7, by hand; see notes\na   b   c", "# ", True),
        ("three words", "# ", False),
    ],
)
def test_what_numpy_writes_is_read_exactly(form, header, comments, named, path, small_blocks):
    np.savetxt(path, VALUES, fmt=form, header=header, comments=comments)
    found = read(path)
    assert found.schema.features == (("a", "b", "c") if named else ("x0", "x1", "x2"))
    assert_array_equal(found.x, VALUES)


@pytest.mark.parametrize(
    "write",
    [
        lambda frame: frame.to_string(),
        lambda frame: frame.to_string(index=False).replace("\n", "  \r\n"),
        lambda frame: frame.to_string(index=False, decimal=","),
        lambda frame: frame.to_csv(sep=" "),
        lambda frame: frame.to_csv(sep=" ", index=False),
        lambda frame: frame.to_csv(sep=" ", index_label=False, na_rep="NA"),
        lambda frame: frame.to_csv(sep="\t", index_label=False),
    ],
)
def test_spaces_may_pad_cells_or_enclose_empty_ones(write, path):
    frame = FRAME.mask(np.eye(60, 3, -7, dtype=bool))
    path.write_text(write(frame))
    found = read(path)
    assert found.schema.features == ("a", "b", "c")
    assert_array_equal(found.x, frame)


def test_padding_may_begin_late(path, small_blocks):
    values = [[100.5, 200.5]] * 50 + [[1.5, 2.5]]
    np.savetxt(path, values, fmt="%5.1f")
    assert_array_equal(read(path).x, values)


@pytest.mark.parametrize(
    "content",
    [
        "806,13;393,02\n176,96;1 158,57\n593,89;1 342,35\n",
        "sep=,\n806.13,393.02\n176.96,1158.57\n593.89,1342.35\n",
    ],
)
def test_no_column_is_lost_for_want_of_a_header(content, path):
    path.write_text(content)
    assert_array_equal(read(path).x, [[806.13, 393.02], [176.96, 1158.57], [593.89, 1342.35]])


@pytest.mark.parametrize(
    ("top", "message"),
    [("Report,", "title"), ("about 8,3.5", "names or data"), ("#DIV/0!,3", "'#DIV/0!' at row 0")],
)
def test_a_title_or_a_damaged_row_is_not_taken_for_the_header(top, message, path):
    path.write_text(f"{top}\n1.5,2.5\n3.5,4.5\n")
    with pytest.raises(dm.DataError, match=message):
        read(path)


def test_a_lone_column_may_begin_with_a_missing_value(path):
    path.write_text("weight\n?\n1.5\n2.5\n")
    assert_array_equal(read(path).x.ravel(), [np.nan, 1.5, 2.5])


def test_spaces_within_quotes_are_kept(path):
    path.write_text('  x   town\n1.5   "New  York"\n 12   Rome\n')
    assert read(path, covariates="town").covariates == [["New  York", "Rome"]]


@pytest.mark.parametrize("header", ["", "# weight\n", "weight\n"])
@pytest.mark.parametrize("form", ["{}", "{:g}", "{:.3f}", "{:.4e}"])
def test_a_lone_column_with_decimal_commas_is_never_two(header, form, path):
    values = [*VALUES[:, 0], 7.0]
    path.write_text(header + "".join(form.format(v).replace(".", ",") + "\n" for v in values))
    with pytest.raises(dm.DataError, match="decimal=','"):
        read(path)
    assert_array_equal(read(dm.open(path, decimal=",")).x.ravel(), values)


def test_two_columns_of_whole_numbers_are_read_unless_they_could_be_one(path):
    path.write_text("1,5\n2,20\n3,113\n")
    assert_array_equal(read(path).x, [[1, 5], [2, 20], [3, 113]])
    path.write_text("1,234\n12,500\n")
    with pytest.raises(dm.DataError, match="one number or several"):
        read(path)
    assert_array_equal(read(dm.open(path, delimiter=",")).x, [[1, 234], [12, 500]])
    assert_array_equal(read(dm.open(path, thousands=",")).x, [[1234], [12500]])


def test_columns_without_a_header_keep_the_names_they_were_chosen_by(path):
    FRAME.to_csv(path, header=False, index=False)
    model = dm.GaussianMixture(1).fit(path, features=["x2", "x1"])
    assert model.params_.means.sel(feature="x1").item() == pytest.approx(FRAME.b.mean())
    np.testing.assert_allclose(model.score_samples(path), model.score_samples(VALUES[:, [2, 1]]))


@pytest.mark.parametrize("word", ["NA", "N/A", "None", "null", "nan"])
def test_a_word_for_nothing_can_be_a_level(word, path):
    frame = FRAME.assign(region=["EU", word, "Asia", None] * 15)
    frame.to_csv(path, index=False)
    assert read(path, covariates="region").covariates == [["EU", word, "Asia", None] * 15]


def test_where_text_is_quoted_a_bare_word_is_missing(path, small_blocks):
    path.write_text('"x","region"\n' + '1.5,"EU"\nNA,"NA"\n' * 30 + "2.5,NA\n")
    assert read(path, covariates="region").covariates == [["EU", "NA"] * 30 + [None]]


def test_the_word_for_a_missing_number_is_missing_in_text_too(path):
    path.write_text("x,sex,region\n1.5,male,EU\nNA,NA,NA\n2.5,null,APAC\n")
    assert read(path, covariates="sex").covariates == [["male", None, "null"]]
    with pytest.raises(dm.DataError, match=r"'region'.*'NA'.*categorical=.*na_values="):
        read(path, covariates="region")
    for options, level in (({"categorical": "region"}, "NA"), ({"na_values": "NA"}, None)):
        assert read(dm.open(path, **options), covariates="region").covariates[0][1] == level


def test_a_label_of_na_is_unknown(path):
    path.write_text("x,kind\n1.5,oak\n2.5,NA\n")
    assert read(path, init_labels="kind").labels == ["oak", None]


@pytest.mark.parametrize("level", ["NA", None])
def test_prediction_reads_a_word_as_the_fit_did(level, path, tmp_path):
    frame = FRAME.assign(region=["EU", level, "AS"] * 20)
    dm.GaussianMixture(2, random_state=0).fit(frame, covariates="region").save(tmp_path / "m")
    model = dm.load(tmp_path / "m")
    for later in (frame, frame.assign(a=frame.a.mask(frame.index == 3)), frame[1::3]):
        later.to_csv(path, index=False, na_rep="NA")
        assert_array_equal(model.predict(path), model.predict(later))


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("first", [0, 55])
def test_a_categorical_family_reads_text_among_numbers(header, first, path, small_blocks):
    answers = np.random.default_rng(0).choice([2, 3, 10], (60, 3))
    frame = pd.DataFrame(answers, columns=["a", "b", "c"]).astype({"b": str})
    frame.loc[first + 1 :: 2, "b"] = "4+"
    frame.to_csv(path, index=False, header=header)
    model, reference = (dm.Mixture("categorical", 1).fit(data) for data in (path, frame))
    expected = reference.score_samples(frame)
    np.testing.assert_allclose(model.score_samples(path), expected)
    np.testing.assert_allclose(model.score_samples(frame), expected)
    frame[:1].to_csv(path, index=False, header=header)
    np.testing.assert_allclose(model.score_samples(dm.open(path, header=header)), expected[:1])


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("before", [0, 200])
@pytest.mark.parametrize("code", ["007", "+49170", "1" * 19, "9" * 19, "12E34"])
def test_identifiers_survive_wherever_they_first_occur(typed, before, code, path, small_blocks):
    codes = ["12"] * before + [code, None, "5"]
    pd.DataFrame({"x": 1.5, "id": codes}).to_csv(path, index=False, na_rep="NA" if typed else "")
    grid = open_table(path, Hints(typed=typed)).bind({"id": "raw"})
    (column,) = grid.columns["id"].variable.data.part((slice(0, len(codes)),))()
    assert column.cast(pa.string()).to_pylist() == codes


def test_codes_with_a_leading_zero_and_a_point_survive(path):
    path.write_text("x,code\n1.5,001.10\n1.5,250\n1.5,042.0\n")
    grid = open_table(path, Hints(typed=True)).bind({"code": "raw"})
    (column,) = grid.columns["code"].variable.data.part((slice(0, 3),))()
    assert column.to_pylist() == ["001.10", "250", "042.0"]


def test_padded_numbers_among_fractions_are_numbers(path, small_blocks):
    path.write_text("x;y\n" + "0,5;07\n" * 100 + "0,5;1,5\n")
    grid = open_table(path, Hints(typed=True)).bind({"y": "raw"})
    (column,) = grid.columns["y"].variable.data.part((slice(0, 101),))()
    assert column.to_pylist() == [7.0] * 100 + [1.5]


@given(st.lists(st.sampled_from(['"', '"', ",", "\n", "\r\n", "a", " "])))
def test_rows_are_split_as_the_csv_module_splits_them(pieces):
    lines = io.StringIO("".join(pieces) + 'a"\na', newline="").readlines()
    reader = csv.reader(lines)
    assert list(split_rows(lines, ",")) == [(row, reader.line_num) for row in reader]


def test_reading_neither_changes_nor_obeys_the_settings_of_the_process(path):
    path.write_text(f'a;b,c\n1,5;"{"x" * 500}"\n2,5;y\n')
    threads, limit = (pa.cpu_count(), pa.io_thread_count()), csv.field_size_limit(100)
    try:
        assert_array_equal(read(path).x, [[1.5], [2.5]])
    finally:
        assert csv.field_size_limit(limit) == 100
    assert (pa.cpu_count(), pa.io_thread_count()) == threads
