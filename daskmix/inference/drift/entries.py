"""The components' parameters as one vector of named numbers, whatever the family."""

from collections.abc import Iterator, Sequence

import numpy as np

from daskmix.core.arrays import Floats
from daskmix.core.protocols import Components, Levels
from daskmix.families.categorical import CategoricalTerm
from daskmix.families.independent import IndependentTerm
from daskmix.families.mixed import MixedTerm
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
        self._places, owners, counted = [], [], []
        self.labels: list[str] = []
        for (name, dims, values), discrete in zip(
            _identified(components), _discrete(components), strict=True
        ):
            chosen = np.ones(values.shape, bool)
            if dims and dims[-1].endswith("other_feature"):
                chosen = np.triu(values != 0, 1) & (values.shape[1] <= MOST_FEATURES_TO_PAIR)
                chosen |= np.eye(values.shape[1], dtype=bool)
            self._places.append(np.flatnonzero(chosen))
            for owner, *at in np.argwhere(chosen).tolist():
                where = ", ".join(coordinates[dim][i] for dim, i in zip(dims, at, strict=True))
                self.labels.append(f"{name}[{where}]" if dims else name)
                owners.append(owner)
                counted.append(discrete)
        self.owners = np.array(owners)
        """The component of each entry."""
        self.counted = np.array(counted)
        """Whether each is a rate or probability of events. It may lie on the boundary, at zero."""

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
    """Loadings can turn, and a noise variance can lie on the boundary. Their sums do neither."""
    common = np.zeros(1)
    for name, (dims, values) in unwrapped(components).parameters().items():
        if name.endswith("loadings"):
            common = (values**2).sum(axis=-1)
            yield name.replace("loadings", "common_variances"), dims[:-1], common
        elif name.endswith("noise_variances"):
            yield name.replace("noise_variances", "total_variances"), dims, values + common
        else:
            yield name, dims, values


def _discrete(components: Components) -> Iterator[bool]:
    """For each parameter, whether its family is discrete."""
    own = unwrapped(components)
    for term in own.terms if isinstance(own, MixedTerm) else [own]:
        counts = isinstance(term, IndependentTerm) and term.family.discrete
        yield from [counts or isinstance(term, CategoricalTerm)] * len(term.parameters())
