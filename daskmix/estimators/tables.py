"""The figures of the summary, as data."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.data.encoding import Encoding
from daskmix.estimators.fitted import Fitted
from daskmix.inference.overlap import overlaps

if TYPE_CHECKING:
    import pandas


def component_table(fitted: Fitted, labels: Sequence[Any]) -> "pandas.DataFrame":
    """See the estimator's method of this name."""
    import pandas as pd

    sizes = {"share": fitted.weights, "rows": fitted.report.counts}
    columns = sizes | family_figures(fitted) | {"degenerate": fitted.model.degenerate}
    return pd.DataFrame(columns, pd.Index(labels, name="component"))


def family_figures(fitted: Fitted) -> dict[str, Any]:
    """The family's own lines of the summary, which are NaN for any noise."""
    lines = fitted.components.table(fitted.encoding.features, fitted.encoding.levels)
    return {line.label: np.append(line.values, [np.nan] * fitted.noisy) for line in lines}


def pair_table(fitted: Fitted, labels: Sequence[Any]) -> "pandas.DataFrame":
    """See the estimator's method of this name."""
    import pandas as pd

    return pd.DataFrame(pair_columns(fitted, labels))


def pair_columns(fitted: Fitted, labels: Sequence[Any]) -> dict[str, Any]:
    """The columns of ``pair_table``, as arrays."""
    components, encoding = fitted.components, fitted.encoding
    weights = np.maximum(fitted.weights[: components.n_components], 1e-100)
    plain, weighted = overlaps(components, weights)
    first, second = np.triu_indices(len(weights), 1)
    order = np.argsort(-plain[first, second], kind="stable")
    first, second, names = first[order], second[order], np.array(labels, object)
    columns = {
        "first": names[first].tolist(),
        "second": names[second].tolist(),
        "overlap": plain[first, second],
        "confusion": weighted[first, second] / (weights[first] + weights[second]),
    }
    if not (numeric := numeric_features(encoding)):
        return columns
    means, spreads = (each[:, numeric] for each in components.marginals())
    spreads = np.maximum(spreads, 1e-150)
    gaps, ratios = means[second] - means[first], spreads[second] / spreads[first]
    squares = 2 * (gaps / np.hypot(spreads[first], spreads[second])) ** 2
    # Bhattacharyya's distance between normals, which sees spreads as well as means.
    best = (squares / 4 + np.log(ratios + 1 / ratios)).argmax(axis=1)
    chosen = np.arange(len(best)), best
    return columns | {
        "distance": np.sqrt(squares.sum(axis=1)),
        "feature": [encoding.features[numeric[j]] for j in best],
        "gap": gaps[chosen],
        "variance_ratio": ratios[chosen] ** 2,
    }


def numeric_features(encoding: Encoding) -> list[int]:
    """The features whose means say something: those that are modelled, and are not levels."""
    pairs = enumerate(zip(encoding.features, encoding.levels, strict=True))
    return [j for j, (name, own) in pairs if not own and name not in encoding.schema.unmodelled]
