"""From a model file back to an estimator."""

import os
from collections.abc import Iterable

from daskmix.core.errors import DataError
from daskmix.core.protocols import Family
from daskmix.estimators.bayesian import BayesianGaussianMixture
from daskmix.estimators.gaussian import GaussianMixture
from daskmix.estimators.general import Mixture
from daskmix.model.file import read_model


def restored(
    path: str | os.PathLike[str],
    families: Iterable[type[Family]] = (),
    kinds: Iterable[type[Mixture]] = (Mixture, GaussianMixture, BayesianGaussianMixture),
) -> Mixture:
    """The fitted estimator in a model file, as whichever of the ``kinds`` has its name."""
    name, arguments, fitted = read_model(path, families)
    try:
        if "fixed" in arguments:
            arguments["fixed"] = tuple(arguments["fixed"])
        estimator = {kind.__name__: kind for kind in kinds}[name](**arguments)
    except (KeyError, TypeError) as error:
        raise DataError(
            f"the model file {path} describes no estimator of this daskmix ({error})"
        ) from error
    estimator.fitted_ = fitted
    return estimator


def estimator_from(model: Mixture | str | os.PathLike[str]) -> Mixture:
    """The estimator itself, or the one in a model file."""
    if isinstance(model, str | os.PathLike):
        from daskmix.estimators.public import load

        return load(model)
    if not isinstance(model, Mixture):
        raise ValueError(f"model must be a fitted mixture or a model file, not {type(model)}")
    return model
