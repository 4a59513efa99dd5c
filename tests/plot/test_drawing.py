"""What holds of every picture, and the curves that need no data."""

import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import daskmix as dm
from tests.families import zoo
from tests.samples import three_blobs

ROOT = Path(__file__).parents[2]
KINDS = ["VEI", "t free", "factors", "poisson", "gamma noise", "categorical", "regression", "mixed"]


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_family_is_drawn_with_gaps_and_weights(name):
    family = zoo.EVERY[name]
    x, labels = zoo.rows_for(family, gaps=True)
    noise, X, weights = "noise" in name, zoo.as_input(family, x), 1.0 + np.arange(len(x)) % 3
    model = dm.Mixture(family.foreground(), 3, noise=noise, max_iter=3, tol=0)
    model.fit(X, init_labels=np.where(noise & (np.arange(len(x)) < 5), 3, labels))
    plots = [dm.plot.histogram, dm.plot.pca] + [dm.plot.qq, dm.plot.contours] * (
        name != "categorical"
    )
    for plot in plots:
        ax = plot(model, X, sample_weight=weights, ax=Figure().subplots())
        assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all() and ax.has_data()
        assert all(np.isfinite(each.get_xydata()).all() for each in ax.lines)
        keys = [each.get_text() for each in ax.get_legend().get_texts()]
        assert plot is dm.plot.qq or {"component 2", *["noise"] * noise} <= set(keys)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text(awkward):
    (model, table), figure = awkward, Figure()
    axes = figure.subplots(4)
    for plot, ax in zip(["histogram", "qq", "contours", "weights"], axes, strict=True):
        getattr(dm.plot, plot)(model, table, ax=ax)
    figure.savefig(BytesIO(), format="png", dpi=20)  # mathtext would refuse these names
    texts = [each for each in figure.findobj(Text) if "$" in each.get_text()]
    assert not any(each.get_parse_math() for each in texts)
    assert {"$x_1$ <b>", "$^$", "$^^$ {{ 7 * 7 }}"} <= {each.get_text() for each in texts}
    assert "_<u>first" in [each.get_text() for each in axes[0].get_legend().get_texts()]


def test_many_components_get_distinct_colours_and_a_short_legend(ax):
    x = np.random.default_rng(0).normal(10 * (np.arange(600) % 30))
    model = dm.GaussianMixture(30, max_iter=1, tol=0).fit(x, init_labels=np.arange(600) % 30)
    dm.plot.histogram(model, x, ax=ax)
    assert len({each.get_color() for each in ax.lines[2:]}) == 30
    assert ax.get_legend().get_texts()[-1].get_text() == "and 18 smaller"


def test_the_criterion_has_a_curve_for_each_structure_and_rings_the_winner(ax):
    x, kinds = three_blobs(150)[0], ["diag", "spherical"]
    selection = dm.select(dm.GaussianMixture(), x, n_components=[1, 3], covariance_type=kinds)
    table, (*curves, ring) = selection.table, selection.plot(ax).lines
    for curve, kind in zip(curves[::2], kinds, strict=True):
        rows = table[table.covariance_type == kind].sort_values("n_components")
        np.testing.assert_array_equal(curve.get_data(), [rows.n_components, rows.bic])
    np.testing.assert_allclose(ring.get_xydata(), [[3, selection.best.bic(x)]])


def test_convergence_shows_the_history_or_the_gap():
    x, axes = three_blobs(apart=2)[0], Figure().subplots(2)
    model = dm.GaussianMixture(3, algorithm="em", init_params="kmeans", tol=0, max_iter=9).fit(x)
    history = model.history_
    np.testing.assert_array_equal(
        dm.plot.convergence(model, ax=axes[0]).lines[0].get_ydata(), history
    )
    gaps = dm.plot.convergence(model, gap=True, ax=axes[1]).lines[0].get_ydata()
    np.testing.assert_allclose(gaps, history[-1] - history[:-1])


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("histogram", {"feature": "x9"}, "no feature 'x9'"),
        ("histogram", {"range": (3, 1)}, "range must be"),
        ("histogram", {"bins": 0}, "bins must be"),
        ("contours", {"features": [0, 0]}, "two different"),
        ("contours", {"levels": [95]}, "each of levels"),
        ("tsne", {"n_samples": 10**5}, "n_samples must be"),
        ("weights", {}, "against="),
        ("weights", {"against": "x0", "period": "day"}, "is for a datetime"),
    ],
)
def test_a_bad_request_is_refused_before_any_pass(plot, options, message, passes):
    x = three_blobs(60)[0]
    model = dm.GaussianMixture().fit(x)
    passes.clear()
    with pytest.raises(ValueError, match=message):
        getattr(dm.plot, plot)(model, x, **options)
    assert not passes


def test_without_matplotlib_the_extra_is_named(awkward, monkeypatch, passes):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for call in (dm.plot.histogram, dm.report, lambda model, _: dm.plot.convergence(model)):
        with pytest.raises(ImportError, match=r"daskmix\[plot\]"):
            call(*awkward)
    assert not passes and "<table>" in awkward[0]._repr_html_()


def test_a_bayesian_fit_shows_only_the_components_in_use(ax):
    model = dm.BayesianGaussianMixture(6).fit(x := three_blobs(300, 8.0)[0])
    texts = [each.get_text() for each in dm.plot.histogram(model, x, ax=ax).get_legend().texts]
    used = np.flatnonzero(model.active_).tolist()
    assert texts[3:] == [f"component {k}" for k in used] and len(used) == 3
    assert list(model.component_table().index) == used and len(model.pair_table()) == 3
    assert "Bayesian Gaussian mixture of 3 components" in model._repr_html_()


def test_a_stream_is_not_called_unconverged(ax):
    x = np.random.default_rng(0).permutation(three_blobs(300)[0])
    model = dm.GaussianMixture(3).partial_fit(x, batch_rows=100)
    assert dm.plot.convergence(model, ax=ax).get_xlabel() == "batch"
    for text in (model.summary(), model._repr_html_()):
        assert "batch by batch" in text and "onverged" not in text


def test_given_values_do_not_replace_the_covariate_of_their_name(awkward, ax):
    model, table = awkward
    shuffled = table[table.columns[2]].sample(frac=1, random_state=0, ignore_index=True)
    bars = dm.plot.weights(model, table, shuffled, ax=ax).containers[0]
    expected = model.predict_proba(table).iloc[:, 0].groupby(shuffled).mean()
    np.testing.assert_allclose([bar.get_width() for bar in bars], expected)
