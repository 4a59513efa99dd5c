"""The start that the user gives: labels, parameters, or the model of an earlier fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskmix.core.errors import DataError
from daskmix.core.queries import Run
from daskmix.data.encoding import Encoding
from daskmix.estimators.fitted import Fitted
from daskmix.fitting.labels import from_labels
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model


@dataclass(frozen=True)
class Start:
    components: int
    from_parameters: Callable[[Subset, np.random.Generator], Model | None]
    previous: Fitted | None

    def __call__(
        self, sample: Subset, encoding: Encoding, rng: np.random.Generator
    ) -> Run[Model | None]:
        """The first model, or None if it is to be searched for."""
        if encoding.labels is not None:
            if len(labels := encoding.labels.levels) != self.components:
                shown = ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)
                raise DataError(
                    f"init_labels has {len(labels)} different labels ({shown}), but "
                    f"n_components is {self.components}; give every component some rows"
                )
            return (yield from from_labels(sample, self.components))
        if self.previous is None:
            return self.from_parameters(sample, rng)
        if self.previous.parts == sample.parts:
            return self.previous.model
        return sample.model_from(self.previous.model.posterior(sample.tile).assignment[0])
