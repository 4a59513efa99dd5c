"""A per-row input that a family declares is read, sampled, staged and stored with no other code."""

import json
import pickle
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import daskmix as dm
from daskmix.cli.main import main
from daskmix.core.tile import join
from daskmix.data.files import staging
from daskmix.families import registry
from daskmix.fitting import data_summary
from daskmix.serving.description import example_row
from daskmix.serving.scoring import Scorer
from tests.checkpoints.test_resuming import cut_after
from tests.families.measured import EXPOSURE, Blurred, Claims

ROWS, RNG = 1200, np.random.default_rng(0)
GROUP = (RNG.random(ROWS) < 0.4) * 1
YEARS, ERRORS = RNG.uniform(0.2, 5, ROWS), RNG.uniform(0, 3, (ROWS, 2))
COUNTS = RNG.poisson(np.array([1.0, 6.0])[GROUP] * YEARS)
POINTS = RNG.normal(np.array([[0, 0], [4, 3]])[GROUP], np.hypot(1, ERRORS))
TABLE = pd.DataFrame(
    np.column_stack([COUNTS, YEARS, POINTS, ERRORS]), columns=["n", "years", "a", "b", "da", "db"]
)
CLAIMS = TABLE[["n", "years"]]


def claims_joint(theta, counts=COUNTS, years=YEARS):
    """(2, rows) from the second weight and the two rates."""
    densities = stats.poisson(np.outer(theta[1:], years)).logpmf(counts)
    return densities + np.log([[1 - theta[0]], [theta[0]]])


def claims_loss(theta, *rows):
    return -special.logsumexp(claims_joint(theta, *rows), axis=0).sum()


def maximum(loss, start, *rows):
    options = {"xatol": 1e-7, "fatol": 1e-10}
    return optimize.minimize(loss, start, rows, "Nelder-Mead", options=options).x


BEST = maximum(claims_loss, [0.4, 1, 6])


def theta_of(model):
    return np.r_[model.weights_[1], model.rates_.ravel()]


def mixture(family=None, **options):
    return dm.Mixture(family or Claims(), 2, **{"tol": 1e-9} | options)


@pytest.fixture(scope="module")
def model():
    return mixture().fit(CLAIMS, exposure="years")


@pytest.fixture(autouse=True)
def installed(monkeypatch, tmp_path):
    found = {name.lower(): f"tests.families.measured:{name}" for name in ("Claims", "Blurred")}
    monkeypatch.setattr(registry, "_installed", lambda: found)
    monkeypatch.chdir(tmp_path)


def test_the_families_keep_the_contract():
    dm.testing.check_family(Claims(), COUNTS[:150], exposure=YEARS[:150])
    dm.testing.check_family(Blurred(), POINTS[:150], errors=ERRORS[:150])
    dm.testing.check_family(Blurred(), POINTS[:150], errors=ERRORS[:150], noise=True)


@pytest.mark.parametrize("kind", ["table", "arrays", "list", "parquet", "dask", "cube"])
def test_every_kind_of_input_reaches_the_maximum(kind):
    CLAIMS.to_parquet("rows.parquet", row_group_size=250)
    cube = {name: (("y", "x"), each.to_numpy().reshape(30, -1)) for name, each in CLAIMS.items()}
    X, exposure = {
        "table": (CLAIMS, "years"),
        "arrays": (COUNTS, YEARS),
        "list": (COUNTS, YEARS.tolist()),
        "parquet": ("rows.parquet", "years"),
        "dask": (da.from_array(COUNTS[:, None], 250), da.from_array(YEARS, 333)),
        "cube": (xr.Dataset(cube), "years"),
    }[kind]
    model = mixture().fit(X, exposure=exposure)
    assert_allclose(theta_of(model), BEST, rtol=1e-5)
    given = {} if isinstance(exposure, str) else {"exposure": exposure}
    expected = special.logsumexp(claims_joint(theta_of(model)), axis=0)
    assert_allclose(np.ravel(np.asarray(model.score_samples(X, **given))), expected)
    assert_allclose(model.score(X, **given), expected.mean())


def test_a_small_sample_of_staged_rows_with_some_skipped_reaches_the_maximum(monkeypatch):
    monkeypatch.setattr(data_summary, "sample_size", lambda *_: 300)
    monkeypatch.setattr(staging, "STAGE_ABOVE", 0)
    monkeypatch.setattr(staging, "SECONDS_A_BYTE", 0)
    reads, restore = [], staging.restore
    monkeypatch.setattr(staging, "restore", lambda path: reads.append(path) or restore(path))
    holed = CLAIMS.copy()
    holed.loc[::7, "years"] = holed.loc[1::9, "n"] = np.nan
    holed.loc[1, "years"] = -1  # in a row that is skipped anyway
    holed.to_parquet("rows.parquet", row_group_size=250)
    model, kept = mixture(cache_bytes=0).fit("rows.parquet", exposure="years"), holed.dropna()
    assert reads and model.n_skipped_ == ROWS - len(kept)
    assert_allclose(theta_of(model), maximum(claims_loss, BEST, kept.n, kept.years), rtol=1e-5)
    assert_array_equal(model.predict(holed) < 0, holed.isna().any(axis=1))


def test_repeated_rows_differ_by_their_inputs():
    years = np.ceil(YEARS)
    model = mixture(algorithm="em").fit(COUNTS, exposure=years)
    assert_allclose(theta_of(model), maximum(claims_loss, BEST, COUNTS, years), rtol=1e-4)


def test_a_checkpoint_resumes_only_on_the_same_values():
    options = {"tol": 0, "max_iter": 6, "init_params": "kmeans"}
    expected = theta_of(mixture(**options).fit(COUNTS, exposure=YEARS))
    model = mixture(checkpoint="saved", **options)
    with cut_after(3):
        model.fit(COUNTS, exposure=YEARS)
    assert not model.fit(COUNTS, exposure=YEARS[::-1]).fitted_.report.resumed_from_pass
    assert model.fit(COUNTS, exposure=YEARS).fitted_.report.resumed_from_pass
    assert_array_equal(theta_of(model), expected)


@pytest.mark.parametrize("rows", [True, False])
def test_a_stream_goes_on_after_it_is_saved(rows):
    given = {"features": ["a", "b"], "errors": ["da", "db"]}
    stream = mixture(Blurred()).partial_fit(TABLE[:600], **given)
    stream.save("model.json", rows=rows)
    loaded = dm.load("model.json").partial_fit(TABLE[600:])
    assert_allclose(loaded.centres_, mixture(Blurred()).fit(TABLE, **given).centres_, atol=0.1)
    if rows:
        assert_array_equal(loaded.centres_, stream.partial_fit(TABLE[600:]).centres_)


def test_a_fit_goes_on_as_a_stream_and_as_a_warm_start():
    first = mixture(warm_start=True).fit(CLAIMS[:600], exposure="years")
    stream = pickle.loads(pickle.dumps(first)).partial_fit(CLAIMS[600:])
    assert_allclose(theta_of(stream), BEST, rtol=0.05)
    renamed = CLAIMS.rename(columns={"years": "time"})
    assert_allclose(theta_of(first.fit(renamed, exposure="time")), BEST, rtol=1e-5)
    assert_allclose(first.score(renamed), first.lower_bound_)


def test_the_column_is_found_again_after_loading_by_commands_and_by_the_server():
    def run(line):
        return CliRunner().invoke(main, line.split(), catch_exceptions=False)

    CLAIMS.to_csv("rows.csv", index=False)
    CLAIMS.rename(columns={"years": "time"}).to_csv("other.csv", index=False)
    fit = "fit rows.csv -k 2 --family claims --tol 1e-9 -o model.json --input"
    assert "exposure" in run(f"{fit} exposur=years").output
    assert run(f"{fit} exposure").exit_code == 2
    assert run(f"{fit} exposure=years").exit_code == 0
    model = dm.load("model.json")
    assert_allclose(theta_of(model), BEST, rtol=1e-5)
    expected = special.logsumexp(claims_joint(theta_of(model)), axis=0)
    for data in ("rows.csv", "other.csv --input exposure=time"):
        assert run(f"predict model.json {data} -o out.csv").exit_code == 0
        assert_allclose(pd.read_csv("out.csv").log_density, expected)
        assert run(f"errors model.json {data}").exit_code == 0
        assert run(f"update model.json {data} -o new.json --checkpoint saved").exit_code == 0
    assert "--input exposure=" in run("predict model.json other.csv -o out.csv").output
    scorer, rows = Scorer(model.fitted_), CLAIMS[:3].to_dict("records")
    assert scorer.answer_one(rows[0]) is None and example_row(model.fitted_)["years"] == 1
    answers = json.loads(b"[%s]" % scorer(rows))
    assert_allclose([each["log_density"] for each in answers], expected[:3])


@pytest.mark.parametrize("given", ["names", "array", "shuffled", "all"])
def test_a_dict_of_families_gives_each_its_own_columns_of_an_input(given):
    table = TABLE.copy()
    table.loc[::5, ["a", "da"]] = np.nan
    errors = {
        "names": ["db", "da"],
        "array": table[["db", "da"]].to_numpy(),
        "shuffled": {"a": table.da, "b": table.db},
        "all": table[["da", "years", "db"]].set_axis(["a", "n", "b"], axis=1),
    }[given]
    inputs = {"exposure": "years", "errors": errors}
    model = mixture({"b": Blurred(), "n": Claims(), "a": Blurred()}).fit(table, **inputs)
    joint = claims_joint(theta_of(model))
    for name in "ab":
        law = stats.norm(model.params_[f"{name}_centres"], np.hypot(1, table[f"d{name}"]))
        joint += np.nan_to_num(law.logpdf(table[name]))
    assert model.n_skipped_ == 0
    assert_allclose(model.score_samples(table, **inputs), special.logsumexp(joint, axis=0))
    assert np.isfinite(model.standard_errors(table, **inputs).a_centres).all()


def test_errors_lie_in_a_cube_as_its_features_do():
    dims = "y", "x", "band"
    cube = xr.Dataset({"value": (dims, POINTS.reshape(30, 40, 2))})
    cube["error"] = dims, ERRORS.reshape(30, 40, 2)
    expected = mixture(Blurred()).fit(POINTS, errors=ERRORS).centres_
    for X, errors in [
        (cube, "error"),
        (cube.value, cube.error.transpose("band", "x", "y").chunk(x=15)),
        (cube.value, cube.error.to_numpy()),
    ]:
        model = mixture(Blurred()).fit(X, feature_dims="band", errors=errors)
        assert_allclose(model.centres_, expected, atol=1e-5)


def test_standard_errors_are_those_of_the_likelihoods_curvature(model):
    theta, steps = theta_of(model), 1e-4 * np.eye(3)
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(s * t * claims_loss(theta + s * a + t * b) for s, t in signs) / 4e-8 for b in steps]
        for a in steps
    ]
    errors = model.standard_errors(CLAIMS)
    found = np.r_[errors.weights[1], errors.rates.values.ravel()]
    assert_allclose(found, np.linalg.inv(hessian).diagonal() ** 0.5, rtol=1e-3)


def test_the_analyses_take_the_inputs(model):
    X, given = CLAIMS[["n"]], {"exposure": YEARS}
    assert dm.select(mixture(tol=1e-3), X, n_components=[1, 2], **given).best.n_components_ == 2
    assert_array_equal(mixture().fit_predict(X, **given), model.predict(X, **given))
    assert not dm.drift(model, X, **given).drifted
    assert dm.drift(model, X, exposure=2 * YEARS).drifted
    assert dm.stability(model, X, n_resamples=2, **given).components.jaccard.min() > 0.9
    found = dm.goodness_of_fit(model, X, n_bootstrap=19, likelihood_ratio=False, **given)
    assert found.p_value > 0.05
    assert dm.profile(model, X, columns=GROUP, **given) is not None
    blurred = mixture(Blurred()).fit(POINTS, errors=ERRORS)
    with pytest.raises(ValueError, match="give BlurredTerm a draw_like"):
        dm.goodness_of_fit(blurred, POINTS, errors=ERRORS)


def test_bad_inputs_are_refused_by_name(model):
    with pytest.raises(TypeError, match=r"'exposur'.*'known_labels', 'exposure'"):
        mixture().fit(COUNTS, exposur=YEARS)
    with pytest.raises(TypeError, match="'known_labels'"):
        model.predict(CLAIMS, known_labels=GROUP)
    with pytest.raises(TypeError, match="'exposure'"):
        dm.GaussianMixture(2).fit(COUNTS, exposure=YEARS)
    for given, message in [
        (None, "needs exposure for each row"),
        (YEARS[1:], "exposure has 1,199 rows"),
        (ERRORS, "exposure has 2 columns"),
        (np.where(np.arange(ROWS) == 77, 0, YEARS), "exposure is 0 at row 77; it must be above"),
        (CLAIMS.years[::-1], "exposure has the same index labels"),
        ("yeras", "did you mean 'years'"),
    ]:
        with pytest.raises(dm.DataError, match=message):
            mixture().fit(CLAIMS, features=["n"], exposure=given)
    with pytest.raises(dm.DataError, match="lacks some of 'years'"):
        model.predict(CLAIMS[["n"]])
    with pytest.raises(ValueError, match="errors is in the features' own units"):
        mixture(Blurred(), preparation=dm.Preparation(standardize=True)).fit(POINTS, errors=ERRORS)


def tile_of(declared, X, **given):
    """What a family that declares the input is shown of the rows."""

    @dataclass(frozen=True)
    class Watching(dm.Gaussian):
        row_inputs = (declared,)

    fitted = dm.Mixture(Watching(), 1).fit(X, **given).fitted_

    def rows(tile):
        return [tile]

    rows.width = 1
    given.pop("features", None)
    with fitted.passes_over(X, inputs=given) as (engine, _):
        return join(engine.answer([rows])[0]), fitted


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array, xr.DataArray])
def test_a_matrix_for_each_row_is_cut_along_both_axes(wrap):
    declared, matrices = dm.RowInput("spread", "matrix", support="positive"), RNG.random((50, 3, 3))
    matrices[:, 0, 1] *= -1
    x = RNG.normal(size=(50, 3))
    x[4, 1] = matrices[4, 1] = np.nan
    tile, _ = tile_of(declared, x, spread=wrap(matrices))
    matrices[4, 1] = matrices[4, :, 1] = 0
    assert_array_equal(tile.input(declared), matrices.transpose(1, 2, 0))
    assert_array_equal(tile.columns([2, 0]).input(declared).T.mT, matrices[:, ::-2, ::-2])


def test_a_declaration_says_where_values_come_from_and_what_a_missing_one_means():
    table = CLAIMS.assign(years=CLAIMS.years.where(CLAIMS.index != 3))
    usual = replace(EXPOSURE, column="years", missing="default")
    assert_array_equal(tile_of(usual, table)[0].input(usual), table.years.fillna(1))
    with pytest.raises(dm.DataError, match="exposure is missing at row 3"):
        tile_of(replace(usual, missing="error"), table)
    tile, fitted = tile_of(replace(EXPOSURE, required=False), COUNTS)
    assert not tile.has(EXPOSURE) and len(fitted.predict(COUNTS, exposure=YEARS)) == ROWS
    _, fitted = tile_of(replace(EXPOSURE, predicts=False), COUNTS, exposure=YEARS)
    assert len(fitted.predict(COUNTS)) == ROWS and fitted.score(COUNTS) < 0


def test_labels_keep_their_numbers_in_a_saved_model():
    declared, table = dm.RowInput("site", labels=True), CLAIMS.assign(lab=["b", None, "a"] * 400)
    tile, fitted = tile_of(declared, table, site="lab")
    assert_array_equal(tile.input(declared), [1, -1, 0] * 400)
    fitted.save("model.json")
    loaded = dm.load("model.json", families=[type(fitted.family)])
    assert loaded.fitted_.encoding.label_levels == {"site": ("a", "b")}
    loaded.partial_fit(table[:90].replace({"lab": {"a": "c"}}))
    assert loaded.fitted_.encoding.label_levels["site"] == ("a", "b", "c")
    numbered = (
        dm.Mixture(fitted.family, 1).fit(COUNTS, site=GROUP).partial_fit(COUNTS, site=GROUP + 1)
    )
    assert numbered.fitted_.encoding.label_levels["site"] == (0, 1, 2)
