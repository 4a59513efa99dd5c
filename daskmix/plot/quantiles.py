"""A QQ plot of one feature against the fitted mixture."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from daskmix.core.arrays import Columns, Data, Floats, Seed
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.plot import canvas
from daskmix.plot.bins import points_of
from daskmix.plot.canvas import GREY, INK, PALE, LegendKeys
from daskmix.plot.features import Feature, modelled_feature
from daskmix.plot.marginals import marginal_of
from daskmix.plot.plot_data import SAMPLE_ROWS, PlotData, gather_data, no_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS, _BAND_POINTS = 400, 80


def qq(
    model: ModelLike,
    X: Data,
    feature: str | int | None = None,
    *,
    scale: str = "auto",
    n_samples: int = SAMPLE_ROWS,
    random_state: Seed = 0,
    covariates: Columns = None,
    sample_weight: Columns = None,
    ax: "Axes | None" = None,
    **inputs: Columns,
) -> "Axes":
    """A uniform sample's quantiles of one feature against the fitted mixture's.

    The band holds each quantile of such a sample from the model 95% of the time. It is a guide,
    and no test: ``dm.goodness_of_fit`` allows for the fitting.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
    X : path, URL, array or table
    feature : str or int, optional
        A name or a position. By default, the first.
    scale : {"auto", "linear", "log"}, default="auto"
        That of both axes. ``"auto"`` gives skewed amounts a logarithmic axis,
        which is linear near zero if there are zeros or negative values.
    n_samples : int, default=20_000
    random_state : int or random generator, default=0
    covariates, sample_weight, **inputs : optional
        As for ``score``. ``inputs`` are the per-row inputs that the family declares.
    ax : matplotlib Axes, optional
    """
    fitted = fitted_mixture(model)
    chosen = modelled_feature(fitted, feature)
    if chosen.levels:
        raise ValueError(
            f"{chosen.name!r} is categorical, so it has no quantiles; use dm.plot.histogram"
        )
    data = gather_data(
        fitted, X, covariates, sample_weight, inputs, random_state, size=n_samples, scale=scale
    )
    if np.isnan(data.values(chosen)).all():
        raise no_values(chosen.name)
    return draw_qq(canvas.axes_for(ax), data, chosen, scale)


def draw_qq(ax: "Axes", data: PlotData, feature: Feature, choice: str = "auto") -> "Axes":
    values, weights, _ = points_of(data.values(feature), data.sample.frequencies)
    marginal, total = marginal_of(data, feature), weights.sum()
    # Weights are frequencies; but a sample of weighted rows is only as good as its number of rows.
    whole = len(data.sample) == data.rows and total >= len(values)
    count = total if whole else total**2 / (weights @ weights)
    ranks = _ranks(count, _MOST_DOTS)
    levels = (ranks - 0.5) / count
    observed = values[np.searchsorted(np.cumsum(weights), levels * total).clip(0, len(values) - 1)]
    expected = marginal.quantiles(levels, observed)

    ranks = _ranks(count, _BAND_POINTS)
    bounds = special.betaincinv(ranks, count + 1 - ranks, [[0.025], [0.975]])
    levels = np.vstack([(ranks - 0.5) / count, bounds])
    middle, lower, upper = marginal.quantiles(levels.ravel(), observed).reshape(3, -1)

    scale = data.scale(feature, choice)
    extent = data.extent(scale.positions(data.values(feature)))
    ends = scale.positions(np.array([f([observed, expected]) for f in (np.min, np.max)]))
    ends = np.clip(ends, *extent.pad(0.25 if scale.logarithmic else 1))
    pad = 0.04 * (np.ptp(ends) or extent.span)
    limits, (low, high) = (ends[0] - pad, ends[1] + pad), scale.values(ends)
    band = ax.fill_between(middle, lower, upper, color=PALE, linewidth=0)
    ax.plot(*[scale.values(np.array(limits))] * 2, color=GREY, linewidth=1)
    x, y = expected.clip(low, high), observed.clip(low, high)
    far = ~np.isclose([x, y], [expected, observed], rtol=1e-12, atol=0).all(axis=0)
    (dots,) = ax.plot(x[~far], y[~far], "o", color=INK, markersize=3, label="quantiles")
    keys: LegendKeys = [(dots, "quantiles"), (band, "95% band")]
    if far.any():
        (marks,) = ax.plot(x[far], y[far], "x", color="tab:red", markersize=5)
        keys.append((marks, "beyond the axes"))
    scale.apply(ax, "x", limits)
    scale.apply(ax, "y", limits)
    canvas.label_axes(ax, scale.label(f"{feature.label}, fitted"), "observed")
    canvas.caption(ax, canvas.sample_remark(len(values), data.rows))
    ax.legend(*zip(*keys, strict=True), loc="best", fontsize="small", frameon=False)
    return ax


def _ranks(count: float, most: int) -> Floats:
    """Ranks from 1 to ``count``: all of them, or some that crowd towards the ends."""
    if count <= most:
        return np.arange(1.0, max(int(count), 1) + 1)
    edge = special.ndtri(0.5 / count)
    ranks = np.round(count * special.ndtr(np.linspace(edge, -edge, most)) + 0.5)
    return np.unique(ranks.clip(1, int(count)))
