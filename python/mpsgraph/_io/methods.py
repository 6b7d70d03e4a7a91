"""The methods by which graphs and executables reach files and pictures.

The modules that do the work load at their first use, since most programs need none of them.
"""

# mypy: disable-error-code="method-assign"
from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .._graph.executable import Executable, FeedShapes
from .._graph.graph import Graph
from .._runtime.device import Device, DeviceLike

if TYPE_CHECKING:
    from pathlib import Path


def check(self: Executable, device: Device | str = "metal", shapes: FeedShapes = None) -> list[str]:
    """What would stop it on a Mac, a sentence each. It needs no Mac.

    While a feed has unknown extents, only custom kernels are checked. `shapes` gives the
    extents, as for `export`.
    """
    from . import exporting

    return exporting.check(self, device, shapes)


def export(
    self: Executable,
    path: str | os.PathLike[str],
    shapes: FeedShapes = None,
    platform: str = "macos",
    minimum_os: str | None = None,
) -> Path:
    """Writes an `.mpsgraphpackage` for an app, with a `.swift` wrapper and a `.json` description.

    `shapes` fixes the feeds' unknown extents: a list, or a dict keyed by placeholder or name. A
    list of such sets gives a package for each. Variables that it assigns become inputs and outputs,
    and the others are frozen. It needs the Metal device, and returns the first package's path.
    """
    from . import exporting

    return exporting.export(self, path, shapes, platform, minimum_os)


def save(self: Executable, path: str | os.PathLike[str]) -> None:
    """Atomically writes its graph, constants and variables to a file that `mg.load` reads."""
    from . import atomic, saving

    with atomic.writing(path) as file:
        saving.write(self, self._structure, file)


def load(path: str | os.PathLike[str], device: DeviceLike = None) -> Executable:
    """The executable that `Executable.save` wrote, on any device, with variables of its own.

    Loading runs no code. A truncated, foreign, damaged or newer file raises ValueError.
    """
    from . import files, saving

    with files.reading(path) as reader:
        return saving.read(reader, device)


def _reduce(self: Executable) -> tuple[Any, ...]:
    from . import saving

    return saving.unpickle, (saving.to_bytes(self), self._structure, str(self.device))


def _dask_token(self: Executable) -> tuple[Any, ...]:
    from . import saving

    content = saving.digest(saving.to_bytes(self))
    return "mpsgraph.Executable", content, self._structure, str(self.device)


def save_variables(self: Graph, path: str | os.PathLike[str]) -> None:
    """Atomically writes every variable, by name, to a plain safetensors file."""
    from . import checkpoints

    checkpoints.save(self.variables, path)


def load_variables(self: Graph, path: str | os.PathLike[str], *, strict: bool = True) -> None:
    """Sets the variables from a safetensors file: all of them or, on an error, none.

    The file must have exactly the graph's names, unless `strict` is False.
    """
    from . import checkpoints

    checkpoints.load(self.variables, path, strict)


def _picture(self: Graph) -> str:
    from . import drawing

    return drawing.to_svg(self._nodes)


Executable.check = check
Executable.export = export
Executable.save = save
Executable.__reduce__ = _reduce  # type: ignore[assignment]
Executable.__dask_tokenize__ = _dask_token
Graph.save_variables = save_variables
Graph.load_variables = load_variables
Graph._repr_svg_ = _picture
