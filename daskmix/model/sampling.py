"""Random rows of a model, from the users' predictors to the users' columns.

Passes over rows, encoded as a fitted model encodes them.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.arrays import Floats, Integers
from daskmix.core.protocols import Components
from daskmix.core.tile import Tile, join
from daskmix.data.bases import split_bases
from daskmix.data.columns import as_coded, as_numbers
from daskmix.data.encoding import Encoding
from daskmix.data.opening import open_source
from daskmix.data.source import Roles, Source
from daskmix.engine.devices import place_for
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.engine.threads import parallel_map
from daskmix.engine.tiling import spans
from daskmix.inference.rows import chances_of
from daskmix.inference.simulation import drawn_labels
from daskmix.kernels import kernels_for
from daskmix.kernels.cpu.drawing import members_of, put_rows
from daskmix.model.other_columns import OtherColumns

_PIECE_BYTES = 2**20
_BYTES_A_COMPONENT = 2**16  # enough to repay a call
_BYTES_A_PARAMETER = 128  # enough to repay inverting a wide covariance, which every call does


def random_rows(
    components: Components,
    weights: Floats,
    given: Floats | None,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[Floats, Integers]:
    """Draws and their labels. The (K,) weights and (d,) predictors come in one row or in each."""
    draws, labels = np.empty(shape), np.empty(shape[0], np.int64)
    count = weights.shape[1]
    nbytes = _BYTES_A_COMPONENT * count, _BYTES_A_PARAMETER * components.n_parameters
    pieces = spans(*shape, max(_PIECE_BYTES, *nbytes))

    def fill(piece: tuple[slice, np.random.Generator]) -> None:
        rows, own = piece
        out = draws[rows]
        shares = weights if len(weights) == 1 else weights[rows]
        labels[rows] = drawn = drawn_labels(shares, own.random(len(out)))
        for k, members in enumerate(members_of(drawn, count)):
            if given is None:
                found = components.draw(k, len(members), own)
            else:
                predictors = np.broadcast_to(given, shape)[rows][members]
                found = components.draw_given(k, predictors, own)
            put_rows(out, members, np.ascontiguousarray(found.T, np.float64))

    parallel_map(fill, list(zip(pieces, [rng, *rng.spawn(len(pieces) - 1)], strict=True)))
    return draws, labels


def given_predictors(table: Any, encoding: Encoding) -> Floats | None:
    """(rows, d) the predictors that a table or dict holds, with NaN for all else; or None."""
    schema, columns = encoding.schema, {}
    coded = {each.name: each for each in encoding.coded}
    for name in schema.predictors if hasattr(table, "keys") else ():
        if name not in table:
            continue
        values = np.ravel(table[name])
        if name in coded:
            codes = coded[name].encode(as_coded(values), 0, None, "predictor")
            values = np.where(codes < 0, np.nan, codes)
        columns[name] = as_numbers(values, name, 0)
    if not columns:
        return None
    return np.column_stack(np.broadcast_arrays(*(columns.get(n, np.nan) for n in schema.features)))


def decoded(draws: Any, encoding: Encoding) -> Any:
    """(rows, d) draws as ``fit`` takes them: with levels for codes, and in their own columns."""
    schema = encoding.schema
    order = tuple(schema.selectors.get("positions", ()))
    if not (schema.coded or schema.predictors or order == schema.features):
        return draws
    import pandas as pd

    table = pd.DataFrame(draws, columns=list(schema.features))
    for each in encoding.coded:
        table[each.name] = pd.Index(each.levels).take(table[each.name].astype(int))
    if schema.named:
        return table
    if len(order) == schema.selectors.get("width"):
        table = table.iloc[:, np.argsort([int(name[1:]) for name in order])]
    return table.to_numpy()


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
