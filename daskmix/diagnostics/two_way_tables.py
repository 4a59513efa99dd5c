"""The two-way tables of categorical features, and how far they are from a model's."""

from dataclasses import dataclass

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.protocols import Components
from daskmix.core.tile import Tile
from daskmix.engine.devices import on_host
from daskmix.mixture.model import Model
from daskmix.mixture.simulation import gate_weights


@dataclass
class Tables:
    cells: Floats
    """(levels, levels) the rows with both."""
    exposure: Floats
    """(K, c, c) how many of the rows that have two features the gate gives a component."""

    def __add__(self, other: "Tables") -> "Tables":
        return Tables(self.cells + other.cells, self.exposure + other.exposure)

    def distances(self, components: Components, coded: dict[int, int]) -> list[float]:
        """For each feature, the largest error in the share of a cell."""
        laws = ((components.marginal_distribution(j), size) for j, size in coded.items())
        chances = np.hstack([law.pdf(np.arange(size)) for law, size in laws if law])
        owner: Integers = np.repeat(np.arange(len(coded)), list(coded.values()))
        spread, expected = np.ix_(owner, owner), np.zeros_like(self.cells)
        together = owner == owner[:, None]
        for own, rows in zip(chances, self.exposure, strict=True):
            expected += rows[spread] * np.where(together, np.diag(own), np.outer(own, own))
        totals = np.maximum(self.exposure.sum(axis=0), 1e-300)[spread]
        errors = np.abs(self.cells - expected) / totals
        return [float(errors[owner == at].max()) for at in range(len(coded))]


@dataclass(frozen=True)
class Tabulating:
    """A query for all the tables."""

    model: Model
    coded: dict[int, int]
    """The number of levels of each feature."""

    @property
    def width(self) -> int:
        return self.model.width + sum(self.coded.values())

    def __call__(self, tile: Tile) -> Tables | None:
        if not self.coded:
            return None
        shares = gate_weights(self.model, tile := on_host(tile))
        marks = [tile.x[j] == np.arange(size)[:, None] for j, size in self.coded.items()]
        indicators, seen = np.vstack(marks) * 1.0, 1.0 - np.isnan(tile.x[list(self.coded)])
        exposure = np.array([(seen * own) @ seen.T for own in shares])
        return Tables((indicators * tile.frequencies) @ indicators.T, exposure)
