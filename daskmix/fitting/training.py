"""Joining a source, an engine and the fitting algorithms."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, cast

import numpy as np

from daskmix.checkpoints.entries import JournalEntry, writable_folder
from daskmix.checkpoints.journal import Diverged, Journal
from daskmix.checkpoints.keys import Stored
from daskmix.core.arrays import Data
from daskmix.core.data_summary import DataSummary
from daskmix.core.protocols import Family, Part
from daskmix.core.queries import Engine, Run, drive
from daskmix.core.row_inputs import INIT_LABELS
from daskmix.core.tile import Tile
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.source import Source
from daskmix.em.loop import Clock, Observer
from daskmix.em.state import EMState
from daskmix.em.subsample import Subsample
from daskmix.engine.devices import Place
from daskmix.engine.passes import SourceEngine
from daskmix.engine.progress import Progress, Verbosity
from daskmix.engine.threads import parallel_map, single_threaded_blas
from daskmix.engine.tiling import TileEngine
from daskmix.fitting.data_summary import DataSummarizer
from daskmix.fitting.given_starts import Start
from daskmix.fitting.sizes import check_gate
from daskmix.fitting.warm_start import warn_of_changed_groups
from daskmix.gates.averaging import summary_points
from daskmix.mixture.model import Model
from daskmix.model.arguments import Arguments
from daskmix.model.file import input_paths_of
from daskmix.model.fit_result import Report, templates
from daskmix.model.fitted import FittedMixture
from daskmix.model.summary import size_caution
from daskmix.search.growth import choose_size
from daskmix.search.plan import Outcome, fit, sort_components
from daskmix.search.settings import Settings

_ROWS_FOR_THREADS = 4096
_FEWEST_STARTS = 8  # of a search


@dataclass(frozen=True)
class TrainingData:
    """The data of a fit, after its summary."""

    arguments: Arguments
    settings: Settings
    encoding: Encoding
    sample: Subsample
    start: Model | None
    """The start that the user gave, if any."""
    engine: Engine
    """Answers for all the rows. With a checkpoint, it first replays the saved answers."""
    unrecorded: Engine
    """The same, for answers that no checkpoint can hold."""
    rng: np.random.Generator
    progress: Progress
    passes: Callable[[], int]
    n_skipped: int
    input_paths: frozenset[str]

    def fitted(
        self, parts: tuple[Part, ...], state: EMState, converged: bool, history: list[float]
    ) -> FittedMixture:
        points = None
        if columns := self.encoding.design.columns_by_name:
            coefficients = state.model.gate.design_coefficients()
            points = summary_points(self.sample.data_summary.sample, coefficients, columns)
        report = Report(
            log_likelihood=state.expectation.log_likelihood,
            counts=state.expectation.counts.tolist(),
            n_samples=self.sample.data_summary.total_weight,
            n_skipped=self.n_skipped,
            n_iter=len(history),
            n_passes=self.passes(),
            resumed_from_pass=getattr(self.engine, "resumed_from_pass", 0),
            converged=converged,
            history=history,
            missing=None if (own := self.sample.data_summary.missing) is None else own.tolist(),
            tol=self.settings.tolerance(state.model.n_parameters, self.sample.data_summary),
            covariates=points,
        )
        return FittedMixture(
            parts, state.model, self.encoding, report, self.arguments, None, self.input_paths
        )


def sample_of(
    parts: tuple[Part, ...],
    data_summary: DataSummary,
    engine_for: Callable[[Tile], Engine] = TileEngine,
    clock: Clock | None = None,
) -> Subsample:
    """The data summary's whole sample, standing for all the rows."""
    tile = data_summary.sample
    mapper = partial(parallel_map, most_threads=None if len(tile) >= _ROWS_FOR_THREADS else 1)
    whole = Subsample(
        parts, data_summary, tile, engine_for, mapper, data_summary.unit, clock or Clock()
    )
    return whole.first(len(tile))


@dataclass(frozen=True)
class Training:
    """One fit, as the estimator's arguments describe it."""

    arguments: Arguments
    parts: tuple[Part, ...]
    settings: Settings
    summarizer: DataSummarizer
    start: Start
    seed: int
    place: Place
    verbosity: Verbosity
    input: Data
    """The data as the user gave them, which no checkpoint may be written into."""
    further_keys: Mapping[str, object] = field(default_factory=dict)
    """Whatever else decides the result, and so which checkpoint is used."""

    @property
    def chooses_family(self) -> bool:
        """Whether ``grow`` may change the family, so that the model's size is not yet known."""
        return False

    def run(self, source: Source) -> FittedMixture:
        with self.open(source, warn_of_size=not self.chooses_family) as data:
            fitted = self.fit(data)
        if previous := self.start.previous:
            warn_of_changed_groups(previous, fitted, data.sample.tile)
        return fitted

    def fit(self, data: TrainingData) -> FittedMixture:
        """Choose the number of components if need be, and converge on all the rows."""
        if (settings := self.settings).grows:
            sample, model = self.grow(data)
            settings = settings.with_size(model.components.foreground().n_components)
            own_starts = settings.starts or settings.init_params != "auto"
            start = None if own_starts else model
            data = replace(data, settings=settings, sample=sample, start=start)
        history = History(settings, data, report=self.verbosity.iteration)
        state, converged = self._outcome(data, history)
        state = sort_components(state) if self.settings.grows else state
        return data.fitted(data.sample.parts, state, converged, history.ending_at(state))

    def grow(self, data: TrainingData) -> tuple[Subsample, Model]:
        """The sample, with the parts to fit, and a start that has the chosen size."""
        return data.sample, choose_size(data.sample, data.rng)

    def converge(self, data: TrainingData, start: Model | None, observe: Observer) -> Run[Outcome]:
        """The run that ends on all the rows."""
        return fit(data.sample, data.settings, start, data.rng, observe)

    def _outcome(self, data: TrainingData, history: "History") -> tuple[EMState, bool]:
        journal = data.engine if isinstance(data.engine, Journal) else None

        def observe(state: EMState, gain: float) -> None:
            history(state, gain)
            if journal:
                journal.best = state.model.terms

        def climb(start: Model | None) -> tuple[EMState, bool]:
            return drive(self.converge(data, start, observe), data.engine)

        if journal is None or not self.settings.tol:  # a set number of steps is counted anew
            return climb(data.start)
        journal.best = ()
        try:
            return climb(data.start)
        except Diverged as saved:
            pairs = zip(data.sample.parts, *saved.args, strict=True)
            journal.best = tuple(part.restore(own) for part, own in pairs)
        state, converged = climb(Model(journal.best))
        return state if data.start else sort_components(state), converged

    @contextmanager
    def open(self, source: Source, *, warn_of_size: bool = True) -> Iterator[TrainingData]:
        """Summarise the data and make any given start. Passes can be made until the block ends."""
        count = self.settings.n_components + cast(Family, self.parts[1]).background
        self.summarizer.check(source, self._starts())
        if not self.summarizer.terms:
            check_gate(self.parts[0], count, source.schema)
        rng, limit = np.random.default_rng(self.seed), self.settings.max_time
        deadline = math.inf if limit is None else time.monotonic() + limit
        checkpoint = self.arguments.checkpoint
        folder = None if checkpoint is None else writable_folder(checkpoint, [self.input])
        with (
            Progress(self.arguments.progress, source.rows) as progress,
            SourceEngine(source, int(self.arguments.cache_bytes), progress, self.place) as engine,
            single_threaded_blas(),
            ExitStack() as exits,
        ):
            if folder:
                engine.ask_checksum()
            encoding, data_summary = self.summarizer(source, engine, rng)
            blank = Model(tuple(templates(self.parts, encoding, count)))
            excess = size_caution(blank, data_summary.total_weight)
            if excess and warn_of_size:  # before the long wait
                warnings.warn(excess, UserWarning, stacklevel=6)
            engine_for = partial(TileEngine, on_pass=progress.keep_alive)
            sample = sample_of(
                self.parts, data_summary, engine_for, Clock(deadline, progress.announce)
            )
            direct = cast(TileEngine, sample.engine) if sample.is_all_rows else engine

            def passes() -> int:
                return engine.passes + (0 if direct is engine else direct.passes)

            whole: Engine = direct
            if folder:
                entry = exits.enter_context(
                    JournalEntry.open(folder, self._identity(source, engine))
                )
                whole = Journal(entry, direct, progress, passes)
            engine.encode = encoding
            start = drive(self.start(sample, encoding, rng), whole)
            engine.encode = encoding = encoding.with_labels(INIT_LABELS, None)
            skipped, paths = source.rows - data_summary.rows, input_paths_of(self.input)
            yield TrainingData(
                self.arguments,
                self.settings,
                encoding,
                sample,
                start,
                whole,
                direct,
                rng,
                progress,
                passes,
                skipped,
                paths,
            )

    def _starts(self) -> int:
        """How many starts the fit holds at once, at the least."""
        if self.start.previous or "means" in self.arguments.initial_parameters():
            return 0
        if self.settings.n_init != "auto":
            return min(int(self.settings.n_init), _FEWEST_STARTS)  # others may coincide
        return _FEWEST_STARTS if self.settings.init_params == "auto" else 1

    def _identity(self, source: Source, engine: SourceEngine) -> list[object]:
        """All that decides the result. Stored checkpoints are found by it, so its layout stays."""
        call = self.arguments.as_call()
        values = {**call.values, **self.further_keys}
        del values["random_state"], values["warm_start"]  # the seed and the start stand for them
        settings = replace(call, values=values)
        old, columns = self.start.previous, [source.schema, self.summarizer.terms]
        start = old and [old.model.terms, Stored({"encoding": old.encoding.state()})]
        return [engine.checksum, source.rows, columns, settings, self.parts, self.seed, start]


@dataclass
class History:
    """Keeps each iteration's log-likelihood, and shows how many more there may be."""

    settings: Settings
    data: TrainingData
    values: list[float] = field(default_factory=list)
    gain: float = math.inf
    """The latest estimate of how much the objective can still rise."""
    report: Callable[[int, float], None] | None = None
    """It is called with each iteration's number and its value of ``lower_bounds_``."""
    measure: ClassVar[str] = "log-likelihood"

    def value_at(self, state: EMState) -> float:
        return state.expectation.log_likelihood

    def bound_at(self, state: EMState) -> float:
        return self.value_at(state) / state.expectation.counts.sum()

    def ending_at(self, state: EMState) -> list[float]:
        """The values up to the final state. A start that needed no work counts too."""
        return [*self.values[:-1], self.value_at(state)] if self.settings.max_iter else []

    def __call__(self, state: EMState, gain: float) -> None:
        self.values.append(self.value_at(state))
        if self.report:
            self.report(len(self.values), self.bound_at(state))
        tol = self.settings.tolerance(state.model.n_parameters, self.data.sample.data_summary)
        left = max(self.settings.max_iter - len(self.values), 0)
        status = f"{self.measure} {self.values[-1]:,.3f}"
        if gain < math.inf:
            rate = gain / self.gain if 0 < gain < self.gain < math.inf else 0.1
            left = min(left, math.ceil(math.log(tol / gain) / math.log(rate)) if gain > tol else 0)
            status += f", about {gain:.2g} to gain"
        self.gain = gain
        self.data.progress.step(status, left)
