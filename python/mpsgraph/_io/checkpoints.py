"""Variables to and from files, as they all are between two runs."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._graph.variable import Variable
from .._runtime import feeding
from . import atomic, files
from .atomic import PathLike

# This much of a file is read once and kept until it is stored. The rest is checked, and read again.
_KEPT_BYTES = 256 << 20

Parts = Iterable[NDArray[Any]]


def with_snapshot(
    variables: Mapping[str, Variable], use: Callable[[files.Tensors], object]
) -> None:
    """Calls `use` with their values, which stay as they are meanwhile: assignments have to wait."""

    def given(held: _core.HeldVariables) -> None:
        use({
            name: files.Stored.filled_by(v.dtype, tuple(v.shape), functools.partial(held.copy, i))
            for i, (name, v) in enumerate(variables.items())
        })  # fmt: skip

    _core.hold_variables([variable._state for variable in variables.values()], False, given)


def store(values: Mapping[Variable, Parts], may_begin: Callable[[], bool] = lambda: True) -> None:
    """Sets these variables. No run or read sees only some of them set."""

    def write(held: _core.HeldVariables) -> None:
        for index, parts in enumerate(values.values() if may_begin() else ()):
            first = 0
            for part in parts:
                held.copy(index, first, part)
                first += part.size

    _core.hold_variables([variable._state for variable in values], True, write)


def save(variables: Mapping[str, Variable], path: PathLike) -> None:
    """Writes them to a plain safetensors file."""
    with atomic.writing(path) as file:
        with_snapshot(variables, lambda tensors: files.write(file, tensors))


def _converted(tensor: files.Stored, variable: Variable, subject: str) -> Iterator[NDArray[Any]]:
    dtype, what = variable.dtype, f"variable {variable.name!r}"
    for part in tensor.parts():
        try:
            converted = np.asarray(feeding.cast(part, dtype, what))
            is_narrowed = converted is not part and dtype.kind in "fc"
            for side in (np.real, np.imag)[: is_narrowed * (1 + (dtype.kind == "c"))]:
                if (lost := np.isinf(side(converted)) & np.isfinite(side(part))).any():
                    raise OverflowError(f"{what} is {dtype}, which {part[lost][0]} does not fit")
        except (TypeError, OverflowError) as error:
            raise ValueError(f"{subject} does not suit the graph: {error}") from None
        yield converted


def _checked_values(
    variables: Mapping[str, Variable], reader: files.Reader, strict: bool
) -> dict[Variable, Parts]:
    subject, tensors = reader.subject, reader.tensors
    names = tensors.keys() | reader.unsupported
    missing, extra = sorted(variables.keys() - names), sorted(names - variables.keys())
    if strict and (missing or extra):
        faults = [f"lacks {missing}"] * bool(missing) + [f"also has {extra}"] * bool(extra)
        raise ValueError(
            f"{subject} does not match the graph's variables: it {' and '.join(faults)}; "
            "strict=False loads those that match"
        )
    wanted = {name: variable for name, variable in variables.items() if name in names}
    for name, variable in wanted.items():
        if name not in tensors:
            dtype = reader.unsupported[name]
            raise ValueError(f"{subject}: {name!r} has the unsupported type {dtype}")
        if (shape := tensors[name].shape) != variable.shape:
            raise ValueError(f"{subject} has {name!r} in shape {shape}, not {variable.shape}")
    values: dict[Variable, Parts] = {}
    room = _KEPT_BYTES
    for name, variable in wanted.items():
        parts = functools.partial(_converted, tensors[name], variable, subject)
        if variable.nbytes <= room:
            values[variable], room = list(parts()), room - variable.nbytes
        else:
            collections.deque(parts(), maxlen=0)
            values[variable] = parts()
    return values


def load(variables: Mapping[str, Variable], path: PathLike, strict: bool) -> None:
    """Sets the variables from a file, all of them or none.

    Ctrl-C reaches only the main thread, so another does the work. Once that has begun to store the
    values it goes on to the end, and whatever uses the variables waits for it.
    """
    outcome: concurrent.futures.Future[None] = concurrent.futures.Future()

    def work() -> None:
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # it was cancelled
            try:
                with files.reading(path) as reader:
                    values = _checked_values(variables, reader, strict)
                    store(values, outcome.set_running_or_notify_cancel)
            except Exception as error:
                outcome.set_exception(error)
            else:
                outcome.set_result(None)

    try:
        threading.Thread(target=work, name="mpsgraph", daemon=True).start()
        outcome.result()
    finally:
        outcome.cancel()
