"""safetensors files: atomic writing, and reading that says what is wrong with a bad one."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from .._base.types import bfloat16

Arrays: TypeAlias = "dict[str, NDArray[Any]]"

_DTYPES: dict[str, Any] = {
    "BOOL": "bool",
    "BF16": bfloat16,
    "C64": "<c8",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}
# safetensors has no complex128. This key of the metadata lists the float64 tensors that stand for
# one, with the two parts along a last axis.
_PAIRS = "complex128"
# The library's own limit, which also bounds a saved graph's text.
MAX_HEADER_BYTES = 100_000_000


def encode(arrays: Mapping[str, NDArray[Any]], metadata: dict[str, str] | None = None) -> bytes:
    """The bytes of a safetensors file."""
    if "__metadata__" in arrays:
        raise ValueError("a safetensors file cannot hold a tensor named '__metadata__'")
    # The library writes an array's memory as it lies, whatever its strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    if pairs := sorted(name for name, array in arrays.items() if array.dtype == np.complex128):
        contiguous |= {name: contiguous[name][..., None].view(np.float64) for name in pairs}
        metadata = {**(metadata or {}), _PAIRS: json.dumps(pairs)}
    try:
        return safetensors.numpy.save(contiguous, metadata)
    except safetensors.SafetensorError as error:
        raise ValueError(f"cannot make a safetensors file: {error}") from None


def read_metadata(data: bytes, subject: str) -> dict[str, str]:
    """The metadata of a file that is safetensors and whole."""
    size = int.from_bytes(data[:8], "little")
    if size > MAX_HEADER_BYTES or data[8:9] not in (b"{", b""):
        raise ValueError(f"{subject} is a foreign file: it is not in the safetensors format")
    if len(data) < 8 + max(size, 1):
        raise ValueError(f"{subject} is truncated: it ends inside its header")
    try:
        header = json.loads(data[8 : 8 + size])
        metadata = dict(header.pop("__metadata__", None) or {})
        end = 8 + size + max((entry["data_offsets"][1] for entry in header.values()), default=0)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise ValueError(f"{subject} is damaged: its header cannot be read") from None
    if len(data) < end:
        raise ValueError(f"{subject} is truncated: it has {len(data)} of {end} bytes")
    return metadata


def read_arrays(data: bytes, subject: str) -> Arrays:
    """Every tensor of the file. NumPy's own loader in the library fails on bfloat16."""
    try:
        entries = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(f"{subject} is damaged: {error}") from None
    arrays = {}
    for name, entry in entries:
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{subject}: {name!r} has the unsupported type {entry['dtype']}")
        arrays[name] = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]]).reshape(entry["shape"])
    try:
        for name in json.loads(read_metadata(data, subject).get(_PAIRS, "[]")):
            if arrays[name].dtype != np.float64 or arrays[name].shape[-1] != 2:
                raise ValueError(name)
            arrays[name] = arrays[name].view(np.complex128)[..., 0]
    except (ValueError, TypeError, LookupError, RecursionError):
        raise ValueError(f"{subject} is damaged: its complex128 tensors cannot be read") from None
    return arrays


def read(path: str | os.PathLike[str]) -> tuple[bytes, str]:
    """A file's bytes, and its name for errors."""
    with open(os.fspath(path), "rb") as file:
        return file.read(), repr(os.fspath(path))


def replace(path: str | os.PathLike[str], data: bytes) -> None:
    """Writes a file so that, whatever happens, it has all of its old contents or all of the new."""
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".mpsgraph-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(os.stat(target).st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
