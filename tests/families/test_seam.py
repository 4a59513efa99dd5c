"""Outside families/ and gates/, no code asks which family or gate it has."""

import ast
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from typing import Self

import pytest

import daskmix as dm
from daskmix import families, gates
from daskmix.core.protocols import Part, Term
from daskmix.core.statistics import Statistics
from daskmix.families.wrappers import Wrapped, Wrapper, exhaustive, forwarding, protocol_members
from tests.families import zoo

PACKAGE = Path(dm.__file__).parent
OUTSIDE = {
    str(path.relative_to(PACKAGE)): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
    if path.relative_to(PACKAGE).parts[0] not in ("families", "gates")
}
CLASSES = {
    name
    for package in (families, gates)
    for module in walk_packages(package.__path__, f"{package.__name__}.")
    for name, kind in vars(import_module(module.name)).items()
    if isinstance(kind, type)
    and issubclass(kind, Part | Term | Statistics)
    and kind.__module__ == module.name
}


def names_in(*nodes):
    found = (each for node in nodes if node for each in ast.walk(node))
    return {getattr(each, "id", None) or getattr(each, "attr", None) for each in found}


def namesakes(tree):
    """The module's classes that only share a family's name, as a categorical covariate does."""
    imports = (each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom))
    found = {name.name for each in imports if ".data." in each.module for name in each.names}
    return found | {each.name for each in tree.body if isinstance(each, ast.ClassDef)}


def asks_for_a_class(node, classes):
    match node:
        case ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[_, kinds]):
            return names_in(kinds) & classes
        case ast.MatchClass(cls=kind):
            return names_in(kind) & classes
        case ast.Compare():
            return "type" in names_in(node) and names_in(node) & classes
        case ast.Dict(keys=keys) | ast.Set(elts=keys):
            return {getattr(key, "id", None) for key in keys} & classes
        case ast.Name(id="singledispatch"):
            return True


def asks_by_spelling(node, keys):
    """An entry of a state, a test of how a name ends, or a probe for an attribute."""
    match node:
        case ast.Subscript(value=ast.Call(func=ast.Attribute(attr="state")), slice=ast.Constant()):
            return True
        case (
            ast.Call(func=ast.Attribute(attr="endswith"), args=asked)
            | ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[_, *asked])
        ):
            found = (each for argument in asked for each in ast.walk(argument))
            return {each.value for each in found if isinstance(each, ast.Constant)} & keys


def places(asks):
    return [
        f"{path}:{node.lineno}"
        for path, tree in OUTSIDE.items()
        for classes in [CLASSES - namesakes(tree)]
        for node in ast.walk(tree)
        if asks(node, classes)
    ]


def test_none_asks_by_class():
    assert {"Gaussian", "NoisyTerm", "LogisticTerm", "Joint"} <= CLASSES
    assert not places(asks_for_a_class)


def test_none_asks_by_the_spelling_of_a_key():
    keys = {"inner", "core", "floors", "structure", "empties", "extra"}
    for family in zoo.EVERY.values():
        x, labels = zoo.rows_for(family)
        term = zoo.started(family, zoo.tile_of(x), labels).components
        keys |= {*term.state(), *term.parameters(), *vars(family)}
    # Arrays and columns have attributes of these names too.
    keys -= {"dtype", "sizes", "covariance_type"}
    assert not places(lambda node, _: asks_by_spelling(node, keys))


@pytest.mark.parametrize(("kind", "protocol"), [(Wrapper, dm.Family), (Wrapped, dm.Components)])
def test_a_wrapper_leaves_no_member_to_its_default(kind, protocol):
    assert protocol_members(protocol) - vars(kind).keys() <= {"start", "restore"}


def test_a_new_member_is_forwarded_or_else_fails_at_class_creation():
    class Wider(dm.Components):
        def colour(self) -> str:
            return "none"

    with pytest.raises(TypeError, match="colour"):
        exhaustive(Wider, " ".join(protocol_members(dm.Components)))(type("Holder", (), {}))

    class Small:
        def colour(self) -> str:
            return "red"

    @forwarding(Small)
    @dataclass
    class Holder:
        inner: Small

    assert Holder(Small()).colour() == "red"

    class Changing:
        def doubled(self) -> Self: ...

    with pytest.raises(TypeError, match="doubled"):
        forwarding(Changing)(Holder)


def test_a_built_in_family_loads_no_other_and_searches_no_packages():
    program = """
import sys, numpy as np, daskmix as dm
from daskmix.families import registry
registry._installed = None
assert registry.family_class("poisson") is registry.stored_family("Poisson") is dm.Poisson
assert not [name for name in sys.modules if name.endswith(("factor", "student", "regression"))]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
