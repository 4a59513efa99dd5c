"""Skewed amounts get a logarithmic axis, on which a picture says what it says on any other."""

import numpy as np
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import stats

import daskmix as dm
from daskmix.plot.extent import scale_of
from tests.plot.test_contours import enclosed
from tests.plot.test_features import bars, line

RNG = np.random.default_rng(0)
AMOUNTS = RNG.lognormal(3, 1.3, 3000)
COLUMNS = {
    "amounts": (AMOUNTS, "log"),
    "tiny amounts": (AMOUNTS * 1e-9, "log"),
    "amounts in cents": (AMOUNTS.round(2), "log"),
    "mostly zeros": (np.where(RNG.random(3000) < 0.7, 0, AMOUNTS), "symlog"),
    "counts": (RNG.poisson(AMOUNTS / 5) * 1.0, "symlog"),
    "delays": (RNG.normal(0, 10, 3000) + AMOUNTS * 4 * (RNG.random(3000) < 0.3), "symlog"),
    "normal": (RNG.normal(size=3000), "linear"),
    "heights": (RNG.normal(170, 10, 3000), "linear"),
    "heavy tails": (RNG.standard_t(2, 3000), "linear"),
    "a far group": (RNG.normal(30 * (RNG.random(3000) < 0.1)), "linear"),
    "flags": (1.0 * (RNG.random(3000) < 0.1), "linear"),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_the_axis_suits_the_column_and_the_bars_count_its_rows(name, ax):
    x, kind = COLUMNS[name]
    heights, edges = bars(dm.plot.histogram(dm.GaussianMixture().fit(x), x, ax=ax))
    scale = scale_of(x, np.ones(len(x)))
    assert ax.get_xscale() == kind and ("log scale" in ax.get_xlabel()) == (kind != "linear")
    counts = heights * np.diff(scale.positions(edges)) * len(x)
    np.testing.assert_allclose(counts, np.histogram(x, edges)[0], atol=1.01)
    assert counts.sum() > 0.9 * len(x) and (x.min() != 0 or edges[0] <= 0)
    # Equal steps in position are equal steps on the page.
    drawn = ax.xaxis.get_transform().transform(edges)
    np.testing.assert_allclose(np.corrcoef(drawn, scale.positions(edges))[0, 1], 1)


def test_the_curve_is_the_density_of_the_logarithm(ax):
    model = dm.Mixture("gamma", 1).fit(AMOUNTS)
    places, fitted = line(dm.plot.histogram(model, AMOUNTS, ax=ax), "fitted")
    shape, _, scale = stats.gamma.fit(AMOUNTS, floc=0)
    expected = stats.gamma(shape, scale=scale).pdf(places) * places * np.log(10)
    np.testing.assert_allclose(fitted, expected, atol=2e-3)


@pytest.mark.parametrize("family", ["gamma", "gaussian"])
def test_contours_enclose_their_share_on_log_axes(family, ax):
    x = np.random.default_rng(1).gamma([[20], [20]], [[1], [100]], (500, 2, 2)).reshape(-1, 2)
    model = dm.Mixture(family, 2).fit(x, init_labels=np.arange(1000) % 2)
    draws = model.sample(4000)[0].clip(1)
    dm.plot.contours(model, draws, levels=[0.7], ax=ax)
    mixture = next(each for each in ax.collections if isinstance(each, ContourSet))
    assert ax.get_xscale() == ax.get_yscale() == "log"
    assert enclosed(mixture.get_paths()[0], draws) == pytest.approx(0.7, abs=0.04)


@pytest.mark.parametrize("plot", [dm.plot.histogram, dm.plot.qq, dm.plot.contours])
def test_the_user_can_choose_the_scale(plot):
    x = np.c_[AMOUNTS, COLUMNS["heights"][0]]
    model = dm.GaussianMixture().fit(x)
    for rows, scale in ((x, "linear"), (x[:, ::-1], "log")):
        assert plot(model, rows, scale=scale, ax=Figure().subplots()).get_xscale() == scale
    with pytest.raises(ValueError, match="scale"):
        plot(model, x, scale="sqrt")


def test_a_range_with_no_rows_is_drawn_empty(ax):
    dm.plot.histogram(dm.GaussianMixture().fit(AMOUNTS), AMOUNTS, range=(1e6, 1e7), ax=ax)
    assert not bars(ax)[0].any() and ax.get_xlim() == (1e6, 1e7)
