"""What a fitted estimator does with rows."""

import math
import threading
from dataclasses import replace
from typing import Any

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.options import check_number
from daskmix.data.bases import split_bases
from daskmix.data.columns import on_device
from daskmix.data.opening import open_covariates, open_source
from daskmix.data.source import Roles, Source
from daskmix.engine.devices import Place, place_for
from daskmix.engine.room import require_room
from daskmix.engine.rowwise import map_rows
from daskmix.estimators.results import Results
from daskmix.mixture.imputation import Imputation
from daskmix.mixture.model import Model
from daskmix.mixture.predictions import Prediction, Score
from daskmix.model.imputation import Filling, shaped_like
from daskmix.model.sampling import decoded, given_predictors, passes_over, random_rows

_COUNTING = threading.Lock()


class Predicting(Results):
    """Results for each row are lazy for lazy or stored input, and eager for eager input.

    They keep the input's index or coordinates. A row with no data gets label -1 and NaN.
    ``covariates`` and ``sample_weight`` are needed only if ``fit`` was given them as arrays.
    """

    device: str
    progress: str | bool
    random_state: Any

    def predict(self, X: Any, *, covariates: Any = None) -> Any:
        """The most probable component of each row: (rows,) integers."""
        return self._by_row(X, covariates, "label")

    def predict_proba(self, X: Any, *, covariates: Any = None) -> Any:
        """The probability of each component for each row: (rows, K)."""
        return self._by_row(X, covariates, "probability")

    def score_samples(self, X: Any, *, covariates: Any = None) -> Any:
        """The log density of each row, given its covariates: (rows,). Low values are anomalies."""
        return self._by_row(X, covariates, "log_density")

    def uncertainty(self, X: Any, *, covariates: Any = None) -> Any:
        """One minus the probability of each row's most probable component: (rows,)."""
        return self._by_row(X, covariates, "uncertainty")

    def impute(self, X: Any, *, covariates: Any = None) -> Any:
        """The features, with each gap filled by its mean given the rest of its row.

        They keep their own units and, for a cube, their own dimensions.
        """
        if coded := self._fitted.encoding.schema.coded:
            raise ValueError(f"impute gives means, which the categorical column {coded[0]!r} lacks")
        encoding, source = self._fitted.encoding, self._open(X, covariates)
        model, names = self._fitted.model, encoding.schema.features
        filling = Filling(
            Imputation(model), encoding.prepared, model.width, [np.full(len(names), np.nan)]
        )
        place = place_for(X, self.device, in_memory=source.in_memory)
        # A row that has only its predictors is of no use to a fit, but can be filled.
        validator = replace(encoding.validator, schema=replace(encoding.schema, unmodelled=()))
        (values,) = map_rows(
            source, replace(encoding, prepared=None, validator=validator), filling, place
        )
        return shaped_like(X, source.dress(values, "imputed", names), encoding.schema)

    def predict_weights(self, covariates: Any) -> Any:
        """The components' weights at the given covariates, before any feature is seen: (rows, K).

        ``covariates`` is a table, an array or a dict, with the covariates of the fit.
        """
        fitted = self._fitted
        if not fitted.gated:
            raise ValueError(
                "this model was fitted without covariates, so its weights are weights_"
            )
        source = open_covariates(covariates, fitted.encoding.schema)
        place = place_for(covariates, "cpu", in_memory=source.in_memory)
        return self._dressed(source, Model((fitted.model.gate,)), "probability", "weight", place)

    def score(
        self, X: Any, y: Any = None, *, covariates: Any = None, sample_weight: Any = None
    ) -> float:
        """The mean log-likelihood of the rows."""
        log_likelihood, rows, _ = self._totals(X, covariates, sample_weight)
        return float(log_likelihood / rows)

    def aic(self, X: Any, *, covariates: Any = None, sample_weight: Any = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return float(2 * self.n_parameters_ - 2 * self._totals(X, covariates, sample_weight)[0])

    def bic(self, X: Any, *, covariates: Any = None, sample_weight: Any = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        log_likelihood, rows, _ = self._totals(X, covariates, sample_weight)
        return float(self.n_parameters_ * math.log(rows) - 2 * log_likelihood)

    def icl(self, X: Any, *, covariates: Any = None, sample_weight: Any = None) -> float:
        """The integrated completed likelihood: BIC with a charge for overlap. Lower is better."""
        log_likelihood, rows, certainty = self._totals(X, covariates, sample_weight, classify=True)
        return float(self.n_parameters_ * math.log(rows) - 2 * (log_likelihood + certainty))

    def sample(
        self, n_samples: int | None = None, *, covariates: Any = None, random_state: Any = None
    ) -> tuple[Any, Any]:
        """Draw random rows, in the input's own units.

        Parameters
        ----------
        n_samples : int, optional
            How many. By default one, or one for each row of ``covariates``.
        covariates : table, array or dict, optional
            One row for each draw, or one for all. Without them, the weights are ``weights_``.
            A table or dict may hold a regression's predictors too.
        random_state : int or random generator, optional
            A seed gives the same rows every time. By default, each call continues one stream from
            the estimator's ``random_state``, which ``fit`` and ``dm.load`` start again.

        Returns
        -------
        X : ndarray of shape (n_samples, d)
            A DataFrame if the model has predictors or categorical features, and named columns.
        labels : ndarray of shape (n_samples,)
        """
        check_number("n_samples", n_samples, least=1, whole=True, or_one_of=[None])
        fitted = self._fitted
        weights, given = fitted.weights[None], given_predictors(covariates, fitted.encoding)
        if covariates is not None and (fitted.gated or given is None):
            found = self.predict_weights(covariates)
            weights = np.reshape(
                np.asarray(found.get() if on_device(found) else found), (-1, weights.size)
            )
        lengths = {len(weights), 1 if given is None else len(given)}
        rows = n_samples or max(lengths)
        if lengths - {1, rows} or np.isnan(weights).any():
            raise ValueError(
                f"give one complete row of covariates, or one for each of {rows:,} draws"
            )
        nbytes = 8 * int(rows) * (len(fitted.encoding.schema.features) + 2)
        require_room(nbytes, f"drawing {rows:,} rows", "draw them in batches")
        seed = self._next_seed() if random_state is None else seed_from(random_state)
        rng = np.random.Generator(np.random.SFC64(seed))  # the quickest of NumPy's generators
        shape = rows, len(fitted.encoding.features)
        draws, labels = random_rows(fitted.model.components, weights, given, shape, rng)
        if (prepared := fitted.encoding.prepared) is not None:
            return prepared.restore(draws), labels
        return decoded(draws, fitted.encoding), labels

    def _next_seed(self) -> np.random.SeedSequence:
        """The first call's is the estimator's seed, and each later call has a branch of that."""
        seed = seed_from(self.random_state)
        with _COUNTING:
            last, calls = vars(self).get("_samples_drawn", (seed, 0))
            calls = calls if last == seed else 0
            self._samples_drawn = seed, calls + 1
        # The pieces of the first call take the branches with keys of one number.
        return np.random.SeedSequence(seed, spawn_key=(calls, 0) if calls else ())

    def _open(
        self, X: Any, covariates: Any, sample_weight: Any = None, *, scoring: bool = False
    ) -> Source:
        roles = Roles(covariates=split_bases(covariates)[0], sample_weight=sample_weight)
        return open_source(X, roles, self._fitted.encoding.schema, want_weights=scoring)

    def _by_row(self, X: Any, covariates: Any, result: str) -> Any:
        source = self._open(X, covariates)
        place = place_for(X, self.device, in_memory=source.in_memory)
        return self._dressed(source, self._fitted.model, result, result, place)

    def _dressed(self, source: Source, model: Model, result: str, name: str, place: Place) -> Any:
        encoding = self._fitted.encoding
        if len(model.terms) == 1:  # the gate alone reads no features
            encoding = replace(encoding, prepared=None)
        (values,) = map_rows(source, encoding, Prediction(model, (result,)), place)
        return source.dress(values, name, self._labels if values.ndim > 1 else None)

    def _totals(
        self, X: Any, covariates: Any, sample_weight: Any, classify: bool = False
    ) -> Floats:
        with passes_over(self, X, covariates, sample_weight) as (engine, _):
            return engine.answer([Score(self._fitted.model, classify)])[0]


def seed_from(random_state: Any) -> int:
    """One integer from a seed, a NumPy generator of either kind, or None."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**62))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    check_number("random_state", random_state, whole=True, or_one_of=[None])
    return int(np.random.default_rng().integers(2**62) if random_state is None else random_state)
