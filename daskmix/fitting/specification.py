"""From an estimator's arguments to its parts. What does not combine is refused here, unread."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from daskmix.core.options import check_choice, check_number
from daskmix.core.protocols import Family, Gate
from daskmix.data.naming import listed
from daskmix.data.preparation import Preparation
from daskmix.data.source import Roles
from daskmix.families.mixed import Mixed
from daskmix.families.noise import Noisy
from daskmix.families.registry import family_class, required_options
from daskmix.families.wrappers import Fixed
from daskmix.fitting.settings import Settings
from daskmix.gates.constant import Constant
from daskmix.gates.logistic import Logistic


def settings_of(estimator: Any) -> Settings:
    return Settings(**{field.name: getattr(estimator, field.name) for field in fields(Settings)})


def check_progress(progress: Any) -> None:
    if not isinstance(progress, bool):
        check_choice("progress", progress, ["auto", "bar", "log"])


def family_from(given: Any) -> Family:
    """The family that a name, a family or a dict of either stands for."""
    if isinstance(given, Family):
        return given
    if isinstance(given, Mapping):
        groups = [(tuple(map(str, listed(key) or ())), family_from(given[key])) for key in given]
        if any(family.names_columns() for _, family in groups):
            raise ValueError("a dict of families cannot hold another; put all the columns in one")
        return Mixed(groups)
    if needed := required_options(kind := family_class(given)):
        shown = ", ".join(f"{name}=..." for name in needed)
        raise ValueError(f"{given} needs its {' and '.join(needed)}; give {kind.__name__}({shown})")
    return kind()


def with_options(family: Family, noise: Any, fixed: Any, preparation: Preparation | None) -> Family:
    """The family with its parameters held, and its noise."""
    kind, members = type(family).__name__, [each for _, each in family.members]
    if preparation and (family.names_columns() or family.categorical or family.conditions):
        raise ValueError(f"{kind} reads its columns as they are; leave out preparation")
    if preparation and preparation.moves_values and family.support:
        raise ValueError(f"{kind} needs its values as they are; only winsorize applies")
    held = set(listed(fixed) or ()) - {"weights"}
    for name in held:
        check_choice("each name in fixed", name, ["weights", *family.names])
    if held == set(family.names) and held:
        family = Fixed(family, None)
    elif held and held <= set(family.holds_alone):
        family = Fixed(family, held.pop())
    elif held:
        raise ValueError(f"this {kind} can hold {list(family.names)} only all together, in fixed")
    if isinstance(noise, bool | np.bool_) and not noise:
        return family
    if any(each.discrete or each.conditions for each in members):
        raise ValueError(f"noise is a density over continuous features, which {kind} lacks here")
    if isinstance(noise, bool | np.bool_):
        return Noisy(family)
    check_number("noise, unless True or False,", noise, least=1e-300)
    return Noisy(family, float(noise))


def gate_from(gate: Gate | None, fixed: Any, gated: bool) -> Gate:
    held = "weights" in (listed(fixed) or ())
    if isinstance(gate, Gate) and not gate.takes_covariates and (gated or held):
        kind = type(gate).__name__
        raise ValueError(f"dm.{kind} combines with neither covariates nor fixed weights")
    if gated and held:
        raise ValueError("weights that depend on covariates cannot be fixed; leave one out")
    if gated:
        return gate or Logistic()
    if gate is not None and (not isinstance(gate, Gate) or gate.takes_covariates):
        raise ValueError(
            f"gate={gate!r} makes the weights depend on covariates, but there are none; "
            "name them with fit(X, covariates=[...]), or leave out gate"
        )
    return gate or Constant(held)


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
    if roles.features is not None and set(map(str, listed(roles.features) or ())) != set(named):
        raise ValueError(
            f"the dict of families already names the features, {named}; leave out features"
        )
    coded = tuple(name for names, each in family.members if each.categorical for name in names)
    return replace(
        roles, features=named, predictors=family.conditions, categorical=coded, by_name=True
    )


def checked_names(given: Any, components: int) -> tuple[str, ...]:
    """The names of the components, or () if they only have numbers."""
    names = tuple(listed(given) or ())
    if given is not None and not (
        all(isinstance(name, str) and name != "noise" for name in names)
        and len(set(names)) == len(names) == components
    ):
        raise ValueError(
            f"component_names must be {components} different strings other than 'noise', "
            f"not {given!r}"
        )
    return names
