"""From a model file back to an estimator."""

import os
from collections.abc import Iterable

from daskmix.core.errors import DataError
from daskmix.core.protocols import Family
from daskmix.estimators.bayesian import BayesianGaussianMixture
from daskmix.estimators.gaussian import GaussianMixture
from daskmix.estimators.general import Mixture
from daskmix.estimators.model_file import read_model

_ESTIMATORS = {kind.__name__: kind for kind in (Mixture, GaussianMixture, BayesianGaussianMixture)}


def load(path: str | os.PathLike[str], *, families: Iterable[type[Family]] = ()) -> Mixture:
    """Read a model that ``save`` wrote. It gives the very same predictions.

    Parameters
    ----------
    path : str or path
    families : list of classes, optional
        Any families of your own that the model uses. The file names them, but holds no code.
    """
    name, arguments, fitted = read_model(path, families)
    try:
        if "fixed" in arguments:
            arguments["fixed"] = tuple(arguments["fixed"])
        estimator = _ESTIMATORS[name](**arguments)
    except (KeyError, TypeError) as error:
        raise DataError(
            f"the model file {path} describes no estimator of this daskmix ({error})"
        ) from error
    estimator.fitted_ = fitted
    return estimator


def estimator_from(model: Mixture | str | os.PathLike[str]) -> Mixture:
    """The estimator itself, or the one in a model file."""
    estimator = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(estimator, Mixture):
        raise ValueError(f"model must be a fitted mixture or a model file, not {type(model)}")
    return estimator
