"""Searching data with many features on their leading axes.

A covariance of many features is expensive, and fits a sample so closely that EM hardly moves from
its start. On a few axes the same search is quicker, and less often stuck.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.data_summary import DataSummary
from daskmix.em.embedding import leading_axes
from daskmix.em.subsample import Subsample
from daskmix.families.gaussian.family import Gaussian

_LEAST_FEATURES = 48
_CHEAP_STEP = 1e8  # rows times parameters, below which projection does not pay
# Parameters for each feature, from which a family has full covariances.
_QUADRATIC = 8


class _Projected(Subsample):
    """A subsample whose features are already the leading axes of an embedding."""

    @cached_property
    def embedding(self) -> Floats:
        """The axes keep their lengths, which say how much each matters."""
        return self.tile.x


def project(sample: Subsample, components: int) -> Subsample | None:
    """Project the sample onto a few axes, to be searched with Gaussians. None if not needed."""
    data_summary, family, features = sample.data_summary, sample.family, len(sample.tile.x)
    if features < _LEAST_FEATURES or family.conditions or family.background:
        return None
    size = sample.component_size
    if size < _QUADRATIC * features or size * components * len(sample.tile) < _CHEAP_STEP:
        return None
    x = np.ascontiguousarray(leading_axes(sample.embedding, min(max(components + 16, 24), 32)))
    rows, tile = (replace(each, x=x, gaps=False) for each in (data_summary.sample, sample.tile))
    narrow = DataSummary(
        rows, data_summary.rows, data_summary.total_weight, x.min(axis=1), x.max(axis=1)
    )
    parts = sample.parts[0], Gaussian()
    return _Projected(parts, narrow, tile, sample.engine_for, sample.map, sample.unit)
