"""Finding a family by its name: among those built in, and then those of installed packages."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from pkgutil import resolve_name
from typing import Any, cast

from daskmix.core.options import check_choice
from daskmix.core.protocols import Family
from daskmix.families import BUILT_IN

ENTRY_POINT_GROUP = "daskmix.families"

_COMPOSITES = {
    "Held": "daskmix.families.wrappers:Fixed",
    "Mixed": "daskmix.families.mixed:Mixed",
    "Noisy": "daskmix.families.noise:Noisy",
    "VariationalGaussian": "daskmix.families.gaussian.variational:VariationalGaussian",
}
"""The families that estimators assemble, by what model files call them."""


def _installed() -> dict[str, str]:
    """Searching the installed packages takes time, so no built-in family waits for it."""
    from importlib.metadata import entry_points

    found = entry_points(group=ENTRY_POINT_GROUP)
    return {each.name: f"{each.module}:{each.attr or ''}" for each in found}


def _import_family(home: str) -> type[Family]:
    try:
        kind = resolve_name(home)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"the family {home} cannot be imported ({error}); reinstall its package"
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, Family)):
        raise ValueError(
            f"the entry point {home} of {ENTRY_POINT_GROUP} must name a subclass of dm.Family"
        )
    return kind


def family_class(name: str, spelling: Callable[[str], str] = str) -> type[Family]:
    """The family that a user's name stands for. Names of the same ``spelling`` are equal."""
    homes, name = BUILT_IN, spelling(name) if isinstance(name, str) else name
    if not (isinstance(name, str) and name in homes):
        homes = BUILT_IN | {spelling(key): home for key, home in _installed().items()}
    check_choice("family", name, homes)
    return _import_family(homes[name])


def required_options(kind: type[Family]) -> list[str]:
    """The options without a default, which a name alone cannot give."""
    options = fields(cast(Any, kind))
    return [each.name for each in options if each.default is each.default_factory is MISSING]


def stored_family(name: str) -> type[Family] | None:
    """The family that a model file names. No module is imported on the file's word alone."""

    def among(homes: Mapping[str, str]) -> str | None:
        return next((home for home in homes.values() if home.endswith(f":{name}")), None)

    home = _COMPOSITES.get(name) or among(BUILT_IN) or among(_installed())
    return None if home is None else _import_family(home)
