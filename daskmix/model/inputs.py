"""The model that a user hands to a plot, a report or an analysis."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.model.fitted import Fitted

_ADVICE = {
    "Selection": "use its .best",
    "Pipeline": "give its last step, and the rows as the earlier steps transform them",
    "GridSearchCV": "use its .best_estimator_",
    "str": "read a model file with dm.load",
}


def fitted_of(model: Any) -> Fitted:
    if not hasattr(type(model), "_fitted"):
        kind = type(model).__name__
        advice = _ADVICE.get(kind, "the model comes first, and then the rows")
        raise TypeError(f"model must be a fitted daskmix estimator, not a {kind}; {advice}")
    return model._fitted


def occupied(model: Any) -> tuple[Fitted, list[Any]]:
    """A model's fit without any components that Bayes left empty, and what to call the rest."""
    fitted = fitted_of(model)
    names = [*model._labels[: model.n_components_], *["noise"] * fitted.noisy]
    if not fitted.family.variational:
        return fitted, names
    used = np.flatnonzero(fitted.model.components.components_in_use())
    report = replace(fitted.report, counts=[fitted.report.counts[k] for k in used])
    return replace(fitted, model=fitted.model.take(used), report=report), [names[k] for k in used]
