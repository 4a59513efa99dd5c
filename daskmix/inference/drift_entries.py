"""The components' parameters as one vector of named numbers, whatever the family."""

from collections.abc import Iterator, Sequence

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Components, Levels
from daskmix.families.wrapping import unwrapped
from daskmix.mixture.model import Expectation

MOST_FEATURES_TO_PAIR = 64
"""With more, the variances are compared but not the covariances."""


class Entries:
    """The parameters that can be compared between fits: each once, and free of any rotation."""

    def __init__(
        self, components: Components, names: Sequence[str], levels: Levels, training_rows: float
    ) -> None:
        self._components, self._training_rows = components, training_rows
        coordinates = unwrapped(components).coordinates(names, levels)
        self._places, owners = [], []
        self.labels: list[str] = []
        for name, dims, values in _identified(components):
            chosen = np.ones(values.shape, bool)
            if dims and dims[-1].endswith("other_feature"):
                chosen = np.triu(values != 0, 1) & (values.shape[1] <= MOST_FEATURES_TO_PAIR)
                chosen |= np.eye(values.shape[1], dtype=bool)
            self._places.append(np.flatnonzero(chosen))
            for owner, *at in np.argwhere(chosen).tolist():
                where = ", ".join(coordinates[dim][i] for dim, i in zip(dims, at, strict=True))
                self.labels.append(f"{name}[{where}]" if dims else name)
                owners.append(owner)
        self.owners = np.array(owners)
        """The component of each entry."""

    def of(self, components: Components) -> Floats:
        pairs = zip(_identified(components), self._places, strict=True)
        return np.concatenate([values.ravel()[places] for (_, _, values), places in pairs])

    def implied_by(self, expectation: Expectation) -> Floats:
        """The entries after one M-step. For the training rows, they are the model's own.

        The statistics are scaled to as many rows, so that a prior weighs what it did in the fit.
        """
        scale = self._training_rows / expectation.counts.sum()
        return self.of(self._components.update(expectation.statistics[1] * scale))


def _identified(components: Components) -> Iterator[tuple[str, tuple[str, ...], Floats]]:
    for name, (dims, values) in unwrapped(components).parameters().items():
        if dims and dims[-1].endswith("factor"):  # loadings can turn without changing the model
            yield name.replace("loadings", "common_variances"), dims[:-1], (values**2).sum(axis=-1)
        else:
            yield name, dims, values
