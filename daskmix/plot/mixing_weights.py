"""How the mixing weights change along a covariate or any other column: as seen, and as effects."""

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
from daskmix.plot.extent import scale_of
from daskmix.plot.plot_data import PlotData, gather_data, no_values

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from daskmix.marginal_effects.result import Effects

_MOST_DOTS, _MOST_VALUES, _MOST_LEVELS = 40, 60, 30
_MOST_PANELS = 12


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
        first covariate. Categories get stacked bars, and skewed amounts get a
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
    from matplotlib import ticker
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
    if column.scale.logarithmic:
        column.scale.apply(ax, "x", extent.pad(0.02))
    elif x.dtype.kind == "M":
        _date_axis(ax)
    elif (dots.places % 1 == 0).all():
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_ylim(0, min(1.0, 1.1 * max(observed.max(), fitted.max())))
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    cycle = f" ({column.cycle.label})" if column.cycle else ""
    canvas.label_axes(ax, column.scale.label(canvas.shorten(column.name)) + cycle, "share of rows")
    canvas.caption(ax, canvas.hidden_remark(1 - fine.weights.sum() / total))
    canvas.legend(ax, keys, outside=True)


def _date_axis(ax: "Axes") -> None:
    from matplotlib import dates

    locator = dates.AutoDateLocator(minticks=4, maxticks=9)
    ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))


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


def effects(
    model: "ModelLike | Effects",
    X: Data = None,
    against: str | None = None,
    *,
    ax: "Axes | None" = None,
    **arguments: Any,
) -> "Axes | np.ndarray":
    """The average shares if all the rows had one value of a covariate, with their intervals.

    Unlike ``weights``, which shows the rows that do have each value, this holds the other
    covariates as they are. Several panels are returned as an array of axes.

    Parameters
    ----------
    model : fitted estimator, the path of a model file, or the result of ``dm.effects``
    X : path, URL, array or table
        The rows of the fit. A result of ``dm.effects`` needs none.
    against : name of a covariate, optional
        By default there is a panel for each of the first 12, or with ``ax``, for the first.
        Of over 30 levels, those with the narrowest intervals are drawn.
    ax : matplotlib Axes, optional
    **arguments
        Those of ``dm.effects``, such as ``level``.
    """
    from daskmix.marginal_effects import effects as analysis

    canvas.require_matplotlib()
    if isinstance(model, analysis.Effects):
        if arguments or not (X is None or (isinstance(X, str) and against is None)):
            raise ValueError("the result of dm.effects takes only a covariate's name and ax")
        found, against = model, X or against
    elif X is None:
        raise ValueError("give the rows of the fit too, or give the result of dm.effects")
    else:
        found = analysis.effects(model, X, **arguments)
    names = list(found.curves["covariate"].unique())
    if against is not None:  # a cycle's name is its column's, with a remark
        known = names
        names = [name for name in known if name == against or name.startswith(f"{against} (")]
        if not names:
            raise ValueError(f"against={against!r} is no covariate; choose among {quote(known)}")
    if ax is not None or len(names) == 1:
        draw_effects([ax := canvas.axes_for(ax)], found, names[:1])
        return ax
    from matplotlib import pyplot

    return draw_panels(pyplot.figure(), found, names)


def draw_panels(figure: "Figure", found: "Effects", names: list[str]) -> np.ndarray:
    """Fill an empty figure with a panel for each of the named curves."""
    names = names[:_MOST_PANELS]
    columns = 2 if len(names) == 4 else min(len(names), 3)
    rows = -(-len(names) // columns)
    figure.set(size_inches=(1.5 + 4 * columns, 3.6 * rows), layout_engine="constrained")
    axes = [canvas.axes_for(figure.add_subplot(rows, columns, 1 + at)) for at in range(len(names))]
    draw_effects(axes, found, names, with_legend=columns - 1)
    return np.array(axes, object)


def draw_effects(
    axes: list["Axes"], found: "Effects", names: list[str], with_legend: int = 0
) -> None:
    from matplotlib import ticker
    from matplotlib.lines import Line2D

    groups = found.shares["share"]
    colours = canvas.colours_for(len(groups), found.noisy)
    curves = [found.curves[found.curves["covariate"] == name] for name in names]
    top = min(1.05 * max(own[["share", "upper"]].max(axis=None) for own in curves), 1)
    for ax, name, own in zip(axes, names, curves, strict=True):
        values = own["value"].iloc[:: len(groups)]
        figures = own[["share", "lower", "upper"]].to_numpy().reshape(len(values), -1, 3)
        canvas.label_axes(ax, canvas.shorten(name), "average share")
        (_draw_levels if name in found.categorical else _draw_bands)(ax, values, figures, colours)
        ax.set_ylim(0, top)
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    handles = [Line2D([], [], color=colour, linewidth=3) for colour in colours]
    labels = [own if isinstance(own, str) else f"{groups.index.name} {own}" for own in groups.index]
    keys = canvas.component_keys(handles, labels, groups.to_numpy())
    keys.append((Line2D([], [], color=GREY, alpha=0.3, linewidth=7), f"{found.level:.0%} interval"))
    canvas.legend(axes[with_legend], keys, outside=True)


def _draw_bands(
    ax: "Axes", values: "pandas.Series", figures: Floats, colours: list[Colour]
) -> None:
    x = values.infer_objects().to_numpy()
    for (shares, lower, upper), colour in zip(figures.transpose(1, 2, 0), colours, strict=True):
        ax.fill_between(x, lower, upper, color=colour, alpha=0.22, linewidth=0)
        ax.plot(x, shares, color=colour, linewidth=1.8)
    if x.dtype.kind == "M":
        _date_axis(ax)
    elif (scale := scale_of(x := x.astype(float), np.ones(len(x)))).logarithmic:
        scale.apply(ax, "x", (*scale.positions(x[[0, -1]]),))
        ax.set_xlabel(scale.label(ax.get_xlabel()), **PLAIN)


def _draw_levels(
    ax: "Axes", values: "pandas.Series", figures: Floats, colours: list[Colour]
) -> None:
    shown = canvas.largest(-np.ptp(figures, axis=2).sum(axis=1), _MOST_LEVELS)
    places, offsets = np.arange(len(shown)), np.linspace(-0.35, 0.35, len(colours) + 2)[1:-1]
    for own, offset, colour in zip(
        figures[shown].transpose(1, 2, 0), offsets, colours, strict=True
    ):
        ax.vlines(places + offset, own[1], own[2], color=colour, alpha=0.4, linewidth=3)
        ax.plot(places + offset, own[0], "o", color=colour, markersize=4)
    labels = [canvas.shorten(values.iloc[at], 16) for at in shown]
    crowded = sum(len(label) + 2 for label in labels) > 45
    ax.set_xticks(places, labels, size="small", rotation=90 if crowded else 0, **PLAIN)
    ax.set_xlim(-0.5, len(shown) - 0.5)
    if len(shown) < len(values):
        canvas.caption(ax, f"the {len(shown)} best known of {len(values):,}")
