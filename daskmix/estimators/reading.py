"""Passes over rows, encoded as a fitted model encodes them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.tile import Tile, join
from daskmix.data.bases import split_bases
from daskmix.data.opening import open_source
from daskmix.data.source import Roles, Source
from daskmix.engine.devices import place_for
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.estimators.other_columns import OtherColumns
from daskmix.inference.rows import chances_of
from daskmix.kernels import kernels_for

if TYPE_CHECKING:
    from daskmix.estimators.predicting import Predicting


@contextmanager
def passes_over(
    model: "Predicting",
    X: Any,
    covariates: Any = None,
    sample_weight: Any = None,
    cache: int = 0,
    *,
    others: OtherColumns | None = None,
    labelled: bool = False,
    known_labels: Any = None,
    device: str | None = None,
) -> Iterator[tuple[SourceEngine, Source]]:
    """An engine for queries on the rows of ``X``. It keeps ``cache`` bytes between passes.

    Its blocks hold any ``others`` too, for jobs that encode them with ``own_tile``. If
    ``labelled``, they hold the fit's column of known labels, unless ``known_labels`` are given.
    """
    schema, covariates = model._fitted.encoding.schema, split_bases(covariates)[0]
    if others is not None:
        schema, covariates = others.schema, others.covariates(X, covariates, schema)
    roles = Roles(covariates=covariates, sample_weight=sample_weight, known_labels=known_labels)
    source = open_source(X, roles, schema, want_known=labelled)
    place = place_for(X, device or model.device, in_memory=source.in_memory)
    with (
        closing(source),
        Progress(model.progress, source.rows) as shown,
        SourceEngine(source, cache, shown, place) as engine,
    ):
        engine.encode = model._fitted.encoding
        yield engine, source


@dataclass
class Drawn:
    """The rows with the least chances: a uniform sample, in random order."""

    size: int
    chances: Any
    tile: Tile

    def __add__(self, other: "Drawn") -> "Drawn":
        chances = np.concatenate([self.chances, other.chances])
        return _least(self.size, chances, join([self.tile, other.tile]))


def _least(size: int, chances: Any, tile: Tile, bar: float = 1.0) -> Drawn:
    places = np.flatnonzero(chances < bar)
    places = places[np.argsort(chances[places], kind="stable")[:size]]
    return Drawn(size, chances[places], tile.take(places, kernels_for(tile.x).to_host))


@dataclass(frozen=True)
class UniformSample:
    """A query for ``size`` of the source's ``rows``, or fewer if many of those are skipped.

    The same rows are drawn for any chunking. They keep their weights.
    """

    size: int
    rows: int
    seed: int
    width: int = 1

    def __call__(self, tile: Tile) -> Drawn:
        return _least(self.size, chances_of(tile, self.seed), tile, 8 * self.size / self.rows)
