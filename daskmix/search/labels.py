"""Starting from labels that the user gives, and numbering components to agree with them."""

from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Assignment
from daskmix.core.queries import Run
from daskmix.core.row_inputs import INIT_LABELS, KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.em.subsample import Subsample, indicators, match_labels
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Expectation, Model, TilePosterior

_NEWTON_STEPS = 12


@dataclass(frozen=True)
class _ModelQuery:
    model: Model

    @property
    def width(self) -> int:
        return self.model.width


class _Agreement(_ModelQuery):
    """A query for the (components, labels) overlap of the responsibilities with known labels."""

    def __call__(self, tile: Tile) -> Floats:
        responsibilities = self.model.posterior(tile.without(KNOWN_LABELS)).assignment[0]
        known = indicators(tile.input(KNOWN_LABELS), self.model.n_components)
        return kernels_for(responsibilities).to_host(responsibilities @ known.T)


class _LabelStatistics(_ModelQuery):
    """A query for the statistics of the rows, each given whole to the component of its label."""

    def __call__(self, tile: Tile) -> Expectation | None:
        kernels, tile = kernels_for(tile.x), _labelled_rows(tile)
        if not len(tile):
            return None
        xp = kernels.namespace(tile.x)
        responsibilities = indicators(tile.input(INIT_LABELS), self.model.n_components)
        responsibilities = (
            responsibilities if tile.weights is None else responsibilities * tile.weights
        )
        assignment = Assignment(responsibilities, kernels.to_host(xp.sum(responsibilities, axis=1)))
        return self.model.collect(
            tile, TilePosterior(assignment, 0.0, None, self.model.log_joint(tile).memo)
        )


def _labelled_rows(tile: Tile) -> Tile:
    labels = tile.input(INIT_LABELS)
    return tile if labels.min() >= 0 else tile.take(labels >= 0)


def from_labels(sample: Subsample, components: int) -> Run[Model]:
    """Build a model by one M-step from the ``init_labels`` of all the rows."""
    tile = _labelled_rows(sample.tile)
    if not len(tile):  # any model will do to take moments about
        tile = sample.tile.with_input(INIT_LABELS, np.arange(len(sample.tile)) % components)
    responsibilities = indicators(tile.input(INIT_LABELS), components) * tile.frequencies
    summary = replace(sample.data_summary, pooled_fills=True) if tile.gaps else sample.data_summary
    model = replace(sample, tile=tile, data_summary=summary).model_from(
        responsibilities, _NEWTON_STEPS
    )
    return model if sample.is_all_rows else (yield from update_from_labels(model))


def update_from_labels(model: Model) -> Run[Model]:
    """Update a model by one pass and an M-step from the rows' ``init_labels``."""
    (expectation,) = yield [_LabelStatistics(model)]
    return model.update(expectation.statistics)


def number_by_known_labels(model: Model, sample: Subsample) -> Run[Model]:
    """Renumber a model by the known labels of all the rows, as the search may have seen few."""
    own = model.n_components - sample.family.background
    (agreement,) = yield [_Agreement(model)]
    return model.take(np.r_[match_labels(agreement[:own, :own]), own : model.n_components])
