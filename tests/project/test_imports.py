"""The package's imports. import-linter holds the layers' order; this holds what is inside them."""

import ast
import graphlib
import importlib
from pathlib import Path

import pytest

import mpsgraph as mg

PACKAGE = Path(__file__).parents[2] / "python" / "mpsgraph"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}
# Annotations alone may name a module that imports their own, for these reasons.
ANNOTATIONS_THAT_POINT_BACK = {
    "mpsgraph._graph.graph": "tensors, variables and executables name the graph that made them",
    "mpsgraph._graph.record": "a tensor of constants holds the node that will record it",
    "mpsgraph._jit.function": "pickling takes the jitted function whose __reduce__ calls it",
}


def imported_by(module):
    """Its imports of our modules, those inside functions too."""
    tree = ast.parse(MODULES[module].read_text())
    for_annotations = {
        inner
        for node in ast.walk(tree)
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for inner in node.body
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = module.split(".")[: -node.level]
            base = ".".join(filter(None, [*parent, node.module]))
            names = [f"{base}.{alias.name}" for alias in node.names if alias.name != "_core"]
            names = [n if {n, f"{n}.__init__"} & MODULES.keys() else base for n in names]
        else:
            continue
        for name in names:
            if not (node in for_annotations and name in ANNOTATIONS_THAT_POINT_BACK):
                yield from {name, f"{name}.__init__"} & MODULES.keys()


def test_imports_form_no_circle():
    order = graphlib.TopologicalSorter({module: set(imported_by(module)) for module in MODULES})
    assert set(order.static_order()) == MODULES.keys()


def test_the_top_of_the_package_is_small():
    assert sum(path.is_file() for path in PACKAGE.iterdir()) <= 12


@pytest.mark.parametrize("path", sorted(PACKAGE.glob("ops/[a-z]*.py")), ids=lambda path: path.stem)
def test_a_family_exports_every_function_that_it_defines(path):
    family = importlib.import_module(f"mpsgraph.ops.{path.stem}")
    defined = {
        node.name for node in ast.parse(path.read_text()).body if isinstance(node, ast.FunctionDef)
    }
    assert {name for name in defined if name[0] != "_"} <= set(family.__all__)
    namespace = getattr(mg, path.stem, mg)
    assert all(getattr(namespace, name) is getattr(family, name) for name in family.__all__)
