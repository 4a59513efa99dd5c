import threading
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import daskmix as dm
from daskmix.data.files.location import File
from daskmix.data.formats.text import cells as text_cells
from tests.data.reading import read

VALUES = [[1.5, 1200.25], [-2.0, np.nan], [3.25, 7.0]]


@pytest.fixture
def text(tmp_path):
    def write(content, **options):
        (tmp_path / "t.csv").write_bytes(content.encode(options.get("encoding", "utf-8")))
        return dm.open(tmp_path / "t.csv", **options)

    return write


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1.5,1200.25\n-2,\n3.25,7\n",
        "\ufeffa;b\r\n1,5;1200,25\r\n-2;#N/A\r\n3,25;7",
        "a\tb\r1.5\t1200.25\r-2\tNA\r3.25\t7\r",
        "a;b\n1,5;1.200,25\n\u22122;-\n3,25;7\n",
        'a,b\n"1,5","1 200,25"\n-2,n/a\n"3,25",7\n',
        'a, b\n 1.5,"1,200.25"\n-2 ,NULL\n+3.25, 7e0\n',
        "Survey of 2024\n\na,b\n1.5,1200.25\n\n-2,\n3.25,7\n\n",
        "Survey;;\n;;\na;b;\n1,5;1200,25;\n-2;;\n3,25;7;\n",
        "a,b\n1.5,1200.25\n(2),\n3.25,7\n",
        "sep=;\na;b\n1.5;1200.25\n-2;\n3.25;7\n",
        ",a,b\n0,1.5,1200.25\n1,-2,\n2,3.25,7\n",
        "# a,b\n1.5,1200.25\n-2,nan\n3.25,7\n",
        'a,note,b\n1.5,"x, ""y""\nz",1200.25\n-2,it\'s,\n3.25,,7\n',
    ],
)
def test_dialects_give_the_same_table(content, text):
    found = read(text(content))
    assert found.schema.features == ("a", "b")
    assert_array_equal(found.x, VALUES)


@pytest.mark.parametrize(
    "content",
    ["1.5,1200.25\n-2,\n3.25,7\n", "1.5 1200.25\n-2 nan\n3.25 7\n", "1,5;1200,25\n-2;\n3,25;7\n"],
)
def test_a_file_without_a_header_loses_no_row(content, text):
    found = read(text(content))
    assert not found.schema.named
    assert_array_equal(found.x, VALUES)


def test_a_row_of_empty_cells_keeps_its_place(text):
    assert np.isnan(read(text("a,b\n1,2\n,\n3,4\n")).x[1]).all()
    assert_array_equal(read(text('a\n1\n""\n3\n')).x[:, 0], [1, np.nan, 3])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.floats(-1e9, 1e9), st.integers(-9999, 9999), st.text('ab ,;"\n', max_size=5)),
        max_size=8,
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", ".")]),
)
def test_what_pandas_writes_is_read_exactly(tmp_path_factory, rows, dialect):
    frame = pd.DataFrame([(0.5, 1, "a"), *rows], columns=["x", "n", "note"])
    path = tmp_path_factory.mktemp("text") / "t.csv"
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False)
    found = read(path, covariates="note")
    assert_array_equal(found.x, frame[["x", "n"]])
    assert found.covariates[0] == [note.strip() or None for note in frame.note]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y",
        "%m/%d/%Y %H:%M",
        "%d.%m.%Y",
        "%d.%m.%y",
        "%m/%d/%y",
        "%Y/%m/%d",
        "%d-%b-%y",
        "%d %B %Y",
        "%b %d, %Y",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_date_spellings(form, text):
    days = pd.to_datetime(["2021-02-03", "2021-05-04", "2021-12-25"])
    found = read(text("x;day\n" + "".join(f"1;{day:{form}}\n" for day in days)), covariates="day")
    assert_array_equal(found.covariates[0], [day.timestamp() for day in days])


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("a;b\n1,234;1\n2,500;2\n", "'1,234'.*decimal", {"decimal": ","}, [1.234, 2.5]),
        ("a;b\n1.234;1\n2.500;2\n", "'1.234'.*decimal", {"thousands": "."}, [1234, 2500]),
        (
            "a,b\n1,1\nn.d.,2\n3,3\n",
            "'a'.*'n.d.' at row 1",
            {"na_values": ["n.d."]},
            [1, np.nan, 3],
        ),
        ("a\n1,5\n2,5\n", "commas are decimal", {"delimiter": ";"}, [1.5, 2.5]),
        ("0,1\n0.5,1.5\n2.5,3.5\n", "names or data", {"header": True}, [0.5, 2.5]),
        ("400,410\n0.5,1.5\n2.5,3.5\n", "names or data", {"header": False}, [400, 0.5, 2.5]),
        ("Title\n1,2.5\n3,4\n", "title", {"skip_rows": 1}, [1, 3]),
    ],
)
def test_what_is_ambiguous_is_refused_until_an_option_settles_it(
    content, message, options, expected, text
):
    with pytest.raises(dm.DataError, match=message):
        read(text(content))
    assert_array_equal(read(text(content, **options)).x[:, 0], expected)


def test_day_and_month_are_not_guessed(text):
    content = "x,day\n1,01/02/1970\n2,03/02/1970\n"
    assert read(text(content)).schema.features == ("x",)
    with pytest.raises(dm.DataError, match="date_format"):
        read(text(content), covariates="day")
    assert read(text(content, date_format="%m/%d/%Y"), covariates="day").covariates[0][0] == 86400


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4\n5\n", "1 cell.*line 4"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "3 cell.*line 3"),
        ("a,b\n1,5%\n3,7%\n", "'5%' at row 0"),
        ("a,b\n1,\0\n", "NUL"),
        ("a,a\n1,2\n", "two columns"),
    ],
)
def test_bad_text_is_explained(content, message, text):
    with pytest.raises(dm.DataError, match=message):
        read(text(content))


def test_another_encoding_must_be_named(text):
    location = text("gr\u00f6\u00dfe\tb\n1\t2\n", encoding="utf-16")
    assert read(location).schema.features[0] == "gr\u00f6\u00dfe"
    with pytest.raises(dm.DataError, match="encoding"):
        read(location.path)


def test_text_beyond_the_sample_is_still_checked(text, monkeypatch):
    monkeypatch.setattr("daskmix.data.formats.text.layout.SAMPLE_CHARACTERS", 64)
    monkeypatch.setattr("daskmix.data.formats.text.blocks.BLOCK_CHARACTERS", 256)
    head = "a;b\n" + "1;2\n" * 500
    assert read(text(head + "1,5;2\n")).x[-1, 0] == 1.5
    with pytest.raises(dm.DataError, match=r"'1\.234' at row 500"):
        read(text(head + "1.234;2\n"))


@pytest.mark.parametrize("later", ["worse,2", "1,2,3"])
def test_the_first_fault_is_named_and_nothing_is_left_running(later, text, monkeypatch):
    monkeypatch.setattr("daskmix.data.formats.text.layout.SAMPLE_CHARACTERS", 64)
    monkeypatch.setattr("daskmix.data.formats.text.blocks.BLOCK_CHARACTERS", 256)
    lines = ["a,b", *["1,2"] * 500, "bad,2", *["1,2"] * 100, later, *["1,2"] * 2000]
    streams, threads, open_unpacked = [], set(threading.enumerate()), File.open_unpacked

    def recorded(file):
        streams.append(open_unpacked(file))
        return streams[-1]

    monkeypatch.setattr(File, "open_unpacked", recorded)
    with pytest.raises(dm.DataError) as held:  # its traceback keeps the reader's frames alive
        read(text("\n".join(lines)))
    assert "'bad' at row 500" in str(held.value)
    assert streams and all(stream.closed for stream in streams)
    assert set(threading.enumerate()) <= threads


def test_categories_follow_the_fit(text):
    content = "x,zone\n1.5,01\n2.5,7\n"
    for levels, expected in [(["01", "7"], ["01", "7"]), (pd.Categorical([1, 7]), [1, 7])]:
        schema = read(pd.DataFrame({"x": [1.0, 2.0], "zone": levels}), covariates="zone").schema
        assert read(text(content), schema).covariates == [expected]
    found = read(text("x,zone\n1.5,1\n2.5,7\n", categorical=["zone"]), covariates="zone")
    assert found.covariates == [[1, 7]]


@given(
    st.lists(st.text("0123456789.,-e", min_size=1, max_size=6) | st.floats().map(repr), max_size=4)
)
def test_the_quick_reading_of_plain_numbers_agrees_with_the_general_one(cells):
    quick = text_cells.kind_of_cells(cells), text_cells.decimal_marks(cells)
    with mock.patch.object(text_cells, "_all_plain", lambda _: False):
        assert quick == (text_cells.kind_of_cells(cells), text_cells.decimal_marks(cells))
