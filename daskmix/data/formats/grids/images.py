"""Image files, as (height, width, channel), the right way up."""

import math
from pathlib import Path

import numpy as np

from daskmix.core.arrays import Array
from daskmix.core.errors import DataError
from daskmix.data.files.location import Location, require
from daskmix.data.formats.grids.arrays import open_stored
from daskmix.data.formats.grids.tiff import SIGNATURES, TiffReader
from daskmix.data.schema.table import Hints, Table

WHOLE_BYTES = 2**27
"""A TIFF up to this size is decoded once, and a larger one piece by piece."""
_ORIENTATION_TAG = 274
_PNG_DEPTH_BYTE = 24


def open_image(path: str, location: Location, hints: Hints) -> Table:
    """Transparency is not a channel: wholly transparent pixels are missing values."""
    with location.explained(), Path(path).open("rb") as file:
        head = file.read(_PNG_DEPTH_BYTE + 1)
    if not head.startswith(SIGNATURES):
        return open_stored(_read_picture(path, location, head), None, hints)
    tiff = TiffReader(path, location)
    if tiff.orientation == 1 and math.prod(tiff.shape) * tiff.dtype.itemsize > WHOLE_BYTES:
        return open_stored(tiff, tiff.chunks, hints, slow=tiff.compressed)
    return open_stored(_orient(tiff.read(slice(None), slice(None)), tiff.orientation), None, hints)


def _read_picture(path: str, location: Location, head: bytes) -> Array:
    pillow = require("PIL.Image", "image", "Image files")
    with location.explained(), pillow.open(path) as image:
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
            raise DataError(f"{location.shown} has several frames; pass them as one array")
        keyed = "transparency" in image.info
        if image.format == "PNG" and (keyed or head[_PNG_DEPTH_BYTE] == 16):
            # Pillow cuts colours to 8 bits. libpng also turns a colour key into an alpha channel.
            codecs = require("imagecodecs", "image", "PNG files of 16 bits or with a colour key")
            pixels = np.atleast_3d(codecs.png_decode(Path(path).read_bytes()))
            pixels = pixels > 0 if image.mode == "1" else pixels
            has_alpha = pixels.shape[-1] in (2, 4)
        else:
            expanded = image
            if keyed or image.mode in ("P", "PA"):
                expanded = image.convert("LA" if image.mode == "L" else "RGBA")
            pixels, has_alpha = np.atleast_3d(np.asarray(expanded)), expanded.getbands()[-1] == "A"
        orientation = image.getexif().get(_ORIENTATION_TAG)
    if has_alpha:
        colours = pixels[..., :-1]
        pixels = np.ma.MaskedArray(colours, np.broadcast_to(pixels[..., -1:] == 0, colours.shape))
    return _orient(pixels, orientation)


def _orient(pixels: Array, orientation: int | None) -> Array:
    """The pixels as a viewer shows them, given one of the eight orientations of EXIF and TIFF."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels
