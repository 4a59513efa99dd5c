"""The fitted model."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from daskmix.core.arrays import Columns, Data, FilePath, Integers, RowResults, Seed
from daskmix.core.options import check_number
from daskmix.core.protocols import Family
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.data.encoding.covariates import split_bases
from daskmix.data.reading.row_inputs import check_keywords
from daskmix.data.reading.sources import open_covariates, open_source
from daskmix.data.schema.columns import on_device
from daskmix.data.source import Roles, Source
from daskmix.engine.devices import Place, place_for
from daskmix.engine.memory import require_memory
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.engine.rowwise import map_rows
from daskmix.mixture.model import Model
from daskmix.mixture.predictions import Imputation, Prediction, Score
from daskmix.model.arguments import checked_names, seed_from
from daskmix.model.file import read_model, write_model
from daskmix.model.fit_result import FitResult
from daskmix.model.imputation import Filling, shaped_like
from daskmix.model.other_columns import OtherColumns
from daskmix.model.sampling import decode_rows, given_predictors, random_rows
from daskmix.model.summary import describe

RowResult = Literal["label", "probability", "log_density", "uncertainty"]
_NO_ROLES = Roles()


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
        source = self.open(X, covariates, inputs)
        place = place_for(X, self.arguments.device, in_memory=source.in_memory)
        return self._map_rows(source, self.model, result, result, place)

    def predict_weights(self, covariates: Columns) -> RowResults:
        """(rows, K) the weights at the given covariates, before any feature is seen."""
        if not self.gated:
            raise ValueError(
                "this model was fitted without covariates, so its weights are weights_"
            )
        source = open_covariates(covariates, self.encoding.schema)
        place = place_for(covariates, "cpu", in_memory=source.in_memory)
        return self._map_rows(source, Model((self.model.gate,)), "probability", "weight", place)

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

    def _map_rows(
        self, source: Source, model: Model, result: str, name: str, place: Place
    ) -> RowResults:
        encoding = self.encoding
        if len(model.terms) == 1:  # the gate alone reads no features
            encoding = replace(encoding, prepared=None)
        grouping = self.grouping
        (values,) = map_rows(source, encoding, Prediction(model, (result,), grouping), place)
        return source.wrap_output(values, name, grouping.labels if values.ndim > 1 else None)
