"""The start that the user gives: labels, parameters, or the model of an earlier fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from daskmix.core.errors import DataError
from daskmix.core.protocols import Gate, Part
from daskmix.core.queries import Run
from daskmix.data.bases import Basis, Knots, Spline
from daskmix.data.companions import entries
from daskmix.data.encoding import Encoding
from daskmix.data.naming import listed
from daskmix.data.opening import open_source
from daskmix.data.preparation import Preparation, Prepared
from daskmix.data.source import Roles, Schema, Source
from daskmix.fitting.labels import from_labels, numbered_by_known
from daskmix.fitting.opening import opening
from daskmix.fitting.settings import Settings
from daskmix.fitting.subset import Subset
from daskmix.mixture.model import Model
from daskmix.model.fitted import Fitted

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
    if roles.init_labels is not None and estimator._spelled_parameters() and not previous:
        raise ValueError(
            "init_labels is a whole start, which leaves no use for weights_init, means_init or "
            "precisions_init; give the labels or the parameters"
        )
    if keeps_components(estimator, roles) and _prunes(estimator):
        raise ValueError(
            "fixed, known_labels and component_names need every component to stay; leave out "
            "min_weight, merge_within and any Dirichlet concentration below 1"
        )
    if previous and previous.noisy != bool(estimator.noise):
        raise ValueError(f"warm_start needs noise={previous.noisy}, as in the earlier fit")


def keeps_components(estimator: "Mixture", roles: Roles) -> bool:
    """Whether the user refers to the components by number, so that none may be dropped."""
    named = roles.known_labels is not None or estimator.component_names is not None
    return named or bool(listed(estimator.fixed))


def reopen(X: object, roles: Roles, old: Schema, by_default: bool) -> Source:
    """Open the input of a warm start, with its columns in the order of the earlier fit.

    If the features are chosen ``by_default``, the fit's covariates and weights are found too.
    """

    def columns(names: Any) -> set[str]:
        """An array's columns may be named by their positions."""
        given = map(str, listed(names) or ())
        return {name if name in old.features else f"x{name}" for name in given}

    modelled = [name for name in old.features if name not in old.unmodelled]
    same = columns(roles.features) == set(modelled)
    if (
        by_default
        and (same or roles.features is None)
        and columns(roles.predictors) <= {*old.predictors}
    ):
        return open_source(X, replace(roles, features=None), old)
    if same and (old.named or roles.by_name):
        roles = replace(roles, features=modelled)
    covariates = entries(roles.covariates)
    if all(isinstance(name, str) for name in covariates) and {*covariates} == {*old.covariates}:
        roles = replace(roles, covariates=list(old.covariates) or None)
    return open_source(X, roles)


def with_roles(fitted: Fitted, roles: Roles) -> Fitted:
    """A warm start's fit, which remembers its own columns of weights and of known labels."""
    validator = fitted.encoding.validator
    old = validator.schema
    selectors = {name: each for name, each in old.selectors.items() if name != "known_labels"}
    if roles.sample_weight is not None:
        selectors.pop("weights", None)
    for role, column in (("weights", roles.sample_weight), ("known_labels", roles.known_labels)):
        if isinstance(column, str):
            others = list(dict.fromkeys([*selectors.get("others", ()), column]))
            selectors |= {role: column, "others": others}
    validator = replace(validator, schema=replace(old, selectors=selectors))
    return replace(fitted, encoding=replace(fitted.encoding, validator=validator))


def check_warm_start(
    estimator: "Mixture", previous: Fitted, new: Schema, terms: Sequence[Basis | str]
) -> None:
    """Refuse an earlier fit of another size, to other columns, or with another encoding."""
    old = previous.encoding.schema
    count, wanted = previous.components.n_components, estimator.n_components
    prepared, preparation = previous.encoding.prepared or Prepared(), estimator.preparation
    may_drop = _prunes(estimator) or (
        prepared.limits is not None and estimator.component_names is None
    )
    if count > wanted or (count < wanted and not may_drop):
        raise ValueError(f"warm_start has {count} components, but n_components is {wanted}")
    if (old.features, old.covariates, old.kinds) != (new.features, new.covariates, new.kinds):
        raise DataError(
            f"warm_start needs the features {list(old.features)} and covariates "
            f"{list(old.covariates)}, but got {list(new.features)} and {list(new.covariates)}"
        )
    remedy = "repeat those of that fit, or fit afresh with warm_start=False"
    if not prepared.follows(preparation or Preparation()):
        raise ValueError(f"warm_start keeps the earlier fit's steps of preparation; {remedy}")
    curves = {type(each) for each in previous.encoding.covariates}
    if any((Knots if isinstance(t, Spline) else type(t)) not in {*curves, str} for t in terms):
        raise ValueError(f"warm_start keeps the earlier fit's splines and cycles; {remedy}")


def _prunes(estimator: "Mixture") -> bool:
    empties = isinstance(estimator.gate, Gate) and estimator.gate.empties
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
        old, same = self.previous, tuple(p.freed() for p in self.previous.parts) == sample.parts
        if same and not old.specified:
            return _under(sample.parts, old.model)
        model = sample.model_from(old.model.posterior(sample.tile).assignment[0])
        if not same:
            return model
        # Given parameters came without data, which set the floors and any default prior.
        values = {name: each for name, (_, each) in old.components.parameters().items()}
        components = sample.family.with_parameters(model.components, values)
        return _under(sample.parts, Model((old.model.gate, components)))


def _under(parts: tuple[Part, ...], model: Model) -> Model:
    """The same parameters, held or free as the parts say."""
    return Model(
        tuple(part.restore(term.state()) for part, term in zip(parts, model.terms, strict=True))
    )
