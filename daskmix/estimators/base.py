"""What all the estimators share."""

import threading
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from operator import attrgetter, is_
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, DensityMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from daskmix.bayes.training import specification_for
from daskmix.core.arrays import Columns, Data, FilePath, Flags, Floats, Integers, RowResults, Seed
from daskmix.core.atomic import destination, exclusive
from daskmix.core.errors import DataError
from daskmix.core.options import check_number
from daskmix.data.source import Roles
from daskmix.estimators.attributes import REMEDY, read_only, usual_attributes
from daskmix.fitting.specification import warn_of_problems
from daskmix.model.arguments import USAGE_ARGUMENTS, Arguments, seed_from
from daskmix.model.file import file_digest
from daskmix.model.fit_result import NewNames
from daskmix.model.fitted import FittedMixture
from daskmix.model.inputs import Estimator
from daskmix.model.tables import as_html, component_table, pair_table

if TYPE_CHECKING:
    import pandas
    import xarray

Unseen = Literal["error", "missing"]
_COUNTING = threading.Lock()


class BaseMixture(TransformerMixin, DensityMixin, BaseEstimator, Estimator):
    """Holds the constructor's arguments and a ``FittedMixture``, which does the work.

    Results for each row are lazy for lazy or stored input, and eager for eager input. They keep
    the input's index or coordinates. A row with no data gets label -1 and NaN. ``covariates``,
    ``sample_weight`` and per-row ``inputs`` are needed only if ``fit`` was given them as arrays.
    A level that the fit did not see is an error, or with ``unseen="missing"`` a missing value.
    A row that lacks a covariate is then scored too, with weights averaged over that covariate.
    """

    _arguments_class: ClassVar[type[Arguments]]
    _file_digests: Mapping[Path, str | None] = {}
    """What each model file held when this estimator last loaded or saved it."""

    fitted_: FittedMixture
    log_likelihood_: float
    n_samples_: float
    n_skipped_: int
    n_components_: int
    n_features_in_: int
    n_iter_: int
    n_passes_: int
    converged_: bool

    def fit(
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
        **inputs: Columns,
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
            Columns without names are ``x0``, ``x1``, ..., and can also be chosen by position.
        feature_dims : str or list of str, optional
            The dimensions of a cube that hold features. All others index rows. For a plain array,
            axis numbers.
        covariates : names in X, or arrays aligned with its rows, optional
            What the weights depend on: numbers, categories or times. A name may be wrapped in
            ``dm.Spline`` or ``dm.Periodic``. Names are remembered for prediction, but arrays must
            be passed again. Arrays are aligned by position, and DataArrays by dimension. A pandas
            input with the same labels in another order is refused, and so is an array beside a
            shuffled Dask DataFrame. Unnamed covariates are ``z0``, ``z1``, ...
        sample_weight : name in X, or array of shape (rows,), optional
            Frequencies: a weight of 2 is the same as a repeated row.
        init_labels : name in X, or array of shape (rows,), optional
            Start with one M-step from this partition, and keep its numbering. -1 is unknown. They
            cannot be combined with ``means_init``, ``weights_init`` or ``precisions_init``.
        known_labels : name in X, or array of shape (rows,), optional
            Fixes rows in a component, given by its number or name. -1 or a missing value is
            unknown. Other text is numbered in sorted order. Some components may have no labelled
            row. ``log_likelihood_`` counts a labelled row jointly with its component. Prediction
            ignores the labels.
        **inputs : names in X, or arrays aligned with its rows
            The per-row inputs that the family or the gate declares, such as an exposure.
        """
        inputs |= {"init_labels": init_labels, "known_labels": known_labels}
        roles = Roles(features, feature_dims, covariates, sample_weight, inputs)
        arguments = self.get_arguments()
        previous = self.__dict__.get("fitted_") if arguments.warm_start else None
        self.fitted_ = specification_for(arguments).fit(X, roles, previous)
        self._forget_use()
        warn_of_problems(self.fitted_, roles)
        return self

    def fit_predict(self, X: Data, y: object = None, **fit_args: Columns) -> RowResults:
        """Fit the model, and label the same rows."""
        return self.fit(X, **fit_args).predict(X, **self._for_prediction(fit_args))

    def predict(
        self, X: Data, *, covariates: Columns = None, unseen: Unseen = "error", **inputs: Columns
    ) -> RowResults:
        """The most probable component or cluster of each row: (rows,) integers.

        A row with no features, or with a missing covariate or predictor, gets -1. As in every
        method that takes rows, ``covariates`` and ``**inputs`` (the per-row inputs that the family
        or the gate declares) are needed only if ``fit`` was given them as arrays. A level that the
        fit did not see is an error, unless ``unseen="missing"`` makes it a missing value.
        """
        return self._applying(unseen).predict(X, covariates, "label", **inputs)

    def predict_proba(
        self, X: Data, *, covariates: Columns = None, unseen: Unseen = "error", **inputs: Columns
    ) -> RowResults:
        """The probability of each component or cluster for each row: (rows, K)."""
        return self._applying(unseen).predict(X, covariates, "probability", **inputs)

    def predict_top(
        self,
        X: Data,
        k: int,
        *,
        covariates: Columns = None,
        unseen: Unseen = "error",
        **inputs: Columns,
    ) -> tuple[RowResults, RowResults]:
        """The ``k`` most probable components or clusters of each row, and their probabilities.

        Returns
        -------
        labels, probabilities : (rows, k)
            The most probable comes first. Labelled columns are the ranks, from 1. The probabilities
            of all the components are held for only a few rows at a time.
        """
        return self._applying(unseen).predict_top(X, k, covariates, **inputs)

    def fit_threshold(
        self,
        X: Data,
        rate: float = 0.01,
        *,
        covariates: Columns = None,
        sample_weight: Columns = None,
        unseen: Unseen = "error",
        **inputs: Columns,
    ) -> Self:
        """Set ``anomaly_threshold_``, the log density below which ``predict_anomaly`` flags a row.

        It takes one pass, and is saved with the model. A later fit or update removes it.

        Parameters
        ----------
        X : path, URL, array or table
            Ordinary rows that the model was not fitted to, at least ``1 / rate - 1`` of them.
        rate : float, default=0.01
            The chance that a new row like these is flagged. It is lower, with a warning, if many
            rows have the same density, as they may with counts or categories.
        covariates, sample_weight, **inputs : optional
            As for ``score``.
        unseen : {"error", "missing"}, default="error"
            As for ``predict``. Give what the predictions will use, so that the same rows count.

        Notes
        -----
        The density is that of ``score_samples`` less any noise component, under which all far rows
        would tie. A row with missing values is judged by the density of its other features, on
        the same threshold, so the rate holds for rows with as many missing values as ``X`` has.
        """
        fitted = self.get_fitted()
        self.fitted_ = fitted.with_threshold(X, rate, covariates, sample_weight, unseen, **inputs)
        return self

    def predict_anomaly(
        self, X: Data, *, covariates: Columns = None, unseen: Unseen = "error", **inputs: Columns
    ) -> RowResults:
        """Whether each row is below the threshold that ``fit_threshold`` set: (rows,) booleans.

        A row that cannot be scored is not flagged.
        """
        return self._applying(unseen).predict(X, covariates, "anomaly", **inputs)

    def rename(self, names: NewNames) -> Self:
        """Name the components, or the clusters of a model that has them. Numbers stay as they are.

        The names label probabilities, tables and plots. Saving and warm starts keep them.

        Parameters
        ----------
        names : list of str, dict or None
            A name for each; or new names by present name or number, as in ``{0: "on time"}``; or
            None to remove the names. Any noise is always called "noise".
        """
        renamed = self.get_fitted().with_names(names)
        if renamed.tree is None:
            self.component_names = renamed.arguments.component_names
        self.fitted_ = renamed
        return self

    def score_samples(
        self, X: Data, *, covariates: Columns = None, unseen: Unseen = "error", **inputs: Columns
    ) -> RowResults:
        """The log density of each row, given its covariates: (rows,). Low values are anomalies."""
        return self._applying(unseen).predict(X, covariates, "log_density", **inputs)

    def uncertainty(
        self, X: Data, *, covariates: Columns = None, unseen: Unseen = "error", **inputs: Columns
    ) -> RowResults:
        """One minus the probability of each row's most probable component: (rows,)."""
        return self._applying(unseen).predict(X, covariates, "uncertainty", **inputs)

    def impute(
        self, X: Data, *, covariates: Columns = None, unseen: Unseen = "error", **inputs: Columns
    ) -> RowResults:
        """The features, with each missing value replaced by its mean given the rest of its row.

        They keep their own units and, for a cube, their own dimensions.

        Notes
        -----
        Observed values are untouched, even those that winsorising clips. A row with no features or
        with a missing covariate comes back as it was. Models with a categorical column are refused.
        """
        return self._applying(unseen).impute(X, covariates=covariates, **inputs)

    def predict_weights(
        self, covariates: Columns, *, over: Data = None, unseen: Unseen = "error"
    ) -> RowResults:
        """The components' weights at the given covariates, before any feature is seen: (rows, K).

        Parameters
        ----------
        covariates : table, array or dict
            Covariates of the fit. The weights are averaged over those that a table or dict leaves
            out, by their distribution in all the training rows, whatever the given values are.
            The model holds a summary of that distribution. Models from version 0.1.0, and streams
            that were saved without their rows, lack it and need ``over``.
        over : path, URL, table or dict, optional
            Rows to average over instead. Beyond 65,536, a uniform sample of that many is used.
            They count by the fit's column of weights, if they have it.
        unseen : {"error", "missing"}, default="error"
            With ``"missing"``, a covariate is also averaged over in the rows where it is missing
            or has a new level.
        """
        return self._applying(unseen).predict_weights(covariates, over)

    def score(
        self,
        X: Data,
        y: object = None,
        *,
        covariates: Columns = None,
        sample_weight: Columns = None,
        unseen: Unseen = "error",
        **inputs: Columns,
    ) -> float:
        """The mean log-likelihood of the rows."""
        return self._applying(unseen).score(X, covariates, sample_weight, **inputs)

    def aic(
        self,
        X: Data,
        *,
        covariates: Columns = None,
        sample_weight: Columns = None,
        unseen: Unseen = "error",
        **inputs: Columns,
    ) -> float:
        """Akaike's information criterion. Lower is better."""
        return self._applying(unseen).criterion("aic", X, covariates, sample_weight, **inputs)

    def bic(
        self,
        X: Data,
        *,
        covariates: Columns = None,
        sample_weight: Columns = None,
        unseen: Unseen = "error",
        **inputs: Columns,
    ) -> float:
        """The Bayesian information criterion. Lower is better."""
        return self._applying(unseen).criterion("bic", X, covariates, sample_weight, **inputs)

    def icl(
        self,
        X: Data,
        *,
        covariates: Columns = None,
        sample_weight: Columns = None,
        unseen: Unseen = "error",
        **inputs: Columns,
    ) -> float:
        """The integrated completed likelihood: BIC with a charge for overlap. Lower is better.

        It is BIC less twice the log probability of the most probable labels.
        """
        return self._applying(unseen).criterion("icl", X, covariates, sample_weight, **inputs)

    def sample(
        self, n_samples: int | None = None, *, covariates: Columns = None, random_state: Seed = None
    ) -> tuple[RowResults, Integers]:
        """Draw random rows, in the input's own units.

        Parameters
        ----------
        n_samples : int, optional
            How many. By default one, or one for each row of ``covariates``.
        covariates : table, array or dict, optional
            One row for each draw, or one for all. Without them, the weights are ``weights_``. A
            table or dict may hold a regression's predictors too. Predictors that it lacks are drawn
            independently: normal with the data's mean and variance, or evenly over the levels.
        random_state : int or random generator, optional
            A seed gives the same rows every time. By default, each call continues one stream from
            the estimator's ``random_state``, which ``fit`` and ``dm.load`` start again.

        Returns
        -------
        X : ndarray of shape (n_samples, d)
            A DataFrame if the model has predictors or categorical features, and named columns.
        labels : ndarray of shape (n_samples,)
        """
        fitted = self.get_fitted()
        seed = (
            self._next_seed(fitted.arguments.random_state) if random_state is None else random_state
        )
        return fitted.sample(n_samples, covariates=covariates, random_state=seed)

    def standard_errors(
        self,
        X: Data,
        *,
        kind: str = "observed",
        covariates: Columns = None,
        sample_weight: Columns = None,
        known_labels: Columns = None,
        **inputs: Columns,
    ) -> "xarray.Dataset":
        """The standard error of every parameter, in one pass over the rows, or at most two.

        Parameters
        ----------
        X : path, URL, array or table
            The rows that the model was fitted to. A warning says if they do not have the fit's
            log-likelihood, or if the fit is more than 0.1 below its maximum. After ``partial_fit``,
            only the second is checked.
        kind : {"observed", "outer_product", "sandwich"}, default="observed"
            The inverse of the observed information; that of the outer product of the rows' scores;
            or the sandwich of the two, which holds even if the family is wrong. ``"outer_product"``
            needs more rows than parameters.
        covariates, sample_weight, known_labels, **inputs : optional
            As in ``fit``. They are needed only if it was given them as arrays.

        Returns
        -------
        xarray.Dataset
            Shaped like ``params_``, with 0 for fixed parameters and the gate's baseline. One that
            is on a boundary or not identified has NaN; a warning and ``attrs["reasons"]`` say why.
            If a family's density has a corner, as Laplace's does, ``"sandwich"`` gives only NaN.

        Notes
        -----
        Errors are in the units of ``params_``, and take any preparation and hypervolume as given.
        Row weights are frequencies, so survey weights do not give design-based errors. With
        covariates, the error of a weight includes the sampling of the covariates.

        A parameter is on a boundary if a weight, probability, rate or noise variance is at zero or
        heading there; a component is empty or on a floor; a column is constant; ``df``,
        ``min_eigenvalue`` or ``min_separation`` is at its limit; or, with ``l2=0``, a covariate
        separates the components. The other errors treat it as known. A parameter is not identified
        if other values fit equally well, as with collinear predictors or too many factors, or if
        the fit is not at a maximum.

        The limit is 2,500 parameters. A shared one counts in each component, and a covariance
        structure counts as ``full`` or ``diag``. That allows 10 full covariances in 20 dimensions,
        or 10 diagonal ones in 120, where each partial sum takes up to 100 MB. The work is done on
        the CPU, and grows with the overlap. A second pass is made only if some direction has almost
        no information, or to find the text of a loaded model's known labels.
        """
        from daskmix.uncertainty.standard_errors import uncertainty_of

        fitted, inputs = self.get_fitted(), inputs | {"known_labels": known_labels}
        uncertainty = uncertainty_of(fitted, X, kind, covariates, sample_weight, **inputs)
        return uncertainty.standard_errors()

    def confidence_intervals(
        self,
        X: Data,
        level: float = 0.95,
        *,
        kind: str = "observed",
        covariates: Columns = None,
        sample_weight: Columns = None,
        known_labels: Columns = None,
        **inputs: Columns,
    ) -> "xarray.Dataset":
        """Wald intervals, taken in logs for positive parameters, and log odds for proportions.

        Parameters
        ----------
        X : path, URL, array or table
            The rows that the model was fitted to.
        level : float, default=0.95
            The chance that each interval holds its parameter.
        kind : {"observed", "outer_product", "sandwich"}, default="observed"
            As in ``standard_errors``.
        covariates, sample_weight, known_labels, **inputs : optional
            As in ``standard_errors``.

        Returns
        -------
        xarray.Dataset
            Shaped like ``params_``, with a last dimension ``bound`` of "lower" and "upper".
        """
        from daskmix.uncertainty.standard_errors import uncertainty_of

        check_number("level", level, least=1e-9, below=1)
        fitted, inputs = self.get_fitted(), inputs | {"known_labels": known_labels}
        return uncertainty_of(fitted, X, kind, covariates, sample_weight, **inputs).intervals(level)

    def summary(self) -> str:
        """The fit and its components, as text to print."""
        return self.get_fitted().summary()

    def component_table(self) -> "pandas.DataFrame":
        """The summary's figures for each component, and then for any noise.

        Returns
        -------
        DataFrame
            ``share``, ``rows``, the family's own figures (such as ``"x mean"`` and ``"x sd"``,
            which are NaN for the noise) and ``degenerate``. A model with clusters has a row for
            each cluster, with each feature's mean and standard deviation or its levels' shares.
        """
        used, grouping = self.get_fitted().for_display()
        return component_table(used, grouping.labels)

    def pair_table(self) -> "pandas.DataFrame":
        """The summary's figures for every pair of components, those that overlap most first.

        Returns
        -------
        DataFrame
            ``first``, ``second``
                The components, or the clusters of a model that has them. Noise is left out.
            ``overlap``
                The area under both densities: 1 if they are the same, and 0 if they never meet.
            ``confusion``
                The share of the two components' rows that are more probable in the other one.
            ``distance``
                Between the means, each numeric feature in the pair's pooled standard deviations.
            ``feature``
                The numeric feature that tells the two apart best.
            ``gap``, ``variance_ratio``
                On it, the second's mean less the first's, and its variance over the first's.

            The last four are absent if every feature is categorical.

        Notes
        -----
        With one feature, overlaps are integrated. With more, they come from up to 8,192 seeded
        draws of each component and have a standard error below 0.004 (for the largest models, 256
        draws and 0.022). A regression's means are taken at the mean of the predictors, so crossing
        lines can have a gap of 0 and still little overlap.
        """
        used, grouping = self.get_fitted().for_display()
        return pair_table(used, grouping.labels)

    def save(self, path: FilePath, *, rows: bool = True) -> None:
        """Write the model as JSON, for ``dm.load``. A save that fails leaves any old file whole.

        Parameters
        ----------
        path : str or path
            The model file, which never holds rows of the data.
        rows : bool, default=True
            After ``partial_fit``, whether to write the stream's sample of rows beside it, as
            ``<path>.<digest>.private-rows``, which only its owner can read. With that file a
            reloaded stream gives bit-for-bit the same results. Without it, random rows of the
            model stand in.

        Raises
        ------
        DataError
            If the path is, or lies within, a file or folder that the model was fitted to. Also if
            this model is a stream that was loaded from the file or saved to it, and something else
            has replaced the file since: that update would be lost.

        Notes
        -----
        A subclass of your own is saved, and loads, as the built-in estimator that it extends. The
        mean of a component with a single row is that row.
        """
        fitted = replace(self.get_fitted(), arguments=self.get_arguments())
        with exclusive(file := destination(path)):
            seen = self._file_digests.get(file)
            if fitted.stream is not None and seen and file_digest(file) not in (seen, None):
                raise DataError(
                    f"{path} has changed since this stream was loaded from it or saved to it, and "
                    "saving would lose that update; load it again and repeat partial_fit, or save "
                    "to another path. To replace it on purpose, delete it first"
                )
            fitted.save(path, rows=rows)
            self._file_digests = {**self._file_digests, file: file_digest(file)}

    def transform(
        self, X: Data, *, covariates: Columns = None, unseen: Unseen = "error", **inputs: Columns
    ) -> RowResults:
        """The same as ``predict_proba``, for use in a ``Pipeline``."""
        return self.predict_proba(X, covariates=covariates, unseen=unseen, **inputs)

    def fit_transform(self, X: Data, y: object = None, **fit_args: Columns) -> RowResults:
        """Fit the model, and give the same rows' probabilities."""
        return self.fit(X, **fit_args).transform(X, **self._for_prediction(fit_args))

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """The names of the columns of ``transform``."""
        grouping = self.get_fitted().grouping
        names = [k if isinstance(k, str) else f"{grouping.noun}{k}" for k in grouping.labels]
        return np.array(names, object)

    @property
    def params_(self) -> "xarray.Dataset":
        """Every parameter, with a leading ``component`` dimension."""
        return self.get_fitted().params(read_only)

    @property
    def weights_(self) -> Floats:
        """(K,) the weights. With a gate, their average over the rows."""
        return read_only(self.get_fitted().weights[: self.n_components_])

    @property
    def history_(self) -> Floats:
        """The log-likelihood after each iteration."""
        return read_only(np.array(self.get_fitted().report.history))

    @property
    def lower_bound_(self) -> float:
        """The mean log-likelihood, under scikit-learn's name for it."""
        if (fitted := self.get_fitted()).specified:
            raise AttributeError("a model from parameters has seen no rows, so has no lower_bound_")
        return fitted.lower_bound

    @property
    def lower_bounds_(self) -> Floats:
        """``lower_bound_`` after each iteration."""
        fitted = self.get_fitted()
        return read_only(
            self.history_ / (1 if fitted.family.variational else fitted.report.n_samples)
        )

    @property
    def degenerate_(self) -> Flags:
        """(K,) whether each component rests on a floor."""
        return read_only(self.get_fitted().degenerate)

    @property
    def n_parameters_(self) -> int:
        """How many free parameters the model has."""
        return self.get_fitted().model.n_parameters

    def get_arguments(self) -> Arguments:
        kind, fitted = self._arguments_class, self.__dict__.get("fitted_")
        read = attrgetter(*kind.defaults())
        if (
            fitted
            and type(fitted.arguments) is kind
            and all(map(is_, read(self), read(fitted.arguments)))
        ):
            return fitted.arguments  # a stream asks for them with every batch
        return kind(**dict(zip(kind.defaults(), read(self), strict=True)))

    def get_fitted(self) -> FittedMixture:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self.fitted_

    def copy_with(self, fitted: FittedMixture) -> Self:
        twin = copy(self)
        twin._forget_use()
        twin.__dict__.update(fitted.arguments.values())
        twin.fitted_ = fitted
        return twin

    def _applying(self, unseen: Unseen) -> FittedMixture:
        return self.get_fitted().with_unseen(unseen)

    def _forget_use(self) -> None:
        """A new fit has drawn no samples, and continues no model file."""
        self.__dict__.pop("_samples_drawn", None)
        self.__dict__.pop("_file_digests", None)

    def _for_prediction(self, fit_args: Mapping[str, Columns]) -> dict[str, Columns]:
        names = "covariates", *(each.name for each in self.fitted_.encoding.schema.inputs)
        return {name: fit_args[name] for name in names if name in fit_args}

    def _keep(self, arguments: dict[str, object]) -> None:
        """Store a constructor's ``locals()`` untouched, as scikit-learn requires."""
        del arguments["self"]
        self.__dict__.update(arguments)

    def _set_attributes(self, fitted: FittedMixture) -> None:
        """Write the fitted attributes that are not properties, and remove any others."""
        own, encoding = self.__dict__, fitted.encoding
        arrays = {**self._family_attributes(fitted)}
        if encoding.schema.named:
            arrays["feature_names_in"] = np.array(encoding.schema.features, object)
        if fitted.gated:
            arrays["gate_coefficients"] = fitted.gate_coefficients[: fitted.n_components]
        for name, (_, values) in fitted.noise_variables().items():
            arrays[name] = values
        found: dict[str, object] = {key + "_": each for key, each in fitted.facts().items()}
        found["n_features_in_"] = len(encoding.schema.features)
        for name, values in arrays.items():
            found[name + "_"] = read_only(values)
        if prepared := encoding.prepared:
            state = {name: read_only(each) for name, each in prepared.state().items()}
            found["preparation_"] = replace(prepared, **state)
        if (names := tuple(found)) != (earlier := own.get("_from_the_fit", ())):
            for name in earlier:
                own.pop(name, None)
        own.update(found, _from_the_fit=names)

    def _family_attributes(self, fitted: FittedMixture) -> Mapping[str, Floats]:
        return fitted.components.attributes()

    def __setattr__(self, name: str, value: Any) -> None:
        """Keep the fit and the attributes in step, so that no assignment is silently lost."""
        own = self.__dict__
        if name == "fitted_":
            self._set_attributes(value)
        elif name in USAGE_ARGUMENTS and "fitted_" in own:
            own["fitted_"] = self.fitted_.with_arguments(**{name: value})
        elif name.endswith("_") and self._comes_from_the_fit(name):
            raise AttributeError(f"{name} comes from the fit, and cannot be assigned; {REMEDY}")
        super().__setattr__(name, value)

    def _comes_from_the_fit(self, name: str) -> bool:
        """A subclass is free to keep attributes of its own."""
        if (declared := getattr(type(self), name, None)) is not None:
            return isinstance(declared, property) and declared.fset is None
        own = self.__dict__
        parameters = getattr(own.get("family"), "names", ())
        return name in own.get("_from_the_fit", ()) or name[:-1] in {
            *usual_attributes(),
            *parameters,
        }

    def __getstate__(self) -> dict[str, object]:
        """Without the attributes that the fit holds too. They are made again, read-only."""
        state = super().__getstate__()
        copies = state.get("_from_the_fit", ())
        return {name: each for name, each in state.items() if name not in copies}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self.fitted_ = self.fitted_

    def _next_seed(self, random_state: Seed) -> np.random.SeedSequence:
        """The first call's is the estimator's seed, and each later call has a branch of that."""
        seed = seed_from(random_state)
        with _COUNTING:
            last, calls = self.__dict__.get("_samples_drawn", (seed, 0))
            calls = calls if last == seed else 0
            self.__dict__["_samples_drawn"] = seed, calls + 1
        # The pieces of the first call take the branches with keys of one number.
        return np.random.SeedSequence(seed, spawn_key=(calls, 0) if calls else ())

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _html_repr(self) -> str:
        """scikit-learn's hook for notebooks, which obeys its ``display`` setting."""
        return as_html(self.fitted_) if self.__sklearn_is_fitted__() else super()._html_repr()
