"""The modules of `vqalab.models` import each other in one direction only."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import vqalab.models

ROOT = Path(vqalab.models.__file__).parent
MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.rglob("*.py")
}


def imports_of(file):
    """Return the `MODULES` that a file imports anywhere, even in a function or for type checks."""
    names = set()
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import, which this test cannot follow"
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return {module for module in MODULES if f"vqalab.models.{module}" in names}


@pytest.mark.parametrize("depth", [1, None], ids=["subpackages", "modules"])
def test_there_is_no_import_circle(depth):
    graph = defaultdict(set)
    for module, file in MODULES.items():
        for imported in imports_of(file):
            source, target = (".".join(name.split(".")[:depth]) for name in (module, imported))
            if source != target:
                graph[source].add(target)
    assert "family" in graph["registry"]
    TopologicalSorter(graph).prepare()  # This raises a CycleError that lists any circle.


def test_only_the_interface_stands_outside_the_subpackages():
    assert {file.stem for file in ROOT.glob("*.py")} == {
        "__init__", "classifier_family", "family", "layers", "losses", "predictor", "registry",
    }  # fmt: skip
