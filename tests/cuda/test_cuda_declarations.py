"""Our declarations of NVIDIA's functions and constants, against whichever headers are installed.

It needs no GPU. The `cuda` extra has the headers of its libraries, and the toolkit has the rest.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "csrc"
FOLDERS = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"]
FOLDERS += [folder for entry in sys.path for folder in Path(entry).glob("nvidia/*/include")]

# Each header, the files that declare parts of it, and the structs that have the functions.
LIBRARIES = {
    "cuda.h": (["driver.cpp", "driver.h"], "Driver"),
    "nvrtc.h": (["nvrtc.h"], "Nvrtc"),
    "cublasLt.h": (["ops/products_cublas.cpp", "data_type.h"], "Cublas"),
    "cusolverDn.h": (["ops/linalg_libraries.h"], "linalg::Blas linalg::Solver"),
    "cudnn_graph.h": (
        ["ops/convolutions_cudnn_api.cpp", "ops/convolutions_cudnn_api.h"],
        "cudnn::Api",
    ),
}
STRUCTS = {
    "cuda.h": [
        "sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute)",
        "offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value)",
        "offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs)",
        "sizeof(TensorMap) == sizeof(CUtensorMap)",
    ],
    "cublasLt.h": [
        "sizeof(Heuristic) == sizeof(cublasLtMatmulHeuristicResult_t)",
        "sizeof(Algorithm) == sizeof(cublasLtMatmulAlgo_t)",
        "offsetof(Heuristic, workspace_bytes) == "
        "offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize)",
    ],
}

PRELUDE = """
#include <type_traits>
#define QUOTE(name) #name
#define EXPANDED(name) std::string_view(QUOTE(name))

// Whether the two are passed alike, and point at things of one size where both say.
template <class A, class B>
constexpr bool is_alike() {
  if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>) {
    using P = std::remove_pointer_t<A>;
    using Q = std::remove_pointer_t<B>;
    if constexpr (std::is_scalar_v<P> && std::is_scalar_v<Q>) return is_alike<P, Q>();
  }
  return sizeof(A) == sizeof(B) && std::is_floating_point_v<A> == std::is_floating_point_v<B>;
}
template <class Status, class... Ours, class... Theirs>
constexpr bool agree(int (*)(Ours...), Status (*)(Theirs...)) {
  return is_alike<int, Status>() && (is_alike<Ours, Theirs>() && ...);
}
"""


def functions_of(code, struct):
    """Each function's place in the struct, and its symbol. A member may have one for each type."""
    body = re.search(rf"^struct {struct.split('::')[-1]} {{.*?^}};", code, re.DOTALL | re.MULTILINE)
    for member, names in re.findall(r'(\w+)\{\s*library,([\w\s",]+)\}', body[0]):
        symbols = re.findall(r"\w+", names)
        for index, symbol in enumerate(symbols):
            version = f".versions[{index}]" if len(symbols) > 1 else ""
            yield f"{struct}::{member}{version}", symbol


def function_claims(code, structs):
    entries = [entry for struct in structs.split() for entry in functions_of(code, struct)]
    assert len(entries) >= 8
    for member, symbol in entries:
        yield f"agree(decltype({member}.attempt){{}}, &{symbol})"
        # The header's macros choose the version of a function that goes with its prototype.
        yield f'EXPANDED({re.sub(r"_v[0-9]$", "", symbol)}) == "{symbol}"'


def constant_claims(code):
    """A constant's comment gives NVIDIA's name for it."""
    constants = re.findall(r"constexpr \w+ k\w+ = (\d+); +// ((?:CU|NVRTC)[\w |]+)\n", code)
    assert constants
    for value, name in constants:
        is_handle = name == "CU_STREAM_PER_THREAD"
        yield (
            f'EXPANDED({name}) == "((CUstream)0x{value})"' if is_handle else f"({name}) == {value}"
        )


def cudnn_claims(code, header):
    """These have cuDNN's own names, in another case and less a prefix."""
    names = {name.replace("_", ""): name for name in re.findall(r"CUDNN_\w+", header)}
    forms = {"Kind": "BACKEND{}DESCRIPTOR", "Attribute": "ATTR{}", "Type": "TYPE{}", "": "{}"}
    enums = re.findall(r"enum (?:class (\w+) )?: int \{(.*?)\};", code, re.DOTALL)
    assert len(enums) == len(forms)
    for kind, body in enums:
        for name, value in re.findall(r"\bk?([A-Z]\w+) = (\d+)", body):
            yield f"{names['CUDNN' + forms[kind].format(name.upper())]} == {value}"


@pytest.mark.parametrize("header", LIBRARIES)
def test_declarations_match_the_header(header):
    found = {path.name: path for folder in FOLDERS for path in folder.glob("*.h")}
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    needed = {header, "cuda_runtime_api.h", "builtin_types.h"}
    if not compiler or not needed <= found.keys():
        pytest.skip(f"needs {header} and the CUDA toolkit's headers")
    files, structs = LIBRARIES[header]
    code = "".join((SOURCES / "cuda" / file).read_text() for file in files)
    claims = [*function_claims(code, structs), *STRUCTS.get(header, [])]
    is_cudnn = header.startswith("cudnn")
    claims += cudnn_claims(code, found[header].read_text()) if is_cudnn else constant_claims(code)
    program = f'#include "cuda/{files[0]}"\n#include <{header}>\n{PRELUDE}\nnamespace mg::cuda {{\n'
    program += "".join(f"static_assert({claim});\n" for claim in claims) + "}\n"
    command = [compiler, "-std=c++20", "-fsyntax-only", "-w", "-xc++", "-"]
    command += [f"-I{folder}" for folder in [SOURCES, *FOLDERS]]
    done = subprocess.run(command, input=program, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
