"""TIFF files, which tifffile decodes a strip or a tile at a time."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from daskmix.core.arrays import Array
from daskmix.core.errors import DataError
from daskmix.data.files.location import Location, require
from daskmix.data.schema.table import Box

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ALPHAS = (1, 2)
"""The kinds of extra sample that are transparency. Any other is a band."""
_PALETTE, _LERC = 3, 34887


class TiffReader:
    """Slices of (height, width, band) at full resolution, with NaN for missing values."""

    def __init__(self, path: str, location: Location) -> None:
        self.path, self.location = path, Location(location.shown)
        with self._open() as file:
            self.image, self.mask = _find_pages(file, location)
            page = file.pages[self.image].aspage()
            self.orientation = int(page.tags.valueof("Orientation", 1))
            if page.compression == _LERC and np.dtype(page.dtype).kind == "f":
                raise DataError(  # tifffile would give zeros for its missing values
                    f"{location.shown} holds floats compressed with LERC, which is not supported; "
                    "rewrite it with gdal_translate -co COMPRESS=DEFLATE"
                )
            self.nodata = _nodata(page)
            self.palette = _palette(page)
            extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
            self.alphas = [band for band, kind in extras if kind in _ALPHAS]
            self.compressed = not page.is_memmappable
            rows, columns = _segment_shape(page) if self.compressed else (1, page.imagewidth)
            corner = self.read(slice(0, 1), slice(0, 1))
        self.shape = page.imagelength, page.imagewidth, corner.shape[-1]
        self.chunks = min(rows, self.shape[0]), min(columns, self.shape[1]), self.shape[2]
        widened = np.ma.isMaskedArray(corner) and corner.dtype.kind in "biu"
        self.dtype = np.dtype(np.float64) if widened else corner.dtype

    @contextmanager
    def _open(self) -> Iterator["TiffFile"]:
        tifffile = require("tifffile", "image", "TIFF files")

        def is_news(record: logging.LogRecord) -> bool:
            """tifffile complains at every opening of a nodata value that it would have to round."""
            return "GDAL_NODATA" not in record.getMessage()

        tifffile.logger().addFilter(is_news)
        try:
            with self.location.explained(), tifffile.TiffFile(self.path) as file:
                yield file
        finally:
            tifffile.logger().removeFilter(is_news)

    def read(self, rows: slice, columns: slice) -> Array:
        """A window of all the bands. It is a masked array if the file can mark missing values."""
        masks = []
        with self._open() as file:
            stored = _read_window(file.pages[self.image].aspage(), rows, columns, self.nodata or 0)
            if self.mask is not None:
                masks.append(_read_window(file.pages[self.mask].aspage(), rows, columns) == 0)
            masks += [stored[..., [band]] == 0 for band in self.alphas]
            pixels = np.delete(stored, self.alphas, axis=-1) if self.alphas else stored
            if self.nodata is not None:
                masks.append(_is_nodata(pixels, self.nodata))
            if self.palette is not None:
                pixels = self.palette[pixels[..., 0].astype(np.intp)]
        if not masks:
            return pixels
        return np.ma.MaskedArray(
            pixels, np.any([np.broadcast_to(mask, pixels.shape) for mask in masks], axis=0)
        )

    def __getitem__(self, index: Box) -> Array:
        pixels = self.read(*index[:2])[:, :, *index[2:]].astype(self.dtype, copy=False)
        return pixels.filled(np.nan) if np.ma.isMaskedArray(pixels) else pixels


def _find_pages(file: "TiffFile", location: Location) -> tuple[int, int | None]:
    """The positions of the image and of its mask. Overviews and thumbnails are passed over."""
    pages = {
        at: page for at, each in enumerate(file.pages) if not (page := each.aspage()).is_reduced
    }
    masks = [at for at, page in pages.items() if page.is_mask]
    images = [at for at in pages if at not in masks]
    if not images:
        raise DataError(f"{location.shown} holds no image at full resolution; export it again")
    first = pages[images[0]]
    # ImageJ and others store a long stack behind a single page.
    if len(images) > 1 or first.imagedepth > 1 or file.series[0].size > first.size:
        raise DataError(
            f"{location.shown} is a stack of several pages or frames, which may be bands or "
            "further pixels; read it with tifffile.imread, and pass the array with feature_dims="
        )
    return images[0], next(iter(masks), None)


def _palette(page: "TiffPage") -> Array | None:
    """(entries, 3) colours of 8 bits, which TIFF stores scaled to 16."""
    if page.photometric != _PALETTE or (colours := page.colormap) is None:
        return None
    return (colours >> 8 if colours.max() > 255 else colours).T.astype(np.uint8)


def _nodata(page: "TiffPage") -> float | None:
    """The value that GDAL's tag declares missing, if the pixels' type can hold it."""
    text = page.tags.valueof("GDAL_NODATA", "").strip().replace(",", ".")
    if not text:
        return None
    dtype = np.dtype(page.dtype)
    value = int(text) if text.lstrip("-").isdecimal() else float(text)
    if dtype.kind == "f":
        largest = float(np.finfo(dtype).max)
        return min(max(value, -largest), largest) if math.isfinite(value) else value
    limits = np.iinfo(dtype.name if dtype.kind in "iu" else "uint8")
    return int(value) if limits.min <= value <= limits.max and value == int(value) else None


def _is_nodata(pixels: Array, value: float) -> Array:
    """Floats match within rounding, as in GDAL, since the tag holds the value as decimal text."""
    if pixels.dtype.kind != "f":
        return pixels == value
    with np.errstate(over="ignore", invalid="ignore"):
        rounding = 4 * min(float(np.finfo(pixels.dtype).eps), 2.0**-23)
        return np.isclose(pixels, pixels.dtype.type(value), rtol=rounding, atol=0)


def _segment_shape(page: "TiffPage") -> tuple[int, int]:
    """The rows and columns of a tile or a strip."""
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return page.rowsperstrip, page.imagewidth


def _read_window(page: "TiffPage", rows: slice, columns: slice, fill: float = 0) -> Array:
    """(rows, columns, sample) stored values, whether the samples lie together or in planes."""
    planes, _, height, width, samples = page.shaped
    (top, bottom, _), (left, right, _) = rows.indices(height), columns.indices(width)
    if page.is_memmappable:
        window = page.asarray(out="memmap", squeeze=False)[:, 0, rows, columns].astype(page.dtype)
    else:
        window = np.full((planes, bottom - top, right - left, samples), fill, page.dtype)
        tall, wide = _segment_shape(page)
        down, across = -(-height // tall), -(-width // wide)
        tables = {"jpegtables": page.jpegtables, "jpegheader": page.jpegheader}
        corners = range(top - top % tall, bottom, tall), range(left - left % wide, right, wide)
        for plane, y, x in product(range(planes), *corners):
            number = (plane * down + y // tall) * across + x // wide
            if not (size := page.databytecounts[number]):
                continue  # a sparse file leaves out what holds no data
            page.parent.filehandle.seek(page.dataoffsets[number])
            if len(encoded := page.parent.filehandle.read(size)) < size:
                raise EOFError("the file is truncated")
            segment = np.asarray(page.decode(encoded, number, **tables)[0])[0]
            part = segment[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
            y, x = max(y - top, 0), max(x - left, 0)
            window[plane, y : y + part.shape[0], x : x + part.shape[1]] = part
    return np.moveaxis(window, 0, 2).reshape(bottom - top, right - left, planes * samples)
