"""Fitting one candidate exactly as ``fit`` would, on data that a selection has summarised."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.protocols import Part
from daskmix.core.queries import Run, drive
from daskmix.data.source import Source
from daskmix.em.loop import Observer
from daskmix.em.subsample import Subsample
from daskmix.engine.passes import SourceEngine
from daskmix.fitting.training import History, Training, TrainingData, sample_of
from daskmix.model.fitted import FittedMixture
from daskmix.search.initialisation import sample_size
from daskmix.search.plan import Outcome, fit


@dataclass
class PlainFits:
    """Fits any candidate as ``fit`` would, with the same sample and the same random numbers."""

    data: TrainingData
    training: Training
    source: Source
    components: int
    """The number of components that the data were summarised for."""
    rng: np.random.Generator
    """The generator as the summary left it."""
    passes: int = 0
    """Those that drew samples of other sizes."""

    def run(self, parts: tuple[Part, ...], components: int, observe: Observer) -> Run[Outcome]:
        """The fit, as a run that can share its passes."""
        sample, rng = self._sample_for(components)
        sample = replace(sample, parts=parts)
        settings = replace(self.training.settings, n_components=components)
        starting = replace(self.training.start, components=components, settings=settings)
        start = yield from starting(sample, self.data.encoding, rng)
        return (yield from fit(sample, settings, start, rng, observe))

    def fitted(self, parts: tuple[Part, ...], components: int) -> FittedMixture:
        """The fit, with passes of its own."""
        history = History(self.training.settings, self.data)
        state, converged = drive(self.run(parts, components, history), self.data.engine)
        return self.finish(parts, Outcome(state, converged), history.values)

    def finish(
        self, parts: tuple[Part, ...], outcome: Outcome, values: list[float]
    ) -> FittedMixture:
        """The result of any fit to all the rows, given the log-likelihoods of its iterations."""
        data = replace(self.data, passes=lambda: self.data.passes() + self.passes)
        history = History(self.training.settings, data, values)
        return data.fitted(parts, *outcome, history.ending_at(outcome.state))

    def _sample_for(self, components: int) -> tuple[Subsample, np.random.Generator]:
        """With many features, the size of the sample follows the number of components."""
        data, source, training = self.data, self.source, self.training
        features = len(source.schema.features)
        sizes = {min(sample_size(k, features), source.rows) for k in (components, self.components)}
        if len(sizes) == 1:
            return data.sample, deepcopy(self.rng)
        rng = np.random.default_rng(training.seed)
        summarizer = replace(training.summarizer, components=components, previous=data.encoding)
        with SourceEngine(source, 0, data.progress, training.place) as engine:
            _, data_summary = summarizer(source, engine, rng)
            self.passes += engine.passes
        sample = data.sample
        return sample_of(sample.parts, data_summary, sample.engine_for, sample.clock), rng
