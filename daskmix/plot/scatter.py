"""Rows of a sample as dots, coloured by component."""

from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.plot.canvas import beyond, caption, colours_for, component_keys, sampled
from daskmix.plot.look import Look

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DOTS = 5000


def draw_dots(ax: "Axes", look: Look, x: Floats, y: Floats) -> list[tuple[Any, str]]:
    """Draw the sample's first rows within the axes' limits, and give the legend's entries.

    A dot's area follows its row's weight.
    """
    from matplotlib.colors import to_rgba_array
    from matplotlib.lines import Line2D

    rows = np.flatnonzero((x == x) & (y == y))
    x, y, weights = x[rows], y[rows], look.sample.frequencies[rows]
    colours = to_rgba_array(colours_for(len(look.names), look.fitted.noisy))
    typical = np.clip(400 / np.sqrt(max(len(rows), 1)), 5, 22)
    ax.scatter(
        x,
        y,
        s=typical * np.clip(weights * len(rows) / weights.sum(), 0.1, 12),
        c=colours[look.labels[rows]],
        alpha=0.55,
        linewidths=0,
        rasterized=len(rows) > 500,
    )
    inside = (x == x.clip(*ax.get_xlim())) & (y == y.clip(*ax.get_ylim()))
    hidden = weights[~inside].sum() / weights.sum() if len(rows) else 0
    caption(ax, sampled(len(rows), look.rows), beyond(hidden))
    handles = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours]
    return component_keys(handles, look.names, look.responsibilities.sum(axis=1))
