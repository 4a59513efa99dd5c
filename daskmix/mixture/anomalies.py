"""The density below which a row is an anomaly, and how held-out rows set it."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from daskmix.core.arrays import Array, Floats
from daskmix.core.errors import DataError
from daskmix.core.options import check_number
from daskmix.core.queries import Run
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.mixture.model import NEGLIGIBLE, Model

# Log densities are counted in bins of asinh(log density - centre). Each is about a 2,000th as wide
# as it is far from the centre, and they reach over a billion nats each way.
_BINS_A_UNIT = 2048
_HALF = 22 * _BINS_A_UNIT


@dataclass(frozen=True)
class AnomalyThreshold:
    """Every field is a JSON value."""

    log_density: float
    """A row is an anomaly if its ``foreground_density`` is lower."""
    rate: float
    """The share of ordinary rows that it was set to flag."""
    rows: float
    """The weight of the rows that set it."""

    def __post_init__(self) -> None:
        check_number("the threshold", self.log_density, least=-1e300, below=1e300)
        check_rate(self.rate)
        check_number("the threshold's rows", self.rows, below=1e60)


def check_rate(rate: float) -> None:
    check_number("rate", rate, least=1e-12, below=1)


def foreground_density(model: Model, tile: Tile, noisy: bool) -> Array:
    """(rows,) log densities without any noise, under which all far rows would be equally likely."""
    values, offsets, common, _ = model.log_joint(tile)
    own = slice(model.n_components - noisy)
    densities = kernels_for(tile.x).normalize(values[own], offsets[own], None, NEGLIGIBLE, True)[0]
    return densities if common is None else densities + common


@dataclass(frozen=True)
class _DensityCounts:
    """A query for the weight of the rows in each bin of their log densities."""

    model: Model
    noisy: bool
    centre: float

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> Floats:
        to_host = kernels_for(tile.x).to_host
        offsets = to_host(foreground_density(self.model, tile, self.noisy)) - self.centre
        bins = np.floor(np.arcsinh(offsets) * _BINS_A_UNIT).clip(-_HALF, _HALF) + _HALF
        weights = None if tile.weights is None else to_host(tile.weights)
        return np.bincount(bins.astype(np.int64), weights, 2 * _HALF + 1).astype(np.float64)


def find_threshold(model: Model, noisy: bool, centre: float, rate: float) -> Run[AnomalyThreshold]:
    """Set a threshold in one pass. ``centre`` is a typical log density.

    It lies just under the r-th lowest of n densities, with r = floor(rate (n + 1)). A new row that
    is like those rows is then lower with a probability of at most ``rate``.
    """
    (counts,) = yield [_DensityCounts(model, noisy, centre)]
    totals = np.cumsum(counts)
    rows = float(totals[-1])
    if (rank := math.floor(rate * (rows + 1))) < 1:
        raise DataError(
            f"a rate of {rate:g} needs at least {math.ceil(1 / rate) - 1:,} held-out rows, and "
            f"there are {rows:,.0f}; give more rows, or a higher rate"
        )
    at = int(totals.searchsorted(min(rank, rows)))
    if (below := totals[at] - counts[at]) < (rank - 1) / 2:
        warnings.warn(
            f"the threshold flags {below / rows:.3g} of the held-out rows, and not {rate:g}, "
            f"because {counts[at] / rows:.3g} of them have the next density in common",
            UserWarning,
            stacklevel=5,
        )
    return AnomalyThreshold(centre + math.sinh((at - _HALF) / _BINS_A_UNIT), float(rate), rows)
