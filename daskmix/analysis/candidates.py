"""From the arguments of ``select`` to its candidates. What cannot be swept is refused here."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

from daskmix.core.options import check_choice, check_number
from daskmix.core.protocols import Family
from daskmix.data.naming import listed
from daskmix.data.source import Roles
from daskmix.estimators.bayesian import BayesianGaussianMixture
from daskmix.estimators.gaussian import GaussianMixture
from daskmix.estimators.general import Mixture
from daskmix.families.gaussian.structures import CODES, ONE_DIMENSIONAL, structure_named
from daskmix.fitting.specification import family_from, with_options

MOST_SIZES = 1000


def sizes_from(n_components: Any) -> list[int]:
    """The distinct numbers of components, in ascending order."""
    several = isinstance(n_components, Iterable) and not isinstance(n_components, str)
    sizes = set()
    for size in n_components if several else [n_components]:
        check_number("each of n_components", size, least=1, whole=True)
        sizes.add(int(size))
        if len(sizes) > MOST_SIZES:
            raise ValueError(f"n_components may hold at most {MOST_SIZES:,} numbers")
    if not sizes:
        raise ValueError("n_components is empty; give numbers such as range(1, 10)")
    return sorted(sizes)


def roles_from(fit_args: Mapping[str, Any]) -> Roles:
    names = ["y", "features", "feature_dims", "covariates", "sample_weight"]
    for name in fit_args:
        check_choice("each argument for fit", name, [*names, "init_labels", "known_labels"])
    return Roles(**{name: value for name, value in fit_args.items() if name != "y"})


def check_sweep(estimator: Any, sizes: list[int], roles: Roles) -> None:
    """Refuse what belongs to one start or to one number of components."""
    if not isinstance(estimator, Mixture):
        raise ValueError(
            f"select needs a dm.GaussianMixture or a dm.Mixture, not {type(estimator).__name__}"
        )
    if isinstance(estimator, BayesianGaussianMixture):
        raise ValueError(
            "a BayesianGaussianMixture finds its own number of components; "
            "give select a dm.GaussianMixture"
        )
    starts = [f"{name}_init" for name in ("weights", "means", "precisions")]
    starts = [name for name in starts if getattr(estimator, name, None) is not None]
    starts += ["warm_start"] * bool(estimator.warm_start)
    starts += ["fixed"] * bool(listed(estimator.fixed))
    if starts := starts + ["init_labels"] * (roles.init_labels is not None):
        raise ValueError(f"select finds a start for each candidate; leave out {', '.join(starts)}")
    if len(sizes) > 1 and estimator.component_names is not None:
        raise ValueError(
            "component_names suit only one n_components; leave them out, and set them on .best"
        )
    if len(sizes) > 1 and estimator.noise and roles.known_labels is not None:
        raise ValueError(
            "with noise and known_labels, the label of the noise depends on n_components; "
            "give one number of components"
        )


def types_from(estimator: Mixture, covariance_type: Any) -> list[str | None]:
    """The distinct covariance types to try. By default the estimator's, if it has one."""
    members = [each for _, each in estimator._family().members]
    own = estimator._family().covariance_types()
    if covariance_type is None:
        return [own.pop() if len(own) == 1 else None]
    if not own:
        kinds = ", ".join(dict.fromkeys(type(each).__name__ for each in members))
        raise ValueError(f"{kinds} has no covariance_type; leave it out")
    if isinstance(covariance_type, str) and covariance_type == "all":
        return list(CODES)
    several = isinstance(covariance_type, Iterable) and not isinstance(covariance_type, str)
    types: dict[str, str | None] = {}
    for name in covariance_type if several else [covariance_type]:
        types.setdefault(structure_named(name).code, str(name))
    if not types:
        raise ValueError("covariance_type is empty; give types, or 'all'")
    return list(types.values())


def distinct_for(features: int, types: list[str | None]) -> list[str | None]:
    """For one feature, the 14 structures are only two."""
    return list(ONE_DIMENSIONAL) if features == 1 and types == list(CODES) else types


def configured(estimator: Mixture, size: int, covariance_type: str | None) -> Mixture:
    """An unfitted copy of the estimator, as one candidate."""
    return _typed(estimator, covariance_type)._unfitted(n_components=size)


def family_of(estimator: Mixture, covariance_type: str | None) -> Family:
    own = _typed(estimator, covariance_type)._family()
    return with_options(own, estimator.noise, (), estimator.preparation)


def _typed(estimator: Mixture, covariance_type: str | None) -> Mixture:
    if covariance_type is None:
        return estimator
    typed: Any = copy(estimator)
    if isinstance(estimator, GaussianMixture):
        typed.covariance_type = covariance_type
    else:
        typed.family = _with_type(typed.family, covariance_type)
    return typed


def _with_type(given: Any, covariance_type: str) -> Any:
    if isinstance(given, Mapping):
        return {key: _with_type(each, covariance_type) for key, each in given.items()}
    family = family_from(given)
    return family.with_covariance_type(covariance_type) if family.covariance_types() else given
