"""What all pictures share: axes, colours, and labels that stay text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.data.files.location import require

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.container import BarContainer

Colour: TypeAlias = str | tuple[float, float, float, float]
Handle: TypeAlias = "Artist | BarContainer"
LegendKeys: TypeAlias = list[tuple[Handle, str]]
INK, GREY, PALE = "#1f2328", "#6e7781", "#d5dae0"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text with these properties is drawn as it is written, dollar signs and all."""
_LONGEST_NAME, _MOST_KEYS, _MOST_KEYS_INSIDE = 48, 16, 8


def require_matplotlib() -> None:
    require("matplotlib", "plot", "plots and reports")


def axes_for(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new figure."""
    if ax is None:
        require_matplotlib()
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7.5, 4.2), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shorten(name: object, longest: int = _LONGEST_NAME) -> str:
    """A name on one line, of a length that leaves room for the picture."""
    text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(name))
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def colours_for(count: int, noisy: bool = False) -> list[Colour]:
    """A colour for each of ``count`` components. The last is grey if it is noise."""
    from matplotlib import colormaps

    own = count - 1 if noisy else count
    paired = [colormaps["tab20"](at) for at in range(20) if at not in (14, 15)]
    colours = [*paired[::2], *paired[1::2]]
    if own > len(colours):  # steps of the golden ratio keep neighbours apart
        colours = [colormaps["turbo"](0.04 + 0.92 * (0.618034 * k % 1)) for k in range(own)]
    return [*colours[:own], GREY] if noisy else [*colours[:own]]


def label_axes(ax: "Axes", x: str, y: str) -> None:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)


def caption(ax: "Axes", *remarks: str) -> None:
    """Write small print above the right of the axes. It leaves the title to the user."""
    ax.set_title("; ".join(filter(None, remarks)), loc="right", size="small", color=GREY, **PLAIN)


def sample_remark(shown: int, rows: int) -> str:
    return f"{rows:,} rows" if shown == rows else f"{shown:,} of {rows:,} rows"


def percent(share: float) -> str:
    """A percentage with two significant digits."""
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"


def hidden_remark(share: float) -> str:
    """A remark on the share of the rows that the picture leaves out."""
    return f"{percent(share)} beyond the axes" if share > 1e-12 else ""


def largest(sizes: Floats, count: int) -> Integers:
    """The places of the ``count`` largest sizes, in their own order."""
    return np.sort(np.argsort(-sizes, kind="stable")[:count])


def component_keys(handles: Sequence[Handle], names: Sequence[object], sizes: Floats) -> LegendKeys:
    """A legend's entries for the components or clusters: of the largest, if there are many."""
    from matplotlib.patches import Patch

    count = len(names) if len(names) <= _MOST_KEYS else _MOST_KEYS - 4
    keys = [(handles[k], shorten(names[k], 32)) for k in largest(sizes, count)]
    if count < len(names):
        keys.append((Patch(alpha=0), f"and {len(names) - count:,} smaller"))
    return keys


def legend(ax: "Axes", keys: LegendKeys, outside: bool = False) -> None:
    """Draw a legend: beside the axes if the figure has space there, or if it is long."""
    where: dict[str, Any] = {"loc": "best", "framealpha": 0.85, "edgecolor": "none"}
    if outside or ax.figure.figure.get_layout_engine() or len(keys) > _MOST_KEYS_INSIDE:
        where = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    # Labels are set afterwards, as matplotlib hides one that begins with an underscore.
    drawn = ax.legend([key[0] for key in keys], ["-"] * len(keys), fontsize="small", **where)
    for text, (_, label) in zip(drawn.get_texts(), keys, strict=True):
        text.set(text=label, **PLAIN)
