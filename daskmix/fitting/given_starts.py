"""The start that the user gives: labels, parameters, or the model of an earlier fit."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from daskmix.core.arrays import Columns, Data, Floats, checked_array
from daskmix.core.errors import DataError
from daskmix.core.protocols import Assignment, Part
from daskmix.core.queries import Run
from daskmix.core.row_inputs import COMPONENT_LABELS, INIT_LABELS, KNOWN_LABELS
from daskmix.core.tile import Tile, join
from daskmix.data.encoding.covariates import Basis, Knots, Periodic, Spline
from daskmix.data.encoding.encoder import Covariate, Encoding
from daskmix.data.encoding.levels import in_old_levels
from daskmix.data.encoding.preparation import Preparation, Prepared
from daskmix.data.reading.auxiliary_columns import split_entries
from daskmix.data.reading.row_inputs import given_inputs, names_in, names_to_remember
from daskmix.data.reading.sources import open_source
from daskmix.data.schema.names import as_list
from daskmix.data.source import Roles, Schema, Source
from daskmix.em.subsample import Subsample
from daskmix.families.gaussian.family import GaussianTerm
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
_FEWEST_DRAWS = 64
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


def reopen(X: Data, roles: Roles, old: Schema, by_default: bool) -> Source:
    """Open the input of a warm start, with its columns in the order of the earlier fit.

    If the features are chosen ``by_default``, the fit's covariates and weights are found too.
    """

    def columns(names: Columns) -> set[str]:
        """An array's columns may be named by their positions."""
        given = map(str, as_list(names) or ())
        return {name if name in old.features else f"x{name}" for name in given}

    modelled = [name for name in old.features if name not in old.unmodelled]
    same = columns(roles.features) == set(modelled)
    if (
        by_default
        and roles.declared == old.inputs
        and (same or roles.features is None)
        and columns(roles.predictors) <= {*old.predictors}
    ):
        return open_source(X, replace(roles, features=None), old)
    if same and (old.named or roles.by_name):
        roles = replace(roles, features=modelled)
    covariates = split_entries(roles.covariates)
    if all(isinstance(name, str) for name in covariates) and {*covariates} == {*old.covariates}:
        roles = replace(roles, covariates=list(old.covariates) or None)
    return open_source(X, roles)


def warn_of_threshold(fitted: FittedMixture) -> None:
    """The fit's parameters are about to change, and with them every row's density."""
    if fitted.threshold is not None:
        warnings.warn(
            "the anomaly threshold was set for the earlier parameters, and is not kept; set it "
            "again with fit_threshold or daskmix threshold",
            UserWarning,
            stacklevel=7,
        )


def check_fixed_levels(family: Part, old: Encoding, new: Encoding) -> None:
    """Refuse a new level of a feature whose parameters are fixed."""
    for earlier, own in zip(old.coded, new.coded, strict=True):
        if family.without_fixed() != family and (added := {*own.levels} - {*earlier.levels}):
            raise DataError(
                f"column {own.name!r} holds {min(added, key=str)!r}, a level that the model lacks, "
                "and fixed keeps it from learning one; map the level to one of the model's, or "
                "leave out fixed"
            )


def with_roles(fitted: FittedMixture, roles: Roles) -> FittedMixture:
    """A warm start's fit, which remembers its own columns of weights and of per-row inputs."""
    if fitted.tree and fitted.tree.n_components != fitted.n_components:
        raise DataError("the warm start dropped a component of clipped values; fit afresh")
    validator = fitted.encoding.validator
    old = validator.schema
    selectors, others = {**old.selectors}, [*old.selectors.get("others", ())]
    if roles.sample_weight is not None:
        selectors.pop("weights", None)
    if isinstance(roles.sample_weight, str):
        selectors["weights"] = roles.sample_weight
        others.append(roles.sample_weight)
    columns = {name: own for name, own in old.remembered.items() if name not in COMPONENT_LABELS}
    inputs = given_inputs({**roles.inputs, INIT_LABELS.name: None}, old.inputs, first=False)
    columns |= names_to_remember(inputs)
    others += names_in(inputs)
    if others:
        selectors["others"] = list(dict.fromkeys(others))
    schema = replace(old, selectors=selectors).remembering(columns)
    validator = replace(validator, schema=schema)
    return replace(fitted, encoding=replace(fitted.encoding, validator=validator))


def check_warm_start(
    arguments: Arguments, previous: FittedMixture, new: Schema, terms: Sequence[Basis | str]
) -> None:
    """Refuse an earlier fit of another size, to other columns, or with another encoding."""
    old = previous.encoding.schema
    count, wanted = previous.components.n_components, int(arguments.n_components)
    prepared, preparation = previous.encoding.prepared or Prepared(), arguments.preparation
    may_drop = arguments.prunes or (
        prepared.limits is not None and arguments.component_names is None
    )
    if count > wanted or (count < wanted and not may_drop):
        raise ValueError(f"warm_start has {count} components, but n_components is {wanted}")
    # A file of format 1 numbers an array's chosen columns afresh, and keeps their places apart.
    same = new.features in (old.features, tuple(old.selectors.get("positions", ())))
    if not same or (old.covariates, old.kinds) != (new.covariates, new.kinds):
        raise DataError(
            f"warm_start needs the features {list(old.features)} and covariates "
            f"{list(old.covariates)}, but got {list(new.features)} and {list(new.covariates)}"
        )
    remedy = "repeat those of that fit, or fit afresh with warm_start=False"
    steps = preparation or Preparation()
    if not prepared.follows(steps) or _differ(steps, previous.arguments.preparation):
        raise ValueError(f"warm_start keeps the earlier fit's steps of preparation; {remedy}")
    curves = previous.encoding.covariates
    if not all(isinstance(t, str) or any(_could_give(t, own) for own in curves) for t in terms):
        raise ValueError(f"warm_start keeps the earlier fit's splines and cycles; {remedy}")
    warn_of_threshold(previous)


def _differ(new: Preparation, old: Preparation | None) -> bool:
    """Whether they clip at other quantiles, or keep another share of the variance."""

    def amounts(steps: Preparation) -> list[float]:
        quantiles = np.ravel(() if steps.winsorize is None else steps.winsorize)
        return [*quantiles, (steps.principal_components or 0) % 1]

    return old is not None and amounts(new) != amounts(old)


def _could_give(basis: Basis, settled: Covariate) -> bool:
    """Whether a fit that was given the basis could have settled on this covariate."""
    if isinstance(basis, Spline):
        if not isinstance(settled, Knots) or settled.name != basis.name:
            return False
        return basis.df == settled.df if settled.df else basis.df >= len(settled.columns)
    return isinstance(settled, Periodic) and replace(basis, calendar=settled.calendar) == settled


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
        return model and _with_parts(sample.parts, model)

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
        return _warm_model(self.previous, sample, encoding, rng)


def _warm_model(
    old: FittedMixture, sample: Subsample, encoding: Encoding, rng: np.random.Generator
) -> Model:
    """The earlier model. A part with other options or new levels is refitted to its assignment."""
    earlier = old.encoding
    same = tuple(part.without_fixed() for part in old.parts) == sample.parts
    labels = all(
        own == earlier.labels.get(name)
        for name, own in encoding.labels.items()
        if name not in COMPONENT_LABELS
    )
    keeps_gate = same and labels and encoding.covariates == earlier.covariates
    keeps_family = same and labels and encoding.coded == earlier.coded
    if keeps_gate and keeps_family and not old.specified:
        return _with_parts(sample.parts, old.model)
    responsibilities = old.model.posterior(
        in_old_levels(sample.tile, encoding, earlier)
    ).assignment[0]
    if encoding.coded != earlier.coded and not sample.is_all_rows:
        # The sample may lack a rare component, so draws of each are added, worth one of its rows.
        drawn, own = _draws(old.model, sample.tile, rng)
        sample = replace(sample, tile=join([sample.tile, in_old_levels(drawn, earlier, encoding)]))
        responsibilities = np.hstack([responsibilities, own])
    refitted = sample.model_from(responsibilities)
    components = old.model.components if keeps_family else refitted.components
    if keeps_family and old.specified:
        # Given parameters came without data, which set the floors and any default prior.
        values = {name: each for name, (_, each) in old.components.parameters().items()}
        components = sample.family.with_parameters(refitted.components, values)
    gate = old.model.gate if keeps_gate else refitted.gate
    return _with_parts(sample.parts, Model((gate, components))) if same else refitted


def _draws(model: Model, like: Tile, rng: np.random.Generator) -> tuple[Tile, Floats]:
    """Rows drawn from each component, and their (K, rows) weighted responsibilities."""
    count, rows = model.n_components, _FEWEST_DRAWS + 2 * len(like.x)
    x = np.vstack([model.components.draw(k, rows, rng) for k in range(count)]).T
    own = np.eye(count).repeat(rows, axis=1) * like.frequencies.mean() / rows
    others = like.take(np.arange(count * rows) % len(like))
    return replace(others, x=np.array(x, float, order="C"), weights=own.sum(axis=0)), own


def _with_parts(parts: tuple[Part, ...], model: Model) -> Model:
    """The same parameters, fixed or free as the parts say."""
    return Model(
        tuple(part.restore(term.state()) for part, term in zip(parts, model.terms, strict=True))
    )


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
