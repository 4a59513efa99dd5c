"""A tile's rows on the host, and the random number that belongs to each."""

from dataclasses import replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.random import row_chances


def on_host(tile: Tile) -> Tile:
    if type(tile.x) is np.ndarray:
        return tile
    return replace(tile.take(slice(None), kernels_for(tile.x).to_host), kept=tile.kept)


def chances_of(tile: Tile, seed: int) -> Floats:
    """(rows,) on the host: a uniform number for each row, from the seed and the row's number."""
    if tile.kept is None:
        return row_chances(tile.start, len(tile), seed)
    kept = np.asarray(tile.kept)
    return row_chances(tile.start, int(kept[-1]) + 1, seed)[kept]
