"""Reads a model's file. Weights go straight from the file into constants, one at a time."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

import onnx

from .. import _core
from .._base.limits import MAX_RANK
from .._graph.literals import as_array, payload_of
from .._io.files import refuse_lfs_pointer
from ._types import array_of

# The field numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_WEIGHTS_PATH = (7, 5, 9)


@dataclass(frozen=True)
class Source:
    """A model, with the values of its main graph's initializers apart, in `weights`."""

    model: onnx.ModelProto
    weights: dict[str, _core.Payload]
    external_files: frozenset[Path] = frozenset()


def _varint(file: io.BufferedIOBase) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise ValueError("it is truncated, or not a protocol buffer")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)


def _without_weights(
    file: io.BufferedIOBase, end: int, depth: int, spans: list[tuple[int, int] | None]
) -> bytes:
    """A message without the initializers' bytes, whose places go to `spans`.

    The protobuf library can only parse a whole model, which would hold every weight twice.
    """
    kept = []
    while (start := file.tell()) < end:
        tag = _varint(file)
        number, wire_type = divmod(tag, 8)
        size = _varint(file) if wire_type in (0, 2) else 0
        size = {0: 0, 1: 8, 2: size, 5: 4}.get(wire_type, end)
        if (stop := file.tell() + size) > end:
            raise ValueError("it is truncated, or not a protocol buffer")
        if wire_type != 2 or number != _WEIGHTS_PATH[depth]:
            file.seek(start)
            kept.append(file.read(stop - start))
        elif depth == 2:
            spans[-1] = file.tell(), size
            file.seek(stop)
        else:
            spans += [None] * depth
            inner = _without_weights(file, stop, depth + 1, spans)
            kept.append(_encoded(tag) + _encoded(len(inner)) + inner)
    return b"".join(kept)


def _part_of(file: io.BufferedIOBase, offset: int, size: int) -> memoryview:
    """In an array, since NumPy asks for huge pages, which are quicker to fill."""
    part = np.empty(size, np.uint8).data
    file.seek(offset)
    return part[: file.readinto(part)]


def _belongs_to(model: Path, location: str) -> bool:
    """Whether the data is in the model's folder, or is linked from there as the model itself is.

    The Hugging Face cache links both into one folder, and large files from there into one store.
    """
    link, folder = model.parent / location, model.parent.resolve()
    home = link.resolve().parent
    if os.path.isabs(location) or not link.parent.resolve().is_relative_to(folder):
        return False
    if home.is_relative_to(folder):
        return True
    if not model.is_symlink():
        return False
    if (home.parent / ".huggingface-shared-blobs").is_file():
        return model.resolve().is_relative_to(home.parent.parent)
    return home == (folder / model.readlink()).parent.resolve()


def _external_bytes(tensor: onnx.TensorProto, model: Path | None, opened: set[Path]) -> memoryview:
    info = {entry.key: entry.value for entry in tensor.external_data}
    location = info.get("location", "")
    subject = f"the external data {location!r} of {tensor.name!r}"
    if model is None:
        raise ValueError(f"{subject} can only be found if the model is loaded by its path")
    if not _belongs_to(model, location):
        raise ValueError(f"{subject} is outside the model's folder")
    path: Path = model.parent / location
    if not path.is_file():
        raise ValueError(f"{subject} is missing")
    opened.add(path)
    with path.open("rb") as file:
        refuse_lfs_pointer(file.read(64), subject)
    offset, available = int(info.get("offset", 0)), path.stat().st_size
    length: int = int(info.get("length", available - offset))
    if min(offset, length) < 0 or offset + length > available:
        raise ValueError(f"{subject} is truncated")
    with path.open("rb") as file:
        return _part_of(file, offset, length)


def _inner_tensors(nodes: Any) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from [attribute.t, *attribute.tensors, attribute.sparse_tensor.values]
        yield attribute.sparse_tensor.indices
        for graph in [attribute.g, *attribute.graphs]:
            yield from graph.initializer
            yield from _inner_tensors(graph.node)


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def constant_payload(array: NDArray[Any]) -> _core.Payload:
    """An array as the attribute of a constant."""
    return payload_of(as_array(array, array.dtype))


def _read(file: io.BufferedIOBase, path: Path | None) -> Source:
    refuse_lfs_pointer(file.read(64), "it")
    end, spans = file.seek(0, os.SEEK_END), list[tuple[int, int] | None]()
    file.seek(0)
    encoded = _without_weights(file, end, 0, spans)
    model = onnx.ModelProto.FromString(encoded)
    if not model.graph.output or not model.opset_import:
        raise ValueError("it has no outputs, or no opset")
    weights, opened = {}, set[Path]()
    # Each is held twice for a moment, which costs least while few others have been read.
    stored = list(zip(model.graph.initializer, spans, strict=True))
    for tensor, span in sorted(stored, key=lambda pair: -math.prod(pair[0].dims[:MAX_RANK])):
        raw = _external_bytes(tensor, path, opened) if _is_external(tensor) else None
        if span and raw is None:
            raw = _part_of(file, *span)
        if (array := array_of(tensor, raw)) is not None:
            weights[tensor.name] = constant_payload(array)
    # External data is found by that key, so most models need no search for it.
    for owner in [model.graph, *model.functions] if b"location" in encoded else ():
        for tensor in filter(_is_external, _inner_tensors(owner.node)):
            tensor.raw_data = _external_bytes(tensor, path, opened).tobytes()
            tensor.data_location = onnx.TensorProto.DEFAULT
    return Source(model, weights, frozenset(opened))


def read(source: str | os.PathLike[str] | bytes | onnx.ModelProto) -> Source:
    """The model at a path, in bytes, or in a message, which is left as it is."""
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    subject = "the model" if isinstance(source, bytes) else repr(os.fspath(source))
    try:
        if isinstance(source, bytes):
            return _read(io.BytesIO(source), None)
        with open(source, "rb") as file:
            return _read(file, Path(source))
    except (DecodeError, ValueError) as error:
        raise ValueError(f"{subject} cannot be read as ONNX: {error}") from None
