"""safetensors files, a part of a tensor at a time.

The format's own library holds a whole file in memory, or twice over, and ends the process or
panics when there is too little. So we write and read its header ourselves.
"""

from __future__ import annotations

import contextlib
import functools
import io
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._base.types import DTYPES, DType
from .atomic import PathLike

_CODES = {"bool": "BOOL", "bfloat16": "BF16", "complex64": "C64"} | {
    name: f"{name[0].upper()}{8 * dtype.itemsize}"
    for name, dtype in DTYPES.items()
    if name.startswith(("int", "uint", "float"))
}
_DTYPES = {code: DTYPES[name] for name, code in _CODES.items()}
# safetensors has no complex128. This key of the metadata lists the float64 tensors that stand for
# one, with the two parts along a last axis.
_PAIRS = "complex128"
# The library's own limit, which also bounds a saved graph's text.
MAX_HEADER_BYTES = 100_000_000
_PART_BYTES = 16 << 20
# NumPy's own limit. The product of a damaged shape's extents could take minutes.
_MAX_RANK = 64


class Stored(NamedTuple):
    """A tensor that need not be in memory. `parts` gives its elements in order, in flat arrays."""

    dtype: DType
    shape: tuple[int, ...]
    parts: Callable[[], Iterator[NDArray[Any]]]

    @classmethod
    def filled_by(
        cls, dtype: DType, shape: tuple[int, ...], fill: Callable[[int, NDArray[Any]], object]
    ) -> Stored:
        """`fill(first, part)` puts the elements from `first` on into a new array."""

        def parts() -> Iterator[NDArray[Any]]:
            size, step = math.prod(shape), _PART_BYTES // dtype.itemsize
            for first in range(0, size, step):
                part = np.empty(min(step, size - first), dtype.dtype)
                fill(first, part)
                yield part

        return cls(dtype, shape, parts)

    @property
    def nbytes(self) -> int:
        """Its size in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    def whole(self) -> NDArray[Any]:
        """All of it, in a new array."""
        array, first = np.empty(self.shape, self.dtype.dtype), 0
        for part in self.parts():
            array.reshape(-1)[first : (first := first + part.size)] = part
        return array


Tensors: TypeAlias = "dict[str, Stored]"


def parts_of(flat: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Copies, so that the last of them does not keep the whole array."""
    step = _PART_BYTES // flat.itemsize
    return (flat[first : first + step].copy() for first in range(0, flat.size, step))


def write(file: BinaryIO, tensors: Mapping[str, Stored], metadata: Mapping[str, str] = {}) -> None:
    """Writes a safetensors file."""
    if "__metadata__" in tensors:
        raise ValueError("a safetensors file cannot hold a tensor named '__metadata__'")
    if pairs := sorted(name for name, tensor in tensors.items() if tensor.dtype.name == _PAIRS):
        metadata = {**metadata, _PAIRS: json.dumps(pairs)}
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    # With the widest types first, every tensor is aligned.
    names, end = sorted(tensors, key=lambda name: (-tensors[name].dtype.itemsize, name)), 0
    for name in names:
        dtype, shape, _ = tensors[name]
        code, shape = ("F64", (*shape, 2)) if dtype.name == _PAIRS else (_CODES[dtype.name], shape)
        offsets = [end, end := end + tensors[name].nbytes]
        header[name] = {"dtype": code, "shape": shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"the file's header would take {len(text)} bytes, past the limit of {MAX_HEADER_BYTES}"
        )
    file.write(len(text).to_bytes(8, "little") + text)
    for name in names:
        for part in tensors[name].parts():
            file.write(part.view(np.uint8).data)


def refuse_lfs_pointer(start: bytes, subject: str) -> None:
    """Raises if a file that starts with these bytes only stands for the real one."""
    if start.startswith(b"version https://git-lfs."):
        raise ValueError(
            f"{subject} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
        )


def _fill(file: BinaryIO, subject: str, offset: int, first: int, part: NDArray[Any]) -> None:
    data = part.view(np.uint8)
    file.seek(offset + first * part.itemsize)
    if file.readinto(data) != part.nbytes:  # type: ignore[attr-defined]
        raise ValueError(f"{subject} was truncated while it was being read")
    if part.dtype == np.bool_:
        np.minimum(data, 1, out=data)  # kernels rely on 0 and 1


class Reader:
    """An open safetensors file that is whole. A bad one raises ValueError, which says why."""

    def __init__(self, file: BinaryIO, subject: str) -> None:
        self._file, self.subject = file, subject
        length = file.seek(0, os.SEEK_END)
        file.seek(0)
        start = file.read(64)
        refuse_lfs_pointer(start, subject)
        size = int.from_bytes(start[:8], "little")
        if size > MAX_HEADER_BYTES or start[8:9] not in (b"{", b""):
            raise ValueError(f"{subject} is a foreign file: it is not in the safetensors format")
        if length < 8 + max(size, 1):
            raise ValueError(f"{subject} is truncated: it ends inside its header")
        file.seek(8)
        self.tensors: Tensors = {}
        # The type of each tensor that is of none of ours. It matters only if that one is wanted.
        self.unsupported: dict[str, str] = {}
        try:
            end = self._read_header(json.loads(file.read(size)), 8 + size)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise ValueError(f"{subject} is damaged: its header cannot be read") from None
        if length != end:
            verdict = "truncated" if length < end else "damaged"
            raise ValueError(f"{subject} is {verdict}: it has {length} of {end} bytes")

    def _read_header(self, header: Any, base: int) -> int:
        self.metadata: dict[str, str] = dict(header.pop("__metadata__", None) or {})
        if not all(type(value) is str for value in self.metadata.values()):
            raise TypeError
        pairs, end = set(json.loads(self.metadata.get(_PAIRS, "[]"))), 0
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            (begin, stop), shape = entry["data_offsets"], tuple(entry["shape"])
            are_sizes = all(type(n) is int and 0 <= n < 2**64 for n in (stop - begin, *shape))
            if begin != end or not are_sizes or len(shape) > _MAX_RANK:
                raise ValueError
            end, dtype = stop, _DTYPES.get(entry["dtype"])
            if dtype is None:
                self.unsupported[name] = entry["dtype"]
                continue
            if name in pairs and dtype.name == "float64" and shape[-1] == 2:
                dtype, shape = DTYPES[_PAIRS], shape[:-1]
                pairs.remove(name)
            fill = functools.partial(_fill, self._file, self.subject, base + begin)
            self.tensors[name] = Stored.filled_by(dtype, shape, fill)
            if self.tensors[name].nbytes != stop - begin:
                raise ValueError
        if pairs:
            raise ValueError
        return base + end


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[Reader]:
    """The file at a path. A pipe can be read only once, so it is read into memory."""
    with open(os.fspath(path), "rb") as file:
        yield Reader(file if file.seekable() else io.BytesIO(file.read()), repr(os.fspath(path)))
