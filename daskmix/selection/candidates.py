"""From the arguments of ``select`` to its candidates. What cannot be swept is refused here."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace

from daskmix.core.options import check_number
from daskmix.core.protocols import Family
from daskmix.core.row_inputs import INIT_LABELS, KNOWN_LABELS
from daskmix.data.schema.names import as_list
from daskmix.data.source import Roles
from daskmix.families.gaussian.structures import CODES, ONE_DIMENSIONAL, structure_named
from daskmix.fitting.specification import with_options
from daskmix.model.arguments import Arguments, BayesianArguments

MOST_SIZES = 1000


def sizes_from(n_components: int | Iterable[int]) -> list[int]:
    """The distinct numbers of components, in ascending order."""
    if isinstance(n_components, str) or not isinstance(n_components, Iterable):
        n_components = [n_components]
    sizes = set()
    for size in n_components:
        check_number("each of n_components", size, least=1, whole=True)
        sizes.add(int(size))
        if len(sizes) > MOST_SIZES:
            raise ValueError(f"n_components may hold at most {MOST_SIZES:,} numbers")
    if not sizes:
        raise ValueError("n_components is empty; give numbers such as range(1, 10)")
    return sorted(sizes)


def check_sweep(arguments: Arguments, sizes: list[int], roles: Roles) -> None:
    """Refuse what belongs to one start or to one number of components."""
    if isinstance(arguments, BayesianArguments):
        raise ValueError(
            "a BayesianGaussianMixture finds its own number of components; "
            "give select a dm.GaussianMixture"
        )
    inits = "weights_init", "means_init", "precisions_init"
    given = {name: getattr(arguments, name, None) is not None for name in inits} | {
        "warm_start": arguments.warm_start,
        "fixed": as_list(arguments.fixed),
        "init_labels": roles.has(INIT_LABELS),
    }
    if starts := [name for name, value in given.items() if value]:
        raise ValueError(f"select finds a start for each candidate; leave out {', '.join(starts)}")
    if len(sizes) > 1 and arguments.component_names is not None:
        raise ValueError(
            "component_names suit only one n_components; leave them out, and set them on .best"
        )
    if len(sizes) > 1 and arguments.noise and roles.has(KNOWN_LABELS):
        raise ValueError(
            "with noise and known_labels, the label of the noise depends on n_components; "
            "give one number of components"
        )


def types_from(
    arguments: Arguments, covariance_type: str | Iterable[str] | None
) -> list[str | None]:
    """The distinct covariance types to try. By default the estimator's, if it has one."""
    members = [each for _, each in arguments.base_family().members]
    own = arguments.base_family().covariance_types()
    if covariance_type is None:
        return [own.pop() if len(own) == 1 else None]
    if not own:
        kinds = ", ".join(dict.fromkeys(type(each).__name__ for each in members))
        raise ValueError(f"{kinds} has no covariance_type; leave it out")
    if isinstance(covariance_type, str) and covariance_type == "all":
        return list(CODES)
    if isinstance(covariance_type, str) or not isinstance(covariance_type, Iterable):
        covariance_type = [covariance_type]
    types: dict[str, str | None] = {}
    for name in covariance_type:
        types.setdefault(structure_named(name).code, str(name))
    if not types:
        raise ValueError("covariance_type is empty; give types, or 'all'")
    return list(types.values())


def distinct_for(features: int, types: list[str | None]) -> list[str | None]:
    """For one feature, the 14 structures are only two."""
    return list(ONE_DIMENSIONAL) if features == 1 and types == list(CODES) else types


def candidate_arguments(arguments: Arguments, size: int, covariance_type: str | None) -> Arguments:
    """The arguments of one candidate. They are a copy, so that no random generator is shared."""
    return deepcopy(replace(_with_type(arguments, covariance_type), n_components=size))


def family_of(arguments: Arguments, covariance_type: str | None) -> Family:
    own = _with_type(arguments, covariance_type).base_family()
    return with_options(own, arguments.noise, (), arguments.preparation)


def _with_type(arguments: Arguments, covariance_type: str | None) -> Arguments:
    return arguments if covariance_type is None else arguments.with_covariance_type(covariance_type)
