"""The estimator for any family."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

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


class Mixture(
    Streaming, Inferring, Displaying, Predicting, TransformerMixin, DensityMixin, BaseEstimator
):
    """A finite mixture, fitted to all the rows by maximum likelihood.

    Parameters
    ----------
    family : family, str or dict
        The kind of component, such as ``dm.Poisson()`` or ``"poisson"``. A dict from a column's
        name, or a tuple of names, to a family models mixed columns.
    n_components : int, default=1
    gate : gate, optional
        How the weights depend on covariates. With covariates, the default is ``dm.Logistic()``.
        Without them, ``dm.Dirichlet(...)`` puts a prior on the weights.
    noise : bool or float, default=False
        Adds a uniform component for outliers, with label K. A number is its hypervolume.
    fixed : list of str, default=()
        The parameters to hold at their starting values, such as ``["weights", "means"]``.
    component_names : list of str, optional
        What all output calls the components, in the order of their numbers.
    preparation : Preparation, optional
        Winsorising, standardising or reduction to principal components, saved with the model.
    min_weight : float, optional
        Components with a smaller share of the rows are dropped.
    merge_within : float, optional
        Components whose means are closer than this many pooled standard deviations are merged.
    init_params : str, default="auto"
        ``"auto"`` searches. The single starts are ``"kmeans"``, ``"k-means++"``, ``"random"``,
        ``"random_from_data"``, ``"quantile"`` and ``"spectral"``.
    n_init : "auto" or int, default="auto"
        How many starts to try on the sample.
    warm_start : bool, default=False
        Whether ``fit`` goes on from the present parameters.
    algorithm : {"auto", "em"}, default="auto"
        ``"auto"`` reaches a fixed point of EM on all the rows in the fewest passes. ``"em"`` is
        textbook EM, one pass an iteration.
    tol : float, default=1e-3
        Stop when the total log-likelihood is estimated to be within this many nats of its limit.
        ``0`` runs ``max_iter`` iterations.
    max_iter : int, default=1000
    random_state : int, random generator or None, default=0
    checkpoint : path, optional
        A folder in which the fit saves its state, and from which the same fit resumes.
    cache_bytes : int, default=256_000_000
        How much decoded data each process may keep between passes. A GPU keeps as much as it has
        room for, unless this is 0.
    progress : "auto", "bar", "log" or bool, default="auto"
        ``"auto"`` shows long work as a bar in a terminal or notebook, and as lines elsewhere.
    device : {"cpu", "cuda"}, default="cpu"
        Where to work on rows that are on the host or stored. CuPy input always uses its GPU.
        Without a GPU, ``fit`` refuses ``"cuda"``, whereas prediction and scoring use the CPU.

    Attributes
    ----------
    params_ : xarray.Dataset
        Every parameter, with a leading ``component`` dimension. Each is an attribute too, such as
        ``weights_``, ``means_``, ``rates_`` or ``gate_coefficients_``.
    log_likelihood_ : float
        The total over all rows at these parameters, without any penalty.
    n_samples_, n_skipped_ : float, int
        The sum of the weights of the rows used, and the number of other rows.
    n_components_, n_parameters_, n_iter_, n_passes_ : int
    converged_ : bool
    history_ : ndarray of shape (n_iter_,)
    degenerate_ : ndarray of shape (K,)
    """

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
            warnings.warn(
                f"the fit did not converge in {self.n_iter_} iterations; {advice}",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def fit_predict(self, X: Any, y: Any = None, **fit_args: Any) -> Any:
        """Fit the model, and label the same rows."""
        return self.fit(X, **fit_args).predict(X, covariates=fit_args.get("covariates"))

    def transform(self, X: Any, *, covariates: Any = None) -> Any:
        """The same as ``predict_proba``, for use in a ``Pipeline``."""
        return self.predict_proba(X, covariates=covariates)

    def fit_transform(self, X: Any, y: Any = None, **fit_args: Any) -> Any:
        """Fit the model, and give the same rows' probabilities."""
        return self.fit(X, **fit_args).transform(X, covariates=fit_args.get("covariates"))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The names of the columns of ``transform``."""
        return np.array(
            [k if isinstance(k, str) else f"component{k}" for k in self._labels], object
        )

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
        write_model(path, type(self).__name__, self._arguments(), self._fitted, rows)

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

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that can be saved."""
        arguments = self.get_params(deep=False)
        if isinstance(arguments.get("family"), Mapping):
            arguments["family"] = self._family()
        return arguments | {"fixed": tuple(listed(self.fixed) or ())}

    def _spelled_parameters(self) -> set[str]:
        """Those whose starting values the constructor was given."""
        return set()

    def _given_start(self, sample: Subset, rng: np.random.Generator) -> Model | None:
        """The model that the constructor's arguments spell out, if they do."""
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
