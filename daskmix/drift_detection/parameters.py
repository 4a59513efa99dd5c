"""The components' parameters as one vector of named numbers, whatever the family."""

from collections.abc import Sequence

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Components, Levels
from daskmix.mixture.model import Expectation

MOST_FEATURES_TO_PAIR = 64
"""With more, the variances are compared but not the covariances."""


class Entries:
    """The parameters that can be compared between fits: each once, and free of any rotation."""

    def __init__(
        self, components: Components, names: Sequence[str], levels: Levels, training_rows: float
    ) -> None:
        self._components, self._training_rows = components, training_rows
        coordinates = components.coordinates(names, levels)
        self._places, owners, sources = [], [], []
        self.labels: list[str] = []
        for name, own in components.comparable_parameters().items():
            dims, values, symmetric, features, bounded = own
            chosen = np.ones(values.shape, bool)
            if symmetric:
                chosen = np.triu(values != 0, 1) & (values.shape[1] <= MOST_FEATURES_TO_PAIR)
                chosen |= np.eye(values.shape[1], dtype=bool)
            self._places.append(np.flatnonzero(chosen))
            for owner, *at in np.argwhere(chosen).tolist():
                where = ", ".join(coordinates[dim][i] for dim, i in zip(dims, at, strict=True))
                self.labels.append(f"{name}[{where}]" if dims else name)
                owners.append(owner)
                sources.append((-1 if features is None else features[at[0]], bounded))
        self.owners = np.array(owners)
        """The component of each entry."""
        self.features = np.array([feature for feature, _ in sources])
        """The feature whose events each entry counts, or -1."""
        self.bounded = np.array([bounded for _, bounded in sources])
        """Whether each is a probability."""
        self.counted = self.features >= 0
        """Whether each is a rate or probability of events. It may lie on the boundary, at zero."""

    def of(self, components: Components) -> Floats:
        pairs = zip(components.comparable_parameters().values(), self._places, strict=True)
        return np.concatenate([own.values.ravel()[places] for own, places in pairs])

    def implied_by(self, expectation: Expectation) -> Floats:
        """The entries after one M-step. For the training rows, they are the model's own.

        The statistics are scaled to as many rows, so that a prior weighs what it did in the fit.
        """
        scale = self._training_rows / expectation.counts.sum()
        return self.of(self._components.update(expectation.statistics[1] * scale))
