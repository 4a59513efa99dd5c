"""From an estimator's arguments to a fitted model. Arguments are checked before any rows."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from functools import partial
from typing import ClassVar

import numpy as np

from daskmix.core.arrays import Data
from daskmix.core.options import check_choice, check_number
from daskmix.core.protocols import Family, Gate
from daskmix.core.row_inputs import INIT_LABELS, KNOWN_LABELS, merge_inputs
from daskmix.data.encoding.covariates import levelling, split_bases
from daskmix.data.encoding.preparation import Preparation
from daskmix.data.reading.auxiliary_columns import split_entries
from daskmix.data.reading.sources import open_source
from daskmix.data.schema.names import as_list
from daskmix.data.source import Roles, Source
from daskmix.engine.devices import place_for
from daskmix.engine.progress import Verbosity
from daskmix.families.noise import Noisy
from daskmix.families.wrappers import Fixed
from daskmix.fitting.data_summary import DataSummarizer
from daskmix.fitting.given_starts import Start, check_start, initial_model, keeps_components
from daskmix.fitting.training import Training
from daskmix.fitting.warm_start import check_warm_start, reopen, with_roles
from daskmix.gates.constant import Constant
from daskmix.gates.logistic import Logistic
from daskmix.model.arguments import Arguments, check_progress, checked_names, seed_from
from daskmix.model.fitted import FittedMixture
from daskmix.model.summary import identifiability_caution
from daskmix.search.settings import Settings


class Specification:
    """Checked arguments, from which a model can be fitted to any rows."""

    training_class: ClassVar[type[Training]] = Training

    def __init__(self, arguments: Arguments) -> None:
        self.arguments, self.settings = arguments, settings_of(arguments)
        family, self.seed = arguments.base_family(), seed_from(arguments.random_state)
        check_number("cache_bytes", arguments.cache_bytes)
        check_progress(arguments.progress)
        if not isinstance(arguments.verbose, bool | np.bool_):
            check_number("verbose", arguments.verbose, whole=True)
        check_number("verbose_interval", arguments.verbose_interval, least=1, whole=True)
        if not isinstance(gate := arguments.gate, Gate | None):
            raise ValueError(f"gate must be a gate such as dm.Logistic(), not {gate!r}")
        if not isinstance(preparation := arguments.preparation, Preparation | None):
            raise ValueError(f"preparation must be a dm.Preparation(...), not {preparation!r}")
        self.family = with_options(family, arguments.noise, arguments.fixed, preparation)
        if not self.settings.grows:
            checked_names(arguments.component_names, self.settings.n_components)
        place_for(None, arguments.device, in_memory=False, required=True)

    def gate(self, gated: bool) -> Gate:
        """The gate for data with or without covariates."""
        return gate_from(self.arguments.gate, self.arguments.fixed, gated)

    def fit(self, X: Data, roles: Roles, previous: FittedMixture | None = None) -> FittedMixture:
        """Fit the model to all the rows, from a ``previous`` fit if one is given."""
        with self.training(X, roles, previous) as (training, source):
            training.verbosity.begin()
            fitted = training.run(source)
        if self.arguments.verbose:
            training.verbosity.end(fitted.report.converged, fitted.lower_bound)
        return with_roles(fitted, roles) if previous else fitted

    @contextmanager
    def training(
        self, X: Data, roles: Roles, previous: FittedMixture | None = None
    ) -> Iterator[tuple[Training, Source]]:
        """Check the roles of the columns, before any data is read, and then open the input."""
        arguments, family, settings = self.arguments, self.family, self.settings
        if settings.grows and previous:
            settings = settings.with_size(previous.n_components)
        elif settings.grows:
            _check_growth(arguments, roles)
        count = settings.n_components
        names = checked_names(arguments.component_names, count)
        old = previous.encoding if previous else None
        covariates, terms = split_bases(roles.covariates)
        by_default = roles.features is None
        roles = with_columns(replace(roles, covariates=covariates), family)
        check_start(arguments, roles, previous)
        gated = covariates is not None and len(split_entries(covariates)) > 0
        gate = self.gate(gated or bool(old and old.covariates))
        roles = replace(roles, declared=merge_inputs((*gate.row_inputs, *family.row_inputs)))
        opened = reopen(X, roles, old.schema, by_default) if old else open_source(X, roles)
        if gate.missing_is_level:
            opened = replace(opened, schema=levelling(opened.schema, opened.schema.covariates))
        with closing(opened) as source:
            if previous is not None:
                check_warm_start(
                    replace(arguments, n_components=count), previous, source.schema, terms
                )
            if arguments.preparation and arguments.preparation.moves_values:
                for each in roles.declared:
                    if each.ndim and each.name in source.schema.remembered:
                        raise ValueError(
                            f"{each.name} is in the features' own units; only winsorize applies"
                        )
            whole = keeps_components(arguments, roles)
            training = self.training_class(
                arguments=arguments,
                parts=(self.gate(bool(source.schema.covariates)), family),
                settings=settings,
                summarizer=DataSummarizer(
                    family, count, terms, arguments.preparation, old, names, whole
                ),
                start=Start(count, partial(initial_model, arguments), previous, settings),
                seed=self.seed,
                place=place_for(X, arguments.device, in_memory=source.in_memory, required=True),
                verbosity=Verbosity(arguments.verbose, arguments.verbose_interval),
                input=X,
            )
            yield training, source


def warn_of_problems(fitted: FittedMixture, roles: Roles) -> None:
    """Tell whoever called ``fit`` if the model is not identified, or did not converge."""
    if not roles.has(KNOWN_LABELS) and (caution := identifiability_caution(fitted)):
        warnings.warn(caution, UserWarning, stacklevel=3)
    if fitted.unconverged:
        steps, arguments = fitted.report.n_iter, fitted.arguments
        limit = (
            "max_time"
            if arguments.max_time is not None and steps < arguments.max_iter
            else "max_iter"
        )
        advice = f"raise {limit} or tol, or fit fewer components"
        warn_unconverged(f"the fit did not converge in {steps} iterations; {advice}", 3)


def warn_unconverged(message: str, stacklevel: int) -> None:
    """With scikit-learn's category, unless that would mean importing it just for this."""
    category = getattr(sys.modules.get("sklearn.exceptions"), "ConvergenceWarning", UserWarning)
    warnings.warn(message, category, stacklevel=stacklevel + 1)


def settings_of(arguments: Arguments) -> Settings:
    names = (field.name for field in fields(Settings) if field.name != "grows")
    settings = Settings(**{name: getattr(arguments, name) for name in names})
    grows = isinstance(arguments.n_components, str)
    return replace(settings, n_components=1, grows=True) if grows else settings


def _check_growth(arguments: Arguments, roles: Roles) -> None:
    """Refuse what refers to components by number, while their number is not known."""
    numbered = {
        "component_names": arguments.component_names is not None,
        "fixed": as_list(arguments.fixed),
        "init_labels": roles.has(INIT_LABELS),
        "known_labels": roles.has(KNOWN_LABELS),
        "weights_init, means_init or precisions_init": arguments.initial_parameters(),
    }
    for name, given in numbered.items():
        if given:
            raise ValueError(f"{name} needs a number for n_components, and not 'auto'")


def with_options(
    family: Family, noise: bool | float, fixed: Sequence[str], preparation: Preparation | None
) -> Family:
    """The family with its fixed parameters, and its noise."""
    kind, members = type(family).__name__, [each for _, each in family.members]
    if preparation and (family.names_columns() or family.categorical or family.conditions):
        raise ValueError(f"{kind} reads its columns as they are; leave out preparation")
    if preparation and preparation.moves_values and family.support:
        raise ValueError(f"{kind} needs its values as they are; only winsorize applies")
    names = set(as_list(fixed) or ()) - {"weights"}
    for name in names:
        check_choice("each name in fixed", name, ["weights", *family.names])
    if names == set(family.names) and names:
        family = Fixed(family, None)
    elif names and names <= set(family.holds_alone):
        family = Fixed(family, names.pop())
    elif names:
        raise ValueError(f"this {kind} can hold {list(family.names)} only all together, in fixed")
    if isinstance(noise, bool | np.bool_) and not noise:
        return family
    if any(each.discrete or each.conditions for each in members):
        raise ValueError(f"noise is a density over continuous features, which {kind} lacks here")
    if isinstance(noise, bool | np.bool_):
        return Noisy(family)
    check_number("noise, unless True or False,", noise, least=1e-300)
    return Noisy(family, float(noise))


def gate_from(gate: Gate | None, fixed: Sequence[str], gated: bool) -> Gate:
    is_fixed = "weights" in (as_list(fixed) or ())
    if isinstance(gate, Gate) and not gate.takes_covariates and (gated or is_fixed):
        kind = type(gate).__name__
        raise ValueError(f"dm.{kind} combines with neither covariates nor fixed weights")
    if gated and is_fixed:
        raise ValueError("weights that depend on covariates cannot be fixed; leave one out")
    if gated:
        return gate or Logistic()
    if gate is not None and (not isinstance(gate, Gate) or gate.takes_covariates):
        raise ValueError(
            f"gate={gate!r} makes the weights depend on covariates, but there are none; "
            "name them with fit(X, covariates=[...]), or leave out gate"
        )
    return gate or Constant(is_fixed)


def with_columns(roles: Roles, family: Family) -> Roles:
    """The roles, with the columns that the family itself names."""
    named = [name for names, _ in family.members for name in names]
    if not named:
        categorical = family.members[0][1].categorical
        return replace(
            roles,
            predictors=family.conditions,
            categorical=categorical,
            by_name=bool(family.conditions),
        )
    if roles.features is not None and set(map(str, as_list(roles.features) or ())) != set(named):
        raise ValueError(
            f"the dict of families already names the features, {named}; leave out features"
        )
    coded = tuple(name for names, each in family.members if each.categorical for name in names)
    return replace(
        roles, features=named, predictors=family.conditions, categorical=coded, by_name=True
    )
