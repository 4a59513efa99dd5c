"""Joining a source, an engine and the fitting algorithms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from daskmix.core.errors import DataError
from daskmix.core.profile import Profile
from daskmix.core.protocols import Family, Part
from daskmix.core.queries import Engine, drive
from daskmix.data.encoding import Encoding
from daskmix.data.source import Source
from daskmix.data.survey import Survey
from daskmix.data.validation import Validator
from daskmix.engine.devices import Place
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress
from daskmix.engine.threads import parallel_map, single_threaded_blas
from daskmix.engine.tiling import TileEngine
from daskmix.estimators.fitted import Fitted, Report, support_of
from daskmix.fitting.labels import from_labels
from daskmix.fitting.plan import Settings, fit, sample_size
from daskmix.fitting.points import Point
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model

_ROWS_FOR_THREADS = 4096


@dataclass(frozen=True)
class Training:
    """One fit, as the estimator's arguments describe it."""

    parts: tuple[Part, ...]
    settings: Settings
    given_start: Callable[[Subset, np.random.Generator], Model | None]
    previous: Fitted | None
    """The fit to go on from, in a warm start."""
    seed: int
    cache_bytes: int
    progress: str | bool
    place: Place = Place.HOST

    def run(self, source: Source) -> Fitted:
        rng = np.random.default_rng(self.seed)
        with (
            Progress(self.progress, source.rows) as progress,
            SourceEngine(source, self.cache_bytes, progress, self.place) as engine,
            single_threaded_blas(),
        ):
            encoding, profile = self._first_look(source, engine, rng)
            spread = parallel_map if len(profile.sample) >= _ROWS_FOR_THREADS else _serial_map
            unit = profile.total_weight / profile.rows
            sample = Subset(self.parts, profile, profile.sample, TileEngine, spread, unit)
            sample = sample.first(len(profile.sample))
            whole: Engine = sample.engine if len(profile.sample) == profile.rows else engine
            start = self._start(sample, encoding, engine, whole, rng)
            engine.encode = encoding = replace(encoding, labels=None)
            history = _History(self.settings, progress)
            point, converged = drive(fit(sample, self.settings, start, rng, history), whole)
        passes = engine.passes + (whole.passes if isinstance(whole, TileEngine) else 0)
        log_likelihood = point.expectation.log_likelihood
        if not history.values and self.settings.max_iter:  # the start needed no improving
            history.values.append(log_likelihood)
        report = Report(
            log_likelihood=log_likelihood,
            counts=point.expectation.counts.tolist(),
            n_samples=profile.total_weight,
            n_skipped=source.rows - profile.rows,
            n_iter=len(history.values),
            n_passes=passes,
            converged=converged,
            history=history.values,
        )
        return Fitted(self.parts, point.model, encoding, report)

    def _first_look(
        self, source: Source, engine: SourceEngine, rng: np.random.Generator
    ) -> tuple[Encoding, Profile]:
        components, schema = self.settings.n_components, source.schema
        validator = Validator(schema, support_of(cast(Family, self.parts[1])))
        size = sample_size(components, len(schema.features))
        survey = Survey(validator, int(rng.integers(2**62)), size / source.rows)
        findings = engine.fold(survey)
        if findings.sampled < min(size // 8, findings.rows):  # most of the rows were skipped
            findings = engine.fold(replace(survey, share=size / findings.rows))
        if max(findings.rows, findings.weight) < components:
            raise DataError(
                f"n_components={components} is more than the rows that can be used "
                f"(n_samples = {findings.rows}); fit fewer components, or give more rows"
            )
        fixed = None if self.previous is None else self.previous.encoding.covariates
        return survey.conclude(findings, rng, fixed)

    def _start(
        self,
        sample: Subset,
        encoding: Encoding,
        engine: SourceEngine,
        whole: Engine,
        rng: np.random.Generator,
    ) -> Model | None:
        components = self.settings.n_components
        if encoding.labels is not None:
            if len(labels := encoding.labels.levels) != components:
                shown = ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)
                raise DataError(
                    f"init_labels has {len(labels)} different labels ({shown}), but "
                    f"n_components is {components}; give every component some rows"
                )
            engine.encode = encoding
            return drive(from_labels(sample, components), whole)
        if self.previous is None:
            return self.given_start(sample, rng)
        if self.previous.parts == self.parts:
            return self.previous.model
        return sample.model_from(self.previous.model.posterior(sample.tile).assignment[0])


def _serial_map(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return [function(item) for item in items]


@dataclass
class _History:
    """Keeps each iteration's log-likelihood, and shows how many more there may be."""

    settings: Settings
    progress: Progress
    values: list[float] = field(default_factory=list)
    gap: float = math.inf

    def __call__(self, point: Point, gap: float) -> None:
        self.values.append(point.expectation.log_likelihood)
        tol, left = self.settings.tol, max(self.settings.max_iter - len(self.values), 0)
        status = f"log-likelihood {self.values[-1]:,.3f}"
        if gap < math.inf:
            rate = gap / self.gap if 0 < gap < self.gap < math.inf else 0.1
            left = min(left, math.ceil(math.log(tol / gap) / math.log(rate)) if gap > tol else 0)
            status += f", about {gap:.2g} to gain"
        self.gap = gap
        self.progress.step(status, left)
