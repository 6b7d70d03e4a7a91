"""Saves and loads executables."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import json
import warnings
import zlib
from typing import Any, BinaryIO

import numpy as np

from .. import _core
from .._base.cache import Cache
from .._base.options import Options
from .._graph.executable import Executable, Signature
from .._graph.graph import Graph
from .._runtime.device import Device, DeviceLike
from .._runtime.executable import Structure
from . import checkpoints, files
from .graph_format import describe, restore

FORMAT_VERSION = 1
MAX_RECEIVED_EXECUTABLES = 4

_first_copies = Cache(MAX_RECEIVED_EXECUTABLES, Executable._held_bytes, shared=True)


def _checksum(text: str, tensors: files.Tensors) -> str:
    crc = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype.name} {list(tensor.shape)}".encode(), crc)
        for part in tensor.parts():
            crc = zlib.crc32(part.view(np.uint8).data, crc)
    return f"{crc:08x}"


def write(executable: Executable, structure: Structure, file: BinaryIO) -> None:
    """Writes the executable's file."""
    if isinstance(structure, tuple) and not all(type(key) in (str, int) for key in structure):
        raise TypeError(f"targets are saved only under keys of str or int, not {list(structure)}")
    program = executable._program
    constants: files.Tensors = {}
    description = {
        **describe(program.graph, constants),
        "feed_count": program.feed_count,
        "target_count": program.target_count,
        "structure": structure,
        "options": dataclasses.asdict(executable.options),
    }
    if executable._output_names is not None:
        description["output_names"] = executable._output_names
    text = json.dumps(description, separators=(",", ":"))
    metadata = {"format": "mpsgraph", "format_version": str(FORMAT_VERSION), "graph": text}

    def write_with(tensors: files.Tensors) -> None:
        files.write(file, tensors, {**metadata, "checksum": _checksum(text, tensors)})

    variables = {f"variables/{name}": v for name, v in executable.variables.items()}
    checkpoints.with_snapshot(variables, write_with, constants)


def to_bytes(executable: Executable) -> bytes:
    """Its file, for a pickle, which keeps the structure of the results apart."""
    file = io.BytesIO()
    write(executable, "list", file)
    return file.getvalue()


def _restore(description: Any, tensors: files.Tensors) -> tuple[Graph, Signature, Options]:
    graph = Graph()
    feeds: list[int] = []

    def declare(entry: dict[str, Any]) -> int:
        _, name, line = entry["origin"]
        if len(feeds) < description["feed_count"]:
            feed = graph._placeholder(entry["shape"], entry["dtype"], name or None, line)
            feeds.append(feed._value)
            return feeds[-1]
        value = tensors.pop(f"variables/{name}")
        variable = graph._variable(0, value.dtype, value.shape, name, line)
        checkpoints.fill(variable, value.parts())
        return variable._value

    results = restore(description, tensors, graph._nodes, declare)
    count, structure = description["target_count"], description["structure"]
    structure = tuple(structure) if isinstance(structure, list) else structure
    counts: dict[Structure, int] = {"single": 1, "none": 0, "list": count}
    if not 0 <= count <= len(results) or count != counts.get(structure, len(set(structure))):
        raise ValueError("its targets do not match their structure")
    signature = Signature(tuple(feeds), tuple(results[:count]), tuple(results[count:]), structure)
    _core.Program(graph._nodes, *signature[:3])  # for its checks
    return graph, signature, Options(**description["options"])


def read(reader: files.Reader, device: DeviceLike) -> Executable:
    """The executable in this file. It runs no code, and is checked as recording is."""
    metadata, subject, tensors = reader.metadata, reader.subject, reader.tensors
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
    text = metadata.get("graph", "")
    if reader.unsupported or metadata.get("checksum") != _checksum(text, tensors):
        raise ValueError(f"{subject} is damaged: its checksum does not match")
    try:
        graph, signature, options = _restore(description := json.loads(text), tensors)
        names = description.get("output_names")
        if names is not None and len(names := tuple(map(str, names))) != len(signature.targets):
            raise ValueError("its targets do not match their names")
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as e:
        raise ValueError(f"{subject} is damaged: its graph is not valid: {e}") from e
    executable = Executable(graph, signature, device, options)
    executable._output_names = names
    return executable


def unpickle(data: bytes, structure: Structure, device: str) -> Executable:
    """Pickles name this function, so it keeps its name and its arguments."""
    try:
        present = Device(device)
    except _core.DeviceError:
        present = None
    loaded = read(files.Reader(io.BytesIO(data), "the pickle"), present)
    chosen = loaded.device
    if present is None:
        message = f"an executable was pickled for {device}, which is missing here; using {chosen}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    signature = loaded._signature._replace(structure=structure)
    executable = Executable(loaded._graph, signature, chosen, loaded.options)
    executable._output_names = loaded._output_names
    # A worker gets one copy per task. Each has its own variables, and the first one's plans.
    key = digest(data), str(chosen)
    if first := _first_copies.get(key):
        executable._share_plans(first)
    _first_copies.put(key, first or executable)
    return executable


def digest(data: bytes) -> str:
    """Names the program and the values in what `to_bytes` wrote."""
    return hashlib.sha256(data).hexdigest()
