"""Standard errors and intervals, as a user meets them."""

import json
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import daskmix as dm
from daskmix.cli.main import main
from daskmix.core.tile import Tile
from daskmix.engine.passes import SourceEngine
from daskmix.uncertainty.information import Information
from daskmix.uncertainty.layout import ParameterLayout
from tests.reference import cases, table
from tests.samples import blobs, three_blobs

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def passes(monkeypatch):
    """The jobs that read all the rows."""
    jobs, fold = [], SourceEngine.fold
    monkeypatch.setattr(SourceEngine, "fold", lambda self, job: jobs.append(job) or fold(self, job))
    return jobs


def without(model, x, reason, **options):
    """The errors, some of which must be missing for the given reason."""
    with pytest.warns(UserWarning, match=reason):
        errors = model.standard_errors(x, **options)
    assert reason in errors.attrs["reasons"]
    return errors


@pytest.mark.parametrize("case", cases("stderr", "gated"))
def test_errors_match_the_reference(case):
    rows, gate = table(case["data"]), dm.Logistic(l2=0) if "covariates" in case else None
    model = dm.GaussianMixture(case["K"], covariance_type=case["structure"], gate=gate, tol=1e-9)
    roles = {"features": case["columns"], "covariates": case.get("covariates")}
    errors = model.fit(rows, init_labels=np.array(case["start_labels"]), **roles).standard_errors(
        rows
    )
    for name, expected in case["stderr"].items():
        assert_allclose(errors[name], expected, rtol=1e-3)
    xr.align(errors, model.params_, join="exact")


def test_one_gaussian_has_the_textbook_errors_and_intervals():
    x = np.random.default_rng(0).normal(5, 2, 30)
    model, variance = dm.GaussianMixture(1).fit(x), x.var()
    errors, bounds = model.standard_errors(x), model.confidence_intervals(x, 0.9)
    reach = np.array(stats.norm.interval(0.9))
    assert_allclose(errors.means, np.sqrt(variance / 30))
    assert_allclose(bounds.means.squeeze(), x.mean() + reach * np.sqrt(variance / 30))
    assert_allclose(bounds.covariances.squeeze(), variance * np.exp(reach * np.sqrt(2 / 30)))
    assert errors.weights == 0 and (bounds.weights == 1).all()


def test_far_groups_have_binomial_shares_with_or_without_a_gate():
    x, labels = blobs([7, 193], [0, 100])
    z = np.random.default_rng(0).normal(labels)
    for covariates in (None, z):
        model = dm.GaussianMixture(2, tol=1e-9).fit(x, covariates=covariates)
        bounds = model.confidence_intervals(x, covariates=covariates).weights[0]
        reach = np.array(stats.norm.interval(0.95)) / np.sqrt(200 * 0.035 * 0.965)
        assert_allclose(bounds, special.expit(special.logit(0.035) + reach), rtol=1e-2)


@pytest.mark.parametrize("family", ["gaussian", dm.Gaussian("VEE"), dm.StudentT(5, "diag")])
def test_errors_follow_the_units_and_ignore_offsets(family):
    x, labels = three_blobs(600, 3.0)
    z, scales = np.random.default_rng(0).normal(labels), np.array([1e-8, 1e4, 1e9])

    def errors(x, z):
        model = dm.Mixture(family, 3, tol=1e-9).fit(x, covariates=z, init_labels=labels)
        return model.standard_errors(x, covariates=z)

    plain, moved = errors(x, z), errors(x * scales + [0, 1.7e9, 0], z * 100 + 1.7e9)
    matrices = "scales" if "scales" in plain else "covariances"
    assert_allclose(moved.means, plain.means * scales, rtol=1e-4)
    assert_allclose(moved[matrices], plain[matrices] * np.outer(scales, scales), rtol=1e-4)
    assert_allclose(moved.gate_coefficients[:, 1], plain.gate_coefficients[:, 1] / 100, rtol=1e-4)


def test_a_regression_on_timestamps_has_the_errors_of_least_squares():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"t": 1.7e9 + rng.uniform(0, 1e3, 50), "y": 1e-8 * rng.normal(size=50)})
    line = stats.linregress(rows.t, rows.y)
    errors = dm.Mixture(dm.Regression(["t"])).fit(rows).standard_errors(rows).coefficients[0]
    assert_allclose(errors, np.sqrt(48 / 50) * np.array([line.intercept_stderr, line.stderr]), 1e-6)


@pytest.mark.parametrize("kind", ["observed", "sandwich"])
def test_stored_counts_give_the_errors_of_repeated_rows_in_one_pass(kind, passes):
    x, labels = blobs([40] * 6, np.arange(6)[:, None] * [3, 1, 0, 0])
    rows = pd.DataFrame(x).add_prefix("x").assign(n=np.arange(240) % 200 + 1)
    model = dm.GaussianMixture(6, tol=1e-7).fit(rows, sample_weight="n", init_labels=labels)
    passes.clear()
    counted = model.standard_errors(dd.from_pandas(rows, 3), kind=kind)
    assert len(passes) == 1
    repeated = model.standard_errors(
        rows.loc[rows.index.repeat(rows.n)].drop(columns="n"), kind=kind
    )
    xr.testing.assert_allclose(counted, repeated, rtol=1e-7)


@pytest.mark.parametrize("kind", ["observed", "outer_product", "sandwich"])
def test_a_zero_rate_gets_no_error_and_the_others_keep_theirs(kind):
    rng = np.random.default_rng(0)
    x = np.vstack([rng.poisson([0, 3], (300, 2)), rng.poisson([40, 9], (100, 2))])
    model = dm.Mixture("poisson", 2).fit(x)
    errors = without(model, x, "on a boundary", kind=kind).rates
    expected = np.sqrt(model.rates_ / [[300], [100]])
    assert_allclose(errors, np.where(model.rates_ < 1e-9, np.nan, expected), rtol=0.25)


def test_a_weight_that_em_only_drives_toward_zero_is_on_a_boundary():
    x = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    model = dm.GaussianMixture(1, noise=12.0, algorithm="em").fit(x)
    errors = without(model, x, "noise_weight: on a boundary")
    assert model.noise_weight_ > 1e-9 and np.isnan(errors.noise_weight) and errors.hypervolume == 0
    assert_allclose(errors.means, 0.05, rtol=0.01)


def test_a_point_mass_and_a_constant_column_get_no_errors():
    x = np.column_stack([np.append(blobs([200], [9])[0], np.zeros(50)), np.ones(250)])
    errors = without(dm.GaussianMixture(2).fit(x), x, "on a boundary")
    assert_array_equal(np.isnan(errors.means), [[True, True], [False, True]])
    assert_allclose(errors.means[1, 0], x[:200, 0].std() / np.sqrt(200))
    assert_allclose(errors.weights, np.sqrt(0.2 * 0.8 / 250))


@pytest.mark.parametrize(
    ("family", "name", "kept"),
    [
        (dm.StudentT("free"), "df", "means"),
        (dm.Gaussian(min_eigenvalue=1.0), "covariances", "means"),
        (dm.Gaussian("V", min_separation=20), "means", "weights"),
    ],
)
def test_a_parameter_at_a_limit_that_an_option_sets_gets_no_error(family, name, kept):
    x = np.random.default_rng(0).uniform([0, 3], [1, 4], (200, 2)).ravel()
    errors = without(dm.Mixture(family, 2, tol=1e-7).fit(x), x, "on a boundary")
    assert np.isnan(errors[name]).all() and (errors[kept] > 0).all()


def test_a_separating_covariate_has_no_finite_coefficient():
    x, labels = blobs([100, 100], [0, 50])
    model = dm.GaussianMixture(2, gate=dm.Logistic(l2=0)).fit(x, covariates=labels * 1.0)
    errors = without(model, x, "gate_coefficients", covariates=labels * 1.0)
    assert np.isnan(errors.gate_coefficients[1]).all()
    assert_allclose(errors.means.squeeze(), np.sqrt(model.covariances_.ravel() / 100))


def test_latent_classes_in_two_columns_are_not_identified(passes):
    rng = np.random.default_rng(0)
    x = 1 * (rng.random((500, 2)) < rng.choice([0.3, 0.7], (500, 1)))
    with pytest.warns(UserWarning, match="identified"):
        model = dm.Mixture("categorical", 2).fit(x)
    passes.clear()
    errors = without(model, x, "not identified")
    assert np.isnan(errors.probabilities).all() and np.isnan(errors.weights).all()
    assert len(passes) == 2


def test_collinear_predictors_spoil_only_their_own_errors():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=["y", "a", "b"])
    plain = dm.Mixture(dm.Regression(["a", "b"])).fit(rows).standard_errors(rows)
    rows["c"] = 2 * rows.b
    errors = without(dm.Mixture(dm.Regression(["a", "b", "c"])).fit(rows), rows, "not identified")
    assert_allclose(errors.coefficients[0], [*plain.coefficients[0, :2], np.nan, np.nan])


def test_other_rows_and_an_unfinished_fit_are_warned_of():
    x, labels = three_blobs(300, 5.0)
    with pytest.warns(UserWarning, match="only for the rows of the fit"):
        dm.GaussianMixture(3).fit(x).standard_errors(x[1:])
    labels[:3] = 2 - labels[:3]
    with pytest.warns(UserWarning, match="below its maximum"):
        dm.GaussianMixture(3, tol=0, max_iter=1, algorithm="em").fit(
            x, init_labels=labels
        ).standard_errors(x)


def test_bad_options_and_too_many_parameters_are_refused_unread():
    model = dm.GaussianMixture(1).fit(np.random.default_rng(0).normal(size=(3000, 70)))
    with pytest.raises(ValueError, match=r"2,555 parameters .* limit is 2,500"):
        model.standard_errors("absent.csv")
    with pytest.raises(ValueError, match="kind"):
        model.standard_errors("absent.csv", kind="robust")
    with pytest.raises(ValueError, match="level"):
        model.confidence_intervals("absent.csv", 95)
    x, labels = three_blobs(90)
    with pytest.raises(ValueError, match="known_labels"):
        dm.GaussianMixture(3).fit(x, known_labels=labels).standard_errors("absent.csv")


def test_a_model_with_nothing_free_has_errors_of_zero():
    x, labels = three_blobs(90)
    model = dm.GaussianMixture(3, fixed=["weights", "means", "covariances"])
    errors = model.fit(x, init_labels=labels).standard_errors(x, kind="sandwich")
    assert not any(each.any() for each in errors.values())


def test_the_command_prints_what_python_gives(tmp_path, passes):
    x, labels = blobs([150, 90], [[0, 0], [3, 1]])
    rows = pd.DataFrame({"a": x[:, 0], "b\x1b": x[:, 1], "c": 1.0})
    rows["kind"] = np.where(np.arange(240) % 4, None, np.array(["low", "high"])[labels])
    model = dm.GaussianMixture(2, covariance_type="diag").fit(rows, known_labels="kind")
    paths = [str(tmp_path / "model.json"), str(tmp_path / "rows.parquet")]
    model.save(paths[0])
    rows.to_parquet(paths[1])
    command = ["errors", *paths, "--kind", "sandwich", "--level", "0.9"]
    with pytest.warns(UserWarning, match="on a boundary"):
        bounds = model.confidence_intervals(rows, 0.9, kind="sandwich")
    passes.clear()
    with warnings.catch_warnings(action="always"):
        shown = CliRunner().invoke(main, command)
        assert len(passes) == 1 and "rows of the fit" not in shown.stderr
        facts = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    assert_allclose(np.array(facts["upper"]["means"], float), bounds.means.sel(bound="upper"))
    assert facts["standard_errors"]["means"][0][2] is None and "means[0, c]" in facts["reasons"][0]
    (line,) = (each for each in shown.stdout.splitlines() if each.startswith("means[1, a]"))
    assert_allclose(np.array(line.split()[-2:], float), bounds.means[1, 0], rtol=1e-3)
    assert "on a boundary" in shown.stdout and "\x1b" not in shown.stdout


def test_a_stream_has_the_errors_of_a_fit_to_its_rows():
    x = np.random.default_rng(0).permutation(three_blobs(900, 8.0)[0])
    stream = dm.GaussianMixture(3).partial_fit(x, batch_rows=300)
    expected = dm.GaussianMixture(3).fit(x).standard_errors(x).means
    assert_allclose(np.sort(stream.standard_errors(x).means, 0), np.sort(expected, 0), rtol=0.02)


def test_partial_sums_hold_nothing_for_components_that_share_no_rows():
    model = dm.GaussianMixture(3).fit(x := three_blobs(300, 50.0)[0])
    layout = ParameterLayout(
        model.fitted_.model, model.fitted_.family, np.array(model.fitted_.report.counts)
    )
    sums = Information(layout, outer=False)(Tile(np.ascontiguousarray(x.T)))
    assert len((sums + sums).known) == 3 and not sums.lost and not sums.outer
