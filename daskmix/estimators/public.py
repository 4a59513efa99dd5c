"""The estimators as Python users get them: with scikit-learn's base classes.

Importing scikit-learn takes longer than most fits, so the command line does without them.
"""

import os
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin, TransformerMixin

from daskmix.core.protocols import Family
from daskmix.estimators import bayesian, gaussian, general
from daskmix.estimators.loading import restored


class Mixture(general.Mixture, TransformerMixin, DensityMixin, BaseEstimator):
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class GaussianMixture(gaussian.GaussianMixture, Mixture):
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


class BayesianGaussianMixture(bayesian.BayesianGaussianMixture, Mixture):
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


def load(path: str | os.PathLike[str], *, families: Iterable[type[Family]] = ()) -> Mixture:
    """Read a model that ``save`` wrote. It gives the very same predictions.

    Parameters
    ----------
    path : str or path
    families : list of classes, optional
        Any families of your own that the model uses. The file names them, but holds no code.
    """
    kinds = Mixture, GaussianMixture, BayesianGaussianMixture
    return cast(Mixture, restored(path, families, kinds))
