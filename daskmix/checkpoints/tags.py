"""What model files and checkpoints call each class of options, and its fields."""

from collections.abc import Iterable
from pkgutil import resolve_name
from typing import cast

from daskmix import gates
from daskmix.core.protocols import Family, Gate, Part
from daskmix.data.encoding.covariates import Periodic, Spline
from daskmix.data.encoding.preparation import Preparation
from daskmix.data.source import Roles, Schema
from daskmix.families.registry import stored_family

TAGS: dict[type, str] = {
    Preparation: "Preparation",
    Spline: "Spline",
    Periodic: "Periodic",
    Schema: "Schema",
    Roles: "Roles",
}
"""A class that is renamed keeps its tag. Families and gates have their own ``stored_name``."""

RENAMED_FIELDS: dict[str, dict[str, str]] = {"Constant": {"fixed": "held"}}
"""For a tag, the stored name of each field that has since been given another."""


def tag_of(kind: type) -> str:
    """A user's own class goes by its name."""
    return kind.stored_name() if issubclass(kind, Part) else TAGS.get(kind, kind.__name__)


def class_tagged(tag: str, base: type, given: Iterable[type] = ()) -> type | None:
    """The class that a model file names where a ``base`` belongs, such as a gate or a family.

    Each base has its own tags. The ``given`` classes come before those built in or installed.
    """
    for kind in given:
        if issubclass(kind, base) and tag_of(kind) == tag:
            return kind
    if base is Gate:
        return cast(type, resolve_name(gates.STORED[tag])) if tag in gates.STORED else None
    if base is Family:
        return stored_family(tag)
    return base if tag == tag_of(base) else None


def stored_name(kind: type, field: str) -> str:
    return RENAMED_FIELDS.get(tag_of(kind), {}).get(field, field)
