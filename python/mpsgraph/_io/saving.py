"""Saves and loads executables and variables."""

from __future__ import annotations

import atexit
import dataclasses
import hashlib
import json
import os
import warnings
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _core
from .._base.options import Options
from .._graph.executable import Executable, Signature
from .._graph.graph import Graph
from .._graph.variable import Variable
from .._runtime.device import Device, DeviceLike
from .._runtime.executable import Structure
from . import files
from .graph_format import describe, restore

FORMAT_VERSION = 1
MAX_RECEIVED_EXECUTABLES = 4

_first_copies: dict[tuple[str, str], Executable] = {}  # the most recently unpickled last
atexit.register(_first_copies.clear)


def _checksum(text: str, arrays: files.Arrays) -> str:
    crc = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype.name} {list(array.shape)}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def to_bytes(executable: Executable, structure: Structure) -> bytes:
    """The contents of the executable's file."""
    if isinstance(structure, tuple) and not all(type(key) in (str, int) for key in structure):
        raise TypeError(f"targets are saved only under keys of str or int, not {list(structure)}")
    program = executable._program
    arrays = {f"variables/{name}": v.value for name, v in executable.variables.items()}
    description = {
        **describe(program.graph, arrays),
        "feed_count": program.feed_count,
        "target_count": program.target_count,
        "structure": structure,
        "options": dataclasses.asdict(executable.options),
    }
    text = json.dumps(description, separators=(",", ":"))
    metadata = {"format": "mpsgraph", "format_version": str(FORMAT_VERSION), "graph": text}
    return files.encode(arrays, {**metadata, "checksum": _checksum(text, arrays)})


def _restore(description: Any, arrays: files.Arrays) -> tuple[Graph, Signature, Options]:
    graph = Graph()
    feeds: list[int] = []

    def declare(entry: dict[str, Any]) -> int:
        name, line = entry["origin"][1] or None, entry["origin"][2]
        if len(feeds) < description["feed_count"]:
            feeds.append(graph._placeholder(entry["shape"], entry["dtype"], name, line)._value)
            return feeds[-1]
        value = arrays.pop(f"variables/{name}")
        return graph._variable(value, value.dtype, None, name, line)._value

    results = restore(description, arrays, graph._nodes, declare)
    count, structure = description["target_count"], description["structure"]
    structure = tuple(structure) if isinstance(structure, list) else structure
    counts: dict[Structure, int] = {"single": 1, "none": 0, "list": count}
    if not 0 <= count <= len(results) or count != counts.get(structure, len(set(structure))):
        raise ValueError("its targets do not match their structure")
    signature = Signature(tuple(feeds), tuple(results[:count]), tuple(results[count:]), structure)
    _core.Program(graph._nodes, *signature[:3])  # for its checks
    return graph, signature, Options(**description["options"])


def from_bytes(data: bytes, subject: str, device: DeviceLike) -> Executable:
    """The executable that these bytes hold. They run no code, and are checked as recording is."""
    metadata = files.read_metadata(data, subject)
    if metadata.get("format") != "mpsgraph":
        raise ValueError(
            f"{subject} is a foreign file: it is safetensors, but not a saved mpsgraph executable "
            "(Graph.load_variables reads plain safetensors)"
        )
    version = str(metadata.get("format_version"))
    if not (version.isascii() and version.isdigit() and len(version) < 9 and int(version) > 0):
        raise ValueError(f"{subject} is damaged: it has no format version")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{subject} has format version {version}, newer than {FORMAT_VERSION}, the last that "
            "this mpsgraph reads; upgrade mpsgraph"
        )
    arrays, text = files.read_arrays(data, subject), metadata.get("graph", "")
    if metadata.get("checksum") != _checksum(text, arrays):
        raise ValueError(f"{subject} is damaged: its checksum does not match")
    try:
        graph, signature, options = _restore(json.loads(text), arrays)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as e:
        raise ValueError(f"{subject} is damaged: its graph is not valid: {e}") from e
    return Executable(graph, signature, device, options)


def unpickle(data: bytes, structure: Structure, device: str) -> Executable:
    """Pickles name this function, so it keeps its name and its arguments."""
    try:
        present = Device(device)
    except _core.DeviceError:
        present = None
    loaded = from_bytes(data, "the pickle", present)
    chosen = loaded.device
    if present is None:
        message = f"an executable was pickled for {device}, which is missing here; using {chosen}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    signature = loaded._signature._replace(structure=structure)
    executable = Executable(loaded._graph, signature, chosen, loaded.options)
    # A worker gets one copy per task. Each has its own variables, and the first one's plans.
    key = digest(data), str(chosen)
    first = _first_copies.pop(key, executable)
    if first is not executable:
        executable._share_plans(first)
    _first_copies[key] = first
    for oldest in list(_first_copies)[:-MAX_RECEIVED_EXECUTABLES]:
        _first_copies.pop(oldest, None)
    return executable


def digest(data: bytes) -> str:
    """Names what `to_bytes` wrote, whose header has its entries in no fixed order."""
    description = json.loads(files.read_metadata(data, "the pickle")["graph"])
    for node in description["nodes"]:
        if node["op"] == "parameter":
            node["origin"].pop()  # its line, which loading changes
    size = int.from_bytes(data[:8], "little")
    hasher = hashlib.sha256(json.dumps(description).encode())
    hasher.update(memoryview(data)[8 + size :])
    return hasher.hexdigest()


def load_variables(
    variables: Mapping[str, Variable], path: str | os.PathLike[str], strict: bool
) -> None:
    """Sets the variables from a file, all of them or none."""
    data, subject = files.read(path)
    files.read_metadata(data, subject)
    arrays = files.read_arrays(data, subject)
    missing, extra = sorted(variables.keys() - arrays), sorted(arrays.keys() - variables)
    if strict and (missing or extra):
        faults = [f"lacks {missing}"] * bool(missing) + [f"also has {extra}"] * bool(extra)
        raise ValueError(
            f"{subject} does not match the graph's variables: it {' and '.join(faults)}; "
            "strict=False loads those that match"
        )
    values = []
    for name in variables.keys() & arrays:
        variable, array = variables[name], arrays[name]
        if array.shape != variable.shape:
            raise ValueError(f"{subject} has {name!r} in shape {array.shape}, not {variable.shape}")
        try:
            values.append((variable, variable._operand(array)))
        except (TypeError, OverflowError) as error:
            raise ValueError(f"{subject} does not suit the graph: {error}") from None
    for variable, value in values:
        variable.value = value
