"""The estimator for any family."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import copy, deepcopy
from dataclasses import replace
from functools import cache
from inspect import signature
from typing import Any, Self

import numpy as np

from daskmix.core.options import check_number
from daskmix.core.protocols import Family, Gate
from daskmix.data.bases import split_bases
from daskmix.data.companions import entries
from daskmix.data.naming import listed
from daskmix.data.opening import open_source
from daskmix.data.preparation import Preparation
from daskmix.data.source import Roles, Source
from daskmix.engine.devices import place_for
from daskmix.estimators.assembly import (
    check_progress,
    checked_names,
    family_from,
    gate_from,
    settings_of,
    with_columns,
    with_options,
)
from daskmix.estimators.displaying import Displaying
from daskmix.estimators.first_look import FirstLook
from daskmix.estimators.inferring import Inferring
from daskmix.estimators.model_file import write_model
from daskmix.estimators.predicting import Predicting, seed_from
from daskmix.estimators.starting import Start, check_start, check_warm_start
from daskmix.estimators.streaming import Streaming
from daskmix.estimators.summary import unidentified
from daskmix.estimators.training import Training
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model

CACHE_BYTES = 256_000_000


def warn_unconverged(message: str, stacklevel: int) -> None:
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


@cache
def _argument_names(constructor: Callable[..., None]) -> list[str]:
    return sorted(signature(constructor).parameters.keys() - {"self"})


class Mixture(Streaming, Inferring, Displaying, Predicting):
    """``dm.Mixture`` without scikit-learn's base classes. That describes the arguments."""

    def __init__(
        self,
        family: Family | str | Mapping[Any, Family | str],
        n_components: int = 1,
        *,
        gate: Gate | None = None,
        noise: bool | float = False,
        fixed: Any = (),
        component_names: Any = None,
        preparation: Preparation | None = None,
        min_weight: float | None = None,
        merge_within: float | None = None,
        init_params: str = "auto",
        n_init: int | str = "auto",
        warm_start: bool = False,
        algorithm: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
        random_state: Any = 0,
        checkpoint: Any = None,
        cache_bytes: int = CACHE_BYTES,
        progress: str | bool = "auto",
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        features: Any = None,
        feature_dims: Any = None,
        covariates: Any = None,
        sample_weight: Any = None,
        init_labels: Any = None,
        known_labels: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : path, URL, array or table
            A NumPy, CuPy, Dask, Zarr, xarray or pandas object, or where one is stored.
            A one-dimensional array is one feature.
        y : ignored
        features : list of str, optional
            The columns or variables to model. By default, the numeric ones with no other role.
        feature_dims : str or list of str, optional
            The dimensions of a cube that hold features. All others index rows.
        covariates : names in X, or arrays aligned with its rows, optional
            What the weights depend on: numbers, categories or times. A name may be wrapped in
            ``dm.Spline`` or ``dm.Periodic``.
        sample_weight : name in X, or array of shape (rows,), optional
            Frequencies: a weight of 2 is the same as a repeated row.
        init_labels : name in X, or array of shape (rows,), optional
            Start with one M-step from this partition, and keep its numbering. -1 is unknown.
        known_labels : name in X, or array of shape (rows,), optional
            Holds rows in a component, given by its number or name. -1 or a gap is unknown.
        """
        roles = Roles(features, feature_dims, covariates, sample_weight, init_labels, known_labels)
        with self._training(X, roles) as (training, source):
            self.fitted_ = training.run(source)
        if known_labels is None and (doubt := unidentified(self.fitted_)):
            warnings.warn(doubt, UserWarning, stacklevel=2)
        if self.tol and self.max_iter and not self.converged_:
            advice = "raise max_iter or tol, or fit fewer components"
            warn_unconverged(f"the fit did not converge in {self.n_iter_} iterations; {advice}", 2)
        return self

    def fit_predict(self, X: Any, y: Any = None, **fit_args: Any) -> Any:
        """Fit the model, and label the same rows."""
        return self.fit(X, **fit_args).predict(X, covariates=fit_args.get("covariates"))

    def save(self, path: str | os.PathLike[str], *, rows: bool = True) -> None:
        """Write the model as JSON, for ``dm.load``. A save that fails leaves any old file whole.

        Parameters
        ----------
        path : str or path
            The model file, which never holds rows of the data.
        rows : bool, default=True
            After ``partial_fit``, whether to write the stream's sample of rows beside it, as
            ``<path>.<digest>.private-rows``, which only its owner can read. With that file a
            stream goes on to the bit. Without it, random rows of the model stand in.
        """
        write_model(path, self._kind.__name__, self._arguments(), self._fitted, rows)

    @contextmanager
    def _training(self, X: Any, roles: Roles) -> Iterator[tuple[Training, Source]]:
        """Check the arguments, before any data is read, and then open the input."""
        settings = settings_of(self)
        family, seed = self._family(), seed_from(self.random_state)
        check_number("cache_bytes", self.cache_bytes)
        check_progress(self.progress)
        if not isinstance(self.gate, Gate | None):
            raise ValueError(f"gate must be a gate such as dm.Logistic(), not {self.gate!r}")
        if not isinstance(self.preparation, Preparation | None):
            raise ValueError(f"preparation must be a dm.Preparation(...), not {self.preparation!r}")
        family = with_options(family, self.noise, self.fixed, self.preparation)
        names = checked_names(self.component_names, settings.n_components)
        place_for(None, self.device, in_memory=False, required=True)  # before any data is read
        previous = self._fitted if self.warm_start and self.__sklearn_is_fitted__() else None
        remembered = previous.encoding.schema if previous and roles.features is None else None
        covariates, terms = split_bases(roles.covariates)
        roles = with_columns(replace(roles, covariates=covariates), family)
        check_start(self, roles, previous)
        gate_from(self.gate, self.fixed, covariates is not None and len(entries(covariates)) > 0)
        with closing(open_source(X, roles, remembered)) as source:
            if previous is not None:
                check_warm_start(self, previous, source.schema)
            gate = gate_from(self.gate, self.fixed, bool(source.schema.covariates))
            components, old = settings.n_components, previous.encoding if previous else None
            training = Training(
                parts=(gate, family),
                settings=settings,
                first_look=FirstLook(family, components, terms, self.preparation, old, names),
                start=Start(components, self._given_start, previous, settings),
                seed=seed,
                cache_bytes=int(self.cache_bytes),
                progress=self.progress,
                place=place_for(X, self.device, in_memory=source.in_memory, required=True),
                checkpoint=self.checkpoint,
                arguments=self._arguments(),
            )
            yield training, source

    def _family(self) -> Family:
        return family_from(self.family)

    @property
    def _kind(self) -> type["Mixture"]:
        """The built-in estimator that this is, or that a user's subclass is saved as."""
        return next(each for each in type(self).__mro__ if each.__module__.startswith("daskmix."))

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that can be saved."""
        arguments = {name: getattr(self, name) for name in _argument_names(self._kind.__init__)}
        if isinstance(arguments.get("family"), Mapping):
            arguments["family"] = self._family()
        if "fixed" in arguments:
            arguments["fixed"] = tuple(listed(self.fixed) or ())
        return arguments

    def _unfitted(self, **changes: Any) -> Self:
        """A copy with no fit, and with some arguments changed."""
        blank = copy(self)
        vars(blank).pop("fitted_", None)
        vars(blank).update(changes)
        return deepcopy(blank)

    def _spelled_parameters(self) -> set[str]:
        """Those whose starting values the constructor was given."""
        return set()

    def _given_start(self, sample: Subset, rng: np.random.Generator) -> Model | None:
        """The model that the constructor's arguments spell out, if they do."""
        return None
