"""What model files and checkpoints call each class of options, and its fields."""

from pkgutil import resolve_name
from typing import cast

from daskmix import gates
from daskmix.core.protocols import Part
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


def class_tagged(tag: str) -> type | None:
    """The built-in or installed class that a model file names."""
    if tag in gates.STORED:
        return cast(type, resolve_name(gates.STORED[tag]))
    return Preparation if tag == TAGS[Preparation] else stored_family(tag)


def stored_name(kind: type, field: str) -> str:
    return RENAMED_FIELDS.get(tag_of(kind), {}).get(field, field)
