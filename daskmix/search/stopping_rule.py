"""The rule that decides when a search can stop.

A move removes one component and adds another. The search stops early when removing any component
would cost far more likelihood than adding one would gain: no move can then help, and the model
leaves little for another maximum to explain. When every removal is costly, any addition that would
repay it is also large enough to show in a small subsample.
"""

from functools import cached_property

import numpy as np

from daskmix.core.errors import DataError
from daskmix.core.queries import together
from daskmix.core.row_inputs import KNOWN_LABELS
from daskmix.em.state import EMState
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.search.halving import begin_runs
from daskmix.search.moves import Moves
from daskmix.search.proposals import Proposal

_TRIED = 3  # how many removals, and how many additions, are tried
_EXPENSIVE = 10**6  # values times components, from which a long search is expensive
_VERY_MANY = 32  # components
# Nats that a cluster with only a few rows in the subsample might gain.
_UNSEEN = 150.0
_NOISE = 20.0  # nats
_AMPLE = 5  # rows that a component needs, for each feature and four more


class StoppingRule:
    """Compares the loss from removing a component of one model with the gain from adding one.

    All figures but ``margin`` are in nats of the subsample's own rows.
    """

    def __init__(self, subsample: Subsample, state: EMState, rng: np.random.Generator) -> None:
        self._subsample, self._state = subsample, state
        self.moves = Moves(subsample, state.model, rng)
        fewer = state.model.take(np.arange(1, state.model.n_components))
        self._component_size = state.model.n_parameters - fewer.n_parameters
        self._decisive_loss = _UNSEEN + 4 * self._component_size
        rows = np.median(state.expectation.counts) / subsample.unit
        self._has_enough_rows = rows >= _AMPLE * (len(subsample.tile.x) + 4)

    def _change(self, models: list[Model], steps: int) -> float:
        """The change in the objective for the best of the models, after a few EM steps."""
        subsample = self._subsample
        found = subsample.drive(begin_runs(models))
        subsample.drive(together([each.advance(steps, subsample, False) for each in found]))
        best = max((each.adjusted_objective for each in found), default=np.inf)
        return (best - subsample.adjusted_objective(self._state)) / subsample.unit

    @cached_property
    def _removal_loss(self) -> float:
        """The log-likelihood lost by removing the least useful component."""
        subsample, moves = self._subsample, self.moves
        if self._state.model.degenerate.any() or subsample.tile.has(KNOWN_LABELS):
            return 0.0
        return -self._change(subsample.map(moves.without_component, moves.removals[:_TRIED]), 1)

    @cached_property
    def proposals(self) -> list[Proposal]:
        return self.moves.proposals()

    @cached_property
    def _addition_gain(self) -> float:
        """The log-likelihood gained by adding the most useful component."""
        try:
            models = self._subsample.map(self.moves.with_component, self.proposals[:_TRIED])
        except DataError:  # the gate is at its limit of size
            return np.inf
        return self._change(models, 3)

    @property
    def _underfits(self) -> bool:
        """Whether one more component gains more than it would by chance."""
        return self._addition_gain >= 1.5 * self._component_size + 5

    @property
    def margin(self) -> float:
        """The loss from removing a component, less what a cluster missed by the sample may gain.

        It is on the scale of all the rows. If it is positive, the subsample has shown that every
        component is needed, and later stages look less hard for better maxima.
        """
        unseen = (1 if self._has_enough_rows else 2) * self._component_size + (
            0.0 if self._subsample.is_all_rows else _UNSEEN
        )
        return max(self._removal_loss - unseen, 0.0) * self._subsample.unit

    def is_final(self, agreed: bool) -> bool:
        """Whether the search can stop. ``agreed`` says that several starts led to this model.

        The rule is stricter if the model underfits, or if it has so few rows that it can fit their
        noise, since other maxima may then be close.
        """
        if not self._has_enough_rows:
            spare = self.margin / self._subsample.unit
            return (
                agreed
                and spare > 0
                and spare > (16 if self._underfits else 4) * self._addition_gain
            )
        least = _NOISE + 1.5 * self._component_size if agreed else self._decisive_loss
        if self._removal_loss <= least:
            return False
        return self._removal_loss > _NOISE + (6 if self._underfits else 3) * self._addition_gain

    def is_likely_final(self) -> bool:
        """Whether a shorter search will do, where a long one would be expensive."""
        count = self._state.model.n_components
        if count * self._subsample.tile.x.size < _EXPENSIVE:
            return False
        if count >= _VERY_MANY and not self._underfits:  # a start would be lucky to place them all
            return True
        return (
            self._removal_loss > self._decisive_loss
            and self._removal_loss > 4 * self._addition_gain
        )

    def is_repairable(self) -> bool:
        """Whether one component is clearly lacking, and another could make way for it."""
        return self._underfits and self._addition_gain > 2 * self._removal_loss
