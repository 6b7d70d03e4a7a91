"""The C++ sources: includes point one way, and families, ops and attributes are named right."""

import re
from pathlib import Path

import pytest

from mpsgraph import _core
from mpsgraph._graph.record import record

ROOT = Path(__file__).parents[2]
CSRC, PACKAGE = ROOT / "csrc", ROOT / "python" / "mpsgraph"
SOURCES = {
    path.relative_to(CSRC): re.sub("//.*", "", path.read_text())
    for path in CSRC.glob("*/**/*")
    if path.suffix in (".h", ".cpp", ".mm", ".def")
}
LAYERS = [["graph"], ["ops"], ["passes"], ["loops"], ["runtime"], ["cpu", "cuda", "metal"]]
LEVELS = {name: level for level, names in enumerate([*LAYERS, ["bindings"]]) for name in names}
# Python has these two as parts of Tensor and Graph, not as modules of functions.
FAMILIES = {path.stem for path in PACKAGE.glob("ops/[a-z]*")} | {"indexing", "variables"}
FAMILIES |= {"optim", "kernels"}
# The passes give a backend these forms of an op, and these attributes of a product.
OPS = {name + layout for name in _core.op_names() for layout in ("", "_nhwc")}
EPILOGUE_ATTRIBUTES = {"bias", "residual", "residual_is_late", "activation", "prologue"}
EPILOGUE_ATTRIBUTES |= {"prologue_slope", "prologue_low", "prologue_high"}


def found(pattern, sources=SOURCES):
    return {
        (str(path), name) for path, text in sources.items() for name in re.findall(pattern, text)
    }


def test_includes_point_one_way():
    includes = found(r'#(?:include|import) "(\w+)/')
    assert len(includes) > 100
    assert not [
        (path, folder)
        for path, folder in includes
        if folder != (own := Path(path).parts[0]) and LEVELS[folder] >= LEVELS[own]
    ]


@pytest.mark.parametrize("pattern", ["ops/*.cpp", "metal/ops/*.mm", "cpu/kernels/*.cpp"])
def test_a_family_has_the_name_of_its_python_module(pattern):
    stems = [path.name.split(".")[0] for path in CSRC.glob(pattern)]
    assert stems
    assert not [s for s in stems if not any(f"{s}_".startswith(f"{name}_") for name in FAMILIES)]


def test_every_op_that_is_named_exists():
    call = r"(?:[.>]is|\bapply|\bbinary|\breduce|\bop_named|(?:builder(?:\(\))?|outer)\.add)\(\s*"
    comparison = r"(?:\bop(?:\.name|->name)?|\.name\(\)) [=!]= "
    names = found(rf'(?:{call}|{comparison})"(\w+)"')
    for path, listed in found(r"is_one_of\(\s*node,\s*\{([^}]*)\}"):
        names |= {(path, name) for name in re.findall(r'"(\w+)"', listed)}
    python = {path: path.read_text() for path in PACKAGE.rglob("*.py")}
    recorded = found(r'\brecord(?:_many)?\(\s*"(\w+)"', python)
    assert len(names) > 100
    assert len(recorded) > 100
    assert not [(path, name) for path, name in names | recorded if name not in OPS]


def test_every_attribute_that_is_read_belongs_to_an_op():
    declarations = {path: text for path, text in SOURCES.items() if path.parts[0] == "ops"}
    declared = {
        name
        for _, names in found(r'"\w+\(([\w, ]+)\)"', declarations)
        for name in names.split(", ")
    }
    declared |= EPILOGUE_ATTRIBUTES | {"heads_inside"}
    reads = found(r'attrs_?(?:\(\))?\.(?:flag|has|integer|ints|real|text|object<\w+>)\("(\w+)"\)')
    assert len(reads) > 100
    assert not [(path, name) for path, name in reads if name not in declared]


def test_an_attribute_that_the_op_lacks_is_refused(g):
    with pytest.raises(ValueError, match="op 'sum' has no attribute 'dorp'"):
        record("sum", [g.placeholder((2,))], dorp=True)
