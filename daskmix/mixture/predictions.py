"""What a fitted model says about rows."""

from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.mixture.grouping import Grouping
from daskmix.mixture.model import Model

_UNDERFLOW = -700.0  # users see probabilities down to the smallest normal numbers


@dataclass(frozen=True)
class Prediction:
    """Maps a tile to the named results, each (rows,) or (K, rows), from one E-step."""

    model: Model
    names: tuple[str, ...]
    """Any of label, probability, log_density and uncertainty."""
    grouping: Grouping | None = None
    """The groups that labels and probabilities refer to, if not the components."""

    @property
    def n_groups(self) -> int:
        return len(self.grouping.labels) if self.grouping else self.model.n_components

    @property
    def width(self) -> int:
        return self.model.width

    @property
    def blanks(self) -> list[np.ndarray | np.generic]:
        """For each result, what a row with no data gets. It shows the shape and dtype too."""
        special: dict[str, np.ndarray | np.generic] = {
            "label": np.int64(-1),
            "probability": np.full(self.n_groups, np.nan),
        }
        return [special.get(name, np.float64(np.nan)) for name in self.names]

    def __call__(self, tile: Tile) -> list[Array]:
        if self.names == ("label",) and self.n_groups == self.model.n_components:
            return [kernels_for(tile.x).most_likely(*self.model.log_joint(tile)[:2])]
        posterior = self.model.posterior(tile, "log_density" in self.names, _UNDERFLOW)
        probabilities = posterior.assignment.responsibilities
        if self.grouping:
            probabilities = self.grouping.sum(probabilities)
        found = {"probability": probabilities, "log_density": posterior.log_densities}
        if "label" in self.names:
            offsets = np.zeros(self.n_groups)
            found["label"] = kernels_for(tile.x).most_likely(probabilities, offsets)
        if "uncertainty" in self.names:
            xp = kernels_for(tile.x).namespace(tile.x)
            found["uncertainty"] = 1 - xp.max(probabilities, axis=0)
        return [found[name] for name in self.names]


@dataclass(frozen=True)
class Imputation:
    """Maps a tile to one result: its (d, rows) features, with missing values imputed."""

    model: Model

    @property
    def width(self) -> int:
        return self.model.width

    @property
    def blanks(self) -> list[np.ndarray | np.generic]:
        """What a row with no data gets. It shows the shape and dtype too."""
        return [np.full(self.model.components.marginals()[0].shape[1], np.nan)]

    def __call__(self, tile: Tile) -> list[Array]:
        if not tile.gaps:
            return [tile.x]
        xp = kernels_for(tile.x).namespace(tile.x)
        (responsibilities, _), _, _, memos = self.model.posterior(replace(tile, weights=None))
        fills = self.model.components.fills(tile, responsibilities, memos[1])
        return [xp.where(xp.isnan(tile.x), fills, tile.x)]


@dataclass(frozen=True)
class Score:
    """A query for the total log-likelihood, the total weight, and the labels' log probability."""

    model: Model
    classify: bool = False

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> Floats:
        (probabilities, counts), log_likelihood, _, _ = self.model.posterior(tile)
        certainty = 0.0
        if self.classify:
            xp = kernels_for(probabilities).namespace(probabilities)
            weights = 1.0 if tile.weights is None else tile.weights
            certainty = float(xp.sum(weights * xp.log(xp.max(probabilities, axis=0) / weights)))
        return np.array([log_likelihood, counts.sum(), certainty])
