"""What a user may hand to a plot, a report, an analysis or the server as the model."""

import os
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self, TypeAlias

from daskmix.model.arguments import Arguments
from daskmix.model.fitted import FittedMixture

_ADVICE = {
    "Selection": "use its .best",
    "Pipeline": "give its last step, and the rows as the earlier steps transform them",
    "GridSearchCV": "use its .best_estimator_",
}


class Estimator(ABC):
    """All that the rest of the package knows of a scikit-learn estimator."""

    @abstractmethod
    def get_arguments(self) -> Arguments:
        """Its present arguments, as one value."""

    @abstractmethod
    def get_fitted(self) -> FittedMixture:
        """Its fit. If it has none, this raises scikit-learn's ``NotFittedError``."""

    @abstractmethod
    def copy_with(self, fitted: FittedMixture) -> Self:
        """A copy of it that holds another fit, and has the arguments of that fit."""

    @abstractmethod
    def __sklearn_is_fitted__(self) -> bool: ...


ModelLike: TypeAlias = Estimator | FittedMixture | str | os.PathLike[str]


class NotAModel(TypeError, ValueError):
    """Something else was given in place of a model."""


def fitted_mixture(model: ModelLike) -> FittedMixture:
    """The fit that an estimator or a model file holds."""
    if isinstance(model, FittedMixture):
        return model
    if isinstance(model, Estimator):
        # The arguments are those that ``save`` writes, so that a model and its file agree.
        fitted, arguments = model.get_fitted(), model.get_arguments()
        return fitted if arguments is fitted.arguments else replace(fitted, arguments=arguments)
    if isinstance(model, str | os.PathLike):
        return FittedMixture.load(model)
    kind = type(model).__name__
    advice = _ADVICE.get(kind, "the model comes first, and then the rows")
    raise NotAModel(
        f"model must be a fitted daskmix estimator or a model file, not a {kind}; {advice}"
    )
