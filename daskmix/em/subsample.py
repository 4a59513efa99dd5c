"""Rows in memory that stand for all the data, and the models that can be started from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, TypeVar, cast

import numpy as np

from daskmix.core.arrays import Array, Flags, Floats, Integers
from daskmix.core.data_summary import DataSummary
from daskmix.core.protocols import Assignment, Family, Part, Term
from daskmix.core.queries import Engine, Run, T, drive
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.core.tile import Tile
from daskmix.em.embedding import embed
from daskmix.em.loop import Clock
from daskmix.em.state import EMState
from daskmix.kernels import kernels_for
from daskmix.mixture.model import Model

MOST_RESPONSIBILITIES = 2**22  # starts and moves hold one for each row and component
_PIECE = 8200
_LANDMARKS = 256
_SPIKE_PENALTY = 50.0  # nats a row, which is more than any spike gains

Item = TypeVar("Item")


class ParallelMap(Protocol):
    def __call__(self, function: Callable[[Item], T], items: Sequence[Item], /) -> list[T]: ...


@dataclass(frozen=True)
class Subsample:
    """Rows in memory that are weighted to stand for all the data.

    ``parts`` are the gate and the family to fit, ``data_summary`` summarises all the data, and
    ``tile`` holds the rows. Log-likelihoods on a subsample are on the scale of all the data, so
    dividing one by ``unit`` gives the log-likelihood of the subsample's own rows.
    """

    parts: tuple[Part, ...]
    data_summary: DataSummary
    tile: Tile
    engine_for: Callable[[Tile], Engine]
    map: ParallelMap
    """Like ``map``, but free to use every core."""
    unit: float
    """The weight of one typical row."""
    clock: Clock = field(default_factory=Clock)

    @property
    def family(self) -> Family:
        return cast(Family, self.parts[1])

    @cached_property
    def engine(self) -> Engine:
        """The engine that answers queries on these rows."""
        return self.engine_for(self.tile)

    @cached_property
    def embedding(self) -> Floats:
        """(r, rows) the standardised points among which starts and moves measure distances."""
        return self.embed(None)

    def embed(self, responsibilities: Floats | None) -> Floats:
        """The ``embedding``, with any missing values taken from the components that are given."""
        names, skewed = self.data_summary.names, np.zeros(len(self.tile.x), bool)
        for columns, member in self.family.members:
            if member.support is not None:
                skewed[[name in columns for name in names] if columns else ...] = True
        shares_units = self.family.shares_units
        return embed(self.tile, self.data_summary, shares_units, skewed, responsibilities)

    @cached_property
    def component_size(self) -> int:
        """How many parameters one component has."""
        few = self.first(256)
        memberships = np.tile(few.tile.frequencies, (1 + self.family.background, 1))
        return few.model_from(memberships, 0).components.n_parameters

    @property
    def is_all_rows(self) -> bool:
        """Whether these rows are the whole data set."""
        return len(self.tile) == self.data_summary.rows

    def adjusted_objective(self, state: EMState) -> float:
        """The objective that the state's maximum is expected to have on all the rows.

        A component of clipped values is ruled out.
        """
        expectation, objective = state.expectation, state.adjusted_objective(self.unit)
        if self.data_summary.piles is not None:
            objective -= _SPIKE_PENALTY * float(expectation.counts @ self._may_be_clipped(state))
        if self.is_all_rows:
            return objective
        noise = self.sampling_noise(state.model, expectation.counts, expectation.row_weights)
        return objective - float(noise.sum())

    def sampling_noise(self, model: Model, counts: Floats, row_weights: Floats) -> Floats:
        """What components of the model's size gain by fitting the noise of these rows.

        Each gains half a nat of its own rows for each parameter, up to twice that if they are
        few, and a little for choosing its place. It would gain as much on all the rows, but there
        the rows weigh less.
        """
        if self.is_all_rows:
            return np.zeros(len(row_weights))
        size = model.n_parameters / model.n_components
        few = 2 * math.sqrt(2 * size)  # about twice the rows that determine a component
        nats = (
            (size + math.log(len(self.tile)))
            / 2
            * (1 + few / np.maximum(counts / row_weights, few))
        )
        return nats * np.maximum(row_weights - self.data_summary.unit, 0)

    def _may_be_clipped(self, state: EMState) -> Flags:
        """(K,) whether clipped values may make up half of a component.

        Then it is at most twice their size, and within a standard deviation of them (Cantelli).
        """
        data_summary, counts = self.data_summary, state.expectation.counts
        if data_summary.piles is None:
            return np.zeros(len(counts), bool)
        means, spreads = (each[:, None] for each in state.model.components.marginals())
        near = np.abs(means - [data_summary.low, data_summary.high]) <= spreads
        return (near & (counts[:, None, None] < 2 * counts.sum() * data_summary.piles)).any(
            axis=(1, 2)
        )

    def drive(self, run: Run[T]) -> T:
        """Run an algorithm to its end, answering its queries on these rows."""
        return drive(run, self.engine)

    def with_parts(self, parts: tuple[Part, ...]) -> "Subsample":
        """The same rows with another gate and family. They share an engine, which counts passes."""

        def engine_for(tile: Tile) -> Engine:
            return self.engine if tile is self.tile else self.engine_for(tile)

        return replace(self, parts=parts, engine_for=engine_for)

    def first(self, rows: int) -> "Subsample":
        """The first rows of the uniform sample, weighted to stand for all the data."""
        sample, total = self.data_summary.sample, self.data_summary.total_weight
        if self.tile is sample and rows >= len(sample) == self.data_summary.rows:
            return self
        tile = sample if rows >= len(sample) else sample.take(slice(rows))
        if len(tile) < self.data_summary.rows:
            tile = tile.with_total_weight(total)
        return replace(self, tile=tile, unit=total / len(tile))

    def smoothed(self, model: Model) -> Model:
        """Smooth away zero probabilities, since a sample or a partition may lack a rare event."""
        return model.smoothed(model.posterior(self.first(1024).tile).assignment.counts)

    def model_from(self, responsibilities: Floats, rounds: int = 2) -> Model:
        """Build a model by an M-step from (K, rows) weighted responsibilities.

        A term whose M-step has no closed form takes ``rounds`` further steps.
        """
        responsibilities = np.ascontiguousarray(responsibilities)
        assignment = Assignment(responsibilities, responsibilities.sum(axis=1))
        return Model(tuple(self.term_from(part, assignment, rounds) for part in self.parts))

    def term_from(self, part: Part, assignment: Assignment, rounds: int) -> Term:
        """One term of ``model_from``. Missing values also call for further steps."""
        term = part.start(self.tile, assignment, self.data_summary)
        incomplete = self.tile.gaps and part is self.family and not self.data_summary.pooled_fills
        for _ in range(rounds if incomplete or not term.exact else 0):
            term = term.update(
                term.collect(self.tile, assignment, term.log_density(self.tile).memo)
            )
        return term

    @cached_property
    def foreground_weights(self) -> Floats:
        """(rows,) the weights, less what a noise component takes at first: the isolated rows."""
        weights, z = self.tile.frequencies, self.embedding
        if not self.family.background:
            return weights
        landmarks = np.ascontiguousarray(z.T[:_LANDMARKS])
        rank, measure = min(3, len(landmarks) - 1), kernels_for(z).squared_distances
        pieces, ones = np.array_split(z, len(weights) // 8192 + 1, axis=1), np.ones(landmarks.shape)
        distances = (measure(each.copy(), landmarks, ones, 1.0) for each in pieces)
        radii = np.concatenate([np.partition(each, rank, axis=0)[rank] for each in distances])
        return weights * np.where(radii > np.quantile(radii, 0.8), 1e-6, 0.99)

    def model_from_memberships(self, memberships: Floats) -> Model:
        """Build a start from (K, rows) unweighted memberships of the components other than noise.

        The noise component is added, and rows with known labels are given to their components.
        """
        responsibilities = memberships * self.foreground_weights
        if (known := self.tile.inputs.get(KNOWN_LABELS.name)) is not None:
            agreement = responsibilities @ indicators(known, len(memberships)).T
            responsibilities = responsibilities[match_labels(agreement)]
        if self.family.background:
            responsibilities = np.vstack(
                [responsibilities, self.tile.frequencies - self.foreground_weights]
            )
        if known is not None:
            labelled = indicators(known, len(responsibilities)) * self.tile.frequencies
            responsibilities = np.where(known >= 0, labelled, responsibilities)
        return self.model_from(responsibilities)

    def model_from_labels(self, labels: Integers, components: int) -> Model:
        """Build a start from a hard partition of the rows."""
        return self.model_from_memberships(indicators(labels, components))


def step_seconds(model: Model, rows: int) -> float:
    """About how long an EM step takes on a laptop. A clock would make results vary."""
    return 2e-4 + 1e-9 * rows * (model.n_components + model.n_parameters / 30)


def pieces_of(tile: Tile) -> Iterator[Tile]:
    """Split the rows into runs that are short enough to stay in the processor's cache."""
    return (tile.take(slice(first, first + _PIECE)) for first in range(0, len(tile), _PIECE))


def indicators(labels: Array, components: int) -> Array:
    """(K, rows) ones where a row has the component's label."""
    xp = kernels_for(labels).namespace(labels)
    return xp.astype(xp.arange(components)[:, None] == labels, xp.float64)


def match_labels(agreement: Floats) -> Integers:
    """For each label, the component to give it, from their (components, labels) overlap."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(agreement.T, maximize=True)[1]
