"""The estimators, with scikit-learn's names for their arguments and attributes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from daskmix.core.arrays import Columns, Data, FilePath, Flags, Floats, Seed
from daskmix.core.options import check_number
from daskmix.core.protocols import Family, Gate
from daskmix.data.encoding.preparation import Preparation
from daskmix.data.source import Roles
from daskmix.engine.threads import single_threaded_blas
from daskmix.engine.tiling import TileEngine
from daskmix.estimators.attributes import read_only
from daskmix.estimators.base import BaseMixture
from daskmix.families.gaussian.prior import ConjugatePrior
from daskmix.families.gaussian.variational import in_use
from daskmix.fitting.given_parameters import specified_fit
from daskmix.gates.variational import WeightsTerm
from daskmix.model.arguments import (
    CACHE_BYTES,
    Arguments,
    BayesianArguments,
    FamilyLike,
    GaussianArguments,
    MixtureArguments,
)
from daskmix.model.fitted import FittedMixture
from daskmix.online.updates import Updater, update_once

if TYPE_CHECKING:
    import xarray


class Mixture(BaseMixture):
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
        A folder in which the fit saves its state, and from which the same fit resumes. So does a
        call of ``partial_fit`` that cuts its input into several batches.
    cache_bytes : int, default=256_000_000
        How much decoded data each process may keep between passes. A GPU keeps as much as it has
        room for, unless this is 0.
    progress : "auto", "bar", "log" or bool, default="auto"
        ``"auto"`` shows long work as a bar in a terminal or notebook, and as lines elsewhere.
    device : {"cpu", "cuda"}, default="cpu"
        Where to work on rows that are on the host or stored. CuPy input always uses its GPU.
        Without a GPU, ``fit`` refuses ``"cuda"``, whereas prediction and scoring use the CPU.
    verbose : int, default=0
        As in scikit-learn: 1 prints the iterations of ``fit``, and 2 adds their times and gains.
    verbose_interval : int, default=10
        How many iterations there are to a printed line.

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
    lower_bound_, lower_bounds_ : float, ndarray of shape (n_iter_,)
        The mean log-likelihood at the end, and after each iteration.
    degenerate_ : ndarray of shape (K,)

    Notes
    -----
    The attributes are read-only. ``from_parameters`` makes a model with parameters of your own.
    """

    _arguments_class: ClassVar[type[Arguments]] = MixtureArguments

    def __init__(
        self,
        family: FamilyLike,
        n_components: int = 1,
        *,
        gate: Gate | None = None,
        noise: bool | float = False,
        fixed: Sequence[str] = (),
        component_names: Sequence[str] | None = None,
        preparation: Preparation | None = None,
        min_weight: float | None = None,
        merge_within: float | None = None,
        init_params: str = "auto",
        n_init: int | str = "auto",
        warm_start: bool = False,
        algorithm: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
        random_state: Seed = 0,
        checkpoint: FilePath | None = None,
        cache_bytes: int = CACHE_BYTES,
        progress: str | bool = "auto",
        device: str = "cpu",
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep(locals())

    @classmethod
    def from_parameters(
        cls,
        family: FamilyLike,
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
        names = parameters.keys() & MixtureArguments.defaults().keys()
        arguments = {name: parameters.pop(name) for name in names}
        model = cls(family, **{"n_components": np.size(weights), **arguments})
        model.fitted_ = specified_fit(
            model.get_arguments(), weights, parameters, features, levels or {}
        )
        return model

    def partial_fit(
        self,
        X: Data,
        y: object = None,
        *,
        features: Columns = None,
        feature_dims: Columns = None,
        covariates: Columns = None,
        sample_weight: Columns = None,
        init_labels: Columns = None,
        known_labels: Columns = None,
        forgetting: float | None = None,
        batch_rows: int | None = None,
        **inputs: Columns,
    ) -> Self:
        """Add a batch of rows to the fit, by stepwise EM.

        It begins a stream, or goes on from an earlier ``fit``, ``partial_fit`` or ``dm.load``.
        Components keep their numbers. The model keeps a sample of the rows in memory, and ``save``
        writes that to a private file beside the model file.

        Parameters
        ----------
        X : path, URL, array or table
            Any input that ``fit`` takes, with any number of rows.
        y : ignored
        features, feature_dims, covariates, sample_weight, known_labels, **inputs
            As for ``fit``. All names but that of the labels are remembered.
        init_labels : name in X, or array of shape (rows,), optional
            As for ``fit``. Only the batch that begins a stream uses them.
        forgetting : float, optional
            A half-life: a row counts half once this many more have come. It is remembered, and
            ``math.inf`` ends it. By default nothing is forgotten.
        batch_rows : int, optional
            Take ``X`` in batches of at most this many rows. By default it is one batch, or with
            ``forgetting`` as many as it needs for four to a half-life.
        """
        inputs |= {"init_labels": init_labels, "known_labels": known_labels}
        roles = Roles(features, feature_dims, covariates, sample_weight, inputs)
        updater = Updater(self.get_arguments(), roles, forgetting, batch_rows)
        if fitted := update_once(updater, self.__dict__.get("fitted_"), X):
            self.fitted_ = fitted
        return self


class GaussianMixture(Mixture):
    """``Mixture`` with Gaussian components. The arguments not listed here are described there.

    Parameters
    ----------
    covariance_type : str, default="full"
        ``"full"``, ``"diag"``, ``"spherical"``, ``"tied"``, or an mclust code such as ``"VEV"``.
    reg_covar : "auto" or float, default="auto"
        ``"auto"`` raises only variances that are zero, to a floor in the column's own units.
        A number is added to the diagonal, as in scikit-learn.
    min_eigenvalue : float, optional
        A floor under every eigenvalue of every covariance.
    prior : "default" or ConjugatePrior, optional
        Gives the maximum a posteriori fit. ``"default"`` is mclust's prior.
    min_separation : float, optional
        For one feature: holds neighbouring means this many pooled standard deviations apart.
    dtype : {"float64", "float32"}, default="float64"
        The arithmetic on rows. ``"float32"`` is quicker on wide data, with five or six digits.
    weights_init : array of shape (K,), optional
    means_init : array of shape (K, d), optional
    precisions_init : array shaped like ``precisions_``, optional
        A start, whose numbering is kept. What is not given comes from the rows nearest each mean.

    Attributes
    ----------
    means_ : ndarray of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        (K, d) if diag, (K,) if spherical, (d, d) if tied, and otherwise (K, d, d).

    Examples
    --------
    >>> import numpy as np, daskmix as dm
    >>> x = np.random.default_rng(0).normal([[0.0], [8.0]], size=(2, 500)).ravel()
    >>> dm.GaussianMixture(2).fit(x).means_.round().ravel() + 0
    array([0., 8.])
    """

    _arguments_class = GaussianArguments

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        reg_covar: float | str = "auto",
        min_eigenvalue: float | None = None,
        prior: ConjugatePrior | str | None = None,
        min_separation: float | None = None,
        dtype: str = "float64",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        gate: Gate | None = None,
        noise: bool | float = False,
        fixed: Sequence[str] = (),
        component_names: Sequence[str] | None = None,
        preparation: Preparation | None = None,
        min_weight: float | None = None,
        merge_within: float | None = None,
        init_params: str = "auto",
        n_init: int | str = "auto",
        warm_start: bool = False,
        algorithm: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
        random_state: Seed = 0,
        checkpoint: FilePath | None = None,
        cache_bytes: int = CACHE_BYTES,
        progress: str | bool = "auto",
        device: str = "cpu",
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep(locals())

    @classmethod
    def from_parameters(  # type: ignore[override]
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        *,
        features: Sequence[str] | str | None = None,
        **arguments: Any,
    ) -> Self:
        """Make a model with the given parameters, ready to use as if it had been fitted.

        Parameters
        ----------
        weights : array of shape (K,)
        means : array of shape (K, d)
        covariances : array shaped like ``covariances_``, or of shape (K, d, d)
        features : list of str, optional
            The columns' names. Without them, columns are matched by position.
        **arguments
            Of the constructor, such as ``covariance_type`` or ``warm_start``.

        Examples
        --------
        >>> import daskmix as dm
        >>> model = dm.GaussianMixture.from_parameters([0.3, 0.7], [[0], [8]], [[[1]], [[4]]])
        >>> model.predict([[0.5], [7.0]])
        array([0, 1])
        """
        model = cls(**{"n_components": np.size(weights), **arguments})
        parameters = {"means": means, "covariances": covariances}
        model.fitted_ = specified_fit(model.get_arguments(), weights, parameters, features, {})
        return model

    @property
    def means_(self) -> Floats:
        return read_only(self.get_fitted().components.attributes()["means"])

    @property
    def covariances_(self) -> Floats:
        return read_only(self.get_fitted().components.attributes()["covariances"])

    @property
    def precisions_(self) -> Floats:
        return read_only(self.get_fitted().components.attributes()["precisions"])

    @property
    def precisions_cholesky_(self) -> Floats:
        return read_only(self.get_fitted().components.attributes()["precisions_cholesky"])

    def _family_attributes(self, fitted: FittedMixture) -> Mapping[str, Floats]:
        """They are properties, since inverting the covariances after every batch would be slow."""
        return {}


@Mixture.register
class BayesianGaussianMixture(BaseMixture):
    """A Gaussian mixture fitted by variational Bayes, which leaves needless components empty.

    The priors, and their defaults, are scikit-learn's. The arguments not listed here are described
    in ``Mixture``. Covariates, noise, held parameters and ``partial_fit`` are not supported.

    Parameters
    ----------
    n_components : int, default=1
        The most that may be used.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, default=1 / n_components
        Smaller values favour fewer components.
    mean_precision_prior : float, default=1
        How many rows the prior on each mean is worth.
    mean_prior : array of shape (d,), optional
        By default, the mean of the data.
    degrees_of_freedom_prior : float, default=d
    covariance_prior : float, or array of shape (d,) or (d, d), optional
        The scatter that the prior adds. By default, the covariance of the data.
    reg_covar : "auto" or float, default="auto"
        ``"auto"`` adds nothing, except to a constant or redundant column. A number is added to
        the diagonal as in scikit-learn, and the bound may then fall slightly.
    algorithm : {"auto", "em"}, default="auto"
        ``"em"`` is plain coordinate ascent on all the rows. With a named ``init_params``, it also
        makes no merge or delete moves.
    tol : float, default=1e-3
        Stop when the total bound is estimated to be within this many nats of its limit.

    Attributes
    ----------
    active_ : ndarray of shape (K,)
        Whether each component is in use: it holds at least half a row.
    n_active_ : int
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : ndarray
    weight_concentration_, mean_precision_, degrees_of_freedom_ : ndarray
        The posterior, as in scikit-learn. Each prior is an attribute too, such as ``mean_prior_``.
    lower_bound_ : float
        The evidence lower bound of all the rows, with the constants that scikit-learn leaves out.
    lower_bounds_, history_ : ndarray of shape (n_iter_,)
        The bound after each iteration.
    log_likelihood_ : float
        The sum of ``score_samples``, which as in scikit-learn uses expected log densities.

    Examples
    --------
    >>> import numpy as np, daskmix as dm
    >>> x = np.random.default_rng(0).normal([[0.0], [8.0]], size=(2, 500)).ravel()
    >>> dm.BayesianGaussianMixture(6).fit(x).n_active_
    2
    """

    _arguments_class = BayesianArguments

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
        reg_covar: float | str = "auto",
        component_names: Sequence[str] | None = None,
        preparation: Preparation | None = None,
        init_params: str = "auto",
        n_init: int | str = "auto",
        warm_start: bool = False,
        algorithm: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
        random_state: Seed = 0,
        checkpoint: FilePath | None = None,
        cache_bytes: int = CACHE_BYTES,
        progress: str | bool = "auto",
        device: str = "cpu",
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep(locals())

    @property
    def active_(self) -> Flags:
        return read_only(in_use(self._weights.counts))

    @property
    def n_active_(self) -> int:
        return int(self.active_.sum())

    @property
    def weight_concentration_prior_(self) -> float:
        return self._weights.prior.concentration

    @property
    def weight_concentration_(self) -> Floats | tuple[Floats, Floats]:
        """The Dirichlet's parameters, or both parameters of the beta of each component's stick."""
        term = self._weights
        own = read_only(term.own)
        return (own, read_only(term.rest)) if term.prior.process else own

    def credible_intervals(self, level: float = 0.95, *, widen: bool = True) -> "xarray.Dataset":
        """Equal-tailed intervals for the weights, means and covariances of the components in use.

        Parameters
        ----------
        level : float, default=0.95
        widen : bool, default=True
            The variational posterior takes each row's component as known, and so is too narrow
            where components overlap. By default the intervals are widened to make up for that,
            which is limited to 1,000 parameters.

        Returns
        -------
        xarray.Dataset
            Shaped like ``params_``, with a last dimension ``bound`` of "lower" and "upper".
        """
        from daskmix.bayes.credible_intervals import credible_intervals

        check_number("level", level, least=1e-9, below=1)
        used = np.flatnonzero(self.active_)
        with single_threaded_blas():
            found = credible_intervals(
                self.fitted_.drop_empty()[0].model, level, TileEngine if widen else None
            )
        params = (
            self.fitted_.params()
            .isel(component=used)
            .expand_dims(bound=["lower", "upper"], axis=-1)
        )
        return params.copy(data=found).assign_attrs(level=level)

    @property
    def _weights(self) -> WeightsTerm:
        return cast(WeightsTerm, self.get_fitted().model.gate)


def estimator_of(fitted: FittedMixture) -> Mixture:
    """The estimator that holds a fit, and has its arguments."""
    kinds = {kind.__name__: kind for kind in (Mixture, GaussianMixture, BayesianGaussianMixture)}
    estimator = kinds[fitted.arguments.estimator](**fitted.arguments.values())
    estimator.fitted_ = fitted
    return cast(Mixture, estimator)


def load(path: FilePath, *, families: Iterable[type[Family]] = ()) -> Mixture:
    """Read a model that ``save`` wrote. It gives the very same predictions.

    Parameters
    ----------
    path : str or path
    families : list of classes, optional
        Any families of your own that the model uses. The file names them, but holds no code.
    """
    return estimator_of(FittedMixture.load(path, families))
