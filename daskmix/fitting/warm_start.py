"""A warm start: what it keeps of an earlier fit, and what it refuses or warns of."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from daskmix.core.arrays import Columns, Data, Floats
from daskmix.core.errors import DataError
from daskmix.core.protocols import Part
from daskmix.core.row_inputs import COMPONENT_LABELS, INIT_LABELS
from daskmix.core.tile import Tile, join
from daskmix.data.encoding.covariates import Basis, Knots, Periodic, Spline
from daskmix.data.encoding.encoder import Covariate, Encoding
from daskmix.data.encoding.levels import in_old_levels
from daskmix.data.encoding.preparation import Preparation, Prepared
from daskmix.data.reading.auxiliary_columns import split_entries
from daskmix.data.reading.row_inputs import given_inputs, names_in, names_to_remember
from daskmix.data.reading.sources import open_source
from daskmix.data.schema.names import as_list, quote
from daskmix.data.source import Roles, Schema, Source
from daskmix.em.subsample import Subsample
from daskmix.mixture.model import Model
from daskmix.model.arguments import Arguments
from daskmix.model.fitted import FittedMixture

_FEWEST_DRAWS = 64
_FEWEST_ROWS = 10  # that a group should have in the sample; a rarer one may be absent by chance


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


def warm_model(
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
        return with_parts(sample.parts, old.model)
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
    return with_parts(sample.parts, Model((gate, components))) if same else refitted


def _draws(model: Model, like: Tile, rng: np.random.Generator) -> tuple[Tile, Floats]:
    """Rows drawn from each component, and their (K, rows) weighted responsibilities."""
    count, rows = model.n_components, _FEWEST_DRAWS + 2 * len(like.x)
    x = np.vstack([model.components.draw(k, rows, rng) for k in range(count)]).T
    own = np.eye(count).repeat(rows, axis=1) * like.frequencies.mean() / rows
    others = like.take(np.arange(count * rows) % len(like))
    return replace(others, x=np.array(x, float, order="C"), weights=own.sum(axis=0)), own


def with_parts(parts: tuple[Part, ...], model: Model) -> Model:
    """The same parameters, fixed or free as the parts say."""
    return Model(
        tuple(part.restore(term.state()) for part, term in zip(parts, model.terms, strict=True))
    )


def warn_of_changed_groups(previous: FittedMixture, fitted: FittedMixture, sample: Tile) -> None:
    """Name the groups whose numbers and names no longer mean what they did.

    Those are the ones that have lost all their rows, or that hold mostly rows which the earlier fit
    would put elsewhere. EM does that to a group that the new rows lack.
    """
    if fitted.n_components != previous.n_components:
        return
    if previous.specified or not previous.report.converged:  # it was only a start
        return
    grouping = previous.grouping
    earlier = in_old_levels(sample, fitted.encoding, previous.encoding)
    before = grouping.sum(previous.model.posterior(earlier).assignment[0])
    after = grouping.sum(fitted.model.posterior(sample).assignment[0])
    sizes, kept = after.sum(axis=1), np.minimum(before, after).sum(axis=1)
    row = sample.frequencies.mean()
    common = np.maximum(sizes, grouping.shares * sizes.sum()) >= _FEWEST_ROWS * row
    changed = (common & (kept < np.maximum(sizes, row) / 2))[: grouping.n_groups]
    if labels := [*compress(grouping.labels, changed)]:
        warnings.warn(
            f"after the warm start, {grouping.noun} {quote(labels)} holds few or none of the rows "
            "that the earlier model would give it, so its name may no longer suit it; if these "
            "rows lack that group, keep the earlier model or add earlier rows to the fit",
            UserWarning,
            stacklevel=5,
        )
