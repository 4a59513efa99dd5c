"""Choosing the number of components, by splitting them for as long as that pays.

The model grows on a few rows, and then on several times as many, up to the whole sample. Each round
makes all the splits that pay, so the rounds are about as many as the logarithm of the final number.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskmix.core.tile import Tile
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search.moves import Merge, Moves, Split
from daskmix.search.race import race
from daskmix.search.rare_rows import coreset, coreset_size
from daskmix.search.starts import named_start, varied_starts

FIRST_ROWS = 4096
MOST_COMPONENTS = 256
_MORE_ROWS = 8
_STEPS, _FEW_STEPS = 9, 3
_SINGLE_SPLITS = 3
_LIKELY, _HOPE = 0.6, 0.3  # the parts of its price that a split must gain before EM, to be tried
_STARTS = 2
_TILES, _ROWS_FOR_TILES = 12, 256
_ROUNDS_TO_CATCH_UP, _FEW_COMPONENTS = 3, 8


class Grown(NamedTuple):
    """A model on some rows."""

    model: Model
    score: float
    """Its objective less its price."""


def choose_size(sample: Subsample, rng: np.random.Generator) -> Model:
    """A model with the number of components that gives the sample its lowest BIC."""
    model = Growth(rows := first_rows(sample, FIRST_ROWS), rng).from_one().model
    while len(rows.tile) < len(sample.tile):
        rows = first_rows(sample, _MORE_ROWS * len(rows.tile))
        model = Growth(rows, rng).from_model(model).model
    if model.n_components - sample.family.background >= MOST_COMPONENTS:
        warnings.warn(
            f'n_components="auto" stopped at its limit of {MOST_COMPONENTS}; give a number for a '
            "finer density, or use dm.MixtureClustering to find groups",
            UserWarning,
            stacklevel=7,
        )
    return model


def first_rows(sample: Subsample, size: int) -> Subsample:
    """About so many rows: all of them, if there are not many more."""
    return sample if len(sample.tile) <= 2 * size else sample.first(size)


@dataclass(frozen=True)
class Growth:
    """The search for the number of components on some rows. By default, it minimises their BIC."""

    rows: Subsample
    rng: np.random.Generator
    nats_a_parameter: float | None = None
    nats_a_row: float = 0.0
    """What each component must gain besides, for each row of the data."""
    goal: float = -math.inf
    """The score of a rival. Growth is given up once it seems unable to reach that."""

    def from_one(self) -> Grown:
        """Grow from one component. Wherever splits end, fresh starts get a chance too."""
        rows = self.rows
        best = self._race([rows.model_from_memberships(np.ones((1, len(rows.tile))))])
        return self._climb(best, self._larger, self._restarted, self.tiled)

    def scored(self, model: Model) -> Grown:
        """A model from other rows, after a few steps on these."""
        return self._race([model], _FEW_STEPS)

    def from_model(self, model: Model) -> Grown:
        return self._climb(self._race([model]), self._larger)

    def with_clear_splits(self, model: Model, nats_a_new_row: float, rounds: int) -> Grown:
        """Make the splits that gain, beyond their price, so much a row of their smaller part."""
        best = self.scored(model)
        for _ in range(rounds):
            moves, price = self._moves(best.model), self.component_price(best.model)
            counts = nats_a_new_row * moves.responsibilities.sum(axis=1)
            clear = _one_each(
                split
                for split in moves.splits
                if split.gain + split.noise - price
                > counts[split.parent] * min(split.share, 1 - split.share)
            )
            if not clear or self.rows.clock.expired:
                break
            found = self._race([moves.with_component(*clear)], _FEW_STEPS)
            if found.score <= best.score:
                break
            best = found
        return best

    def with_at_least(self, components: int, model: Model) -> Model:
        """Make the best splits, whether or not they pay, until the model is large enough."""
        while self._size(model) < components and (moves := self._moves(model)).splits:
            splits = moves.splits[:_SINGLE_SPLITS]
            model = self._race([moves.with_component(split) for split in splits]).model
        return model

    def _climb(self, best: Grown, *changes: Callable[[Grown], Grown | None]) -> Grown:
        """Make the first change that helps, until none does. Then drop needless components."""
        clock = self.rows.clock
        while not clock.expired:
            if self._size(best.model) >= MOST_COMPONENTS:
                return best
            if not (found := next(filter(None, (change(best) for change in changes)), None)):
                break
            reach, best = found.score + _ROUNDS_TO_CATCH_UP * (found.score - best.score), found
            if reach < self.goal and best.model.n_components > _FEW_COMPONENTS:
                return best
        while not clock.expired and (found := self._smaller(best)):
            best = found
        return best

    def _size(self, model: Model) -> int:
        return model.n_components - self.rows.family.background

    @cached_property
    def _observation_weight(self) -> float:
        """The weight that counts as one independent row.

        In a table of counts it is 1. Other weights add no information, so it is that of an
        effective row, whatever their scale.
        """
        weights = self.rows.tile.frequencies
        counted = self.rows.is_all_rows and is_table_of_counts(self.rows.tile)
        return 1.0 if counted else float(weights @ weights / weights.sum())

    def _price(self, model: Model) -> float:
        """The log-likelihood that the model must gain to be worth its size."""
        total, unit = self.rows.data_summary.total_weight, self._observation_weight
        nats = self.nats_a_parameter or math.log(max(total / unit, 3)) / 2
        return nats * unit * model.n_parameters + self.nats_a_row * total * model.n_components

    def component_price(self, model: Model) -> float:
        return self._price(model.take(np.r_[0, : model.n_components])) - self._price(model)

    def _race(self, models: Sequence[Model], steps: int = _STEPS) -> Grown:
        """The best of some models of one size, after short runs of EM."""
        self.rows.clock.announce(f"trying {self._size(models[0])} components", 0.5)
        if not (runs := race(models, self.rows, steps)):
            return Grown(models[0], -math.inf)
        state = runs[0].state
        return Grown(
            state.model, state.adjusted_objective(self.rows.unit) - self._price(state.model)
        )

    def _moves(self, model: Model) -> Moves:
        size = coreset_size(self.rows, model, 0)
        return Moves(coreset(self.rows, model, self.rng, size), model, self.rng)

    def _larger(self, best: Grown) -> Grown | None:
        """A better model from all the likely splits at once, or else from one that has hope."""
        moves, price = self._moves(best.model), self.component_price(best.model)
        hopeful = [split for split in moves.splits if split.gain + split.noise > _HOPE * price]
        likely = _one_each(split for split in hopeful if split.gain + split.noise > _LIKELY * price)
        likely = likely[self._size(best.model) - MOST_COMPONENTS :]
        together = [likely] if len(likely) > 1 else []
        for rivals in filter(None, [together, [[split] for split in hopeful[:_SINGLE_SPLITS]]]):
            found = self._race([moves.with_component(*splits) for splits in rivals])
            if found.score > best.score:
                return found
        return None

    def _restarted(self, best: Grown) -> Grown | None:
        """A better model from fresh starts. Many like clusters show in no single split."""
        size = self._size(best.model)
        for count in (size + 1, 2 * size + 2) if size <= _FEW_COMPONENTS else ():
            if 2 * count <= len(self.rows.tile):
                found = self._race(varied_starts(self.rows, count, _STARTS, self.rng))
                if found.score > best.score:
                    return found
        return None

    def tiled(self, best: Grown) -> Grown | None:
        """A better model from many cells in the columns' own units. A ring needs all at once."""
        if self._size(best.model) > _FEW_COMPONENTS or len(self.rows.tile) < _ROWS_FOR_TILES:
            return None
        found = self._race([named_start("kmeans", self.rows, _TILES, self.rng)])
        return found if found.score > best.score else None

    def _smaller(self, best: Grown) -> Grown | None:
        """A better model after the cheapest merge, or without the smallest component."""
        if self._size(best.model) == 1:
            return None
        merge = (moves := self._moves(best.model)).merges[0]
        smallest = moves.responsibilities[: self._size(best.model)].sum(axis=1).argmin()
        if _HOPE * merge.loss > self.component_price(best.model):
            return None
        merges = merge, Merge(int(smallest), -1, 0.0)
        found = self._race([moves.without_component(each) for each in merges])
        return found if found.score > best.score else None


def _one_each(splits: Iterable[Split]) -> list[Split]:
    """The first split of each parent."""
    return [*{split.parent: split for split in [*splits][::-1]}.values()]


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
