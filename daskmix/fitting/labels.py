"""Starting from a partition that the user gives."""

from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.protocols import Assignment
from daskmix.core.queries import Run
from daskmix.core.tile import Tile
from daskmix.fitting.subset import Subset
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Expectation, Model, Posterior

_NEWTON_STEPS = 12


@dataclass(frozen=True)
class _Labelled:
    """A query for the statistics of the rows, each given whole to the component of its label."""

    model: Model

    @property
    def width(self) -> int:
        return self.model.width

    def __call__(self, tile: Tile) -> Expectation | None:
        kernels, tile = kernels_for(tile.x), _labelled_rows(tile)
        if not len(tile):
            return None
        xp = kernels.namespace(tile.x)
        shares = xp.astype(
            xp.arange(self.model.n_components)[:, None] == tile.init_labels, xp.float64
        )
        shares = shares if tile.weights is None else shares * tile.weights
        assignment = Assignment(shares, kernels.to_host(xp.sum(shares, axis=1)))
        return self.model.collect(
            tile, Posterior(assignment, 0.0, None, self.model.log_joint(tile).memo)
        )


def _labelled_rows(tile: Tile) -> Tile:
    assert tile.init_labels is not None
    return tile if tile.init_labels.min() >= 0 else tile.take(tile.init_labels >= 0)


def from_labels(sample: Subset, components: int) -> Run[Model]:
    """One M-step from the labels of all rows."""
    tile = _labelled_rows(sample.tile)
    if not len(tile):  # any model will do to take moments about
        tile = replace(sample.tile, init_labels=np.arange(len(sample.tile)) % components)
    assert tile.init_labels is not None
    model = replace(sample, tile=tile).model_from_labels(
        tile.init_labels, components, _NEWTON_STEPS
    )
    if len(sample.tile) < sample.profile.rows:
        (expectation,) = yield [_Labelled(model)]
        model = model.update(expectation.statistics)
    return model
