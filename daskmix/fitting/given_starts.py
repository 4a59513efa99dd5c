"""The start that the user gives: labels, parameters, or the model of an earlier fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from daskmix.core.arrays import Floats, checked_array
from daskmix.core.errors import DataError
from daskmix.core.protocols import Assignment
from daskmix.core.queries import Run
from daskmix.core.row_inputs import INIT_LABELS, KNOWN_LABELS
from daskmix.data.encoding.encoder import Encoding
from daskmix.data.schema.names import as_list
from daskmix.data.source import Roles
from daskmix.em.subsample import Subsample
from daskmix.families.gaussian.family import GaussianTerm
from daskmix.fitting.warm_start import check_fixed_levels, warm_model, with_parts
from daskmix.gates.constant import Constant
from daskmix.mixture.model import Model
from daskmix.model.arguments import Arguments
from daskmix.model.fitted import FittedMixture
from daskmix.search.initialisation import find_start
from daskmix.search.labels import from_labels, number_by_known_labels
from daskmix.search.multistart import Search
from daskmix.search.settings import Settings
from daskmix.search.starts import named_start, nearest

_FIRST_NOISE = 0.1
_ROWS_FOR_SHAPES = 256  # if all is given, the rows lend only the shapes of the terms


def check_start(arguments: Arguments, roles: Roles, previous: FittedMixture | None) -> None:
    """Refuse options that need a start or a numbering which the others do not give."""
    fixed = as_list(arguments.fixed)
    unset = set(fixed or ()) - arguments.initial_parameters().keys()
    if unset and not previous and not roles.has(INIT_LABELS):
        raise ValueError(
            "fixed holds parameters at their starting values, so it needs a start for "
            f"{', '.join(sorted(map(str, unset)))}: give "
            "init_labels, warm_start, or a GaussianMixture's means_init and the like"
        )
    if roles.has(INIT_LABELS) and arguments.initial_parameters() and not previous:
        raise ValueError(
            "init_labels is a whole start, which leaves no use for weights_init, means_init or "
            "precisions_init; give the labels or the parameters"
        )
    if keeps_components(arguments, roles) and arguments.prunes:
        raise ValueError(
            "fixed, known_labels and component_names need every component to stay; leave out "
            "min_weight, merge_within and any Dirichlet concentration below 1"
        )
    if previous and previous.tree and arguments.prunes:
        raise ValueError(
            "a warm start keeps the clusters, so every component must stay; leave out min_weight, "
            "merge_within and any Dirichlet concentration below 1"
        )
    if previous and previous.noisy != bool(arguments.noise):
        raise ValueError(f"warm_start needs noise={previous.noisy}, as in the earlier fit")


def keeps_components(arguments: Arguments, roles: Roles) -> bool:
    """Whether the user refers to the components by number, so that none may be dropped."""
    named = roles.has(KNOWN_LABELS) or arguments.component_names is not None
    return named or bool(as_list(arguments.fixed))


@dataclass(frozen=True)
class Start:
    """Makes the first model from labels, parameters or an earlier fit, if any is given."""

    components: int
    from_parameters: Callable[[Subsample, np.random.Generator], Model | None]
    previous: FittedMixture | None
    settings: Settings | None = None
    """They steer the search for a start that agrees with known labels."""

    def __call__(
        self, sample: Subsample, encoding: Encoding, rng: np.random.Generator
    ) -> Run[Model | None]:
        """The first model, or None if it is to be searched for."""
        parts = tuple(part.without_fixed() for part in sample.parts)
        if self.previous is not None:
            check_fixed_levels(sample.family, self.previous.encoding, encoding)
        if parts == sample.parts:
            return (yield from self._free(sample, encoding, rng))
        model = yield from self._free(replace(sample, parts=parts), encoding, rng)
        return model and with_parts(sample.parts, model)

    def _free(
        self, sample: Subsample, encoding: Encoding, rng: np.random.Generator
    ) -> Run[Model | None]:
        """The first model, for parts that have no fixed parameter."""
        if (partition := encoding.labels.get(INIT_LABELS.name)) is not None:
            background = sample.family.background
            if len(labels := partition.levels) != self.components + background:
                shown = ", ".join(map(repr, labels[:10])) + (", ..." if len(labels) > 10 else "")
                noise = f", and label some as noise with {self.components}" if background else ""
                raise DataError(
                    f"init_labels has {len(labels)} different labels ({shown}), but "
                    f"n_components is {self.components}; give every component some rows{noise}"
                )
            return (yield from from_labels(sample, len(labels)))
        if self.previous is None:
            model = self.from_parameters(sample, rng)
            if model is None and encoding.known is not None and self.settings is not None:
                found = find_start(sample, self.settings, Search(rng, self.settings.max_iter))
                return (yield from number_by_known_labels(found, sample))
            return model
        return warm_model(self.previous, sample, encoding, rng)


def initial_model(
    arguments: Arguments, sample: Subsample, rng: np.random.Generator
) -> Model | None:
    """The model that ``means_init`` and the like describe, if any of them is given."""
    if not (given := arguments.initial_parameters()):
        return None
    rows = _ROWS_FOR_SHAPES if len(given) == 3 else max(4096, 50 * int(arguments.n_components))
    few = sample.first(rows)
    if (family := sample.family).background:
        dense = replace(few.tile, weights=few.foreground_weights)
        model = _gaussians(
            arguments, replace(few, tile=dense, parts=(Constant(), family.foreground())), rng
        )
        weights = np.append(model.gate.mixing_weights() * (1 - _FIRST_NOISE), _FIRST_NOISE)
        gate = sample.parts[0].start(few.tile, Assignment(None, weights), sample.data_summary)
        return Model((gate, family.with_background(model.components, sample.data_summary)))
    return _gaussians(arguments, few, rng)


def _gaussians(arguments: Arguments, few: Subsample, rng: np.random.Generator) -> Model:
    components, given = int(arguments.n_components), arguments.initial_parameters()
    if "means" not in given:
        name = "kmeans" if arguments.init_params == "auto" else arguments.init_params
        model = named_start(name, few, components, rng)
        means = cast(GaussianTerm, model.components).means
    else:
        means = checked_array("means_init", given["means"], (components, len(few.tile.x)))
        filled = np.where(np.isnan(few.tile.x), means.mean(axis=0)[:, None], few.tile.x)
        # A share of every row keeps a mean that no row is nearest to from starting empty.
        members = np.arange(components)[:, None] == nearest(filled, means)
        members = members + (members.sum(axis=1, keepdims=True) <= len(filled)) / components
        model = few.model_from(members * (few.tile.frequencies / members.sum(axis=0)), rounds=0)
    gate, term = model.terms[0], replace(cast(GaussianTerm, model.components), means=means)
    if "weights" in given:
        weights = checked_array("weights_init", given["weights"], (components,))
        if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
            raise ValueError(f"weights_init must be shares that sum to 1, not {weights.tolist()}")
        gate = few.parts[0].start(few.tile, Assignment(None, weights), few.data_summary)
    if "covariances" in given:
        shape = term.attributes()["precisions"].shape
        covariances = _invert_precisions(
            checked_array("precisions_init", given["covariances"], shape), term
        )
        floored = np.zeros(components, bool)
        term = term.family.term(means, covariances, term.floors, term.prior, floored)
    return Model((gate, term, *model.terms[2:]))


def _invert_precisions(precisions: Floats, like: GaussianTerm) -> Floats:
    """The covariances, in the term's own layout, of precisions in scikit-learn's."""
    if like.covariances.ndim == 2:
        variances = precisions.diagonal(0, 1, 2) if precisions.ndim == 3 else precisions
        if variances.min() > 0:
            return np.ones_like(like.covariances) / variances.reshape(len(variances), -1)
    elif np.allclose(precisions, precisions.mT, atol=1e-8 * np.abs(precisions).max()):
        try:
            factors = np.linalg.inv(np.linalg.cholesky(precisions))
            return np.zeros_like(like.covariances) + factors.mT @ factors
        except np.linalg.LinAlgError:
            pass
    raise ValueError("precisions_init must be symmetric and positive definite")
