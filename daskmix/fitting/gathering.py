"""An E-step over all rows that also brings some of them back.

The rows that the model explains worst reveal a cluster too rare to be in any sample. And a new
sample, which favours small components, overlaps and tails, shows the curvature of the likelihood
better than a uniform one of the same size.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.queries import Run
from daskmix.core.tile import Tile, join
from daskmix.fitting.points import Point
from daskmix.fitting.subset import Subset
from daskmix.kernels import kernels_for
from daskmix.kernels.hashing import row_chances
from daskmix.mixture.model import Expectation, Model, Posterior

WORST_ROWS = 2048
_CALIBRATION_ROWS = 16_384
_EVEN_SHARE = 0.2  # of the new sample is drawn uniformly, which bounds the rows' weights
_MOST_FAVOUR = 300.0


@dataclass
class Worst:
    """Rows on the host, with their log densities. A sum keeps only the lowest."""

    tiles: list[Tile]
    log_densities: Floats
    shortfall: float = 0.0
    """By how much the very worst row is below a typical one. ``gather`` sets it, at the end."""

    def __add__(self, other: "Worst") -> "Worst":
        densities = np.concatenate([self.log_densities, other.log_densities])
        both = Worst(self.tiles + other.tiles, densities)
        return both.trimmed() if len(densities) > 2 * WORST_ROWS else both

    @property
    def surprise(self) -> float:
        """By how much, in all, the rows are explained worse than the best of them."""
        return float(np.sum(self.log_densities.max(initial=-np.inf) - self.log_densities))

    def trimmed(self) -> "Worst":
        order = self.log_densities.argsort(kind="stable")[:WORST_ROWS]
        return (
            Worst([join(self.tiles).take(order)], self.log_densities[order]) if self.tiles else self
        )


@dataclass
class _Haul:
    expectation: Expectation
    worst: Worst
    drawn: list[Tile]

    def __add__(self, other: "_Haul") -> "_Haul":
        drawn = self.drawn + other.drawn
        drawn = [join(drawn)] if len(drawn) > 64 else drawn  # on large data, most are tiny
        return _Haul(self.expectation + other.expectation, self.worst + other.worst, drawn)


class _Importance(NamedTuple):
    """Roughly how much a row adds to the information that the unknown labels hide."""

    rarities: Floats
    """(K,) one over each component's share."""
    heights: Floats
    """(K,) the usual log density of each component's rows."""

    def __call__(self, tile: Tile, posterior: Posterior) -> Array:
        xp, shares = kernels_for(tile.x).namespace(tile.x), posterior.assignment.responsibilities
        weights = 1.0 if tile.weights is None else tile.weights
        doubt = xp.asarray(self.rarities) @ (shares * (1.02 * weights - shares)) / weights
        surprise = xp.asarray(self.heights) @ shares / weights - posterior.log_densities
        return doubt * xp.clip(1 + surprise * (2 / (1 + tile.x.shape[0])), 0.5, 30.0) ** 2


@dataclass(frozen=True)
class _Gather:
    model: Model
    bar: float
    """The log density below which a row may be among the worst."""
    importance: _Importance
    usual_importance: float
    share: float
    """Of the rows, to draw."""
    seed: int

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> _Haul:
        kernels, posterior = kernels_for(tile.x), self.model.posterior(tile, by_row=True)
        xp = kernels.namespace(tile.x)
        (rows,) = xp.nonzero(posterior.log_densities < self.bar)
        tiles = [tile.take(rows, kernels.to_host)] if rows.shape[0] else []
        worst = Worst(tiles, kernels.to_host(posterior.log_densities[rows]))
        drawn = self._draw(tile, posterior) if self.share else []
        return _Haul(self.model.collect(tile, posterior), worst, drawn)

    def _draw(self, tile: Tile, posterior: Posterior) -> list[Tile]:
        kernels = kernels_for(tile.x)
        favour = kernels.to_host(self.importance(tile, posterior)) / self.usual_importance
        odds = self.share * (_EVEN_SHARE + (1 - _EVEN_SHARE) * np.minimum(favour, _MOST_FAVOUR))
        if tile.kept is None:
            chances = row_chances(tile.start, len(tile), self.seed)
        else:
            chances = row_chances(tile.start, int(tile.kept[-1]) + 1, self.seed)[tile.kept]
        rows = np.flatnonzero(chances < odds)
        drawn = tile.take(kernels.namespace(tile.x).asarray(rows), kernels.to_host)
        return [replace(drawn, weights=drawn.frequencies / np.minimum(odds[rows], 1))]


def gather(
    model: Model, sample: Subset, rng: np.random.Generator
) -> Run[tuple[Point, Worst, Subset]]:
    """One pass: the model's point, the worst rows, and a sample that suits the model."""
    profile, few = sample.profile, sample.profile.sample.take(slice(_CALIBRATION_ROWS))
    posterior = model.posterior(few, by_row=True)
    shares, counts = posterior.assignment
    counts = counts + counts.sum() / len(few)  # one more row, for a component that has none here
    importance = _Importance(counts.sum() / counts, shares @ posterior.log_densities / counts)
    place = min(math.ceil(1.5 * WORST_ROWS * len(few) / profile.rows) + 2, len(few) // 8)
    bar = float(np.partition(posterior.log_densities, place)[place])
    share = len(profile.sample) / profile.rows * (len(profile.sample) < profile.rows)
    usual = float(importance(few, posterior).mean())
    (haul,) = yield [_Gather(model, bar, importance, usual, share, int(rng.integers(2**62)))]
    drawn = replace(sample, tile=join(haul.drawn)) if share else sample
    worst, middle = haul.worst.trimmed(), np.median(posterior.log_densities)
    shortfall = float(middle - worst.log_densities.min(initial=middle))
    return Point(model, haul.expectation), replace(worst, shortfall=shortfall), drawn
