"""The package stays easy to find one's way in."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "daskmix"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
FOLDERS = sorted({path.parent for path in MODULES.values()})


def imports_of(path):
    """The package's modules that a file imports, also within functions and for type checkers."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_every_import_on_first_use_names_a_module():
    imported = {name for path in MODULES.values() for name in imports_of(path)}
    assert {name for name in imported if name.startswith("daskmix")} <= MODULES.keys()


def test_no_imports_form_a_circle():
    # The top module only lists the public names, and imports each on first use.
    graph = {name: set(imports_of(path)) for name, path in MODULES.items() if name != "daskmix"}
    order = list(TopologicalSorter(graph).static_order())  # it raises an error that shows a circle
    assert set(graph) <= set(order)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: str(folder.relative_to(ROOT)))
def test_no_folder_has_more_than_15_modules(folder):
    assert len([path for path in folder.glob("*.py") if path.name != "__init__.py"]) <= 15


def test_the_tests_mirror_the_packages():
    packages = {folder.name for folder in FOLDERS if folder.parent == PACKAGE}
    tested = {path.relative_to(ROOT).parts[1] for path in ROOT.glob("tests/*/**/test_*.py")}
    assert tested - {"gpu", "released"} == packages
