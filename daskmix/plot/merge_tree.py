"""The tree in which components join into clusters."""

from typing import TYPE_CHECKING

import numpy as np

from daskmix.clustering.linkage import CUT
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.plot import canvas
from daskmix.plot.canvas import GREY, PLAIN

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FOOT = -0.04  # so that a merge with no valley still shows its two stems
_MOST_TICKS = 40


def tree(model: ModelLike, *, ax: "Axes | None" = None) -> "Axes":
    """The merges of a clustering's components, each at the depth of the valley that it crosses.

    Each cluster has a colour, and each component a dot whose area follows its share. The dashed
    line is where ``n_clusters="auto"`` cuts. A merge near it is a close call.

    Parameters
    ----------
    model : fitted MixtureClustering, or the path of its model file
    ax : matplotlib Axes, optional
    """
    fitted, grouping = fitted_mixture(model).for_display()
    if (merges := fitted.tree) is None:
        raise ValueError(
            "this model has no clusters; use dm.MixtureClustering, or dm.combine(model, X)"
        )
    ax, count, clusters = canvas.axes_for(ax), merges.n_components, merges.clusters
    colours, leaves = canvas.colours_for(merges.n_clusters), [[k] for k in range(count)]
    for first, second in merges.merges:
        earlier, later = sorted([leaves[first], leaves[second]], key=min)
        leaves.append(earlier + later)
    places, heights = [*np.argsort(leaves[-1])], [*[_FOOT] * count, *merges.heights]
    for node, (first, second) in enumerate(merges.merges, count):
        left, right = places[first], places[second]
        within = node < 2 * count - merges.n_clusters
        ax.plot(
            [left, left, right, right],
            [heights[first], heights[node], heights[node], heights[second]],
            color=colours[clusters[leaves[node][0]]] if within else GREY,
            linewidth=1.3,
        )
        places.append((left + right) / 2)
    areas, own = 12 + 300 * fitted.weights[:count], [colours[cluster] for cluster in clusters]
    ax.scatter(places[:count], heights[:count], areas, own, zorder=3)
    ax.axhline(1 - CUT, color=GREY, linestyle="--", linewidth=0.8)
    shown = leaves[-1] if count <= _MOST_TICKS else []
    ax.set_xticks(range(len(shown)), [canvas.shorten(fitted.labels[k], 12) for k in shown], **PLAIN)
    ax.set_ylim(2.5 * _FOOT, 1.03)
    canvas.label_axes(ax, "component", "depth of the valley")
    shares = grouping.shares[: merges.n_clusters]
    names = [
        f"{name if isinstance(name, str) else f'cluster {name}'} ({canvas.percent(share)})"
        for name, share in zip(grouping.labels, shares, strict=False)
    ]
    handles = [ax.plot([], [], "o", color=colour)[0] for colour in colours]
    canvas.legend(ax, canvas.component_keys(handles, names, shares))
    return ax
