"""The estimators, with scikit-learn's names for their arguments and attributes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from daskmix.clustering.linkage import linkage_matrix
from daskmix.clustering.training import combine_fit, mixture_of, with_n_clusters
from daskmix.core.arrays import Columns, Data, FilePath, Flags, Floats, Integers, RowResults, Seed
from daskmix.core.options import check_number
from daskmix.core.protocols import Family, Gate
from daskmix.data.block import Level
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
from daskmix.mixture.merge_tree import MergeTree
from daskmix.model.arguments import (
    CACHE_BYTES,
    Arguments,
    BayesianArguments,
    ClusteringArguments,
    FamilyLike,
    GaussianArguments,
    MixtureArguments,
)
from daskmix.model.file import file_digest
from daskmix.model.fitted import FittedMixture
from daskmix.model.inputs import ModelLike, fitted_mixture
from daskmix.online.updates import Updater, update_once

if TYPE_CHECKING:
    import xarray


class Mixture(BaseMixture):
    """A finite mixture, fitted to all the rows by maximum likelihood.

    Parameters
    ----------
    family : family, str or dict
        The kind of component, such as ``dm.Poisson()`` or ``"poisson"``. A dict from a column's
        name, or a tuple of names, to a family models mixed columns. With a dict, the keys name the
        features. In ``params_``, each dimension then starts with its group's first column, as in
        ``visits_feature``, and so does a parameter that several groups have. A value outside a
        family's support is refused by column and row.
    n_components : int or "auto", default=1
        ``"auto"`` chooses the number for a good density: it splits components for as long as that
        lowers the BIC of a sample of up to 262,144 rows, and ``n_components_`` is the result. For
        the number of groups, use ``MixtureClustering``. In that choice, weights count as repeated
        rows only if they are whole and the features lie on a grid; otherwise their scale does not
        matter. It cannot be combined with labels, ``fixed``, ``component_names`` or starting
        values, or begin a stream. A warm start keeps the number that it has.
    gate : gate, optional
        How the weights depend on covariates. With covariates, the default is ``dm.Logistic()``.
        Without them, ``dm.Dirichlet(...)`` puts a prior on the weights. ``dm.Logistic`` without
        covariates is refused. Covariates cannot be combined with ``dm.Dirichlet`` or with fixed
        weights.
    noise : bool or float, default=False
        Adds a uniform component for outliers, with label K. A number is its hypervolume. With
        ``True``, the hypervolume is mclust's: that of the smaller box around the rows, on the
        columns' axes or on the principal axes. This costs one more pass, and on large data the axes
        come from a sample. For a row with missing values, the box has sides in proportion to the
        columns' ranges. The noise has label K in ``init_labels`` too, is the last column of
        ``predict_proba``, and counts as one parameter.
    fixed : list of str, default=()
        The parameters to fix at their starting values, such as ``["weights", "means"]``. The names
        are those of ``params_``, and ``n_parameters_`` leaves them out. They need a start:
        ``init_labels``, ``warm_start``, or their own ``*_init`` argument. Under ``prior`` or
        ``min_separation``, means and covariances can only be fixed together.
    component_names : list of str, optional
        What all output calls the components, in the order of their numbers. They label ``params_``,
        the summary and the columns of probabilities; ``predict`` still gives numbers. They can be
        set after a fit, with ``rename``.
    preparation : Preparation, optional
        Winsorising, standardising or reduction to principal components, saved with the model.
    min_weight : float, optional
        Components with a smaller share of the rows are dropped. The smallest is dropped first, and
        the fit continues after each change.
    merge_within : float, optional
        Components whose means are closer than this many pooled standard deviations are merged. The
        closest pair is merged first, and the fit continues after each change. ``fixed``,
        ``known_labels`` and ``component_names`` need every component to stay, so they cannot be
        combined with ``min_weight``, ``merge_within`` or a Dirichlet concentration below 1.
    init_params : str, default="auto"
        ``"auto"`` searches. The single starts are ``"kmeans"``, ``"k-means++"``, ``"random"``,
        ``"random_from_data"``, ``"quantile"`` and ``"spectral"``. The first four are
        scikit-learn's, made on a sample in the columns' own units. ``"quantile"`` takes equal
        slices along the first principal axis, and ``"spectral"`` clusters the nearest neighbours of
        2,000 rows. The search does not depend on the columns' units. Above 512 components, it makes
        one start: k-means with extra centres, of which the closest are merged.
    n_init : "auto" or int, default="auto"
        How many starts to try on the sample.
    warm_start : bool, default=False
        Whether ``fit`` goes on from the present parameters. There is then no search, and components
        keep their numbers. Columns are found by name, in any order. The earlier splines and
        preparation are kept, and others are refused. New levels join the model. Known labels must
        be passed again.
    algorithm : {"auto", "em"}, default="auto"
        ``"auto"`` reaches a fixed point of EM on all the rows in the fewest passes. ``"em"`` is
        plain EM, one pass an iteration. ``"em"`` estimates the remaining gain by Aitken's method.
        EM cannot leave a rate or a probability of zero, so ``"auto"`` first raises any in the start
        to a fraction of one row.
    tol : "auto", "loose" or float, default="auto"
        Stop when the total log-likelihood is estimated to be within this many nats of its limit.
        ``"auto"`` is 0.001 for up to 500 parameters. For p parameters beyond that, it grows with
        the cost of a pass to at most p / 100, which leaves them about a seventh of a standard error
        from the maximum. It counts the lightest row as one, so the scale of the weights does not
        matter. ``"loose"`` is 0.01 for each row, which is enough to label them. ``tol_`` is the
        value that was used. ``0`` runs ``max_iter`` iterations.
    max_iter : int, default=1000
        ``0`` gives the start itself, with its log-likelihood.
    max_time : float, optional
        Seconds after which ``fit`` returns the best model so far, with ``converged_`` false. It
        finishes the step that it is taking, and always makes the passes that summarise the data and
        give the log-likelihood. A fit that is cut short depends on the speed of the machine.
    random_state : int, random generator or None, default=0
    checkpoint : path, optional
        A folder in which the fit saves its state, and from which the same fit resumes. So does a
        call of ``partial_fit`` that cuts its input into several batches. A fit resumes only with
        the same data, settings, seed and warm start; ``progress``, ``verbose``,
        ``verbose_interval``, ``cache_bytes`` and ``device`` may differ. If you change the code of
        your own family, delete its checkpoint. Only the main program needs to see the folder, and
        one that cannot be written is an error before the first pass. Checkpoints of other fits stay
        until you delete them. While the fit runs, it handles SIGTERM, SIGHUP, SIGUSR1 and SIGUSR2
        if they have no handler. SIGKILL loses the pass under way, and at most a second of earlier
        ones. The folder may not lie within the input.
    cache_bytes : int, default=256_000_000
        How much decoded data each process may keep between passes. A GPU keeps as much as it has
        room for, unless this is 0. Nothing is kept unless this is at least a quarter of what the
        process reads.
    progress : "auto", "bar", "log" or bool, default="auto"
        ``"auto"`` shows long work as a bar in a terminal or notebook, and as lines elsewhere. Work
        is long after two seconds. Lines go to standard error.
    device : {"cpu", "cuda"}, default="cpu"
        Where to work on rows that are on the host or stored. CuPy input always uses its GPU.
        Without a GPU, ``fit`` refuses ``"cuda"``, whereas prediction and scoring use the CPU. The
        Gaussian kernels use tensor cores, from compute capability 8.0, for up to 64 features and
        256 components. Other cases use slower CuPy calls. Results match the CPU's to about 1e-9,
        and repeat exactly on one model of GPU with one memory limit. Covariates are encoded on the
        CPU, and small arrays on the host are predicted there. A NumPy array that is sent more than
        once is page-locked until the fit ends. On a cluster, a Dask array's chunks are sent on
        every pass.
    verbose : int, default=0
        As in scikit-learn: 1 prints the iterations of ``fit``, and 2 adds their times and gains.
    verbose_interval : int, default=10
        How many iterations there are to a printed line.

    Attributes
    ----------
    params_ : xarray.Dataset
        Every parameter, with a leading ``component`` dimension. Each is an attribute too, such as
        ``weights_``, ``means_``, ``rates_`` or ``gate_coefficients_``. Each access gives a new
        Dataset, whose arrays are read-only. ``covariances`` is always (K, d, d) here.
    log_likelihood_ : float
        The total over all rows at these parameters, without any penalty.
    n_samples_ : float
        The sum of the weights of the rows used.
    n_skipped_ : int
        The number of other rows.
    n_components_, n_parameters_, n_iter_ : int
    n_passes_ : int
        The first pass and every E-step over all the rows. Models that share a pass count once. On
        data no larger than the search's sample (8,192 rows or more), the search's steps count too.
    converged_ : bool
    tol_ : float
        The tolerance in nats.
    history_ : ndarray of shape (n_iter_,)
    lower_bound_ : float
        The mean log-likelihood at the end.
    lower_bounds_ : ndarray of shape (n_iter_,)
        The mean log-likelihood after each iteration.
    degenerate_ : ndarray of shape (K,)
        Whether each component is empty, or owes its width to a limit and not to its rows. A column
        that is constant, redundant or a flag sets nothing here. The search restarts an empty
        component, but one from a start of yours stays.
    gate_coefficients_ : ndarray of shape (K, q)
        With covariates: log odds against component 0, in the covariates' own units. The first
        column is the intercept, and ``params_.covariate`` names them all.
    noise_weight_, hypervolume_ : float
        With ``noise``. ``weights_`` then sums to ``1 - noise_weight_``.
    noise_gate_coefficients_ : ndarray of shape (q,)
        With ``noise`` and covariates: the noise's row of the gate.
    anomaly_threshold_, anomaly_rate_ : float
        After ``fit_threshold``.
    preparation_
        With ``preparation``: its ``restore(values)`` converts prepared values to the input's units.

    Notes
    -----
    The attributes are read-only. ``from_parameters`` makes a model with parameters of your own.

    Components are numbered by the mean of the first feature, unless you give the start. A model
    with more parameters than rows gives a warning. In a notebook, a fitted model shows its summary;
    ``sklearn.set_config(display="text")`` turns that off.
    """

    _arguments_class: ClassVar[type[Arguments]] = MixtureArguments

    def __init__(
        self,
        family: FamilyLike,
        n_components: int | str = 1,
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
        tol: float | str = "auto",
        max_iter: int = 1000,
        max_time: float | None = None,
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
        levels: Mapping[str, Sequence[Level]] | None = None,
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

        Notes
        -----
        Parameters that describe no distribution, or that break ``covariance_type``, are refused.
        The model has no ``log_likelihood_`` or ``n_samples_``. Where ``partial_fit`` and
        ``dm.drift`` need the rows of a fit, 4,096 simulated rows stand in.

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
            Any input that ``fit`` takes, with any number of rows. An empty batch changes nothing. A
            bad one raises ``DataError`` and leaves the model as it was.
        y : ignored
        features, feature_dims : optional
            As for ``fit``. They are remembered.
        covariates, sample_weight, **inputs : optional
            As for ``fit``. Names are remembered.
        known_labels : name in X, or array of shape (rows,), optional
            As for ``fit``. They apply to this batch alone. Text follows ``component_names``;
            without names, each new label takes the next number.
        init_labels : name in X, or array of shape (rows,), optional
            As for ``fit``. Only the batch that begins a stream uses them.
        forgetting : float, optional
            A half-life: a row counts half once this many more have come. It is remembered, and
            ``math.inf`` ends it. By default nothing is forgotten. Weights count as rows.
        batch_rows : int, optional
            Take ``X`` in batches of at most this many rows. By default it is one batch, or with
            ``forgetting`` as many as it needs for four to a half-life. The default batch has at
            least 1,024 rows.

        Notes
        -----
        The first batch settles the family and the number of components, so ``min_weight`` and
        ``merge_within`` cannot begin a stream. A group that appears late takes a spare component,
        or one freed by a merge. A level that appears late joins in sorted order, and may become the
        gate's baseline. A column that is constant at first is fitted once it varies. If the first
        rows misjudge a preparation or a spline's knots, they are set again at the next search, and
        the parameters are then in the new units. With ``fixed`` there is no search, and a fixed
        categorical feature takes no new level.

        After ``fit``, or after loading a model without its rows, simulated rows stand in for the
        sample, and the preparation stays as it is. The sample has about 16,000 to 33,000 rows, and
        for large models up to 40 for each parameter or 16 MB.

        ``n_samples_`` and ``log_likelihood_`` cover the rows so far, less what is forgotten. The
        latter is an estimate. ``n_iter_`` counts batches, ``history_`` holds the last 100 values,
        and ``converged_`` is false.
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
        ``"VVE"`` reaches the true maximum, which can be higher than the fit that mclust 6.0.0
        reports. The structure holds exactly under every kind of regularisation.
    reg_covar : "auto" or float, default="auto"
        ``"auto"`` bounds the likelihood in the columns' own units, and moves no regular maximum. No
        component is narrower than the rounding of its values, and a weak prior holds one that has
        too few rows. The other families have the same limits. A number is added to the diagonal
        instead, as in scikit-learn, so ``0`` is exact maximum likelihood.
    min_eigenvalue : float, optional
        A floor under every eigenvalue of every covariance.
    prior : "default" or ConjugatePrior, optional
        Gives the maximum a posteriori fit. ``"default"`` is mclust's prior. ``log_likelihood_`` and
        the criteria use the plain likelihood at the posterior mode.
    min_separation : float, optional
        For one feature: keeps neighbouring means this many pooled standard deviations apart. The
        pooled variance is the average under the mixture's weights. If the data hold fewer such
        groups than components, the spare ones end with almost no weight. It excludes ``prior``.
    dtype : {"float64", "float32"}, default="float64"
        The arithmetic on rows. ``"float32"`` is quicker on wide data, with five or six digits. Rows
        are centred and scaled in float64 first, and sums of more than about a thousand terms are
        added in float64. A log density is good to about 1e-7 (d + r), where r is the distance
        between the components in standard deviations, and a diagonal variance to 2e-5 of itself.
        The fit stops when the likelihood cannot tell steps apart: about 0.02 short on a million
        rows of 32 features. Missing values, rows 100,000 standard deviations out, components 300
        apart and GPUs use float64.
    weights_init : array of shape (K,), optional
    means_init : array of shape (K, d), optional
    precisions_init : array shaped like ``precisions_``, optional
        A start, whose numbering is kept. What is not given comes from the rows nearest each mean.

    Attributes
    ----------
    means_ : ndarray of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        (K, d) if diag, (K,) if spherical, (d, d) if tied, and otherwise (K, d, d).

    Notes
    -----
    With full covariances, each pattern of missing values is factored separately if rows lack many
    values, or there are over 63 features or nearly redundant ones. That is slower, though nested
    patterns share the work. EM also needs more iterations as more information is missing.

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
        n_components: int | str = 1,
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
        tol: float | str = "auto",
        max_iter: int = 1000,
        max_time: float | None = None,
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

        Notes
        -----
        The limits are those of ``Mixture.from_parameters``.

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
    in ``Mixture``. Covariates, noise, fixed parameters and ``partial_fit`` are not supported.

    Parameters
    ----------
    n_components : int or "auto", default=1
        The most that may be used. ``"auto"`` takes the number that ``GaussianMixture`` chooses.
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
        The scatter that the prior adds. By default, the covariance of the data. With too few rows,
        only its diagonal is used. The summary says when the priors double a variance, and ``fit``
        warns at ten times.
    reg_covar : "auto" or float, default="auto"
        ``"auto"`` adds nothing, except to a constant or redundant column. A number is added to
        the diagonal as in scikit-learn, and the bound may then fall slightly.
    algorithm : {"auto", "em"}, default="auto"
        ``"em"`` is plain coordinate ascent on all the rows. With a named ``init_params``, it also
        makes no merge or delete moves.
    tol : "auto" or float, default="auto"
        Stop when the total bound is estimated to be within this many nats of its limit.

    Attributes
    ----------
    active_ : ndarray of shape (K,)
        Whether each component is in use: it holds at least half a row. Those in use come first, in
        order of their means, unless you gave the start.
    n_active_ : int
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : ndarray
    weight_concentration_, mean_precision_, degrees_of_freedom_ : ndarray
        The posterior, as in scikit-learn. Each prior is an attribute too, such as ``mean_prior_``.
    lower_bound_ : float
        The evidence lower bound of all the rows, with the constants that scikit-learn leaves out.
        Compare it only between fits of one ``covariance_type``.
    lower_bounds_, history_ : ndarray of shape (n_iter_,)
        The bound after each iteration.
    log_likelihood_ : float
        The sum of ``score_samples``, which as in scikit-learn uses expected log densities.

    Notes
    -----
    Weights are frequencies: if they sum to 1, the data count as one row and the prior dominates. As
    in scikit-learn, an empty component keeps the prior's wide shape and a tiny weight, so
    ``predict`` can give its number to a far outlier and ``sample`` sometimes draws from it.
    Summaries and plots leave it out. ``standard_errors`` is refused; use ``credible_intervals``.

    The stick of a Dirichlet process is broken for the largest component first. No merge, delete or
    split moves are made from ``init_labels``, ``known_labels`` or a warm start. With
    ``init_labels``, ``algorithm="em"`` and the same ``reg_covar``, each iteration is
    scikit-learn's.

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
        n_components: int | str = 1,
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
        tol: float | str = "auto",
        max_iter: int = 1000,
        max_time: float | None = None,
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
            which is limited to 1,000 parameters. The widening is measured on complete simulated
            rows, and makes no allowance for missing values.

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


@Mixture.register
class MixtureClustering(ClusterMixin, BaseMixture):
    """Finds clusters of any shape, and their number, by joining the components of a mixture.

    Two groups of components are one cluster unless the rows between them thin out to under 60% of
    the density of the lower peak. ``predict``, ``predict_proba``, the summary and the plots are by
    cluster. The arguments not listed here are described in ``Mixture``.

    Parameters
    ----------
    family : family, str or dict, default="gaussian"
        The kind of component. If the rows are few for the features and ``n_components`` is
        ``"auto"``, the name ``"gaussian"`` also chooses the covariance type. ``dm.Gaussian()``
        always has full covariances.
    n_clusters : int or "auto", default="auto"
        Where to cut the tree. ``cut`` gives another number without a refit.
    n_components : int or "auto", default="auto"
        ``"auto"`` takes as many as the shapes of the clusters need, judging by 32,768 rows, and at
        least ``n_clusters``. To find clusters with under about 0.1% of the rows, give a number.
    tol : "loose", "auto" or float, default="loose"
        Labels need less precision than parameters do. With ``"loose"``, ``converged_`` promises
        only that a step gains under 0.01 for each row, and many more steps may gain several times
        that. For standard errors, or to compare likelihoods, use ``"auto"``.
    warm_start : bool, default=False
        Whether ``fit`` goes on from the present parameters. Each component stays in its cluster,
        so the clusters keep their numbers and names.

    Attributes
    ----------
    n_clusters_ : int
    clusters_ : ndarray of shape (K,)
        Each component's cluster. Clusters are numbered in the order of their first components.
    mixture_ : Mixture
        The mixture, whose predictions are by component.
    weights_ : ndarray of shape (n_clusters_,)
        Each cluster's share of the rows. The other parameters, and ``params_``, are by component.
    linkage_ : ndarray of shape (K - 1, 4)
        The merges of the components, as in ``scipy.cluster.hierarchy``. A height is the depth of a
        valley, from 0 for none to 1 for an empty gap. ``dm.plot.tree`` draws them.
    labels_ : ndarray of shape (rows,)
        Each row's cluster, if ``fit`` was given a NumPy array, a list or a pandas object. It is not
        saved. For other input, use ``predict``.

    Notes
    -----
    Clusters are told apart by their features alone; covariates explain their shares. Any noise is
    no cluster, and has the label ``n_clusters_``. A cluster needs about three times as many rows as
    there are features. Two Gaussian groups less than about 3 standard deviations apart are one
    cluster; to separate such groups, give ``n_clusters``.

    Examples
    --------
    >>> import numpy as np, daskmix as dm
    >>> x = np.random.default_rng(0).lognormal(0, 0.5, (2, 2000)) + [[0], [8]]
    >>> model = dm.MixtureClustering().fit(x.ravel())
    >>> model.n_clusters_, model.predict([1, 3, 9])
    (2, array([0, 0, 1]))
    """

    _arguments_class = ClusteringArguments
    n_clusters_: int

    def __init__(
        self,
        family: FamilyLike = "gaussian",
        n_clusters: int | str = "auto",
        *,
        n_components: int | str = "auto",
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
        tol: float | str = "loose",
        max_iter: int = 1000,
        max_time: float | None = None,
        random_state: Seed = 0,
        checkpoint: FilePath | None = None,
        cache_bytes: int = CACHE_BYTES,
        progress: str | bool = "auto",
        device: str = "cpu",
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._keep(locals())

    def fit(
        self,
        X: Data,
        y: object = None,
        *,
        features: Columns = None,
        feature_dims: Columns = None,
        covariates: Columns = None,
        sample_weight: Columns = None,
        **inputs: Columns,
    ) -> Self:
        """Fit the mixture, and join its components. The arguments are those of ``Mixture.fit``."""
        inputs["covariates"] = covariates
        super().fit(
            X, features=features, feature_dims=feature_dims, sample_weight=sample_weight, **inputs
        )
        if type(X) in (np.ndarray, list) or type(X).__module__.startswith("pandas"):
            self.labels_ = np.asarray(self.predict(X, **self._for_prediction(inputs)))
        return self

    def fit_predict(self, X: Data, y: object = None, **fit_args: Columns) -> RowResults:
        """Fit the model, and label the same rows."""
        self.fit(X, **fit_args)
        if type(X) is np.ndarray:
            return self.labels_
        return self.predict(X, **self._for_prediction(fit_args))

    def cut(self, n_clusters: int | str) -> Self:
        """A copy with another number of clusters, from the same tree. It reads no rows.

        Parameters
        ----------
        n_clusters : int or "auto"
            At most ``n_components_``.
        """
        fitted = with_n_clusters(fitted_mixture(self), n_clusters)
        return self.copy_with(fitted.with_arguments(n_clusters=n_clusters))

    @property
    def mixture_(self) -> Mixture:
        return estimator_of(mixture_of(fitted_mixture(self)))

    @property
    def clusters_(self) -> Integers:
        return read_only(self.get_fitted().grouping.of_component[: self.n_components_])

    @property
    def weights_(self) -> Floats:
        return read_only(self.get_fitted().grouping.shares[: self.n_clusters_])

    @property
    def linkage_(self) -> Floats:
        return read_only(linkage_matrix(cast(MergeTree, self.get_fitted().tree)))

    def _forget_use(self) -> None:
        super()._forget_use()
        self.__dict__.pop("labels_", None)


def combine(
    model: ModelLike,
    X: Data,
    n_clusters: int | str = "auto",
    *,
    covariates: Columns = None,
    sample_weight: Columns = None,
    **inputs: Columns,
) -> MixtureClustering:
    """Join the components of a fitted mixture into clusters, in one pass over the rows.

    Parameters
    ----------
    model : fitted estimator, or the path of a model file
        It is left as it is. Of a ``BayesianGaussianMixture``, the components in use are taken.
    X : path, URL, array or table
        The rows that it was fitted to, or others like them.
    n_clusters : int or "auto", default="auto"
    covariates, sample_weight, **inputs : optional
        As for ``score``.

    Examples
    --------
    >>> import numpy as np, daskmix as dm
    >>> x = (np.random.default_rng(0).lognormal(0, 0.5, (2, 2000)) + [[0], [8]]).ravel()
    >>> dm.combine(dm.GaussianMixture(6).fit(x), x).clusters_
    array([0, 0, 0, 1, 1, 1])
    """
    fitted = combine_fit(fitted_mixture(model), X, n_clusters, covariates, sample_weight, **inputs)
    return cast(MixtureClustering, estimator_of(fitted))


def estimator_of(fitted: FittedMixture) -> Mixture:
    """The estimator that holds a fit, and has its arguments."""
    kinds = Mixture, MixtureClustering, GaussianMixture, BayesianGaussianMixture
    kind = {each.__name__: each for each in kinds}[fitted.arguments.estimator]
    estimator = kind(**fitted.arguments.values())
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
    # The digest is taken first, so that a change in between cannot be missed.
    digests = {Path(os.path.realpath(Path(path).expanduser())): file_digest(path)}
    estimator = estimator_of(FittedMixture.load(path, families))
    estimator._file_digests = digests
    return estimator
