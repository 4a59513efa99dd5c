"""The components' parameters as one vector of named numbers, whatever the family."""

from collections.abc import Iterator, Sequence

import numpy as np

from daskmix.core.arrays import Floats, Integers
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
        self._places, owners, sources = [], [], []
        self.labels: list[str] = []
        for (name, dims, values), (features, bounded) in zip(
            _identified(components), _events(components, len(names)), strict=True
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
                sources.append((features[at[0]] if len(features) else -1, bounded))
        self.owners = np.array(owners)
        """The component of each entry."""
        self.features = np.array([feature for feature, _ in sources])
        """The feature whose events each entry counts, or -1."""
        self.bounded = np.array([bounded for _, bounded in sources])
        """Whether each is a probability."""
        self.counted = self.features >= 0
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


def _events(components: Components, features: int) -> Iterator[tuple[Integers, bool]]:
    """For each parameter, the feature of each value that is a rate, and whether 1 is its limit."""
    own = unwrapped(components)
    mixed = isinstance(own, MixedTerm) and zip(own.terms, own.places, strict=True)
    for term, places in mixed or [(own, range(features))]:
        if isinstance(term, CategoricalTerm):
            repeats = term.sizes
        else:
            repeats = np.array(int(isinstance(term, IndependentTerm) and term.family.discrete))
        found = np.repeat(np.array(places), repeats), isinstance(term, CategoricalTerm)
        yield from [found] * len(term.parameters())
