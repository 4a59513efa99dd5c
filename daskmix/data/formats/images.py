"""Image files, as (height, width, channel)."""

from typing import Any

import numpy as np

from daskmix.core.errors import DataError
from daskmix.data.location import Location, require


def read_image(path: str, location: Location) -> Any:
    """The pixels. Transparency is not a channel: wholly transparent pixels are masked."""
    pillow = require("PIL.Image", "image", "Image files")
    with location.explained(), pillow.open(path) as image:
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
            raise DataError(f"{location.shown} has several frames; pass them as one array")
        if image.mode in ("P", "PA"):
            image = image.convert("RGBA")
        pixels, bands = np.atleast_3d(np.asarray(image)), image.getbands()
    if bands[-1] != "A":
        return pixels
    colours = pixels[..., :-1]
    return np.ma.MaskedArray(colours, np.broadcast_to(pixels[..., -1:] == 0, colours.shape))
