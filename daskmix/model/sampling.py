"""Random rows of a model in the user's own columns."""

from typing import TYPE_CHECKING

import numpy as np

from daskmix.core.arrays import Columns, Floats, Integers
from daskmix.core.protocols import Components
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.schema.columns import as_coded, as_numbers
from daskmix.engine.threads import parallel_map
from daskmix.engine.tiling import spans
from daskmix.kernels.random import members_of, put_rows
from daskmix.mixture.simulation import draw_labels

if TYPE_CHECKING:
    import pandas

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
        own_weights = weights if len(weights) == 1 else weights[rows]
        labels[rows] = drawn = draw_labels(own_weights, own.random(len(out)))
        for k, members in enumerate(members_of(drawn, count)):
            if given is None:
                found = components.draw(k, len(members), own)
            else:
                predictors = np.broadcast_to(given, shape)[rows][members]
                found = components.draw_given(k, predictors, own)
            put_rows(out, members, np.ascontiguousarray(found.T, np.float64))

    parallel_map(fill, list(zip(pieces, [rng, *rng.spawn(len(pieces) - 1)], strict=True)))
    return draws, labels


def given_predictors(table: Columns, encoding: Encoding) -> Floats | None:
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


def decode_rows(draws: Floats, encoding: Encoding) -> "Floats | pandas.DataFrame":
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
