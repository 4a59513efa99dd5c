"""A histogram of all the rows, under the fitted density."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.arrays import Columns, Data, Floats
from daskmix.core.options import check_number
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.plot import canvas
from daskmix.plot.bins import BinnedSums, Points
from daskmix.plot.canvas import GREY, INK, PALE, PLAIN, Colour, Handle
from daskmix.plot.extent import Extent, Scale
from daskmix.plot.features import Feature, modelled_feature
from daskmix.plot.marginals import MixtureMarginal, marginal_of
from daskmix.plot.plot_data import PlotData, gather_data, no_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_BINS, _MOST_BINS, _CURVE_POINTS, _MOST_LEVELS = 12, 120, 600, 30
_SPIKE = 6  # a bar that is this many times as tall as the next is cut off


def histogram(
    model: ModelLike,
    X: Data,
    feature: str | int | None = None,
    *,
    bins: int | None = None,
    range: tuple[float, float] | None = None,
    scale: str = "auto",
    log: bool = False,
    components: bool = True,
    kde: bool = True,
    covariates: Columns = None,
    sample_weight: Columns = None,
    ax: "Axes | None" = None,
    **inputs: Columns,
) -> "Axes":
    """A histogram of all the rows, with the fitted density, its components and a kernel estimate.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
    X : path, URL, array or table
    feature : str or int, optional
        A name or a position. By default, the first.
    bins : int, optional
        About how many bins to draw. For rounded values, each spans a whole number of steps.
    range : (float, float), optional
        By default, all but far outliers and the ends of heavy tails.
    scale : {"auto", "linear", "log"}, default="auto"
        That of the feature. ``"auto"`` gives skewed amounts a logarithmic axis,
        which is linear near zero if there are zeros or negative values.
    log : bool, default=False
        Whether the density is on a logarithmic scale, which shows the tails.
    components, kde : bool, default=True
        Whether to draw each component or cluster, and the kernel estimate. Counts and levels have
        no kernel estimate.
    covariates, sample_weight, **inputs : optional
        As for ``score``. ``inputs`` are the per-row inputs that the family declares.
    ax : matplotlib Axes, optional
    """
    fitted = fitted_mixture(model)
    chosen = modelled_feature(fitted, feature)
    check_number("bins", bins, least=1, below=1001, whole=True, or_one_of=[None])
    if range is not None and not (np.shape(range) == (2,) and 0 < range[1] - range[0] < math.inf):
        raise ValueError(f"range must be two finite numbers, the lower first, not {range!r}")
    window = None if range is None else (float(range[0]), float(range[1]))
    data = gather_data(
        fitted, X, covariates, sample_weight, inputs, features=[chosen], window=window, scale=scale
    )
    if chosen not in data.binned:
        raise no_values(chosen.name)
    ax = draw_histogram(canvas.axes_for(ax), data, chosen, bins, log, components, kde)
    if range is not None:
        ax.set_xlim(*range)
    return ax


def draw_histogram(
    ax: "Axes",
    data: PlotData,
    feature: Feature,
    bins: int | None = None,
    log: bool = False,
    components: bool = True,
    kde: bool = True,
) -> "Axes":
    (sums, total, extent), marginal = data.binned[feature], marginal_of(data, feature)
    assert isinstance(sums, BinnedSums)
    points, count = sums.points(), max(total, data.rows * total / data.weight)
    scale = data.scale(feature)
    if extent is None:
        bars, heights, places, curves = _draw_levels(ax, feature, points, total, marginal)
        hidden = 1 - heights.sum()
    else:
        grid = data.extent(data.values(feature)) if scale.logarithmic else extent
        if marginal.discrete:
            grid = replace(grid, step=1.0, origin=0.0)
        extent = replace(extent, step=0.0) if scale.logarithmic else grid
        wanted = bins or np.clip(
            extent.span / (2.2 * extent.spread * count ** (-1 / 3)),
            _FEWEST_BINS,
            np.clip(len(points.places), _FEWEST_BINS, _MOST_BINS),
        )
        edges = _edges(extent, extent.span / wanted, sums.width)
        if scale.logarithmic and grid.step:
            edges = _between_values(edges, scale, grid)
        proportions = np.histogram(points.places, edges, weights=points.weights)[0] / total
        heights, hidden = proportions / np.diff(edges), 1 - proportions.sum()
        bars = ax.stairs(heights, scale.values(edges), fill=True, color=PALE, label="data")
        # Mean densities over narrow cells stay finite at a spike or at a gamma's pole.
        cells = edges if marginal.discrete else np.linspace(edges[0], edges[-1], _CURVE_POINTS + 1)
        bounds = scale.values(cells)
        masses = marginal.masses(np.ceil(bounds) - 0.5 if marginal.discrete else bounds)
        places, curves = scale.values((cells[1:] + cells[:-1]) / 2), masses / np.diff(cells)
        scale.apply(ax, "x", (edges[0], edges[-1]))
        if marginal.discrete and not scale.logarithmic:
            ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]

    curves = data.grouping.sum(curves)
    style: dict[str, Any] = {}
    if marginal.discrete and len(places) <= 60:
        style = {"marker": "o", "markersize": 3.5, "linestyle": "" if extent is None else "-"}
    density, keys = curves.sum(axis=0), [(bars, "data")]
    (line,) = ax.plot(places, density, color=INK, linewidth=1.8, label="fitted", **style)
    keys.append((line, "fitted"))
    if kde and extent is not None and not marginal.discrete:
        step = np.ptp(scale.positions(grid.origin + np.array([0, grid.step])))
        bandwidth = max(0.9 * extent.spread * count**-0.2, 0.8 * step, sums.width)
        estimate = _kernel_estimate(points, cells, bandwidth) / total
        (line,) = ax.plot(places, estimate, ":", color=GREY, zorder=3, label="kernel estimate")
        keys.append((line, "kernel estimate"))
    if components and len(curves) > 1:
        colours = canvas.colours_for(len(curves), data.fitted.noisy)
        if extent is None:
            handles = _stack_bars(ax, places, curves, colours)
        else:
            handles = []
            for curve, colour in zip(curves, colours, strict=True):
                handles += ax.plot(places, curve, color=colour, linewidth=1.3, zorder=1.5, **style)
                if not log:
                    ax.fill_between(places, curve, color=colour, alpha=0.16, linewidth=0)
        keys += canvas.component_keys(handles, data.names, data.grouping.sum(marginal.weights))

    second, tallest = np.sort(np.append(heights, 0))[-2:]
    missing = 1 - total / data.weight
    remarks = [f"{canvas.percent(missing)} missing"] if missing > 1e-9 else []
    if not log and extent and (heights > 0).sum() > _FEWEST_BINS and tallest > _SPIKE * second:
        remarks.append(
            f"the cut bar holds {canvas.percent(proportions.max())}"
        )  # it would flatten the rest
        tallest = second
    top = max(tallest, min(density.max(), 2 * tallest)) or density.max() or 1.0
    if log:
        ax.set_yscale("log")
        ax.set_ylim(heights[heights > 0].min(initial=top / 100) / 2, 2 * top)
    else:
        ax.set_ylim(0, 1.08 * top)
    height = "share of rows" if marginal.discrete else "density"
    canvas.label_axes(
        ax, scale.label(feature.label), "density per decade" if scale.logarithmic else height
    )
    canvas.caption(ax, *remarks, canvas.hidden_remark(hidden))
    canvas.legend(ax, keys, outside=extent is None)
    return ax


def _edges(extent: Extent, width: float, finest: float) -> Floats:
    """Edges that cut none of the summed bins, and lie midway between the values of a grid."""
    gridded = extent.step >= 2 * finest
    unit = extent.step if gridded else finest
    origin = extent.origin - unit / 2 if gridded else 0.0
    first = origin + unit * math.floor((extent.low - origin) / unit)
    width = unit * (max(round(width / unit), 1) if gridded else math.floor(width / unit) + 1)
    return first + width * np.arange(math.floor((extent.high - first) / width) + 2)


def _between_values(edges: Floats, scale: Scale, grid: Extent) -> Floats:
    """Move edges on a logarithmic axis to lie midway between the values of a grid."""
    steps = (scale.values(edges) - grid.origin) / grid.step
    steps = np.unique([np.ceil(steps[0]) - 1, *np.floor(steps[1:])])
    return scale.positions(grid.origin + grid.step * (steps + 0.5))


def _kernel_estimate(points: Points, cells: Floats, bandwidth: float) -> Floats:
    """Weight per unit length. It is reflected at the ends, which may be those of the support."""
    from scipy.ndimage import gaussian_filter1d

    width = (cells[-1] - cells[0]) / (len(cells) - 1)
    places, weights, _ = points.between(cells[0], cells[-1])
    # Each weight is split between two cells, or the values of a grid would beat against them.
    parts, whole = np.modf(np.clip((places - cells[0]) / width - 0.5, 0, len(cells) - 2))
    both = np.concatenate([whole, whole + 1]).astype(int)
    sums = np.bincount(both, np.append(weights * (1 - parts), weights * parts), len(cells))[:-1]
    return gaussian_filter1d(sums / width, np.clip(bandwidth / width, 1.5, len(cells)))


def _draw_levels(
    ax: "Axes", feature: Feature, points: Points, total: float, marginal: MixtureMarginal
) -> tuple[Handle, Floats, Floats, Floats]:
    """Draw bars for the commonest levels. Give them, their heights and places, and the masses."""
    count = len(feature.levels)
    proportions = np.bincount(points.places.round().astype(int), points.weights, count) / total
    shown = canvas.largest(proportions, _MOST_LEVELS)
    places = np.arange(len(shown), dtype=float)
    names = [canvas.shorten(feature.levels[i], 20) for i in shown]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    crowded = len(names) * max(map(len, names)) > 40
    ax.set_xticks(places, names, **PLAIN, **(slant if crowded else {}))
    bars = ax.bar(places, proportions[shown], color=PALE, label="data")
    masses = marginal.masses(np.linspace(-0.5, count - 0.5, count + 1))
    return bars, proportions[shown], places, masses[:, shown]


def _stack_bars(ax: "Axes", places: Floats, masses: Floats, colours: list[Colour]) -> list[Handle]:
    bottoms = np.cumsum(masses, axis=0) - masses
    return [
        ax.bar(places, own, 0.35, bottom, color=colour)
        for own, bottom, colour in zip(masses, bottoms, colours, strict=True)
    ]
