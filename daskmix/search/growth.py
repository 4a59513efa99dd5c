"""Choosing the number of components, by splitting them for as long as that pays.

The model grows on a few rows, and then on several times as many, up to the whole sample. Each round
makes all the splits that pay, so the rounds are about as many as the logarithm of the final number.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskmix.core.tile import Tile
from daskmix.em.state import EMState, evaluate
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search.moves import Moves, Split
from daskmix.search.race import race
from daskmix.search.rare_rows import coreset, coreset_size

_FIRST_ROWS, _MORE_ROWS = 4096, 8
_STEPS = 9
_SINGLE_SPLITS = 3
_HOPE = 0.3  # the part of its price that a split must gain before EM, to be tried


class Grown(NamedTuple):
    """A model on some rows."""

    state: EMState
    score: float
    """Its objective less its price."""


@dataclass(frozen=True)
class Growth:
    """The search for the number of components. By default it minimises the sample's BIC."""

    rng: np.random.Generator
    least_components: int = 1
    most_rows: float = math.inf
    most_nats_a_parameter: float = math.inf
    least_nats_a_row: float = 0.0
    """What each component must gain, however many the rows."""

    def __call__(self, sample: Subsample) -> Grown:
        model = None
        for rows in self._stages(sample):
            model = model or rows.model_from_memberships(np.ones((1, len(rows.tile))))
            best = self._race([model], rows)
            for change in (self._larger, self._smaller):
                while not rows.clock.expired and (better := change(best, rows)):
                    best = better
            model = best.state.model
        while model.n_components - rows.family.background < self.least_components:
            moves = self._moves(model, rows)
            larger = [moves.with_component(split) for split in moves.splits[:_SINGLE_SPLITS]]
            if not larger:
                break
            model = (best := self._race(larger, rows)).state.model
        return best

    def _stages(self, sample: Subsample) -> Iterator[Subsample]:
        size, last = _FIRST_ROWS, int(min(len(sample.tile), self.most_rows))
        while 2 * size < last:
            yield sample.first(size)
            size *= _MORE_ROWS
        yield sample if last == len(sample.tile) else sample.first(last)

    def _price(self, model: Model, rows: Subsample) -> float:
        """The log-likelihood that the model must gain to be worth its size."""
        total, unit = rows.data_summary.total_weight, _observation_weight(rows)
        nats = min(math.log(max(total / unit, 3)) / 2, self.most_nats_a_parameter)
        return nats * unit * model.n_parameters + self.least_nats_a_row * total * model.n_components

    def _race(self, models: Sequence[Model], rows: Subsample, steps: int = _STEPS) -> Grown:
        """The best of some models of one size, after short runs of EM."""
        rows.clock.announce(f"trying {models[0].n_components} components", 0.5)
        if not (runs := race(models, rows, steps)):
            return Grown(rows.drive(evaluate(models[0])), -math.inf)
        state = runs[0].state
        return Grown(state, state.adjusted_objective(rows.unit) - self._price(state.model, rows))

    def _moves(self, model: Model, rows: Subsample) -> Moves:
        return Moves(coreset(rows, model, self.rng, coreset_size(rows, model, 0)), model, self.rng)

    def _component_price(self, model: Model, rows: Subsample) -> float:
        larger = model.take(np.r_[0, : model.n_components])
        return self._price(larger, rows) - self._price(model, rows)

    def _larger(self, best: Grown, rows: Subsample) -> Grown | None:
        """A better model with more components, if splits lead to one."""
        model = best.state.model
        moves, price = self._moves(model, rows), self._component_price(model, rows)
        hopeful = [each for each in moves.splits if each.gain + each.noise > _HOPE * price]
        by_parent: dict[int, Split] = {}
        for split in hopeful:
            by_parent.setdefault(split.parent, split)
        paying = [split for split in by_parent.values() if split.gain + split.noise > price]
        attempts = [[paying]] if len(paying) > 1 else []
        attempts += [[[split] for split in hopeful[:_SINGLE_SPLITS]]] if hopeful else []
        for rivals in attempts:
            found = self._race([_with_components(moves, splits) for splits in rivals], rows)
            if found.score > best.score:
                return found
        return None

    def _smaller(self, best: Grown, rows: Subsample) -> Grown | None:
        """A better model with one component fewer, if the cheapest merge leads to one."""
        model = best.state.model
        if model.n_components - rows.family.background == 1:
            return None
        moves = self._moves(model, rows)
        if _HOPE * moves.merges[0].loss > self._component_price(model, rows):
            return None
        found = self._race([moves.without_component(moves.merges[0])], rows)
        return found if found.score > best.score else None


def _with_components(moves: Moves, splits: Sequence[Split]) -> Model:
    responsibilities = moves.responsibilities.copy()
    born = [moves._take_rows(responsibilities, split) for split in splits]
    return moves._subsample.model_from(np.insert(responsibilities, [moves._own], born, axis=0))


def _observation_weight(rows: Subsample) -> float:
    """The weight that counts as one independent row.

    In a table of counts it is 1. Other weights add no information, so it is that of an effective
    row, whatever their scale.
    """
    weights = rows.tile.frequencies
    counted = rows.is_all_rows and is_table_of_counts(rows.tile)
    return 1.0 if counted else float(weights @ weights / weights.sum())


def is_table_of_counts(tile: Tile) -> bool:
    """Whether the rows lie on a grid and have whole weights, so that each stands for repeats."""
    if tile.weights is None or (tile.weights % 1).any():
        return False
    for values in tile.x:
        steps = np.diff(np.unique(values[~np.isnan(values)]))
        multiples = steps / steps.min(initial=np.inf)
        if not np.allclose(multiples, multiples.round(), rtol=0, atol=0.01):
            return False
    return True
