"""Lets a pickle find a class or a function in the module where its release kept it."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# A released module, and the modules that now have what it had.
_MOVED = {
    "_data": ["_runtime.data"],
    "_device": ["_runtime.device"],
    "_executable": ["_runtime.executable", "_graph.executable", "_io.methods"],
    "_jit._function": ["_jit.function"],
    "_jit._pickling": ["_jit.function"],
    "_kernel": ["_kernels.kernel"],
    "_kernel_numpy": ["_kernels.numpy_body"],
    "_kernel_source": ["_kernels.source"],
    "_kernel_text": ["_kernels.text"],
    "_operands": ["_graph.promotion"],
    "_options": ["_base.options"],
    "_queue": ["_runtime.queues"],
    "_saving": ["_io.saving"],
    "_spatial": ["_layouts.spatial"],
    "_storage": ["_layouts.storage"],
    "_tensor": ["_graph.tensor"],
    "_types": ["_base.types", "_base.shapes"],
    "_variable": ["_graph.variable"],
    "ops.tapers": ["ops.window_functions"],
}


class _MovedModules:
    """A finder and loader, which Python asks only for modules that it has not found."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        is_moved = package == "mpsgraph" and module in _MOVED
        return ModuleSpec(name, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for home in _MOVED[module.__name__.partition(".")[2]]:
            names = vars(importlib.import_module(f"mpsgraph.{home}"))
            vars(module).update({k: v for k, v in names.items() if not k.startswith("__")})


def install() -> None:
    """Makes the released modules importable."""
    sys.meta_path.append(_MovedModules())
    # These two are packages now, and their contents have moved into modules of theirs.
    package = sys.modules["mpsgraph"]
    vars(package._graph).update(Graph=package.Graph)
    vars(package._jit).update(TraceError=package.TraceError, jit=package.jit)
