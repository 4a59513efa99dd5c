"""Scatter plots of a sample, and the projections that lay many features out in a plane."""

from typing import TYPE_CHECKING

import numpy as np

from daskmix.core.arrays import Columns, Data, Flags, Floats, Integers, Seed
from daskmix.core.options import check_number
from daskmix.model.fitted import FittedMixture
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.plot import canvas
from daskmix.plot.canvas import LegendKeys
from daskmix.plot.features import features_of
from daskmix.plot.plot_data import PlotData, gather_data
from daskmix.process import keep_start_method

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DOTS, TSNE_ROWS = 5000, 2000
_MOST_TSNE_ROWS, _TSNE_DIMENSIONS, _MOST_INDICATORS = 50_000, 50, 30


def pca(
    model: ModelLike,
    X: Data,
    *,
    standardize: bool | None = None,
    n_samples: int = DOTS,
    random_state: Seed = 0,
    covariates: Columns = None,
    sample_weight: Columns = None,
    ax: "Axes | None" = None,
    **inputs: Columns,
) -> "Axes":
    """A uniform sample on its first two principal axes, coloured by component or cluster.

    A categorical feature enters as indicators, and a missing value as its group's mean. Noise and
    the most extreme 1% of each feature do not turn the axes.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
    X : path, URL, array or table
    standardize : bool, optional
        Whether each feature is given variance 1 first, and skewed amounts a logarithmic scale. By
        default they are, unless the model's features are principal components already.
    n_samples : int, default=5000
    random_state : int or random generator, default=0
    covariates, sample_weight, **inputs : optional
        As for ``score``. ``inputs`` are the per-row inputs that the family declares.
    ax : matplotlib Axes, optional
    """
    fitted = fitted_mixture(model)
    _require_a_plane(fitted, "pca")
    data = gather_data(fitted, X, covariates, sample_weight, inputs, random_state, size=n_samples)
    return draw_pca(canvas.axes_for(ax), data, standardize, n_samples)


def tsne(
    model: ModelLike,
    X: Data,
    *,
    standardize: bool | None = None,
    perplexity: float = 30,
    n_samples: int = TSNE_ROWS,
    random_state: Seed = 0,
    covariates: Columns = None,
    sample_weight: Columns = None,
    ax: "Axes | None" = None,
    **inputs: Columns,
) -> "Axes":
    """A uniform sample laid out by t-SNE, coloured by component or cluster.

    It keeps neighbours together. The sizes of clusters, and the distances between them, mean
    nothing. Weights change the dots, and not the layout.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
    X : path, URL, array or table
    standardize : bool, optional
        As for ``pca``.
    perplexity : float, default=30
        About how many neighbours count. It is lowered to suit a small sample.
    n_samples : int, default=2000
        At most 50,000.
    random_state : int or random generator, default=0
    covariates, sample_weight, **inputs : optional
        As for ``score``. ``inputs`` are the per-row inputs that the family declares.
    ax : matplotlib Axes, optional
    """
    fitted = fitted_mixture(model)
    _require_a_plane(fitted, "tsne")
    check_number("perplexity", perplexity, least=1)
    check_number("n_samples", n_samples, least=2, below=_MOST_TSNE_ROWS + 1, whole=True)
    data = gather_data(fitted, X, covariates, sample_weight, inputs, random_state, size=n_samples)
    return draw_tsne(canvas.axes_for(ax), data, standardize, n_samples, perplexity)


def _require_a_plane(fitted: FittedMixture, name: str) -> None:
    if len(fitted.encoding.features) < 2:
        raise ValueError(
            f"{name} needs two or more features, and the model has 1; use dm.plot.histogram"
        )


def draw_pca(
    ax: "Axes", data: PlotData, standardize: bool | None = None, dots: int = DOTS
) -> "Axes":
    scores, explained = _principal_scores(data, standardize, 2)
    extents = [data.extent(each) for each in scores]
    ax.set(xlim=extents[0].pad(0.05), ylim=extents[1].pad(0.05))
    keys = draw_dots(
        ax, data, *jitter_ties(scores[:, :dots], [each.span for each in extents], data.seed)
    )
    canvas.label_axes(ax, *(f"PC {at + 1} ({explained[at]:.0%} of variance)" for at in range(2)))
    canvas.legend(ax, keys)
    return ax


@keep_start_method()
def draw_tsne(
    ax: "Axes",
    data: PlotData,
    standardize: bool | None = None,
    dots: int = TSNE_ROWS,
    perplexity: float = 30,
) -> "Axes":
    from sklearn.manifold import TSNE

    scores = _principal_scores(data, standardize, _TSNE_DIMENSIONS)[0][:, :dots].T
    # Equal rows have no neighbourhoods to keep, so each is laid out once.
    distinct, places = np.unique(scores.round(9), axis=0, return_inverse=True)
    layout = distinct[:, :2]
    if len(distinct) > 3:
        perplexity = min(perplexity, (len(distinct) - 1) / 3)
        embedding = TSNE(perplexity=perplexity, max_iter=500, random_state=data.seed % 2**32)
        layout = embedding.fit_transform(distinct / np.median(np.abs(distinct).max(axis=1)))
    span = np.ptp(layout, axis=0).max() or 1.0
    x, y = jitter_ties(layout[places].T, [span, span], data.seed)
    xlim, ylim = ((each.min() - span / 30, each.max() + span / 30) for each in (x, y))
    ax.set(xlim=xlim, ylim=ylim, xticks=[], yticks=[])
    keys = draw_dots(ax, data, x, y)
    canvas.label_axes(ax, "t-SNE 1", "t-SNE 2")
    canvas.legend(ax, keys, outside=True)
    return ax


def jitter_ties(points: Floats, spans: list[float], seed: int) -> Floats:
    """(2, rows) points, of which those that would hide one another are moved a little."""
    _, places, counts = np.unique(points.round(9), axis=1, return_inverse=True, return_counts=True)
    jitter = np.random.default_rng(seed).normal(size=points.shape) * (counts[places] > 1)
    return points + 0.01 * np.array(spans)[:, None] * jitter


def jitter_rounded(values: Floats, step: float, rng: np.random.Generator) -> Floats:
    """Values on a grid, moved by part of its step so that they do not hide one another."""
    return values + step * rng.uniform(-0.3, 0.3, len(values))


def _principal_scores(
    data: PlotData, standardize: bool | None, count: int
) -> tuple[Floats, Floats]:
    """(r, rows) scores of the sample, with r at least 2, and each axis's share of the variance."""
    from sklearn.utils.extmath import randomized_svd

    prepared = data.fitted.encoding.prepared
    if standardize is None:
        standardize = prepared is None or prepared.axes is None
    x, owners, numeric = _numeric_sample(data, standardize)
    body = data.groups >= 0 if (data.groups >= 0).any() else slice(None)
    weights = data.sample.frequencies[body] / data.sample.frequencies[body].sum()
    clipped = x[:, body].copy()
    low, high = np.quantile(clipped, [0.005, 0.995], axis=1, method="nearest", keepdims=True)
    np.clip(clipped, low, high, out=clipped, where=numeric[:, None] & (low < high))
    centres = clipped @ weights
    clipped -= centres[:, None]
    variances = clipped**2 @ weights
    variances[np.ptp(clipped, axis=1) == 0] = 0
    # A categorical feature's indicators have variance 1 between them.
    units = np.bincount(owners, variances)[owners] if standardize else np.ones(len(x))
    scales = np.where(variances > 0, 1 / np.sqrt(np.where(units > 0, units, 1)), 0)
    clipped *= scales[:, None] * np.sqrt(weights)
    axes, lengths, _ = randomized_svd(clipped, min(count, *clipped.shape), random_state=0)
    scores = (axes.T * scales) @ (x - centres[:, None])
    explained, lacking = lengths**2 / (variances @ scales**2 or 1), max(2 - len(lengths), 0)
    return np.pad(scores, ((0, lacking), (0, 0))), np.pad(explained, (0, lacking))


def indicators(codes: Floats) -> Floats:
    """(levels, rows) indicators of the commonest levels, which are NaN where the code is."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=1)
    common = np.argsort(-counts, kind="stable")[:_MOST_INDICATORS, None]
    return np.where(np.isnan(codes), np.nan, codes == common)


def _numeric_sample(data: PlotData, logarithms: bool) -> tuple[Floats, Integers, Flags]:
    """The imputed sample with indicators, and each line's feature and whether it is numeric."""
    rows, owners, features = [], [], features_of(data.fitted)
    for feature in features:
        values = data.values(feature)[None]
        if feature.levels:
            values = indicators(values)
        elif logarithms:
            values = data.scale(feature).positions(values)
        rows.append(values)
        owners += [feature.at] * len(values)
    x = np.concatenate(rows)
    if data.sample.gaps:
        seen, weights = ~np.isnan(x), data.responsibilities + 1e-9 * data.sample.frequencies
        means = np.where(seen, x, 0) @ weights.T / np.maximum(seen @ weights.T, 1e-300)
        x = np.where(seen, x, means @ (weights / weights.sum(axis=0)))
    return x, np.array(owners), np.array([not features[at].levels for at in owners])


def draw_dots(ax: "Axes", data: PlotData, x: Floats, y: Floats) -> LegendKeys:
    """Draw the sample's first rows within the axes' limits, and give the legend's entries.

    A dot's area follows its row's weight.
    """
    from matplotlib.colors import to_rgba_array
    from matplotlib.lines import Line2D

    rows = np.flatnonzero(~(np.isnan(x) | np.isnan(y)))
    x, y, weights = x[rows], y[rows], data.sample.frequencies[rows]
    colours = to_rgba_array(canvas.colours_for(len(data.names), data.fitted.noisy))
    typical = np.clip(400 / np.sqrt(max(len(rows), 1)), 5, 22)
    ax.scatter(
        x,
        y,
        s=typical * np.clip(weights * len(rows) / weights.sum(), 0.1, 12),
        c=colours[data.labels[rows]],
        alpha=0.55,
        linewidths=0,
        rasterized=len(rows) > 500,
    )
    inside = (x == x.clip(*ax.get_xlim())) & (y == y.clip(*ax.get_ylim()))
    hidden = weights[~inside].sum() / weights.sum() if len(rows) else 0
    canvas.caption(ax, canvas.sample_remark(len(rows), data.rows), canvas.hidden_remark(hidden))
    handles = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours]
    return canvas.component_keys(handles, data.names, data.responsibilities.sum(axis=1))
