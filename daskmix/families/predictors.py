"""The design matrix that a regression makes of its predictors."""

from typing import NamedTuple

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.profile import Profile
from daskmix.core.tile import Tile
from daskmix.kernels import kernels_for
from daskmix.kernels.design import Design


class Predictors(NamedTuple):
    """How the d features, the response first, make a standardised design of q columns."""

    sizes: Integers
    """(d,) how many levels each has, or 0 if it is numeric."""
    centres: Floats
    scales: Floats
    order: Integers
    """(q,) the design's columns in the order of the predictors."""

    @classmethod
    def of(cls, profile: Profile) -> "Predictors":
        sizes, x = np.array([len(own) for own in profile.levels]), profile.sample.x[:, :4096]
        seen = np.maximum((x == x).sum(axis=1), 1)
        centres = profile.low + np.nansum(x - profile.low[:, None], axis=1) / seen
        scales = np.sqrt(np.nansum((x - centres[:, None]) ** 2, axis=1) / seen)
        scales = np.where(
            profile.constant, 1.0, np.where(scales > 0, scales, profile.high - profile.low)
        )
        coded = np.repeat(sizes > 0, np.where(sizes > 0, sizes - 1, 1))
        return cls(sizes, centres, scales, coded.argsort(kind="stable").argsort())

    @property
    def numeric(self) -> list[int]:
        return np.flatnonzero(self.sizes == 0)[1:].tolist()

    def design(self, tile: Tile) -> Design:
        x, xp, at = tile.x, kernels_for(tile.x).namespace(tile.x), self.numeric
        coded, own = np.flatnonzero(self.sizes).tolist(), Tile(tile.x)
        if at:
            own.covariates = x[at] - xp.asarray(self.centres[at, None])
            own.covariates *= xp.asarray(1 / self.scales[at, None])
        if coded:
            own.codes, own.levels = xp.astype(x[coded], xp.int64), tuple(self.sizes[coded].tolist())
        return Design(own)
