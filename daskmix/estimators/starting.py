"""The start that the user gives: labels, parameters, or the model of an earlier fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from daskmix.core.errors import DataError
from daskmix.core.protocols import Part
from daskmix.core.queries import Run
from daskmix.data.encoding import Encoding
from daskmix.estimators.fitted import Fitted
from daskmix.fitting.labels import from_labels, numbered_by_known
from daskmix.fitting.opening import opening
from daskmix.fitting.settings import Settings
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model


@dataclass(frozen=True)
class Start:
    components: int
    from_parameters: Callable[[Subset, np.random.Generator], Model | None]
    previous: Fitted | None
    settings: Settings | None = None
    """They steer the search for a start that agrees with known labels."""

    def __call__(
        self, sample: Subset, encoding: Encoding, rng: np.random.Generator
    ) -> Run[Model | None]:
        """The first model, or None if it is to be searched for."""
        parts = tuple(part.freed() for part in sample.parts)
        if parts == sample.parts:
            return (yield from self._free(sample, encoding, rng))
        model = yield from self._free(replace(sample, parts=parts), encoding, rng)
        return model and _under(sample.parts, model)

    def _free(
        self, sample: Subset, encoding: Encoding, rng: np.random.Generator
    ) -> Run[Model | None]:
        """The same, while no parameter is held."""
        if encoding.labels is not None:
            background = sample.family.background
            if len(labels := encoding.labels.levels) != self.components + background:
                shown = ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)
                raise DataError(
                    f"init_labels has {len(labels)} different labels ({shown}), but "
                    f"n_components is {self.components}; give every component some rows"
                    + f", and label some as noise with {self.components}"
                    * background
                )
            return (yield from from_labels(sample, len(labels)))
        if self.previous is None:
            model = self.from_parameters(sample, rng)
            if model is None and encoding.known is not None and self.settings is not None:
                return (yield from numbered_by_known(opening(sample, self.settings, rng), sample))
            return model
        if tuple(part.freed() for part in self.previous.parts) == sample.parts:
            return _under(sample.parts, self.previous.model)
        return sample.model_from(self.previous.model.posterior(sample.tile).assignment[0])


def _under(parts: tuple[Part, ...], model: Model) -> Model:
    """The same parameters, held or free as the parts say."""
    return Model(
        tuple(part.restore(term.state()) for part, term in zip(parts, model.terms, strict=True))
    )
