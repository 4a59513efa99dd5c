"""The groups that a user sees: a model's clusters if it has any, and otherwise its components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskmix.core.arrays import Array, Floats, Integers
from daskmix.kernels import kernels_for


@dataclass(frozen=True, eq=False)
class Grouping:
    """Turns figures by component into figures by group, so that no view asks which it has.

    Any noise is the last component and, by itself, the last group. Below, K counts the components
    and G the groups, both with the noise.
    """

    noun: str
    """What a group is called: component or cluster."""
    labels: list[str | int]
    """(G,) what to call each group: its name, or else its number."""
    of_component: Integers
    """(K,) the position of each component's group."""
    weights: Floats
    """(K,) each component's share of the rows."""
    noisy: bool = False

    @property
    def n_groups(self) -> int:
        """How many groups there are, without the noise."""
        return len(self.labels) - self.noisy

    @property
    def joins(self) -> bool:
        """Whether any group has several components."""
        return len(self.labels) < len(self.of_component)

    @property
    def shares(self) -> Floats:
        """(G,) each group's share of the rows."""
        return self.sum(self.weights)

    @cached_property
    def members(self) -> list[Integers]:
        """The components of each group."""
        return [np.flatnonzero(self.of_component == group) for group in range(len(self.labels))]

    def sum(self, values: Array) -> Array:
        """(G, ...) totals of (K, ...) values that add, such as responsibilities or counts.

        The values may lack the noise, and then so do the totals. They may be on a GPU.
        """
        if not self.joins:
            return values
        xp = kernels_for(values).namespace(values)
        count = len(self.labels) - (len(self.of_component) - len(values))
        totals = xp.zeros((count, *values.shape[1:]), dtype=values.dtype)
        for component, group in enumerate(self.of_component[: len(values)].tolist()):
            totals[group] += values[component]
        return totals

    def mean(self, values: Floats) -> Floats:
        """(G, ...) weighted means of (K, ...) values, such as means, densities or probabilities."""
        if not self.joins:
            return values
        weights = np.maximum(self.weights[: len(values)], 1e-100)
        within = weights / self.sum(weights)[self.of_component[: len(values)]]
        return self.sum(values * within.reshape(-1, *[1] * (values.ndim - 1)))

    def moments(self, means: Floats, spreads: Floats) -> tuple[Floats, Floats]:
        """The groups' means and standard deviations, from those of the components."""
        if not self.joins:
            return means, spreads
        centres = self.mean(means)
        offsets = means - centres[self.of_component[: len(means)]]
        return centres, np.sqrt(self.mean(spreads**2 + offsets**2))
