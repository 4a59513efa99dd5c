"""The estimator for any family."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import copy, deepcopy
from dataclasses import MISSING, replace
from functools import cache
from inspect import signature
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from daskmix.checkpoints.keys import Arguments
from daskmix.core.options import check_number
from daskmix.core.protocols import Family, Gate
from daskmix.data.bases import split_bases
from daskmix.data.companions import entries
from daskmix.data.naming import listed
from daskmix.data.opening import open_source
from daskmix.data.preparation import Preparation
from daskmix.data.source import Roles, Source
from daskmix.engine.devices import place_for
from daskmix.engine.progress import Verbosity
from daskmix.estimators.predicting import Predicting, seed_from
from daskmix.fitting.data_summary import FirstLook
from daskmix.fitting.given_parameters import specified_fit
from daskmix.fitting.given_starts import (
    Start,
    check_start,
    check_warm_start,
    keeps_components,
    reopen,
    with_roles,
)
from daskmix.fitting.specification import (
    check_progress,
    checked_names,
    family_from,
    gate_from,
    settings_of,
    with_columns,
    with_options,
)
from daskmix.fitting.subset import Subset
from daskmix.fitting.training import Training
from daskmix.mixture.model import Model
from daskmix.model.file import write_model
from daskmix.model.summary import unidentified
from daskmix.model.tables import Displaying
from daskmix.online.updates import Streaming
from daskmix.uncertainty.standard_errors import Inferring

CACHE_BYTES = 256_000_000


def warn_unconverged(message: str, stacklevel: int) -> None:
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


@cache
def _defaults(constructor: Callable[..., None]) -> dict[str, Any]:
    """The default of each argument, in the order of their names."""
    given = sorted(signature(constructor).parameters.items())
    return {
        name: MISSING if each.default is each.empty else each.default
        for name, each in given
        if name != "self"
    }


class Mixture(Streaming, Inferring, Displaying, Predicting):
    """``dm.Mixture`` without scikit-learn's base classes. That describes the arguments."""

    verbose: int
    verbose_interval: int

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
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep(locals())

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    @classmethod
    def from_parameters(
        cls,
        family: Family | str | Mapping[Any, Family | str],
        weights: ArrayLike,
        *,
        features: Sequence[str] | str | None = None,
        levels: Mapping[str, Sequence[Any]] | None = None,
        **parameters: Any,
    ) -> Self:
        """Make a model with the given parameters, ready to use as if it had been fitted.

        It has constant weights, no noise and no preparation. Its components keep their order.

        Parameters
        ----------
        family : family, str or dict
        weights : array of shape (K,)
        features : list of str, optional
            The columns' names, or a regression's response. Without them, columns are matched by
            position.
        levels : dict, optional
            The values of each categorical feature or predictor, in the order of the parameters.
        **parameters
            The family's parameters, named and shaped as in ``params_``; and any other arguments of
            the constructor, such as ``warm_start``.

        Examples
        --------
        >>> import daskmix as dm
        >>> dm.Mixture.from_parameters("poisson", [0.5, 0.5], rates=[1, 9]).predict([0, 12])
        array([0, 1])
        """
        names = parameters.keys() & _defaults(Mixture.__init__).keys()
        arguments = {name: parameters.pop(name) for name in names}
        model = cls(family, **{"n_components": np.size(weights), **arguments})
        return model._specify(weights, parameters, features, levels or {})

    def _specify(
        self,
        weights: ArrayLike,
        parameters: Mapping[str, ArrayLike],
        features: Sequence[str] | str | None,
        levels: Mapping[str, Sequence[Any]],
    ) -> Self:
        if settings_of(self).n_components != np.size(weights):
            raise ValueError(f"there are {np.size(weights)} weights; leave out n_components")
        gated = isinstance(self.gate, Gate) and self.gate.takes_covariates
        if self.noise or self.preparation or gated:
            raise ValueError(
                "noise, preparation and a gate with covariates are learned from data, so "
                "from_parameters takes none of them; leave them out, or use fit"
            )
        checked_names(self.component_names, self.n_components)
        gate = gate_from(self.gate, self.fixed, gated=False)
        family = with_options(self._family(), False, self.fixed, None)
        self.fitted_ = specified_fit(gate, family, weights, parameters, features, levels)
        return self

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
            training.verbosity.begin()
            fitted = training.run(source)
            self.fitted_ = with_roles(fitted, roles) if training.start.previous else fitted
        vars(self).pop("_samples_drawn", None)
        training.verbosity.end(self.converged_, self.lower_bound_)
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
        fitted, arguments = self._fitted, self._arguments()
        checked_names(self.component_names, self.n_components_)  # or the file would not load
        write_model(path, self._kind.__name__, arguments, fitted, rows)

    @contextmanager
    def _training(self, X: Any, roles: Roles) -> Iterator[tuple[Training, Source]]:
        """Check the arguments, before any data is read, and then open the input."""
        settings = settings_of(self)
        family, seed = self._family(), seed_from(self.random_state)
        check_number("cache_bytes", self.cache_bytes)
        check_progress(self.progress)
        if not isinstance(self.verbose, bool | np.bool_):
            check_number("verbose", self.verbose, whole=True)
        check_number("verbose_interval", self.verbose_interval, least=1, whole=True)
        if not isinstance(self.gate, Gate | None):
            raise ValueError(f"gate must be a gate such as dm.Logistic(), not {self.gate!r}")
        if not isinstance(self.preparation, Preparation | None):
            raise ValueError(f"preparation must be a dm.Preparation(...), not {self.preparation!r}")
        family = with_options(family, self.noise, self.fixed, self.preparation)
        names = checked_names(self.component_names, settings.n_components)
        place_for(None, self.device, in_memory=False, required=True)  # before any data is read
        previous = self._fitted if self.warm_start and self.__sklearn_is_fitted__() else None
        old = previous.encoding if previous else None
        covariates, terms = split_bases(roles.covariates)
        by_default = roles.features is None
        roles = with_columns(replace(roles, covariates=covariates), family)
        check_start(self, roles, previous)
        gated = covariates is not None and len(entries(covariates)) > 0
        gate_from(self.gate, self.fixed, gated or bool(old and old.covariates))
        opened = reopen(X, roles, old.schema, by_default) if old else open_source(X, roles)
        with closing(opened) as source:
            if previous is not None:
                check_warm_start(self, previous, source.schema, terms)
            gate = gate_from(self.gate, self.fixed, bool(source.schema.covariates))
            components, whole = settings.n_components, keeps_components(self, roles)
            training = Training(
                parts=(gate, family),
                settings=settings,
                first_look=FirstLook(
                    family, components, terms, self.preparation, old, names, whole
                ),
                start=Start(components, self._given_start, previous, settings),
                seed=seed,
                cache_bytes=int(self.cache_bytes),
                progress=self.progress,
                place=place_for(X, self.device, in_memory=source.in_memory, required=True),
                checkpoint=self.checkpoint,
                arguments=self._keyed_arguments(),
                verbosity=Verbosity(self.verbose, self.verbose_interval),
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
        arguments = {name: getattr(self, name) for name in _defaults(self._kind.__init__)}
        if isinstance(arguments.get("family"), Mapping):
            arguments["family"] = self._family()
        if "fixed" in arguments:
            arguments["fixed"] = tuple(listed(self.fixed) or ())
        return arguments

    def _keyed_arguments(self) -> Arguments:
        """The same, for the fingerprint of a checkpoint."""
        return Arguments(self._kind.__name__, self._arguments(), _defaults(self._kind.__init__))

    def _unfitted(self, **changes: Any) -> Self:
        """A copy with no fit, and with some arguments changed."""
        blank = copy(self)
        vars(blank).pop("fitted_", None)
        vars(blank).pop("_samples_drawn", None)
        vars(blank).update(changes)
        return deepcopy(blank)

    def _spelled_parameters(self) -> set[str]:
        """Those whose starting values the constructor was given."""
        return set()

    def _given_start(self, sample: Subset, rng: np.random.Generator) -> Model | None:
        """The model that the constructor's arguments spell out, if they do."""
        return None
