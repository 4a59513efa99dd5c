"""The fitted model."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Literal, Self, cast

import numpy as np

from daskmix.core.arrays import Columns, Data, FilePath, Integers, RowResults, Seed
from daskmix.core.errors import DataError
from daskmix.core.options import check_number
from daskmix.core.protocols import Family
from daskmix.core.queries import drive
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.data.encoding.covariates import split_bases
from daskmix.data.reading.row_inputs import check_keywords
from daskmix.data.reading.sources import open_covariates, open_source
from daskmix.data.schema.columns import is_a, on_device
from daskmix.data.schema.names import quote
from daskmix.data.source import Roles, Source
from daskmix.engine.devices import place_for
from daskmix.engine.memory import require_memory
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.engine.rowwise import map_rows
from daskmix.mixture.anomalies import check_rate, find_threshold
from daskmix.mixture.model import Model
from daskmix.mixture.predictions import Imputation, Prediction, Score
from daskmix.model.arguments import checked_names, seed_from
from daskmix.model.file import input_paths_of, read_model, write_model
from daskmix.model.fit_result import FitResult
from daskmix.model.imputation import Filling, shaped_like
from daskmix.model.other_columns import OtherColumns
from daskmix.model.sampling import decode_rows, given_predictors, random_rows
from daskmix.model.summary import describe
from daskmix.row_sampling import UniformSample

RowResult = Literal["label", "probability", "log_density", "uncertainty", "anomaly"]
_NO_ROLES = Roles()
_ROWS_AVERAGED = 2**16


class FittedMixture(FitResult):
    """The result of a fit, with all that can be done with it: predicting, sampling and saving.

    It never changes. An estimator holds one as ``fitted_``, and documents its methods for users.
    """

    @classmethod
    def load(cls, path: FilePath, families: Iterable[type[Family]] = ()) -> Self:
        return cls(**vars(read_model(path, families)))

    def save(self, path: FilePath, *, rows: bool = True) -> None:
        """Write the model file and, if ``rows``, any stream's sample of rows beside it."""
        checked_names(self.arguments.component_names, self.n_components)  # or it would not load
        write_model(path, self, rows)

    def summary(self) -> str:
        """The fit and its components, as text to print."""
        return describe(self)

    def predict(
        self, X: Data, covariates: Columns = None, result: RowResult = "label", **inputs: Columns
    ) -> RowResults:
        """One kind of result for each row. It is lazy for lazy or stored input."""
        return self._predict(X, covariates, inputs, self.prediction(result))[0]

    def predict_top(
        self, X: Data, k: int, covariates: Columns = None, **inputs: Columns
    ) -> tuple[RowResults, RowResults]:
        """(rows, k) the most probable groups of each row, and their probabilities."""
        prediction = self.prediction("top_label", "top_probability", top=k)
        labels, probabilities = self._predict(X, covariates, inputs, prediction)
        if is_a(labels, "xarray", "DataArray") and "rank" not in {*labels.dims, *labels.coords}:
            ranks = {labels.dims[-1]: "rank"}
            return labels.rename(ranks), probabilities.rename(ranks)
        return labels, probabilities

    def _predict(
        self, X: Data, covariates: Columns, inputs: Mapping[str, Columns], prediction: Prediction
    ) -> list[RowResults]:
        source = self.open(X, covariates, inputs)
        place = place_for(X, self.arguments.device, in_memory=source.in_memory)
        found = zip(
            prediction.names, map_rows(source, self.encoding, prediction, place), strict=True
        )
        return [source.wrap_output(own, name, prediction.columns(name)) for name, own in found]

    def with_threshold(
        self,
        X: Data,
        rate: float,
        covariates: Columns = None,
        sample_weight: Columns = None,
        unseen: str = "error",
        **inputs: Columns,
    ) -> Self:
        """The same fit, with an anomaly threshold that flags this share of rows like ``X``'s."""
        check_rate(rate)
        centre = self.report.log_likelihood / self.report.n_samples
        used = self.with_unseen(unseen)
        with used.passes_over(X, covariates, sample_weight, inputs, predicting=True) as (engine, _):
            threshold = drive(find_threshold(used.model, self.noisy, centre, rate), engine)
        return replace(self, threshold=threshold, input_paths=self.input_paths | input_paths_of(X))

    def predict_weights(self, covariates: Columns, over: Data = None) -> RowResults:
        """(rows, K) the weights at the given covariates, averaged over any that are not given."""
        if not self.gated:
            raise ValueError(
                "this model was fitted without covariates, so its weights are weights_"
            )
        fitted, schema = self, self.encoding.schema
        source = open_covariates(covariates, schema)
        absent = tuple(name for name in schema.covariates if name not in source.schema.covariates)
        if over is not None:
            fitted = self.averaging(self._sample_covariates(over, absent))
        elif absent and (points := self.covariate_points()) is not None:
            fitted = self.averaging(points)
        elif absent:
            raise DataError(
                f"the input lacks {quote(absent)}, and this model does not hold the covariates' "
                "distribution; add the columns, give rows to average over with over=, or fit again"
            )
        place = place_for(covariates, "cpu", in_memory=source.in_memory)
        prediction = Prediction(Model((fitted.model.gate,)), ("probability",), self.grouping)
        encoding = replace(self.encoding, prepared=None, absent=absent)  # it reads no features
        (values,) = map_rows(source, encoding, prediction, place)
        return source.wrap_output(values, "weight", prediction.columns("probability"))

    def _sample_covariates(self, X: Data, needed: tuple[str, ...]) -> Tile:
        """A uniform sample of the complete rows of covariates, with any weights."""
        schema = self.encoding.schema
        with closing(open_covariates(X, schema, weighted=True)) as source:
            absent = tuple(n for n in schema.covariates if n not in source.schema.covariates)
            # Under unseen="missing", any covariate may need averaging.
            if lacking := [n for n in absent if n in needed or self.encoding.unseen == "missing"]:
                raise DataError(f"over lacks the covariates {quote(lacking)}; add the columns")
            with SourceEngine(source, 0, Progress(False, source.rows)) as engine:
                engine.encode = replace(self.encoding, prepared=None, absent=absent, unseen="error")
                (drawn,) = engine.answer([UniformSample(_ROWS_AVERAGED, source.rows, 0)])
        if not len(drawn.tile):
            raise DataError("nearly every row of over lacks a covariate; give complete rows")
        return cast(Tile, drawn.tile)

    def impute(self, X: Data, *, covariates: Columns = None, **inputs: Columns) -> RowResults:
        """The features, with each missing value replaced by its mean given the rest of its row."""
        if coded := self.encoding.schema.coded:
            raise ValueError(f"impute gives means, which the categorical column {coded[0]!r} lacks")
        encoding, source = self.encoding, self.open(X, covariates, inputs)
        model, names = self.model, encoding.schema.features
        filling = Filling(
            Imputation(model), encoding.prepared, model.width, [np.full(len(names), np.nan)]
        )
        place = place_for(X, self.arguments.device, in_memory=source.in_memory)
        # A row that has only its predictors is of no use to a fit, but can be filled.
        validator = replace(encoding.validator, schema=replace(encoding.schema, unmodelled=()))
        (values,) = map_rows(
            source, replace(encoding, prepared=None, validator=validator), filling, place
        )
        return shaped_like(X, source.wrap_output(values, "imputed", names), encoding.schema)

    def score(
        self, X: Data, covariates: Columns = None, sample_weight: Columns = None, **inputs: Columns
    ) -> float:
        """The mean log-likelihood of the rows."""
        with self.passes_over(X, covariates, sample_weight, inputs, predicting=True) as (engine, _):
            ((log_likelihood, rows, _),) = engine.answer([Score(self.model, False)])
        return float(log_likelihood / rows)

    def criterion(
        self,
        name: Literal["aic", "bic", "icl"],
        X: Data,
        covariates: Columns = None,
        sample_weight: Columns = None,
        **inputs: Columns,
    ) -> float:
        """An information criterion on the rows. Lower is better."""
        with self.passes_over(X, covariates, sample_weight, inputs, predicting=True) as (engine, _):
            ((fit, rows, certainty),) = engine.answer([Score(self.model, name == "icl")])
        cost = self.model.n_parameters * (2 if name == "aic" else math.log(rows))
        return float(cost - 2 * (fit + certainty if name == "icl" else fit))

    def sample(
        self,
        n_samples: int | None = None,
        *,
        covariates: Columns = None,
        random_state: "Seed | np.random.SeedSequence" = None,
    ) -> tuple[RowResults, Integers]:
        """Random rows and their labels. By default, the seed is that of the arguments."""
        check_number("n_samples", n_samples, least=1, whole=True, or_one_of=[None])
        weights, given = self.weights[None], given_predictors(covariates, self.encoding)
        if covariates is not None and (self.gated or given is None):
            found = replace(self, tree=None).predict_weights(covariates)
            weights = np.reshape(
                np.asarray(found.get() if on_device(found) else found), (-1, weights.size)
            )
        lengths = {len(weights), 1 if given is None else len(given)}
        rows = n_samples or max(lengths)
        if lengths - {1, rows} or np.isnan(weights).any():
            raise ValueError(
                f"give one complete row of covariates, or one for each of {rows:,} draws"
            )
        nbytes = 8 * int(rows) * (len(self.encoding.schema.features) + 2)
        require_memory(nbytes, f"drawing {rows:,} rows", "draw them in batches")
        seed = self.arguments.random_state if random_state is None else random_state
        seed = seed if isinstance(seed, np.random.SeedSequence) else seed_from(seed)
        rng = np.random.Generator(np.random.SFC64(seed))  # the quickest of NumPy's generators
        shape = rows, len(self.encoding.features)
        draws, labels = random_rows(self.model.components, weights, given, shape, rng)
        if self.tree:
            labels = self.grouping.of_component[labels]
        if (prepared := self.encoding.prepared) is not None:
            return prepared.restore(draws), labels
        return decode_rows(draws, self.encoding), labels

    def open(
        self, X: Data, covariates: Columns = None, inputs: Mapping[str, Columns] = {}
    ) -> Source:
        """The model's columns in an input, without the row weights."""
        roles = _NO_ROLES
        if inputs or covariates is not None:
            check_keywords(inputs, self.encoding.schema.inputs)
            roles = Roles(covariates=split_bases(covariates)[0], inputs=inputs)
        return open_source(X, roles, self.encoding.schema, want_weights=False, predicting=True)

    @contextmanager
    def passes_over(
        self,
        X: Data,
        covariates: Columns = None,
        sample_weight: Columns = None,
        inputs: Mapping[str, Columns] = {},
        *,
        cached: bool = False,
        others: OtherColumns | None = None,
        labelled: bool = False,
        predicting: bool = False,
        device: str | None = None,
    ) -> Iterator[tuple[SourceEngine, Source]]:
        """An engine for the rows of ``X``. If ``cached``, it keeps them between passes.

        Its blocks hold any ``others`` too, for jobs that encode them with ``own_tile``. If
        ``labelled``, they hold any known labels. If ``predicting``, no statistics are gathered.
        """
        schema, covariates = self.encoding.schema, split_bases(covariates)[0]
        if inputs:
            check_keywords(inputs, (*schema.inputs, KNOWN_LABELS) if labelled else schema.inputs)
        if others is not None:
            schema, covariates = others.schema, others.covariates(X, covariates, schema)
        roles = Roles(covariates=covariates, sample_weight=sample_weight, inputs=inputs)
        source = open_source(X, roles, schema, want_known=labelled, predicting=predicting)
        place = place_for(X, device or self.arguments.device, in_memory=source.in_memory)
        with (
            closing(source),
            Progress(self.arguments.progress, source.rows) as shown,
            SourceEngine(
                source, int(self.arguments.cache_bytes) if cached else 0, shown, place
            ) as engine,
        ):
            engine.encode = self.encoding
            yield engine, source
