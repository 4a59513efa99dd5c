"""The start that the user gives: labels, parameters, or the model of an earlier fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from daskmix.core.errors import DataError
from daskmix.core.protocols import Part
from daskmix.core.queries import Run
from daskmix.data.encoding import Encoding
from daskmix.data.naming import listed
from daskmix.data.source import Roles, Schema
from daskmix.estimators.fitted import Fitted
from daskmix.fitting.labels import from_labels, numbered_by_known
from daskmix.fitting.opening import opening
from daskmix.fitting.settings import Settings
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model

if TYPE_CHECKING:
    from daskmix.estimators.general import Mixture


def check_start(estimator: "Mixture", roles: Roles, previous: Fitted | None) -> None:
    """Refuse options that need a start or a numbering which the others do not give."""
    fixed = listed(estimator.fixed)
    unset = set(fixed or ()) - estimator._spelled_parameters()
    if unset and not previous and roles.init_labels is None:
        raise ValueError(
            "fixed holds parameters at their starting values, so it needs a start for "
            f"{', '.join(sorted(map(str, unset)))}: give "
            "init_labels, warm_start, or a GaussianMixture's means_init and the like"
        )
    numbered = fixed or roles.known_labels is not None or estimator.component_names is not None
    if numbered and _prunes(estimator):
        raise ValueError(
            "fixed, known_labels and component_names need every component to stay; leave out "
            "min_weight, merge_within and any Dirichlet concentration below 1"
        )
    if previous and previous.noisy != bool(estimator.noise):
        raise ValueError(f"warm_start needs noise={previous.noisy}, as in the earlier fit")


def check_warm_start(estimator: "Mixture", previous: Fitted, new: Schema) -> None:
    """Refuse an earlier fit of another size, or to other columns."""
    old = previous.encoding.schema
    count, wanted = previous.components.n_components, estimator.n_components
    if count > wanted or (count < wanted and not _prunes(estimator)):
        raise ValueError(f"warm_start has {count} components, but n_components is {wanted}")
    if (old.features, old.covariates, old.kinds) != (new.features, new.covariates, new.kinds):
        raise DataError(
            f"warm_start needs the features {list(old.features)} and covariates "
            f"{list(old.covariates)}, but got {list(new.features)} and {list(new.covariates)}"
        )


def _prunes(estimator: "Mixture") -> bool:
    empties = getattr(estimator.gate, "empties", False)
    return bool(estimator.min_weight or estimator.merge_within or empties)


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
