"""Totals over all rows that only some families need, and that cost them a pass each."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.profile import Profile
from daskmix.core.queries import Run
from daskmix.core.tile import Tile
from daskmix.data.preparation import Prepared, Products
from daskmix.families.missing import filled_with_means
from daskmix.kernels import kernels_for


def census(profile: Profile, wants: Collection[str]) -> Run[Profile]:
    """The profile, with what a family ``wants``."""
    x, weights = filled_with_means(profile.sample, profile), profile.sample.frequencies
    anchor = x @ weights / weights.sum()
    if "variances" in wants or "covariance" in wants:
        ((counts, sums, products),) = yield [
            Products(Prepared(centre=anchor), "covariance" in wants)
        ]
        profile = replace(profile, moments=_moments(anchor, counts, sums, products))
    if "volume" in wants and 1 < len(x) < x.shape[1] and not profile.redundant.any():
        centred = x - anchor[:, None]
        axes = np.linalg.eigh((centred * weights) @ centred.T)[1].T.copy()
        (box,) = yield [_Extent(anchor, axes)]
        if box is not None and (box.high > box.low).all():
            profile = replace(profile, log_volume=float(np.log(box.high - box.low).sum()))
    return profile


def _moments(
    anchor: Floats, counts: Floats, sums: Floats, products: Floats
) -> tuple[Floats, Floats]:
    """Gaps count as the mean. They add nothing to the scatter, and are left out of the divisor."""
    if counts.ndim == 1:
        shift = sums / counts
        return anchor + shift, (products - sums * shift) / np.maximum(counts - 1, 1)
    shift, root = sums.diagonal() / counts.diagonal(), np.sqrt(np.maximum(counts.diagonal() - 1, 1))
    scatter = products - sums * shift - (sums * shift).T + counts * np.outer(shift, shift)
    return anchor + shift, scatter / np.outer(root, root)


@dataclass
class _Box:
    low: Floats
    high: Floats

    def __add__(self, other: "_Box") -> "_Box":
        return _Box(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


@dataclass(frozen=True)
class _Extent:
    """A query for the box around the rows on the given axes. A gap counts as the centre."""

    centre: Floats
    axes: Floats
    width = 1

    def __call__(self, tile: Tile) -> _Box:
        kernels = kernels_for(tile.x)
        xp = kernels.namespace(tile.x)
        centred = tile.x - xp.asarray(self.centre[:, None])
        scores = xp.asarray(self.axes) @ (xp.nan_to_num(centred) if tile.gaps else centred)
        return _Box(kernels.to_host(scores.min(axis=1)), kernels.to_host(scores.max(axis=1)))
