"""The process that holds graphs and compiles kernels for the frameworks in one other process.

Its standard input is a socket to that process, and it ends when the socket closes.
"""

import os
import select
import socket
import struct
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from . import kernels, ops, package, wire
from .arguments import UNSUPPORTED, data_type_code
from .executable import Executable
from .graph import Graph, References
from .surprises import has_no_shape


def _describe(graph: Graph, tensors: References) -> list[Any]:
    types = [graph.tensors[item].type for item in tensors]
    return [
        (t.shape, data_type_code(t.dtype), item, int(has_no_shape(item, graph.tensors)))
        for t, item in zip(types, tensors, strict=True)
    ]


class Server:
    """Each public method answers one kind of request."""

    def __init__(self, kernel_cache: Path) -> None:
        self._kernel_cache = kernel_cache
        self._graphs: dict[int, Graph] = {}
        self._executables: dict[int, Executable] = {}

    def _graph(self, key: int) -> Graph:
        if key not in self._graphs:
            self._graphs[key] = Graph(key)
        return self._graphs[key]

    def _keep(self, key: int, executable: Executable) -> list[Any]:
        self._executables[key] = executable
        return [
            _describe(executable.graph, side) for side in (executable.feeds, executable.targets)
        ]

    def build(self, key: int, method: str, *arguments: Any) -> list[Any]:
        graph = self._graph(key)
        try:
            return _describe(graph, getattr(graph, method)(*arguments))
        except ops.Abort as abort:
            if method != "add":
                raise
            raise ops.Abort(abort.rule, f"{arguments[0]} {abort.message}") from None

    def placeholders(self, key: int) -> References:
        tensors = self._graph(key).tensors
        return [item for item, tensor in tensors.items() if tensor.node.kind == "placeholder"]

    def compile(self, key: int, graph: int, *arguments: Any) -> list[Any]:
        return self._keep(key, Executable(self._graph(graph), *arguments))

    def run(self, key: int, *inputs: bytes) -> list[bytes | int]:
        """The results, and then how many bytes the run leaks."""
        executable = self._executables[key]
        types = [executable.graph.tensors[item].type for item in executable.feeds]
        arrays = [np.ndarray(*found, data) for found, data in zip(types, inputs, strict=True)]
        return [*(result.tobytes() for result in executable.run(arrays)), executable.leaked_bytes]

    def save(self, key: int, path: str, platform: int, minimum_os: str | None) -> None:
        name = str(ops.enum_name("MPSGraphDeploymentPlatform", platform))
        newest = "{}.{}".format(*ops.macos())
        package.save(self._executables[key], Path(path), name, minimum_os or newest)

    def load(self, key: int, path: str, level: int) -> list[Any]:
        executable = package.load(Path(path))
        executable.level = level
        return self._keep(key, executable)

    def compile_kernels(self, source: str, fast_math: int) -> Any:
        try:
            return kernels.compile_library(source, bool(fast_math), self._kernel_cache)
        except kernels.CompileError as error:
            return str(error)

    def _answer(self, forgotten: list[int], method: str, arguments: list[Any]) -> tuple[Any, Any]:
        for key in forgotten:
            self._graphs.pop(key, None)
            self._executables.pop(key, None)
        try:
            return None, getattr(self, method)(*arguments)
        except ops.Abort as abort:
            return abort.rule, abort.message
        except Exception as error:
            traceback.print_exc()
            return UNSUPPORTED, f"the stand-in failed: {error!r}"

    def _serve(self, connection: socket.socket) -> None:
        reader = connection.makefile("rb")
        while header := reader.read(8):
            request, _ = wire.decode(memoryview(reader.read(int.from_bytes(header, "little"))))
            reply = b"".join(wire.encode(self._answer(*request)))
            connection.sendall(len(reply).to_bytes(8, "little") + reply)


def _exit_on_hangup(connection: socket.socket) -> None:
    """Even in the middle of an endless loop."""
    poller = select.poll()
    poller.register(connection, select.POLLHUP)
    poller.poll()
    os._exit(0)


def main() -> None:
    connection = socket.socket(fileno=0)
    threading.Thread(target=_exit_on_hangup, args=(connection,), daemon=True).start()
    np.seterr(all="ignore")
    try:
        Server(Path(sys.argv[1]))._serve(connection)
    except (ConnectionError, struct.error):  # the other process ended in the middle of a message
        os._exit(0)


if __name__ == "__main__":
    main()
