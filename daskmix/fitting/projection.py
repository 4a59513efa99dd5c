"""Searching wide rows on their leading axes.

A covariance of many features is dear, and fits a sample so closely that EM hardly moves from its
start. On a few axes the same search is both quicker and freer.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.profile import Profile
from daskmix.families.gaussian.family import Gaussian
from daskmix.fitting.embedding import leading
from daskmix.fitting.subset import Subset

_LEAST_FEATURES = 48
_CHEAP_STEP = 1e8  # rows times parameters
_QUADRATIC = 8  # parameters for each feature


class _Projected(Subset):
    @cached_property
    def embedding(self) -> Floats:
        """The axes keep their lengths, which say how much each matters."""
        return self.tile.x


def projected(sample: Subset, components: int) -> Subset | None:
    """The whole sample on a few axes, for Gaussians. None if it is cheap to search as it is."""
    profile, family, features = sample.profile, sample.family, len(sample.tile.x)
    if features < _LEAST_FEATURES or family.conditions or family.background:
        return None
    size = sample.component_size
    if size < _QUADRATIC * features or size * components * len(sample.tile) < _CHEAP_STEP:
        return None
    x = np.ascontiguousarray(leading(sample.embedding, min(max(components + 16, 24), 32)))
    rows, tile = (replace(each, x=x, gaps=False) for each in (profile.sample, sample.tile))
    narrow = Profile(rows, profile.rows, profile.total_weight, x.min(axis=1), x.max(axis=1))
    parts = sample.parts[0], Gaussian()
    return _Projected(parts, narrow, tile, sample.engine_for, sample.map, sample.unit)
