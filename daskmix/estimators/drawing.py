"""Between the users' columns and the numbers that components draw."""

from typing import Any

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.data.columns import as_coded, as_numbers
from daskmix.data.encoding import Encoding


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
