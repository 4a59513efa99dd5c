"""Fitting batch by batch.

Progress over many batches, each of which is too quick to show its own.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any, Self, cast

from daskmix.core.errors import NoRows
from daskmix.core.options import check_number
from daskmix.core.protocols import Family
from daskmix.data.bases import split_bases
from daskmix.data.naming import listed
from daskmix.data.opening import open_source
from daskmix.data.preparation import Preparation
from daskmix.data.source import Roles, Schema, Source
from daskmix.engine.devices import place_for
from daskmix.engine.progress import Progress
from daskmix.estimators.predicting import seed_from
from daskmix.fitting.data_summary import FirstLook
from daskmix.fitting.given_starts import Start
from daskmix.fitting.specification import checked_names, settings_of
from daskmix.fitting.training import Training
from daskmix.model.fitted import Fitted, Report
from daskmix.online.batches import Batch, cut
from daskmix.online.inheritance import inherited, restocked
from daskmix.online.review import Reviewer
from daskmix.online.steps import (
    is_unsettled,
    stepped,
    stream_of,
    wants_refresh,
    wants_search,
    with_refresh,
    with_thinning,
)

_SHORTEST_HALF_LIFE = 10
_FEWEST_ROWS_A_CUT = 1024


def check_forgetting(forgetting: Any) -> None:
    if forgetting is not None and forgetting != math.inf:
        check_number("forgetting, a half-life in rows,", forgetting, least=_SHORTEST_HALF_LIFE)


def _later(roles: Roles, schema: Schema) -> Roles:
    """The arguments that began a stream may be given again with every batch."""
    if roles.covariates is not None or roles.init_labels is not None:
        roles = replace(roles, covariates=split_bases(roles.covariates)[0], init_labels=None)
    if schema.unmodelled and (names := listed(roles.features)):
        predictors = (name for name in schema.unmodelled if name not in names)
        return replace(roles, features=[*names, *predictors])
    return roles


class Streaming:
    """Every step makes a new state, so a batch that fails leaves the estimator as it was."""

    fitted_: Fitted
    component_names: Any
    device: str
    preparation: Preparation | None
    progress: str | bool
    random_state: Any
    _given_start: Callable[..., Any]
    _training: Callable[[Any, Roles], AbstractContextManager[tuple[Training, Source]]]

    def partial_fit(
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
        forgetting: float | None = None,
        batch_rows: int | None = None,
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
        features, feature_dims, covariates, sample_weight, known_labels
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
        roles = Roles(features, feature_dims, covariates, sample_weight, init_labels, known_labels)
        latest, shown = None, Ticker(self.progress)
        for latest, share in self._updates(X, roles, forgetting, batch_rows):
            if latest is not None and share < 1:
                shown.tick(share, "the rows", latest.report)
        if latest is not None:
            self.fitted_ = latest
        return self

    def _updates(
        self, X: Any, roles: Roles, forgetting: float | None, batch_rows: int | None, skip: int = 0
    ) -> Iterator[tuple[Fitted | None, float]]:
        """The fit, and the share of ``X`` that is done, after each batch but the first ``skip``."""
        check_forgetting(forgetting)
        check_number("batch_rows", batch_rows, least=1, whole=True, or_one_of=[None])
        fitted, half_life = vars(self).get("fitted_"), self._half_life(forgetting)
        batch_rows = batch_rows or self._batch_rows(forgetting, sys.maxsize)
        with self._stream_input(X, roles) as (training, source):
            if source is None:
                return
            fitted = fitted and self._resumed(fitted, half_life)
            place = place_for(X, self.device, in_memory=source.in_memory, required=True)
            for part in islice(cut(source, batch_rows), skip, None):
                batch = Batch(part, place, part is source and self.progress)
                if fitted is not None:
                    fitted = self._advanced(fitted, batch)
                elif training is not None:
                    start = replace(training.start, settings=None)
                    first = Reviewer(training.parts, training.settings, training.first_look, start)
                    fitted = first.begun(batch, training.seed, half_life)
                fitted = fitted and with_thinning(fitted)
                yield fitted, part.rows / source.rows

    def _half_life(self, forgetting: float | None) -> float | None:
        if forgetting is not None:
            return None if forgetting == math.inf else float(forgetting)
        fitted = vars(self).get("fitted_")
        return fitted.stream.half_life if fitted and fitted.stream else None

    def _batch_rows(self, forgetting: float | None, most: int) -> int:
        """All the rows of a batch count the same, so it should be short beside the half-life."""
        half_life = self._half_life(forgetting)
        return (
            most if half_life is None else min(max(int(half_life) // 4, _FEWEST_ROWS_A_CUT), most)
        )

    @contextmanager
    def _stream_input(
        self, X: Any, roles: Roles
    ) -> Iterator[tuple[Training | None, Source | None]]:
        """The opened input, if it has rows; and the checked arguments, if it begins a stream."""
        found: tuple[Training | None, Source | None] = None, None
        with ExitStack() as exits:
            with suppress(NoRows):
                if fitted := vars(self).get("fitted_"):
                    schema = fitted.encoding.schema
                    source = open_source(X, _later(roles, schema), schema)
                    found = None, exits.enter_context(closing(source))
                else:
                    self._check_beginning()
                    found = exits.enter_context(self._training(X, roles))
            yield found

    def _check_beginning(self) -> None:
        for name in ("min_weight", "merge_within"):
            if getattr(self, name):
                raise ValueError(
                    f"a stream keeps every component, so it cannot begin with {name}; leave that "
                    "out, or fit the first rows with it and go on with partial_fit"
                )

    def _resumed(self, fitted: Fitted, half_life: float | None) -> Fitted:
        if fitted.stream is None:
            known = fitted.encoding.known or self._reviewer(fitted).numbered()
            stream = inherited(fitted, seed_from(self.random_state))
            fitted = replace(fitted, encoding=replace(fitted.encoding, known=known), stream=stream)
        elif not fitted.stream.reservoir.pieces:
            fitted = replace(fitted, stream=restocked(fitted, fitted.stream))
        if (stream := stream_of(fitted)).half_life == half_life:
            return fitted
        return replace(fitted, stream=replace(stream, half_life=half_life))

    def _advanced(self, before: Fitted, batch: Batch) -> Fitted:
        after = stepped(before, batch)
        if after is not None:
            stream = stream_of(after)
            if stream is before.stream:  # no row counted
                return after
            unsettled = is_unsettled(stream)
            if not wants_search(stream, unsettled):
                return with_refresh(after, unsettled) if wants_refresh(stream, unsettled) else after
        return self._reviewer(before).reviewed(before, after, batch)

    def _reviewer(self, fitted: Fitted) -> Reviewer:
        """The model, and not the arguments, says which family and how many components there are."""
        count, family = fitted.components.n_components, cast(Family, fitted.parts[1])
        settings = replace(settings_of(self), n_components=count)
        names = checked_names(self.component_names, count)
        look = FirstLook(family, count, (), self.preparation, None, names)
        return Reviewer(fitted.parts, settings, look, Start(count, self._given_start, None))


_SECONDS_BETWEEN_LINES = 2.0


class Ticker:
    def __init__(self, mode: str | bool) -> None:
        self._mode = mode
        self._began = self._spoke = time.monotonic()

    def say(self, line: str) -> None:
        Progress(self._mode, 0).say(line)

    def tick(self, share: float, of: str, report: Report) -> None:
        """Say how far the work has come, if nothing has been said for a while."""
        if (now := time.monotonic()) > self._spoke + _SECONDS_BETWEEN_LINES:
            mean, self._spoke = report.log_likelihood / report.n_samples, now
            self.say(f"{share:.0%} of {of}: {mean:.4f} nats a row ({now - self._began:.0f} s)")
