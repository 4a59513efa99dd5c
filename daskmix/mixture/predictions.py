"""What a fitted model says about rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.mixture.anomalies import foreground_density
from daskmix.mixture.grouping import Grouping
from daskmix.mixture.model import Model

_UNDERFLOW = -700.0  # users see probabilities down to the smallest normal numbers


@dataclass(frozen=True)
class Prediction:
    """Maps a tile to the named results, each (rows,) or (columns, rows), from one E-step."""

    model: Model
    names: tuple[str, ...]
    """Any of label, probability, log_density, uncertainty, top_label, top_probability, anomaly."""
    grouping: Grouping | None = None
    """The groups that labels and probabilities refer to, if not the components."""
    top: int = 1
    """How many of the most probable groups to give."""
    threshold: float = -np.inf
    """The log density below which a row is an anomaly."""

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
            "top_label": np.full(self.top, -1, np.int64),
            "top_probability": np.full(self.top, np.nan),
            "anomaly": np.False_,
        }
        return [special.get(name, np.float64(np.nan)) for name in self.names]

    def columns(self, name: str) -> Sequence[str | int] | None:
        """The labels of a result's columns: groups, or ranks from 1. None if it is (rows,)."""
        if name == "probability":
            return self.grouping.labels if self.grouping else [*range(self.n_groups)]
        return [*range(1, self.top + 1)] if name.startswith("top_") else None

    def __call__(self, tile: Tile) -> list[Array]:
        kernels, names = kernels_for(tile.x), self.names
        if names == ("label",) and self.n_groups == self.model.n_components:
            return [kernels.most_likely(*self.model.log_joint(tile)[:2])]
        by_row = "log_density" in names or "anomaly" in names
        posterior = self.model.posterior(tile, by_row, _UNDERFLOW)
        probabilities = posterior.assignment.responsibilities
        if self.grouping:
            probabilities = self.grouping.sum(probabilities)
        found = {"probability": probabilities, "log_density": posterior.log_densities}
        if "label" in names:
            found["label"] = kernels.most_likely(probabilities, np.zeros(self.n_groups))
        if "uncertainty" in names:
            found["uncertainty"] = 1 - kernels.namespace(tile.x).max(probabilities, axis=0)
        if "top_label" in names or "top_probability" in names:
            found["top_label"], found["top_probability"] = _largest(probabilities, self.top)
        if "anomaly" in names:
            noisy = bool(self.grouping and self.grouping.noisy)
            own = foreground_density(self.model, tile, noisy) if noisy else found["log_density"]
            found["anomaly"] = own < self.threshold
        return [found[name] for name in names]


def _largest(probabilities: Array, count: int) -> tuple[Array, Array]:
    """(count, rows) positions and values of each row's largest, with the first of equals first."""
    kernels = kernels_for(probabilities)
    xp, left = kernels.namespace(probabilities), probabilities.copy()
    rows, labels = xp.arange(left.shape[1]), []
    for _ in range(count):
        labels.append(kernels.most_likely(left, np.zeros(len(left))))
        left[labels[-1], rows] = -1
    return xp.stack(labels), probabilities[xp.stack(labels), rows]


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
