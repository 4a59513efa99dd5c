"""How the components' shares change along a covariate, a time or any other column."""

from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.arrays import Columns, Data, Floats
from daskmix.data.encoding.bases import Periodic
from daskmix.data.schema.names import quote
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.plot.canvas import (
    GREY,
    INK,
    PLAIN,
    axes_for,
    beyond,
    caption,
    colours_for,
    component_keys,
    label_axes,
    largest,
    legend,
    short,
)
from daskmix.plot.columns import Column
from daskmix.plot.look import Look, look_at, no_values
from daskmix.plot.tally import Points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS, _MOST_VALUES, _MOST_LEVELS = 40, 60, 30


def weights(
    model: ModelLike,
    X: Data,
    against: Any = None,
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
    model : fitted estimator
    X : path, URL, array or table
    against : name in X, or array of shape (rows,), optional
        Numbers, categories or times, whether the model uses them or not. By default, the model's
        first covariate.
    period : float, "day", "week", "year", "auto" or None, default="auto"
        Folds the column onto one cycle. ``"auto"`` does so for a ``dm.Periodic`` covariate.
    covariates, sample_weight, **inputs : optional
        As for ``score``.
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
    look = look_at(
        fitted, X, covariates, sample_weight, inputs=inputs, against=[against], period=period
    )
    if not look.binned:
        raise no_values(against if isinstance(against, str) else "against")
    (column,) = look.binned
    assert isinstance(column, Column)
    return draw_weights(axes_for(ax), look, column)


def draw_weights(ax: "Axes", look: Look, column: Column) -> "Axes":
    colours = colours_for(len(look.names), look.fitted.noisy)
    (_draw_bars if column.kind == "categorical" else _draw_lines)(ax, look, column, colours)
    return ax


def _shares(look: Look, points: Points) -> tuple[Floats, Floats]:
    """(K, n) observed and fitted."""
    count, averages = len(look.names), points.extras / points.weights
    if look.fitted.gated:
        return averages[:count], averages[count:]
    return averages, np.broadcast_to(look.fitted.weights[:, None], averages.shape)


def _draw_lines(ax: "Axes", look: Look, column: Column, colours: list[Any]) -> None:
    from matplotlib import dates, ticker
    from matplotlib.lines import Line2D

    (tally, total, extent), gated = look.binned[column], look.fitted.gated
    assert extent is not None
    fine = dots = tally.points().between(*extent.padded(0.02))
    if len(fine.places) > min(_MOST_VALUES, (rows := max(look.rows, look.weight)) / 5):
        dots = fine.grouped(int(np.clip(np.sqrt(rows) / 2.5, 3, _MOST_DOTS)))
    # Where nothing else moves the weights, even a single row lies on their curve.
    alone = look.fitted.encoding.schema.covariates in ((), (column.name,))
    curve = fine if alone and (column.cycle is None or _is_periodic(look)) else dots
    x, along = column.restored(dots.places), column.restored(curve.places)
    observed, fitted = _shares(look, dots)[0], _shares(look, curve)[1]
    areas = (22 if len(colours) < 9 else 10) * np.minimum(dots.weights / np.median(dots.weights), 1)
    style: dict[str, Any] = {"linewidth": 1.8} if gated else {"linewidth": 1, "linestyle": "--"}
    handles = []
    for seen, expected, colour in zip(observed, fitted, colours, strict=True):
        ax.plot(along, expected, color=colour, **style)
        ax.scatter(x, seen, areas + 2, color=colour, linewidths=0, zorder=3, clip_on=False)
        if not gated:
            ax.plot(x, seen, color=colour, linewidth=1.2)
        handles.append(Line2D([], [], color=colour, linewidth=3))
    keys = component_keys(handles, look.names, observed @ dots.weights)
    keys.append((Line2D([], [], color=GREY, marker="o", markersize=4, linestyle=""), "observed"))
    keys.append((Line2D([], [], color=GREY, **style), "fitted" if gated else "overall"))
    if column.knee and along[0] > 0:
        ax.set_xscale("log")
    elif column.knee:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(column.knee)))
    elif x.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=4, maxticks=9)
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    elif (dots.places % 1 == 0).all():
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_ylim(0, min(1.0, 1.1 * max(observed.max(), fitted.max())))
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    cycle = f" ({column.cycle.label})" if column.cycle else ""
    label_axes(ax, short(column.name) + cycle, "share of rows")
    caption(ax, beyond(1 - fine.weights.sum() / total))
    legend(ax, keys, outside=True)


def _is_periodic(look: Look) -> bool:
    return all(isinstance(each, Periodic) for each in look.fitted.encoding.covariates)


def _draw_bars(ax: "Axes", look: Look, column: Column, colours: list[Any]) -> None:
    from matplotlib import ticker

    tally = look.binned[column].tally
    points, levels = tally.points(), tally.levels
    common = largest(points.weights, _MOST_LEVELS)
    observed, fitted = (each[:, common] for each in _shares(look, points))
    places, lefts = np.arange(len(common)), np.cumsum(observed, axis=0) - observed
    handles = [
        ax.barh(places, own, 0.8, left, color=colour, alpha=0.85)
        for own, left, colour in zip(observed, lefts, colours, strict=True)
    ]
    keys = component_keys(handles, look.names, observed @ points.weights[common])
    if len(borders := np.cumsum(fitted, axis=0)[:-1]):
        middles = np.tile(places, len(borders))
        marks = ax.vlines(borders.ravel(), middles - 0.4, middles + 0.4, INK, linewidth=1.2)
        keys.append((marks, "fitted" if look.fitted.gated else "overall"))
    size = "small" if len(places) > 15 else None
    ax.set_yticks(places, [short(levels[at], 24) for at in common], size=size, **PLAIN)
    ax.set(xlim=(0, 1), ylim=(len(places) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    label_axes(ax, "observed share of rows", short(column.name, 36))
    caption(ax, f"the {len(common)} commonest of {len(levels):,}" * (len(common) < len(levels)))
    legend(ax, keys, outside=True)
