"""A model file that was edited, and given a new checksum, is refused or works."""

import copy
import hashlib
import json
import tracemalloc
import warnings
from contextlib import suppress
from functools import cache, reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskmix as dm
from daskmix.model.stream_file import pack_rows
from tests.families.zoo import EVERY, as_input, rows_for

KINDS = [
    *["VVV", "own prior", "t free", "factors", "poisson", "exponential", "gamma", "categorical"],
    *["regression", "mixed", "gamma noise", "gated", "bayesian"],
]
JUNK = [None, True, 0, -1, 2, 10**9, 10**30, 0.5, 1e300, float("nan"), "", "x", "x0", [], [[1.0]]]
EDITS = {
    **{repr(junk): lambda _, junk=junk: junk for junk in [*JUNK, {}, {"tuple": []}]},
    "negated": lambda value: -value,
    "longer": lambda value: value + value[-1:],
    "shorter": lambda value: value[:-1],
    "reversed": lambda value: value[::-1],
    "wrapped": lambda value: [value],
    "unwrapped": lambda value: value[0],
    "wide": lambda value: [f"{value[0]}{n}" for n in range(20_000)],
    "repeated": lambda value: value[:1] * 3000,
    "renamed": lambda value: value | {"part": "Poisson", "type": "Numeric", "class": "os:system"},
    "lacking": lambda value: dict(list(value.items())[1:]),
}


@cache
def example(kind):
    """A model of the kind, in mid-stream if it can be, and its rows."""
    family = EVERY.get(kind, EVERY["VVV"])
    x = as_input(family, rows_for(family, 240)[0])
    options, roles = {"n_init": 1, "max_iter": 2, "init_params": "kmeans", "progress": False}, {}
    if kind == "bayesian":
        return dm.BayesianGaussianMixture(3, **options).fit(x), x
    if kind == "gated":
        x = pd.DataFrame(x, columns=list("abcz")).assign(g=list("uvw") * 80, w=2)
        x["t"] = pd.date_range("2020-01-01", periods=len(x), freq="7h")
        terms = ["g", "t", dm.Spline("z", 2), dm.Periodic("t", "week", 1)]
        roles = {"covariates": terms, "sample_weight": "w"}
        options |= {"preparation": dm.Preparation((0.01, 0.99), True, 2)}
        options |= {"component_names": list("pqr")}
    if "noise" in kind:
        family, options["noise"] = family.inner, True
    return dm.Mixture(family, 3, **options).partial_fit(x, **roles), x


def places(value, path=()):
    """The path of every value. Of a long list, only the ends."""
    if isinstance(value, dict | list):
        keys = value if isinstance(value, dict) else sorted({0, len(value) - 1})[: len(value)]
        for key in keys:
            yield (*path, key)
            yield from places(value[key], (*path, key))


def contents(kind, folder):
    model = example(kind)[0]
    model.save(folder / "model.json")
    document = json.loads((folder / "model.json").read_text())
    rows = json.loads(pack_rows(model.fitted_.stream) or "[]")
    return {"model": document["model"], "rows": rows}


def written(pair, path, edit, folder):
    """A pair of files with one value changed, and digests to match."""
    pair = copy.deepcopy(pair)
    holder = reduce(getitem, path[:-1], pair)
    with suppress(TypeError, LookupError, AttributeError):  # the edit does not suit the value
        holder[path[-1]] = edit(holder[path[-1]])
    if path[0] == "rows" and "stream" in pair["model"]:
        digest = hashlib.sha256(rows := json.dumps(pair["rows"]).encode()).hexdigest()
        (folder / f"model.json.{digest[:12]}.private-rows").write_bytes(rows)
        pair["model"]["stream"]["rows_sha256"] = digest
    checksum = hashlib.sha256(json.dumps(pair["model"], sort_keys=True).encode()).hexdigest()
    head = {"format": "daskmix model", "version": 1, "sha256": checksum}
    (file := folder / "model.json").write_text(json.dumps(head | {"model": pair["model"]}))
    return file


def refused_or_working(file, x):
    try:
        model = dm.load(file)
    except dm.DataError as error:
        assert file.name in str(error) or "not built in" in str(error)
        return
    with warnings.catch_warnings(action="ignore"):
        assert model.summary() and model.params_
        model.save(file.with_name("again.json"), rows=False)
        with suppress(dm.DataError):  # it may now be a model of other columns
            assert np.allclose(np.asarray(model.predict_proba(x)).sum(axis=1), 1)
            assert len(model.sample(3)[1]) == 3
            if hasattr(model, "partial_fit"):
                with suppress(ValueError):  # its arguments are checked when they are needed
                    assert np.isfinite(model.partial_fit(x[:20]).log_likelihood_)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_an_edited_file_is_refused_or_works(kind, tmp_path):
    pair = contents(kind, tmp_path)

    @settings(max_examples=20, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from([*places(pair)]), st.sampled_from([*EDITS]))
    def check(path, edit):
        refused_or_working(written(pair, path, EDITS[edit], tmp_path), example(kind)[1])

    check()


def test_a_column_of_numbers_is_never_read_as_levels(tmp_path):
    path = "model", "parts", 1, "options", "groups", 2, 0, 0
    with pytest.raises(dm.DataError, match="a column's family"):
        dm.load(written(contents("mixed", tmp_path), path, lambda _: 0, tmp_path))


@pytest.mark.parametrize(
    ("kind", "path", "cause"),
    [
        ("VVV", ("encoding", "schema", "features"), "too short"),
        ("own prior", ("parts", 1, "options", "prior", 3), "the prior"),
    ],
)
def test_a_small_file_cannot_ask_for_much_memory(kind, path, cause, tmp_path):
    file = written(contents(kind, tmp_path), ("model", *path), EDITS["wide"], tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(dm.DataError, match=cause):
            dm.load(file)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
