"""Replacing repeated rows by one row with a weight, which speeds up work on discrete data."""

from dataclasses import replace

import numpy as np

from daskmix.core.row_inputs import INIT_LABELS
from daskmix.core.tile import Tile
from daskmix.engine.checksum import scramble

_PROBED_ROWS = 1024


def without_repeats(tile: Tile) -> Tile | None:
    """The distinct rows of a tile on the host, or None if they are over half of its rows."""
    if len(np.unique(tile.x[:1, :_PROBED_ROWS])) > 0.8 * min(len(tile), _PROBED_ROWS):
        return None
    inputs = (each.reshape(-1, len(tile)) for each in tile.without(INIT_LABELS).inputs.values())
    others = (tile.covariates, tile.codes, *inputs)
    bits = np.vstack([tile.x, *(each for each in others if each is not None)]).view(np.uint64)
    keys = np.zeros(len(tile), np.uint64)
    for line in bits:
        keys = scramble(keys ^ line)
    if 2 * np.count_nonzero(np.diff(np.sort(keys))) > len(tile):
        return None
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    if not np.array_equal(bits.take(firsts[groups], axis=1), bits):
        return None
    weights, squares = (np.bincount(groups, tile.frequencies**power) for power in (1, 2))
    return replace(tile.take(firsts), weights=weights, unmerged_weights=squares / weights)
