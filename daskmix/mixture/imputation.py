"""Filling gaps with what a fitted model expects there."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Array
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model


@dataclass(frozen=True)
class Imputation:
    """Maps a tile to one result: its (d, rows) features, with conditional means in the gaps."""

    model: Model

    @property
    def width(self) -> int:
        return self.model.width

    @property
    def blanks(self) -> list[Any]:
        """What a row with no data gets. It shows the shape and dtype too."""
        return [np.full(self.model.components.marginals()[0].shape[1], np.nan)]

    def __call__(self, tile: Tile) -> list[Array]:
        if not tile.gaps:
            return [tile.x]
        xp = kernels_for(tile.x).namespace(tile.x)
        (responsibilities, _), _, _, memos = self.model.posterior(replace(tile, weights=None))
        fills = self.model.components.fills(tile, responsibilities, memos[1])
        return [xp.where(xp.isnan(tile.x), fills, tile.x)]
