"""A compiled graph."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .. import _core
from .._base.options import Options
from .._runtime.device import Device, DeviceLike
from .._runtime.executable import Runnable, Structure
from .variable import Variable

if TYPE_CHECKING:
    from pathlib import Path

    from .graph import Graph

# Per feed a shape or a TensorSpec, in order or keyed by placeholder or name.
FeedShapes: TypeAlias = "Mapping[Any, Any] | Sequence[Any] | None"


class Signature(NamedTuple):
    """Which values of a graph are fed, computed and assigned, and how results are returned."""

    feeds: tuple[int, ...]
    targets: tuple[int, ...]
    operations: tuple[int, ...]
    structure: Structure


class Executable(Runnable):
    """A graph compiled for one device, made by `Graph.compile`. Any thread may call it.

    `exe(*feeds, out=None, queue=None, timeout=None)` runs it and waits. Results mirror the targets:
    each is new `TensorData`, or the array that `out` gave for it.
    """

    def __init__(
        self, graph: Graph, signature: Signature, device: DeviceLike, options: Options
    ) -> None:
        self._graph = graph
        self._signature = signature
        self._compiled_shapes: list[tuple[int, ...]] | None = None  # if given to Graph.compile
        self._output_names: tuple[str, ...] | None = None  # of a list of targets, if they have any
        program = _core.Program(graph._nodes, *signature[:3])
        chosen = graph._placement.of_program(program, device, graph._preferred_device)
        super().__init__(program, signature.structure, chosen, options)

    @property
    def variables(self) -> dict[str, Variable]:
        """The variables that it reads or assigns, by name. They are its graph's own."""
        used = set(self._program.variable_ids)
        declared = self._graph._variables.items()
        return {
            name: self._graph._variable_named(name) for name, d in declared if d.state.id in used
        }

    def _held_bytes(self) -> int:
        """What it keeps alive if nothing else holds its graph."""
        variables = sum(variable.nbytes for variable in self.variables.values())
        return self._plan_bytes() + self._program.constant_bytes + variables

    if TYPE_CHECKING:  # _io/methods.py supplies these

        def check(
            self, /, device: Device | str = "metal", shapes: FeedShapes = None
        ) -> list[str]: ...
        def export(
            self,
            /,
            path: str | os.PathLike[str],
            shapes: FeedShapes = None,
            platform: str = "macos",
            minimum_os: str | None = None,
        ) -> Path: ...
        def save(self, /, path: str | os.PathLike[str]) -> None: ...
        def __dask_tokenize__(self, /) -> tuple[Any, ...]: ...
