"""Curves that need no data: a selection's criterion, and a fit's convergence."""

from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.plot.canvas import (
    GREY,
    INK,
    LegendKeys,
    axes_for,
    caption,
    colours_for,
    label_axes,
    legend,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HELD_OUT = {"cv": "cross-validated", "holdout": "held-out"}
_MARKERS = "osD^v"


def criterion(selection: Any, ax: "Axes | None" = None) -> "Axes":
    """The criterion against the number of components, with a curve for each covariance type.

    A filled mark is a fit to all the rows, and a hollow one is an estimate from the sample.
    For stability, a dotted curve shows the agreement with the adjacent sizes.

    Parameters
    ----------
    selection : the result of ``dm.select``
    ax : matplotlib Axes, optional
    """
    ax = axes_for(ax)
    from matplotlib import ticker
    from matplotlib.lines import Line2D

    name, table = selection.criterion, selection.table.sort_values("n_components")
    groups = list(table.groupby("covariance_type", dropna=False, sort=True))
    keys: LegendKeys = []
    for at, ((kind, rows), colour) in enumerate(zip(groups, colours_for(len(groups)), strict=True)):
        style: dict[str, Any] = {"color": colour, "marker": _MARKERS[at % 5], "markersize": 5}
        ax.plot(rows.n_components, rows[name], markerfacecolor="white", linewidth=1.3, **style)
        full = rows[rows.full_data]
        ax.plot(full.n_components, full[name], linestyle="", **style)
        if isinstance(kind, str):
            keys.append((Line2D([], [], **style), kind))
        if name == "stability":
            ax.plot(rows.n_components, rows.neighbour_agreement, ":", color=colour)
    if name == "stability":
        keys.append((Line2D([], [], color=GREY, linestyle=":"), "agreement with adjacent sizes"))
    if (table[name].notna() & ~table.full_data).any():
        hollow = Line2D([], [], color=GREY, marker="o", markerfacecolor="white", linestyle="")
        keys.append((hollow, "from the sample"))
    chosen = table[table.chosen]
    ring: dict[str, Any] = {"markersize": 13, "markerfacecolor": "none", "markeredgewidth": 1.5}
    (mark,) = ax.plot(chosen.n_components, chosen[name], "o", color=INK, **ring)
    winner = chosen[["covariance_type", "n_components"]].dropna(axis=1).to_numpy(str).ravel()
    keys.append((mark, f"chosen: {', '.join(winner)}"))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    _hide_offset(ax)
    label = f"{name.upper()} (lower is better)"
    if name in _HELD_OUT:
        label = f"{_HELD_OUT[name]} log-likelihood per row\n(higher is better)"
    if name == "stability":
        label = "stability (higher is better)"
    label_axes(ax, "components", label)
    failed = int(table[name].isna().sum())
    caption(ax, f"{failed} of {len(table)} candidates have no value" if failed else "")
    legend(ax, keys)
    return ax


def convergence(model: ModelLike, *, gap: bool = False, ax: "Axes | None" = None) -> "Axes":
    """The log-likelihood of all the rows after each iteration that followed the search.

    A Bayesian fit shows its lower bound, and a stream its total over the batches so far.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
    gap : bool, default=False
        Draw the distance to the last value instead, on a logarithmic scale. It shows the rate.
    ax : matplotlib Axes, optional
    """
    fitted, ax = fitted_mixture(model), axes_for(ax)
    report, history = fitted.report, np.array(fitted.report.history)
    from matplotlib import ticker

    steps, last = np.arange(1, len(history) + 1), max(report.n_iter, len(history), 1)
    label = "lower bound" if fitted.family.variational else "log-likelihood"
    step, verdict = "iteration", "converged" if report.converged else "not converged"
    if fitted.stream is not None:  # a long stream forgets its first batches
        steps, step, verdict = steps + last - len(steps), "batch", "the total of the rows so far"
    ax.set_xlim(steps.min(initial=last) - 0.5, last + 0.5)
    if gap:
        history, label = np.abs(history - history[-1:]), f"distance to the last {label}"
        steps, history = steps[history > 0], history[history > 0]
        ax.set_ylim(history.min(initial=1) / 3, history.max(initial=1e-3) * 3)
        ax.set_yscale("log")
    else:
        _hide_offset(ax)
    ax.plot(steps, history, color=INK, marker="o" if len(steps) <= 60 else "", markersize=4)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    label_axes(ax, step, label)
    caption(ax, verdict)
    return ax


def _hide_offset(ax: "Axes") -> None:
    """Show the y values in full, as readers compare them with a table."""
    ax.ticklabel_format(axis="y", style="plain", useOffset=False)
