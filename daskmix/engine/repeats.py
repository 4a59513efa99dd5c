"""Counting repeated rows once, with a weight. Counts, levels and rounded values have few kinds."""

from dataclasses import replace

import numpy as np

from daskmix.core.row_inputs import INIT_LABELS
from daskmix.core.tile import Tile
from daskmix.engine.scrambling import scramble

_GLANCE = 1024  # rows


def without_repeats(tile: Tile) -> Tile | None:
    """Each distinct row of a tile on the host. None unless that at least halves them."""
    if len(np.unique(tile.x[:1, :_GLANCE])) > 0.8 * min(len(tile), _GLANCE):
        return None
    inputs = (each.reshape(-1, len(tile)) for each in tile.without(INIT_LABELS).inputs.values())
    others = (tile.covariates, tile.codes, *inputs)
    bits = np.vstack([tile.x, *(each for each in others if each is not None)]).view(np.uint64)
    keys = np.zeros(len(tile), np.uint64)
    for line in bits:
        keys = scramble(keys ^ line)
    if 2 * np.count_nonzero(np.diff(np.sort(keys))) > len(tile):
        return None
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    if not np.array_equal(bits.take(firsts[kinds], axis=1), bits):
        return None
    return replace(tile.take(firsts), weights=np.bincount(kinds, tile.frequencies))
