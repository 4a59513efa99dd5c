"""How the mixing weights change along a covariate, a time or any other column."""

from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.arrays import Columns, Data, Floats
from daskmix.data.encoding.covariates import Periodic
from daskmix.data.schema.names import quote
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.plot import canvas
from daskmix.plot.bins import LevelSums, Points
from daskmix.plot.canvas import GREY, INK, PLAIN, Colour
from daskmix.plot.columns import PlotColumn
from daskmix.plot.plot_data import PlotData, gather_data, no_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS, _MOST_VALUES, _MOST_LEVELS = 40, 60, 30


def weights(
    model: ModelLike,
    X: Data,
    against: Columns = None,
    *,
    period: float | str | None = "auto",
    covariates: Columns = None,
    sample_weight: Columns = None,
    ax: "Axes | None" = None,
    **inputs: Columns,
) -> "Axes":
    """The components' fitted weights and observed shares against a column, over all the rows.

    The fitted weights are averaged over the rows at each value, whatever their other covariates.
    The observed shares are averages of the rows' membership probabilities.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
    X : path, URL, array or table
    against : name in X, or array of shape (rows,), optional
        Numbers, categories or times, whether the model uses them or not. By default, the model's
        first covariate. Categories get stacked bars, and a very skewed column gets a
        logarithmic axis.
    period : float, "day", "week", "year", "auto" or None, default="auto"
        Folds the column onto one cycle. ``"auto"`` does so for a ``dm.Periodic`` covariate.
    covariates, sample_weight, **inputs : optional
        As for ``score``. ``inputs`` are the per-row inputs that the family declares.
    ax : matplotlib Axes, optional
    """
    fitted = fitted_mixture(model)
    schema = fitted.encoding.schema
    if against is None and not schema.covariates:
        raise ValueError(
            "this model was fitted without covariates, so its weights are constant; to see the "
            f"observed shares, name any column with against=, such as {quote(schema.features[:1])}"
        )
    against = schema.covariates[0] if against is None else against
    data = gather_data(
        fitted, X, covariates, sample_weight, inputs, against=[against], period=period
    )
    if not data.binned:
        raise no_values(against if isinstance(against, str) else "against")
    (column,) = data.binned
    assert isinstance(column, PlotColumn)
    return draw_weights(canvas.axes_for(ax), data, column)


def draw_weights(ax: "Axes", data: PlotData, column: PlotColumn) -> "Axes":
    colours = canvas.colours_for(len(data.names), data.fitted.noisy)
    (_draw_bars if column.kind == "categorical" else _draw_lines)(ax, data, column, colours)
    return ax


def _proportions(data: PlotData, points: Points) -> tuple[Floats, Floats]:
    """The (K, n) mean responsibilities and the (K, n) mean mixing weights."""
    count, averages = len(data.names), points.extras / points.weights
    if data.fitted.gated:
        return averages[:count], averages[count:]
    return averages, np.broadcast_to(data.grouping.shares[:, None], averages.shape)


def _draw_lines(ax: "Axes", data: PlotData, column: PlotColumn, colours: list[Colour]) -> None:
    from matplotlib import dates, ticker
    from matplotlib.lines import Line2D

    (sums, total, extent), gated = data.binned[column], data.fitted.gated
    assert extent is not None
    fine = dots = sums.points().between(*extent.pad(0.02))
    if len(fine.places) > min(_MOST_VALUES, (rows := max(data.rows, data.weight)) / 5):
        dots = fine.group_neighbours(int(np.clip(np.sqrt(rows) / 2.5, 3, _MOST_DOTS)))
    # Where nothing else moves the weights, even a single row lies on their curve.
    alone = data.fitted.encoding.schema.covariates in ((), (column.name,))
    curve = fine if alone and (column.cycle is None or _is_periodic(data)) else dots
    x, along = column.restore(dots.places), column.restore(curve.places)
    observed, fitted = _proportions(data, dots)[0], _proportions(data, curve)[1]
    areas = (22 if len(colours) < 9 else 10) * np.minimum(dots.weights / np.median(dots.weights), 1)
    style: dict[str, Any] = {"linewidth": 1.8} if gated else {"linewidth": 1, "linestyle": "--"}
    handles = []
    for seen, expected, colour in zip(observed, fitted, colours, strict=True):
        ax.plot(along, expected, color=colour, **style)
        ax.scatter(x, seen, areas + 2, color=colour, linewidths=0, zorder=3, clip_on=False)
        if not gated:
            ax.plot(x, seen, color=colour, linewidth=1.2)
        handles.append(Line2D([], [], color=colour, linewidth=3))
    keys = canvas.component_keys(handles, data.names, observed @ dots.weights)
    keys.append((Line2D([], [], color=GREY, marker="o", markersize=4, linestyle=""), "observed"))
    keys.append((Line2D([], [], color=GREY, **style), "fitted" if gated else "overall"))
    if column.linear_width and along[0] > 0:
        ax.set_xscale("log")
    elif column.linear_width:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(column.linear_width)))
    elif x.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=4, maxticks=9)
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    elif (dots.places % 1 == 0).all():
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_ylim(0, min(1.0, 1.1 * max(observed.max(), fitted.max())))
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    cycle = f" ({column.cycle.label})" if column.cycle else ""
    canvas.label_axes(ax, canvas.shorten(column.name) + cycle, "share of rows")
    canvas.caption(ax, canvas.hidden_remark(1 - fine.weights.sum() / total))
    canvas.legend(ax, keys, outside=True)


def _is_periodic(data: PlotData) -> bool:
    return all(isinstance(each, Periodic) for each in data.fitted.encoding.covariates)


def _draw_bars(ax: "Axes", data: PlotData, column: PlotColumn, colours: list[Colour]) -> None:
    from matplotlib import ticker

    sums = data.binned[column].histogram
    assert isinstance(sums, LevelSums)
    points, levels = sums.points(), sums.levels
    common = canvas.largest(points.weights, _MOST_LEVELS)
    observed, fitted = (each[:, common] for each in _proportions(data, points))
    places, lefts = np.arange(len(common)), np.cumsum(observed, axis=0) - observed
    handles = [
        ax.barh(places, own, 0.8, left, color=colour, alpha=0.85)
        for own, left, colour in zip(observed, lefts, colours, strict=True)
    ]
    keys = canvas.component_keys(handles, data.names, observed @ points.weights[common])
    if len(borders := np.cumsum(fitted, axis=0)[:-1]):
        middles = np.tile(places, len(borders))
        marks = ax.vlines(borders.ravel(), middles - 0.4, middles + 0.4, INK, linewidth=1.2)
        keys.append((marks, "fitted" if data.fitted.gated else "overall"))
    size = "small" if len(places) > 15 else None
    ax.set_yticks(places, [canvas.shorten(levels[at], 24) for at in common], size=size, **PLAIN)
    ax.set(xlim=(0, 1), ylim=(len(places) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    canvas.label_axes(ax, "observed share of rows", canvas.shorten(column.name, 36))
    if len(common) < len(levels):
        canvas.caption(ax, f"the {len(common)} commonest of {len(levels):,}")
    canvas.legend(ax, keys, outside=True)
