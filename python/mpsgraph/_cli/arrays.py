"""The arrays that the commands read, make up, summarise and write."""

from __future__ import annotations

import math
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .._base.limits import MAX_BYTES, MAX_ELEMENTS
from .._base.types import bfloat16
from .._io.drawing import describe_type, printable
from .._io.files import refuse_lfs_pointer
from .models import Arrays, Model, Shapes, check_names, what_it_takes
from .shapes import resolve

_SHOWN_VALUES = 6
_DAMAGE = (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def _read(path: str) -> list[tuple[str | None, NDArray[Any]]]:
    """A file's arrays, with the names that they were saved under."""
    with open(path, "rb") as file:
        refuse_lfs_pointer(start := file.read(64), repr(path))
        if not start.startswith((b"\x93NUMPY", b"PK")):
            raise ValueError(f"{path!r} is not a .npy or .npz file")
        file.seek(0)
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = [(None, loaded)] if isinstance(loaded, np.ndarray) else list(loaded.items())
        except _DAMAGE as error:
            why = "it holds Python objects" if "allow_pickle" in str(error) else error
            raise ValueError(f"{path!r} cannot be read: {why}") from None
    if not all(isinstance(array, np.ndarray) for _, array in arrays):
        raise ValueError(f"{path!r} is a zip file, but not of arrays")
    return arrays


def _split(model: Model, argument: str) -> tuple[str | None, str]:
    """The input that an argument names, if any, and its path."""
    if "=" not in argument or os.path.exists(argument):
        return None, argument
    known = [name for name in model.inputs if argument.startswith(f"{name}=")]
    name = max(known, key=len, default=argument.partition("=")[0])
    return name, argument[len(name) + 1 :]


def _read_argument(model: Model, argument: str) -> list[tuple[str | None, NDArray[Any]]]:
    name, path = _split(model, argument)
    if name is not None:
        if len(arrays := _read(path)) != 1:
            raise ValueError(f"{path!r} has {len(arrays)} arrays, but {name!r} takes one")
        return [(name, arrays[0][1])]
    return [
        # np.savez calls its positional arguments arr_0 and so on.
        (None if key not in model.inputs and re.fullmatch(r"arr_\d+", key or "") else key, array)
        for key, array in _read(argument)
    ]


def read_inputs(model: Model, arguments: Sequence[str]) -> Arrays:
    """The arrays by input. Those without a name fill the remaining inputs in order."""
    feeds: Arrays = {}
    unnamed = []
    for name, array in (pair for text in arguments for pair in _read_argument(model, text)):
        if name is None:
            unnamed.append(array)
        elif feeds.setdefault(name, array) is not array:
            raise ValueError(f"the input {name!r} is given twice")
    check_names(model, feeds)
    remaining = [name for name in model.inputs if name not in feeds]
    if len(unnamed) > len(remaining):
        raise ValueError(f"there are too many inputs; {what_it_takes(model)}")
    return feeds | dict(zip(remaining, unnamed, strict=False))


def random_inputs(model: Model, given: Arrays, named: Shapes) -> Arrays:
    """Values for the inputs not given. Integers are 0 or 1, which suits indices and masks."""
    if both := sorted(given.keys() & named):
        raise ValueError(f"the input {both[0]!r} has both a file and a --shape")
    shapes = resolve(model, {**{name: array.shape for name, array in given.items()}, **named}, 1)
    matrices = [s for n, s in shapes.items() if len(s) == 2 and model.inputs[n].dtype.kind in "iu"]
    generator, made = np.random.default_rng(0), {}
    for name, (dtype, *_) in model.inputs.items():
        if name in given:
            continue
        if (shape := shapes.get(name)) is None:
            raise ValueError(f"the input {name!r} has any rank: give it a file or a --shape")
        if math.prod(shape) > min(MAX_ELEMENTS, MAX_BYTES // dtype.dtype.itemsize):
            raise ValueError(f"the shape {shape} of {name!r} is past the limits in `mpsgraph info`")
        if dtype.kind in "iu" and matrices and name.endswith("lengths"):
            made[name] = np.full(shape, matrices[0][1]).astype(dtype.dtype)  # no token is padding
        elif name.endswith("attention_mask") and dtype.kind in "iu":
            made[name] = np.ones(shape, dtype.dtype)
        elif dtype.dtype.kind in "biu":
            made[name] = generator.integers(0, 2, shape, np.uint8).astype(dtype.dtype)
        else:
            made[name] = generator.random(shape, np.float32).astype(dtype.dtype)
    return made


def _portable(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy's files cannot name bfloat16, and float32 holds it exactly."""
    return array.astype(np.float32) if array.dtype == bfloat16.dtype else array


def summary(name: str, array: NDArray[Any]) -> str:
    """One line: a small array's values, or a large one's range, mean and count of NaNs."""
    head = f"{printable(name)}: {describe_type(array.dtype.name, array.shape)}"
    values = _portable(array).reshape(-1)
    if values.size <= _SHOWN_VALUES:
        return " ".join([head, "=" if values.size else "is empty", *map(str, values)])
    if values.dtype.kind == "c":
        head, values = f"{head}, in magnitude", np.abs(values)
    nans = np.isnan(values)
    if nans.all():
        return f"{head}, all NaN"
    numbers = values[~nans] if nans.any() else values
    with np.errstate(all="ignore"):
        mean = numbers.mean(dtype=np.float64)
    facts = f"{head}, min {numbers.min()!s}, mean {mean:.6g}, max {numbers.max()!s}"
    return f"{facts}, {nans.sum()} NaN" if nans.any() else facts


def files_of(model: Model, arguments: Sequence[str]) -> list[str]:
    """The paths that `read_inputs` reads."""
    return [_split(model, argument)[1] for argument in arguments]


def write_outputs(file: BinaryIO, outputs: Arrays, is_archive: bool) -> None:
    """Writes a .npz file, or a .npy file of the only output."""
    if not is_archive:
        if len(outputs) != 1:
            raise ValueError(f"a .npy file holds one array, not {len(outputs)}: write a .npz file")
        # Given a real file, NumPy needs to seek in it, and a pipe cannot.
        np.save(SimpleNamespace(write=file.write), _portable(*outputs.values()), allow_pickle=False)
        return
    with zipfile.ZipFile(file, "w") as archive:  # np.savez cannot take the name "file"
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _portable(array), allow_pickle=False)
