"""Pictures that travel inside a page."""

import warnings
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from typing import Any, NamedTuple

from daskmix.model.plain_text import printable
from daskmix.plot.canvas import axes_for

# The browser sets the text, in its own fonts. The salt makes the same picture the same bytes.
_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "daskmix"}


class Picture(NamedTuple):
    description: str
    address: str
    """A data URL. An SVG that is shown as an image can run nothing and fetch nothing."""


def picture(description: str, draw: Callable[..., Any], *arguments: Any) -> Picture:
    """What ``draw(ax, *arguments)`` draws, whatever the user's style. It opens no window."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure, file = Figure(figsize=(6.6, 3.8), layout="constrained"), BytesIO()
        draw(axes_for(figure.subplots()), *arguments)
        figure.savefig(file, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    address = f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
    return Picture(printable(description), address)
